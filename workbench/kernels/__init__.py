"""The kernels: CUDA sources beside the Python that configures and calls them. `include/` has the device headers."""

import importlib
from typing import TYPE_CHECKING

from workbench.kernels.attend.choice import ATTENTION_STEPS
from workbench.kernels.attend.config import AttentionConfig
from workbench.kernels.attend.forward import plan_attention
from workbench.kernels.attend.mla import plan_mla_decode
from workbench.kernels.build import INCLUDE
from workbench.kernels.calls import attention, compress, gemm, linear, mla_decode, prune, quantize, transpose
from workbench.kernels.configs import ConfigError
from workbench.kernels.copies.transposition import plan_transpose
from workbench.kernels.gemv.plan import GemvConfig
from workbench.kernels.linears.call import plan_linear
from workbench.kernels.matmul.call import plan_gemm
from workbench.kernels.matmul.config import GemmConfig
from workbench.kernels.matmul.ladder import LADDER
from workbench.kernels.matmul.stamps import stamp_gemm
from workbench.kernels.quantized.checkpoints import open_checkpoint
from workbench.kernels.quantized.tensor import Quantized
from workbench.kernels.scaled.config import Fp4Config, Fp8Config
from workbench.kernels.schedule import Schedule
from workbench.kernels.sm120.config import Sm120Config
from workbench.kernels.sparse.call import SparsityError
from workbench.kernels.sparse.config import SparseConfig
from workbench.kernels.sparse.tensor import Sparse
from workbench.kernels.tiles import SharedTile

if TYPE_CHECKING:
    from workbench.kernels.sme import sme_gemm
else:

    def __getattr__(name: str) -> object:
        """Arm's kernels load on first use: they bring pandas, which no CUDA kernel needs."""
        if name not in ("sme", "sme_gemm"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        sme = importlib.import_module(f"{__name__}.sme")
        return sme if name == "sme" else sme.sme_gemm

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "ATTENTION_STEPS",
    "INCLUDE",
    "LADDER",
    "AttentionConfig",
    "ConfigError",
    "Fp4Config",
    "Fp8Config",
    "GemmConfig",
    "GemvConfig",
    "Quantized",
    "Schedule",
    "SharedTile",
    "Sm120Config",
    "Sparse",
    "SparseConfig",
    "SparsityError",
    "attention",
    "compress",
    "gemm",
    "linear",
    "mla_decode",
    "open_checkpoint",
    "plan_attention",
    "plan_gemm",
    "plan_linear",
    "plan_mla_decode",
    "plan_transpose",
    "prune",
    "quantize",
    "sme_gemm",
    "stamp_gemm",
    "transpose",
]
