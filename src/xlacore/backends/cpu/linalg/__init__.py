"""Factorisations and solves, as kernels that call a few routines. See docs/factorisations.md."""
