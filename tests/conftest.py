import os

# Where JAX has a GPU, each process would take three quarters of it, and expected values would be rounded to TF32.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# No test, nor any process that one starts, uses the user's cache. Those of the cache itself name a folder.
os.environ["XLACORE_CACHE_DIR"] = ""
# Tests patch the compiler and time it, so each new computation is compiled afresh.
os.environ["XLACORE_COLD_COMPILES"] = "1"
