"""The stated limits on programs. Each is far above real use, and is checked before the work that it bounds."""

from xlacore.errors import InvalidArgumentError

MAX_RANK = 32
MAX_TUPLE_NESTING = 64
MAX_TUPLE_NODES = 1_000_000  # Arrays and tuples at any depth of one shape.
MAX_COMPUTATION_NESTING = 64
MAX_INSTRUCTIONS = 2_000_000  # Also after calls are inlined.
MAX_ARRAY_BYTES = 1 << 60
# What one feed or channel holds before its producer has to wait.
MAX_QUEUED_BYTES = 128 << 20
MAX_QUEUED_VALUES = 16_384


def check_tuple_depth(enclosing: int) -> None:
    """Refuses a tuple that lies inside this many others, if that is too deep."""
    if enclosing >= MAX_TUPLE_NESTING:
        raise InvalidArgumentError(f"tuples nest at most {MAX_TUPLE_NESTING} deep")
