"""Trains a small network written with the builder, checks a step against NumPy, and times both."""

import time

import numpy as np

import xlacore as xc
from xlacore import ops

POINTS, HIDDEN, CLASSES, STEPS, RATE = 600, 64, 3, 1000, 1.0


def spirals(generator):
    """Points on three interleaved spirals, and their one-hot labels."""
    labels, radius = np.arange(POINTS) % CLASSES, generator.uniform(0.05, 1, POINTS)
    angle = 5 * radius + labels * 2 * np.pi / CLASSES + generator.normal(0, 0.15, POINTS)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), np.eye(CLASSES, dtype=np.float32)[labels]


def build_step(client, arguments):
    """One step of gradient descent: the new weights, and the loss before it."""
    b = xc.ComputationBuilder(client, "train_step")

    def reducer(function):
        scalars = b.create_sub_builder(function.__name__)
        return scalars.build(function(scalars.parameter(0, "f32[]"), scalars.parameter(1, "f32[]")))

    add, maximum = reducer(ops.add), reducer(ops.max)
    x, y, w1, b1, w2, b2 = (b.parameter(number, xc.Shape.of(array)) for number, array in enumerate(arguments))

    hidden = ops.tanh(x @ w1 + b1)
    logits = hidden @ w2 + b2
    shifted = logits - ops.reduce(logits, -np.inf, maximum, [1])[:, None]
    log_chances = shifted - ops.log(ops.reduce(ops.exp(shifted), 0, add, [1]))[:, None]
    loss = -ops.reduce_all(y * log_chances, 0, add) / POINTS

    d_logits = (ops.exp(log_chances) - y) / POINTS
    d_hidden = (d_logits @ ops.transpose(w2, [1, 0])) * (1 - hidden * hidden)
    updated = (
        w1 - RATE * (ops.transpose(x, [1, 0]) @ d_hidden),
        b1 - RATE * ops.reduce(d_hidden, 0, add, [0]),
        w2 - RATE * (ops.transpose(hidden, [1, 0]) @ d_logits),
        b2 - RATE * ops.reduce(d_logits, 0, add, [0]),
    )
    return b.build(ops.tuple(*updated, loss))


def numpy_step(x, y, w1, b1, w2, b2):
    hidden = np.tanh(x @ w1 + b1)
    logits = hidden @ w2 + b2
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_chances = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    loss = -(y * log_chances).sum() / POINTS

    d_logits = (np.exp(log_chances) - y) / POINTS
    d_hidden = (d_logits @ w2.T) * (1 - hidden * hidden)
    gradients = x.T @ d_hidden, d_hidden.sum(axis=0), hidden.T @ d_logits, d_logits.sum(axis=0)
    return *(weight - RATE * gradient for weight, gradient in zip((w1, b1, w2, b2), gradients, strict=True)), loss


def train(step, data, weights):
    """The loss at each step, and the seconds that one takes."""
    losses, start = [], time.perf_counter()
    for _ in range(STEPS):
        *weights, loss = step(*data, *weights)
        losses.append(loss)
    return losses, (time.perf_counter() - start) / STEPS


def main():
    generator = np.random.default_rng(0)
    data = spirals(generator)
    layers = ((2, HIDDEN), 2), ((HIDDEN,), 1), ((HIDDEN, CLASSES), 0.1), ((CLASSES,), 0)
    weights = [generator.normal(0, spread, sizes).astype(np.float32) for sizes, spread in layers]

    client = xc.ClientLibrary.get_or_create_local_client()
    start = time.perf_counter()
    step = client.compile(build_step(client, [*data, *weights]))
    print(f"Built and compiled a 2-{HIDDEN}-{CLASSES} network's step in {1e3 * (time.perf_counter() - start):.0f} ms.")

    pairs = zip(step(*data, *weights), numpy_step(*data, *weights), strict=True)
    difference = max(np.abs(ours - theirs).max() for ours, theirs in pairs)
    print(f"One step differs from NumPy's by at most {difference:.1e}.")
    if not difference < 1e-5:
        raise SystemExit("That is more than rounding explains.")

    losses, ours = train(step, data, weights)
    for number in (*range(0, STEPS, STEPS // 5), STEPS - 1):
        print(f"  step {number:4}  loss {losses[number]:.4f}")
    _, theirs = train(numpy_step, data, weights)
    print(f"A step takes {1e6 * ours:.0f} µs in xlacore and {1e6 * theirs:.0f} µs in NumPy ({theirs / ours:.1f}x).")


if __name__ == "__main__":
    main()
