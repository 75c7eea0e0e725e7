"""The dense bf16 and f16 matrix product, from CUDA cores to a persistent, warp-specialised Hopper kernel."""
