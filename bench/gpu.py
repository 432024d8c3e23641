"""Times the cuda platform beside jaxlib, on one GPU and in one run.

    python bench/gpu.py [--tiny] [NAME_OR_FAMILY ...]

Results are compared before anything is timed. A ratio is jaxlib's time over xlacore's, at jaxlib's `highest` matmul
precision unless it says otherwise. `--tiny` only shows that everything runs: its figures mean nothing.
"""

import argparse
import functools
import os
import statistics
import sys
import time

# Neither side may take the whole device, or find its code compiled already.
os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", CUDA_CACHE_DISABLE="1")

import flax.linen as nn
import jax
import numpy as np
import optax
import programs
import timing
from workloads import WORKLOADS

import xlacore as xc
import xlacore.jax

LARGE_BYTES = 256 << 20
MEMORY_BOUND = ("gelu", "adam", "softmax", "layer_norm", "column_sum", "argmax")


class Bench:
    def __init__(self, is_tiny):
        self.client = xc.ClientLibrary.get_or_create_local_client("cuda")
        self.is_tiny, self.large_bytes = is_tiny, 1 << 19 if is_tiny else LARGE_BYTES
        self.summary, self.details = [], {}

    def times(self, *actions):
        if self.is_tiny:
            return programs.least_times(list(actions), 1)
        for action in actions * 3:  # Each side records its graphs, and fills its pools.
            action()
        return timing.in_turn(actions, seconds=0.05, rounds=7)

    def note(self, work, figure, target=None):
        self.summary.append({"work": work, "figure": figure, "target": target})

    def detail(self, name, **seconds):
        self.details[name] = seconds
        print(
            f"{name:28}", *(f"{key} {timing.format_seconds(value):>8} " for key, value in seconds.items()), flush=True
        )

    def pair(self, work, ours, theirs, target):
        mine, peer = self.times(ours, theirs)
        self.detail(work, xlacore=mine, jaxlib=peer)
        self.note(work, peer / mine, target)

    def compile(self, function, arguments):
        """For the CPU, JAX writes plain StableHLO, where for a GPU it would call its own libraries."""
        text = jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
        start = time.perf_counter()
        executable = self.client.compile(self.client.load_stablehlo(text))  # The driver compiles the PTX here too.
        return executable, time.perf_counter() - start

    def measure(self, name, function, arguments):
        """Seconds to run and to compile, on each side."""
        ours, our_compile = self.compile(function, arguments)
        data, arrays = [self.client.transfer_to_server(x) for x in arguments], jax.device_put(arguments)
        with jax.default_matmul_precision("highest"):
            lowered = jax.jit(function, keep_unused=True).lower(*arguments)
        start = time.perf_counter()
        exact = lowered.compile()
        their_compile, usual = time.perf_counter() - start, exact
        if "HIGHEST" in lowered.as_text() and not self.is_tiny:
            usual = jax.jit(function, keep_unused=True).lower(*arguments).compile()
        programs.check(name, self.client.transfer(ours.run(data)), jax.tree.leaves(exact(*arrays)))
        waits = [lambda side=side: jax.block_until_ready(side(*arrays)) for side in (exact, usual)]
        row = dict(zip(("xlacore", "jaxlib", "at default"), self.times(lambda: ours.run(data), *waits), strict=True))
        row |= {"compile": our_compile, "jaxlib's": their_compile}
        self.detail(name, **row)
        return row

    def calls(self):
        a, b = np.ones((2, 16), np.float32)
        function = jax.jit(lambda a, b: a * 2 + b)
        ours, _ = self.compile(function, (a, b))
        np.testing.assert_array_equal(ours(a, b), function(a, b))
        data, arrays = [self.client.transfer_to_server(x) for x in (a, b)], jax.device_put((a, b))
        self.pair("tiny call and wait", lambda: ours.run(data), lambda: function(*arrays).block_until_ready(), 5)
        self.pair("the same, NumPy in and out", lambda: ours(a, b), lambda: np.asarray(function(a, b)), 8)

    def transfers(self):
        x = np.random.default_rng(0).random(self.large_bytes // 4, np.float32)
        first, _ = self.compile(lambda x: x[0], (x,))  # A transfer is queued, and this waits for it.

        def send():
            first.run([self.client.transfer_to_server(x)])

        self.pair("256 MiB to the device", send, lambda: jax.device_put(x).block_until_ready(), 3)
        data, array = self.client.transfer_to_server(x), jax.device_put(x)
        np.testing.assert_array_equal(self.client.transfer(data), x)
        # A jax.Array keeps its host copy, so each transfer needs a new one. Making it takes a hundredth of the time.
        self.pair("256 MiB from the device", lambda: self.client.transfer(data), lambda: np.asarray(array + 0), 3)

    def workloads(self, chosen):
        rows = []
        for name, (_, function, inputs) in chosen.items():
            arguments = inputs(np.random.default_rng(0))
            if self.is_tiny:
                arguments = [x[tuple(slice(n if n <= 3136 else 130) for n in x.shape)] for x in arguments]
            rows.append(self.measure(name, function, arguments))
        for work, peer, mine, target in (
            ("workloads (geometric mean)", "jaxlib", "xlacore", 2),
            ("the same, default precision", "at default", "xlacore", None),
            ("compile (geometric mean)", "jaxlib's", "compile", 3),
        ):
            self.note(work, statistics.geometric_mean(row[peer] / row[mine] for row in rows), target)

    def copy_rate(self):
        """Bytes read and written in a second, by the driver's own copy."""
        from xlacore.backends.cuda.runtime.driver import open_gpu

        gpu, count = open_gpu(0), 20
        source, destination = (gpu.memory.allocate(self.large_bytes) for _ in range(2))

        def copy():
            for _ in range(count):
                gpu.cuda.memcpy_dtod_async(destination.address, source.address, self.large_bytes, gpu.stream)

        return 2 * count * self.large_bytes / min(gpu.time(copy) for _ in range(3))

    def large_fusions(self, chosen):
        ratios, shares, rate = [], [], self.copy_rate()
        for name, (family, function, inputs) in chosen.items():
            if family != "fusion":
                continue
            function, arguments = enlarged(name, function, inputs(np.random.default_rng(0)), self.large_bytes)
            row = self.measure(f"large {name}", function, arguments)
            ratios.append(row["jaxlib"] / row["xlacore"])
            if name in MEMORY_BOUND:
                arrays = [*arguments, *jax.tree.leaves(jax.eval_shape(function, *arguments))]
                shares.append(sum(x.size * x.dtype.itemsize for x in arrays) / row["xlacore"] / rate)
        if shares:
            self.note("large fusions (the slowest)", min(ratios), 1)
            self.note("share of a copy's rate (least)", min(shares), 0.8)

    def training(self):
        width, batch, steps = (16, 8, 2) if self.is_tiny else (1024, 256, 50)
        model = nn.Sequential([nn.Dense(width), nn.gelu, nn.LayerNorm(), nn.Dense(width), nn.gelu, nn.Dense(10)])
        generator, optimizer = np.random.default_rng(0), optax.adam(1e-3)
        x, y = generator.standard_normal((batch, width), np.float32), generator.integers(0, 10, batch, np.int32)
        weights = model.init(jax.random.key(0), x)
        start = jax.tree.map(np.asarray, (weights, optimizer.init(weights)))

        def step(state, x, y):
            def loss_of(weights):
                return optax.softmax_cross_entropy_with_integer_labels(model.apply(weights, x), y).mean()

            loss, gradients = jax.value_and_grad(loss_of)(state[0])
            updates, moments = optimizer.update(gradients, state[1])
            return (optax.apply_updates(state[0], updates), moments), loss

        def trainer(compiled):
            state = start

            def train():
                nonlocal state
                for _ in range(steps):
                    state, loss = compiled(state, x, y)
                return float(np.asarray(loss))

            return train

        def at_highest(train):
            with jax.default_matmul_precision("highest"):
                return train()

        ours = trainer(xlacore.jax.jit(step, donate_argnums=0, platform="cuda", keep_on_device=True))
        usual, exact = (trainer(jax.jit(step, donate_argnums=0)) for _ in range(2))
        exact = functools.partial(at_highest, exact)
        np.testing.assert_allclose(ours(), exact(), rtol=0.05, atol=1e-3)
        mine, peer, default = self.times(ours, exact, usual)
        self.detail("training step", xlacore=mine / steps, jaxlib=peer / steps, default=default / steps)
        self.note("Flax and Adam training", peer / mine, 1)
        self.note("the same, default precision", default / mine)


def enlarged(name, function, arguments, nbytes):
    """A workload of the fusion family whose largest array has about so many bytes."""
    if name == "random_normal":
        return lambda seed: jax.random.normal(jax.random.key(seed), (nbytes // 4,), np.float32), arguments
    first = arguments[0]
    rows = int((nbytes / 4) ** 0.5) if name == "nbody_forces" else -(-nbytes // first[0].nbytes)
    return function, [np.resize(x, (rows, *x.shape[1:])) if len(x) == len(first) else x for x in arguments]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads or their families; by default all")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    chosen = {name: row for name, row in WORKLOADS.items() if not options.names or {name, row[0]} & set(options.names)}
    if not chosen:
        parser.error("no workload has such a name or family")
    if jax.default_backend() != "gpu" and not options.tiny:
        sys.exit("jaxlib sees no GPU; install jax[cuda13]")
    bench = Bench(options.tiny)
    bench.calls()
    bench.transfers()
    bench.workloads(chosen)
    bench.large_fusions(chosen)
    bench.training()
    device = f"{bench.client.platform.describe_devices()[0]}; jaxlib {jax.__version__} on {jax.default_backend()}"
    print(f"\n{device}\n{'':32}{'ratio':>8}{'target':>8}")
    for row in bench.summary:
        verdict = "" if row["target"] is None else f"{row['target']:8g}" + "  missed" * (row["figure"] < row["target"])
        print(f"{row['work']:32}{row['figure']:8.2f}{verdict}")
    if not options.tiny:
        timing.save("gpu", {"device": device, "summary": bench.summary, "seconds": bench.details})


if __name__ == "__main__":
    main()
