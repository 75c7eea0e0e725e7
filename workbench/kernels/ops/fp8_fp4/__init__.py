"""Hopper's kernels for scaled formats, behind `kernels.linear`: FP8 by FP8, and bf16 by 4-bit weights."""
