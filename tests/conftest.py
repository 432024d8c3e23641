import os

# Where JAX has a GPU, each process would take three quarters of it, and expected values would be rounded to TF32.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
