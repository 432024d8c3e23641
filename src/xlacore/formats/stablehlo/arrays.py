"""Translations of the operations that make, move and index arrays."""

from __future__ import annotations

from xlacore.errors import UnimplementedError
from xlacore.formats.foreign import dimension_size
from xlacore.formats.mlir.open_shapes import OpenArray
from xlacore.formats.mlir.values import Elements
from xlacore.formats.stablehlo.application import Application, Translation, is_constant
from xlacore.formats.stablehlo.sizes import is_known, value_of
from xlacore.hlo import compose
from xlacore.hlo.compose import variadic
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.gather_scatter import GATHER_NUMBERS
from xlacore.hlo.ops.rules import require


def _constant(op: Application) -> Instruction:
    elements = op.attributes.of(Elements, "value")
    return compose.broadcast_to(compose.constant(elements.values), elements.shape.dimensions)


def _iota(op: Application) -> Instruction:
    return make("iota", shape=op.sized_by(0), dimension=op.attributes.of(int, "dim", "iota_dimension"))


def _broadcast_in_dim(op: Application) -> Instruction:
    dimensions = op.attributes.ints("dims", "broadcast_dimensions")
    return compose.broadcast_in_dim(op.operand(), op.sized_by(1).dimensions, dimensions)


def _reshape(op: Application) -> Instruction:
    return compose.reshape(op.operand(), op.sized_by(1).dimensions)


def _broadcast(op: Application) -> Instruction:
    (x,) = op.take(1)
    return compose.broadcast_to(x, (*op.attributes.ints("sizes", "broadcast_sizes"), *x.shape.dimensions))


def _slice(op: Application) -> Instruction:
    if "$ranges" in op.attributes:
        ranges = op.attributes.int_lists("$ranges")
        require(all(len(r) in (2, 3) for r in ranges), "a range is start:limit or start:limit:stride")
        starts, limits, strides = ([[*r, 1][k] for r in ranges] for k in range(3))
    else:
        starts, limits, strides = map(op.attributes.ints, ("start_indices", "limit_indices", "strides"))
    return make("slice", *op.operands, starts=starts, limits=limits, strides=strides)


def _real_dynamic_slice(op: Application) -> Instruction:
    x, starts, _, _ = op.take(4)
    strides = op.static_operand(3)
    if isinstance(op.declared(), OpenArray) and is_constant(starts):
        return make("slice", x, starts=op.static_operand(1), limits=op.static_operand(2), strides=strides)
    sizes = _sizes_from_limits(op) or op.result.dimensions
    if is_constant(starts):
        first = op.static_operand(1)
        limits = [a + max(0, (size - 1) * step + 1) for a, size, step in zip(first, sizes, strides, strict=False)]
        return make("slice", x, starts=first, limits=limits, strides=strides)
    if set(strides) - {1}:
        raise UnimplementedError("strides are supported only where the starts are constant")
    return make("dynamic-slice", x, *(compose.basic_slice(starts, d) for d in range(x.shape.rank)), sizes=sizes)


def _sizes_from_limits(op: Application) -> tuple[int, ...] | None:
    """Of a slice with open sizes, whose limits are its starts plus a constant."""
    _, starts, limits, _ = op.operands
    if not (isinstance(op.declared(), OpenArray) and limits.opcode == "add" and starts in limits.operands):
        return None
    added = limits.operands[1 - limits.operands.index(starts)]
    return tuple(value_of(added).ravel().tolist()) if is_known(added) else None


def _set_dimension_size(op: Application) -> Instruction:
    x, size = op.take(2)
    dimension = op.attributes.of(int, "dim", "dimension")
    require(0 <= dimension < x.shape.rank and not size.shape.rank, "takes a dimension of {} and a scalar", x.shape)
    return compose.slice_in_dim(x, 0, op.static_operand(1)[0], dimension)


def _pad(op: Application) -> Instruction:
    if op.name == "dynamic_pad":
        operands, (low, high, interior) = op.operands[:2], map(op.static_operand, (2, 3, 4))
    else:
        operands, ints = op.operands, op.attributes.ints
        low, high = ints("low", "edge_padding_low"), ints("high", "edge_padding_high")
        interior = ints("interior", "interior_padding")
    return make("pad", *operands, low=low, high=high, interior=interior)


