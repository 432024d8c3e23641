"""Sweeps each function of linear algebra over sizes, shapes and batches, beside jaxlib.

    python bench/linalg.py [REGEX] [--avx2] [--busy] [--save]

The expression picks among names such as "solve f64[64,64]". Results are compared before anything is timed.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import timing
from jax import lax
from outside import Jaxlib, agrees

import xlacore as xc

SQUARE = [(4, 4), (8, 8), (16, 16), (32, 32), (64, 64), (100, 100), (256, 256), (1000, 1000)]
BATCHED = [(2000, 3, 3), (2000, 6, 6), (500, 12, 12), (100, 30, 30), (16, 100, 100)]
THIN = [(100, 5), (1000, 5), (100_000, 5), (1000, 50), (20_000, 50), (50, 1000), (200, 40, 3)]
TYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}


def least_squares(a):
    product, r = jsl.qr_multiply(a, jnp.cos(a[..., None, :, 0]))
    return jsl.solve_triangular(r, product.mT)


def eigh(a):
    values, vectors = jnp.linalg.eigh(a)
    return values, vectors @ (values[..., None] * vectors[..., :1, :].mT.conj())  # Signs do not matter to this.


def svd(a):
    u, values, vh = jnp.linalg.svd(a, full_matrices=False)
    return values, u @ vh[..., :1]


def gradient(function):
    return jax.grad(lambda a: jnp.sin(function(a).real).sum())


# Each function, and the shapes of its argument. Square ones are positive definite.
FUNCTIONS = {
    "cholesky": (jnp.linalg.cholesky, SQUARE + BATCHED),
    "lu": (lambda a: lax.linalg.lu(a[..., ::-1, :])[0], SQUARE + BATCHED + THIN),
    "triangular": (lambda a: jsl.solve_triangular(a, a), SQUARE + BATCHED),
    "triangular_vector": (lambda a: jsl.solve_triangular(a, a[..., :1]), SQUARE + BATCHED),
    "solve": (lambda a: jnp.linalg.solve(a, jnp.cos(a[..., :1])), SQUARE + BATCHED),
    "inv": (jnp.linalg.inv, SQUARE + BATCHED),
    "slogdet": (lambda a: jnp.linalg.slogdet(a)[1], SQUARE + BATCHED),
    "expm": (jsl.expm, SQUARE[:-1] + BATCHED),
    "qr": (jnp.linalg.qr, SQUARE + BATCHED + THIN),
    "least_squares": (least_squares, [sizes for sizes in THIN if sizes[-2] > sizes[-1]]),
    "hessenberg": (lambda a: jnp.linalg.norm(jsl.hessenberg(a), axis=(-1, -2)), SQUARE + BATCHED),
    "tridiagonal": (lambda a: lax.linalg.tridiagonal(a)[1].sum(-1), SQUARE + BATCHED),
    "eigh": (eigh, SQUARE + BATCHED),
    "eigvalsh": (jnp.linalg.eigvalsh, SQUARE + BATCHED),
    "svd": (svd, SQUARE + BATCHED + THIN),
    "lstsq": (lambda a: jnp.linalg.lstsq(a, jnp.cos(a[:, 0]))[0], THIN[:-1]),
    "grad_cholesky": (gradient(jnp.linalg.cholesky), SQUARE + BATCHED),
    "grad_solve": (gradient(lambda a: jnp.linalg.solve(a, jnp.cos(a[..., :1]))), SQUARE + BATCHED),
    "grad_qr": (gradient(lambda a: jnp.linalg.qr(a)[1]), SQUARE + THIN[:-2]),
    "grad_eigvalsh": (gradient(jnp.linalg.eigvalsh), SQUARE + BATCHED),
}


def argument(dtype, sizes):
    real, imag = np.random.default_rng(0).standard_normal((2, *sizes))
    a = real + 1j * imag if np.dtype(dtype).kind == "c" else real
    return (a @ a.mT.conj() / sizes[-1] + np.eye(sizes[-1]) if sizes[-1] == sizes[-2] else a).astype(dtype)


def measure(function, a, cpu):
    """The seconds of a run on each side, and of our compile."""
    client, text = xc.ClientLibrary.get_or_create_local_client("cpu"), jax.jit(function).lower(a).as_text()
    computation, theirs = client.load_stablehlo(text), Jaxlib(text)
    ours, compiling = timing.timed(lambda: client.compile(computation, debug_options=xc.DebugOptions(cpu=cpu)))
    on_ours, on_theirs, results = [client.transfer_to_server(a)], theirs.put([a]), ours(a)
    if not all(map(agrees, results if isinstance(results, tuple) else [results], theirs.run(on_theirs))):
        raise AssertionError("the results differ from jaxlib's")
    sides = [lambda: ours.run(on_ours), lambda: theirs.run(on_theirs)]
    # OpenBLAS's threads spin for a tenth of a second after a large call.
    return *timing.in_turn(sides, seconds=0.01, rounds=3, pause=0.12 if a.size > 2000 else 0.005), compiling


@contextlib.contextmanager
def busy_processes(count):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="?", default="")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--busy", action="store_true", help="run beside a spinning process for each core")
    parser.add_argument("--save", action="store_true")
    options, results = parser.parse_args(), {}
    if options.avx2:
        os.environ.update(XLA_FLAGS="--xla_cpu_max_isa=AVX2", OPENBLAS_CORETYPE="Haswell")
    jax.config.update("jax_enable_x64", True)
    print(f"{'':40}{'run':>10}{'jaxlib':>10}{'ratio':>9}{'compile':>10}")
    with busy_processes(len(os.sched_getaffinity(0)) * options.busy):
        for label, (function, shapes) in FUNCTIONS.items():
            for type_name, sizes in ((type_name, sizes) for type_name in TYPES for sizes in shapes):
                if re.search(options.cases, name := f"{label} {type_name}[{','.join(map(str, sizes))}]"):
                    a, cpu = argument(TYPES[type_name], sizes), "x86-64-v3" if options.avx2 else None
                    ours, theirs, _ = results[name] = measure(function, a, cpu)
                    times = [f"{timing.format_seconds(seconds):>10}" for seconds in results[name]]
                    print(f"{name:40}{times[0]}{times[1]}{theirs / ours:8.2f}×{times[2]}", flush=True)
    timing.print_summary({name: theirs / ours for name, (ours, theirs, _) in results.items()})
    if options.save:
        timing.save("linalg", results)


if __name__ == "__main__":
    main()
