"""The kernels. `ops/` has the library's, `teaching/` the lessons' probes, and `include/` the shared device headers.

`__init__.pyi` lists the names, and `__all__` those of the API. Each loads its module on first use.
"""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)

# fmt: off
__all__ = [
    "ATTENTION_STEPS", "INCLUDE", "LADDER", "AttentionConfig", "ConfigError", "Fp4Config", "Fp8Config", "GemmConfig",
    "GemvConfig", "Quantized", "Schedule", "SharedTile", "Sm100Config", "Sm120Config", "Sparse", "SparseConfig",
    "SparsityError",
    "attention", "compress", "gemm", "linear", "mla_decode", "open_checkpoint", "plan_attention", "plan_gemm",
    "plan_linear", "plan_mla_decode", "plan_transpose", "prune", "quantize", "sme_gemm", "stamp_gemm", "transpose",
]
