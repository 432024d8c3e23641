import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import colocated_python, io_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import xlacore.jax

X = np.arange(64, dtype=np.float32).reshape(8, 8)


@pytest.fixture
def mesh():
    """Not in the devices' own order."""
    return Mesh(np.array(jax.devices())[[3, 1, 0, 2]].reshape(2, 2), ("x", "y"))


def assert_every_shard_equals(array, expected):
    assert len(array.addressable_shards) == 4
    for shard in array.addressable_shards:
        np.testing.assert_array_equal(shard.data, expected[shard.index])


SPECS = [P(), P("x"), P(None, "y"), P("y", "x"), P(("y", "x")), P(None, ("x", "y"))]


@pytest.mark.parametrize(("given", "wanted"), list(zip(SPECS, SPECS[2:] + SPECS[:2], strict=True)))
def test_a_sharded_jit_takes_and_gives_any_tiling(mesh, given, wanted):
    f = jax.jit(lambda a: a @ a.T + 1, out_shardings=NamedSharding(mesh, wanted))
    once = f(jax.device_put(X % 3, NamedSharding(mesh, given)))
    expected = (X % 3) @ (X % 3).T + 1
    assert_every_shard_equals(once, expected)
    assert_every_shard_equals(f(once), expected @ expected.T + 1)


def test_open_shardings_are_propagated(mesh):
    y = jax.jit(lambda a: a.T * 2)(jax.device_put(X, NamedSharding(mesh, P("x", "y"))))
    assert y.sharding.spec == P("y", "x")
    assert_every_shard_equals(y, X.T * 2)


def test_shard_alike_passes_a_sharding_on(mesh):
    shard_alike = pytest.importorskip("jax.experimental.shard_alike", reason="later versions lack it").shard_alike
    x = jax.device_put(X, NamedSharding(mesh, P("y")))
    like = jax.jit(lambda a: shard_alike(a, jnp.ones(a.shape))[1])(x)
    assert like.sharding.spec == P("y")
    assert_every_shard_equals(like, np.ones(X.shape))


def test_tiles_of_one_result_in_another_order_are_not_taken_for_it():
    sharding = NamedSharding(Mesh(jax.devices(), "x"), P("x"))
    double = jax.jit(lambda a: a * 2)
    first, second = (double(jax.device_put(x, sharding)) for x in (X, -X))
    tiles = [(first, second)[k % 2].addressable_data(k) for k in range(4)]
    mixed = jax.make_array_from_single_device_arrays(X.shape, sharding, tiles)
    np.testing.assert_array_equal(double(mixed), 4 * X * np.repeat([1, -1, 1, -1], 2)[:, None])


def blocks(x):
    """By the coordinates x and y."""
    return x.reshape(2, 4, 2, 4).transpose(0, 2, 1, 3)


@pytest.mark.parametrize("scale", [1, 2], ids=["alone", "in a larger program"])
@pytest.mark.parametrize(("name", "axis"), [("x", 0), ("y", 1)])
def test_collectives_follow_each_mesh_axis(mesh, name, axis, scale):
    def body(a):
        results = (
            lax.psum(a, name),
            lax.pmax(a, name),
            lax.ppermute(a, name, [(0, 1), (1, 0)]),
            lax.all_gather(a, name)[1],
            lax.all_gather(lax.psum_scatter(a, name, tiled=True), name, tiled=True),
            lax.all_to_all(lax.all_to_all(a, name, 0, 1, tiled=True), name, 1, 0, tiled=True),
            jnp.full_like(a, lax.axis_index(name)),
        )
        return tuple(result[None, None] for result in results)

    mapped = jax.shard_map(body, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"), check_vma=False)
    results = jax.jit(mapped if scale == 1 else lambda a: mapped(a * scale))(X)
    b = blocks(X * scale)
    total, index = b.sum(axis, keepdims=True), np.indices(b.shape)[axis]
    expected = [total, b.max(axis, keepdims=True), np.flip(b, axis), b.take([1], axis), total, b, index]
    for result, values in zip(results, expected, strict=True):
        assert_every_shard_equals(result, np.broadcast_to(values, b.shape))


def test_shard_maps_nest_and_run_in_loops(mesh):
    inner = jax.shard_map(
        lambda a: lax.psum(a, ("x", "y")) + a, in_specs=P(None, "y"), out_specs=P(None, "y"), axis_names={"y"}
    )
    outer = jax.shard_map(inner, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})
    with jax.set_mesh(mesh):
        result = jax.jit(lambda a: lax.fori_loop(0, 3, lambda _, b: outer(b), a))(X)
    expected = X
    for _ in range(3):
        expected = expected + np.tile(blocks(expected).sum((0, 1)), (2, 2))
    np.testing.assert_array_equal(result, expected)


