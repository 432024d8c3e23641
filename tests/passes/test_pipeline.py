"""What the passes achieve, seen in the optimised program and its memory plan."""

import collections

import numpy as np
import pytest
from support.platforms import build, client_for, counted_loop, interpret

import xlacore as xc
from xlacore import ops
from xlacore.hlo.ir import HloModule

ADD = build(ops.add, "f32[]", "f32[]")


def compiled(function, *shapes, **config):
    module = HloModule("test", build(function, *shapes).hlo, xc.HloModuleConfig(**config))
    compiler = xc.Compiler.get_for_platform("cpu")
    optimized = compiler.run_hlo_passes(module)
    return optimized, compiler.run_backend(optimized).machine_code


def opcodes(computation):
    return collections.Counter(instruction.opcode for instruction in computation.instructions)


def agrees(function, *shapes, **options):
    generator = np.random.default_rng(0)
    arguments = [generator.integers(0, 3, xc.Shape.parse(shape).dimensions).astype(np.float32) for shape in shapes]
    results = client_for("cpu").compile(build(function, *shapes), **options)(*arguments)
    np.testing.assert_equal(results, interpret(function, *arguments))


def normalised(x):
    weights = ops.exp(x)
    return weights / ops.reduce(weights, 0, ADD, [1])[:, None]


def test_fusion_crosses_a_reduction_and_needs_no_scratch():
    module, code = compiled(normalised, "f32[512,300]")
    assert (opcodes(module.entry)["fusion"], code.scratch_size) == (1, 0)


def test_results_over_the_same_inputs_share_a_kernel_and_take_donated_memory():
    def update(p, m, g):
        m = m * 0.9 + g * g
        return p - m, m

    module, code = compiled(update, *["f32[100000]"] * 3, donate=(0, 1))
    assert (opcodes(module.entry)["fusion"], code.aliases) == (1, {0: 0, 1: 1})


def test_memory_is_not_donated_to_a_result_that_reads_it_elsewhere():
    assert compiled(lambda x: x + x[::-1], "f32[1000]", donate=(0,))[1].aliases == {}


def test_equal_kernels_are_one_and_scratch_is_reused():
    def layers(x):
        for _ in range(10):
            x = ops.tanh(x @ x)
        return x

    module, code = compiled(layers, "f32[64,64]")
    fusions = [instruction for instruction in module.entry.instructions if instruction.opcode == "fusion"]
    assert (len(fusions), len({fusion["computation"] for fusion in fusions})) == (10, 1)
    assert code.scratch_size <= 3 * 64 * 64 * 4


def swap_ends(i, x):
    left, right = ops.dynamic_slice(x, [i, 0], [1, 40]), ops.dynamic_slice(x, [999 - i, 0], [1, 40])
    return [ops.dynamic_update_slice(ops.dynamic_update_slice(x, right, [i, 0]), left + 1, [999 - i, 0])]


def mark_if_odd(i, x):
    shape = xc.Shape.tuple("s32[]", x.shape)

    def mark(state):
        i, x = (ops.get_tuple_element(state, k) for k in (0, 1))
        return ops.dynamic_update_slice(x, np.full((1, 1), 7, np.float32), [i, 0])

    return [ops.conditional((i & 1) == 1, ops.tuple(i, x), build(mark, shape), x, build(ops.copy, x.shape))]


@pytest.mark.parametrize("step", [swap_ends, mark_if_odd])
def test_a_carried_array_is_updated_in_place(step):
    def program(x):
        return counted_loop(100, step, x)

    assert compiled(program, "f32[1000,40]")[1].scratch_size < 1000
    agrees(program, "f32[1000,40]")


@pytest.mark.parametrize("steps", [0, 1, 3, 10, 11])
def test_state_that_cannot_be_updated_in_place_alternates(steps):
    def program(x, y):
        return counted_loop(steps, lambda _, x, y, z: (x[::-1] + y, z, y), x, y, x)

    agrees(program, "f32[500]", "f32[500]")


def test_invariants_leave_a_loop():
    module, _ = compiled(
        lambda x, w: counted_loop(20, lambda _, x, w: (x + w @ w, w), x, w), "f32[32,32]", "f32[32,32]"
    )
    (loop,) = (instruction for instruction in module.entry.instructions if instruction.opcode == "loop")
    assert loop["carried"] == 2
    assert [i["kind"] for i in loop["body"].instructions if i.opcode == "fusion"] == ["loops"]