def _gather(op: Application) -> Instruction:
    dynamic = op.name == "dynamic_gather"
    return make(
        "gather",
        *(op.operands[:2] if dynamic else op.operands),
        **{name: op.attributes.ints(name, default=[]) for name in GATHER_NUMBERS},
        index_vector_dim=op.attributes.of(int, "index_vector_dim", default=0),
        slice_sizes=op.static_operand(2) if dynamic else op.attributes.ints("slice_sizes"),
        indices_are_sorted=op.attributes.of(bool, "indices_are_sorted", default=False),
    )


def _index_select(op: Application) -> Instruction:
    x, indices = op.take(2)
    axis, batch = op.attributes.of(int, "dim"), op.attributes.of(int, "batch_dims")
    axis, batch = axis + x.shape.rank * (axis < 0), batch + indices.shape.rank * (batch < 0)
    require(0 <= batch <= axis < x.shape.rank, "dim {} and batch_dims {} do not fit {}", axis, batch, x.shape)
    after = axis + indices.shape.rank - batch
    return make(
        "gather",
        x,
        indices,
        offset_dims=[*range(batch, axis), *range(after, after + x.shape.rank - axis - 1)],
        collapsed_slice_dims=[axis],
        start_index_map=[axis],
        index_vector_dim=indices.shape.rank,
        slice_sizes=[min(size, 1) if d < batch or d == axis else size for d, size in enumerate(x.shape.dimensions)],
        operand_batching_dims=range(batch),
        start_indices_batching_dims=range(batch),
    )


def _tuple_element(op: Application) -> Instruction:
    ranges = op.attributes.int_lists("$ranges", default=[])
    index = ranges[0][0] if ranges and ranges[0] else op.attributes.of(int, "index")
    return make("get-tuple-element", *op.operands, index=index)


def _barrier(op: Application) -> Instruction:
    return make("opt-barrier", variadic(op.operands))


TRANSLATIONS: dict[str, Translation] = {
    # The dynamic forms take sizes as operands, which add nothing where the result's type is static.
    **dict.fromkeys(("iota", "dynamic_iota"), _iota),
    **dict.fromkeys(("broadcast_in_dim", "dynamic_broadcast_in_dim"), _broadcast_in_dim),
    **dict.fromkeys(("reshape", "dynamic_reshape"), _reshape),
    **dict.fromkeys(("pad", "dynamic_pad"), _pad),
    **dict.fromkeys(("gather", "dynamic_gather"), _gather),
    # Sharding changes nothing on one device.
    **dict.fromkeys(
        ("sharding_constraint", "reshard", "propagation_barrier", "data_flow_edge"), lambda op: variadic(op.operands)
    ),
    "sharding_group": lambda _: variadic([]),
    "constant": _constant,
    "broadcast": _broadcast,
    "slice": _slice,
    "real_dynamic_slice": _real_dynamic_slice,
    "transpose": lambda op: compose.transpose(op.take(1)[0], op.attributes.ints("dims", "permutation")),
    "reverse": lambda op: make("reverse", *op.operands, dimensions=op.attributes.ints("dims", "dimensions")),
    "concatenate": lambda op: make("concatenate", *op.operands, dimension=op.attributes.of(int, "dim", "dimension")),
    "dynamic_slice": lambda op: make("dynamic-slice", *op.operands, sizes=op.attributes.ints("sizes", "slice_sizes")),
    "dynamic_update_slice": lambda op: make("dynamic-update-slice", *op.operands),
    "torch_index_select": _index_select,
    "set_dimension_size": _set_dimension_size,
    "get_dimension_size": lambda op: dimension_size(op.take(1)[0], op.attributes.of(int, "dim", "dimension")),
    **dict.fromkeys(
        ("top_k", "topk"),
        lambda op: make(
            "topk", *op.operands, k=op.attributes.of(int, "k"), largest=op.attributes.of(bool, "largest", default=True)
        ),
    ),
    "tuple": lambda op: make("tuple", *op.operands),
    "get_tuple_element": _tuple_element,
    "optimization_barrier": _barrier,
}
