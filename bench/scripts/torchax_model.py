"""Runs a PyTorch encoder through torchax."""

import torch
import torchax
from torch import nn
from torchax.interop import JittableModule

torch.manual_seed(0)
blocks = [nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)) for _ in range(4)]
model = nn.Sequential(nn.Conv2d(3, 256, 8, 8), nn.Flatten(2), nn.Linear(64, 256), *blocks).eval()
batches = torch.randn(50, 2, 3, 64, 64)

torchax.enable_globally()
jitted = JittableModule(model.to("jax"))
with torch.no_grad():
    sizes = [jitted(batch.to("jax")).abs().mean().item() for batch in batches]
print(*sizes[:4])
