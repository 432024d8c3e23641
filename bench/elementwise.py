"""Times each elementwise op and conversion beside jaxlib, on the same program.

    python bench/elementwise.py [--types f32 ...] [--ops REGEX] [--sizes N ...] [--save]

xlacore takes and gives NumPy arrays; jaxlib takes and gives its own. Times are per call, and compile times follow.
"""

import argparse
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from timing import format_seconds, in_turn, print_summary, save, timed

import xlacore as xc
from xlacore.element_type import TOKEN, ElementType

# The small types share their code, so a float and an integer stand for all.
TYPES = {str(t): t for t in ElementType if t is not TOKEN and (not t.is_small or str(t) in ("f8e4m3fn", "s4"))}
ANY, UNIT, POSITIVE, ABOVE_ONE, SHIFT = (-8, 8), (-1, 1), (0.1, 20), (1.1, 9), (0, 8)
WHOLE = (1, 100)
# The kinds of element type that ops take, each operand's range, and the ops by their names in jax.lax.
FAMILIES = [
    ("iufc", [ANY], "neg square"),
    ("ifc", [ANY], "abs sign"),
    ("biu", [WHOLE], "bitwise_not"),
    ("iu", [WHOLE], "population_count clz"),
    ("f", [ANY], "floor ceil round is_finite cbrt erf erfc bessel_i1e lgamma digamma"),
    ("fc", [ANY], "exp expm1 logistic sin cos tan sinh cosh tanh atan asinh"),
    ("fc", [POSITIVE], "sqrt rsqrt log log1p"),
    ("fc", [UNIT], "asin acos atanh"),
    ("fc", [ABOVE_ONE], "acosh"),
    ("f", [UNIT], "erf_inv"),
    ("c", [ANY], "real conj"),
    ("iufc", [ANY, ANY], "add sub mul max min"),
    ("biufc", [ANY, ANY], "eq"),
    ("biuf", [ANY, ANY], "lt"),
    ("iufc", [WHOLE, ABOVE_ONE], "div"),
    ("iuf", [WHOLE, ABOVE_ONE], "rem"),
    ("biu", [WHOLE, WHOLE], "bitwise_and bitwise_xor"),
    ("iu", [WHOLE, SHIFT], "shift_left shift_right_logical shift_right_arithmetic"),
    ("f", [ANY, ANY], "atan2 nextafter"),
    ("fc", [POSITIVE, UNIT], "pow"),
    ("f", [ABOVE_ONE, POSITIVE], "zeta"),
    ("iuf", [ANY, ANY, POSITIVE], "clamp"),
]


def cases(element_type):
    """Yields each name, function and ranges."""
    for kinds, ranges, names in FAMILIES:
        if element_type.kind in kinds:
            yield from ((name, getattr(lax, name), ranges) for name in names.split())
    yield "select", lambda x, y: jnp.where(x == y, x, y[::-1]), [ANY, ANY]
    if element_type.is_float:
        yield "polygamma", lambda x: lax.polygamma(jnp.ones_like(x), x), [POSITIVE]
        yield "reduce_precision", lambda x: lax.reduce_precision(x, 4, 3), [ANY]
    if element_type.is_integer:
        yield "div_by_7", lambda x: lax.div(x, jnp.full_like(x, 7)), [WHOLE]
    for name, target in TYPES.items():
        if target is not element_type and (target.is_complex or not element_type.is_complex):
            yield f"to_{name}", functools.partial(lax.convert_element_type, new_dtype=target.dtype), [WHOLE]


def operand(rng, element_type, bounds, size):
    values = rng.uniform(*bounds, size)
    if element_type.is_complex:
        values = values + 1j * rng.uniform(-2, 2, size)
    return (abs(values) if element_type.kind == "u" else values).astype(element_type.dtype)


def measure(client, function, operands):
    """Seconds to run and to compile, for xlacore and then jaxlib."""
    lowered = jax.jit(function).lower(*operands)
    computation = client.load_stablehlo(lowered.as_text())
    ours, our_compile = timed(lambda: client.compile(computation))
    theirs, their_compile = timed(lowered.compile)
    on_device = jax.device_put(operands)
    calls = [lambda: ours(*operands), lambda: theirs(*on_device).block_until_ready()]
    times = in_turn(calls, seconds=0.002, rounds=3)
    if times[0] > times[1] / 1.5:  # So few turns cannot settle a close case.
        times = in_turn(calls, rounds=15)
    return [*times, our_compile, their_compile]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--types", nargs="+", default=list(TYPES), choices=TYPES)
    parser.add_argument("--ops", default="")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 1 << 20])
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    client, rng, results = xc.ClientLibrary.get_or_create_local_client("cpu"), np.random.default_rng(0), {}
    for element_type in map(TYPES.get, options.types):
        for size in options.sizes:
            sample = functools.cache(lambda bounds, _, t=element_type, size=size: operand(rng, t, bounds, size))
            for name, function, ranges in cases(element_type):
                if re.search(options.ops, name):
                    times = measure(client, function, [sample(bounds, k) for k, bounds in enumerate(ranges)])
                    label = f"{element_type}[{size}] {name}"
                    results[label] = times
                    run, peer_run, compiling, peer_compiling = map(format_seconds, times)
                    speed = f"{run:>9} {peer_run:>9} {times[1] / times[0]:6.2f}×"
                    print(f"{label:38}{speed}   {compiling:>8} {peer_compiling:>8}", flush=True)
    print_summary({label: times[1] / times[0] for label, times in results.items()})
    if options.save:
        save("elementwise", results)


if __name__ == "__main__":
    main()
