"""Decodes greedily from distilgpt2 with a key-value cache, under `xlacore.jax.jit` and under `jax.jit`.

pip install 'xlacore[examples]'
python examples/gpt2.py "The best way to predict the future is"
"""

import argparse
import json
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import xlacore
import xlacore.jax


def load(model):
    """The configuration, weights and tokenizer of a GPT-2, from a folder or from Hugging Face."""
    names = ("config.json", "model.safetensors", "tokenizer.json")
    config, weights, tokenizer = (
        Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name)) for name in names
    )
    # The checkpoint also stores each layer's causal mask, as "attn.bias".
    arrays = {
        name.removeprefix("transformer."): x for name, x in load_file(weights).items() if ".attn.bias" not in name
    }
    coder = Tokenizer.from_file(str(tokenizer))
    return (
        json.loads(config.read_text()),
        arrays,
        coder.compile() if hasattr(coder, "compile") else coder,
    )  # From 1.0 on.


def step(weights, cache, tokens, start):
    """Feeds `tokens` from the position `start` on. Returns the likeliest next token and the new cache."""

    def affine(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normalized(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(tokens))
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    new_cache = []
    for layer, (keys, values) in enumerate(cache):
        heads, length, width = keys.shape
        projected = affine(f"h.{layer}.attn.c_attn", normalized(f"h.{layer}.ln_1", x))
        query, key, value = projected.reshape(len(tokens), 3, heads, width).transpose(1, 2, 0, 3)
        keys = jax.lax.dynamic_update_slice(keys, key, (0, start, 0))
        values = jax.lax.dynamic_update_slice(values, value, (0, start, 0))
        new_cache.append((keys, values))
        scores = jnp.where(jnp.arange(length) <= positions[:, None], query @ keys.mT / width**0.5, -jnp.inf)
        x += affine(f"h.{layer}.attn.c_proj", (jax.nn.softmax(scores) @ values).swapaxes(0, 1).reshape(x.shape))
        hidden = jax.nn.gelu(affine(f"h.{layer}.mlp.c_fc", normalized(f"h.{layer}.ln_2", x)))
        x += affine(f"h.{layer}.mlp.c_proj", hidden)
    return jnp.argmax(weights["wte.weight"] @ normalized("ln_f", x[-1]), keepdims=True), new_cache


def decode(jitted, put, weights, config, prompt, count):
    """`count` tokens after the prompt, and how many a second once the prompt is read."""
    sizes = (config["n_head"], len(prompt) + count, config["n_embd"] // config["n_head"])
    cache = [tuple(put(np.zeros(sizes, np.float32)) for _ in range(2)) for _ in range(config["n_layer"])]
    token, cache = jitted(weights, cache, np.array(prompt), 0)
    tokens = [np.asarray(token).item()]
    start = time.perf_counter()
    for position in range(len(prompt), len(prompt) + count - 1):
        token, cache = jitted(weights, cache, token, position)
        tokens.append(np.asarray(token).item())
    return tokens, (count - 1) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The best way to predict the future is")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    options = parser.parse_args()
    config, weights, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or not 2 <= options.tokens <= config["n_positions"] - len(prompt):
        parser.error(f"give a prompt, and 2 or more tokens; together at most {config['n_positions']}")

    jax.config.update("jax_default_matmul_precision", "highest")  # On a GPU, JAX would otherwise use TF32.
    client = xlacore.ClientLibrary.get_or_create_local_client()
    sides = {
        "xlacore.jax.jit": (xlacore.jax.jit(step, donate_argnums=1, keep_on_device=True), client.transfer_to_server),
        "jax.jit": (jax.jit(step, donate_argnums=1), jax.device_put),
    }
    outputs = []
    for name, (jitted, put) in sides.items():
        placed = jax.tree.map(put, weights)
        for _ in range(2):  # The first round compiles.
            tokens, rate = decode(jitted, put, placed, config, prompt, options.tokens)
        outputs.append(tokens)
        print(f"{name:16} {rate:6.1f} tokens/s: {tokenizer.decode(prompt + tokens)!r}")
    if outputs[0] != outputs[1]:
        raise SystemExit("the tokens differ")
    print("the tokens are the same")


if __name__ == "__main__":
    main()
