"""An array whose elements its pointer would misread is refused before the launch."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import kernels

POINTERS = {
    "const float* __restrict__": ("float32 uint8 complex64", "float64 int32 uint32 float16 int8"),
    "volatile int*": ("int32 uint32 int8 bfloat16", "int64 int16 float32 float64"),
    "unsigned*": ("int32 float32 float16 uint16 float8_e5m2", "int64 float64"),
    "size_t*": ("int64 float64", "int32"),
    "double*": ("float64", "float32 int64"),
    "bool*": ("bool int8", "int64 float32"),
    "half*": ("float16 uint16", "bfloat16 float32 float64"),
    "__nv_bfloat162*": ("bfloat16 uint32", "float16 float32"),
    "wb::e4m3*": ("float8_e4m3fn uint8", "float8_e5m2 float32"),
    "float4*": ("float32 bfloat16", "float64"),
    "float2*": ("float32 complex64", "float64 int32"),
    "Row*": ("float32", "float64"),
    "Alias<T>*": ("int16", "int64 float32"),
    "void*": ("float64 int8", ""),
    "char*": ("float64", ""),
    "Pair<int, float>*": ("float64", ""),
}
SOURCE = f"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include "types.cuh"
typedef float Row[8];
template <class X> using Alias = X;
template <class A, class B> struct Pair {{ A a; B b; }};
extern "C" __global__ void take({", ".join(POINTERS)}) {{}}
template <class X> __global__ void generic(int, X* x) {{}}
"""


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.gpu("sm_80"))], ids=["sim", "gpu"])
def zeros(request):
    def make(dtype):
        array = np.zeros(8, getattr(ml_dtypes, dtype, dtype))
        return wb.to_device(array) if request.param else array

    return make


@pytest.mark.parametrize(("position", "pointer"), list(enumerate(POINTERS)), ids=POINTERS)
def test_what_each_pointer_takes(zeros, position, pointer):
    kernel = wb.Kernel(SOURCE, "take", defines={"T": "short"}, include_dirs=[kernels.INCLUDE])

    def launch(dtype):
        return kernel(1, 1, [zeros(dtype) if index == position else None for index in range(len(POINTERS))])

    taken, refused = map(str.split, POINTERS[pointer])
    for dtype in taken:
        launch(dtype)
    for dtype in refused:
        with pytest.raises(
            wb.LaunchError, match=rf"args\[{position}\] is declared `.*`, but the array holds {dtype}\."
        ):
            launch(dtype)


def test_a_template_follows_its_instance_and_a_view_is_taken_as_meant():
    kernel = wb.Kernel(SOURCE, "generic<float>", defines={"T": "short"}, include_dirs=[kernels.INCLUDE])
    with pytest.raises(wb.LaunchError, match=r"`float\*`, but the array holds float64. Convert it to float32"):
        kernel.prepare(1, 1, (0, np.arange(8.0)))
    assert kernel(1, 1, (0, np.arange(8.0).view(np.float32))).simulated
    assert "__wb_signature" not in kernel.ptx
