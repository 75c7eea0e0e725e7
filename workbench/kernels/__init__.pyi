# The API, which docs/reference.md lists.
from .build import INCLUDE as INCLUDE
from .calls import (
    attention as attention,
    compress as compress,
    gemm as gemm,
    linear as linear,
    mla_decode as mla_decode,
    prune as prune,
    quantize as quantize,
    transpose as transpose,
)
from .common.configs import ConfigError as ConfigError
from .common.schedule import Schedule as Schedule
from .common.tiles import SharedTile as SharedTile
from .ops.attention.choice import ATTENTION_STEPS as ATTENTION_STEPS
from .ops.attention.config import AttentionConfig as AttentionConfig
from .ops.attention.forward import plan_attention as plan_attention
from .ops.attention.mla import plan_mla_decode as plan_mla_decode
from .ops.fp8_fp4.config import Fp4Config as Fp4Config, Fp8Config as Fp8Config
from .ops.gemm.call import plan_gemm as plan_gemm
from .ops.gemm.config import GemmConfig as GemmConfig
from .ops.gemm.ladder import LADDER as LADDER
from .ops.gemm.stamps import stamp_gemm as stamp_gemm
from .ops.gemv.plan import GemvConfig as GemvConfig
from .ops.linear.call import plan_linear as plan_linear
from .ops.quantize.checkpoints import open_checkpoint as open_checkpoint
from .ops.quantize.tensor import Quantized as Quantized
from .ops.sm100.config import Sm100Config as Sm100Config
from .ops.sm120.config import Sm120Config as Sm120Config
from .ops.sme import sme_gemm as sme_gemm
from .ops.sparse.call import SparsityError as SparsityError
from .ops.sparse.config import SparseConfig as SparseConfig
from .ops.sparse.tensor import Sparse as Sparse
from .ops.transpose.call import plan_transpose as plan_transpose

# For the lessons, which docs/writing-lessons.md lists.
from .build import source_file as source_file
from .ops import sme as sme
from .teaching import (
    banks as banks,
    fp8_sums as fp8_sums,
    hopper as hopper,
    host_loops as host_loops,
    ordering as ordering,
    probes as probes,
    sm120_probes as sm120_probes,
    sparse_probe as sparse_probe,
    tensor_memory as tensor_memory,
)
