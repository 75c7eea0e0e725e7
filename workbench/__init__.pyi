from . import (
    exercises as exercises,
    formats as formats,
    kernels as kernels,
    layout as layout,
    profiling as profiling,
    runtime as runtime,
    sim as sim,
    viz as viz,
)
from .frontends import simulate as simulate
from .frontends.programs import ProgramError as ProgramError, run_program as run_program
from .kernels import (
    Quantized as Quantized,
    Sparse as Sparse,
    compress as compress,
    open_checkpoint as open_checkpoint,
    prune as prune,
    quantize as quantize,
)
from .magics import load_ipython_extension as load_ipython_extension
from .runtime import (
    CompileError as CompileError,
    GpuError as GpuError,
    GradientError as GradientError,
    Kernel as Kernel,
    LaunchError as LaunchError,
    TensorMap as TensorMap,
    address as address,
    mark_unwritten as mark_unwritten,
    unwritten as unwritten,
    chip as chip,
    to_device as to_device,
    to_host as to_host,
    watch as watch,
)
from .sim import KernelFault as KernelFault, Multicast as Multicast
