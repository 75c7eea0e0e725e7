"""The kernels whose times the model was built with."""
