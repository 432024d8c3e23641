"""How compile time and run time grow with the instructions, the loop steps and the elements of a program."""

import time

import numpy as np
import timing

import xlacore as xc
from xlacore import ops

client = xc.ClientLibrary.get_or_create_local_client("cpu")


def build(function, *shapes):
    builder = xc.ComputationBuilder(client, "growth")
    return builder.build(function(*(builder.parameter(number, shape) for number, shape in enumerate(shapes))))


def chain(length, shape):
    """Every constant differs, so no two kernels are equal."""

    def function(x):
        for step in range(length // 2):
            x = x * (1 - 1 / (step + 3)) + 1 / (step + 2)
        return x

    return build(function, shape)


def fill(steps):
    state = f"(s32[], f32[{steps}])"

    def write(s):
        return ops.tuple(s[0] + 1, ops.dynamic_update_slice(s[1], s[0].astype("f32")[None], [s[0]]))

    condition, body = build(lambda s: s[0] < steps, state), build(write, state)
    return build(
        lambda x: ops.while_(condition, body, ops.tuple(x.builder.constant(np.int32(0)), x))[1], f"f32[{steps}]"
    )


def cumulative_window(size):
    add = build(ops.add, "f32[]", "f32[]")
    return build(lambda x: ops.reduce_window(x, 0, add, [size], [1], [(size - 1, 0)]), f"f32[{size}]")


def switch(branches):
    def function(x):
        scaled = [build(lambda y, k=k: y * (k + 2) + k, x.shape) for k in range(branches)]
        return ops.conditional(x[0].astype("s32"), scaled, [x] * branches)

    return build(function, "f32[4]")


def carries(count):
    state = xc.Shape.tuple(*["f32[]"] * count)
    condition = build(lambda s: s[0] < 100, state)
    body = build(lambda s: ops.tuple(s[0] + 1, *(s[k] * 0.5 + s[k - 1] for k in range(1, count))), state)
    return build(lambda x: ops.while_(condition, body, ops.tuple(*(x[k] for k in range(count)))), f"f32[{count}]")


def riffles(count):
    def function(x):
        for _ in range(count):
            x = x.reshape([2, 26]).transpose([1, 0]).reshape([52])
        return x

    return build(function, "f32[52]")


CASES = {
    "branches of a switch": (switch, (80, 800, 8000)),
    "scalars carried for 99 steps": (carries, (200, 2000, 20_000)),
    "riffles of f32[52]": (riffles, (26, 260, 2600)),
    "chain of ops on f32[1000]": (lambda n: chain(n, "f32[1000]"), (1000, 10_000, 100_000)),
    "chain of ops on f32[]": (lambda n: chain(n, "f32[]"), (1000, 10_000, 100_000)),
    "steps that each write one element": (fill, (20_000, 200_000, 2_000_000)),
    "elements of a cumulative window": (cumulative_window, (100_000, 1_000_000, 10_000_000)),
}


def main():
    results = {}
    client.compile(chain(2, "f32[1000]"))  # Imports the compiler.
    for name, (make, sizes) in CASES.items():
        for size in sizes:
            computation, began = make(size), time.perf_counter()
            executable = client.compile(computation)
            compiling = time.perf_counter() - began
            data = [client.transfer_to_server(np.ones(executable.program_shape.parameters[0].dimensions, np.float32))]
            (running,) = timing.in_turn(["executable.run(data)"], {"executable": executable, "data": data})
            results[f"{size} {name}"] = {"compile": compiling, "run": running}
            print(f"{size:>10} {name:36}{timing.format_seconds(compiling):>10}{timing.format_seconds(running):>10}")
    timing.save("growth", results)


if __name__ == "__main__":
    main()
