"""`jax.ffi` and `buffer_callback`: custom calls that work in place, on the buffers of the running program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import ir

from xlacore._ext.pjrt.ffi import Handler
from xlacore._ext.pjrt.ffi_runtime import register_type
from xlacore.capsules import open_capsule
from xlacore.errors import UnimplementedError
from xlacore.formats.foreign import CustomCall, Meanings, is_known
from xlacore.formats.mlir.values import Dictionary, as_list, tensor_shape
from xlacore.hlo import compose
from xlacore.hlo.custom_calls import register_host_call
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import bare_or_tuple
from xlacore.hlo.values import from_leaves
from xlacore.jax.plugin import buffer_callback, internals
from xlacore.literal import Array
from xlacore.shape import Shape

_TARGET = "jax_ffi_call"
_JAXLIB_KERNELS = ("lapack_", "blas_", "cpu_csr_")  # These are xlacore's to run, or to refuse.
_STAGES = ("instantiate", "prepare", "initialize", "execute")

# Takes the environment, the operands and the results to fill. A token is None.
Function = Callable[[RunEnvironment, Sequence[Array | None], Sequence[Array | None]], None]

_handlers: dict[str, tuple[int, dict[str, Any]]] = {}  # Each target's version of the API, and its capsules by stage.


def receive_registrations() -> None:
    """Has JAX hand over what was registered for the CPU so far, and all that will be."""

    def add_handler(name: str, handler: Any, platform: str, api_version: int, traits: int) -> None:
        name = name.decode() if isinstance(name, bytes) else name
        if not (is_known(name) or name.startswith(_JAXLIB_KERNELS)):
            _handlers[name] = api_version, handler if isinstance(handler, dict) else {"execute": handler}

    def add_type(name: str, registration: Any) -> None:
        capsules = registration if isinstance(registration, dict) else {"type_id": registration}
        register_type(*(_address(capsules.get(key)) for key in ("type_id", "type_info")))

    internals.receive_ffi_handlers("cpu", add_handler)
    internals.receive_ffi_types("cpu", add_type)


def targets() -> list[str]:
    return sorted(_handlers)


class Call(NamedTuple):
    function: Function
    aliases: list[tuple[int, int]]  # Each result that starts as a copy of an operand, and that operand.


class Calls:
    """Collects a program's calls as the importer meets them, and leaves a custom call with each one's index."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def meanings(self) -> Meanings:
        return dict.fromkeys([*_handlers, buffer_callback.TARGET], self._translate)

    def _translate(self, call: CustomCall) -> Instruction:
        """A buffer in another layout is the row-major transpose, under the dimensions that the program declares."""
        operands = _laid_out([operand.shape for operand in call.operands], call.attributes, "operand_layouts")
        results = _laid_out(
            call.shape.elements if call.shape.is_tuple else [call.shape], call.attributes, "result_layouts"
        )
        aliases = [
            (next(iter(alias.ints("output_tuple_indices", default=[])), 0), alias.of(int, "operand_index"))
            for alias in call.attributes.of(list, "output_operand_aliases", default=[])
        ]
        self.calls.append(Call(_function(call, operands, results), aliases))
        stored = make(
            "custom-call",
            *(_transposed(x, shape.minor_to_major[::-1]) for x, shape in zip(call.operands, operands, strict=True)),
            target=_TARGET,
            shape=bare_or_tuple([_stored_shape(shape) for shape in results]),
            has_side_effect=call.has_side_effect,
            backend_config=str(len(self.calls) - 1),
        )
        if all(shape.is_row_major for shape in results) and stored.shape == call.shape:
            return stored
        values = [
            _transposed(x, np.argsort(shape.minor_to_major[::-1]).tolist())
            for x, shape in zip(compose.unpack(stored, len(results)), results, strict=True)
        ]
        return make("tuple", *values) if call.shape.is_tuple else values[0]


def _laid_out(shapes: Sequence[Shape], attributes: Dictionary, key: str) -> list[Shape]:
    if any(shape.is_tuple for shape in shapes):
        raise UnimplementedError("an FFI call takes and gives arrays and tokens, not tuples")
    if key not in attributes:
        return list(shapes)
    layouts = [as_list(layout.values, layout.shape) for layout in attributes.of(list, key)]
    return [
        Shape.array(shape.element_type, shape.dimensions, layout) if shape.is_array else shape
        for shape, layout in zip(shapes, layouts, strict=True)
    ]


def _transposed(x: Instruction, order: Sequence[int]) -> Instruction:
    return compose.transpose(x, order) if x.shape.is_array else x


def _stored_shape(shape: Shape) -> Shape:
    return shape.with_dimensions(shape.dimensions[d] for d in reversed(shape.minor_to_major)) if shape.rank else shape


def _function(call: CustomCall, operands: Sequence[Shape], results: Sequence[Shape]) -> Function:
    if call.target == buffer_callback.TARGET:
        return buffer_callback.function(call.config.of(int, "index"))
    api_version, capsules = _handlers[call.target]
    if api_version != 1:
        raise UnimplementedError(
            f"the target {call.target!r} uses XLA's untyped custom calls; port it to the typed FFI"
        )
    with internals.make_ir_context():
        attributes = _decoded(ir.Attribute.parse(call.backend_config or "{}"))
    return Handler([_address(capsules.get(stage)) for stage in _STAGES], operands, results, attributes)


def _address(capsule: object) -> int:
    return 0 if capsule is None else open_capsule(capsule)[1]


def _decoded(attribute: Any) -> Any:
    """An attribute with its type, which the importer's reader drops: bytes, a NumPy scalar or vector, or a dict."""
    if isinstance(attribute, ir.DictAttr):
        return {named.name: _decoded(named.attr) for named in attribute}
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        return np.array(attribute.value).astype(tensor_shape(f"tensor<{attribute.type}>").dtype)
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).ravel()
    if (text := str(attribute)).startswith("array<"):
        element_type = text.removeprefix("array<").removesuffix(">").partition(":")[0]
        return np.array(list(attribute), tensor_shape(f"tensor<{element_type}>").dtype)
    raise UnimplementedError(f"an FFI call cannot take the attribute {text:.80}")


def _call(environment: RunEnvironment, instruction: Instruction, operands: Sequence[Any]) -> Any:
    function, aliases = environment.user_data.ffi_calls[int(instruction["backend_config"])]
    value = from_leaves(instruction.shape, iter(environment.destinations or ()))
    operands, results = list(operands), value if instruction.shape.is_tuple else [value]
    for result, operand in aliases:
        if results[result] is not None:
            results[result][...] = operands[operand]
            operands[operand] = results[result]
    function(environment, operands, results)
    return value


register_host_call(_TARGET, _call)
