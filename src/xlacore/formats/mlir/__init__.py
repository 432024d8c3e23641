"""The syntax of MLIR text, without its meaning."""
