"""Random calls of every NumPy function that `jit` supports, and how a jitted call is compared with NumPy's own."""

import copy
import random
import warnings

import numpy as np
import scipy.special as sp
from numpy.lib.stride_tricks import sliding_window_view

import xlacore as xc
from xlacore.numpy import trees
from xlacore.numpy.dispatch import LOWERINGS, name_of
from xlacore.numpy.functions.formulas import FORMULAS

ALL, REAL, FLOAT, INEXACT, INTEGER = "?bBhHiIlLefdFD", "?bBhHiIlLefd", "fd", "fdFD", "bBhHiIlL"
NUMBER = ALL[1:]
# The ufuncs that round once, or not at all, on real numbers.
EXACT = {
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "divmod", "fmod", "negative", "positive",
    "absolute", "fabs", "sign", "square", "sqrt", "reciprocal", "maximum", "minimum", "fmax", "fmin", "floor", "ceil",
    "rint", "trunc", "modf", "copysign", "nextafter", "heaviside", "ldexp", "deg2rad", "rad2deg", "radians", "degrees",
    "conjugate",
}  # fmt: skip
_EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5, -3.0]


class Draw(random.Random):
    def dtype(self, kinds=ALL):
        return np.dtype(self.choice(kinds))

    def sizes(self, least=0, most=3, smallest=1):
        return tuple(self.choice([smallest, 2, 3, 4, 5, 19]) for _ in range(self.randint(least, most)))

    def array(self, kinds=ALL, sizes=None, least=0, most=3, edges=0.0, low=-9, high=9):
        """Laid out in any of the ways that a caller's may be."""
        dtype = kinds if isinstance(kinds, np.dtype) else self.dtype(kinds)
        sizes = self.sizes(least, most) if sizes is None else tuple(sizes)
        rng = np.random.default_rng(self.getrandbits(32))

        def reals():
            values = rng.uniform(low, high, sizes)
            return np.where(rng.random(sizes) < edges, rng.choice(_EDGES, sizes), values)

        if dtype.kind in "biu":
            values = rng.integers(max(low, 0) if dtype.kind == "u" else low, high, sizes)
            values = values % 2 if dtype.kind == "b" else values
            if edges and dtype.kind != "b":
                limits = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
                values = np.where(rng.random(sizes) < edges, rng.choice(limits, sizes), np.asarray(values, dtype))
        else:
            values = rng.uniform(low, high, (*sizes, 2)) @ [1, 1j] if dtype.kind == "c" else reals()
        array = np.array(values, dtype, order=self.choice("CCCF"))
        return np.repeat(array, 2, -1)[..., ::2] if array.ndim and self.random() < 0.1 else array

    def like(self, x, kinds=None, **options):
        return self.array(kinds or x.dtype, x.shape, **options)

    def broadcastable(self, sizes):
        return tuple(self.choice((n, n, 1)) for n in sizes[self.randint(0, len(sizes)) * self.randint(0, 1) :])

    def axis(self, x):
        return self.randrange(-x.ndim, x.ndim)

    def axes(self, x):
        several = tuple(self.sample(range(x.ndim), self.randint(0, x.ndim)))
        return self.choice([None, several, *([self.axis(x)] * 2 if x.ndim else [])])

    def some(self, **keywords):
        return {name: value for name, value in keywords.items() if self.random() < 0.5}

    def matrices(self, kinds=INEXACT + "l", is_square=True, most_batch=1):
        rows = self.randint(1, 6)
        x = self.array(kinds, (*self.sizes(0, most_batch), rows, rows if is_square else self.randint(1, 6)))
        return x + (60 * np.eye(*x.shape[-2:])).astype(x.dtype)


class Static:
    """An argument that is part of the function, like a literal."""

    def __init__(self, value):
        self.value = value


# By the name in the table of lowerings: a function of a `Draw` that gives a call's arguments, and perhaps its keywords.
CASES = {}


def cases(names, draw):
    CASES.update(dict.fromkeys(names.split(), draw))


