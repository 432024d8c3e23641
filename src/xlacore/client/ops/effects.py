"""Random numbers, feeds, channels and collectives. Side effects run in the order in which they were added."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias

from xlacore.client.builder import ComputationBuilder, Op, Operand, builder_of
from xlacore.client.computation import Computation
from xlacore.client.ops.common import apply, callee, checked, checked_builder, like, several
from xlacore.hlo import compose
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import FLOATING, require_array
from xlacore.shape import Shape, as_shape

__all__ = [
    "after_all", "all_gather", "all_reduce", "all_to_all", "collective_broadcast", "collective_permute", "create_token",
    "cross_replica_sum", "infeed", "outfeed", "partition_id", "recv", "reduce_scatter", "replica_id", "rng_bernoulli",
    "rng_bit_generator", "rng_normal", "rng_uniform", "send", "trace",
]  # fmt: skip

_Groups: TypeAlias = Sequence[Sequence[int]]


def _rng(distribution: str, a: Operand, b: Operand, shape: Shape | str) -> Op:
    shape = as_shape(shape)
    operands = like("rng", a, shape), like("rng", b, shape)
    return apply("rng", *operands, builder=builder_of("rng", (a, b)), shape=shape, distribution=distribution)


def rng_uniform(low: Operand, high: Operand, shape: Shape | str) -> Op:
    """Uniform numbers in `[low, high)`, drawn from the run's seed."""
    return _rng("uniform", low, high, shape)


def rng_normal(mu: Operand, sigma: Operand, shape: Shape | str) -> Op:
    """Normal numbers of that mean and standard deviation, drawn from the run's seed."""
    return _rng("normal", mu, sigma, shape)


def rng_bernoulli(mean: Op, shape: Shape | str) -> Op:
    """1 with probability `mean`, and otherwise 0, in the shape's element type."""
    shape = require_array(as_shape(shape), role="rng_bernoulli: the shape")
    require_array(checked("rng_bernoulli", mean).shape, FLOATING, "rng_bernoulli: the mean")
    chance = mean.astype("f32") if mean.element_type.is_narrow_float else mean
    draws = shape.with_type(chance.element_type)
    bounds = (compose.scalar(bound, chance.element_type) for bound in (0, 1))
    below = compose.elementwise(
        "compare", make("rng", *bounds, shape=draws, distribution="uniform"), chance.instruction, direction="LT"
    )
    return mean.builder.add(compose.convert(below, shape.element_type))


def rng_bit_generator(algorithm: str, initial_state: Op, shape: Shape | str) -> Op:
    """XLA's "THREE_FRY" or "PHILOX" (the "DEFAULT") bits from a u64[2] state: a tuple of the next state and them."""
    return apply("rng-bit-generator", initial_state, shape=shape, algorithm=algorithm)


def infeed(builder: ComputationBuilder, shape: Shape | str) -> Op:
    """Waits for the next literal that `transfer_to_infeed` gave this replica."""
    return checked_builder("infeed", builder).add_ordered(lambda token: make("infeed", token, shape=shape))


def outfeed(operand: Op) -> Op:
    """Queues the value for `transfer_from_outfeed`. Gives an empty tuple."""
    return checked("outfeed", operand).builder.add_ordered(lambda token: make("outfeed", operand.instruction, token))


def send(operand: Op, channel: SupportsIndex) -> Op:
    """Passes the value to the `recv` on that channel. Gives an empty tuple."""
    builder = checked("send", operand).builder
    return builder.add_ordered(lambda token: make("send", operand.instruction, token, channel_id=channel))


def recv(builder: ComputationBuilder, shape: Shape | str, channel: SupportsIndex) -> Op:
    """Waits for the value of the `send` on that channel."""
    return checked_builder("recv", builder).add_ordered(
        lambda token: make("recv", token, shape=shape, channel_id=channel)
    )


def trace(tag: str, operand: Op) -> Op:
    """Writes the tag and the value to standard error when the program runs. Gives an empty tuple."""
    return checked("trace", operand).builder.add_statement(make("trace", operand.instruction, tag=tag))


def create_token(builder: ComputationBuilder) -> Op:
    """A fresh token, for a computation that takes one. The builder orders its own effects without any."""
    return apply("after-all", builder=checked_builder("create_token", builder))


def after_all(*tokens: Op) -> Op:
    """A token that follows all of these."""
    return apply("after-all", *tokens)


def replica_id(builder: ComputationBuilder) -> Op:
    """The number of the replica that is running, as u32[]."""
    return apply("replica-id", builder=checked_builder("replica-id", builder))


def partition_id(builder: ComputationBuilder) -> Op:
    """0, as u32[]: a program is never partitioned."""
    return apply("partition-id", builder=checked_builder("partition-id", builder))


def all_reduce(operands: Op | Sequence[Op], computation: Computation, replica_groups: _Groups = ()) -> Op:
    """Combines each operand across the replicas of each group; without groups, across all of them."""
    reducer = callee("all-reduce", computation)
    return apply("all-reduce", *several(operands), to_apply=reducer, replica_groups=replica_groups)


def cross_replica_sum(operand: Op, replica_groups: _Groups = ()) -> Op:
    """The sum across the replicas of each group, of an array or of each array in a tuple."""
    if checked("cross_replica_sum", operand).shape.is_tuple:
        sums = [cross_replica_sum(operand[index], replica_groups) for index in range(len(operand.shape.elements))]
        return apply("tuple", *sums, builder=operand.builder)
    reducer = compose.binary_computation("add", operand.element_type)
    return apply("all-reduce", operand, to_apply=reducer, replica_groups=replica_groups)


def all_gather(operand: Op, all_gather_dimension: int, shard_count: int, replica_groups: _Groups = ()) -> Op:
    """Joins, along one dimension, the operands of a group of `shard_count` replicas."""
    return apply(
        "all-gather", operand, dimension=all_gather_dimension, group_size=shard_count, replica_groups=replica_groups
    )


def reduce_scatter(
    operand: Op, computation: Computation, scatter_dimension: int, shard_count: int, replica_groups: _Groups = ()
) -> Op:
    """An `all_reduce` of which each of the group's `shard_count` replicas keeps its own part of one dimension."""
    return apply(
        "reduce-scatter",
        operand,
        to_apply=callee("reduce-scatter", computation),
        dimension=scatter_dimension,
        group_size=shard_count,
        replica_groups=replica_groups,
    )


def all_to_all(
    operand: Op, split_dimension: int, concat_dimension: int, split_count: int, replica_groups: _Groups = ()
) -> Op:
    """Each replica splits its operand among its group, and joins the parts that it gets."""
    return apply(
        "all-to-all",
        operand,
        split_dimension=split_dimension,
        concat_dimension=concat_dimension,
        split_count=split_count,
        replica_groups=replica_groups,
    )


def collective_permute(operand: Op, source_target_pairs: Sequence[tuple[int, int]]) -> Op:
    """Each target replica gets its source's operand; any other replica gets zeros."""
    return apply("collective-permute", operand, source_target_pairs=source_target_pairs)


def collective_broadcast(operand: Op, replica_groups: _Groups = ()) -> Op:
    """Each replica gets the operand of the first in its group."""
    return apply("collective-broadcast", operand, replica_groups=replica_groups)
