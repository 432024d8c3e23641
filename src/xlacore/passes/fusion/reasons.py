"""Why a value was not fused, in the words that `xlacore show --stage schedule` prints."""

from __future__ import annotations

import enum


class Stored(enum.Enum):
    """Why it is stored, rather than computed where it is read."""

    RESULT = "it is a result of the program, or of a loop's step or a branch"
    NEEDED_WHOLE = "it is read outside any kernel"
    UPDATED = "an update overwrites it in place"
    FEEDS_UPDATE = "an update needs it, and may overwrite what it is computed from"
    WHOLE_ARRAY_OP = "it cannot be computed one element at a time"
    NO_EPILOGUE = "what reads it is not one elementwise pass, which could be its epilogue"
    DISABLED = "fusion is disabled"
    TOO_DEEP = "the expression that reads it is too deep already"
    TOO_LARGE = "the expression that reads it is too large already"
    TOO_MANY_DIVISIONS = "so many reshapes follow that finding an element would cost more than storing it"
    READS_BEFORE_UPDATE = "it is a small part of an array that is then overwritten in place"
    TRANSPOSED_BY_HERO = "the product before it transposes it for nothing"
    READ_BY_HERO = "a product or a window reads each element many times"
    BROADCAST = "each element is read many times"
    TOO_MANY_COPIES = "it is read in too many places to compile a copy for each"
    EXPENSIVE = "it is read more than once, and costs more to compute again than to load"


class Apart(enum.Enum):
    """Why a kernel of loops that reads it is another kernel."""

    NEEDED_EARLIER = "something else needs its kernel to end first"
    TOO_LARGE = "one kernel would be too large"
    READ_ELSEWHERE = "the reader needs other rows than its own"
    ROWS_TOO_LONG = "one row of their stages would not fit the cache"
    TOO_FEW_ROWS = "there are too few rows to share among threads"
    HALO_TOO_WIDE = "the reader needs so much beyond a tile that computing that again would cost more"
