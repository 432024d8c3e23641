"""What JAX loads in every process where xlacore is installed. It does nothing unless JAX_PLATFORMS names xlacore."""

from typing import Any

import jax


def initialize() -> None:
    if "xlacore" not in (jax.config.jax_platforms or "").split(","):
        return
    from jax.extend.backend import register_backend_factory

    # JAX only logs an error that is raised here. One from a factory reaches the user.
    try:
        _aliases()["xlacore"] = ["cpu"]
    except Exception:
        register_backend_factory("xlacore", _aliases)
    else:
        register_backend_factory("cpu", _make_client, fail_quietly=False)


def _aliases() -> Any:
    from xlacore.jax.internals import private

    return private("jax._src.xla_bridge", "_alias_to_platforms")


def _make_client() -> Any:
    from xlacore.jax.plugin import make_client

    return make_client()