def test_pmap_differentiates_through_a_collective():
    @functools.partial(jax.pmap, axis_name="i")
    def gradient(w, x):
        return lax.pmean(jax.grad(lambda v: jnp.sum(v * x))(w), "i")

    np.testing.assert_array_equal(gradient(np.ones((4, 8), np.float32), X[:4]), np.tile(X[:4].mean(0), (4, 1)))


def test_a_callback_runs_once_outside_a_shard_map_and_for_each_device_inside(mesh):
    seen = []

    @jax.jit
    def f(a):
        io_callback(lambda v: seen.append(v.shape), None, a)
        note = lambda b: io_callback(lambda v: seen.append(v.shape), None, b)  # noqa: E731
        jax.shard_map(note, mesh=mesh, in_specs=P("x", "y"), out_specs=None)(a)

    f(X)
    jax.effects_barrier()
    assert seen == [(8, 8)] + [(4, 4)] * 4


def test_one_devices_failure_ends_the_others_collective():
    def check(index):
        if index == 2:
            raise ValueError("the third")
        return index

    f = jax.pmap(lambda a: lax.psum(jax.pure_callback(check, a, a), "i"), "i")
    with pytest.raises(jax.errors.JaxRuntimeError, match="the third"):
        f(np.arange(4, dtype=np.int32))


def test_an_unreduced_product_sums_to_the_product():
    with jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Explicit,) * 2)):
        a, b = jax.device_put(X, P("x", "y")), jax.device_put(X, P("y"))
        partial = jax.jit(lambda a, b: jnp.dot(a, b, out_sharding=P("x", unreduced={"y"})))(a, b)
        np.testing.assert_array_equal(jax.jit(lambda c: jax.reshard(c, P("x")))(partial), X @ X)


def test_an_asynchronous_collective_gives_what_the_plain_one_does():
    from jax._src.lax import parallel

    def body(a):
        return parallel.all_gather_start(a, "i", tiled=True).done()

    with jax.set_mesh(jax.make_mesh((4,), ("i",), axis_types=(AxisType.Explicit,))):
        result = jax.jit(jax.shard_map(body, out_specs=P("i")))(jax.device_put(X, P("i")))
    np.testing.assert_array_equal(result, np.tile(X, (4, 1)))


def test_donation_deletes_a_sharded_array_and_leaves_its_tiles_views_alone(mesh):
    step = jax.jit(lambda a: a + 1, donate_argnums=0)
    x = step(jax.device_put(X, NamedSharding(mesh, P(("x", "y")))))
    y = step(x)
    assert x.is_deleted()
    tile = y.addressable_data(0)
    view = np.asarray(y.addressable_data(1))
    step(tile)
    np.testing.assert_array_equal(view, X[2:4] + 2)


def addresses(array):
    return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]


def stepper(mesh, spec, is_manual, calls_back=False):
    def step(a):
        if calls_back:
            jax.debug.callback(lambda: None)
        return a + 1

    return jax.jit(
        jax.shard_map(step, mesh=mesh, in_specs=spec, out_specs=spec) if is_manual else step, donate_argnums=0
    )


@pytest.mark.parametrize("calls_back", [False, True])
@pytest.mark.parametrize("is_manual", [False, True])
@pytest.mark.parametrize("spec", [P(), P("x"), P(("x", "y"))])
def test_donation_reuses_the_memory_of_several_devices(mesh, spec, is_manual, calls_back):
    step = stepper(mesh, spec, is_manual, calls_back)
    x = step(jax.device_put(X, NamedSharding(mesh, spec)))
    for _ in range(3):
        before, x = addresses(x), step(x)
        assert addresses(x) == before
    assert_every_shard_equals(x, X + 4)


