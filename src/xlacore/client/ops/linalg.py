"""Products, convolutions, factorisations, the Fourier transform and batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from xlacore.client.builder import Op
from xlacore.client.ops.common import Ints, Padding, apply, checked, edge_padding, integers, or_ones
from xlacore.errors import InvalidArgumentError
from xlacore.hlo.ops.rules import require

__all__ = [
    "batch_norm_grad", "batch_norm_inference", "batch_norm_training", "cholesky", "conv", "conv_general_dilated",
    "conv_with_general_padding", "csr_dot", "dot", "dot_general", "fft", "hessenberg", "householder_multiply",
    "householder_product", "lu", "qr", "ragged_dot", "schur", "triangular_solve", "tridiagonal", "tridiagonal_solve",
]  # fmt: skip

_Layouts: TypeAlias = tuple[str, str, str] | tuple[Ints, Ints, Ints]


def dot(lhs: Op, rhs: Op, precision: str = "DEFAULT", preferred_element_type: Any = None) -> Op:
    """The product of vectors or matrices."""
    ranks = checked("dot", lhs).shape.rank, checked("dot", rhs).shape.rank
    require({*ranks} <= {1, 2}, "dot: takes vectors and matrices; got {} and {}. Use dot_general", lhs.shape, rhs.shape)
    return dot_general(lhs, rhs, (([ranks[0] - 1], [0]), ((), ())), precision, preferred_element_type)


def dot_general(
    lhs: Op,
    rhs: Op,
    dimension_numbers: tuple[tuple[Ints, Ints], tuple[Ints, Ints]],
    precision: str = "DEFAULT",
    preferred_element_type: Any = None,
    algorithm: str = "",
) -> Op:
    """Sums products over `((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch))`.

    The result has the batch dimensions, then the other ones of `lhs`, then those of `rhs`.
    An `algorithm` such as "dot_bf16_bf16_f32" names the types of the operands and of the sum.
    """
    try:
        (lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch) = dimension_numbers
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            "dot: dimension_numbers is ((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch)); "
            f"got {dimension_numbers!r:.80}"
        ) from None
    return apply(
        "dot",
        *(lhs, rhs),
        element_type=checked("dot", lhs).element_type if preferred_element_type is None else preferred_element_type,
        lhs_contracting_dims=lhs_contracting,
        rhs_contracting_dims=rhs_contracting,
        lhs_batch_dims=lhs_batch,
        rhs_batch_dims=rhs_batch,
        algorithm=algorithm,
        precision=precision,
    )


def conv(
    lhs: Op,
    rhs: Op,
    window_strides: Ints | None = None,
    padding: Padding = "VALID",
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: str = "DEFAULT",
    preferred_element_type: Any = None,
) -> Op:
    """Convolves [batch, feature, *space] with a kernel [output feature, input feature, *space], without flipping it."""
    groups = feature_group_count, batch_group_count
    return conv_general_dilated(
        lhs, rhs, window_strides, padding, None, None, None, *groups, precision, preferred_element_type
    )


conv_with_general_padding = conv


def conv_general_dilated(
    lhs: Op,
    rhs: Op,
    window_strides: Ints | None,
    padding: Padding,
    lhs_dilation: Ints | None = None,
    rhs_dilation: Ints | None = None,
    dimension_numbers: _Layouts | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: str = "DEFAULT",
    preferred_element_type: Any = None,
    window_reversal: Sequence[bool] | None = None,
) -> Op:
    """The general convolution.

    `dimension_numbers` lays out the input, the kernel and the output: by letters, as in `("NHWC", "HWIO", "NHWC")`,
    or by the positions of (batch, feature, *space) and, for the kernel, (output feature, input feature, *space).
    """
    opcode = "convolution"
    rank = checked(opcode, lhs).shape.rank
    layouts = [range(rank)] * 3 if dimension_numbers is None else _positions(dimension_numbers)
    for layout, shape in zip(layouts, (lhs.shape, checked(opcode, rhs).shape), strict=False):
        require(
            sorted(layout) == list(range(shape.rank)), "{}: the layout {} does not fit {}", opcode, list(layout), shape
        )
    base, window = ([x.shape.dimensions[d] for d in layout[2:]] for x, layout in ((lhs, layouts[0]), (rhs, layouts[1])))
    strides, base_gaps, gaps = (or_ones(opcode, x, len(base)) for x in (window_strides, lhs_dilation, rhs_dilation))
    return apply(
        opcode,
        *(lhs, rhs),
        builder=lhs.builder,
        element_type=lhs.element_type if preferred_element_type is None else preferred_element_type,
        input_dimensions=layouts[0],
        kernel_dimensions=layouts[1],
        output_dimensions=layouts[2],
        window_strides=strides,
        lhs_dilation=base_gaps,
        rhs_dilation=gaps,
        window_reversal=[0] * len(base) if window_reversal is None else window_reversal,
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
        precision=precision,
        **edge_padding(opcode, padding, base, window, strides, base_gaps, gaps),
    )


def _positions(layouts: Sequence[Any]) -> Sequence[Ints]:
    three = isinstance(layouts, list | tuple) and len(layouts) == 3
    require(three, "convolution: dimension_numbers holds three layouts; got {!r:.80}", layouts)
    if not all(isinstance(layout, str) for layout in layouts):
        return [integers("convolution", "each layout", layout) for layout in layouts]
    space = "".join(letter for letter in layouts[1] if letter not in "OI")
    pairs = list(zip(layouts, ("NC" + space, "OI" + space, "NC" + space), strict=True))
    for layout, letters in pairs:
        require(sorted(layout) == sorted(letters), "convolution: the layout {!r} must reorder {!r}", layout, letters)
    return [[layout.index(letter) for letter in letters] for layout, letters in pairs]


def cholesky(a: Op, lower: bool = True) -> Op:
    """The Cholesky factor of each matrix, from and in one triangle. All NaN if it is not positive definite."""
    return apply("cholesky", a, lower=lower)


def triangular_solve(
    a: Op,
    b: Op,
    left_side: bool = True,
    lower: bool = True,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Op:
    """Solves `op(a) x = b` or `x op(a) = b`, where `transpose_a` is "NO_TRANSPOSE", "TRANSPOSE" or "ADJOINT"."""
    return apply(
        "triangular-solve", a, b, left_side=left_side, lower=lower, unit_diagonal=unit_diagonal, transpose_a=transpose_a
    )


def lu(a: Op) -> Op:
    """LU with partial pivoting: a tuple of both factors in one matrix, and the row, from 0, swapped in at each step."""
    return apply("lu", a)


def qr(a: Op) -> Op:
    """QR as LAPACK's geqrf gives it: a tuple of R with the Householder reflectors below it, and their scales."""
    return apply("qr", a)


