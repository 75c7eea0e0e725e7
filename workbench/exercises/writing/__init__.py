"""The kernels that the reader writes. Each folder has some, with their sources, and `parts/` has what they share."""
