"""The steps of random programs. Each adds one op, or a common pattern, with random attributes to a `Pool`."""

import contextlib
import math

import numpy as np
from support import elementwise_cases as rows
from support.arrays import ELEMENT_TYPES, types_of

import xlacore as xc
from xlacore import ops
from xlacore.element_type import F32, PRED, S32, U64
from xlacore.hlo.ops import make

STEPS = {}  # Each step, with how often it is drawn.


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def random_step(pool):
    pool.random.choices(list(STEPS), list(STEPS.values()))[0](pool)


def exact_op(pool, x):
    t = x.element_type
    common = pool.chance(0.4)
    opcodes = ("add", "subtract", "multiply", "maximum", "select") if common else rows.ROWS
    opcode = pool.random.choice([o for o in opcodes if rows.accepts(o, t) and not rows.ulps_for(o, t)])
    attributes = pool.random.choice(rows.variants(opcode, t))
    operands = [x, *(pool.like(x) for _ in range(rows.DEFINITIONS[opcode].arity - 1))]
    if opcode == "select":
        operands = [pool.value(PRED, x.shape.dimensions) if pool.chance(0.5) else x < operands[2], *operands[:2]]
    elif attributes.get("total_order"):
        operands = [pool.canonical(operand) for operand in operands]
    else:
        operands = pool.shuffled(operands)
    return operands[0].apply(opcode, *operands[1:], **attributes)


@step(30)
def elementwise(pool):
    pool.add(exact_op(pool, pool.pick()))


@step(4)
def with_scalar(pool):
    x = pool.pick("iufc")
    number = pool.random.choice((0, 1, 2, 3, 8) + (-1,) * (x.element_type.kind != "u"))
    functions = [ops.add, ops.sub, ops.mul] + [ops.div, ops.rem, ops.max, ops.min] * (not x.element_type.is_complex)
    pool.add(pool.random.choice(functions)(*pool.shuffled([x, number])))


@step(3)
def transcendental(pool):
    x = pool.pick("fc")
    t = x.element_type
    opcode = pool.random.choice([o for o in rows.ROWS if rows.accepts(o, t) and rows.ulps_for(o, t)])
    if t.is_complex or not rows.ROWS[opcode].edges or opcode in ("lgamma", "digamma"):
        operands = [pool.given(array) for array in rows.ordinary_operands(opcode, t, pool.numpy(), pool.sizes(1, 100))]
    else:
        operands = [x, *(pool.like(x) for _ in range(rows.DEFINITIONS[opcode].arity - 1))]
    pool.add_rounded(opcode, operands[0].apply(opcode, *operands[1:]), rows.ulps_for(opcode, t))


@step(3)
def convert(pool):
    pool.add(pool.pick().astype(pool.random.choice(ELEMENT_TYPES + pool.types * 5)))


