"""Platforms and their compilers."""
