import random

import numpy as np

from xlacore.element_type import F32
from xlacore.hlo.compose import binary_computation, parameter
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops import make
from xlacore.passes.all_reduce_combiner import combine_all_reduces


def all_reduce(*xs, opcode="add", **attributes):
    return make("all-reduce", *xs, to_apply=binary_computation(opcode, xs[0].shape.element_type), **attributes)


def effects_after_combining(parameters, effects):
    computation = HloComputation.reaching("c", parameters, make("tuple", *effects), effects)
    return [(effect.opcode, len(effect.operands)) for effect in combine_all_reduces(computation).effects]


def test_independent_small_ones_go_as_one():
    xs = [parameter(0, "f32[3]"), parameter(1, "f32[2,2]"), parameter(2, "f32[]")]
    assert effects_after_combining(xs, [all_reduce(make("negate", x)) for x in xs]) == [("all-reduce", 3)]


def test_dependent_ones_go_in_rounds():
    x, y = parameter(0, "f32[3]"), parameter(1, "f32[3]")
    a, b = all_reduce(x), all_reduce(y)
    effects = [a, all_reduce(make("add", a, y)), b, all_reduce(b)]
    assert effects_after_combining([x, y], effects) == [("all-reduce", 2)] * 2


def test_other_reducers_types_groups_and_large_operands_stay_apart():
    xs = x, n, large = parameter(0, "f32[3]"), parameter(1, "s32[3]"), parameter(2, "f32[1000000]")
    effects = [all_reduce(x), all_reduce(x, opcode="maximum"), all_reduce(n), all_reduce(x, replica_groups=[[0], [1]])]
    assert effects_after_combining(xs, [*effects, all_reduce(large)]) == [("all-reduce", 1)] * 5


def test_nothing_moves_across_another_effect():
    x = parameter(0, "f32[3]")
    effects = [all_reduce(x), all_reduce(x), make("trace", x, tag="t"), all_reduce(x)]
    assert effects_after_combining([x], effects) == [("all-reduce", 2), ("trace", 1), ("all-reduce", 1)]


class Twins(RunEnvironment):
    """As if a second replica had the same operands."""

    replica_count = 2

    def __init__(self):
        super().__init__()
        self.traced = []

    def collective(self, collective):
        return collective.combine([collective.operands] * 2)[0]

    def trace(self, tag, value):
        self.traced.append((tag, value.tolist()))


def test_random_programs_keep_their_values_and_their_order_of_effects():
    rng = random.Random(0)
    for _ in range(50):
        values, effects = [parameter(0, "f32[2]")], []
        for step in range(20):
            a, b = rng.choices(values, k=2)
            kind = rng.randrange(8)
            if kind < 3:
                values.append(make("subtract", a, make("sine", b)))
            elif kind < 6:
                values.append(all_reduce(a))
                effects.append(values[-1])
            elif kind == 6:
                effects.append(make("all-reduce", a, b, to_apply=binary_computation("add", F32)))
                values.append(make("get-tuple-element", effects[-1], index=1))
            else:
                effects.append(make("trace", a, tag=str(step)))
        before = HloComputation.reaching("c", values[:1], make("tuple", *values), effects)
        runs = []
        for computation in (before, combine_all_reduces(before)):
            twins = Twins()
            runs.append((np.stack(Evaluator(twins).run(computation, [np.float32([1, 2])])).tolist(), twins.traced))
        assert runs[0] == runs[1]
