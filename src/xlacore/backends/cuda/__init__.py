"""The cuda platform.

`compiler` and what it imports need no GPU: `rewrites` and `serial` prepare a program, `kernels` generates its code,
and `planning` makes its `plan`. Only `runtime` touches the driver.
"""
