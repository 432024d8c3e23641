"""Each family of ops but products and linear algebra, at 1, 10 and 100 times a size, beside jaxlib.

Usage: python bench/cliffs.py [REGEX] [--cpu x86-64-v3]. A cliff shows as a time for each element that grows with the
size, or as a ratio below 1. Writes bench/results/cliffs.json too.
"""

import argparse
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from movement import floats, gradient, integers, measure, pool
from timing import print_summary, save

import xlacore as xc

SIZES = (20_011, 200_003, 2_000_003)
FORMS = {
    "one row": lambda n: (1, n),
    "4 rows": lambda n: (4, n // 4),
    "square": lambda n: (math.isqrt(n), math.isqrt(n)),
    "rows of 5": lambda n: (n // 5, 5),
    "rows of 24": lambda n: (n // 24, 24),
}


def complexes(*sizes):
    return lambda rng: (floats(*sizes)(rng) + 1j * floats(*sizes)(rng)).astype(np.complex64)


def ascending(size):
    return lambda rng: np.sort(floats(size)(rng))


def unary(function, make=floats):
    return lambda rows, columns: (function, make(rows, columns))


def segments(reduce, count):
    """Of a number of rows, into `count(rows)` segments."""
    return lambda rows, columns: (
        lambda x, i: reduce(x, i, count(rows)),
        floats(rows, *[columns] * (columns > 1)),
        integers(count(rows), rows),
    )


def smooth(factors, least):
    """The least length from `least` on that is a product of all of the factors and no others."""

    def is_smooth(length):
        for factor in factors:
            if length % factor:
                return False
            while length % factor == 0:
                length //= factor
        return length == 1

    return next(filter(is_smooth, range(least, 100 * least + 1000)))


def transform(function, make, *factors):
    return lambda rows, columns: (function, make(rows, smooth(factors, columns)))


def window(size, reducer):
    return lambda rows, columns: (pool((1, min(size, columns)), (1, 1), "SAME", reducer), floats(rows, columns))


def updated(index):
    def case(rows, columns):
        sizes = np.empty((rows, columns), bool)[index(np, rows, columns)].shape
        return lambda x, u: x.at[index(jnp, rows, columns)].set(u), floats(rows, columns), floats(*sizes)

    return case


def search(method):
    return lambda r, c: (lambda table, x: jnp.searchsorted(table, x, method=method), ascending(c), floats(r, c))


def counts(bins):
    return lambda r, c: (lambda i: jnp.bincount(i.ravel(), length=bins(r, c)), integers(bins(r, c), r, c))


def random(draw):
    return lambda r, c: (lambda seed: draw(seed[0], (r, c)), integers(99, 1))


# Each takes the rows and the columns, and gives a function and the makers of its arguments.
FAMILIES = {
    "sort": unary(jnp.sort),
    "sort axis 0": unary(lambda x: jnp.sort(x, 0)),
    "argsort": unary(jnp.argsort),
    "argsort of few values": unary(jnp.argsort, lambda *sizes: integers(5, *sizes)),
    "top 3": unary(lambda x: lax.top_k(x, 3)),
    "top half": unary(lambda x: lax.top_k(x, x.shape[1] // 2)),
    "median": unary(lambda x: jnp.median(x, 1)),
    "cumsum": unary(lambda x: jnp.cumsum(x, 1)),
    "cumsum axis 0": unary(lambda x: jnp.cumsum(x, 0)),
    "cumsum reversed": unary(lambda x: lax.cumsum(x, 1, reverse=True)),
    "cummax": unary(lambda x: lax.cummax(x, 1)),
    "cumlogsumexp": unary(lambda x: lax.cumlogsumexp(x, 1)),
    "moving sum 5": window(5, lax.add),
    "moving max 64": window(64, lax.max),
    "gradient of max pool": unary(gradient(pool((1, 3), (1, 2), "SAME"))),
    "segment_sum into 100": segments(jax.ops.segment_sum, lambda rows: min(rows, 100)),
    "segment_sum into as many": segments(jax.ops.segment_sum, lambda rows: rows),
    "segment_max into 100": segments(jax.ops.segment_max, lambda rows: min(rows, 100)),
    "add to columns": lambda r, c: (lambda x, i, u: x.at[:, i].add(u), floats(r, c), integers(c, c), floats(r, c)),
    "add along axis": lambda r, c: (
        jax.vmap(lambda x, i, u: x.at[i].add(u)),
        floats(r, c),
        integers(c, r, c),
        floats(r, c),
    ),
    "set all": updated(lambda _, r, c: np.s_[:, :]),
    "set strided": updated(lambda _, r, c: np.s_[:, 1::2]),
    "set reversed": updated(lambda _, r, c: np.s_[::-1, :0:-1]),
    "set by arange": updated(lambda xp, r, c: np.s_[:, xp.arange(1, c)]),
    "set diagonal": updated(lambda xp, r, c: (xp.arange(min(r, c)),) * 2),
    "take by arange": unary(lambda x: x[:, jnp.arange(x.shape[1] - 1) + 1]),
    "take frames": lambda r, c: (lambda x: x[3 * jnp.arange(r)[:, None] + jnp.arange(c)], floats(3 * r + c)),
    "gradient of a strided slice": unary(gradient(lambda x: x[:, ::-2])),
    "searchsorted": lambda r, c: (jnp.searchsorted, ascending(r), floats(c)),
    "searchsorted of few": lambda r, c: (jnp.searchsorted, ascending(c), floats(r)),
    "searchsorted of all": lambda r, c: (jnp.searchsorted, ascending(c), floats(r, c)),
    "searchsorted unrolled": search("scan_unrolled"),
    "searchsorted by sorting": search("sort"),
    "searchsorted by comparing": lambda r, c: search("compare_all")(r * c // min(c, 50), min(c, 50)),
    "interp": lambda r, c: (jnp.interp, floats(r, c), ascending(c), floats(c)),
    "bincount into 100": counts(lambda r, c: 100),
    "bincount into a row": counts(lambda r, c: c),
    "unique": unary(lambda x: jnp.unique(x, size=x.size, return_counts=True), lambda *sizes: integers(999, *sizes)),
    "nonzero": unary(lambda x: jnp.nonzero(x > 0, size=x.size)),
    "histogram of equal bins": unary(lambda x: jnp.histogram(x, 64, (-4, 4))[0]),
    "histogram": lambda r, c: (lambda x, edges: jnp.histogram(x, edges)[0], floats(r, c), ascending(min(c, 10_000))),
    "take along rows": lambda r, c: (lambda x, i: jnp.take_along_axis(x, i, 1), floats(r, c), integers(c, r, c)),
    "take columns": lambda r, c: (lambda x, i: x[:, i], floats(r, c), integers(c, c)),
    "take rows": lambda r, c: (lambda x, i: x[i], floats(r, c), integers(r, r)),
    "sum of rows": unary(lambda x: x.sum(1)),
    "sum of columns": unary(lambda x: x.sum(0)),
    "variance of columns": unary(lambda x: x.var(0)),
    "any of rows": unary(lambda x: (x > 3).any(1)),
    "argmax of rows": unary(lambda x: x.argmax(1)),
    "argmax of columns": unary(lambda x: x.argmax(0)),
    "softmax of rows": unary(jax.nn.softmax),
    "softmax of columns": unary(lambda x: jax.nn.softmax(x, 0)),
    "associative_scan": unary(lambda x: lax.associative_scan(jnp.maximum, x, axis=1)),
    "transpose": unary(jnp.transpose),
    "transpose of bytes": unary(lambda x: x.astype(np.int8).T, lambda *sizes: integers(99, *sizes)),
    "reverse": unary(jnp.flip),
    "roll": unary(lambda x: jnp.roll(x, 2, 1)),
    "concatenate": unary(lambda x: jnp.concatenate([x, -x, x[:, :2]], 1)),
    "interleave": unary(lambda x: jnp.stack([x, -x], 2)),
    "repeat": unary(lambda x: jnp.repeat(x, 3, 1)),
    "reflect": unary(lambda x: jnp.pad(x, ((0, 0), (3, 3)), "reflect")),
    "complex sum of squares": unary(lambda z: (z * z).sum(1), complexes),
    "complex sort": unary(jnp.sort, complexes),
    "f8 round trip": unary(lambda x: (x.astype(jnp.float8_e4m3fn) * 2).astype(np.float32)),
    "threefry": random(lambda seed, sizes: jax.random.uniform(jax.random.key(seed), sizes)),
    "rng_bit_generator": random(lambda seed, sizes: jax.random.uniform(jax.random.key(seed, impl="rbg"), sizes)),
    "fft 2": transform(jnp.fft.fft, complexes, 2),
    "fft 2·3·5": transform(jnp.fft.fft, complexes, 2, 3, 5),
    "fft 2·7": transform(jnp.fft.fft, complexes, 2, 7),
    "fft 2·11": transform(jnp.fft.fft, complexes, 2, 11),
    "fft 7·11·13": transform(jnp.fft.fft, complexes, 7, 11, 13),
    "fft of any length": unary(jnp.fft.fft, complexes),
    "rfft 2·13": transform(jnp.fft.rfft, floats, 2, 13),
    "rfft of any length": unary(jnp.fft.rfft),
}
CASES = {f"{family}, {form}": (FAMILIES[family], FORMS[form]) for family in FAMILIES for form in FORMS}
for family in ("segment_sum into 100", "segment_sum into as many", "segment_max into 100"):
    CASES[f"{family}, one column"] = (FAMILIES[family], lambda n: (n, 1))
for family in ("fft 2·3·5", "fft 7·11·13"):  # Their shortest lengths would make these many times as large.
    del CASES[f"{family}, rows of 5"], CASES[f"{family}, rows of 24"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--cpu")
    arguments = parser.parse_args()
    client, options = xc.ClientLibrary.get_or_create_local_client("cpu"), xc.DebugOptions(cpu=arguments.cpu)
    print(f"{'ns for each element, and jaxlib over xlacore':44}", *(f"{size:17,}" for size in SIZES))
    results = {}
    for name in filter(re.compile(arguments.pattern).search, CASES):
        family, form = CASES[name]
        print(f"{name:44}", end="")
        for size in SIZES:
            function, *makers = family(*form(size))
            row = results[f"{name}, {size:,}"] = measure(client, options, function, None, makers)
            print(f"{row['xlacore'] / size * 1e9:9.2f} {row['jaxlib'] / row['xlacore']:7.2f}x", end="", flush=True)
        print()
    print_summary({name: row["jaxlib"] / row["xlacore"] for name, row in results.items()})
    save("cliffs", results)


if __name__ == "__main__":
    main()
