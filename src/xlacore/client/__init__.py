"""The interface that users call."""
