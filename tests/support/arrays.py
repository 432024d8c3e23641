"""Test arrays of every element type, and their comparison."""

import ml_dtypes
import numpy as np

from xlacore import ElementType

ELEMENT_TYPES = [t for t in ElementType if t is not ElementType.TOKEN and not t.is_small]
SMALL_TYPES = [t for t in ElementType if t.is_small and hasattr(ml_dtypes, t.ml_dtypes_name)]


def types_of(kinds):
    """The element types of those `ElementType.kind` letters."""
    return [t for t in ELEMENT_TYPES if t.kind in kinds]


def _from_parts(real, imaginary, element_type):
    return np.stack([real, imaginary], axis=-1).view(element_type.dtype)[..., 0]


def edge_values(element_type):
    """Zeros, limits, ties, subnormals, infinities and NaN."""
    dtype = element_type.dtype
    if element_type.is_small:
        return np.arange(1 << element_type.bits, dtype=np.uint8).view(dtype)
    if element_type.is_complex:
        parts = np.array([0.0, -0.0, 1, -2.5, np.inf, np.nan], element_type.real.dtype)
        return _from_parts(*np.meshgrid(parts, parts), element_type).ravel()
    if element_type.is_float:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.5 - float(info.epsneg) / 2, 0.5, 1, 1.5, 2.5, 3, 128, 256]
        sizes += [size for size in (2.0**23 + 1, 2.0**31, 2.0**32, 2.0**63, 2.0**64) if size < float(info.max)]
        sizes = np.array([*map(float, sizes), float(info.max), np.inf])
        return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    if element_type.is_integer:
        info, bits = np.iinfo(dtype), element_type.bits
        values = {
            0,
            1,
            2,
            3,
            7,
            bits - 1,
            bits,
            bits + 1,
            -1,
            -2,
            -7,
            info.min,
            info.min + 1,
            info.max,
            info.max // 2 + 1,
        }
        return np.array(sorted(v for v in values if info.min <= v <= info.max), dtype)
    return np.array([False, True])


def random_array(generator, element_type, sizes, edges=0.0):
    """Ordinary values, among which about that fraction are edge values."""
    if element_type.is_complex:
        return _from_parts(*(random_array(generator, element_type.real, sizes, edges) for _ in range(2)), element_type)
    if element_type.is_float:
        values = generator.standard_normal(sizes) * 3
    else:
        values = generator.integers(-20 * element_type.is_signed, 20 if element_type.is_integer else 2, sizes)
    values = np.asarray(abs(values) if str(element_type).endswith("fnu") else values).astype(element_type.dtype)
    return np.where(generator.random(sizes) < edges, generator.choice(edge_values(element_type), sizes), values)


def ulp_distance(actual, expected):
    """How many floats apart. Two NaNs are 0 apart, and the two zeros 1."""
    keys = []
    for x in (actual, expected):
        bits = x.view(f"i{x.itemsize}").astype(np.int64)
        if x.itemsize == 1:
            has_sign = not x.dtype.name.endswith("fnu")
            sign = 1 << ElementType.of(x.dtype).bits - has_sign
            keys.append(np.where(bits & 255 >= sign, -1 - (bits & sign - 1), bits & 255))
            continue
        keys.append(np.where(bits < 0, bits ^ np.iinfo(f"i{x.itemsize}").max, bits))
    distance = (np.maximum(*keys) - np.minimum(*keys)).view(np.uint64)
    return np.where(
        np.isnan(actual) | np.isnan(expected), np.where(np.isnan(actual) & np.isnan(expected), 0, np.inf), distance
    )


@np.errstate(all="ignore")
def mismatches(actual, expected, ulps=0, scaled=False):
    """Where the arrays differ by more than so many ULP: of each element or, if `scaled`, of the largest.

    With no ULP to spare the bits must be equal, except a NaN's. A complex error is relative to the length.
    """
    element_type = ElementType.of(expected.dtype)
    if element_type.kind not in "fc":
        return actual != expected
    if ulps and (scaled or element_type.is_complex):
        actual, expected = (x.astype(np.complex128) for x in (actual, expected))
        info, size = ml_dtypes.finfo(element_type.real.dtype), np.abs(expected)
        size = np.max(size, initial=1, where=np.isfinite(size)) if scaled else np.maximum(size, float(info.tiny))
        close = np.abs(actual - expected) <= ulps * float(info.eps) * size
        return np.where(np.isfinite(expected), ~close, np.isfinite(actual))
    if element_type.is_complex:
        return mismatches(actual.real, expected.real) | mismatches(actual.imag, expected.imag)
    return ulp_distance(actual, expected) > ulps


def assert_matches(actual, expected, ulps=0, scaled=False, name="", inputs=()):
    """Compares literals, tuples too. A failure quotes the first wrong elements, with the `inputs` at their places."""
    if isinstance(expected, tuple):
        for number, (x, y) in enumerate(zip(actual, expected, strict=True)):
            assert_matches(x, y, ulps, scaled, f"{name}[{number}]")
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    wrong = np.argwhere(mismatches(actual, expected, ulps, scaled))
    lines = [
        f"  at {at}: {actual[at]}, not {expected[at]}" + "".join(f"; input {x[at]}" for x in inputs)
        for at in map(tuple, wrong[:4].tolist())
    ]
    assert not lines, "\n".join([f"{name}: {len(wrong)} of {expected.size} {expected.dtype} values differ", *lines])


def sample(element_type, *sizes):
    """Random values that depend on the arguments alone."""
    return random_array(np.random.default_rng(sizes), element_type, sizes)
