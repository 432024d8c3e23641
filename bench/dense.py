"""Times dots and convolutions of many shapes beside jaxlib and, where NumPy has the operation, OpenBLAS.

python bench/dense.py [REGEX]
"""

import functools
import re
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from timing import format_seconds, in_turn, save, timed

import xlacore as xc

jax.config.update("jax_enable_x64", True)

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def product(m, k, n, dtype="float32", flip="", result=None):
    """`flip` names the operands, "a" and "b", that are stored transposed."""

    def function(a, b):
        a, b = a.T if "a" in flip else a, b.T if "b" in flip else b
        return jnp.matmul(a, b, preferred_element_type=result) if result else a @ b

    shapes = [(k, m) if "a" in flip else (m, k), (n, k) if "b" in flip else (k, n)]
    return function, shapes, dtype, function if dtype in ("float32", "float64") else None


def einsum(formula, *shapes):
    return (
        functools.partial(jnp.einsum, formula),
        shapes,
        "float32",
        functools.partial(np.einsum, formula, optimize=True),
    )


def conv(x, w, layouts=NHWC, stride=1, gradient=None, dtype="float32", **options):
    """`gradient` is the operand, 0 or 1, to differentiate by."""
    forward = functools.partial(
        lax.conv_general_dilated,
        window_strides=(stride,) * (len(x) - 2),
        padding="SAME",
        dimension_numbers=layouts,
        **options,
    )
    if gradient is None:
        return forward, [x, w], dtype, None
    y = jax.eval_shape(forward, *(jax.ShapeDtypeStruct(shape, dtype) for shape in (x, w))).shape
    return lambda x, w, dy: jax.vjp(forward, x, w)[1](dy)[gradient], [x, w, y], dtype, None


CASES = {
    "square_64": product(64, 64, 64),
    "square_257": product(257, 257, 257),
    "square_1024": product(1024, 1024, 1024),
    "square_2048": product(2048, 2048, 2048),
    "square_f64_1000": product(1000, 1000, 1000, "float64"),
    "square_bf16_512": product(512, 512, 512, "bfloat16"),
    "square_s32_512": product(512, 512, 512, "int32"),
    "types_s8_s32_512": product(512, 512, 512, "int8", result="int32"),
    "types_s8_s32_skinny": product(4, 2048, 2048, "int8", result="int32"),
    "types_s8_s32_transposed": product(300, 1000, 700, "int8", result="int32", flip="b"),
    "types_bf16_f32_512": product(512, 512, 512, "bfloat16", result="float32"),
    "types_f16_512": product(512, 512, 512, "float16"),
    "types_s64_300": product(300, 300, 300, "int64"),
    "types_s8_512": product(512, 512, 512, "int8"),
    "types_pred_512": product(512, 512, 512, "bool"),
    "types_c64_300": product(300, 300, 300, "complex64"),
    "transposed_a_1024": product(1024, 1024, 1024, flip="a"),
    "transposed_b_1024": product(1024, 1024, 1024, flip="b"),
    "transposed_ab_500": product(500, 500, 500, flip="ab"),
    "transposed_a_784x128x256": product(784, 128, 256, flip="a"),
    "transposed_b_128x256x784": product(128, 256, 784, flip="b"),
    "skinny_8x1024x4096": product(8, 1024, 4096),
    "skinny_32x768x3072": product(32, 768, 3072),
    "skinny_b_8x1024x4096": product(8, 1024, 4096, flip="b"),
    "skinny_4096x784x10": product(4096, 784, 10),
    "skinny_100000x3x3": product(100_000, 3, 3),
    "skinny_20000x64x64": product(20_000, 64, 64),
    "skinny_gram_32x200000": product(32, 200_000, 32, flip="a"),
    "vector_matvec_3001": product(3001, 3001, 1),
    "vector_vecmat_2048": product(1, 2048, 2048),
    "vector_vecmat_768x50257": product(1, 768, 50_257),
    "vector_vecmat_bf16_4096": product(1, 4096, 4096, "bfloat16"),
    "vector_inner_4m": product(1, 1 << 22, 1),
    "vector_outer_2000": product(2000, 1, 2000),
    "batched_3x3": einsum("bij,bjk->bik", (50_000, 3, 3), (50_000, 3, 3)),
    "batched_8x8": einsum("bij,bjk->bik", (4096, 8, 8), (4096, 8, 8)),
    "batched_33x33": einsum("bij,bjk->bik", (512, 33, 33), (512, 33, 33)),
    "batched_matvec_16": einsum("bij,bj->bi", (8192, 16, 16), (8192, 16)),
    "batched_rows_100": einsum("bi,bi->b", (20_000, 100), (20_000, 100)),
    "batched_scores": einsum("bqhd,bkhd->bhqk", (2, 256, 8, 64), (2, 256, 8, 64)),
    "batched_values": einsum("bhqk,bkhd->bqhd", (2, 8, 256, 256), (2, 256, 8, 64)),
    "batched_tensor": einsum("abcd,dbef->acef", (24, 20, 28, 30), (30, 20, 17, 19)),
    "conv_56x64": conv((4, 56, 56, 64), (3, 3, 64, 64)),
    "conv_7x512": conv((4, 7, 7, 512), (3, 3, 512, 512)),
    "conv_1x1": conv((4, 28, 28, 128), (1, 1, 128, 256)),
    "conv_stem": conv((2, 224, 224, 3), (7, 7, 3, 64), stride=2),
    "conv_one_channel": conv((32, 28, 28, 1), (3, 3, 1, 32)),
    "conv_image_filter": conv((1, 1000, 1000, 1), (5, 5, 1, 1)),
    "conv_dilated": conv((2, 33, 33, 96), (3, 3, 96, 80), rhs_dilation=(4, 4)),
    "conv_grouped": conv((4, 28, 28, 256), (3, 3, 8, 256), feature_group_count=32),
    "conv_1d": conv((8, 4000, 32), (9, 32, 48), ("NWC", "WIO", "NWC")),
    "conv_3d": conv((1, 16, 24, 24, 16), (3, 3, 3, 16, 32), ("NDHWC", "DHWIO", "NDHWC")),
    "conv_f64": conv((2, 30, 30, 32), (3, 3, 32, 48), dtype="float64"),
    "nchw_56x64": conv((4, 64, 56, 56), (64, 64, 3, 3), NCHW),
    "nchw_strided": conv((4, 128, 28, 28), (256, 128, 3, 3), NCHW, stride=2),
    "nchw_depthwise": conv((4, 96, 56, 56), (96, 1, 3, 3), NCHW, feature_group_count=96),
    "depthwise_3x3": conv((4, 56, 56, 96), (3, 3, 1, 96), feature_group_count=96),
    "depthwise_strided": conv((4, 57, 57, 72), (5, 5, 1, 72), stride=2, feature_group_count=72),
    "gradient_input": conv((4, 28, 28, 64), (3, 3, 64, 128), gradient=0),
    "gradient_input_strided": conv((4, 56, 56, 64), (3, 3, 64, 128), stride=2, gradient=0),
    "gradient_kernel": conv((4, 28, 28, 64), (3, 3, 64, 128), gradient=1),
    "gradient_kernel_strided": conv((4, 56, 56, 64), (3, 3, 64, 128), stride=2, gradient=1),
    "gradient_kernel_first": conv((32, 28, 28, 1), (3, 3, 1, 32), gradient=1),
    "gradient_kernel_depthwise": conv((2, 28, 28, 96), (3, 3, 1, 96), gradient=1, feature_group_count=96),
    "gradient_nchw_input_strided": conv((4, 64, 56, 56), (128, 64, 3, 3), NCHW, stride=2, gradient=0),
    "gradient_nchw_kernel": conv((4, 64, 28, 28), (128, 64, 3, 3), NCHW, gradient=1),
}


