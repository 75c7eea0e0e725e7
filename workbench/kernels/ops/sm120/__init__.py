"""Narrow and block-scaled products on SM120 (RTX 50 and RTX PRO Blackwell), through `kernels.linear`."""
