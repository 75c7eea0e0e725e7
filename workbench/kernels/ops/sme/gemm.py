"""`sme_gemm`: checks the operands, picks the function, and makes room for the packed panels."""

from dataclasses import dataclass

import numpy as np

from workbench.kernels.ops.sme.binary import call, host_array, library
from workbench.runtime import LaunchError, arm
from workbench.runtime.arrays.types import Array
from workbench.runtime.parameters import Argument

KERNELS = {"neon": "", "sve": "sve", "one-tile": "sme", "2x2": "sme", "sme2": "sme2"}
"""Each float32 kernel, and the feature that it needs. The narrower types have "2x2" alone."""
_SUFFIXES = {"float32": "", "bfloat16": "_bf16", "float16": "_f16", "int8": "_int8"}


@dataclass(frozen=True, eq=False)
class GemmPlan:
    """One product, ready to run, count or step. Each of them leaves the result in `c`."""

    name: str
    args: tuple[Argument, ...]
    svl: int | None
    cpu: str | None
    vl: int | None
    flops: int

    @property
    def c(self) -> np.ndarray:
        return np.asarray(self.args[2])

    @property
    def function(self) -> arm.Function:
        return library()[self.name]

    @property
    def options(self) -> arm.Options:
        return {"flops": self.flops, "svl": self.svl, "cpu": self.cpu, "vl": self.vl}

    def run(self) -> np.ndarray:
        call(self.name, self.args, **self.options)
        return self.c

    def count(self) -> arm.Counts:
        return self.function.count(*self.args, **self.options)

    def steps(self, first: int = 0, limit: int = 256) -> arm.Steps:
        return self.function.steps(*self.args, first=first, limit=limit, **self.options)


def sme_gemm(
    a: Array,
    b: Array,
    svl: int | None = None,
    kernel: str | None = None,
    cpu: str | None = None,
    vl: int | None = None,
) -> np.ndarray:
    """`a @ b` on Arm's matrix unit: float32 from float32, bfloat16 or float16, and int32 from int8. Any strides.

    It runs on this processor if that has SME, and otherwise in QEMU. `svl` is the streaming vector length in bits:
    512, or this processor's. `kernel` is one of `KERNELS`; without it the binary takes the best that HWCAP offers.
    `cpu` and `vl` choose another processor, as for `arm.machine`.
    """
    return plan_gemm(a, b, svl, kernel, cpu, vl).run()


def plan_gemm(
    a: Array,
    b: Array,
    svl: int | None = None,
    kernel: str | None = None,
    cpu: str | None = None,
    vl: int | None = None,
) -> GemmPlan:
    """What `sme_gemm` would run."""
    a, b = host_array(a, "a", 2), host_array(b, "b", 2)
    if a.dtype != b.dtype or a.dtype.name not in _SUFFIXES:
        raise LaunchError(
            f"Both operands must have one type, of {', '.join(_SUFFIXES)}; these are {a.dtype} and {b.dtype}. "
            "Convert them with .astype(np.float32)."
        )
    if a.shape[1] != b.shape[0]:
        raise LaunchError(f"Cannot multiply {a.shape} by {b.shape}: the inner sizes differ.")
    suffix = _SUFFIXES[a.dtype.name]
    offered = ["2x2"] if suffix else list(KERNELS)
    if kernel not in (None, *offered):
        raise LaunchError(f"For {a.dtype}, `kernel` is {', '.join(map(repr, offered))} or None, not {kernel!r}.")
    machine = arm.machine(svl, cpu, vl)
    if kernel and KERNELS[kernel] not in ("", *machine.features):
        raise LaunchError(f"The {kernel} kernel needs {KERNELS[kernel].upper()}, and would run on {machine.where}.")

    (m, k), n = a.shape, b.shape[1]
    args: tuple[Argument, ...] = (a, b, np.empty((m, n), np.int32 if a.dtype == np.int8 else np.float32), m, n, k)
    if kernel not in ("neon", "sve"):
        # A panel is at most two vectors of words wide. Without SME, the room holds 16-bit operands once widened.
        width, words = (machine.svl // 16, -(-k * a.itemsize // 4)) if machine.svl else (1, k * (a.itemsize == 2))
        args += tuple(np.empty(-(-size // width) * width * words, np.float32) for size in (m, n))
    name = "gemm" + (f"_{kernel.replace('-', '_')}" if kernel else "") + suffix
    return GemmPlan(name, args, svl, cpu, vl, 2 * m * n * k)
