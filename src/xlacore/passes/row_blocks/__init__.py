"""Takes a product that is far larger than its operands a block at a time, together with all that is made of it.

    scores = q @ k.T                for i in range(64):
    p = softmax(scores)                 scores = q[128 * i :][:128] @ k.T
    out = p @ v                         out[128 * i :][:128] = softmax(scores) @ v

The scores of attention then stay in cache, and its memory is linear in the length. A gradient computes them again.
"""

from xlacore.passes.row_blocks.loops import block_wide_products

__all__ = ["block_wide_products"]
