"""Where NumPy and Python would quietly make something else of an op, a handle or an array."""

import ml_dtypes
import numpy as np
import pytest

import xlacore as xc
from xlacore import ops
from xlacore.client.numpy_advice import COUNTERPARTS

X = np.float32([1, 2, 3])
MASKED = np.ma.masked_array(X, [False, True, False])


def parameter(client, shape="f32[3]"):
    return xc.ComputationBuilder(client, "program").parameter(0, shape)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda x: np.dot(x, x), "@ operator"),
        (lambda x: np.dot(X, x), "@ operator"),
        (np.flip, "ops.rev"),
        (np.argmax, "ops.top_k"),
        (np.mean, "ops.reduce"),
        (lambda x: np.where(X > 1, x, 0), "ops.select"),
        (lambda x: np.stack([x, x]), "ops.concat_in_dim"),
        (np.median, "xlacore.ops"),
        (np.asarray, "xlacore.ops"),
        (lambda x: np.sum([x, x]), "xlacore.ops"),
        (X.dot, "xlacore.ops"),
    ],
)
def test_numpy_functions_refuse_an_op_and_name_what_to_use(cpu, call, advice):
    with pytest.raises(TypeError, match=advice):
        call(parameter(cpu))


def test_the_advice_names_functions_that_exist():
    named = {advice.partition("ops.")[2] for advice in COUNTERPARTS.values()} - {""}
    assert named and named <= set(dir(ops))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_numpy_values_still_stand_left_of_an_operator(cpu, dtype):
    values = X.astype(dtype)
    x = parameter(cpu, xc.Shape.of(values))
    result = ops.select(values[0] < x, values[1] * x, values - x) + values @ x
    assert cpu.compile(x.builder.build(result))(values).tolist() == [14, 18, 20]


def test_data_converts_and_compares_as_its_array(client):
    put = client.transfer_to_server
    assert [bool(put(x)) for x in (np.False_, np.True_, np.float32([0]), np.int8(-3))] == [False, True, False, True]
    assert (int(put(np.int8(-3))), float(put(X[1])), complex(put(np.complex64(2j)))) == (-3, 2, 2j)
    data = put(X)
    assert len(data) == 3 and {data: 1}[data] == 1
    assert (data == 2).tolist() == (data >= put(X[::-1] * [9, 1, 9])).tolist() == [False, True, False]
    assert (data != put(X)).tolist() == (data < 1).tolist() == (data > X).tolist() == [False] * 3
    with pytest.raises(ValueError, match="ambiguous"):
        bool(data)
    with pytest.raises(TypeError, match="no length"):
        len(put(X[0]))
    with pytest.raises(xc.InvalidArgumentError, match="not an array"):
        bool(put((X, X)))
    client.unregister(data)
    with pytest.raises(xc.InvalidArgumentError, match="freed"):
        bool(data)


class Variable:
    """As netCDF4's, which reads as a masked array."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize("value", [MASKED, Variable()])
def test_every_door_refuses_a_masked_array(client, value):
    x = parameter(client)
    negate = x.builder.build(-x)
    client.execute(negate, [X])  # The next call tries the fast path.
    doors = [
        xc.Shape.of,
        lambda a: xc.relayout(a, [0]),
        client.transfer_to_server,
        lambda a: client.transfer_to_server((X, (a,))),
        lambda a: client.transfer_to_replicas([a]),
        client.transfer_to_infeed,
        lambda a: client.execute(negate, [a]),
        lambda a: client.execute_async(negate, [a]),
        lambda a: client.execute_and_transfer(negate, [a]),
        x.builder.constant,
        lambda a: x + a,
        lambda a: a * x,
        lambda a: x @ a,
        lambda a: ops.concat_in_dim([x, a], 0),
    ]
    for door in doors:
        with pytest.raises(xc.InvalidArgumentError, match=r"mask.*filled"):
            door(value)


def test_masked_rows_buffers_and_destinations_are_refused_too(local):
    x = parameter(local)
    negate, data = local.compile(x.builder.build(-x)), local.transfer_to_server(X)
    xc.register_custom_call("returns_a_mask", lambda _: MASKED)
    calls_out = x.builder.build(ops.custom_call("returns_a_mask", [x], "f32[3]"))
    assert negate(X).tolist() == [-1, -2, -3]
    for call in (
        lambda: negate(MASKED),
        lambda: negate(X, out=MASKED.copy()),
        lambda: local.transfer_to_server([X, MASKED]),
        lambda: local.transfer_to_server([[X], (MASKED,)]),
        lambda: local.transfer_to_server_in_process("f32[3]", MASKED),
        lambda: local.transfer_in_process(data, MASKED.copy()),
        lambda: local.execute_and_transfer(calls_out, [X]),
    ):
        with pytest.raises(xc.InvalidArgumentError, match=r"mask.*filled"):
            call()
    subclass = np.zeros_like(X).view(np.recarray)
    assert negate(X.view(np.recarray), out=subclass) is subclass and subclass.tolist() == [-1, -2, -3]


def test_a_bf16_value_with_only_dlpack_is_read_at_every_door(cpu):
    values = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T
    data = cpu.transfer_to_server(values)

    class Tensor:
        def __dlpack__(self, **options):
            return data.__dlpack__(**options)

    assert str(xc.Shape.of(Tensor())) == str(xc.Shape.of(values)) == "bf16[3,2]{0,1}"
    x = parameter(cpu, "bf16[3,2]")
    total = x + Tensor() + x.builder.constant((Tensor(),))[0]
    assert np.array_equal(cpu.compile(x.builder.build(total))(Tensor()), 3 * values)
