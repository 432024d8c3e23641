"""Arguments for each math function, its value in higher precision, and errors in units of the last place."""

import ml_dtypes
import mpmath
import numpy as np

from xlacore.hlo.ops import arithmetic, special

# Each function's meaning in higher precision, and the intervals, for each operand, where it is hardest.
FUNCTIONS = {
    "exponential": (np.exp, [(-1, 1), (-104, 89), (-746, 710)]),
    "exponential-minus-one": (np.expm1, [(-1, 1.5), (-40, 89), (700, 710)]),
    "exp2": (np.exp2, [(-1, 1), (-151, 129), (-1076, 1025)]),
    "logistic": (arithmetic.logistic, [(-5, 5), (-104, 20), (-746, 40)]),
    "sinh": (np.sinh, [(-2, 2), (-90, 90), (700, 711)]),
    "cosh": (np.cosh, [(-2, 2), (-90, 90), (700, 711)]),
    "tanh": (np.tanh, [(-0.1, 0.1), (-1, 1), (-20, 20)]),
    "log": (np.log, [(0.5, 2), (0, 20)]),
    "log-plus-one": (np.log1p, [(-1, 2), (0, 20)]),
    "log2": (np.log2, [(0.5, 2), (0, 20)]),
    "asinh": (np.arcsinh, [(-1, 1), (-20, 20)]),
    "acosh": (np.arccosh, [(1, 1.1), (1, 3), (1, 20)]),
    "atanh": (np.arctanh, [(-1, 1), (-0.2, 0.2)]),
    "rsqrt": (lambda x: 1 / np.sqrt(x), [(1, 4)]),
    "cbrt": (np.cbrt, [(1, 8)]),
    "sine": (np.sin, [(-7, 7), (0, 3e5), (0, 1.2e12)]),
    "cosine": (np.cos, [(-7, 7), (0, 3e5), (0, 1.2e12)]),
    "tan": (np.tan, [(-7, 7), (0, 3e5), (0, 1.2e12)]),
    "asin": (np.arcsin, [(-1, 1)]),
    "acos": (np.arccos, [(-1, 1)]),
    "atan": (np.arctan, [(-2, 2), (-20, 20)]),
    "erf": (special.erf, [(-1, 1), (-7, 7)]),
    "erfc": (special.erfc, [(-2, 2), (-7, 11), (10, 28)]),
    "erf-inv": (special.erf_inv, [(-1, 1), (0.99, 1), (1 - 1e-5, 1), (1 - 1e-13, 1)]),
    "bessel-i1e": (special.bessel_i1e, [(-2, 2), (0, 50)]),
    "lgamma": (special.lgamma, [(0, 3), (0, 12), (-20, 0)]),
    "digamma": (special.digamma, [(0, 3), (0, 12), (-20, 0)]),
    "atan2": (np.arctan2, [(-2, 2, -2, 2)]),
    "power": (np.power, [(0, 4, -10, 10), (0.6, 1.6, -300, 300), (0.6, 1.6, -2500, 2500), (0, 1e4, -12, 12)]),
    "zeta": (special.zeta, [(1, 3, 0, 10), (1, 40, 0, 40), (1, 170, 0, 100)]),
    "polygamma": (special.polygamma, [(1, 5, 0, 10), (1, 60, 0, 40)]),
}
SLOW_REFERENCES = ("lgamma", "digamma", "zeta", "polygamma")
_NEAR_ZEROS = {"lgamma": lambda x: mpmath.loggamma(x).real, "digamma": mpmath.digamma}


def edge_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 1.5, 2]
    sizes += [2.5, 3, 4, 1 / info.eps, 1 / info.eps + 1, info.max, np.inf, np.nan]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])


def any_bits(dtype, count, rng):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def arguments(opcode, dtype, count, seed=0):
    """Edge values, then `count` with any bits, of any moderate size, and from each of the function's intervals."""
    rng, intervals = np.random.default_rng(seed), FUNCTIONS[opcode][1]
    arity = len(intervals[0]) // 2
    operands = []
    for number, edges in enumerate(all_pairs(edge_values(dtype)) if arity == 2 else [edge_values(dtype)]):
        samples = [rng.uniform(*interval[2 * number : 2 * number + 2], count) for interval in intervals]
        samples.append(np.exp2(rng.uniform(-30, 30, count)) * rng.choice([-1, 1], count))
        if opcode == "polygamma" and number == 0:
            samples = [np.floor(sample) for sample in samples]
        operands.append(np.concatenate([edges, any_bits(dtype, count, rng), np.concatenate(samples).astype(dtype)]))
    if opcode in ("zeta", "polygamma"):  # Elsewhere the reference itself overflows.
        return [x[~(operands[0] > 170) & (operands[1] != -np.inf)] for x in operands]
    return operands


def reference(opcode, *operands):
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[opcode][0](*map(arithmetic.widen, operands))
    if opcode in _NEAR_ZEROS:  # There, one precision up is not enough.
        with mpmath.workprec(200):
            for k in np.flatnonzero((np.abs(exact) < 0.03) & (exact != 0)):
                exact[k] = exact.dtype.type(mpmath.nstr(_NEAR_ZEROS[opcode](float(operands[0][k])), 25))
    return exact


def ulp_errors(result, exact):
    """Infinite for a wrong NaN, infinity or sign of zero. Infinity counts as one place past the largest float."""
    info = ml_dtypes.finfo(result.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        got, want = (np.clip(x, -beyond, beyond) for x in (result.astype(exact.dtype), exact))
        exponent = np.frexp(np.clip(np.abs(want), float(info.smallest_normal), float(info.max)))[1]
        errors = np.abs(got - want) / np.ldexp(exact.dtype.type(1), exponent - 1 - info.nmant)
        is_wrong = np.isnan(errors) | (np.isinf(exact) & np.isfinite(result))
        is_wrong |= (want == 0) & ((got != 0) | (np.signbit(got) != np.signbit(want)))
        return np.where(np.isnan(result) & np.isnan(exact), 0, np.where(is_wrong, np.inf, errors)).astype(float)


COMPLEX_FUNCTIONS = {
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sign": np.sign,
    **{
        opcode: FUNCTIONS[opcode][0]
        for opcode in ("rsqrt", "exponential", "log", "sine", "cosine", "tan", "sinh", "cosh", "tanh")
    },
    **{opcode: FUNCTIONS[opcode][0] for opcode in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "log-plus-one": arithmetic.log1p,
}


def complex_arguments(dtype, count, seed=0):
    """Finite numbers: ordinary ones, ones whose parts differ much in size, and ones near the unit circle."""
    rng, real = np.random.default_rng(seed), np.finfo(dtype).dtype
    sizes = np.exp2(rng.uniform(-30, 12, (2, count))) * rng.choice([-1, 1], (2, count))
    parts = [
        rng.uniform(-3, 3, (2, count)).astype(real),
        sizes.astype(real),
        any_bits(real, 2 * count, rng).reshape(2, -1),
    ]
    z = np.concatenate([*(arithmetic.make_complex(*pair) for pair in parts), np.exp(1j * sizes[0]).astype(dtype)])
    return z[np.isfinite(z)]


@np.errstate(all="ignore")
def complex_ulp_errors(opcode, result, z):
    """The larger of the two parts' errors, each in its own last place. The signs of zeros do not count."""
    exact = COMPLEX_FUNCTIONS[opcode](arithmetic.widen(z))
    return np.maximum(*(ulp_errors(part(result) + 0.0, part(exact) + 0.0) for part in (np.real, np.imag)))