@pytest.mark.parametrize("is_manual", [False, True])
@pytest.mark.parametrize("spec", [P(), P(("x", "y")), P(None, "x")])
def test_donation_over_several_devices_spares_what_numpy_views_or_lends(mesh, spec, is_manual):
    step, memory = stepper(mesh, spec, is_manual), np.zeros(256 * 256 + 16, np.float32)
    lent = memory[-memory.ctypes.data % 64 // 4 :][: 256 * 256].reshape(256, 256)
    x = step(jax.device_put(lent, NamedSharding(mesh, spec)))
    view = np.asarray(x.addressable_data(1))
    assert_every_shard_equals(step(step(x)), lent + 3)
    assert (view == 1).all()
    assert not lent.any()


@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="this JAX always asks for Shardy")
def test_a_sharded_jit_runs_without_shardy_and_a_shard_map_says_that_it_needs_it(mesh):
    rows, columns = NamedSharding(mesh, P("x")), NamedSharding(mesh, P(None, ("y", "x")))
    jax.config.update("jax_use_shardy_partitioner", False)
    try:
        f = jax.jit(lambda a: (lax.with_sharding_constraint(a.T, rows) @ a, a + 1), out_shardings=(columns, None))
        product, total = f(jax.device_put(X, rows))
        with pytest.raises(jax.errors.JaxRuntimeError, match="need Shardy"):
            jax.jit(jax.shard_map(lambda a: lax.psum(a, "x"), mesh=mesh, in_specs=P(), out_specs=P()))(X)
    finally:
        jax.config.update("jax_use_shardy_partitioner", True)
    assert product.sharding == columns
    assert_every_shard_equals(product, X.T @ X)
    assert_every_shard_equals(total, X + 1)


def test_colocated_python_runs_on_these_devices(mesh):
    x = jax.device_put(X, NamedSharding(colocated_python.colocated_cpu_devices(mesh), P("x")))
    assert_every_shard_equals(colocated_python.colocated_python(lambda a: a + 1)(x), X + 1)


def test_debugging_functions_see_the_propagated_sharding(mesh):
    specs, tiles = [], []

    @jax.jit
    def f(a):
        jax.debug.inspect_array_sharding(a.T * 2, callback=lambda sharding: specs.append(sharding.shard_shape((8, 8))))
        jax.debug.callback(lambda tile: tiles.append(tile.tolist()), a + 1, partitioned=True)

    f(jax.device_put(X, NamedSharding(mesh, P(("x", "y")))))
    jax.effects_barrier()
    assert specs == [(8, 2)]
    assert sorted(tiles) == (X + 1).reshape(4, 2, 8).tolist()


def test_a_compiled_shard_map_can_be_shown(mesh):
    f = jax.jit(jax.shard_map(lambda a: lax.psum(a, "x"), mesh=mesh, in_specs=P("x"), out_specs=P()))
    assert "all-reduce" in f.lower(X).compile().as_text()


def test_xlacores_own_jit_works_beside_the_plugin_and_points_to_it_for_a_shard_map(mesh):
    x = jax.device_put(X, NamedSharding(mesh, P("x")))
    np.testing.assert_array_equal(xlacore.jax.jit(lambda a: a + 1)(x), X + 1)
    with pytest.raises(xlacore.UnimplementedError, match="JAX_PLATFORMS=xlacore"):
        xlacore.jax.jit(jax.shard_map(lambda a: a, mesh=mesh, in_specs=P("x"), out_specs=P("x")))(x)


@pytest.mark.parametrize("is_manual", [False, True])
def test_a_callback_computes_outside_the_callers_mesh(is_manual):
    def f(a):
        return jax.pure_callback(lambda v: v + 1, jax.ShapeDtypeStruct(a.shape, a.dtype), a)

    with jax.set_mesh(Mesh(jax.devices(), "i")):
        f = jax.shard_map(f, in_specs=P("i"), out_specs=P("i"), check_vma=False) if is_manual else f
        np.testing.assert_array_equal(jax.jit(f)(jax.device_put(X, P("i"))), X + 1)


def test_a_partitioning_rule_gets_the_shardings_and_its_function_the_tiles(mesh):
    seen = []

    def partition(mesh, operands, _):
        def on_tiles(a):
            seen.append((operands[0].sharding.spec, a.shape))
            return lax.psum(a.sum(1), "y")

        return mesh, on_tiles, NamedSharding(mesh, P("x")), (operands[0].sharding,)

    row_sums = custom_partitioning(lambda a: a.sum(1))
    row_sums.def_partition(partition, sharding_rule="i j -> i")
    with jax.set_mesh(mesh):
        np.testing.assert_array_equal(jax.jit(lambda a: row_sums(a * 2))(jax.device_put(X, P("x", "y"))), X.sum(1) * 2)
    assert seen == [(P("x", "y"), (4, 4))]
