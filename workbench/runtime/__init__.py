"""Compile, cache and launch kernels: NVRTC and the CUDA driver, or the simulator when the arrays are on the host."""

from workbench.runtime.arrays import ArrayInfo, address, describe, geometry
from workbench.runtime.arrays import as_dtype as as_dtype
from workbench.runtime.arrays import common_device as common_device
from workbench.runtime.arrays.devices import chip, to_device, to_host
from workbench.runtime.arrays.devices import gpu_for as gpu_for
from workbench.runtime.arrays.marks import mark_unwritten, unwritten
from workbench.runtime.chips import H100 as H100
from workbench.runtime.chips import Chip
from workbench.runtime.chips import shared_limit as shared_limit
from workbench.runtime.compile.diagnostics import Resources
from workbench.runtime.driver import gpus
from workbench.runtime.errors import (
    CompileError,
    GpuError,
    GradientError,
    LaunchError,
    PerformanceWarning,
    TensorMapError,
    ToolMissing,
)
from workbench.runtime.launch.kernel import Kernel, Launch
from workbench.runtime.launch.run import Run, watch
from workbench.runtime.launch.tensormap import TensorMap

# The API. The names imported `as` themselves are for the lessons and the other packages.
__all__ = [
    "ArrayInfo",
    "Chip",
    "CompileError",
    "GpuError",
    "GradientError",
    "Kernel",
    "Launch",
    "LaunchError",
    "PerformanceWarning",
    "Resources",
    "Run",
    "TensorMap",
    "TensorMapError",
    "ToolMissing",
    "address",
    "chip",
    "describe",
    "geometry",
    "gpus",
    "mark_unwritten",
    "to_device",
    "to_host",
    "unwritten",
    "watch",
]
