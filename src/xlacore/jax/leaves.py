"""The leaves of arguments and results: their types by JAX's rules, and their conversion to and from literals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from xlacore.array_like import refuse_masked
from xlacore.element_type import ElementType
from xlacore.errors import InvalidArgumentError
from xlacore.jax import internals
from xlacore.service.handles import GlobalData
from xlacore.shape import Shape

Converter = Callable[[Any], Any]
_PYTHON_SCALARS = (bool, int, float, complex)


def kind_of(leaf: Any) -> Any:
    """What decides a leaf's type and its conversion, found without entering JAX."""
    kind = type(leaf)
    if kind is GlobalData:
        return leaf.shape
    if kind in _PYTHON_SCALARS:
        return kind
    if kind is internals.KeyArray:  # Its own aval is worked out anew each time.
        return leaf.dtype, internals.key_data(leaf).aval
    if (aval := getattr(leaf, "aval", None)) is not None:
        return kind, aval
    if isinstance(leaf, np.ndarray | np.generic):
        return kind, leaf.shape, leaf.dtype
    return kind, jax.typeof(leaf)  # Raises JAX's own TypeError for what is no array.


def traceable(leaf: Any) -> Any:
    """The leaf, or a description of it that JAX accepts."""
    refuse_masked(leaf)
    if isinstance(leaf, GlobalData):
        if not leaf.shape.is_array:
            raise InvalidArgumentError(f"a leaf is an array; got data of {leaf.shape}, so use deconstruct_tuple")
        return jax.ShapeDtypeStruct(leaf.shape.dimensions, jax.dtypes.canonicalize_dtype(leaf.shape.dtype))
    if isinstance(leaf, np.ndarray) and not leaf.dtype.isnative:
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype.newbyteorder("=")))
    return leaf


def type_of(leaf: Any) -> tuple[Any, Any, bool]:
    described = traceable(leaf)
    aval = described if isinstance(described, jax.ShapeDtypeStruct) else jax.typeof(described)
    return aval.shape, aval.dtype, aval.weak_type


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def argument_converter(leaf: Any, parameter: Shape) -> Converter | None:
    """What makes leaves of this kind fit the parameter; None if they do as they are."""
    dtype = leaf.shape.dtype if isinstance(leaf, GlobalData) else getattr(leaf, "dtype", None)
    if dtype is not None and is_key(dtype):
        return lambda key: np.asarray(internals.key_data(key))
    if dtype == jax.dtypes.float0:
        return lambda zeros: np.zeros(zeros.shape, bool)
    if dtype is not None and dtype == parameter.dtype:
        return None if type(leaf) in (np.ndarray, GlobalData) else np.asarray
    wanted = parameter.dtype
    return lambda value: np.asarray(value, wanted)


def result_converter(aval: Any) -> Converter | None:
    if is_key(aval.dtype):
        make_key = internals.key_maker(
            aval.dtype, physical_shape(jax.ShapeDtypeStruct(aval.shape, aval.dtype)).dimensions
        )
        return lambda data: make_key(np.asarray(data))
    if aval.dtype == jax.dtypes.float0:
        return lambda _: np.zeros(aval.shape, aval.dtype)
    return None


def physical_shape(leaf: Any) -> Shape:
    """The shape of the parameter that stands for a leaf."""
    sizes, dtype, _ = type_of(leaf)
    if is_key(dtype):
        data = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(sizes, dtype))
        sizes, dtype = data.shape, data.dtype
    return Shape.array(ElementType.of(bool if dtype == jax.dtypes.float0 else dtype), sizes)
