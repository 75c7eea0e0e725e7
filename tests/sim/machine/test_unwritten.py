"""Global memory that nothing has written, and memory that has been freed."""

import gc
import warnings

import numpy as np
import pytest
import torch

import workbench as wb
from tests.sim import twins
from workbench import sim
from workbench.runtime.arrays.marks import warn_if_unwritten
from workbench.sim.machine.memory.allocations import DEVICE

SOURCE = """
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
extern "C" __global__ void fill(float* x, int n) { EACH x[i] = i; }
extern "C" __global__ void copy(float* y, const float* x, int n) { EACH y[i] = x[i]; }
extern "C" __global__ void twice(float* y, const float* x, int n) { EACH y[i] = 2 * x[i]; }
extern "C" __global__ void total(float* sum, const float* x, int n) { EACH atomicAdd(sum, x[i]); }
extern "C" __global__ void serial(float* y, const float* x, int n) {
    float sum = 0;
    for (int i = 0; i < n; ++i) y[i] = sum += x[i];
}
extern "C" __global__ void bytes(unsigned char* y, const unsigned char* x, int n) { EACH y[i] = x[i] / 3; }
extern "C" __global__ void follow(float* y, float* const* table) { *y = **table; }
"""
KERNELS = {name: wb.Kernel(SOURCE, name) for name in ("fill", "copy", "twice", "total", "serial", "bytes", "follow")}


def run(name, *args, threads=64, **options):
    KERNELS[name](1, threads, args, **options)


def empty(n, dtype=np.float32):
    return wb.mark_unwritten(np.zeros(n, dtype))


def fault_of(*args, **options):
    with pytest.raises(wb.KernelFault) as caught:
        run(*args, **options)
    return caught.value


@pytest.mark.parametrize("make", [np.zeros, torch.zeros])
def test_marks_last_across_launches_and_move_with_copies(make):
    x, y, z = (wb.mark_unwritten(make(64, dtype=np.float32 if make is np.zeros else torch.float32)) for _ in "xyz")
    run("fill", x, 40)
    run("copy", y[1:], x, 63)
    assert wb.unwritten(y).tolist() == [True] + [False] * 40 + [True] * 23
    run("twice", z, y[1:], 40)
    fault = fault_of("twice", z, y[1:], 41)
    assert (fault.kind, fault.thread) == ("uninitialized", (40, 0, 0))
    assert "byte 160 of args[1]" in fault.summary and "If these bytes are padding" in fault.cure
    run("twice", z, y[1:], 41, allow=f"uninitialized:{fault.line}")
    assert z[39] == 78


def test_a_copy_into_an_array_that_is_not_followed_is_a_result():
    assert fault_of("copy", np.zeros(4, np.float32), empty(4), 4).kind == "uninitialized"


def test_an_atomic_needs_a_first_value():
    assert "an atomic operation" in fault_of("total", empty(1), np.ones(8, np.float32), 8).summary


def test_a_hot_loop_marks_what_it_writes_and_stops_at_what_nothing_wrote():
    x, y = empty(5000), empty(5000)
    x[:4000] = 1
    run("serial", y, x, 4000, threads=1)
    assert np.count_nonzero(wb.unwritten(y)) == 1000
    assert fault_of("serial", y, x, 4100, threads=1).kind == "uninitialized"


def test_a_launch_without_checks_still_writes():
    run("fill", x := empty(64), 32, checks=False)
    assert np.count_nonzero(wb.unwritten(x)) == 32


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "i4", "f4", "f8"])
def test_what_python_writes_is_never_unwritten(dtype):
    random = np.random.default_rng(0)
    for _ in range(50):
        x = empty(999, dtype)
        assert wb.unwritten(x).all()
        chosen = slice(random.integers(9), random.integers(500, 999), random.integers(1, 20))
        values = random.integers(256, size=x[chosen].nbytes, dtype=np.uint8).view(dtype)
        x[chosen] = random.choice([0, -1, np.nan if "f" in dtype else 1]).astype(dtype) if _ % 2 else values
        assert not wb.unwritten(x)[chosen].any()
        assert wb.unwritten(x)[990] or chosen.stop > 980 or dtype in ("u1", "i2")


