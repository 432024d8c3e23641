"""What to tell someone who calls a NumPy function on an op."""

from __future__ import annotations

_NUMPY_NAMES = {
    "the @ operator or ops.dot_general": "dot vdot inner outer tensordot einsum",
    "ops.reduce": "sum prod max min amax amin mean any all",
    "ops.top_k": "argmax argmin",
    "ops.sort": "sort argsort",
    "ops.reduce_window": "cumsum cumprod",
    "ops.select": "where",
    "ops.clamp": "clip",
    "ops.rev": "flip fliplr flipud",
    "ops.reshape": "reshape ravel squeeze expand_dims",
    "ops.transpose": "transpose swapaxes moveaxis",
    "ops.broadcast_in_dim": "broadcast_to",
    "ops.concat_in_dim": "concatenate stack hstack vstack",
    "ops.pad": "pad",
    "ops.gather": "take take_along_axis",
    "ops.fft": "fft ifft rfft irfft",
    "op.shape": "shape ndim size",
}
COUNTERPARTS = {name: counterpart for counterpart, names in _NUMPY_NAMES.items() for name in names.split()}


def refusal(name: str) -> TypeError:
    advice = COUNTERPARTS.get(name, "the functions of xlacore.ops")
    return TypeError(f"NumPy's {name} cannot take an op, which has no value until it runs; use {advice}")
