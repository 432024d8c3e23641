"""Pretrained models, each as the PyTorch module of `transformers` or `timm`, and as a JAX function of the same weights.

The JAX functions follow the modules op for op: NCHW images, weights as PyTorch stores them, and batch norms unfolded.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import timm
import torch
import transformers
from jax import lax

CACHED_TOKENS = 127  # Before the one that is decoded.


class Model(NamedTuple):
    module: torch.nn.Module
    function: Any  # It closes over the weights, so they are constants of the program.
    arguments: list[np.ndarray]
    bytes_read: int = 0  # Of weights, where those take longer than the arithmetic.


class Wrapped(torch.nn.Module):
    """A module whose arguments and result are plain tensors, which every exporter takes."""

    def __init__(self, inner, call=lambda inner, x: inner(x)[0]):
        super().__init__()
        self.inner, self.call = inner, call
        self.eval()

    def forward(self, *arguments):
        return self.call(self.inner, *arguments)


def _array(tensor):
    return tensor.detach().numpy()


def _linear(layer, x):
    return x @ jnp.transpose(_array(layer.weight)) + _array(layer.bias)


def _layer_norm(layer, x):
    centered = x - x.mean(-1, keepdims=True)
    scale = lax.rsqrt((centered * centered).mean(-1, keepdims=True) + layer.eps)
    return centered * scale * _array(layer.weight) + _array(layer.bias)


def _convolution(layer, x):
    padding = [(each, each) for each in layer.padding]
    y = lax.conv_general_dilated(x, _array(layer.weight), layer.stride, padding, feature_group_count=layer.groups)
    return y if layer.bias is None else y + _array(layer.bias)[:, None, None]


def _batch_norm(layer, x):
    mean, variance, weight, bias = (
        _array(each)[:, None, None] for each in (layer.running_mean, layer.running_var, layer.weight, layer.bias)
    )
    return (x - mean) * (lax.rsqrt(variance + layer.eps) * weight) + bias


def _heads(x, count):
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def _attention(query, key, value, mask=None):
    scores = query @ key.mT * query.shape[-1] ** -0.5
    weights = jax.nn.softmax(scores if mask is None else jnp.where(mask, scores, -jnp.inf))
    mixed = (weights @ value).swapaxes(1, 2)
    return mixed.reshape(*mixed.shape[:2], -1)


def _tokens(count):
    return np.random.default_rng(0).integers(1000, 20_000, (1, count), np.int32)


def _images(count):
    return np.random.default_rng(0).standard_normal((count, 3, 224, 224), np.float32)


def _of_type(module, kind):
    return [each for each in module.modules() if isinstance(each, kind)]


def minilm(length):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def function(tokens):
        embeddings = model.embeddings
        x = jnp.take(_array(embeddings.word_embeddings.weight), tokens, axis=0, mode="clip")
        x = x + _array(embeddings.token_type_embeddings.weight)[0]
        x = _layer_norm(embeddings.LayerNorm, x + _array(embeddings.position_embeddings.weight)[:length])
        for layer in model.encoder.layer:
            *projections, out, up, down = _of_type(layer, torch.nn.Linear)
            first, second = _of_type(layer, torch.nn.LayerNorm)
            mixed = _attention(*(_heads(_linear(each, x), model.config.num_attention_heads) for each in projections))
            x = _layer_norm(first, _linear(out, mixed) + x)
            x = _layer_norm(second, _linear(down, jax.nn.gelu(_linear(up, x), approximate=False)) + x)
        return x

    return Model(Wrapped(model), function, [_tokens(length)])


def vit():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")

    def function(images):
        embeddings = model.vit.embeddings
        patches = _convolution(embeddings.patch_embeddings.projection, images)
        x = jnp.concatenate([_array(embeddings.cls_token), patches.reshape(*patches.shape[:2], -1).mT], axis=1)
        x += _array(embeddings.position_embeddings)
        for layer in _of_type(model, transformers.models.vit.modeling_vit.ViTLayer):
            *projections, out, up, down = _of_type(layer, torch.nn.Linear)
            y = _layer_norm(layer.layernorm_before, x)
            heads = [_heads(_linear(each, y), model.config.num_attention_heads) for each in projections]
            x += _linear(out, _attention(*heads))
            x += _linear(down, jax.nn.gelu(_linear(up, _layer_norm(layer.layernorm_after, x)), approximate=False))
        return _linear(model.classifier, _layer_norm(model.vit.layernorm, x)[:, 0])

    return Model(Wrapped(model), function, [_images(1)])


def resnet(depth, batch):
    model = transformers.AutoModelForImageClassification.from_pretrained(f"microsoft/resnet-{depth}")

    def unit(layer, x):
        y = _batch_norm(layer.normalization, _convolution(layer.convolution, x))
        return jax.nn.relu(y) if isinstance(getattr(layer, "activation", None), torch.nn.ReLU) else y

    def function(images):
        x = unit(model.resnet.embedder.embedder, images)
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
        for block in (block for stage in model.resnet.encoder.stages for block in stage.layers):
            shortcut = x if isinstance(block.shortcut, torch.nn.Identity) else unit(block.shortcut, x)
            x = jax.nn.relu(functools.reduce(lambda y, layer: unit(layer, y), block.layer, x) + shortcut)
        return _linear(model.classifier[1], x.mean((2, 3)))

    return Model(Wrapped(model), function, [_images(batch)])


def mobilenet():
    model = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True)

    def units(x, *modules):
        for layer in _of_type(torch.nn.ModuleList(modules), (torch.nn.Conv2d, torch.nn.BatchNorm2d, torch.nn.ReLU6)):
            if isinstance(layer, torch.nn.ReLU6):
                x = jax.nn.relu6(x)
            else:
                x = (_convolution if isinstance(layer, torch.nn.Conv2d) else _batch_norm)(layer, x)
        return x

    def function(images):
        x = units(images, model.conv_stem, model.bn1)
        for block in (block for stage in model.blocks for block in stage):
            x = x + units(x, block) if block.has_skip else units(x, block)
        return _linear(model.classifier, units(x, model.conv_head, model.bn2).mean((2, 3)))

    return Model(Wrapped(model, lambda inner, x: inner(x)), function, [_images(1)])


def _as_int8(weight, summed):
    """Rounds the weight to 255 levels in each output channel. Gives those levels and their scales."""
    scales = weight.abs().amax(summed, keepdim=True) / 127
    levels = (weight / scales).round()
    weight.copy_(levels * scales)
    return _array(levels.to(torch.int8)), _array(scales.squeeze(summed))


def gpt2(decodes, int8=False):
    """The logits after a prompt of 128 tokens, or after one token and a key-value cache.

    With `int8`, the JAX function holds its matrices as bytes. The module holds the same values as f32.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    body, heads = model.transformer, model.config.n_head
    with torch.no_grad():
        matrices = dict.fromkeys(_of_type(model, transformers.Conv1D), 0) | {body.wte: 1}
        stored = {
            layer: _as_int8(layer.weight, summed) if int8 else (_array(layer.weight), 1.0)
            for layer, summed in matrices.items()
        }

    def affine(layer, x):
        matrix, scales = stored[layer]
        return x @ lax.convert_element_type(matrix, np.float32) * scales + _array(layer.bias)

    def function(tokens, *cache):
        table, scales = stored[body.wte]
        start, length = CACHED_TOKENS * decodes, tokens.shape[1]
        x = jnp.take(table, tokens, axis=0, mode="clip") * (jnp.take(scales, tokens)[..., None] if int8 else 1.0)
        x += _array(body.wpe.weight)[start : start + length]
        for number, layer in enumerate(body.h):
            projected = affine(layer.attn.c_attn, _layer_norm(layer.ln_1, x))
            query, *pair = (_heads(each, heads) for each in jnp.split(projected, 3, axis=-1))
            if decodes:
                pair = [jnp.concatenate([cache[2 * number + k], pair[k]], axis=2) for k in (0, 1)]
            x += affine(layer.attn.c_proj, _attention(query, *pair, None if decodes else jnp.tri(length, dtype=bool)))
            x += affine(layer.mlp.c_proj, jax.nn.gelu(affine(layer.mlp.c_fc, _layer_norm(layer.ln_2, x))))
        return _layer_norm(body.ln_f, x[:, -1:]) @ lax.convert_element_type(table, np.float32).T * scales

    def call(model, tokens, *cache):
        past = transformers.DynamicCache(zip(cache[::2], cache[1::2], strict=True)) if cache else None
        return model(tokens, past_key_values=past, use_cache=decodes, logits_to_keep=1).logits

    sizes = (2 * len(body.h), 1, heads, CACHED_TOKENS, model.config.n_embd // heads)
    cache = np.random.default_rng(0).standard_normal(sizes, np.float32)
    arguments = [_tokens(1), *cache] if decodes else [_tokens(CACHED_TOKENS + 1)]
    return Model(Wrapped(model, call), function, arguments, sum(matrix.nbytes for matrix, _ in stored.values()))


MODELS = {
    **{f"minilm_{length}": functools.partial(minilm, length) for length in (16, 128, 512)},
    **{f"resnet{d}_{batch}": functools.partial(resnet, d, batch) for d in (18, 50) for batch in (1, 16)},
    "mobilenet": mobilenet,
    "vit": vit,
    "gpt2_prompt": functools.partial(gpt2, decodes=False),
    "gpt2_decode": functools.partial(gpt2, decodes=True),
    "gpt2_decode_int8": functools.partial(gpt2, decodes=True, int8=True),
}
