"""Runs launch plans through pycuda. Importing this needs neither pycuda nor a GPU."""
