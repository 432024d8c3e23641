"""Compiled mechanism: memory, copies, handle maps, the thread pool and the call path."""
