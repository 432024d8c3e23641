"""The program representation, and the meaning of each operation."""
