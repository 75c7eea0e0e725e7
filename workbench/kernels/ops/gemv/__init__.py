"""A matrix times one vector, through `kernels.linear`, on any card."""
