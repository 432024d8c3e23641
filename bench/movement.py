"""Sorts, top-k, scans, scatters and windows over many shapes and types, beside jaxlib and NumPy.

Usage: python bench/movement.py [REGEX] [--cpu x86-64-v3]. Both compilers get the same StableHLO and data on the device.
Writes bench/results/movement.json too.
"""

import argparse
import functools
import re
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from timing import format_seconds, in_turn, save

import xlacore as xc


def floats(*sizes, dtype=np.float32):
    return lambda rng: rng.standard_normal(sizes).astype(dtype)


def integers(high, *sizes, dtype=np.int32):
    return lambda rng: rng.integers(0, high, sizes, dtype)


def both(name, *arguments, **options):
    """A function that JAX and NumPy spell alike."""
    return functools.partial(getattr(jnp, name), **options), functools.partial(getattr(np, name), **options), arguments


def only(function, *arguments):
    return function, None, arguments


def pool(window, strides, padding, reducer=lax.max):
    return lambda x: lax.reduce_window(x, -np.inf if reducer is lax.max else 0.0, reducer, window, strides, padding)


def gradient(function):
    return jax.grad(lambda x: (function(x) ** 2).sum())


NHWC, NCHW = floats(8, 57, 57, 64), floats(8, 64, 57, 57)
CASES = {
    "sort f32[2^19]": both("sort", floats(1 << 19)),
    "sort f32[2000003]": both("sort", floats(2_000_003)),
    "sort f64[300007]": both("sort", floats(300_007, dtype=np.float64)),
    "sort s32[300007] of 100 values": both("sort", integers(100, 300_007)),
    "sort u8[300007]": both("sort", integers(256, 300_007, dtype=np.uint8)),
    "sort bf16[100003]": only(jnp.sort, floats(100_003, dtype=jnp.bfloat16)),
    "sort f32[1000]": both("sort", floats(1000)),
    "sort f32[50000,4]": both("sort", floats(50_000, 4)),
    "sort f32[20000,9]": both("sort", floats(20_000, 9)),
    "sort f32[3001,100]": both("sort", floats(3001, 100)),
    "sort f32[25,10007] axis 0": both("sort", floats(25, 10_007), axis=0),
    "sort f32[1001,300] axis 0": both("sort", floats(1001, 300), axis=0),
    "argsort f32[512,1000]": both("argsort", floats(512, 1000), stable=True),
    "argsort f32[300007]": both("argsort", floats(300_007), stable=True),
    "argsort f64[100,3001]": both("argsort", floats(100, 3001, dtype=np.float64), stable=True),
    "argsort s64[300007]": both("argsort", integers(10**6, 300_007, dtype=np.int64), stable=True),
    "argsort f32[20000,7]": both("argsort", floats(20_000, 7), stable=True),
    "lexsort s32, f32[200003]": (
        lambda *k: jnp.lexsort(k),
        lambda *k: np.lexsort(k),
        (floats(200_003), integers(50, 200_003)),
    ),
    "sort_key_val f32[200003]": only(lax.sort_key_val, floats(200_003), floats(200_003)),
    "gradient of sort f32[64,3001]": only(jax.grad(lambda x: (jnp.sort(x) * x).sum()), floats(64, 3001)),
    "median f32[200,1001]": both("median", floats(200, 1001), axis=1),
    "last 10 of sort f32[300007]": only(lambda x: jnp.sort(x)[-10:], floats(300_007)),
    "top 16 f32[64,50000]": only(lambda x: lax.top_k(x, 16), floats(64, 50_000)),
    "top 50 f32[50257]": only(lambda x: lax.top_k(x, 50), floats(50_257)),
    "top 100 f32[3000017]": only(lambda x: lax.top_k(x, 100), floats(3_000_017)),
    "top 2 f32[8192,64]": only(lambda x: lax.top_k(x, 2), floats(8192, 64)),
    "top 5 f32[1024,1000]": only(lambda x: lax.top_k(x, 5), floats(1024, 1000)),
    "top 10 f32[2048,301]": only(lambda x: lax.top_k(x, 10), floats(2048, 301)),
    "top 1000 f32[32,10007]": only(lambda x: lax.top_k(x, 1000), floats(32, 10_007)),
    "top 8 f64[33,20011]": only(lambda x: lax.top_k(x, 8), floats(33, 20_011, dtype=np.float64)),
    "cumsum s64[2^22]": both("cumsum", integers(9, 1 << 22, dtype=np.int64)),
    "cumsum f32[1000003]": both("cumsum", floats(1_000_003)),
    "cumsum f32[1001,1003] axis 0": both("cumsum", floats(1001, 1003), axis=0),
    "cumsum f32[1001,1003] axis 1": both("cumsum", floats(1001, 1003), axis=1),
    "cumsum f32[300007,3] axis 0": both("cumsum", floats(300_007, 3), axis=0),
    "cumsum f32[100003,10] axis 1": both("cumsum", floats(100_003, 10), axis=1),
    "cumsum f32[30011,33] axis 1": both("cumsum", floats(30_011, 33), axis=1),
    "cumsum bf16[300,3001]": only(lambda x: jnp.cumsum(x, 1), floats(300, 3001, dtype=jnp.bfloat16)),
    "cummax f32[1000003]": (lax.cummax, np.maximum.accumulate, (floats(1_000_003),)),
    "cumlogsumexp f32[100,3001]": only(lambda x: lax.cumlogsumexp(x, 1), floats(100, 3001)),
    "gradient of cumsum f64[300,3001]": only(gradient(lambda x: jnp.cumsum(x, 1)), floats(300, 3001, dtype=np.float64)),
    "segment_sum f32[200000,16]": only(
        lambda x, i: jax.ops.segment_sum(x, i, 1000), floats(200_000, 16), integers(1000, 200_000)
    ),
    "segment_max f32[100003,37]": only(
        lambda x, i: jax.ops.segment_max(x, i, 999), floats(100_003, 37), integers(999, 100_003)
    ),
    "segment_sum f32[300007,3]": only(
        lambda x, i: jax.ops.segment_sum(x, i, 5000), floats(300_007, 3), integers(5000, 300_007)
    ),
    "segment_sum f32[1000003]": only(
        lambda x, i: jax.ops.segment_sum(x, i, 1000), floats(1_000_003), integers(1000, 1_000_003)
    ),
    "bincount s32[2000003]": (lambda i: jnp.bincount(i, length=256), np.bincount, (integers(256, 2_000_003),)),
    "scatter rows f32[50000,128]": only(
        lambda x, i: jax.ops.segment_sum(x, i, 50_000), floats(30_011, 128), integers(50_000, 30_011)
    ),
    "scatter columns f32[300,2003]": only(
        lambda x, i, u: x.at[:, i].add(u), floats(300, 2003), integers(2003, 1500), floats(300, 1500)
    ),
    "scatter points f32[1000,1000]": only(
        lambda x, i, j: x.at[i, j].set(1), floats(1000, 1000), *[integers(1000, 500_009)] * 2
    ),
    "max pool 2x2 NHWC": only(pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID"), NHWC),
    "max pool 3x3/2 NHWC": only(pool((1, 3, 3, 1), (1, 2, 2, 1), "SAME"), NHWC),
    "max pool 2x2 NCHW": only(pool((1, 1, 2, 2), (1, 1, 2, 2), "VALID"), NCHW),
    "max pool 3x3/2 NCHW": only(pool((1, 1, 3, 3), (1, 1, 2, 2), "SAME"), NCHW),
    "sum pool 3x3 NCHW": only(pool((1, 1, 3, 3), (1, 1, 1, 1), "SAME", lax.add), NCHW),
    "max pool 2x2 RGB": only(pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID"), floats(8, 224, 224, 3)),
    "box filter 15x15": only(pool((15, 15), (1, 1), "SAME", lax.add), floats(500, 701)),
    "moving sum 20": only(pool((20,), (1,), "VALID", lax.add), floats(1_000_003)),
    "moving max 500": only(pool((500,), (1,), "VALID"), floats(100_003)),
    "gradient of max pool 2x2 NHWC": only(gradient(pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID")), NHWC),
    "gradient of max pool 3x3/2 NCHW": only(gradient(pool((1, 1, 3, 3), (1, 1, 2, 2), "SAME")), NCHW),
    "gradient of sum pool 2x2 NHWC": only(gradient(pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID", lax.add)), NHWC),
    "gradient of sum pool 3x3/2 NCHW": only(gradient(pool((1, 1, 3, 3), (1, 1, 2, 2), "SAME", lax.add)), NCHW),
}


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure(client, options, function, numpy_function, makers):
    rng = np.random.default_rng(0)
    arguments = [make(rng) for make in makers]
    with jax.enable_x64(any(x.itemsize == 8 for x in arguments)):
        lowered = jax.jit(function).lower(*arguments)
        text, theirs_data = lowered.as_text(), jax.device_put(arguments)
        theirs, jaxlib_compile = timed(lowered.compile)
        ours, compile_time = timed(lambda: client.compile(client.load_stablehlo(text), debug_options=options))
        data = [client.transfer_to_server(x) for x in arguments]
        results = (jax.tree.leaves(result) for result in (client.transfer(ours.run(data)), theirs(*theirs_data)))
        for actual, expected in zip(*results, strict=True):
            scale = float(np.abs(expected).max()) * (0.05 if expected.dtype == jnp.bfloat16 else 1e-4)
            np.testing.assert_allclose(
                actual.astype(float), np.asarray(expected, float), atol=scale * (actual.dtype.kind != "i")
            )
        runs = [lambda: ours.run(data), lambda: jax.block_until_ready(theirs(*theirs_data))]
        seconds = in_turn(runs + [lambda: numpy_function(*arguments)] * bool(numpy_function), rounds=3)
    times = dict(zip(("xlacore", "jaxlib", "numpy"), seconds, strict=False))
    return {**times, "compile": compile_time, "jaxlib_compile": jaxlib_compile}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--cpu")
    arguments = parser.parse_args()
    client, options = xc.ClientLibrary.get_or_create_local_client("cpu"), xc.DebugOptions(cpu=arguments.cpu)
    measure(client, options, *CASES["sort f32[1000]"])  # Both compilers start up.
    print(f"{'':34} {'xlacore':>9} {'jaxlib':>9} {'NumPy':>8} {'compile':>9} {'jaxlib':>8}")
    rows = {}
    for name in filter(re.compile(arguments.pattern).search, CASES):
        row = rows[name] = measure(client, options, *CASES[name])
        numpy = f"{row['numpy'] / row['xlacore']:7.2f}x" if "numpy" in row else ""
        print(
            f"{name:34} {format_seconds(row['xlacore']):>9} {row['jaxlib'] / row['xlacore']:8.2f}x {numpy:8}",
            f"{format_seconds(row['compile']):>9} {row['jaxlib_compile'] / row['compile']:7.2f}x",
            flush=True,
        )
    run = statistics.geometric_mean(row["jaxlib"] / row["xlacore"] for row in rows.values())
    compile_ratio = statistics.geometric_mean(row["jaxlib_compile"] / row["compile"] for row in rows.values())
    print(f"{'geometric mean':44} {run:8.2f}x {compile_ratio:26.2f}x")
    save("movement", rows)


if __name__ == "__main__":
    main()
