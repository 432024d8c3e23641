"""Sorts, top-k, scans, scatters and windows over many shapes and types, beside jaxlib and NumPy.

Usage: python bench/movement.py [REGEX] [--cpu x86-64-v3]. Both compilers get the same StableHLO and data on the device.
Writes bench/results/movement.json too.
"""

import argparse
import functools
import re
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from timing import format_seconds, in_turn, save, timed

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
    "more: sort f64[31,501,17] axis 1": both("sort", floats(31, 501, 17, dtype=np.float64), axis=1),
    "more: argsort descending f16[77,1501]": only(
        lambda x: jnp.argsort(x, descending=True), floats(77, 1501, dtype=np.float16)
    ),
    "more: argsort s64[4001,21]": both("argsort", integers(50, 4001, 21, dtype=np.int64), stable=True),
    "more: argsort f32[301,207] axis 0": both("argsort", floats(301, 207), axis=0, stable=True),
    "more: unique s32[100003]": only(lambda x: jnp.unique(x, size=1000), integers(1000, 100_003)),
    "more: top 1 f32[30011,10]": only(lambda x: lax.top_k(x, 1), floats(30_011, 10)),
    "more: top 4 f32[9001,20]": only(lambda x: lax.top_k(x, 4), floats(9001, 20)),
    "more: top 40 bf16[7,32003]": only(lambda x: lax.top_k(x, 40), floats(7, 32_003, dtype=jnp.bfloat16)),
    "more: gradient of top 7 f32[501,1001]": only(gradient(lambda x: lax.top_k(x, 7)[0]), floats(501, 1001)),
    "more: cumprod f64[31,501,17] axis 1": both("cumprod", floats(31, 501, 17, dtype=np.float64), axis=1),
    "more: cummin s16[301,3001] reversed": only(
        lambda x: lax.cummin(x, 1, True), integers(999, 301, 3001, dtype=np.int16)
    ),
    "more: cumsum f32[5,200003] axis 0": both("cumsum", floats(5, 200_003), axis=0),
    "more: cumsum f32[100003,7] reversed": only(lambda x: lax.cumsum(x, 1, True), floats(100_003, 7)),
    "more: cumsum f32[100003,4] axis 1": both("cumsum", floats(100_003, 4), axis=1),
    "more: cumsum f32[1001]": both("cumsum", floats(1001)),
    "more: segment_sum bf16[50021,48]": only(
        lambda x, i: jax.ops.segment_sum(x, i, 777), floats(50_021, 48, dtype=jnp.bfloat16), integers(777, 50_021)
    ),
    "more: segment_sum f64[50021,21]": only(
        lambda x, i: jax.ops.segment_sum(x, i, 777), floats(50_021, 21, dtype=np.float64), integers(777, 50_021)
    ),
    "more: segment_min f32[500009]": only(
        lambda x, i: jax.ops.segment_min(x, i, 99), floats(500_009), integers(99, 500_009)
    ),
    "more: batched scatter f32[65,5003]": only(
        jax.vmap(lambda x, i: jax.ops.segment_sum(x, i, 333)), floats(65, 5003), integers(333, 65, 5003)
    ),
    "more: one per row f32[20011,10]": only(
        lambda x, i: x.at[jnp.arange(20_011), i].add(-1), floats(20_011, 10), integers(10, 20_011)
    ),
    "more: set rows f32[9001,33]": only(
        lambda x, i, u: x.at[i].set(u), floats(9001, 33), integers(9001, 7001), floats(7001, 33)
    ),
    "more: scatter middle f32[3,501,65]": only(
        lambda x, i, u: x.at[:, i].add(u), floats(3, 501, 65), integers(501, 3001), floats(3, 3001, 65)
    ),
    "more: max pool bf16 3x3/2 NHWC": only(
        pool((1, 3, 3, 1), (1, 2, 2, 1), "SAME"), floats(8, 57, 57, 48, dtype=jnp.bfloat16)
    ),
    "more: max pool 3x3/2 RGB": only(pool((1, 3, 3, 1), (1, 2, 2, 1), "SAME"), floats(4, 223, 223, 3)),
    "more: max pool 2x2 NCHW 14x14": only(pool((1, 1, 2, 2), (1, 1, 2, 2), "VALID"), floats(16, 256, 14, 14)),
    "more: sum pool 3x3 NCHW 7x7": only(pool((1, 1, 3, 3), (1, 1, 1, 1), "SAME", lax.add), floats(16, 512, 7, 7)),
    "more: sum pool 8x8 NCHW": only(pool((1, 1, 8, 8), (1, 1, 8, 8), "VALID", lax.add), NCHW),
    "more: sum pool 5x5/3 NHWC": only(pool((1, 5, 5, 1), (1, 3, 3, 1), "SAME", lax.add), NHWC),
    "more: sum pool 2x2 NHWC": only(pool((1, 2, 2, 1), (1, 2, 2, 1), "VALID", lax.add), NHWC),
    "more: max pool f64 2x2x2": only(pool((2, 2, 2), (2, 2, 2), "SAME"), floats(65, 67, 69, dtype=np.float64)),
    "more: max pool 10/10 f32[33,30011]": only(pool((1, 10), (1, 10), "VALID"), floats(33, 30_011)),
    "more: moving sum 100/25": only(pool((1, 100), (1, 25), "VALID", lax.add), floats(33, 30_011)),
    "more: gradient of sum pool 2x2 NCHW": only(gradient(pool((1, 1, 2, 2), (1, 1, 2, 2), "VALID", lax.add)), NCHW),
}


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
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) * (
                0.05 if expected.dtype == jnp.bfloat16 else 1e-4
            )
            np.testing.assert_allclose(
                actual.astype(complex), np.asarray(expected, complex), atol=scale * (actual.dtype.kind != "i")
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
