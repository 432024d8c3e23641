"""The stated limits on programs. Each is far above real use, and is checked before the work that it bounds."""

import sys

from xlacore.errors import InvalidArgumentError

MAX_RANK = 32
MAX_TUPLE_NESTING = 64
MAX_TUPLE_NODES = 1_000_000  # Arrays and tuples at any depth of one shape.
MAX_REGION_NESTING = 256  # Of loops, branches and reducers; JAX stops near 160. Calls nest without limit.
MAX_INSTRUCTIONS = 2_000_000  # Also after calls are inlined.
MAX_ARRAY_BYTES = 1 << 60
# What one feed or channel holds before its producer has to wait.
MAX_QUEUED_BYTES = 128 << 20
MAX_QUEUED_VALUES = 16_384

# Passes recurse over regions. Python's default limit of frames holds this many levels, and each further one takes:
_DEFAULT_FRAMES, _ORDINARY_NESTING, _FRAMES_PER_REGION = 1000, 32, 12


def check_region_depth(depth: int) -> None:
    """Refuses regions that nest this deep, or else sees that Python's recursion limit has room for them."""
    if depth > MAX_REGION_NESTING:
        raise InvalidArgumentError(f"loops, branches and other regions nest at most {MAX_REGION_NESTING} deep")
    if depth > _ORDINARY_NESTING:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEFAULT_FRAMES + _FRAMES_PER_REGION * depth))


def check_tuple_depth(enclosing: int) -> None:
    """Refuses a tuple that lies inside this many others, if that is too deep."""
    if enclosing >= MAX_TUPLE_NESTING:
        raise InvalidArgumentError(f"tuples nest at most {MAX_TUPLE_NESTING} deep")
