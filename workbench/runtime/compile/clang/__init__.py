"""CUDA C++ to PTX with the clang in the `ziglang` package, for machines without NVRTC. It makes no machine code."""
