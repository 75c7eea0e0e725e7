"""The bounds that no address shows: of a local array, of the stack, and of a part of the dynamic shared array."""

import warnings

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import places
from workbench import sim
from workbench.runtime.compile import diagnostics

LOCALS = """
struct Span { int* at; int n; };
__device__ __noinline__ void fill(int* to, int n, int value) {
    for (int i = 0; i < n; ++i) to[i] = value + i;
}
__device__ __noinline__ void fill(const Span& span, int value) { fill(span.at, span.n, value); }
__device__ __noinline__ int total(const int* first, const int* last) {
    int sum = 0;
    while (last != first) sum += *--last;
    return sum;
}
__global__ void own(int* out, int direct, int in_struct, int back) {
    int a[200], b[200], c[200];
    fill(a, 200, 1), fill(c, 200, 1), fill(b, direct, 2), fill(Span{b, in_struct}, 3);
    out[threadIdx.x] = total(a, a + 200) + total(b - back, b + 200) + total(c, c + 200);
}"""


def with_locals(*counts, options=(), place=np.asarray):
    wb.Kernel(LOCALS, "own", options=options)(1, 2, (out := place(np.zeros(2, np.int32)), *counts))
    return wb.to_host(out)[1]


@pytest.mark.parametrize("place", places)
def test_pointers_to_local_arrays_go_into_functions(place):
    assert with_locals(200, 200, 0, place=place) == 3 * 19900 + 5 * 200


@pytest.mark.parametrize("options", [(), ("-G",)])
@pytest.mark.parametrize(("counts", "byte"), [((201, 200, 0), 800), ((200, 201, 0), 800), ((200, 200, 1), -4)])
def test_a_function_overruns_its_callers_array(counts, byte, options):
    with pytest.raises(wb.KernelFault, match=f"byte {byte} of an array of 800 bytes") as caught:
        with_locals(*counts, options=options)
    assert caught.value.kind == "out-of-bounds"


RECURSION = """
__device__ __noinline__ int down(int n, volatile int* above) {
    volatile int own[WORDS];
    own[n % WORDS] = n;
    return n ? down(n - 1, own) + own[n % WORDS] : 0;
}
__global__ void deep(int* out, int n) { *out = down(n, out); }"""


def recurse(depth, words=40, place=np.asarray, **options):
    wb.Kernel(RECURSION, "deep", defines={"WORDS": words})(
        1, 1, (out := place(np.zeros(1, np.int32)), depth), **options
    )
    return wb.to_host(out)[0]


@pytest.mark.parametrize("place", places)
def test_a_recursion_that_fits_the_stack(place):
    assert recurse(4, place=place) == 10


@pytest.mark.parametrize("options", [(), ("-G",)])
def test_calls_that_ptxas_can_add_up_may_take_more_than_the_default_stack(options):
    source = RECURSION.replace("n ? down(n - 1, own) + own[n % WORDS] : 0", "own[n]")
    wb.Kernel(source, "deep", defines={"WORDS": 900}, options=options)(1, 1, (out := np.zeros(1, np.int32), 5))
    assert out[0] == 5


def test_a_recursion_overflows_the_stack():
    with pytest.raises(wb.KernelFault, match="overflows its stack of 1,024 bytes") as caught:
        recurse(20)
    assert caught.value.kind == "limit" and recurse(20, stack=8192) == 210


def test_frames_are_read_from_a_log_that_does_not_mention_the_recursion():
    log = (
        "Compiling entry function 'deep' for 'sm_90a'\nFunction properties for deep\n  8 bytes stack frame\n"
        "Used 24 registers, {} bytes cumulative stack size\nFunction properties for down\n  16 bytes stack frame\n"
    )
    assert diagnostics.unbounded_frames(log.format(8), "deep") == {"deep": 8, "down": 16}
    assert not diagnostics.unbounded_frames(log.format(24), "deep")


CARVED = """__global__ void carved(float* out, int n) {{
    extern __shared__ float s[];
    float *a = s, *b = s + n;
    int t = threadIdx.x;
    {}
    __syncthreads();
    {}
    __syncthreads();
    out[t] = {};
}}"""
#: With 32 floats for `a` each is right. With 31 its parts overlap.
PARTS = {
    "the second over the first": ("a[t] = 1;", "b[t] = 2;", "a[t ^ 1] + b[t]"),
    "the first over the second": (
        "b[t] = 2;",
        "for (int i = t; i < 32; i += blockDim.x) a[i] = 1;",
        "a[t] + b[31 - t]",
    ),
}
ONE_ARRAY = {
    "a shift": ("s[t] = 3; __syncthreads(); float x = s[t];", "s[t + 1] = x;", "s[t]"),
    "zeros, then data": ("s[t] = s[t + 32] = 0;", "s[t + 1] = 3;", "s[t + 1] + s[t + 32] * 0"),
    "data, then a tail": ("s[t] = 3;", "s[t + 24] = 3;", "s[t + 16]"),
    "a second use": ("s[t] = 1;", "s[t + 24] = 3;", "s[t + 24]"),
}


def carved(lines, n=32, place=np.asarray):
    out = place(np.zeros(32, np.float32))
    wb.Kernel(CARVED.format(*lines), "carved")(1, 32, (out, n), shared_mem=256)
    return wb.to_host(out)


@pytest.mark.parametrize("place", places)
@pytest.mark.parametrize("name", PARTS | ONE_ARRAY)
def test_right_uses_of_the_dynamic_array(name, place):
    with warnings.catch_warnings(action="error", category=sim.KernelWarning):
        assert (carved((PARTS | ONE_ARRAY)[name], place=place) == 3).all()


@pytest.mark.parametrize("name", PARTS)
def test_parts_that_overlap_are_a_warning(name):
    with pytest.warns(sim.KernelWarning, match="Line 7: this store overwrites the 4 bytes from byte 124 .* line 5 "):
        assert (carved(PARTS[name], 31) != 3).any()
