"""What plain `jax.jit` and eager ops cost under JAX_PLATFORMS=xlacore and on jaxlib.

A process has only one of the two, so each gets a worker, and the workers take turns.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

from timing import format_seconds

ROUNDS, SECONDS = 15, 0.02
UNARY = ("negative", "abs", "exp", "tanh", "sqrt", "sum", "max", "transpose", "cumsum", "argmax")
BINARY = ("add", "multiply", "divide", "maximum", "less", "dot")


def repeated_calls():
    """By name: a function that is called again and again."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    on_host = np.ones(16, np.float32)
    x, leaves = jnp.asarray(on_host), [jnp.full(16, k, np.float32) for k in range(50)]
    tiny, many = jax.jit(lambda a: a * 2 + 1), jax.jit(lambda tree: [a * 2 + 1 for a in tree])
    state, donating = [jnp.ones(16)], jax.jit(lambda a: a * 1 + 1, donate_argnums=0)
    calling = jax.jit(lambda a: jax.pure_callback(np.negative, a, a))
    return {
        "jit, 1 leaf": lambda: tiny(x),
        "jit, 1 leaf, and np.asarray": lambda: np.asarray(tiny(x)),
        "jit, 1 NumPy leaf": lambda: tiny(on_host),
        "jit, 1 donated leaf": lambda: state.append(donating(state.pop())),
        "jit, 50 leaves": lambda: many(leaves),
        "jit with a callback": lambda: calling(x),
        "eager x + x, later calls": lambda: x + x,
        "eager jnp.exp(x), later calls": lambda: jnp.exp(x),
    }


def sharded_calls():
    """Over four devices, each waited for."""
    import jax
    import numpy as np
    from jax.sharding import PartitionSpec as P

    mesh = jax.sharding.Mesh(jax.devices(), "i")
    rows, whole = jax.NamedSharding(mesh, P("i")), jax.NamedSharding(mesh, P())
    x, batch = (jax.device_put(np.ones(shape, np.float32), rows) for shape in ((4, 16), (1024, 256)))
    weights = jax.device_put([np.full((256, 256), 1 / 256, np.float32)] * 4, whole)

    def loss(weights, batch):
        for matrix in weights:
            batch = jax.nn.relu(batch @ matrix)
        return batch.mean()

    def mean_gradient(weights, batch):
        return jax.lax.pmean(jax.grad(loss)(weights, batch), "i")

    def many_sums(a):
        return jax.lax.fori_loop(0, 100, lambda _, b: jax.lax.pmean(b, "i") + a, a)

    cases = {
        "sharded jit, 1 leaf": (jax.jit(lambda a: a * 2 + 1), x),
        "sharded jit, a gradient": (jax.jit(jax.grad(loss)), weights, batch),
        "shard_map, 1 psum": (
            jax.shard_map(lambda a: jax.lax.psum(a, "i"), mesh=mesh, in_specs=P("i"), out_specs=P()),
            x,
        ),
        "shard_map, 100 in a loop": (jax.shard_map(many_sums, mesh=mesh, in_specs=P("i"), out_specs=P("i")), x),
        "shard_map, a gradient": (
            jax.shard_map(mean_gradient, mesh=mesh, in_specs=(P(), P("i")), out_specs=P(), check_vma=False),
            weights,
            batch,
        ),
    }
    return {
        name: functools.partial(lambda f, *arguments: jax.block_until_ready(f(*arguments)), jax.jit(f), *arguments)
        for name, (f, *arguments) in cases.items()
    }


def first_eager_calls(size):
    """The median, over ops, of the seconds that one takes on a shape that it has not seen."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    x, seconds = jax.device_put(np.ones((size, size), np.float32)), []
    for name in UNARY + BINARY:
        start = time.perf_counter()
        getattr(jnp, name)(*[x] * (1 + (name in BINARY))).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def work():
    """Answers each line with one round's seconds for every case."""
    import jax

    jax.config.update("jax_num_cpu_devices", 4)
    calls = repeated_calls() | sharded_calls()
    counts = {}
    for name, call in calls.items():
        jax.block_until_ready(call())
        counts[name] = max(round(SECONDS * 20 / timeit.timeit(call, number=20)), 1)
    for size, _ in enumerate(sys.stdin, 20):
        seconds = {name: timeit.timeit(call, number=counts[name]) / counts[name] for name, call in calls.items()}
        print(json.dumps({**seconds, "an eager op's first call": first_eager_calls(size)}), flush=True)


def main():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command, rounds = [sys.executable, __file__, "--worker"], ([], [])
    with (
        tempfile.TemporaryDirectory() as cache,  # So that first calls find nothing of an earlier run.
        subprocess.Popen(
            command, env={**os.environ, "JAX_PLATFORMS": "xlacore", "XLACORE_CACHE_DIR": cache}, **pipes
        ) as ours,
        subprocess.Popen(command, env={**os.environ, "JAX_PLATFORMS": "cpu"}, **pipes) as theirs,
    ):
        for _ in range(ROUNDS + 1):
            for worker, results in zip((ours, theirs), rounds, strict=True):
                print(file=worker.stdin)
                results.append(json.loads(worker.stdout.readline()))
    print(f"{'':32} {'xlacore':>9} {'jaxlib':>9} {'times as fast':>14}")
    for name in rounds[0][0]:  # In the first round, one worker may still be starting.
        mine, peer = (statistics.median(each[name] for each in results[1:]) for results in rounds)
        print(f"{name:32} {format_seconds(mine):>9} {format_seconds(peer):>9} {peer / mine:14.2f}")


if __name__ == "__main__":
    work() if "--worker" in sys.argv else main()
