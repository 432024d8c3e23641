"""Random steps whose ops the compiler expands: random numbers, factorisations, transforms and batch norm."""

import numpy as np
from support.program_pool import step

import xlacore as xc
from xlacore import ops
from xlacore.element_type import F32, U64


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
        pool.random.choice((1, 2, 3, 4, 9, 19)),
        pool.sizes(pool.random.randint(0, 1), 20),
    )
    a = pool.summable(pool.value(t, (*batch, n, n))) / max(16, 2 * n) + np.eye(n, dtype=t.dtype) * t.dtype.type(4)
    left, lower, unit = (pool.chance(0.5) for _ in range(3))
    b = pool.summable(pool.value(t, (*batch, n, 3) if left else (*batch, 3, n)))
    how = pool.random.choice(("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    name, result = pool.random.choice(
        (
            ("triangular_solve", ops.triangular_solve(a, b, left, lower, unit, how)),
            ("cholesky", ops.cholesky(a, lower)),
            ("lu", ops.lu(a)),
            ("tridiagonal_solve", ops.tridiagonal_solve(a[..., 0] / 16, a[..., 0] / 16 + 2, a[..., -1] / 16, a)),
            ("householder_product", ops.householder_product(ops.qr(a)[0], ops.qr(a)[1])),
            ("householder_multiply", ops.householder_multiply(ops.qr(a)[0], ops.qr(a)[1], a, unit)),
        )
    )
    pool.add_rounded(name, result, 32, scaled=True)


@step(0.3)
def fft(pool):
    x = pool.pick("fc", min_rank=1)
    x, lengths = (
        x.astype(F32) if x.element_type.is_narrow_float else x,
        x.shape.dimensions[-pool.random.randint(1, 3) :],
    )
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
