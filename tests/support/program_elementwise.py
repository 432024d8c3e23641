"""Random steps that compute each element by itself."""

from support import elementwise_cases as rows
from support.arrays import ELEMENT_TYPES, types_of
from support.program_pool import step

import xlacore as xc
from xlacore import ops
from xlacore.element_type import PRED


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
    if x.element_type.is_integer:
        number = min(number, x.element_type.bounds[1])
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
    pool.add(pool.converted(pool.pick(), pool.random.choice(ELEMENT_TYPES + pool.types * 5)))


@step(1)
def bitcast(pool):
    x = pool.pick("iufc")
    small = [t for t in pool.types if t.is_small] * 6
    targets = types_of("c") if x.element_type.is_complex else types_of("iuf") + small
    target = pool.random.choice([t for t in targets if (t.bits == 6) == (x.element_type.bits == 6)])
    if (count := target.bits // x.element_type.bits) > 1:
        x = pool.value(x.element_type, (*x.shape.dimensions[:-1], count))
    pool.add(pool.canonical(x).bitcast(target))


@step(2)
def iota(pool):
    sizes = pool.pick(min_rank=1).shape.dimensions
    pool.add(
        ops.iota(pool.builder, xc.Shape.array(pool.element_type("iufc"), sizes), pool.random.randrange(len(sizes)))
    )
