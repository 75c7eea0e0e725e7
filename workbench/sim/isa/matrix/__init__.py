"""Tensor-core instructions, and the moves that feed them."""