def householder_product(a: Op, taus: Op) -> Op:
    """The first columns of Q, from the reflectors and scales of `qr`."""
    return apply("householder-product", a, taus)


def householder_multiply(a: Op, taus: Op, b: Op, adjoint: bool = False) -> Op:
    """`Q b` or `Q^H b`, from the reflectors and scales of `qr`. The square Q is never built."""
    return apply("householder-multiply", b, a, taus, adjoint=adjoint)


def hessenberg(a: Op) -> Op:
    """As LAPACK's gehrd: a tuple of the upper Hessenberg form with the reflectors below it, and their scales."""
    return apply("hessenberg", a)


def tridiagonal(a: Op, lower: bool = True) -> Op:
    """Reduces a Hermitian matrix, read from one triangle, as LAPACK's sytrd and hetrd do.

    Gives a tuple: the matrix with the reflectors in that triangle, the diagonal, the next one, and the scales.
    """
    return apply("tridiagonal", a, lower=lower)


def schur(a: Op) -> Op:
    """A tuple of T and Z, with `a = Z T Z^H`. For a real matrix, T has a 2 × 2 block for each complex pair."""
    return apply("schur", a, compute_vectors=True)


def tridiagonal_solve(dl: Op, d: Op, du: Op, b: Op, perturb_singular: bool = False) -> Op:
    """Solves `a x = b`, where row i of `a` holds `dl[i]`, `d[i]` and `du[i]`. `b` is [..., rows, columns].

    A singular system gives NaN or, with `perturb_singular`, the huge solution of a nearby one.
    """
    return apply("tridiagonal-solve", b, dl, d, du, perturb_singular=perturb_singular)


def csr_dot(values: Op, columns: Op, row_starts: Op, dense: Op) -> Op:
    """A sparse matrix times a vector or a matrix. Row i has the entries from `row_starts[i]` to `row_starts[i + 1]`."""
    return apply("csr-dot", values, columns, row_starts, dense)


def ragged_dot(lhs: Op, rhs: Op, group_sizes: Op, precision: str = "DEFAULT", preferred_element_type: Any = None) -> Op:
    """Multiplies each group of consecutive rows of `lhs` [m, k] by its own matrix of `rhs` [groups, k, n]."""
    own = checked("ragged_dot", lhs).element_type
    return apply(
        "ragged-dot",
        *(lhs, rhs, group_sizes),
        element_type=own if preferred_element_type is None else preferred_element_type,
        lhs_contracting_dims=[1],
        rhs_contracting_dims=[1],
        lhs_ragged_dims=[0],
        rhs_group_dims=[0],
        precision=precision,
    )


def fft(operand: Op, fft_type: str, fft_length: Ints) -> Op:
    """The "FFT", "IFFT", "RFFT" or "IRFFT" over the last one to three dimensions, of those lengths."""
    return apply("fft", operand, fft_type=fft_type, fft_length=fft_length)


def batch_norm_inference(
    operand: Op, scale: Op, offset: Op, mean: Op, variance: Op, epsilon: float, feature_index: int
) -> Op:
    """`scale * (operand - mean) / sqrt(variance + epsilon) + offset`, for each feature."""
    operands = operand, scale, offset, mean, variance
    return apply("batch-norm-inference", *operands, epsilon=epsilon, feature_index=feature_index)


def batch_norm_training(operand: Op, scale: Op, offset: Op, epsilon: float, feature_index: int) -> Op:
    """Normalises by the batch's own statistics: a tuple of the result, the mean and the variance."""
    return apply("batch-norm-training", operand, scale, offset, epsilon=epsilon, feature_index=feature_index)


def batch_norm_grad(
    operand: Op, scale: Op, mean: Op, variance: Op, grad_output: Op, epsilon: float, feature_index: int
) -> Op:
    """The gradients of `batch_norm_training`: a tuple of those for the operand, the scale and the offset."""
    operands = operand, scale, mean, variance, grad_output
    return apply("batch-norm-grad", *operands, epsilon=epsilon, feature_index=feature_index)