def inputs(shapes, dtype):
    generator = np.random.default_rng(0)
    return [(8 * generator.random(shape, np.float32) - 4).astype(jnp.dtype(dtype)) for shape in shapes]


def measure(client, function, shapes, dtype, in_numpy):
    arguments = inputs(shapes, dtype)
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    text = lowered.as_text()
    ours, our_compile = timed(lambda: client.compile(client.load_stablehlo(text)))
    theirs, their_compile = timed(lowered.compile)
    row = {"compile": our_compile, "jaxlib_compile": their_compile}
    data, on_device = [client.transfer_to_server(x) for x in arguments], jax.device_put(arguments)
    expected = np.asarray(theirs(*on_device)).astype(complex)
    error = np.abs(ours(*arguments).astype(complex) - expected).max() / np.abs(expected).max()
    assert error < (1e-2 if dtype.endswith("float16") else 1e-4), error
    runs = [lambda: ours.run(data), lambda: theirs(*on_device).block_until_ready()]
    row["xlacore"], row["jaxlib"] = in_turn(runs, rounds=3)
    if in_numpy:
        (row["openblas"],) = in_turn([lambda: in_numpy(*arguments)], rounds=3)
        time.sleep(0.15)  # Its threads spin for a while after a call.
    return row


def main(pattern=""):
    client = xc.ClientLibrary.get_or_create_local_client("cpu")
    measure(client, *product(40, 40, 40))  # Both compilers load their own code on first use.
    rows = {}
    print(f"{'':28} {'xlacore':>9} {'jaxlib':>8} {'OpenBLAS':>8} {'compile':>9} {'jaxlib':>8}")
    for name in filter(re.compile(pattern).search, CASES):
        row = rows[name] = measure(client, *CASES[name])
        peers = [f"{row[peer] / row['xlacore']:7.2f}×" if peer in row else "" for peer in ("jaxlib", "openblas")]
        compiling = f"{format_seconds(row['compile']):>9} {row['jaxlib_compile'] / row['compile']:7.2f}×"
        print(f"{name:28} {format_seconds(row['xlacore']):>9} {peers[0]:>8} {peers[1]:>8} {compiling}", flush=True)
    ratios = [row["jaxlib"] / row["xlacore"] for row in rows.values()]
    print(f"geometric mean against jaxlib: {statistics.geometric_mean(ratios):.2f}×")
    if not pattern:
        save("dense", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
