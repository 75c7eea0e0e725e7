"""Launches on a real GPU."""

import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.runtime.support import Exported
from workbench import runtime

pytestmark = pytest.mark.gpu

SOURCE = r"""
struct Pair { int add; float times; };
struct alignas(64) Map { char bytes[128]; };

extern "C" __global__ void affine(float* y, const float* x, int n, Pair pair) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] * pair.times + pair.add;
}
extern "C" __global__ void slow_fill(float* y, float value) {
  for (long long start = clock64(); clock64() - start < 20000000;) {}
  y[threadIdx.x] = value;
}
extern "C" __global__ void far_shared(int* out, int last) {
  extern __shared__ int words[];
  words[last - threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = words[last - 31 + threadIdx.x];
}
#if __CUDA_ARCH__ >= 900
extern "C" __global__ void ranks(int* out) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(out[blockIdx.x]));
}
// Copies the box at the origin to `out`, as it lies in shared memory.
extern "C" __global__ void first_box(const __grid_constant__ Map map, char* out, int bytes) {
  __shared__ alignas(1024) char tile[8192];
  __shared__ alignas(8) long long barrier;
  unsigned to = __cvta_generic_to_shared(tile), full = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(full) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(full), "r"(bytes) : "memory");
  asm volatile(LOAD ::"r"(to), "l"(&map), "r"(full) : "memory");
  asm volatile("{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }"
               ::"r"(full) : "memory");
  for (int i = 0; i < bytes; i++) out[i] = tile[i];
}
#endif
"""
PAIR = np.array((3, 2.0), [("add", "i4"), ("times", "f4")])[()]


def kernel(name, arch=None, rank=1):
    load = f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {{{','.join('0' * rank)}}}], [%2];"  # noqa: E501
    return wb.Kernel(SOURCE.replace("LOAD", f'"{load}"'), name, arch)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


plain_or_dlpack = pytest.mark.parametrize("wrap", [lambda array: array, Exported], ids=["plain", "dlpack"])


@plain_or_dlpack
@pytest.mark.parametrize("kind", ["torch", "cupy"])
@pytest.mark.parametrize("arch", [None, "sm_80"])
def test_each_kind_of_array_is_written_in_place(kind, wrap, arch):
    x, y = wb.to_device(np.arange(100, dtype=np.float32), np.zeros(100, np.float32), kind=kind)
    run = kernel("affine", arch)(4, 32, (wrap(y[1:]), wrap(x), 99, PAIR))
    assert run.where == wb.chip(x).where and not run.simulated
    np.testing.assert_array_equal(wb.to_host(y), [0, *(np.arange(99) * 2 + 3)])


@pytest.mark.parametrize("kind", ["torch", "cupy"])
@pytest.mark.parametrize("dtype", [np.int8, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float64])
def test_arrays_travel_with_their_type_and_order(kind, dtype):
    host = np.arange(12).astype(dtype).reshape(3, 4).T
    if kind == "cupy" and dtype is ml_dtypes.float8_e4m3fn:
        with pytest.raises(TypeError, match="CuPy has no type float8_e4m3fn"):
            wb.to_device(host, kind=kind)
        return
    moved = wb.to_device(host, kind=kind)
    info = runtime.describe(moved)
    assert (info.kind, info.dtype, info.strides) == (kind, dtype, (1, 4))
    assert wb.to_host(moved[1:, ::2]).tobytes() == host[1:, ::2].tobytes()
    assert type(info.empty((2, 2))) is type(moved)


def test_ptx_is_assembled_by_the_driver():
    x = wb.to_device(np.ones(32, np.float32))
    wb.Kernel.from_ptx(kernel("affine", "sm_80").ptx, "affine")(1, 32, (x, x, 32, PAIR))
    assert (wb.to_host(x) == 5).all()


@plain_or_dlpack
def test_the_launch_goes_to_torchs_current_stream(torch, wrap):
    y, fill = torch.zeros(32, device="cuda"), kernel("slow_fill")
    fill(1, 32, (y, 1.0)).wait()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        fill(1, 32, (wrap(y), 7.0))
        assert not side.query() and torch.cuda.default_stream().query()
        assert y.sum().item() == 7 * 32


@plain_or_dlpack
def test_the_launch_goes_to_cupys_current_stream(cupy, wrap):
    y, fill = cupy.zeros(32, np.float32), kernel("slow_fill")
    fill(1, 32, (y, 1.0)).wait()
    with cupy.cuda.Stream(non_blocking=True) as side:
        fill(1, 32, (wrap(y), 7.0))
        assert not side.done and cupy.cuda.Stream.null.done
        assert (y.get() == 7).all()


