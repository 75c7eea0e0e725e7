"""Blackwell's tensor memory, and the tensor cores that work in it."""
