"""`kernels.linear`: checks its operands, and hands them to the family of kernels that multiplies their formats."""