def test_the_host_sets_and_copies_bytes():
    x, y, out = empty(64, np.uint8), empty(64, np.uint8), np.zeros(64, np.uint8)
    x[3:10] = 7
    sim.host.mark_written(x[3:10])
    sim.host.copy(y[21:41], x[:20])
    assert np.flatnonzero(~wb.unwritten(y)).tolist() == list(range(24, 31))
    run("bytes", out, y[24:], 7)
    assert out[:7].tolist() == [2] * 7 and fault_of("bytes", out, y[24:], 8).kind == "uninitialized"
    sim.host.copy(y, out)
    assert not wb.unwritten(y).any()


def test_the_host_is_told_what_a_launch_left_unwritten():
    x = empty((8, 8))
    with warnings.catch_warnings(action="error"):
        warn_if_unwritten(x)  # no launch has had it
        run("fill", x, 60)
        warn_if_unwritten(x[:7])
    with pytest.warns(sim.KernelWarning, match=r"4 of the 64 elements of x, the first of them at \[7, 4\].* fill:"):
        warn_if_unwritten(x, "x")


def test_a_use_after_a_free_says_so():
    x, y = np.ones(4, np.float32), np.zeros(1, np.float32)
    table = np.array([sim.address(x, "the weights")], np.uint64)
    run("follow", y, table, threads=1)
    sim.host.free(x, "at line 9")
    assert sim.address(x) != table[0]
    fault = fault_of("follow", y, table, threads=1)
    assert fault.kind == "out-of-bounds" and "in the weights, which was freed at line 9" in fault.summary


def test_marks_die_with_their_array():
    allocation = DEVICE.find(x := empty(64))
    del x
    gc.collect(0)
    assert allocation.marks is None


ASK = "mbarrier_arrive_expect(bar, 1024);"
LOADS = {
    "cp.async": 'if (t < 64) PTX("cp.async.ca.shared.global [%0], [%1], 16; cp.async.wait_all;"'
    ' :: "r"(at(tile + 4 * t)), "l"(out + 4 * t)); // here\n __syncthreads();',
    "bulk": "u32 bar = new_barrier(barriers, 1); fence_proxy_async();"
    f"if (t == 0) {{ {ASK} bulk_load(tile, out, 1024, bar); }} // here\n mbarrier_wait(bar, 0);",
    "ld": "tile[t + 128] = out[t + 128]; // here\n",
}


@pytest.mark.parametrize("place", twins.places)
@pytest.mark.parametrize("load", LOADS)
def test_discarded_bytes_are_unwritten_on_every_path(load, place):
    body = f"""
    out[t] = out[t + 128] = t;
    __syncthreads();
    if (t == 0) PTX("discard.global.L2 [%0], 128;" :: "l"(out + RIGHT(0) BROKEN(128)));
    PLAIN("fence.proxy.async;");
    __syncthreads();
    {LOADS[load]}
    out[t + 512] = tile[t + 128] + 1;"""
    assert np.array_equal(twins.launch(body, place=place)[512:640], np.arange(128) + 1)
    if place is np.asarray:
        twins.check(body, "uninitialized", "byte 512 of args[0]")


@pytest.mark.parametrize("swizzle", [0, 128])
def test_marks_travel_through_tensor_maps(swizzle):
    source = twins.source("""
    u32 bar = new_barrier(barriers, 1);
    fence_proxy_async();
    if (t) return;
    mbarrier_arrive_expect(bar, 2048);
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global." TX "[%0], [%1, {0, 0}], [%2];"
        :: "r"(at(tile)), "l"(&map), "r"(bar));
    mbarrier_wait(bar, 0);
    PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 16}], [%1];" :: "l"(&map), "r"(at(tile)));
    if (in) PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 32}], [%1];"
        :: "l"(&map), "r"(at(tile)));
    PLAIN("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");""")
    kernel, x = wb.Kernel(source, "kernel", "sm_90a", include_dirs=[wb.kernels.INCLUDE]), empty((40, 24))
    x[:10, 2:] = 1
    kernel(1, 32, (None, None, wb.TensorMap(x, (16, 32), swizzle)))
    missing = wb.unwritten(x)
    assert np.array_equal(missing[16:32], missing[:16]) and np.count_nonzero(~missing) == 2 * 10 * 22
    x[:16] = 1
    with pytest.raises(wb.KernelFault, match="reaches a reduction"):
        kernel(1, 32, (None, x, wb.TensorMap(x, (16, 32), swizzle)))