def test_two_libraries_on_two_streams_stay_in_order(torch, cupy):
    x, y = cupy.zeros(32, np.float32), torch.zeros(32, device="cuda")
    fill, affine = kernel("slow_fill"), kernel("affine")
    affine(1, 32, (y, x, 32, PAIR)).wait()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        fill(1, 32, (x, 7.0))
        affine(1, 32, (y, x, 32, PAIR))
        assert (wb.to_host(y) == 17).all()


@plain_or_dlpack
def test_a_graph_captures_even_a_kernels_first_launch(torch, wrap):
    x, graph = torch.zeros(32, device="cuda"), torch.cuda.CUDAGraph()
    fresh = wb.Kernel('extern "C" __global__ void bump(float* x) { x[threadIdx.x] += 1; }', "bump")
    with torch.cuda.graph(graph):
        fresh(1, 32, (wrap(x),))
    del fresh
    for _ in range(3):
        graph.replay()
    assert (x == 3).all()


def test_a_new_thread_needs_no_context_of_its_own():
    x = wb.to_device(np.ones(32, np.float32))
    thread = threading.Thread(target=kernel("affine"), args=(1, 32, (x, x, 32, PAIR)))
    thread.start()
    thread.join()
    assert (wb.to_host(x) == 5).all()


def test_all_of_shared_memory_is_usable():
    out = wb.to_device(np.zeros(32, np.int32))
    limit = wb.chip(out).shared_per_block
    assert limit == runtime.shared_limit(wb.chip(out).target)
    kernel("far_shared")(1, 32, (out, limit // 4 - 1), limit)
    np.testing.assert_array_equal(wb.to_host(out), np.arange(32)[::-1])


@pytest.mark.gpu("sm_90")
@pytest.mark.parametrize("size", [2, 8, 16])
def test_clusters_and_overlap(size):
    out, ranks = wb.to_device(np.zeros(32, np.int32)), kernel("ranks")
    ranks(32, 1, (out,), cluster=size, overlap=True)
    np.testing.assert_array_equal(wb.to_host(out), np.arange(32) % size)
    resident = ranks.resident_blocks(wb.chip(out), 1024, 90_000, size)
    assert resident % size == 0 and 0 < resident <= ranks.resident_blocks(wb.chip(out), 1024, 90_000)


@pytest.mark.gpu("sm_90")
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_tensor_maps_of_every_rank_follow_their_arrays(rank, dtype):
    shape, box = (3, 1, 4, 3, 32)[-rank:], (2, 1, 3, 4, 16)[-rank:]
    hosts = [np.random.default_rng(seed).integers(1, 255, shape).astype(dtype) for seed in (0, 1)]
    *moved, out = wb.to_device(*hosts, np.zeros(box, dtype))
    tensor_map = wb.TensorMap(moved[0], box)
    launch = kernel("first_box", rank=rank).prepare(1, 1, (tensor_map, out, tensor_map.box_bytes))
    for which in (0, 1, 0):
        launch(moved[which], out)
        padded = np.pad(hosts[which], [(0, 4)] * rank)
        np.testing.assert_array_equal(wb.to_host(out), padded[tuple(map(slice, box))])


@pytest.mark.gpu("sm_90")
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_swizzles_are_widths_in_bytes(swizzle):
    host = np.arange(8 * swizzle // 2, dtype=np.int16).reshape(8, -1)
    moved, out = wb.to_device(host, np.zeros(host.size, np.int16))
    kernel("first_box", rank=2)(1, 1, (wb.TensorMap(moved, host.shape, swizzle), out, host.nbytes))
    address = 2 * np.arange(host.size)
    np.testing.assert_array_equal(wb.to_host(out), (address ^ (address >> 7 & swizzle // 16 - 1) << 4) // 2)


def test_a_fault_says_to_restart():
    script = """
import numpy as np, workbench as wb
x = wb.to_device(np.zeros(1, np.float32), kind="cupy")
wild = wb.Kernel('extern "C" __global__ void wild(float* x, long long i) { x[i] = 1; }', "wild")
for action in (lambda: wild(1, 1, (x, 1 << 40)).wait(), lambda: wild(1, 1, (x, 0)), lambda: wb.to_host(x)):
    try:
        action()
    except wb.GpuError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count("restart the notebook's kernel") == 3, done.stdout + done.stderr


def test_a_warm_launch_takes_any_shape_and_still_refuses_what_a_first_one_does():
    torch = pytest.importorskip("torch")
    kernel = wb.Kernel('extern "C" __global__ void fill(float* x) { x[threadIdx.x] = 1; }', "fill")
    for shape in (32,), (8, 8), (32,):
        x = torch.zeros(shape, device="cuda")
        kernel(1, 32, (x,))
        assert x.sum() == 32
    with pytest.raises(wb.LaunchError, match="holds float64"):
        kernel(1, 32, (x.double(),))
    with pytest.raises(wb.LaunchError, match="resolve_neg"):
        kernel(1, 32, (x._neg_view(),))
    with pytest.raises(wb.GradientError):
        kernel(1, 32, (x.requires_grad_(),))
