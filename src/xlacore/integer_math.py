"""Integer arithmetic on counts and sizes."""


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def ceil_power_of_two(count: int) -> int:
    """The least power of two that is at least the count, which is positive."""
    return 1 << (count - 1).bit_length()


def floor_power_of_two(count: int) -> int:
    """The greatest power of two that is at most the count, which is positive."""
    return 1 << (count.bit_length() - 1)
