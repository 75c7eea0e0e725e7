"""The GEMM for Blackwell's tensor memory (sm_100a), plain and block-scaled. It has run only in the simulator."""
