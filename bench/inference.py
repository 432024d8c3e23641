"""Times pretrained models beside ONNX Runtime, PyTorch, `torch.compile` and jaxlib, with NumPy in and out.

    pip install torch transformers timm onnxruntime onnxscript
    python bench/inference.py [--peers onnxruntime,torch,torch.compile,jaxlib] [--keep FOLDER] [NAME ...]

Each side's result is checked against PyTorch's before anything is timed. A side's *share* is of whichever limit is
nearer: the multiply-adds that the cores can do, or the rate at which they can read the weights, if those decide.
The peers' threads spin, and lose far more than xlacore's on a busy machine. There, run it under `taskset` on one core.
"""

import argparse
import pathlib
import tempfile
import timeit

import jax
import numpy as np
import onnxruntime
import peak
import timing
import torch
from inference_models import MODELS
from torch.utils.flop_counter import FlopCounterMode

import xlacore.jax
from xlacore.host import default_threads

TOLERANCE = 1e-3  # Of the result's largest value.


def through_torch(module):
    def run(*arguments):
        with torch.inference_mode():
            return module(*map(torch.from_numpy, arguments)).numpy()

    return run


def through_onnx(model, path):
    if not path.exists():
        torch.onnx.export(model.module, tuple(map(torch.from_numpy, model.arguments)), path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = default_threads()
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda *arguments: session.run(None, dict(zip(names, arguments, strict=True)))[0]


def through_jaxlib(model, _):
    jitted = jax.jit(model.function)
    return lambda *arguments: np.asarray(jitted(*arguments))


PEERS = {
    "onnxruntime": through_onnx,
    "torch": lambda model, _: through_torch(model.module),
    "torch.compile": lambda model, _: through_torch(torch.compile(model.module, options={"freezing": True})),
    "jaxlib": through_jaxlib,
}


def measure(name, peers, folder, rounds):
    model = MODELS[name]()
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = model.module(*map(torch.from_numpy, model.arguments)).detach().numpy()
    ours = xlacore.jax.jit(model.function, platform="cpu")
    sides = {"xlacore": ours} | {peer: PEERS[peer](model, folder / f"{name}.onnx") for peer in peers}
    for side, run in sides.items():
        error = np.abs(run(*model.arguments) - expected).max() / np.abs(expected).max()
        assert error < TOLERANCE, f"{name}: {side} is off by {error:.2g}"
    limits = [peak.multiplying(counter.get_total_flops() // 2), peak.reading(model.bytes_read)]
    calls = [lambda run=run: run(*model.arguments) for run in sides.values()]
    times = timing.in_turn(calls, seconds=0.1, rounds=rounds, pause=0.05)
    times += [min(timeit.repeat(limit, number=1, repeat=rounds)) for limit in limits]
    torch.compiler.reset()
    return dict(zip([*sides, "multiplying", "reading"], times, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--peers", type=lambda text: text.split(","), default=list(PEERS))
    parser.add_argument("--keep", type=pathlib.Path, help="a folder that keeps the ONNX files between runs")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(f"{'':18}{'xlacore':>9} share" + "".join(f"{peer:>14} share" for peer in options.peers))
    torch.set_num_threads(default_threads())
    results = {}
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            row = results[name] = measure(name, options.peers, options.keep or pathlib.Path(folder), options.rounds)
        ours, limit = row["xlacore"], max(row["multiplying"], row["reading"])
        peers = "".join(f"{row[peer] / ours:13.2f}×{limit / row[peer]:6.0%}" for peer in options.peers)
        print(f"{name:18}{timing.format_seconds(ours):>9}{limit / ours:6.0%}{peers}", flush=True)
    in_f32 = {name: row for name, row in results.items() if "int8" not in name}
    for peer in options.peers if in_f32 else ():
        print(f"in f32, beside {peer}: ", end="")
        timing.print_summary({name: row[peer] / row["xlacore"] for name, row in in_f32.items()})
    timing.save("inference", results)


if __name__ == "__main__":
    main()
