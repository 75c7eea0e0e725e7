"""Quantised tensors: making them, on the host or a GPU, and bringing them in from checkpoints and torch."""
