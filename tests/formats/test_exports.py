"""JAX's exports, as text, bytecode or serialized, with symbolic sizes, against JAX on the same arguments."""

import io
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from support.exports import FUNCTIONS, exported
from support.platforms import client_for

import xlacore as xc


def normal(*sizes):
    return np.random.default_rng(sizes).standard_normal(sizes, np.float32)


def run(source, *arguments):
    client = client_for("cpu")
    return client.compile(client.load_stablehlo(source, arguments))(*arguments)


def assert_close(actual, expected):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_symbolic_batch(name):
    program = exported(FUNCTIONS[name], "b, 4")
    for source, x in [(program.mlir_module(), normal(7, 4)), (program.serialize(), normal(2, 4))]:
        assert_close(run(source, x), jax.jit(FUNCTIONS[name])(x))


def test_a_text_is_cached_for_each_size(monkeypatch):
    monkeypatch.delenv("XLACORE_COLD_COMPILES", raising=False)
    text = exported(lambda x: x.sum(0), "b, 4").mlir_module()
    assert [run(text, np.ones((n, 4), "f4"))[0] for n in (3, 5, 3)] == [3, 5, 3]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (["f32[6,4]", "f32[5]"], r"args\[1\].shape\[0\] \(= 5\) and the specification 'b' \(= 3\)"),
        (["f32[7,4]", "f32[3]"], r"remainder 1 when computing the value of 'b'|args\[0\].shape\[0\] \(= 7\)"),
        (["f32[2,4]", "f32[1]"], "b >= 2"),
        (["f32[6,5]", "f32[3]"], "parameter 0 takes .* dimension 1 must be 4"),
        (["f32[6]", "f32[3]"], r"parameter 0 takes f32\[\?,4\]"),
        (["f32[6,4]", "f64[3]"], r"parameter 1 takes f32\[3\]; got f64\[3\]"),
        (["f32[6,4]{0,1}", "f32[3]"], "argument_layouts"),
        (["f32[6,4]", "f32[3]", "f32[]"], "takes 2 argument"),
        (["f32[6,4]"], r"parameter 1 is f32\[\?\], with symbolic sizes"),
        (None, "argument_shapes"),
        ("f32[6,4]", "a shape for each parameter"),
    ],
)
def test_a_mismatch_names_the_dimension(shapes, message):
    text = exported(lambda x, y: x[::2].T * y, "2*b, 4", "b").mlir_module()
    with pytest.raises(xc.InvalidArgumentError, match=message):
        client_for("cpu").load_stablehlo(text, shapes)


def test_open_sizes_that_jax_does_not_write():
    text = """
func.func @main(%pair: tuple<tensor<?x1xf32>, tensor<*xf32>>) -> tensor<?x?xf32> {
  %x = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<?x1xf32>, tensor<*xf32>>) -> tensor<?x1xf32>
  %y = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<?x1xf32>, tensor<*xf32>>) -> tensor<*xf32>
  %sum = chlo.broadcast_add %x, %y : (tensor<?x1xf32>, tensor<*xf32>) -> tensor<?x?xf32, #stablehlo.bounds<8, 8>>
  %one = "chlo.constant_like"(%sum) {value = 1.0 : f32} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %all = stablehlo.subtract %sum, %one : tensor<?x?xf32>
  %rows = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x1xf32>) -> tensor<i32>
  %square = stablehlo.set_dimension_size %all, %rows, dim = 1 : (tensor<?x?xf32>, tensor<i32>) -> tensor<?x?xf32>
  return %square : tensor<?x?xf32>
}"""
    client, x, y = client_for("cpu"), normal(3, 1), normal(5)
    result = client.compile(client.load_stablehlo(text, ["(f32[3,1], f32[5])"]))((x, y))
    np.testing.assert_array_equal(result, (x + y - 1)[:, :3])


def test_a_size_may_not_depend_on_values():
    text = """func.func @main(%n: tensor<1xi32>) -> tensor<?xf32> {
  %0 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}"""
    with pytest.raises(xc.UnimplementedError, match="line 2.*only on the arguments' shapes"):
        client_for("cpu").load_stablehlo(text, ["s32[1]"])


def test_bytecode_with_large_constants():
    weights, x = normal(300, 400), normal(3, 300)
    function = jax.jit(lambda x: jax.scipy.special.erf(x @ weights))
    program = export.export(function)(x)
    jax.jit(lambda x: x[:, :2] * 2).lower(x).compiler_ir().operation.write_bytecode(unversioned := io.BytesIO())
    for source in (program.mlir_module_serialized, program.serialize()):
        assert_close(run(source, x), function(x))
    assert_close(run(unversioned.getbuffer(), x), x[:, :2] * 2)


def test_an_export_takes_its_functions_arguments_and_the_cpus_code():
    def function(unused, key, x):
        return lax.platform_dependent(x, tpu=jnp.cos, cpu=jnp.sin), jnp.linalg.eigvalsh(x @ x.T)

    arguments = normal(2), jax.random.key(0), normal(3, 3)
    program = export.export(jax.jit(function), platforms=["tpu", "cpu"])(*arguments)
    assert_close(run(program.serialize(), normal(2), np.zeros(2, np.uint32), normal(3, 3)), function(*arguments))


def test_damaged_bytes_get_an_error(capfd):
    program = exported(jnp.sin, "b")
    bytecode = program.mlir_module_serialized
    for source, message in [
        (bytecode[:-9], "cannot read this MLIR bytecode"),
        (bytecode.replace(b"sine_v", b"sin\xff_v"), "cannot read this MLIR bytecode"),
        (program.serialize()[:-40], "cannot read this"),
        (bytecode.decode("latin-1"), "its bytes"),
        (bytecode.decode(errors="replace"), "its bytes"),
    ]:
        with pytest.raises(xc.InvalidArgumentError, match=message):
            client_for("cpu").load_stablehlo(source, ["f32[3]"])
    assert capfd.readouterr().err == ""


def test_without_jax_only_text_loads(tmp_path):
    program = exported(jnp.cumsum, "b")
    for name, data in {"text": program.mlir_module().encode(), "serialized": program.serialize()}.items():
        (tmp_path / name).write_bytes(data)
    script = "import sys; sys.modules['jax'] = sys.modules['jaxlib'] = None; from xlacore.cli import main; main()"
    text, serialized = (
        subprocess.run(
            [sys.executable, "-c", script, "show", tmp_path / name, "--shape", "f32[5]"], capture_output=True, text=True
        )
        for name in ("text", "serialized")
    )
    assert "f32[5]" in text.stdout
    assert "pip install jax jaxlib" in serialized.stderr and "exported.mlir_module()" in serialized.stderr
