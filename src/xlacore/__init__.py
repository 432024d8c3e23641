"""XLA's client, service and compiler as a small Python wheel."""
