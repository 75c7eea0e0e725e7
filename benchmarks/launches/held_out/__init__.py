"""The kernels of the blind test. They follow common styles of CUDA and Triton, bounds checks and all."""
