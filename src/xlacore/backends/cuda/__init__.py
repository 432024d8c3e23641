"""The cuda platform.

`compiler` and what it imports need no GPU: `passes` and `serial` prepare a program, `kernels` generates its code,
and `planning` makes its `plan`. Only `runtime` touches the driver.
"""
