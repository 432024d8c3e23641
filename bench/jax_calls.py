"""The cost of a cached call of a tiny function, through `xlacore.jax.jit` and `jax.jit`, with NumPy in and out."""

import timeit

import jax
import numpy as np
import timing  # noqa: F401  # It turns the cache off.

import xlacore.jax

CALLS, ROUNDS = 1000, 9


def cases():
    a, b = np.ones((2, 16), np.float32)
    weights = {f"layer{k}": {"scale": a, "shift": b} for k in range(4)}
    yield "a * 2 + b", lambda a, b: a * 2 + b, (a, b), {}
    yield "a Python scalar", lambda a, rate: a * rate, (a, 0.5), {}
    yield "f64 arguments, as f32", lambda a, b: a * 2 + b, (np.ones(16), np.ones(16)), {}
    yield "a static argument", lambda a, power: a**power, (a, 3), {"static_argnums": 1}
    yield "jax.Array arguments", lambda a, b: a * 2 + b, jax.device_put((a, b)), {}
    yield "a tree of 8 leaves", lambda tree: jax.tree.map(lambda x: x + 1, tree), (weights,), {}
    yield "a typed key", lambda key: jax.random.uniform(key, (4,)), (jax.random.key(0),), {}
    yield "a typed key in and out", lambda key: jax.random.split(key)[0], (jax.random.key(0),), {}


def main():
    print(f"{'':24} {'xlacore us':>10} {'jax us':>8} {'ratio':>6}")
    for name, function, arguments, options in cases():
        ours, theirs = xlacore.jax.jit(function, **options), jax.jit(function, **options)
        expected = theirs(*arguments)
        assert jax.tree.all(jax.tree.map(lambda x, y: (x == y).all(), ours(*arguments), expected))
        fetch = "map(asarray, {})"
        if isinstance(expected, jax.Array):
            fetch = "{}" if jax.dtypes.issubdtype(expected.dtype, jax.dtypes.prng_key) else "asarray({})"
        names = {"ours": ours, "theirs": theirs, "arguments": arguments, "asarray": np.asarray, "map": jax.tree.map}
        timers = [
            timeit.Timer(code, globals=names) for code in ("ours(*arguments)", fetch.format("theirs(*arguments)"))
        ]
        mine, peer = np.min([[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)], axis=0) / CALLS * 1e6
        print(f"{name:24} {mine:10.2f} {peer:8.2f} {peer / mine:6.1f}")


if __name__ == "__main__":
    main()
