"""Kernels that slide a short window, one window to a lane. `passes.algorithms` has taken the long ones apart."""