@step(1)
def bitcast(pool):
    x = pool.pick("iufc")
    target = pool.random.choice(types_of("c" if x.element_type.is_complex else "iuf"))
    if (count := target.bits // x.element_type.bits) > 1:
        x = pool.value(x.element_type, (*x.shape.dimensions[:-1], count))
    pool.add(pool.canonical(x).bitcast(target))


@step(2)
def iota(pool):
    sizes = pool.pick(min_rank=1).shape.dimensions
    pool.add(
        ops.iota(pool.builder, xc.Shape.array(pool.element_type("iufc"), sizes), pool.random.randrange(len(sizes)))
    )


@step(4)
def broadcast(pool):
    x = pool.pick()
    sizes = [*x.shape.dimensions, *pool.sizes(pool.random.randint(1, 2), pool.limit // (x.shape.size + 1) + 1)]
    places = pool.shuffled(range(len(sizes)))
    pool.add(ops.broadcast_in_dim(x, [sizes[places.index(d)] for d in range(len(sizes))], places[: x.shape.rank]))


@step(5)
def reshape(pool):
    x = pool.pick()
    sizes = list(x.shape.dimensions)
    for _ in range(pool.random.randint(1, 3)):
        d = pool.random.randint(0, len(sizes))
        merged = math.prod(sizes[d : d + 2])
        factor = pool.random.choice([f for f in range(1, 18) if merged % f == 0])
        sizes[d : d + 2] = [merged] if pool.chance(0.4) else pool.shuffled([factor, merged // factor])
    pool.add(ops.reshape(x, sizes))


@step(5)
def transpose(pool):
    x = pool.pick(min_rank=2)
    pool.add(ops.transpose(x, pool.shuffled(range(x.shape.rank))))


@step(2)
def reverse(pool):
    x = pool.pick()
    pool.add(ops.rev(x, pool.subset(range(x.shape.rank), 0.7)))


def _part(pool, size):
    return pool.random.choice((size, size, min(size, 1), max(size - 1, 0), pool.random.randint(min(size, 1), size)))


@step(5)
def slice_(pool):
    x = pool.pick()
    lengths = [_part(pool, size) for size in x.shape.dimensions]
    starts = [pool.random.randint(0, size - n) for size, n in zip(x.shape.dimensions, lengths, strict=True)]
    strides = [pool.random.choice((1, 1, 1, 2, 3)) for _ in starts]
    pool.add(ops.slice(x, starts, np.add(starts, lengths).astype(int), strides))


@step(3)
def pad(pool):
    x, choose = pool.pick(), pool.random.choice
    config = [(choose((0, 0, 1, 3, -1)), choose((0, 0, 1, 2, -1)), choose((0, 0, 0, 1, 2))) for _ in x.shape.dimensions]
    config = [(0, 1, 0) if size < 2 else row for size, row in zip(x.shape.dimensions, config, strict=True)]
    if x.shape.size <= pool.limit:
        pool.add(ops.pad(x, pool.value(x.element_type, ()), config))


@step(3)
def concatenate(pool):
    x = pool.pick(min_rank=1)
    d, parts = pool.random.randrange(x.shape.rank), [x]
    for _ in range(pool.random.choice((1, 1, 2, 3, 9))):
        sizes = [_part(pool, size) if axis == d else size for axis, size in enumerate(x.shape.dimensions)]
        parts.append(pool.value(x.element_type, sizes))
    pool.add(ops.concat_in_dim(pool.shuffled(parts), d))


def _starts(pool, x):
    first = pool.indices((), 3)
    return pool.shuffled([first, *(pool.indices((), size, first.element_type) for size in x.shape.dimensions)])[1:]


@step(3)
def dynamic_slice(pool):
    x = pool.pick()
    pool.add(ops.dynamic_slice(x, _starts(pool, x), [_part(pool, size) for size in x.shape.dimensions]))


def updated(pool, x):
    sizes = [_part(pool, size) for size in x.shape.dimensions]
    update = ops.dynamic_slice(x, _starts(pool, x), sizes) if pool.chance(0.4) else pool.value(x.element_type, sizes)
    return ops.dynamic_update_slice(x, update + pool.like(update) if pool.chance(0.4) else update, _starts(pool, x))


@step(4)
def dynamic_update_slice(pool):
    pool.add(updated(pool, pool.pick()))


def _windows_at_indices(pool, x):
    """Indices, the dimension numbers that gather and scatter share, the window's sizes and those of all windows."""
    sizes, choose = x.shape.dimensions, pool.random.choice
    roles = [choose(("window", "window", "collapsed", "collapsed", "batching")) if n else "window" for n in sizes]
    collapsed, batching = ([d for d, role in enumerate(roles) if role == name] for name in ("collapsed", "batching"))
    index_map = pool.shuffled(
        d for d, role in enumerate(roles) if pool.chance({"window": 0.3, "collapsed": 0.9}.get(role, 0))
    )
    window = [_part(pool, size) if role == "window" else 1 for size, role in zip(sizes, roles, strict=True)]
    room = pool.limit // (math.prod(window) * math.prod(sizes[d] for d in batching) + 1) + 1
    batch = pool.shuffled(
        [(d, sizes[d]) for d in batching] + [(None, n) for n in pool.sizes(choose((0, 1, 1, 2)), min(room, 1100))]
    )
    vector = choose((len(batch), pool.random.randint(0, len(batch))))
    index_sizes = [size for _, size in batch]
    all_sizes = list(index_sizes)
    if len(index_map) != 1 or vector < len(batch) or pool.chance(0.7):
        index_sizes.insert(vector, len(index_map))
    partners = [place + (place >= vector) for d in batching for place, (source, _) in enumerate(batch) if source == d]
    kept = [size for size, role in zip(window, roles, strict=True) if role == "window"]
    rank = len(batch) + len(kept)
    offsets = sorted(pool.random.sample(range(rank), len(kept))) if pool.chance(0.4) else range(len(batch), rank)
    for place, size in zip(offsets, kept, strict=True):
        all_sizes.insert(place, size)
    indices = pool.indices(index_sizes, max((sizes[d] - window[d] for d in index_map), default=0))
    return indices, (offsets, collapsed, index_map, vector, batching, partners), window, all_sizes


@step(3)
def gather(pool):
    x = pool.pick(min_rank=1)
    indices, numbers, window, _ = _windows_at_indices(pool, x)
    pool.add(ops.gather(x, indices, ops.GatherDimensionNumbers(*numbers), window))


def scattered(pool, inputs):
    indices, numbers, _, sizes = _windows_at_indices(pool, inputs[0])
    types = [x.element_type for x in inputs]
    combine = pool.random.choice(
        (ops.add, ops.add, ops.mul, ops.max, lambda _, new: new, lambda old, new: old + old * new)
    )
    computation = pool.scalar_function(
        lambda *xs: combine(*xs) if len(inputs) == 1 else [combine(*xs[::2]), combine(*xs[1::2])], *types, *types
    )
    updates = [pool.value(t, sizes) for t in types]
    return ops.scatter(inputs, indices, updates, computation, ops.ScatterDimensionNumbers(*numbers))


@step(3)
def scatter(pool):
    x = pool.pick(min_rank=1)
    pool.add(scattered(pool, [x, pool.value(pool.element_type(), x.shape.dimensions)] if pool.chance(0.15) else [x]))


def reduction(pool, x, terms):
    """An operand, an initial value and a reducer whose result the numerical rules fix."""
    t = x.element_type
    choices = [ops.add] * 3 + [ops.max, ops.min] * (not t.is_complex) + [ops.mul] * (t.kind in "biu" or terms <= 16)
    combine = pool.random.choice(choices + [ops.and_, ops.or_, ops.xor] * (t.kind in "biu"))
    initial = pool.value(t, ()) if pool.chance(0.3) else pool.builder.constant(np.array(combine is ops.mul, t.dtype))
    if combine is ops.add and terms > 16:
        x, initial = pool.summable(x), pool.summable(initial)
    swapped = pool.chance(0.2)
    return x, initial, pool.scalar_function(lambda a, b: combine(b, a) if swapped else combine(a, b), t, t)


def _reduced(pool, x):
    dimensions = pool.subset(range(x.shape.rank)) if pool.chance(0.6) else [x.shape.rank - 1]
    return ops.reduce(*reduction(pool, x, math.prod(x.shape.dimensions[d] for d in dimensions)), dimensions), dimensions


@step(6)
def reduce(pool):
    pool.add(_reduced(pool, pool.pick(min_rank=1))[0])


@step(4)
def normalise(pool):
    x = pool.pick(min_rank=1)
    total, dimensions = _reduced(pool, x)
    spread = ops.broadcast_in_dim(total, x.shape.dimensions, [d for d in range(x.shape.rank) if d not in dimensions])
    pool.add(*pool.subset([total]), pool.random.choice((ops.add, ops.mul, ops.max))(x, spread))


@step(2)
def reduce_several(pool):
    """One variadic reduction of plain reducers, over dimensions or over a window."""
    x = pool.pick(min_rank=1)
    dimensions, window = (
        pool.subset(range(x.shape.rank), 0.6),
        _window(pool, x.shape.rank) if pool.chance(0.3) else None,
    )
    terms = math.prod(window[0] if window else (x.shape.dimensions[d] for d in dimensions))
    others = pool.value(pool.element_type(), x.shape.dimensions)
    inputs, initials, reducers = zip(*(reduction(pool, each, terms) for each in (x, others)), strict=True)
    if terms > 16 and any(each.element_type.is_half for each in inputs):
        return  # Whether such sums accumulate in f32 is open.
    both = pool.scalar_function(
        lambda *xs: [ops.call(reducer, *xs[n::2]) for n, reducer in enumerate(reducers)],
        *[each.element_type for each in inputs] * 2,
    )
    if window:
        pool.add(ops.reduce_window_with_general_padding(inputs, initials, both, *window))
    else:
        pool.add(ops.reduce(inputs, initials, both, dimensions))


@step(2)
def argmax(pool):
    x, better = pool.pick("iuf", min_rank=1), pool.random.choice((ops.gt, ops.lt))

    def reducer(best, at, value, position):
        keep = better(best, value) | (best != best)
        first = (best == value) | ((best != best) & (value != value))
        return [ops.select(keep, best, value), ops.select(ops.select(first, at < position, keep), at, position)]

    d, t = pool.random.randrange(x.shape.rank), x.element_type
    computation = pool.scalar_function(reducer, t, S32, t, S32)
    result = ops.reduce([x, ops.iota(pool.builder, x.shape.with_type(S32), d)], [0, -1], computation, [d])
    pool.add(result[1], result[0] + 0)  # Either zero may win a tie.


def _window(pool, rank, dilate=True):
    """Sizes, strides, base dilations, window dilations and padding."""
    choose, moving = pool.random.choice, pool.shuffled(range(rank))[:2]
    options = ((1, 2, 2, 3, 3, 5), (1, 1, 2, 3), (1,) * 5 + (1 + dilate,), (1,) * 5 + (1 + dilate,))
    fields = [[choose(option) if d in moving else 1 for d in range(rank)] for option in options]
    return *fields, [(choose((0, 1, 2, -1)), choose((0, 0, 1, 2))) if d in moving else (0, 0) for d in range(rank)]


@step(2)
def reduce_window(pool):
    x = pool.pick(min_rank=1)
    window = _window(pool, x.shape.rank)
    pool.add(ops.reduce_window_with_general_padding(*reduction(pool, x, math.prod(window[0])), *window))


@step(2)
def cumulative(pool):
    x = pool.pick(min_rank=1)
    d = pool.random.randrange(x.shape.rank)
    length, sizes, padding = max(x.shape.dimensions[d], 1), [1] * x.shape.rank, [(0, 0)] * x.shape.rank
    sizes[d], padding[d] = length, pool.random.choice(((length - 1, 0), (0, length - 1)))
    pool.add(ops.reduce_window(*reduction(pool, x, length), sizes, None, padding))


@step(1)
def select_and_scatter(pool):
    x = pool.pick("iufc", min_rank=1)
    x = pool.summable(x) if x.element_type.is_complex else x
    t, (sizes, strides, _, _, padding) = x.element_type, _window(pool, x.shape.rank)
    add, select = pool.scalar_function(ops.add, t, t), pool.scalar_function(pool.random.choice((ops.ge, ops.lt)), t, t)
    source = pool.like(ops.reduce_window(x, 0, add, sizes, strides, padding))
    pool.add(ops.select_and_scatter(x, select, sizes, strides, padding, pool.summable(source), 0, add))


@step(2)
def sort(pool):
    x, style = pool.pick(min_rank=1), pool.random.choice(("total", "plain", "two keys", "custom"))
    inputs = [pool.canonical(x) if style == "total" and x.element_type.is_float else pool.summable(x)]
    inputs += [pool.value(pool.element_type(), x.shape.dimensions) for _ in range(pool.random.choice((0, 0, 1, 2)))]
    if style == "two keys":
        inputs.insert(1, pool.value(S32, x.shape.dimensions))
    direction = pool.random.choice(("LT", "GT"))

    def comparator(a, b, *others):
        if style == "custom":
            a, b = a * a + a, b * b + b
        before = ops.compare(a, b, direction, total_order=style == "total" and x.element_type.is_float)
        return before | ((a == b) & (others[0] < others[1])) if style == "two keys" else before

    computation = pool.scalar_function(comparator, *(each.element_type for each in inputs for _ in range(2)))
    stable = len(inputs) > 1 or style != "total" or pool.chance(0.5)
    if x.shape.size <= 20_000:  # The interpreter's sort is slow.
        pool.add(ops.sort(inputs, computation, pool.random.randrange(x.shape.rank), stable))


@step(1)
def top_k(pool):
    x = pool.pick("biuf", min_rank=1)
    pool.add(ops.top_k(pool.canonical(x), _part(pool, min(x.shape.dimensions[-1], 40)), pool.chance(0.8)))


def _product_type(pool, t):
    wider = [other for other in types_of(t.kind) if other.bits > t.bits]
    return pool.random.choice(wider) if wider and pool.chance(0.2) else t


@step(5)
def dot(pool):
    lhs = pool.pick(min_rank=1)
    roles = [pool.random.choice("ccfffb") for _ in lhs.shape.dimensions]
    if pool.chance(0.5):
        roles = ["f"] * (lhs.shape.rank - 1) + ["c"]
    contracting, batch = (pool.shuffled(d for d, role in enumerate(roles) if role == name) for name in "cb")
    shared = [(d, lhs.shape.dimensions[d]) for d in batch + contracting]
    terms = math.prod(lhs.shape.dimensions[d] for d in contracting)
    room = min(pool.limit // (math.prod(n for _, n in shared) + 1), pool.limit * terms // (lhs.shape.size + 1), 130) + 1
    sizes = pool.shuffled(shared + [(None, n) for n in pool.sizes(pool.random.choice((0, 1, 1, 1, 2)), room)])
    rhs, sources = pool.value(lhs.element_type, [n for _, n in sizes]), [d for d, _ in sizes]
    numbers = [(dimensions, [sources.index(d) for d in dimensions]) for dimensions in (contracting, batch)]
    result = ops.dot_general(
        pool.summable(lhs), pool.summable(rhs), numbers, "DEFAULT", _product_type(pool, lhs.element_type)
    )
    pool.add(result + False)  # The sign of a zero sum is free.


@step(2)
def convolution(pool):
    choose, t = pool.random.choice, pool.element_type()
    spatial = choose((0, 1, 1, 2, 2, 2, 3))
    window, strides, base_gaps, gaps, padding = _window(pool, spatial)
    feature_groups, batch_groups = choose(((1, 1), (1, 1), (1, 1), (2, 1), (17, 1), (1, 2), (1, 3)))
    inputs, outputs = (choose((1, 1, 2, 3) + (8, 19) * (feature_groups < 17)) for _ in range(2))
    layouts = [pool.shuffled(range(spatial + 2)) for _ in range(3)]
    if pool.chance(0.5):
        last = spatial + 1
        layouts = [[0, last, *range(1, last)], [last, spatial, *range(spatial)], [0, last, *range(1, last)]]
    sizes = (
        (choose((1, 2, 3)) * batch_groups, inputs * feature_groups, *pool.sizes(spatial, pool.limit // 50 + 30)),
        (outputs * feature_groups * batch_groups, inputs, *window),
    )
    lhs, rhs = (
        pool.summable(pool.value(t, [own[layout.index(d)] for d in range(spatial + 2)]))
        for own, layout in zip(sizes, layouts, strict=False)
    )
    groups, flips = (feature_groups, batch_groups), [pool.chance(0.2) for _ in window]
    options = "DEFAULT", _product_type(pool, t), flips
    pool.add(ops.conv_general_dilated(lhs, rhs, strides, padding, base_gaps, gaps, layouts, *groups, *options) + False)


_HOSTILE = (-(2**40), -(2**32) - 1, -2, -1, 0, 0, 1, 2, 3, 5, 2**31, 2**32, 2**32 + 1, 2**40, 2**63 - 1)


@step(3)
def mutate(pool):
    """Changes integers among an op's attributes. Whatever the shape rule lets through has to be right."""
    types, pool.types = pool.types, [pool.element_type("iu")]  # Sums of integers are exact at any length.
    values, pool.values = pool.values, [x for x in pool.values if x.element_type.is_integer]
    pool.random.choice((slice_, pad, gather, scatter, reduce_window, select_and_scatter, convolution, dot, top_k))(pool)
    found, pool.types, pool.values = pool.values[-1:], types, values
    for old in (i for x in found for i in (x.instruction, *x.instruction.operands[:1])):
        names = [name for name, value in old.attributes.items() if isinstance(value, tuple) and value]
        for _ in range(12 * bool(names)):
            changed, number, place = dict(old.attributes), pool.random.choice(_HOSTILE), pool.random.randrange(60)
            for name in pool.random.sample(names, min(len(names), pool.random.randint(1, 3))):
                changed[name] = list(changed[name])
                changed[name][place % len(changed[name])] = pool.random.choice((number, number, number, -number))
            with contextlib.suppress(xc.InvalidArgumentError, xc.ResourceExhaustedError):
                new = make(old.opcode, *old.operands, **changed)
                sizes = [size for leaf in new.shape.leaves() for size in (leaf.size, *leaf.dimensions)]
                if max(sizes) <= 4 * pool.limit and max(changed.get("window_dimensions", [0])) < 100:
                    pool.add(pool.builder.add(new))


@step(0.5)
def rng(pool):
    t = pool.element_type("biuf")
    shape = xc.Shape.array(t, pool.sizes(limit=2000))
    pool.add(ops.rng_uniform(pool.value(t, ()), pool.value(t, ()), shape))
    if t.is_float:
        pool.add_rounded("rng_normal", ops.rng_normal(pool.builder.constant(t.dtype.type(1)), 2, shape), 8, scaled=True)


@step(0.5)
def rng_bit_generator(pool):
    algorithm, words = pool.random.choice((("THREE_FRY", 2), ("PHILOX", 2), ("DEFAULT", 3)))
    shape = xc.Shape.array(pool.element_type("iu"), pool.sizes(limit=2000))
    pool.add(ops.rng_bit_generator(algorithm, pool.value(U64, [words]), shape))


@step(0.5)
def solve(pool):
    t, n, batch = (
        pool.element_type("fc"),
        pool.random.choice((1, 2, 3, 4, 9)),
        pool.sizes(pool.random.randint(0, 1), 20),
    )
    a = pool.summable(pool.value(t, (*batch, n, n))) / 16 + np.eye(n, dtype=t.dtype) * t.dtype.type(4)
    left, lower, unit = (pool.chance(0.5) for _ in range(3))
    b = pool.summable(pool.value(t, (*batch, n, 3) if left else (*batch, 3, n)))
    how = pool.random.choice(("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    name, result = pool.random.choice(
        (
            ("triangular_solve", ops.triangular_solve(a, b, left, lower, unit, how)),
            ("cholesky", ops.cholesky(a, lower)),
            ("lu", ops.lu(a)),
            ("householder_product", ops.householder_product(ops.qr(a)[0], ops.qr(a)[1])),
        )
    )
    pool.add_rounded(name, result, 32, scaled=True)


@step(0.3)
def fft(pool):
    x = pool.pick("fc", min_rank=1)
    x, lengths = x.astype(F32) if x.element_type.is_half else x, x.shape.dimensions[-pool.random.randint(1, 3) :]
    result = ops.fft(pool.summable(x), "IFFT" if x.element_type.is_complex else "RFFT", lengths)
    pool.add_rounded("fft", ops.fft(result, "FFT" if x.element_type.is_complex else "IRFFT", lengths), 64, scaled=True)


@step(0.3)
def batch_norm(pool):
    x = pool.summable(pool.pick("f", min_rank=1))
    d = pool.random.randrange(x.shape.rank)
    scale, offset = (pool.summable(pool.value(x.element_type, [x.shape.dimensions[d]])) for _ in range(2))
    results = (
        ops.batch_norm_training(x, scale, offset, 0.25, d),
        ops.batch_norm_inference(x, scale, offset, offset, abs(scale), 0.25, d),
        ops.batch_norm_grad(x, scale, offset, abs(scale), abs(x), 0.25, d),
    )
    pool.add_rounded("batch_norm", pool.random.choice(results), 64, scaled=True)
