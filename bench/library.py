"""Ordinary calls of JAX's own library, small and large: `python bench/programs.py --set library`."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import lax, random

jax.config.update("jax_enable_x64", True)


def given(*specifications):
    """Arguments from shapes such as "f32[3,4]". Integers are drawn from 0 to 99, and "spd" is positive definite."""

    def make(rng, specification):
        name, sizes = specification[:-1].split("[")
        sizes = [int(size) for size in sizes.split(",") if size]
        x = rng.standard_normal(sizes)
        if name == "spd":
            return (x @ x.mT / sizes[-1] + np.eye(sizes[-1])).astype(np.float32)
        if name[0] in "su":
            return rng.integers(0, 100, sizes).astype(f"{'u' * (name[0] == 'u')}int{name[1:]}")
        types = {"bf16": jnp.bfloat16, "f16": "e", "f32": "f", "f64": "d", "c64": "F", "c128": "D"}
        return x > 0 if name == "pred" else np.asarray(x + 1j * np.flip(x) if name[0] == "c" else x, types[name])

    return lambda rng: [make(rng, specification) for specification in specifications]


def keyed(draw):
    return lambda seed: draw(random.key(seed))


def reduced(reducer, initial, axis):
    return lambda x: lax.reduce(x, jnp.asarray(initial, x.dtype), reducer, [axis])


def unsigned_eigh(a):
    values, vectors = jnp.linalg.eigh(a)
    return values, (vectors * values[..., None, :]) @ vectors.mT


def unsigned_svd(a):
    u, values, vh = jnp.linalg.svd(a, full_matrices=False)
    return values, u @ vh


def attention(x):
    return jax.nn.dot_product_attention(x, x, x, is_causal=True)


def linear_recurrence(a, b):
    return lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (jnp.tanh(a), b))[1]


# By family: a name, a function, and one or more lists of arguments.
CALLS = {
    "fft": [
        ("fft", jnp.fft.fft, "c64[64]", "c64[4096]", "c64[10007]", "c64[1048576]", "c64[1024,1024]", "c128[300,1009]"),
        ("ifft", jnp.fft.ifft, "c64[4096,64]", "c128[64,8192]"),
        ("rfft", jnp.fft.rfft, "f32[3000,400]", "f32[500,999]", "f64[262144]"),
        ("irfft", jnp.fft.irfft, "c64[1000,257]"),
        ("fft2", jnp.fft.fft2, "c64[512,512]", "c64[64,32,32]"),
        ("rfftn", jnp.fft.rfftn, "f32[64,64,64]"),
        ("dct", jsp.fft.dct, "f32[1000,256]"),
        ("fftconvolve", jsp.signal.fftconvolve, "f32[20000] f32[501]"),
    ],
    "linalg": [
        ("cholesky", jnp.linalg.cholesky, "spd[4,4]", "spd[48,48]", "spd[500,500]", "spd[2000,6,6]", "spd[50,80,80]"),
        ("solve", jnp.linalg.solve, "spd[4,4] f32[4]", "spd[50,50] f32[50]", "spd[400,400] f32[400,20]"),
        ("inv", jnp.linalg.inv, "spd[3,3]", "spd[32,32]", "spd[100,100]", "spd[5000,3,3]", "spd[200,20,20]"),
        ("slogdet", lambda a: jnp.linalg.slogdet(a)[1], "spd[20,20]", "spd[200,200]"),
        ("qr", lambda a: abs(jnp.linalg.qr(a)[1]), "f32[6,4]", "f32[60,60]", "f32[2000,50]", "f32[500,8,8]"),
        ("eigh", unsigned_eigh, "spd[3,3]", "spd[16,16]", "spd[200,200]", "spd[2000,3,3]", "spd[100,24,24]"),
        ("eigvals", lambda a: jnp.linalg.eigvals(a).real.sum(-1), "spd[4,4]", "spd[60,60]"),
        ("svd", unsigned_svd, "f32[3,3]", "f32[200,100]", "f32[2000,3,3]", "f32[50,30,20]"),
        ("lstsq", lambda a, b: jnp.linalg.lstsq(a, b)[0], "f32[300,10] f32[300]"),
        ("triangular", jsp.linalg.solve_triangular, "spd[60,60] f32[60]", "spd[500,500] f32[500,100]"),
        ("expm", lambda a: jsp.linalg.expm(a / 8), "f32[4,4]", "f32[64,64]"),
        ("cg", lambda a, b: jsp.sparse.linalg.cg(a, b, maxiter=30)[0], "spd[300,300] f32[300]"),
        ("kron", jnp.kron, "f32[40,30] f32[20,25]"),
        ("cross", jnp.cross, "f32[100000,3] f32[100000,3]"),
        ("trace", jnp.trace, "f32[1000,1000]"),
        ("cov", jnp.cov, "f32[100,5000]"),
    ],
    "reductions": [
        ("sum", jnp.sum, "bf16[1000000]", "f16[1000000]", "c64[1000000]", "u8[4000000]", "pred[4000000]", "f32[100]"),
        ("prod", lambda x: jnp.prod(1 + x / 1000, 1), "f32[1000,1000]", "c64[1000,300]"),
        ("std", lambda x: x.std(0), "f32[1000,1000]", "f32[300000,3]", "bf16[1000,1000]"),
        ("any", lambda x: (x > 5).any(1), "f32[1000,1000]", "f32[300000,3]"),
        (
            "row sums",
            lambda x: x.sum(1),
            "f32[200000,6]",
            "u8[250000,8]",
            "s16[100000,12]",
            "u8[100000,32]",
            "f64[100000,5]",
        ),
        ("argmax", lambda x: x.argmax(1), "f32[200000,7]", "s8[100000,10]", "bf16[10000,100]"),
        ("nanmax", jnp.nanmax, "f32[1000000]"),
        ("median", lambda x: jnp.median(x, -1), "f32[100000]", "f32[1000,100]"),
        ("logsumexp", lambda x: jsp.special.logsumexp(x, -1), "f32[1000,1000]", "f64[100000,7]"),
        ("logaddexp reducer", reduced(jnp.logaddexp, -np.inf, 0), "f32[200000]", "f32[500,500]"),
        ("hypot reducer", reduced(jnp.hypot, 0, 1), "f32[500,2000]"),
        ("largest magnitude", reduced(lambda a, b: lax.select(abs(a) > abs(b), a, b), 0, 0), "f32[1000000]"),
        ("noisy or", lambda x: reduced(lambda a, b: a + b - a * b, 0, 0)(x * x / 1e6), "f32[1000000]"),
        ("cumprod", lambda x: jnp.cumprod(1 + x / 1000, 1), "f32[500,1000]"),
        ("cumlogsumexp", lax.cumlogsumexp, "f32[100000]"),
        ("associative_scan", linear_recurrence, "f32[100000] f32[100000]", "f32[1024,256] f32[1024,256]"),
        ("histogram", lambda x: jnp.histogram(x, 64)[0], "f32[300000]"),
        ("trapezoid", jnp.trapezoid, "f32[1000,1000]"),
    ],
    "indexing": [
        (
            "take",
            lambda x, i: x[i * 97],
            "f32[10000] s32[1000000]",
            "u8[10000] s32[1000000]",
            "c64[10000,8] s32[50000]",
        ),
        ("take_along_axis", lambda x, i: jnp.take_along_axis(x, i, 1), "f32[5000,100] s32[5000,20]"),
        ("set", lambda x, i: x.at[i * 97].set(1), "f32[1000000] s32[1000]", "bf16[10000,64] s32[1000]"),
        ("add at", lambda x, i, y: x.at[i].add(y), "f32[100] s32[500000] f32[500000]"),
        ("max at", lambda x, i, y: x.at[i].max(y), "f16[100,16] s32[50000] f16[50000,16]"),
        ("searchsorted", lambda x, y: jnp.searchsorted(x.sort(), y), "f32[5000] f32[100000]"),
        ("interp", lambda x, y: jnp.interp(x, jnp.linspace(-3, 3, len(y)), y), "f32[200000] f32[100]"),
        ("unique", lambda x: jnp.unique(x, size=100), "s32[100000]"),
        ("nonzero", lambda x: jnp.nonzero(x, size=1000), "pred[500,500]"),
        ("isin", jnp.isin, "s32[100000] s32[30]"),
        ("roll", lambda x, n: jnp.roll(x, n, 1), "f32[1000,1000] s32[]"),
        ("repeat", lambda x: jnp.repeat(x, 3, 1), "f32[1000,300]", "u8[1000,300,3]"),
        ("tile", lambda x: jnp.tile(x, (30, 70)), "f32[30,13]"),
        ("reflect", lambda x: jnp.pad(x, 5, "reflect"), "f32[1000,1000]"),
        ("stack", lambda x: jnp.stack([x * k for k in range(12)], -1), "f32[100000]"),
        ("tril", jnp.tril, "f32[1000,1000]"),
        ("diag", jnp.diag, "f32[1000]"),
        ("one_hot", lambda i: jax.nn.one_hot(i, 100), "s32[10000]"),
        ("packbits", jnp.packbits, "pred[2000000]"),
        ("unpackbits", jnp.unpackbits, "u8[250000]"),
        ("lexsort", lambda a, b: jnp.lexsort([a, b]), "f32[50000] s32[50000]"),
        ("sort", jnp.sort, "c64[50000]"),
        ("gradient", jnp.gradient, "f32[700,700]"),
        ("map_coordinates", lambda x, c: jsp.ndimage.map_coordinates(x, c * 40 + 128, 1), "f32[256,256] f32[2,100000]"),
    ],
    "random": [
        ("uniform", keyed(lambda key: random.uniform(key, (1000, 1000), "f")), "u32[]"),
        ("split", keyed(lambda key: random.key_data(random.split(key, 10_000))), "u32[]"),
        ("randint", keyed(lambda key: random.randint(key, (300_000,), 0, 1000)), "u32[]"),
        ("categorical", keyed(lambda key: random.categorical(key, jnp.zeros((1000, 300)))), "u32[]"),
        ("permutation", keyed(lambda key: random.permutation(key, 100_000)), "u32[]"),
        ("choice", keyed(lambda key: random.choice(key, 1000, (50_000,), p=jnp.ones(1000) / 1000)), "u32[]"),
        ("gamma", keyed(lambda key: random.gamma(key, 2.5, (20_000,))), "u32[]"),
        ("poisson", keyed(lambda key: random.poisson(key, 12.0, (20_000,)).mean(dtype="f")), "u32[]"),
        ("truncated_normal", keyed(lambda key: random.truncated_normal(key, -2, 2, (300_000,))), "u32[]"),
        ("rbg", lambda seed: random.bits(random.key(seed, impl="rbg"), (1_000_000,), "u4"), "u32[]"),
    ],
    "functions": [
        ("gammainc", lambda a, x: jsp.special.gammainc(abs(a) + 1, abs(x)), "f32[30000] f32[30000]"),
        ("betainc", lambda a, x: jsp.special.betainc(abs(a) + 1, 2.0, jnp.tanh(x) ** 2), "f32[20000] f32[20000]"),
        ("ndtri", lambda x: jsp.special.ndtri(jax.nn.sigmoid(x)), "f32[300000]"),
        ("log_ndtr", jsp.special.log_ndtr, "f32[300000]"),
        ("i0", jnp.i0, "f32[300000]"),
        ("sinc", jnp.sinc, "f32[500000]"),
        ("polyval", jnp.polyval, "f32[12] f32[500000]"),
        ("floor_divide", lambda x, y: x // (y + 1), "s32[500000] s32[500000]", "f32[500000] f32[500000]"),
        ("power", lambda x, y: x ** (y % 5), "s32[500000] s32[500000]"),
        ("gcd", jnp.gcd, "s32[100000] s32[100000]"),
        ("frexp", jnp.frexp, "f32[500000]"),
        ("angle", jnp.angle, "c64[300000]"),
    ],
    "layers": [
        ("standardize", jax.nn.standardize, "bf16[1000,1024]", "f16[1000,1024]", "f32[8,64]"),
        ("softmax", jax.nn.softmax, "bf16[1000,1024]", "f32[100000,10]", "f32[1,50257]"),
        ("attention", attention, "f32[2,256,4,64]", "bf16[2,256,4,64]", "f32[1,16,2,16]"),
        ("resize", lambda x: jax.image.resize(x, (224, 224, 3), "bilinear"), "f32[480,640,3]"),
        ("convolve", jnp.convolve, "f32[100000] f32[31]", "c64[20000] c64[64]"),
        ("convolve2d", jsp.signal.convolve2d, "f32[500,500] f32[5,5]"),
        ("einsum", lambda x, y: jnp.einsum("abcd,dbe->aec", x, y), "f32[20,30,40,50] f32[50,30,25]"),
        ("matmul", jnp.matmul, "s32[300,300] s32[300,300]", "f16[300,300] f16[300,300]", "pred[300,300] pred[300,300]"),
        ("distances", lambda x: jnp.linalg.norm(x[:, None] - x, axis=-1), "f32[700,3]", "f32[300,64]"),
        ("hessian", jax.hessian(lambda x: jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2)), "f32[300]"),
    ],
}
WORKLOADS = {
    f"{name} {arguments.split()[0]}": (family, function, given(*arguments.split()))
    for family, calls in CALLS.items()
    for name, function, *lists in calls
    for arguments in lists
}
