"""From a kernel's source file and its constants to a compiled kernel."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from workbench.runtime import Kernel

INCLUDE = Path(__file__).parent / "include"
"""The folder of the device headers. Pass it in a kernel's `include_dirs`."""

C_TYPES = {
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "float",
    "int8": "i8",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}
"""The headers' name for each NumPy type."""

Constants = Mapping[str, int | str]
"""A `bool` or `int` becomes a constant, and a `str` the name of a type."""


def source_file(name: str) -> Path:
    """The path of one of the package's kernels or headers, from the end of it: "softmax.cuh", or "gemm/wgmma.cu"."""
    found = sorted(path.relative_to(INCLUDE.parent) for path in INCLUDE.parent.rglob("*.[ch]*") if path.match(name))
    if len(found) != 1:
        raise ValueError(f"{name!r} must name one kernel file, but names {', '.join(map(str, found)) or 'none'}.")
    return INCLUDE.parent / found[0]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def bits_type(dtype: np.dtype) -> str:
    """The unsigned C type of the same size, for kernels that only move elements."""
    if dtype.itemsize not in (1, 2, 4, 8):
        raise TypeError(f"Elements must have 1, 2, 4 or 8 bytes, but {dtype} has {dtype.itemsize}.")
    return f"u{8 * dtype.itemsize}"


def config_header(constants: Constants) -> str:
    """The text of `config.cuh`, through which a kernel learns its configuration."""
    lines = ["#pragma once", '#include "tile.cuh"', "using namespace wb;", ""]
    for name, value in constants.items():
        if isinstance(value, str):
            lines.append(f"using {name} = {value};")
        else:
            lines.append(f"constexpr {type(value).__name__} {name} = {str(value).lower()};")
    return "\n".join(lines) + "\n"


def build(
    source: Path,
    name: str,
    constants: Constants,
    arch: str,
    label: str,
    headers: Mapping[str, str] | None = None,
    wgmma_width: int | None = None,
) -> Kernel:
    """The kernel `name` of `source`, which includes `constants` as `config.cuh`. It is compiled once a process.

    A kernel whose wgmmas all have one N compiles a tenth sooner if `wgmma_width` says so.
    """
    texts = ("config.cuh", config_header(constants)), *(headers or {}).items()
    return _build(source, name, arch, label, texts, wgmma_width)


@functools.lru_cache(maxsize=1024)
def _build(
    source: Path, name: str, arch: str, label: str, headers: tuple[tuple[str, str], ...], width: int | None
) -> Kernel:
    options = [
        "--minimal",  # no textures, surfaces or device runtime
        "--diag-suppress=177,549",  # constants that a form leaves unused; accumulators that wgmma overwrites unread
    ]
    defines = {"WB_ONLY_WIDTH": ", ".join(map(str, [width, *range(width // 2, width // 2 + 8)]))} if width else {}
    return Kernel(
        source, name, arch, defines, include_dirs=[INCLUDE], headers=dict(headers), label=label, options=options
    )
