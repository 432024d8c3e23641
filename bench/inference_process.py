"""The time and peak memory of a whole process that classifies one image: examples/resnet, and ONNX Runtime.

ONNX Runtime runs under Python, so a process that only starts Python and imports NumPy is measured too.
It needs what `inference.py` needs, a C compiler, and GNU time.
"""

import pathlib
import statistics
import subprocess
import sys
import tempfile

import numpy as np
import timing
import torch
from inference_models import resnet

EXAMPLE = pathlib.Path(__file__).parents[1] / "examples" / "resnet"
WITH_ONNX_RUNTIME = """
import sys, numpy as np, onnxruntime
pixels = np.frombuffer(sys.stdin.buffer.read()[-224 * 224 * 3 :], np.uint8).reshape(1, 224, 224, 3)
image = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2).astype(np.float32)
session = onnxruntime.InferenceSession("resnet.onnx")
(scores,) = session.run(None, {session.get_inputs()[0].name: image})
print(1 / np.exp(scores - scores.max()).sum())
"""


def build(folder):
    for command in (
        [sys.executable, EXAMPLE / "model.py"],
        [sys.executable, "-m", "xlacore", "compile", "resnet.mlir", "-o", "resnet.o", "--cpu", "native"],
        ["cc", "-O2", "-fopenmp", "-I.", EXAMPLE / "main.c", "resnet.o", "-lm", "-o", "classify"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    model = resnet(18, batch=1)
    torch.onnx.export(model.module, (torch.from_numpy(*model.arguments),), f"{folder}/resnet.onnx", verbose=False)


def measure(command, folder, image):
    """What it prints, its median seconds, and its peak resident KiB."""

    def run():
        return subprocess.run(["time", "-f", "%M", *command], cwd=folder, input=image, capture_output=True, check=True)

    runs, seconds = zip(*(timing.timed(run) for _ in range(15)), strict=True)
    return runs[0].stdout.decode(), statistics.median(seconds), int(runs[0].stderr.split()[-1])


def main():
    image = b"P6 224 224 255\n" + np.random.default_rng(0).bytes(224 * 224 * 3)
    commands = {
        "the object, from C": ["./classify"],
        "ONNX Runtime, from Python": [sys.executable, "-c", WITH_ONNX_RUNTIME],
        "Python and NumPy alone": [sys.executable, "-c", "import numpy"],
    }
    with tempfile.TemporaryDirectory() as folder:
        build(folder)
        rows = {name: measure(command, folder, image) for name, command in commands.items()}
    ours, theirs = (float(output.split()[0]) for output, _, _ in rows.values() if output)
    assert abs(ours - theirs) < 1e-3, (ours, theirs)
    for name, (_, seconds, kibibytes) in rows.items():
        print(f"{name:28}{timing.format_seconds(seconds):>9}{kibibytes / 1024:7.0f} MiB")


if __name__ == "__main__":
    main()
