"""StableHLO over several partitions, each of which runs as a replica."""

import jax
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P
from support.clients import open_client

import xlacore as xc

SUM = """({
    ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
      %c = stablehlo.add %a, %b : tensor<ui32>
      stablehlo.return %c : tensor<ui32>
    })"""
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def on_each(text, count, *arguments, platform="interpreter"):
    with open_client(platform, number_of_replicas=count) as client:
        data = client.execute(client.load_stablehlo(text), [client.transfer_to_server(x) for x in arguments])
        return [client.transfer(data, replica_id=replica) for replica in range(count)]


def of_two_by_three(operation):
    """The operation over `10 * replica + partition`."""
    return f"""module attributes {{mhlo.num_replicas = 2 : i32, mhlo.num_partitions = 3 : i32}} {{
      func.func @main() -> tensor<ui32> {{
        %r = stablehlo.replica_id : tensor<ui32>
        %p = stablehlo.partition_id : tensor<ui32>
        %ten = stablehlo.constant dense<10> : tensor<ui32>
        %tens = stablehlo.multiply %r, %ten : tensor<ui32>
        %x = stablehlo.add %tens, %p : tensor<ui32>
        %y = {operation} : (tensor<ui32>) -> tensor<ui32>
        return %y : tensor<ui32>
      }}
    }}"""


def all_reduce(groups, *more):
    listed = f"replica_groups = dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>"
    return f'"stablehlo.all_reduce"(%x) {SUM} {{{", ".join([listed, *more])}}}'


def permute(*more):
    listed = "source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>"
    return f'"stablehlo.collective_permute"(%x) {{{", ".join([listed, *more])}}}'


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (all_reduce([[0, 1]]), [10, 12, 14, 10, 12, 14]),
        (all_reduce([[0], [1]], CHANNEL), [3, 3, 3, 33, 33, 33]),
        (all_reduce([[0, 5, 1], [2, 3, 4]], CHANNEL, "use_global_device_ids"), [13, 13, 23, 23, 23, 13]),
        (permute(), [0, 0, 0, 0, 1, 2]),
        (permute(CHANNEL), [0, 0, 0, 0, 10, 0]),
    ],
)
def test_groups_mean_what_the_specification_says(operation, expected):
    assert on_each(of_two_by_three(operation), 6) == expected


def exported_shard_map():
    mesh = AbstractMesh((2, 2), ("x", "y"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
    f = jax.shard_map(lambda a: a - jax.lax.pmax(a, "y"), mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))
    x = jax.ShapeDtypeStruct((4, 6), np.float32, sharding=jax.NamedSharding(mesh, P()))
    return jax.jit(f).trace(x).lower(lowering_platforms=("cpu",)).as_text()


@pytest.mark.parametrize(("platform", "is_generic"), [("interpreter", True), ("cpu", False)])
def test_a_shard_map_takes_and_gives_whole_arrays_on_every_replica(platform, is_generic):
    with mlir.make_ir_context():
        text = mlir.ir.Module.parse(exported_shard_map()).operation.get_asm(print_generic_op_form=is_generic)
    x = np.random.default_rng(0).random((4, 6), np.float32)
    expected = x - np.tile(np.maximum(x[:, :3], x[:, 3:]), 2)
    np.testing.assert_array_equal(on_each(text, 4, x, platform=platform), [expected] * 4)


def test_too_few_replicas_are_an_error():
    with pytest.raises(xc.InvalidArgumentError, match="names replica 3, but there are only 2"):
        on_each(exported_shard_map(), 2, np.zeros((4, 6), np.float32))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"y"=2]', '"y"=3]', "must list each of the module's 4"),
        ('[{"x"}, {"y"}]>] m', '[{"z"}, {}]>] m', "no axis 'z'"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused(old, new, message):
    with pytest.raises(xc.InvalidArgumentError, match=message):
        on_each(exported_shard_map().replace(old, new), 4)
