"""Compile, cache and launch kernels: NVRTC and the CUDA driver, or the simulator when the arrays are on the host."""

from workbench.runtime.arrays import ArrayInfo, address, as_dtype, common_device, describe, geometry
from workbench.runtime.arrays.devices import chip, gpu_for, to_device, to_host
from workbench.runtime.chips import H100, Chip, shared_limit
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

__all__ = [
    "H100",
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
    "as_dtype",
    "chip",
    "common_device",
    "describe",
    "geometry",
    "gpu_for",
    "gpus",
    "shared_limit",
    "to_device",
    "to_host",
    "watch",
]
