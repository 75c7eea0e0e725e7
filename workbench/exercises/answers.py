"""Answers in CUDA and C. A reader passes what a cell magic made; a stub or a solution is its text."""

import workbench as wb
from workbench import kernels
from workbench.exercises.checker import expect
from workbench.runtime import arm


def cuda_kernel(answer: wb.Kernel | str, name: str, arch: str | None = None) -> wb.Kernel:
    expect(isinstance(answer, wb.Kernel | str), f"Pass the kernel that the `%%cuda` cell made: `{name}`.")
    if isinstance(answer, str):
        return wb.Kernel(answer, name, arch, include_dirs=[kernels.INCLUDE], filename=f"{name}.cu")
    return answer


def arm_function(answer: arm.Function | str, name: str) -> arm.Function:
    expect(isinstance(answer, arm.Function | str), f"Pass the function `{name}` that the `%%sme` cell made.")
    return arm.Library(answer)[name] if isinstance(answer, str) else answer
