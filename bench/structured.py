"""Times tridiagonal solves, sparse products, reductions of matrices and quantised products beside jaxlib.

python bench/structured.py [--cases REGEX] [--save]
"""

import argparse
import re

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jax.experimental import sparse
from timing import format_seconds, in_turn, print_summary, save

import xlacore.jax

RANDOM = np.random.default_rng(0)


def normal(*sizes):
    return RANDOM.standard_normal(sizes, np.float32)


def csr_product(values, columns, row_starts, x):
    return sparse.BCSR((values, columns, row_starts), shape=(len(x), len(x))) @ x


def cases():
    """Yields each name, function and arguments."""
    for sizes in [(1, 16, 1), (1, 100_000, 1), (16, 1000, 1), (10_000, 32, 1), (1, 256, 256), (32, 128, 32)]:
        dl, d, du = normal(3, *sizes[:2])
        yield f"tridiagonal_solve {sizes}", lax.linalg.tridiagonal_solve, (dl, d + 4, du, normal(*sizes))
    for rows, each, *width in [(1000, 10), (100_000, 5), (5000, 200), (5000, 20, 8), (5000, 20, 64), (1000, 50, 512)]:
        a = scipy.sparse.random_array((rows, rows), density=each / rows, format="csr", dtype=np.float32, rng=RANDOM)
        yield f"csr {(rows, each, *width)}", csr_product, (a.data, a.indices, a.indptr, normal(rows, *width))
    for function in (lax.linalg.hessenberg, lax.linalg.tridiagonal, lax.linalg.schur):
        for sizes in [(32, 32), (200, 8, 8), (300, 300)]:
            yield f"{function.__name__} {sizes}", function, (normal(*sizes),)
    for dtype in (jnp.float8_e4m3fn, jnp.int4):
        for rows in (1, 256):
            arguments = normal(rows, 1024), normal(1024, 1024).astype(dtype)
            yield f"{dtype.__name__} weights, {rows} rows", lambda x, w: x @ w.astype(x.dtype), arguments


def measure(function, arguments):
    ours, theirs, on_device = xlacore.jax.jit(function), jax.jit(function), jax.device_put(arguments)
    calls = [lambda: ours(*arguments), lambda: jax.block_until_ready(theirs(*on_device))]
    for call in calls:
        call()
    return in_turn(calls, pause=0.01)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", default="")
    parser.add_argument("--save", action="store_true")
    options, results = parser.parse_args(), {}
    for name, function, arguments in cases():
        if re.search(options.cases, name):
            ours, theirs = results[name] = measure(function, arguments)
            print(f"{name:40}{format_seconds(ours):>9} {format_seconds(theirs):>9} {theirs / ours:6.2f}×", flush=True)
    print_summary({name: theirs / ours for name, (ours, theirs) in results.items()})
    if options.save:
        save("structured", results)


if __name__ == "__main__":
    main()
