"""Writes a pretrained ResNet as StableHLO, with its weights, and its labels as C. To build and run it:

    pip install 'xlacore[examples]'
    python model.py
    xlacore compile resnet.mlir -o resnet.o --cpu native
    cc -O2 -fopenmp main.c resnet.o -lm -o classify && ./classify < image.ppm

The image is a binary PPM of 224 x 224 pixels, such as `magick photo.jpg -resize '224x224!' image.ppm` writes.
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import lax
from safetensors.numpy import load_file

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # Of ImageNet's colours.


def classify(weights, depths, pixels):
    """The probability of each class."""

    def unit(name, x, stride=1):
        kernel = weights[f"{name}.convolution.weight"]
        y = lax.conv_general_dilated(x, kernel, (stride, stride), [(kernel.shape[-1] // 2,) * 2] * 2)
        mean, variance, scale, bias = (
            weights[f"{name}.normalization.{part}"][:, None, None]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        return (y - mean) * (scale / np.sqrt(variance + 1e-5)) + bias

    x = ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    x = jax.nn.relu(unit("resnet.embedder.embedder", x, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    for stage, depth in enumerate(depths):
        for number in range(depth):
            name, halves = f"resnet.encoder.stages.{stage}.layers.{number}", stage > 0 and number == 0
            y = unit(f"{name}.layer.1", jax.nn.relu(unit(f"{name}.layer.0", x, 2 if halves else 1)))
            x = jax.nn.relu(y + (unit(f"{name}.shortcut", x, 2) if halves else x))
    return jax.nn.softmax(weights["classifier.1.weight"] @ x.mean((0, 2, 3)) + weights["classifier.1.bias"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="microsoft/resnet-18", help="a name on Hugging Face, or a folder")
    model = parser.parse_args().model
    config, weights = (
        Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))
        for name in ("config.json", "model.safetensors")
    )
    config, weights = json.loads(config.read_text()), load_file(weights)
    if config.get("layer_type") != "basic":
        parser.error(f"{model} is not a ResNet of basic blocks, as ResNet-18 and ResNet-34 are")
    jitted = jax.jit(lambda pixels: classify(weights, config["depths"], pixels))
    Path("resnet.mlir").write_text(jax.export.export(jitted)(np.zeros((224, 224, 3), np.uint8)).mlir_module())
    labels = [config["id2label"][str(number)] for number in range(len(config["id2label"]))]
    Path("labels.h").write_text(f"static const char *const labels[] = {{{', '.join(map(json.dumps, labels))}}};\n")


if __name__ == "__main__":
    main()
