"""Kernels that reorder data or slide over it: scatters, windows, scans and sorts."""
