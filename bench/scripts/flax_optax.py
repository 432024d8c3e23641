"""Trains a small convolutional network with Flax's NNX and Optax."""

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Conv(1, 16, (3, 3), rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(32, rngs=rngs)
        self.hidden = nnx.Linear(7 * 7 * 32, 64, rngs=rngs)
        self.last = nnx.Linear(64, 10, rngs=rngs)

    def __call__(self, x):
        x = nnx.avg_pool(nnx.gelu(self.first(x)), (2, 2), (2, 2))
        x = nnx.avg_pool(nnx.gelu(self.norm(self.second(x))), (2, 2), (2, 2))
        return self.last(nnx.gelu(self.hidden(x.reshape(len(x), -1))))


@nnx.jit
def step(model, optimizer, images, labels):
    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

    value, gradients = nnx.value_and_grad(loss)(model)
    optimizer.update(model, gradients)
    return value


random = np.random.default_rng(0)
patterns = random.standard_normal((10, 28, 28, 1), np.float32)
model = Network(nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adamw(3e-4), wrt=nnx.Param)
losses = []
for _ in range(200):
    labels = random.integers(0, 10, 32)
    images = patterns[labels] / 4 + random.standard_normal((32, 28, 28, 1), np.float32)
    losses.append(step(model, optimizer, images, labels))
print(*jnp.stack(losses).reshape(4, -1).mean(axis=1))