def _ufunc_case(ufunc):
    def draw(d):
        sizes, edges = (
            d.sizes(smallest=d.choice((0, 1, 1, 1))),
            0.3 * (ufunc.__name__ in EXACT or "?" in ufunc.types[0]),
        )
        operands = [d.array(ALL, d.broadcastable(sizes), edges=edges) for _ in range(ufunc.nin)]
        if ufunc.nin == 2 and d.random() < 0.4:
            number = d.choice((2, 3, -2, 0, 300, 0.5, -1.5, 2.0, True, np.float32(3), np.int8(-3), 1j))
            if not (ufunc.__name__.endswith("power") and number == 300):
                operands[d.randint(0, 1)] = d.choice((number, Static(number)))
        keywords = d.some(dtype=d.dtype("ldD")) if d.random() < 0.2 else {}
        if ufunc.nout == 1 and d.random() < 0.2:
            if ufunc.__name__ not in EXACT:  # Or the output would hide which precision the error is in.
                operands, keywords = [d.array("ld", d.broadcastable(sizes)) for _ in operands], {}
            keywords |= {"out": d.array("dDl", sizes), **d.some(where=d.array("?", d.broadcastable(sizes)))}
        return operands, keywords

    return draw


CASES.update({ufunc.__name__: _ufunc_case(ufunc) for ufunc in FORMULAS})


def _with(make, *others, **keywords):
    """An array, and further arguments that are functions of it and the `Draw`. Each keyword is passed half the time."""

    def draw(d):
        x = make(d)
        return [x, *(other(d, x) for other in others)], d.some(**{name: f(d, x) for name, f in keywords.items()})

    return draw


def _of(kinds=ALL, least=0, most=3, **options):
    return lambda d: d.array(kinds, None, least, most, **options)


def _one(*values):
    return lambda d, x: d.choice(values)


def _mask(d, x):
    return d.array("?", d.broadcastable(x.shape))


def _positions(d, x, count=None):
    return d.array("ilb", d.sizes(0, 2) if count is None else count, low=-min(x.shape), high=min(x.shape))


_flag, _axis, _axes, _like = _one(False, True), Draw.axis, Draw.axes, Draw.like
_WIDE, _SUMMED = "?bBhHiIlLfdFD", "?bBhHiIlLfd"
_NANS = _of(_SUMMED, edges=0.1, low=0)

cases("sum", _with(_of(_WIDE), axis=_axes, keepdims=_flag, where=_mask, dtype=_one("D", None), initial=_one(3)))
cases("prod", _with(_of(_WIDE, most=2, low=-2, high=2), axis=_axes, keepdims=_flag, where=_mask, initial=_one(3)))
cases("nansum nanmax nanmin nanmean", _with(_NANS, axis=_axes, keepdims=_flag))
cases("nanprod", _with(_of("lfd", most=1, edges=0.1), axis=_axes))
cases("max min amax amin", _with(_of(REAL, edges=0.1), axis=_axes, keepdims=_flag, initial=_one(1), where=_mask))
cases("any all", _with(_of(low=-1, high=2), axis=_axes, keepdims=_flag, where=_mask))
cases("count_nonzero", _with(_of(low=-1, high=2), axis=_axes, keepdims=_flag))
cases("ptp", _with(_of(REAL), axis=_axes, keepdims=_flag))
cases("mean", _with(_of(), axis=_axes, keepdims=_flag, where=_mask))
cases("var std", _with(_of(_WIDE), axis=_axes, keepdims=_flag, where=_mask, ddof=_one(0, 1)))
cases("nanvar nanstd", _with(_of("fd", edges=0.1), axis=_axes, keepdims=_flag, ddof=_one(0, 1)))
cases("argmax argmin nanargmax nanargmin", _with(_of(REAL, 1, edges=0.2), axis=_axis, keepdims=_flag))
cases("cumsum nancumsum", _with(_of(_WIDE, 1, low=0), axis=_axis, dtype=_one("D")))
cases("cumprod nancumprod", _with(_of(_WIDE, 1, 1, low=-2, high=2), axis=_axis))
cases(
    "average",
    _with(_of(_WIDE), axis=_axes, weights=lambda d, x: d.like(x, "ld", low=1), returned=_flag, keepdims=_flag),
)
cases("median", _with(_of(REAL[1:], edges=0.05), axis=_axes, keepdims=_flag))
_METHODS = _one("linear", "lower", "higher", "nearest", "midpoint")
cases(
    "quantile",
    _with(_of("ld", 1), _one(0.3, 1, Static([0, 0.5, 0.75]), 1.5), axis=_axis, method=_METHODS, keepdims=_flag),
)
cases("percentile", _with(_of("lfd", 1), _one(25, 99.0), axis=_axis, keepdims=_flag))
cases("cov", _with(lambda d: d.array(_WIDE, (d.randint(2, 4), 7)), y=_like, rowvar=_flag, bias=_flag))
cases("corrcoef", _with(lambda d: d.array(INEXACT, (d.randint(3, 4), 7)), y=_like, rowvar=_flag))
cases("trapezoid", _with(_of("lfdD", 1), x=_like, dx=_one(0.5), axis=_axis))

