"""NumPy's functions on traced arrays. Each registers itself in `dispatch.LOWERINGS`, and takes the same arguments."""

from xlacore.numpy import calls as calls
from xlacore.numpy.functions import (
    binning,
    elementwise,
    fft,
    indexing,
    joining,
    linalg,
    making,
    products,
    reductions,
    shaping,
    sorting,
    special,
    statistics,
    ufuncs,
)

__all__ = [
    "binning", "elementwise", "fft", "indexing", "joining", "linalg", "making", "products", "reductions", "shaping",
    "sorting", "special", "statistics", "ufuncs",
]  # fmt: skip
