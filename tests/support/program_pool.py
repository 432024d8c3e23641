"""The values of a random program as it grows.

Every value in the pool has exactly one right answer, so platforms must agree on it bit for bit. Where
the order of a sum is free, its terms are first made small integers. A rounded result is only ever an output.
"""

import math

import numpy as np
from support.arrays import ELEMENT_TYPES, random_array, types_of
from support.platforms import Output, build

import xlacore as xc
from xlacore import ops

_SMALL_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9)
_LARGE_SIZES = (12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 128, 129, 257, 512, 1000, 1025, 4099, 70001)

STEPS = {}  # Each step, with how often it is drawn.


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def random_step(pool):
    pool.random.choices(list(STEPS), list(STEPS.values()))[0](pool)


class Pool:
    def __init__(self, random, builder, types, limit, *, depth=0, edges=0.1):
        self.random = random
        self.builder = builder
        self.types = types  # Preferred element types.
        self.limit = limit  # On an array's elements.
        self.depth = depth
        self.edges = edges
        self.values = []
        self.arguments = []
        self.rounded = []  # (op, Output)

    def nested(self, name):
        builder = self.builder.create_sub_builder(name)
        return Pool(self.random, builder, self.types, self.limit, depth=self.depth + 1, edges=self.edges)

    def chance(self, probability):
        return self.random.random() < probability

    def numpy(self):
        return np.random.default_rng(self.random.getrandbits(32))

    def subset(self, items, probability=0.5):
        return [item for item in items if self.chance(probability)]

    def part(self, size):
        """A length of up to that size, and often all of it."""
        return self.random.choice((size, size, min(size, 1), max(size - 1, 0), self.random.randint(min(size, 1), size)))

    def shuffled(self, items):
        items = list(items)
        return self.random.sample(items, len(items))

    def element_type(self, kinds="biufc"):
        return self.random.choice([t for t in self.types if t.kind in kinds] or types_of(kinds))

    def sizes(self, rank=None, limit=None):
        rank = self.random.choice((0, 1, 1, 2, 2, 2, 3, 3, 4, 5)) if rank is None else rank
        sizes, room = [], limit or self.limit
        for _ in range(rank):
            choices = _LARGE_SIZES if self.chance(0.8 if room > 20_000 else 0.4) else _SMALL_SIZES
            sizes.append(0 if self.chance(0.01) else self.random.choice([n for n in choices if n <= room] or [1, 2]))
            room //= max(sizes[-1], 1)
        return tuple(self.shuffled(sizes))

    def add(self, *results):
        for result in results:
            if result.shape.is_tuple:
                self.add(*(result[index] for index in range(len(result.shape.elements))))
            elif result.shape.size <= 4 * self.limit and result.shape.rank <= 6:
                self.values.append(result)

    def add_rounded(self, name, result, ulps, scaled=False):
        self.rounded.append((result, Output(name, ulps, scaled)))

    def given(self, array):
        """The array as a parameter in any layout, or as a constant."""
        if self.depth or self.chance(0.1):
            return self.builder.constant(array)
        layout = self.shuffled(range(array.ndim)) if self.chance(0.25) else None
        shape = xc.Shape.array(array.dtype, array.shape, layout)
        self.arguments.append(array if layout is None else xc.relayout(array, layout))
        return self.builder.parameter(len(self.arguments) - 1, shape)

    def fresh(self, element_type, sizes):
        if self.chance(0.08):
            return ops.broadcast(self.builder.constant(random_array(self.numpy(), element_type, (), 0.7)), sizes)
        array = random_array(self.numpy(), element_type, sizes, self.edges * self.random.choice((0, 0.1, 1)))
        self.values.append(self.given(array))
        return self.values[-1]

    def _recent(self, candidates):
        return candidates[-1 - min(int(self.random.expovariate(0.6)), len(candidates) - 1)]

    def pick(self, kinds="biufc", min_rank=0):
        """A value, most often a recent one."""
        candidates = [x for x in self.values if x.element_type.kind in kinds and x.shape.rank >= min_rank]
        if candidates and self.chance(0.92):
            return self._recent(candidates)
        return self.value(self.element_type(kinds), self.sizes(self.random.randint(min_rank, max(min_rank, 3))))

    def value(self, element_type, sizes):
        """A value of that shape: one that is there, one made to fit, or a new one."""
        sizes = tuple(sizes)
        alike = [x for x in self.values if x.shape.dimensions == sizes]
        if alike and self.chance(0.6):
            return self.converted(self._recent(alike), element_type)
        if self.values and self.chance(0.8 if self.depth else 0.4):
            return self.converted(self.fitted(self._recent(self.values), sizes), element_type)
        return self.fresh(element_type, sizes)

    def converted(self, x, element_type):
        """A float type without NaN makes a zero of one, which shows its sign."""
        return (self.canonical(x) if element_type.is_float and element_type.bits < 8 else x).astype(element_type)

    def like(self, x):
        return self.value(x.element_type, x.shape.dimensions)

    def fitted(self, x, sizes):
        if x.shape.size == math.prod(sizes):
            return x.reshape(sizes)
        if not x.shape.size:
            return self.fresh(x.element_type, sizes)
        while x.shape.rank > len(sizes):
            x = ops.collapse(x, (0, 1)) if x.shape.rank > 1 else x[self.random.randrange(x.shape.size)]
        places = sorted(self.random.sample(range(len(sizes)), x.shape.rank))
        for d, place in enumerate(places):
            if (excess := x.shape.dimensions[d] - sizes[place]) > 0:
                start = self.random.randint(0, excess)
                x = ops.slice_in_dim(x, start, start + sizes[place], 1, d)
        gaps = [0 if own == 1 else sizes[place] - own for own, place in zip(x.shape.dimensions, places, strict=True)]
        if any(gaps):
            x = ops.pad(x, True, [(gap // 2, gap - gap // 2, 0) for gap in gaps])
        return ops.broadcast_in_dim(x, sizes, places)

    def indices(self, sizes, bound, element_type=None):
        """Mostly within the bound, and sometimes far outside it."""
        small = [t for t in self.types if t.is_small and t.is_integer] * 8
        element_type = element_type or self.random.choice([xc.ElementType.S32] * 8 + types_of("iu") + small)
        if self.chance(0.6 if self.depth else 0.2):
            return self.value(element_type, sizes)
        near = np.asarray(self.numpy().integers(-1, bound + 2, sizes)).astype(element_type.dtype)
        return self.given(
            np.where(self.numpy().random(sizes) < 0.05, random_array(self.numpy(), element_type, sizes, 1), near)
        )

    def summable(self, x):
        """Integers from -2 to 2, whose sums are exact in any order."""
        if x.element_type.kind not in "fc":
            return x
        if str(x.element_type).endswith("fnu"):  # It has no negative numbers, and perhaps no zero.
            return ops.select(x == 2, x, 1)
        if self.chance(0.3) and not self.depth:
            return self.given(np.asarray(self.numpy().integers(-2, 3, x.shape.dimensions)).astype(x.shape.dtype))
        if x.element_type.is_complex:
            return ops.complex(self.summable(ops.real(x)), self.summable(ops.imag(x)))
        return ops.select(abs(x) < 2.5, ops.round_nearest_even(x), 1) + 0

    def canonical(self, x):
        """The same value with one kind of NaN, for ops that see a NaN's bits."""
        if x.element_type.is_complex:
            return ops.complex(self.canonical(ops.real(x)), self.canonical(ops.imag(x)))
        return ops.select(x == x, x, math.nan) if x.element_type.is_float else x

    def scalar_function(self, function, *element_types):
        builder = self.builder.create_sub_builder("scalars")
        scalars = [builder.parameter(n, xc.Shape.array(t, ())) for n, t in enumerate(element_types)]
        if self.limit <= 20 and self.chance(0.3):  # The interpreter runs these an element at a time.
            scalars[0] = self._detour(scalars[0])
        result = function(*scalars)
        return builder.build(ops.tuple(*result) if isinstance(result, list) else result)

    def _detour(self, x):
        """The same scalar, by way of an array, a branch or a loop."""
        state = xc.Shape.tuple("s32[]", x.shape, x.shape)
        swap = build(lambda s: [s[0] + 1, s[2], s[1]], state)
        start = ops.tuple(0, x, x + x)
        detours = (
            lambda: ops.dynamic_slice(ops.concat_in_dim([x[None]] * 3, 0), [(x == x).astype("s32")], [1])[0],
            lambda: ops.conditional(x == x + x, ops.tuple(0, x, x), swap, ops.tuple(0, x + x, x), swap)[1],
            lambda: ops.while_(build(lambda s: s[0] < 4, state), swap, start)[1],
        )
        return self.random.choice(detours)()


def preferred_types(random):
    common = [xc.ElementType.F32] * 3 + [xc.ElementType.S32]
    return [random.choice(random.choice((common, ELEMENT_TYPES))) for _ in range(random.choice((1, 1, 2, 3)))]