cases(
    "where",
    lambda d: ([x := d.array("?b"), d.like(x, ALL), d.choice((d.array(ALL, d.broadcastable(x.shape)), 2, 0.5))], {}),
)
cases("select", lambda d: ([[x := d.array("?"), d.like(x)], [d.like(x, ALL), d.like(x, ALL)]], d.some(default=1)))
cases("clip ndarray.clip", _with(_of(REAL[1:], edges=0.1), _one(-3, 0.5, None, -300), _one(4, 2.5, 300)))
cases("round around", _with(_of("bilfdD"), decimals=_one(0, 1, 3, -1)))
cases("fix", _with(_of("efd", edges=0.2)))
cases("real imag copy ndarray.view isscalar shape ndim size iscomplexobj isrealobj", _with(_of()))
cases("angle", _with(_of("ldFD"), deg=_flag))
cases("sinc", _with(_of("lfd")))
cases("isposinf isneginf", _with(_of(REAL, edges=0.5)))
cases("nan_to_num", _with(_of(edges=0.5), copy=_flag, nan=_one(2.0), posinf=_one(7)))
cases("isclose allclose", _with(_of("lfdD", edges=0.3), lambda d, x: x * d.choice((1, 1.000001, 1.1)), equal_nan=_flag))
cases("array_equal", _with(_of(edges=0.1), lambda d, x: d.choice((x.copy(), d.array())), equal_nan=_flag))
cases("polyval", _with(_of("lfdD", 1, 1, low=-2, high=2), lambda d, x: d.array("lfd", low=-2, high=2)))
cases("diff", _with(_of(least=1), n=_one(0, 1, 2), axis=_axis, prepend=_one(0), append=_like))
cases("gradient", _with(_of("lfd", 1), _one(1.0, 0.5), axis=_axis, edge_order=_one(1, 2)))
cases("result_type", _with(_of(), _one(1, 1.0, np.int8(1))))

cases("transpose ndarray.transpose", _with(_of(), lambda d, x: Static(d.sample(range(x.ndim), x.ndim))))
cases("matrix_transpose linalg.matrix_transpose fliplr flipud linalg.diagonal", _with(_of(least=1)))
cases("swapaxes moveaxis rollaxis", _with(_of(least=1), _axis, _axis))
cases("squeeze atleast_1d atleast_2d atleast_3d ascontiguousarray asfortranarray", _with(_of()))
cases("expand_dims", _with(_of(), _one(0, -1, 1)))
cases("flip", _with(_of(), axis=_axes))
cases("rot90", _with(_of(least=2), k=_one(1, 2, -1)))
cases("split array_split", _with(_of(least=1), _one(2, 1, Static([1, 3])), axis=_axis))
cases("hsplit vsplit dsplit", _with(_of(least=2), _one(2, Static([1]))))
cases("broadcast_to", _with(_of(), lambda d, x: (2, *(n if n > 1 else 3 for n in x.shape))))
cases("broadcast_arrays", _with(_of(), _mask))
cases("diagonal trace", _with(_of(_WIDE, 2), offset=_one(0, 1, -2, 30), axis2=_one(1, -1)))
cases("lib.stride_tricks.sliding_window_view", lambda d: ([x := d.array(least=1), d.randint(1, 3), d.axis(x)], {}))
cases(
    "reshape ndarray.reshape",
    _with(_of(), lambda d, x: d.choice((-1, x.shape[::-1], (1, -1, 1), 7)), order=_one(*"CFA")),
)
cases("ravel ndarray.flatten ndarray.copy", _with(_of(), order=_one(*"CFAK")))
cases("astype ndarray.astype", _with(_of(low=0), lambda d, x: d.dtype(), copy=_flag))
cases(
    "array asarray asanyarray",
    lambda d: (
        [d.choice((x := d.array(low=0), [x, x], [[x], [d.like(x, REAL, low=0)]], 2))],
        d.some(dtype=d.dtype("dD")),
    ),
)
cases("ndarray.item", _with(_of(most=0)))
cases("full", lambda d: ([d.sizes(), d.choice((2, 0.5, d.array(most=0, low=0)))], d.some(dtype=d.dtype("lD"))))
cases("full_like", _with(_of(), _one(1, 2.5), dtype=_one("d", "h"), shape=_one((2, 3))))
cases("zeros_like ones_like", _with(_of(), dtype=_one("f", bool), shape=_one(4), order=_one(*"CFK")))
cases("empty_like", _with(lambda d: d.array(ALL, (0, 3))))
cases("copyto", _with(_of(), lambda d, x: d.choice((d.like(x, REAL), 1, 0.5)), where=_mask))
cases("ndarray.fill", _with(_of(), _one(1, 2.5)))
cases("linspace", _with(_of("lfd", most=1), _one(3, -0.5), num=_one(0, 1, 7), endpoint=_flag, retstep=_flag))
cases("meshgrid", _with(_of(most=1), lambda d, x: d.array(most=1), sparse=_flag, indexing=_one("ij", "xy")))
cases("tril triu", _with(_of(least=1), k=_one(0, 1, -2)))
cases("diag diagflat", _with(_of(least=1, most=2), k=_one(0, 1, -2)))
cases("fill_diagonal", _with(_of(least=2, most=2), _one(1, np.array([1, 0]))))

