"""Operations across replicas. Each meaning here is a function of a whole group's operands.

The environment brings the group together; how, is its own business.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.element_type import U32, ElementType
from xlacore.hlo.definition import Attribute, Attributes, Cost, Kind, OpDefinition
from xlacore.hlo.environment import Collective
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS, Array
from xlacore.hlo.ops.attributes import COMPUTATION, INT
from xlacore.hlo.ops.rules import (
    bare_or_tuple,
    require,
    require_array,
    require_dimension,
    require_reducer,
    require_same_type,
)
from xlacore.hlo.reducers import reducer_opcode
from xlacore.shape import Shape, array_shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

Groups = tuple[tuple[int, ...], ...]
Members = Sequence[Sequence[Array]]  # Each member's operands.


def groups_of(instruction: Instruction, replica_count: int) -> Groups:
    """Who meets whom, with every replica in exactly one group."""
    attributes = instruction.attributes
    lists = attributes.get("replica_groups") or attributes.get("source_target_pairs", ())
    size = attributes.get("group_size") or attributes.get("split_count")
    return _groups(instruction.opcode, lists, size, replica_count)


@functools.lru_cache(maxsize=256)
def _groups(opcode: str, lists: Groups, size: int | None, count: int) -> Groups:
    named = {replica for each in lists for replica in each}
    highest = max(named, default=0)
    require(highest < count, "{}: the program names replica {}, but there are only {}", opcode, highest, count)
    if not lists or opcode == "collective-permute":
        require(size in (None, count), "{}: the program is for {} replicas, but there are {}", opcode, size, count)
        return (tuple(range(count)),)
    absent = [replica for replica in range(count) if replica not in named]
    require(
        not absent or opcode == "collective-broadcast",
        "{}: replica_groups must hold all {} replicas; got {}", opcode, count, lists,
    )  # fmt: skip
    return lists + tuple((replica,) for replica in absent)


def _require_groups(attributes: Attributes, size_name: str | None = None) -> int:
    """Returns the groups' size, for the ops whose shape depends on it."""
    groups = attributes["replica_groups"]
    replicas = [replica for group in groups for replica in group]
    valid = all(groups) and len(set(replicas)) == len(replicas) and min(replicas, default=0) >= 0
    require(valid, "replica_groups must be non-empty lists of distinct replica ids; got {}", groups)
    if size_name is None:
        return 0
    size: int = attributes[size_name]
    require(size > 0, "{} must be positive; got {}", size_name, size)
    require(all(len(group) == size for group in groups), "each group must have {} replicas; got {}", size, groups)
    return size


def _multiplied(shape: Shape, dimension: int, factor: int) -> Shape:
    require_dimension(dimension, require_array(shape))
    return shape.with_dimensions(size * factor if d == dimension else size for d, size in enumerate(shape.dimensions))


