"""The targets that `custom-call` can reach: only those registered here, by name."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from xlacore.array_like import as_array
from xlacore.errors import InternalError, InvalidArgumentError, UnimplementedError, XlaError
from xlacore.hlo.ir import Instruction
from xlacore.hlo.values import copy_of, from_leaves, leaves_of
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.environment import RunEnvironment

_C_TARGET = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_HOST = "cpu"


@dataclass(frozen=True, eq=False)
class CustomCallTarget:
    """A Python callable or a C function."""

    name: str
    function: Callable[..., Any] | None
    address: int
    takes_config: bool
    takes_environment: bool  # See `register_host_call`.
    # One word, shared by all targets ever registered under this name: the present one's C address, or 0
    # if it is Python. Generated code reads it at each call, so that it never runs a replaced target.
    address_slot: NDArray[np.uintp]

    def run(self, environment: RunEnvironment, instruction: Instruction, operands: Sequence[Any]) -> Any:
        shape: Shape = instruction.shape
        if self.function is None:
            arguments = [np.require(leaf, requirements=("C", "A")) for leaf in leaves_of(tuple(operands))]
            results = [np.zeros(leaf.dimensions, leaf.dtype) for leaf in shape.leaves()]
            if _C_TARGET(self.address)(_addresses(arguments), _addresses(results)):
                raise custom_call_failure(instruction)
            return from_leaves(shape, iter(results))
        if self.takes_environment:
            return self.function(environment, instruction, operands)
        # Copies, because the callable may keep or change what it is given.
        copies = [copy_of(operand) for operand in operands if operand is not None]
        keywords = {"backend_config": instruction["backend_config"]} if self.takes_config else {}
        return self._conform(self.function(*copies, **keywords), shape, shape)

    def _conform(self, value: Any, shape: Shape, whole: Shape) -> Any:
        """What the callable returned, as a value of the declared shape. It need not return tokens."""
        if shape.is_token:
            return None
        if shape.is_tuple:
            wanted = sum(not element.is_token for element in shape.elements)
            if isinstance(value, tuple | list):
                parts = [part for part in value if part is not None]
            else:
                parts = [] if value is None else [value]
            if len(parts) != wanted:
                raise self._mismatch(whole, f"{len(parts)} values where {wanted} belong")
            rest = iter(parts)
            return tuple([None if e.is_token else self._conform(next(rest), e, whole) for e in shape.elements])
        if type(value) in (bool, int, float, complex) and np.result_type(shape.dtype, value) == shape.dtype:
            value = shape.dtype.type(value)
        if not hasattr(value, "__array__"):
            raise self._mismatch(whole, f"{type(value).__name__} where {shape} belongs")
        array = as_array(value)
        if array.shape != shape.dimensions or array.dtype.newbyteorder("=") != shape.dtype:
            raise self._mismatch(whole, f"{array.dtype}{list(array.shape)} where {shape} belongs")
        return np.array(array, shape.dtype, order="C")  # The callable may reuse its memory.

    def _mismatch(self, declared: Shape, found: str) -> XlaError:
        return InvalidArgumentError(f"custom-call: {self.name!r} is declared to return {declared}; it returned {found}")


_targets: dict[tuple[str, str], CustomCallTarget] = {}
_c_objects: list[object] = []  # A ctypes callback's code lives only as long as its object, and may still be running.


def register_custom_call(name: str, target: Any, platform: Any = _HOST, *, takes_config: bool = False) -> None:
    """Makes a target reachable by `ops.custom_call`, in place of any earlier one of that name.

    `target` is a Python callable over NumPy arrays, or the address of (or a ctypes pointer to)
    `int f(const void *const *operands, void *const *results)`, where non-zero fails the run.
    Targets registered for "cpu" also serve other platforms, through the host.
    With `takes_config`, a callable also gets the instruction's `backend_config` by keyword.
    """
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(f"a custom call's name is a non-empty string; got {name!r}")
    if isinstance(target, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        _c_objects.append(target)
        target = ctypes.cast(target, ctypes.c_void_p).value
    if callable(target):
        function, address = target, 0
    elif isinstance(target, int | np.integer) and not isinstance(target, bool) and 0 < int(target) < 1 << 64:
        function, address = None, int(target)
    else:
        raise InvalidArgumentError(
            f"the target of {name!r} must be a callable or a C function's address; got {target!r}"
        )
    key = (name, _platform_name(platform))
    slot = _targets[key].address_slot if key in _targets else np.zeros(1, np.uintp)
    _targets[key] = CustomCallTarget(name, function, address, takes_config, False, slot)
    slot[0] = address


def register_host_call(name: str, meaning: Callable[[RunEnvironment, Instruction, Sequence[Any]], Any]) -> None:
    """A target of xlacore's own, which is trusted as an op's meaning is: nothing is copied or checked for it."""
    _targets[name, _HOST] = CustomCallTarget(name, meaning, 0, False, True, np.zeros(1, np.uintp))


def unregister_custom_call(name: str, platform: Any = _HOST) -> None:
    """Forgets a target, if there is one. Programs that call it fail from then on."""
    if target := _targets.pop((name, _platform_name(platform)), None):
        target.address_slot[0] = 0


def find_custom_call(name: str, platform: str) -> CustomCallTarget:
    target = _targets.get((name, platform)) or _targets.get((name, _HOST))
    if target is None:
        raise UnimplementedError(
            f"custom-call: no target named {name!r} is registered for the {platform} platform; see register_custom_call"
        )
    return target


def is_python_target(name: str) -> bool:
    return (name, _HOST) in _targets and _targets[name, _HOST].function is not None


def custom_call_failure(instruction: Instruction) -> XlaError:
    """The error for a C target that returned non-zero."""
    return InternalError(f"custom-call: {instruction['target']!r} failed: it returned a non-zero status")


def _platform_name(platform: Any) -> str:
    return str(getattr(platform, "name", platform)).lower()


def _addresses(arrays: Sequence[NDArray[Any]]) -> Any:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