cases("concatenate stack", lambda d: ([[x := d.array(least=1), d.like(x, ALL)]], d.some(axis=d.axis(x))))
cases("hstack vstack dstack column_stack", lambda d: ([(x := d.array(), d.like(x, ALL))], {}))
cases("block", lambda d: ([[[x := d.array(most=2), d.like(x, ALL)], [x, x]]], {}))
cases("AxisConcatenator.__getitem__", lambda d: ([(x := d.array(least=1, most=1), d.like(x, ALL), 2)], {}))
cases("append", _with(_of(least=1), _like, axis=_axis))
cases("delete", _with(_of(least=1), _one(0, -1, Static([0, 0]), slice(0, None, 2)), axis=_axis))
cases("insert", _with(_of(least=1), _one(0, -1, Static([0, 1])), _one(1, np.array([1, 0])), axis=_axis))
cases("tile", _with(_of(), _one(2, (2, 1), (1, 0, 2))))
cases("repeat", _with(_of(least=1), _one(0, 3, Static([2, 0, 1])), axis=_axis))
cases("resize", _with(_of(), _one(7, (2, 30))))
cases("roll", _with(_of(least=1), _one(1, -7, Static(2), (1, 2)), axis=_axis))
_MODES = _one("constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "median")
cases(
    "pad",
    lambda d: d.choice(
        (
            _with(_of("bld", 1), _one(2, (0, 7)), _MODES),
            _with(_of(least=1), _one((1, 2)), constant_values=_one(1, (0, 1))),
        )
    )(d),
)

cases(
    "take",
    _with(_of(least=1), lambda d, x: d.array("il", low=-3, high=3), axis=_axis, mode=_one("raise", "wrap", "clip")),
)
cases("put ndarray.put", _with(_of(least=1), _positions, _one(1, np.array([1, 0]))))
cases("take_along_axis", _with(_of(least=1), lambda d, x: _positions(d, x, x.shape), _axis))
cases("put_along_axis", _with(_of(least=1), lambda d, x: _positions(d, x, x.shape), _one(1), _axis))
cases("putmask", _with(_of(), lambda d, x: d.like(x, "?"), _like))
cases(
    "choose",
    _with(_of("l", low=-1, high=3), lambda d, x: [d.like(x, REAL) for _ in range(3)], mode=_one("wrap", "clip")),
)
cases("unravel_index", _with(_of("l", low=0, high=25), _one((2, 3, 4), (5, 5)), order=_one("C", "F")))
cases("sort ndarray.sort", _with(_of(REAL, 1, edges=0.2), axis=_axis))
cases("argsort", lambda d: ([x := d.array(REAL, least=1, edges=0.2)], {"stable": True, **d.some(axis=d.axis(x))}))
cases("partition argpartition ndarray.argpartition", lambda d: ([d.array("d", (*d.sizes(0, 1), 2)), 0], {}))
cases("lexsort", lambda d: ([[x := d.array(REAL, least=1, high=2), d.like(x, "b", low=0, high=2)]], {}))


def _table(d, kinds="lfd", edges=0.0):
    return np.sort(d.array(kinds, [d.choice((1, 3, 16, 17, 70))], edges=edges))


cases(
    "searchsorted",
    _with(lambda d: _table(d, edges=0.1), lambda d, x: d.array(REAL, edges=0.1), side=_one("left", "right")),
)
cases("isin", _with(_of(), lambda d, x: _table(d), invert=_flag))
cases("digitize", _with(_of("ld"), lambda d, x: np.unique(_table(d))[:: d.choice((1, -1))], right=_flag))
cases(
    "bincount",
    lambda d: ([x := d.array("bBl", least=1, most=1, low=0)], {"minlength": 9, **d.some(weights=d.like(x, "ld"))}),
)
_BINS = _one(1, 7, 40, np.array([-5, 0, 1, 9.0]))
cases(
    "histogram",
    _with(_of("lfd", 1), bins=_BINS, range=_one((-3, 4)), density=_flag, weights=lambda d, x: d.like(x, "d", low=1)),
)
cases("histogram_bin_edges", _with(_of("lfd"), bins=_BINS, range=_one((0, 0))))
cases(
    "interp",
    lambda d: (
        [d.array("lfd"), xp := np.unique(_table(d)), d.like(xp, "ldD")],
        d.some(left=0, right=-1.0) or d.some(period=25.5),
    ),
)


def _factors(d, least=0):
    x = d.array(_WIDE, least=least)
    sizes = d.choice(((*x.shape[-1:], 3), x.shape[-1:], (*d.broadcastable(x.shape[:-2]), *x.shape[-1:], 2)))
    return [x, d.array(_WIDE, sizes)], {}


cases("dot matmul linalg.matmul", _factors)
cases("inner vdot vecdot linalg.vecdot", _with(_of(_WIDE, 1), lambda d, x: d.like(x, _WIDE)))
cases("outer kron", _with(_of(), lambda d, x: d.array(most=2)))
cases("linalg.outer", _with(_of(least=1, most=1), _like))
cases("tensordot", _with(_of(_WIDE, 2), _like, _one(0, Static(([0, 1], [0, 1])), Static((-1, -1)))))
cases("linalg.tensordot", _with(_of(_WIDE, 2, 2), _like))
cases("cross linalg.cross", _with(lambda d: d.array("bldD", (*d.sizes(0, 2), 3)), _like))
cases("linalg.multi_dot", lambda d: ([[d.array("ld", sizes) for sizes in ((2, 3), (3, 5), (5,))]], {}))
cases(
    "convolve correlate",
    _with(_of(_WIDE, 1, 1), lambda d, x: d.array(_WIDE, None, 1, 1), mode=_one("full", "same", "valid")),
)


def _einsum(d):
    sizes = dict(zip("ijkl.", (2, 3, 4, 19, 2), strict=True))
    terms = ["".join(d.choices("ijkl", k=d.randint(0, 3))) + d.choice(("", "", ".")) for _ in range(d.randint(1, 3))]
    used = sorted(set("".join(terms)) - {"."})
    result = d.choice(("", "->..." + "".join(d.sample(used, d.randint(0, len(used))))))
    dtype = d.dtype("lfdD")
    return [",".join(terms).replace(".", "...") + result, *(d.array(dtype, [sizes[k] for k in t]) for t in terms)], {}


cases("einsum", _einsum)
cases("linalg.inv linalg.det linalg.slogdet linalg.eigvalsh", _with(Draw.matrices))
cases(
    "linalg.solve",
    _with(Draw.matrices, lambda d, x: d.array("ldD", d.choice((x.shape[-1:], (x.shape[-1], 2), (*x.shape[:-1], 3))))),
)
cases("linalg.cholesky", _with(lambda d: (x := d.matrices()) @ x.mT.conj() * d.choice((1, 1, -1)), upper=_flag))
cases("linalg.qr", _with(lambda d: d.matrices(is_square=False), mode=_one("reduced", "complete", "r")))
cases("linalg.eigh", _with(lambda d: np.diag(d.array("fd", [4])), UPLO=_one("L", "U")))
cases("linalg.svd", lambda d: ([d.matrices(is_square=False)], {"compute_uv": False}))
cases("linalg.svdvals linalg.pinv linalg.matrix_rank", _with(lambda d: d.matrices(is_square=False)))
cases("linalg.lstsq", _with(lambda d: d.matrices("dD", False, 0), lambda d, x: d.array("d", (len(x), *d.sizes(0, 1)))))
cases("linalg.matrix_power", _with(Draw.matrices, _one(0, 1, 5, -2)))
_ORDERS = _one(None, 0, 1, 2, 3, -1, np.inf, -np.inf, "fro", "nuc")
cases("linalg.norm", _with(_of("lfdD", 1), ord=_ORDERS, axis=_axes, keepdims=_flag))
cases("linalg.vector_norm", _with(_of("lfdD", 1), ord=_one(1, 2, 3, np.inf), axis=_axis, keepdims=_flag))
cases("linalg.matrix_norm", _with(_of("lfdD", 2), ord=_one(1, 2, "fro", -np.inf), keepdims=_flag))

_NORMS = _one(None, "ortho", "forward")
cases("fft.fft fft.ifft fft.rfft fft.irfft", _with(_of("lfdFD", 1), n=_one(1, 4, 7), axis=_axis, norm=_NORMS))
cases(
    "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2",
    _with(_of("lfdD", 2), s=_one((4, 3)), axes=_one((0, 1), (1, 0)), norm=_NORMS),
)
cases(
    "fft.fftn fft.ifftn fft.rfftn fft.irfftn",
    _with(lambda d: d.array("fdD", d.choice(((4,), (3, 4), (2, 3, 2, 3)))), norm=_NORMS),
)
cases("fft.fftshift fft.ifftshift", _with(_of(least=1), axes=_axis))
cases("fft.fftfreq fft.rfftfreq", lambda d: ([d.randint(1, 9), d.random()], {}))

_SPECIAL = "scipy.special."
for _name in ["erf", "erfc", "gammaln", "psi", "i1e", "expit", "log_expit", "ndtr", "expm1", "exp2", "cbrt"]:
    cases(_SPECIAL + _name, _with(_of("lfd", low=0 if _name in ("gammaln", "psi") else -4, high=4)))
cases(" ".join(_SPECIAL + name for name in ("erfinv", "logit", "log1p")), _with(_of(FLOAT, low=0, high=1)))
cases(
    " ".join(_SPECIAL + name for name in ("xlogy", "xlog1py")), _with(_of("lfd", low=0), lambda d, x: d.like(x, low=0))
)
cases(f"{_SPECIAL}zeta {_SPECIAL}_zeta", _with(_of("d", low=1.5), lambda d, x: d.like(x, low=1)))
cases(_SPECIAL + "polygamma", _with(_of("l", 1, low=0, high=4), lambda d, x: d.like(x, "d", low=1)))
cases(" ".join(_SPECIAL + name for name in ("logsumexp", "softmax", "log_softmax")), _with(_of(FLOAT, 1), axis=_axis))

_COMBINERS = (np.add, np.multiply, np.maximum, np.fmin, np.subtract, np.logical_or, np.bitwise_xor, np.logaddexp)


def _method(*others, **keywords):
    def draw(d):
        arguments, named = _with(_of("?bBld", 1, 2, low=-2, high=3), *others, **keywords)(d)
        return [Static(d.choice(_COMBINERS)), *arguments], named

    return draw


cases("ufunc.reduce", _method(axis=_axis, keepdims=_flag, initial=_one(1)))
cases("ufunc.accumulate", _method(axis=_axis))
cases("ufunc.outer", _method(_like))
cases("ufunc.at", _method(lambda d, x: _positions(d, x, [5]), _one(1, np.int8(2))))
# The tests of views cover these.
UNLISTED = {"_operator.getitem", "_operator.setitem"}
SUPPORTED = sorted({name_of(function) for function in LOWERINGS} - UNLISTED)


def _caller(name):
    """It names the function in its own body, as a user's would."""
    owner, _, attribute = name.rpartition(".")
    if owner == "ndarray":
        return lambda x, *args, **kwargs: getattr(x, attribute)(*args, **kwargs)
    if owner == "ufunc":
        return lambda ufunc, *args, **kwargs: getattr(ufunc, attribute)(*args, **kwargs)
    if owner == "AxisConcatenator":
        return lambda parts: np.r_[parts]
    if attribute == "_zeta":
        return lambda *args: sp._ufuncs._zeta(*args)
    if attribute == "sliding_window_view":
        return lambda *args: sliding_window_view(*args)

    def call(*args, **kwargs):
        module = sp if owner == "scipy.special" else getattr(np, owner) if owner else np
        return getattr(module, attribute)(*args, **kwargs)

    return call


def check_case(name, seed):
    args, kwargs = CASES[name](Draw(f"{name} {seed}"))
    caller, literals = _caller(name), {k: x for k, x in enumerate(args) if isinstance(x, Static)}

    def function(*args, **kwargs):
        return caller(*(literals[k].value if k in literals else x for k, x in enumerate(args)), **kwargs)

    is_exact = name in EXACT and not any(np.iscomplexobj(getattr(x, "value", x)) for x in [*args, *kwargs.values()])
    is_exact &= not np.issubdtype(kwargs.get("dtype") or float, np.complexfloating) if name in EXACT else False
    agree(
        function,
        [None if k in literals else x for k, x in enumerate(args)],
        kwargs,
        is_exact,
        name in ("maximum", "minimum", "fmax", "fmin"),
    )


def _laid_out_alike(x):
    """A copy with the same strides."""
    if not isinstance(x, np.ndarray):
        return x
    base = x if x.base is None else x.base
    offset = x.ctypes.data - base.ctypes.data
    return np.ndarray(x.shape, x.dtype, copy.deepcopy(base).ravel("K"), offset, x.strides) if x.size else x.copy()


def _outcome(function, args, kwargs):
    leaves, structure = trees.flatten((args, kwargs))
    copies = list(map(_laid_out_alike, leaves))
    args, kwargs = trees.unflatten(structure, iter(copies))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return function(*args, **kwargs), copies
        except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError) as error:
            return error, copies


