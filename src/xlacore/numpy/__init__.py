"""`xlacore.jit`: traces a plain NumPy function, and compiles it.

`namespaces` gives the function stand-ins for its globals, and `function` for its arguments. An `Array` is a `View` of a
`Memory`, which holds an instruction, so that assignment only replaces that. A `Scalar` is a number that Python works
out before each run. `dispatch` takes NumPy's calls on either to the lowerings in `functions/`.
"""

from xlacore.numpy import functions as functions
from xlacore.numpy.control import cond, fori_loop, scan, while_loop
from xlacore.numpy.function import Jitted, jit
from xlacore.numpy.refusals import TracingError, UnrollingWarning

__all__ = ["Jitted", "TracingError", "UnrollingWarning", "cond", "fori_loop", "jit", "scan", "while_loop"]
