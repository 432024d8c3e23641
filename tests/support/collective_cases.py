"""Every collective over four replicas, with NumPy's answer. Local replicas and MPI ranks both run these."""

import functools

import ml_dtypes
import numpy as np

import xlacore as xc
from xlacore import ops

REPLICAS = 4
PAIRS = [(3, 1), (0, 2)]


def reducer(client, operation, dtype):
    b = xc.ComputationBuilder(client, "reducer")
    return b.build(operation(*(b.parameter(n, xc.Shape.array(dtype, [])) for n in range(2))))


def counted_loop(client, count, shape, step):
    """A function that adds, to a builder, a loop that replaces a value by `step(builder, value)` so many times."""
    state = xc.Shape.tuple("s32[]", shape)
    b = xc.ComputationBuilder(client, "condition")
    condition = b.build(b.parameter(0, state)[0] < count)
    b = xc.ComputationBuilder(client, "body")
    carried = b.parameter(0, state)
    body = b.build(ops.tuple(carried[0] + 1, step(b, carried[1])))
    return lambda start: ops.while_(condition, body, ops.tuple(start.builder.constant(np.int32(0)), start))[1]


def replica_input(replica, columns):
    x = np.random.default_rng(replica).normal(size=(4, columns)).astype(np.float32)
    x[0, 0] = np.nan if replica == 2 else x[0, 0]
    x[1, 0] = 0.0 if replica == 1 else -0.0
    return x


def _cases(client, columns):
    """Pairs of how to build a result from x, and what replica r must get from all the replicas' xs."""

    def by(operation):
        return reducer(client, operation, np.float32)

    def fold(function, xs, dtype=np.float32):
        return functools.reduce(function, [x.astype(dtype) for x in xs])

    def extreme(function, xs, zero):
        result = fold(function, xs)
        result[1, 0] = zero
        return result

    def partners(r):
        return next(pair for pair in PAIRS if r in pair)

    def halving(xs, _):
        for _ in range(3):
            xs = [fold(np.add, xs) * np.float32(0.5)] * REPLICAS
        return xs[0]

    loop = counted_loop(client, 3, f"f32[4,{columns}]", lambda _, x: ops.cross_replica_sum(x) * 0.5)
    sums = [
        (
            lambda x, dtype=dtype: ops.cross_replica_sum(ops.convert_element_type(x[2:] * 50, dtype)),
            lambda xs, r, dtype=dtype: fold(np.add, [x[2:] * 50 for x in xs], dtype),
        )
        for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.int16, np.complex64)
    ]
    return [
        *sums,
        (lambda x: ops.replica_id(x.builder), lambda xs, r: np.uint32(r)),
        (lambda x: ops.cross_replica_sum(x[3, 0]), lambda xs, r: fold(np.add, xs)[3, 0]),
        (lambda x: ops.cross_replica_sum(x[:0]), lambda xs, r: xs[0][:0]),
        (lambda x: ops.all_reduce(x, by(ops.max)), lambda xs, r: extreme(np.maximum, xs, 0.0)),
        (lambda x: ops.all_reduce(x, by(ops.min)), lambda xs, r: extreme(np.minimum, xs, -0.0)),
        (lambda x: ops.all_reduce(x, by(lambda a, b: a * 2 - b)), lambda xs, r: fold(lambda a, b: a * 2 - b, xs)),
        (lambda x: ops.all_reduce([x[1], x], by(ops.add))[1], lambda xs, r: fold(np.add, xs)),
        (lambda x: ops.all_reduce(x, by(ops.sub), PAIRS), lambda xs, r: xs[partners(r)[0]] - xs[partners(r)[1]]),
        (lambda x: ops.all_gather(x, 0, 4), lambda xs, r: np.concatenate(xs)),
        (lambda x: ops.all_gather(x, 1, 2, PAIRS), lambda xs, r: np.hstack([xs[p] for p in partners(r)])),
        (lambda x: ops.reduce_scatter(x, by(ops.add), 0, 4), lambda xs, r: fold(np.add, xs)[r : r + 1]),
        (lambda x: ops.all_to_all(x, 1, 0, 4), lambda xs, r: np.vstack([np.hsplit(x, 4)[r] for x in xs])),
        (
            lambda x: ops.collective_permute(x, [(0, 1), (1, 0), (3, 3)]),
            lambda xs, r: [xs[1], xs[0], np.zeros_like(xs[0]), xs[3]][r],
        ),
        (
            lambda x: ops.collective_broadcast(x, [(2, 0), (3,)]),
            lambda xs, r: [xs[2], np.zeros_like(xs[0]), xs[2], xs[3]][r],
        ),
        (loop, halving),
    ]


def check_collectives(client, columns, replicas):
    """Runs all the cases as one program, and checks those replicas' results bit for bit."""
    cases = _cases(client, columns)
    b = xc.ComputationBuilder(client, "collectives")
    x = b.parameter(0, f"f32[4,{columns}]")
    program = b.build(ops.tuple(*(build(x) for build, _ in cases)))
    xs = [replica_input(replica, columns) for replica in range(REPLICAS)]
    data = client.execute(program, [client.transfer_to_replicas([xs[replica] for replica in replicas])])
    for replica in replicas:
        for number, (actual, (_, expect)) in enumerate(
            zip(client.transfer(data, replica_id=replica), cases, strict=True)
        ):
            expected, where = np.asarray(expect(xs, replica)), f"case {number} on replica {replica}"
            np.testing.assert_array_equal(actual, expected, where, strict=True)
            if expected.dtype == np.float32:
                assert np.array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])), where
