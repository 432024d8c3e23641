"""The time to add one op to a computation, by the kind of op and the length of the program."""

import time

import timing  # noqa: F401  # It turns the cache off.

import xlacore as xc
from xlacore import ops

KINDS = {
    "x + y": lambda x, y, add: x + y,
    "ops.add": lambda x, y, add: ops.add(x, y),
    "x * 2": lambda x, y, add: x * 2,
    "ops.exp": lambda x, y, add: ops.exp(x),
    "x < y": lambda x, y, add: (x < y, x)[1],
    "transpose": lambda x, y, add: ops.transpose(x, [1, 0]),
    "x[1:, 2]": lambda x, y, add: (x[1:, 2], x)[1],
    "x @ y": lambda x, y, add: x @ y,
    "reduce": lambda x, y, add: (ops.reduce(x, 0, add, [1]), x)[1],
    "tuple": lambda x, y, add: (ops.tuple(x, y), x)[1],
}


def microseconds_per_op(client, add_op, count):
    scalars = xc.ComputationBuilder(client, "add")
    add = scalars.build(scalars.parameter(0, "f32[]") + scalars.parameter(1, "f32[]"))
    builder = xc.ComputationBuilder(client, "chain")
    x, y = builder.parameter(0, "f32[8,8]"), builder.parameter(1, "f32[8,8]")
    start = time.process_time()
    for _ in range(count):
        x = add_op(x, y, add)
    builder.build()
    return 1e6 * (time.process_time() - start) / count


def main():
    client = xc.ClientLibrary.get_or_create_local_client("interpreter")
    print(f"{'µs per op, with build()':24}{'1,000 ops':>12}{'100,000 ops':>12}")
    for name, add_op in KINDS.items():
        print(f"{name:24}" + "".join(f"{microseconds_per_op(client, add_op, n):12.1f}" for n in (1000, 100_000)))


if __name__ == "__main__":
    main()
