"""Which pointers a kernel may write through: a miss hides a wrong gradient, and an excess stops a right backward."""

import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.runtime.launch.written import written_parameters


def written(kernel):
    return written_parameters(kernel.ptx, kernel.binary.entry)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[threadIdx.x] = b[c[0]];", "a"),
        ("atomicAdd(b + a[0], c[0]);", "b"),
        ("a[0] = atomicCAS(c, 0, 1);", "ac"),
        ("(threadIdx.x ? a : c)[0] = b[0];", "ac"),
        ("a[0] = b ? b[0] : (size_t(c) % 16 == 0);", "a"),
        ("for (int *to = c, *from = a; *from; ) *to++ = *from++;", "c"),
        ("*(int**)a = b;", "ab"),
        ("hidden(b + a[0]);", "b"),
        ('asm volatile("prefetch.global.L2 [%0];" :: "l"(a)); __stcs(c, __ldg(b));', "c"),
        ("*const_cast<int*>(c) = 1;", "c"),
        (
            'asm volatile("{ .reg .b64 p; .reg .b32 x; mov.b64 p, %0; ld.volatile.b32 x, [p]; }" :: "l"(a));'
            'asm volatile("{ .reg .b64 p; mov.b64 p, %0; st.b32 [p], 1; }" :: "l"(b));',
            "b",
        ),
    ],
)
def test_pointers(body, expected):
    source = "__device__ __noinline__ void hidden(int* p) { *p = 1; }\n"
    source += f"__global__ void k(int* a, int* b, int* c) {{ {body} }}"
    assert written(wb.Kernel(source, "k")) == [name in expected for name in "abc"]


def test_tensor_maps_and_asynchronous_copies():
    a = np.zeros((128, 128), np.float16)
    assert written(kernels.plan_transpose(a).steps[0].kernel)[:2] == [False, True]
    assert written(kernels.plan_gemm(a, a, config=kernels.GemmConfig("mma")).kernel)[:3] == [False, False, True]
