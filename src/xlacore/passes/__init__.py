"""Rewrites from a program as written to the form that backends emit."""