def _divided(shape: Shape, dimension: int, count: int) -> Shape:
    require_dimension(dimension, require_array(shape))
    divides = shape.dimensions[dimension] % count == 0
    require(divides, "dimension {} of {} cannot be split evenly among {} replicas", dimension, shape, count)
    return shape.with_dimensions(size // count if d == dimension else size for d, size in enumerate(shape.dimensions))


def _infer_all_reduce(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(shapes, "takes at least one operand")
    for shape in shapes:
        require_same_type(shapes[0], shape)
    require_reducer(attributes["to_apply"], shapes[:1])
    _require_groups(attributes)
    return bare_or_tuple(shapes)


def _infer_all_gather(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    return _multiplied(shapes[0], attributes["dimension"], _require_groups(attributes, "group_size"))


def _infer_reduce_scatter(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_reducer(attributes["to_apply"], [require_array(shapes[0])])
    return _divided(shapes[0], attributes["dimension"], _require_groups(attributes, "group_size"))


def _infer_all_to_all(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    count = _require_groups(attributes, "split_count")
    return _multiplied(_divided(shapes[0], attributes["split_dimension"], count), attributes["concat_dimension"], count)


def _infer_permute(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    pairs = attributes["source_target_pairs"]
    valid = all(len(pair) == 2 and min(pair) >= 0 for pair in pairs)
    require(
        valid and all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True)),
        "source_target_pairs must be pairs of replica ids, with no source or target twice; got {}", pairs,
    )  # fmt: skip
    return require_array(shapes[0])


def _infer_broadcast(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    _require_groups(attributes)
    return require_array(shapes[0])


def _fold(evaluator: Evaluator, instruction: Instruction, arrays: Sequence[Array], out: Array | None) -> Array:
    """Combines the arrays in order."""
    reducer = instruction["to_apply"]
    total, *rest = arrays
    out = np.empty(total.shape, total.dtype) if out is None else out
    element_type: ElementType = reducer.root.shape.element_type
    is_sum = reducer_opcode(reducer) == "add"
    widened = is_sum and element_type.is_narrow_float and len(arrays) > MAX_ORDERED_TERMS
    partial = np.empty(out.shape, np.float32) if widened else out
    with np.errstate(all="ignore"):
        for array in rest:
            if is_sum:
                total = np.add(total, array, out=partial, dtype=partial.dtype)
            else:
                (total,) = evaluator.map(reducer, [total, array])
        if total is not out:
            out[...] = total
    return out


def _all_reduce(call: Collective, members: Members) -> list[Any]:
    totals = [call.fold(arrays, None) for arrays in zip(*members, strict=True)]
    return [totals[0] if len(totals) == 1 else tuple(totals)] * len(members)


def _all_gather(call: Collective, members: Members) -> list[Any]:
    return [np.concatenate([operand for (operand,) in members], call.instruction["dimension"])] * len(members)


def _exchanged(members: Members, dimension: int) -> list[Sequence[Array]]:
    """For each member, the pieces that it gets when every member splits its operand among all."""
    return list(zip(*(np.split(operand, len(members), dimension) for (operand,) in members), strict=True))


def _reduce_scatter(call: Collective, members: Members) -> list[Any]:
    return [call.fold(pieces, None) for pieces in _exchanged(members, call.instruction["dimension"])]


def _all_to_all(call: Collective, members: Members) -> list[Any]:
    received = _exchanged(members, call.instruction["split_dimension"])
    return [np.concatenate(pieces, call.instruction["concat_dimension"]) for pieces in received]


def _permute(call: Collective, members: Members) -> list[Any]:
    sources = {target: source for source, target in call.instruction["source_target_pairs"]}
    return [members[sources[r]][0].copy() if r in sources else np.zeros_like(members[0][0]) for r in call.group]


def _broadcast(call: Collective, members: Members) -> list[Any]:
    named = call.instruction["replica_groups"]
    source = members[0][0]
    return [source.copy() if not named or call.group in named else np.zeros_like(source)] * len(members)


_meanings: dict[str, Callable[[Collective, Members], list[Any]]] = {}


def part_in(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Collective:
    """That of the evaluator's replica."""
    environment = evaluator.environment
    groups = groups_of(instruction, environment.replica_count)
    group = groups[0] if len(groups) == 1 else next(each for each in groups if environment.replica_id in each)
    fold = functools.partial(_fold, evaluator, instruction)
    return Collective(instruction, groups, group, operands, _meanings[instruction.opcode], fold)


def _collective(
    name: str,
    infer: Callable[[Sequence[Shape], Attributes], Shape],
    meaning: Callable[[Collective, Members], list[Any]],
    arity: int | None = 1,
    **attributes: Attribute,
) -> OpDefinition:
    _meanings[name] = meaning

    def evaluate(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
        return evaluator.environment.collective(part_in(evaluator, instruction, operands))

    def cost(instruction: Instruction) -> Cost:
        return Cost(flops=sum(operand.shape.size for operand in instruction.operands) if instruction.called else 0)

    return OpDefinition(name, infer, evaluate, attributes, arity, cost, effectful=True, on_host=True)


def _replica_id(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Array:
    return np.array(evaluator.environment.replica_id, np.uint32)


_GROUPS = Attribute(Kind.INT_LISTS, ())

_COLLECTIVES = (
    _collective("all-reduce", _infer_all_reduce, _all_reduce, None, to_apply=COMPUTATION, replica_groups=_GROUPS),
    _collective("all-gather", _infer_all_gather, _all_gather, dimension=INT, group_size=INT, replica_groups=_GROUPS),
    _collective(
        "reduce-scatter", _infer_reduce_scatter, _reduce_scatter,
        to_apply=COMPUTATION, dimension=INT, group_size=INT, replica_groups=_GROUPS,
    ),
    _collective(
        "all-to-all", _infer_all_to_all, _all_to_all,
        split_dimension=INT, concat_dimension=INT, split_count=INT, replica_groups=_GROUPS,
    ),
    _collective("collective-permute", _infer_permute, _permute, source_target_pairs=Attribute(Kind.INT_LISTS)),
    _collective("collective-broadcast", _infer_broadcast, _broadcast, replica_groups=_GROUPS),
)  # fmt: skip
COLLECTIVES = frozenset(definition.name for definition in _COLLECTIVES)

DEFINITIONS = (
    *_COLLECTIVES,
    OpDefinition("replica-id", lambda *_: array_shape(U32, ()), _replica_id, arity=0, reads_run_state=True),
    # A program is never partitioned.
    OpDefinition("partition-id", lambda *_: array_shape(U32, ()), lambda *_: np.array(0, np.uint32), arity=0),
)
