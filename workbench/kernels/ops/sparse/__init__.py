"""2:4 sparsity: `wb.prune`, `wb.compress`, and the kernels behind `kernels.linear` for a sparse `w`."""
