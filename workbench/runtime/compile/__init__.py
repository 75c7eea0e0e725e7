"""From source text to PTX and machine code: reading C, NVRTC, its log, and the cache."""
