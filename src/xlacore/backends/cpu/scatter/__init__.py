"""Scatters, in place and in index order."""
