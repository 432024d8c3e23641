"""Small computations for tests of the client and the service."""

import numpy as np

import xlacore as xc
from xlacore import ops


def build(client, function, *shapes, name="test"):
    """`function` gets a parameter for each shape, named a, b, ...; with no shapes, it gets the builder."""
    builder = xc.ComputationBuilder(client, name)
    parameters = [builder.parameter(number, shape, "abcdefgh"[number]) for number, shape in enumerate(shapes)]
    return builder.build(function(*parameters or [builder]))


def axpy(client, shape="f32[16]"):
    return build(client, lambda a, b: a * 2 + b, shape, shape, name="axpy")


def endless_loop(client, size=1):
    """It takes a float array of that size, whose elements stay positive."""
    shape = f"f32[{size}]"
    condition = build(client, lambda x: x[0] > 0, shape)
    body = build(client, lambda x: ops.sqrt(x) + 1, shape)
    return build(client, lambda x: ops.while_(condition, body, x), shape, name="endless")


def blocked_work(client, kind):
    """A computation that never ends by itself, and its arguments."""
    if kind == "infeed":
        return build(client, lambda builder: ops.infeed(builder, "f32[]")), []
    if kind == "recv":
        return build(client, lambda builder: ops.recv(builder, "f32[]", client.create_channel_handle())), []
    size = {"loop": 1, "parallel loop": 1 << 20}[kind]
    return endless_loop(client, size), [np.ones(size, np.float32)]


BLOCKED_KINDS = ["loop", "parallel loop", "infeed", "recv"]


def assert_works(client):
    values = np.arange(16, dtype=np.float32)
    np.testing.assert_array_equal(client.execute_and_transfer(axpy(client), [values, values]), 3 * values)