def agree(function, args, kwargs=None, is_exact=True, ignores_zero_signs=False, jitted=None):
    """The jitted function gives the results, the changes to its arguments, or the kind of error, that NumPy does."""
    expected, expected_arguments = _outcome(function, args, kwargs or {})
    actual, actual_arguments = _outcome(jitted or xc.jit(function), args, kwargs or {})
    if isinstance(expected, Exception):
        assert isinstance(actual, Exception), f"NumPy raises {expected!r}"
        kinds = [kind for kind in (IndexError, np.linalg.LinAlgError, OverflowError) if isinstance(expected, kind)]
        if not all(isinstance(actual, kind) for kind in kinds):
            raise actual
        if "out" in (kwargs or {}):  # NumPy may have written a part of it.
            return
    elif isinstance(actual, Exception):
        raise actual
    else:
        assert_same(actual, expected, is_exact, ignores_zero_signs)
    assert_same(actual_arguments, expected_arguments, is_exact, ignores_zero_signs)


def assert_same(actual, expected, is_exact=True, ignores_zero_signs=False):
    if isinstance(expected, list | tuple | dict):
        assert type(actual).__name__ == type(expected).__name__ and len(actual) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(actual[key], expected[key], is_exact, ignores_zero_signs)
        return
    if not isinstance(expected, np.ndarray | np.generic | float | complex):
        assert actual == expected and type(actual) is type(expected)
        return
    assert type(actual) is type(expected) or np.asarray(actual).dtype.char + expected.dtype.char in (
        "lq",
        "ql",
        "LQ",
        "QL",
    ), (type(actual), type(expected))
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if is_exact or expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        if expected.dtype.kind == "f" and not ignores_zero_signs:
            np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0])
    else:
        # Sums in another order, and functions of a few ULP, err in proportion to the largest value.
        precision = 32 * float(np.finfo(expected.dtype).eps)
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
        np.testing.assert_allclose(actual, expected, rtol=precision, atol=precision * scale)
