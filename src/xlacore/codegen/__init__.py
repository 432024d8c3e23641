"""Code generation that every native backend shares."""
