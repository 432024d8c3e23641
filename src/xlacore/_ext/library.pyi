CALL_WORDS: int
CALLER_ADDRESS: int
BATCH_CALLER_ADDRESS: int

def find_thread_setting(path: bytes) -> None: ...
