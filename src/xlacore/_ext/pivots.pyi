CALLER_ADDRESSES: dict[str, int]
