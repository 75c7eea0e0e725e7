"""Finds NVIDIA's compiler, headers and disassembler, in their wheels or in an installed toolkit."""

import contextlib
import ctypes
import functools
import importlib.util
import shutil
import sys
from pathlib import Path
from types import ModuleType

from workbench.runtime.errors import ToolMissing


def _missing(tool: str, package: str) -> ToolMissing:
    if sys.platform != "linux":
        return ToolMissing(f"This needs NVIDIA's {tool}, which the workbench can use only on Linux.")
    return ToolMissing(f"This needs NVIDIA's {tool}, which was not found. Install it with `pip install {package}`.")


@functools.cache
def nvrtc() -> ModuleType:
    """The module `cuda.bindings.nvrtc`, with its library loaded."""
    try:
        from cuda import bindings
        from cuda.bindings import nvrtc

        # The `cuda12` extra installs NVRTC 12 beside 13, whose code a CUDA 12 driver cannot load.
        # cuda.bindings would take the newer one, unless it finds the other loaded already.
        if bindings.__version__.startswith("12.") and (found := _in_wheels("cuda_nvrtc/lib/libnvrtc.so.12")):
            ctypes.CDLL(str(found[0]), ctypes.RTLD_GLOBAL)
        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise _missing("compiler, NVRTC", "cuda-bindings nvidia-cuda-nvrtc") from error
    return nvrtc


@functools.cache
def has_nvrtc() -> bool:
    with contextlib.suppress(ToolMissing):
        return bool(nvrtc())
    return False


def _in_wheels(name: str) -> list[Path]:
    return [path for folder in sys.path if (path := Path(folder, "nvidia", name)).exists()]


def nvrtc_version() -> tuple[int, int]:
    _, major, minor = nvrtc().nvrtcVersion()
    return major, minor


@functools.cache
def nvrtc_identity() -> list[int]:
    """Tells one build of NVRTC from another: its version alone leaves out the patch level."""
    version = nvrtc_version()
    from cuda import pathfinder

    library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    return [*version, Path(library).stat().st_size if library else 0]


@functools.cache
def header_dirs() -> tuple[Path, ...]:
    """The folders of the toolkit's, CCCL's and CUTLASS's headers, as far as they are installed."""
    major, _ = nvrtc_version()  # First, so that a machine without NVIDIA's packages is told what it lacks.
    from cuda import pathfinder

    found = [pathfinder.find_nvidia_header_directory(name) for name in ("cccl", "cudart")]
    folders = [Path(folder) for folder in found if folder]
    folders += [folder.parent for folder in folders if folder.name == "cccl"]  # CuTe writes <cccl/cuda/std/...>.
    if major == 12:
        folders[:0] = _in_wheels("cuda_runtime/include")  # CUDA 13's cuda_fp8.h needs a CUDA 13 compiler.
    cutlass = importlib.util.find_spec("cutlass_library")
    if cutlass and cutlass.origin:
        folders.append(Path(cutlass.origin).parent / "source" / "include")
    return tuple(dict.fromkeys(folders))


@functools.cache
def headers_identity() -> list[str]:
    """Changes when a library of headers is upgraded, which rewrites the header that states its version."""
    names = ("cuda/std/__cccl/version.h", "cuda_runtime_api.h", "cutlass/version.h")
    paths = [folder / name for folder in header_dirs() for name in names]
    return [f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths if path.exists()]


@functools.cache
def program(name: str) -> str:
    """The path of `nvdisasm`, `ptxas` or `nvcc`."""
    path = shutil.which(name)
    with contextlib.suppress(ImportError, AttributeError, ValueError):  # Older releases know fewer programs, or none.
        from cuda import pathfinder

        path = pathfinder.find_nvidia_binary_utility(name) or path
    if path is None:
        packages = {"nvdisasm": "nvidia-cuda-nvdisasm", "ptxas": "nvidia-cuda-nvcc"}
        raise _missing(name, packages.get(name, "'matrix-unit-workbench[nvcc]'"))
    return path


def has_program(name: str) -> bool:
    with contextlib.suppress(ToolMissing):
        return bool(program(name))
    return False
