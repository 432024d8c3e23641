"""The square root, also where the processor has no instruction for it and there is no math library."""

from __future__ import annotations

import math

from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Module
from xlacore.codegen.routines import require_routine
from xlacore.codegen.values import Value, intrinsic, pack, select
from xlacore.element_type import F64, S64

_NAME = "xlacore.sqrt.f64"
_MANTISSA_BITS, _BIAS = 52, 1023
_SUBNORMAL_SHIFT = 54  # Even, so that its root is whole.


def square_root(x: Value) -> Value:
    function = x.function
    if function.target.computes(x.type):
        return intrinsic("sqrt", x)
    require_routine(function.module, _NAME, _define_in_integers)
    return pack([function.intrinsic(_NAME, F64, 1, x.lane(lane)) for lane in range(x.lanes)])


def _define_in_integers(module: Module, linkage: str) -> None:
    """A bit in each step, as by hand. One more bit than the mantissa's decides the rounding, since no root is a tie."""
    function = module.function(_NAME, [F64], F64, prefix=linkage)
    (x,), leading = function.parameters, 1 << _MANTISSA_BITS
    with function.when(~((x > 0.0) & (x < math.inf))):
        function.return_(select(x < 0.0, math.nan, x + x))
    is_subnormal = x.bitcast(S64) < leading
    bits = select(is_subnormal, x * 2.0**_SUBNORMAL_SHIFT, x).bitcast(S64)
    exponent = (bits >> _MANTISSA_BITS) - _BIAS - select(is_subnormal, bits.like(_SUBNORMAL_SHIFT), 0)
    rest, root = Variable((bits & leading - 1 | leading) << (exponent & 1) + 1), Variable(bits.like(0))
    with function.loop(0, _MANTISSA_BITS + 2) as step:
        bit = bits.like(2 * leading) >> step
        needed = 2 * root.get() + bit
        fits = needed <= rest.get()
        rest.set(select(fits, rest.get() - needed, rest.get()) << 1)
        root.set(select(fits, root.get() + bit, root.get()))
    rounded = root.get() + 1 >> 1  # Its leading bit adds one to the exponent.
    function.return_((rounded + ((exponent >> 1) + _BIAS - 1 << _MANTISSA_BITS)).bitcast(F64))
