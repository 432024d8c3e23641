"""Makes the instruction that a line of HLO text stands for."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.formats import foreign
from xlacore.formats.hlo_text.fields import Line
from xlacore.formats.hlo_text.spellings import OWN_PREFIX, SPELLINGS
from xlacore.hlo import compose
from xlacore.hlo.definition import REQUIRED, Kind, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.hlo.ops.collectives import COLLECTIVES
from xlacore.hlo.ops.rules import require


def translate(line: Line) -> Instruction:
    if (
        line.opcode in COLLECTIVES
        and "channel_id" in line.fields
        and line.module_fields.get("num_partitions", "1") != "1"
    ):
        raise UnimplementedError(foreign.PARTITIONED)
    return _SPECIAL.get(line.opcode, _by_schema)(line)


def _definition(opcode: str) -> OpDefinition:
    if opcode not in DEFINITIONS or DEFINITIONS[opcode].internal or opcode == "parameter":
        raise UnimplementedError(f"the operation {opcode:.60} is not supported")
    return DEFINITIONS[opcode]


def _attributes(line: Line) -> dict[str, Any]:
    definition = _definition(line.opcode)
    attributes: dict[str, Any] = {}
    for spelling in SPELLINGS.get(line.opcode, ()):
        attributes.update(zip(spelling.names, spelling.read(line), strict=True))
    for name, (kind, default) in definition.attributes.items():
        if name not in attributes and (name in line.fields or default is REQUIRED):
            attributes[name] = line.read(name, kind)
    return attributes


def _by_schema(line: Line) -> Instruction:
    return make(line.opcode, *line.operands, **_attributes(line))


def _broadcast(line: Line) -> Instruction:
    dimensions, sizes = line.read("dimensions", Kind.INTS), line.shape.dimensions
    try:
        return make("broadcast", *line.operands, sizes=sizes, dimensions=dimensions)
    except InvalidArgumentError:  # XLA lets a broadcast reorder dimensions too.
        return compose.broadcast_in_dim(line.operand(), sizes, dimensions)


def _compare(line: Line) -> Instruction:
    order = line.read("order", default=line.read("type", default=""))
    return foreign.compare(line.operands, line.read("direction"), order)


def _contraction(line: Line) -> Instruction:
    factors = foreign.of_one_type(line.operands[:2], line.shape.element_type)
    return make(line.opcode, *factors, *line.operands[2:], **_attributes(line))


def _scan(line: Line) -> Instruction:
    from xlacore.formats.scans import scan

    count = len(line.operands) - line.read("num_carries", Kind.INT)
    require(0 <= count <= len(line.operands), "num_carries must count some of the {} operands", len(line.operands))
    body, dimensions = line.read("to_apply", Kind.COMPUTATION), line.read("dimensions", Kind.INTS)
    require(len(dimensions) == 1, "dimensions must name one dimension; got {}", dimensions)
    if body.has_effect:
        raise UnimplementedError("a scan with side effects is not supported in HLO text; use while")
    flags = {name: line.read(name, Kind.BOOL, False) for name in ("is_reverse", "is_associative")}
    results, _ = scan(line.operands[:count], line.operands[count:], body, dimensions[0], **flags)
    return make("tuple", *results) if line.shape.is_tuple else compose.variadic(results)


def _conditional(line: Line) -> Instruction:
    if "true_computation" in line.fields:
        branches = [line.read(f"{case}_computation", Kind.COMPUTATION) for case in ("true", "false")]
    else:
        branches = line.read("branch_computations", Kind.COMPUTATIONS)
    return make("conditional", *line.operands, branches=branches)


def _custom_call(line: Line) -> Instruction:
    attributes = _attributes(line)
    target, config = attributes["target"], attributes.get("backend_config", "")
    if not target.startswith(OWN_PREFIX):
        called = line.read("called_computations", Kind.COMPUTATIONS, [])
        return foreign.custom_call(
            foreign.CustomCall(target, line.operands, line.shape, config, attributes["has_side_effect"], called)
        )
    definition = _definition(target.removeprefix(OWN_PREFIX))
    try:
        given = dict(json.loads(config or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise InvalidArgumentError(f"the backend_config of {target} must be a JSON object") from None
    require(all(isinstance(key, str) for key in given), "the backend_config of {} must be a JSON object", target)
    require(definition.name != "constant", "a constant is no custom call")
    return make(definition.name, *line.operands, **given)


def _dimension_size(line: Line) -> Instruction:
    return foreign.dimension_size(line.operand(), (line.read("dimensions", Kind.INTS) or [-1])[0])


def _between_partitions(line: Line) -> Instruction:
    """With a channel, these join the partitions of one replica, of which there is one."""
    if line.read("channel_id", Kind.INT, 0) <= 0:
        return _all_to_all_of_parts(line) if line.opcode == "all-to-all" and line.shape.is_tuple else _by_schema(line)
    if line.opcode == "collective-permute" and not line.read("source_target_pairs", Kind.INT_LISTS):
        return compose.full(0, line.operand().shape)
    return make("tuple", *line.operands) if line.shape.is_tuple else line.operand()


def _all_to_all_of_parts(line: Line) -> Instruction:
    """The form with one operand for each replica."""
    sizes, count = line.operand().shape.dimensions, len(line.operands)
    stacked = make("concatenate", *(compose.reshape(x, (1, *sizes)) for x in line.operands), dimension=0)
    groups = line.read("replica_groups", Kind.INT_LISTS, [])
    swapped = make(
        "all-to-all", stacked, split_dimension=0, concat_dimension=0, split_count=count, replica_groups=groups
    )
    return make("tuple", *(compose.basic_slice(swapped, k) for k in range(count)))


_BETWEEN_PARTITIONS = ("all-to-all", "collective-permute", "collective-broadcast")
_SPECIAL: dict[str, Callable[[Line], Instruction]] = {
    **dict.fromkeys(_BETWEEN_PARTITIONS, _between_partitions),
    **dict.fromkeys(("select", "clamp"), lambda line: foreign.with_scalars(line.opcode, line.operands)),
    **dict.fromkeys(("dot", "ragged-dot", "convolution"), _contraction),
    **dict.fromkeys(("domain", "add-dependency"), Line.operand),
    "broadcast": _broadcast,
    "compare": _compare,
    "conditional": _conditional,
    "custom-call": _custom_call,
    "fusion": lambda line: make("call", *line.operands, to_apply=line.read("calls", Kind.COMPUTATION)),
    "get-dimension-size": _dimension_size,
    "reduce-window": lambda line: _by_schema(line).with_called(foreign.window_reducer),
    "scan": _scan,
    "mulhi": lambda line: foreign.multiply_high(*line.operands),
}
