"""The stated limits on programs. Each is far above real use, and is checked before the work that it bounds."""

MAX_RANK = 32
MAX_TUPLE_NESTING = 64
MAX_TUPLE_NODES = 1_000_000  # Arrays and tuples at any depth of one shape.
MAX_COMPUTATION_NESTING = 64
MAX_INSTRUCTIONS = 2_000_000  # Also after calls are inlined.
MAX_ARRAY_BYTES = 1 << 60
# What one feed or channel holds before its producer has to wait.
MAX_QUEUED_BYTES = 128 << 20
MAX_QUEUED_VALUES = 16_384