@pytest.mark.parametrize("product", [lambda row, w: row @ w, lambda row, w: w @ ops.reshape(row, [20, 2])])
def test_products_of_a_scans_inputs_are_made_at_once(product):
    def step(i, total, xs, w):
        row = ops.reshape(ops.dynamic_slice(xs, [11 - i, 0, 0], [1, 2, 20]), [2, 20])
        return total * 2 + ops.reshape(product(row, w), [40]), xs, w

    def program(*state):
        return counted_loop(12, step, *state)[0]

    shapes = "f32[40]", "f32[12,2,20]", "f32[20,20]"
    module, _ = compiled(program, *shapes)
    assert [i.shape.size for i in module.instructions() if i.opcode == "dot"] == [12 * 40]
    agrees(program, *shapes)


@pytest.mark.parametrize(("steps", "peeks", "is_skipped"), [(30, False, True), (29, False, False), (30, True, False)])
def test_an_array_that_a_loop_fills_needs_no_initial_value(steps, peeks, is_skipped):
    def step(i, rows, row):
        rows = ops.dynamic_update_slice(rows, row[None], [i, 0])
        return rows, row + (rows[-1] if peeks else 1)

    def program(rows, row):
        return counted_loop(steps, step, rows, row)

    assert opcodes(compiled(program, "f32[30,20]", "f32[20]")[0].entry)["undefined"] == is_skipped
    agrees(program, "f32[30,20]", "f32[20]")


def test_a_stencil_is_one_kernel():
    def step(_, u):
        return [ops.dynamic_update_slice(u, u[2:, 1:-1] - u[1:-1, :-2], [1, 1])]

    def program(u):
        return counted_loop(9, step, u)

    module, _ = compiled(program, "f32[50,99]")
    assert sum(instruction.opcode == "fusion" for instruction in module.instructions()) == 1
    agrees(program, "f32[50,99]")


def test_state_that_nothing_reads_is_dropped():
    def program(x, y):
        return counted_loop(20, lambda _, x, y: (x * 2, y @ y + x), x, y)[0]

    module, _ = compiled(program, "f32[32,32]", "f32[32,32]")
    assert not any(instruction.opcode == "dot" for instruction in module.instructions())
    agrees(program, "f32[32,32]", "f32[32,32]")


def test_a_short_loop_over_large_arrays_is_unrolled_and_fused():
    module, _ = compiled(lambda x: counted_loop(5, lambda i, x: [x * x + i.astype("f32")], x), "f32[5000]")
    assert (opcodes(module.entry)["loop"], opcodes(module.entry)["fusion"]) == (0, 1)


def test_a_loop_over_small_arrays_has_no_kernel():
    module, code = compiled(
        lambda x: counted_loop(50, lambda _, x: [x @ ops.transpose(x, (1, 0)) * 0.1], x), "f32[4,4]"
    )
    assert not any(instruction.opcode == "fusion" for instruction in module.instructions())
    assert code.scratch_size == 0


@pytest.mark.parametrize("shape", ["f32[3]", "f32[100]"])
def test_a_long_chain_is_cut_into_equal_functions(shape):
    def chain(x):
        y = x
        for _ in range(20_000):
            y = y + x
        return y

    module, _ = compiled(chain, shape)
    assert sum(len(computation.instructions) for computation in module.computations) < 4000
    x = np.ones(xc.Shape.parse(shape).dimensions, np.float32)
    np.testing.assert_array_equal(client_for("cpu").compile(build(chain, shape))(x), x * 20_001)


def test_calls_that_would_inline_without_end_are_refused():
    computation = build(ops.neg, "f32[]")
    for _ in range(40):
        computation = build(lambda x, inner=computation: ops.call(inner, ops.call(inner, x)), "f32[]")
    with pytest.raises(xc.ResourceExhaustedError, match="once its calls are inlined"):
        client_for("cpu").compile(computation)


def several_things(x):
    (y,) = counted_loop(12, swap_ends, x)
    return ops.concat_in_dim([y + k for k in range(4)], 1), y - ops.reduce(y * 1, 0, ADD, [1])[:, None]


@pytest.mark.parametrize("skipped", ["simplify", "concatenate", "fuse", "schedule"])
def test_an_optional_pass_can_be_skipped(skipped):
    agrees(several_things, "f32[1000,40]", debug_options=xc.DebugOptions(disable_passes=(skipped,), verify_passes=True))


def test_skipping_an_unknown_pass_lists_the_known():
    with pytest.raises(xc.InvalidArgumentError, match="can be skipped are .*fuse"):
        compiled(ops.neg, "f32[]", debug_options=xc.DebugOptions(disable_passes=("fusing",)))


def test_every_stage_is_dumped(tmp_path):
    compiled(normalised, "f32[40,50]", debug_options=xc.DebugOptions(dump_to=str(tmp_path / "new")))
    stages = {".".join(path.name.split(".")[-2:]): path.read_text() for path in (tmp_path / "new").iterdir()}
    assert "fusion(" in stages["fuse.hlo"] and "fusion(" not in stages["input.hlo"]
    assert "define" in stages["test.ll"] and "run:" in stages["test.s"]
