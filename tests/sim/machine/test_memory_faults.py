"""Bounds, alignment, unwritten bytes and tensor maps."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import INPUT, check, clean

MMA = """PTX("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
    : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(top), "r"(bottom), "r"(top));"""


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        ("out[8 * t + RIGHT(7) BROKEN(8)] = 1;", "Thread 127 of block 0 writes 4 bytes at byte 4,096 of args[0]"),
        ("out[t] = in[t - RIGHT(0) BROKEN(1)];", "Thread 0 of block 0 reads 4 bytes at byte -4 of args[1]"),
        ("out[t] = *(RIGHT(in) BROKEN((float*)(u64)in[0]));", "null pointer"),
        (
            "((volatile float*)tile)[t * RIGHT(8) BROKEN(9)] = 1;",
            "byte 4,104 of tile (shared address 0x1408), which has 4,096",
        ),
        ("new_barrier(barriers, 1); ((volatile float*)tile)[t + RIGHT(896) BROKEN(897)] = 1;", "byte 4,096 of tile"),
        ("((volatile float*)tile)[t - RIGHT(0) BROKEN(1)] = 1;", "byte -4 of tile"),
        ("volatile float own[8]; own[t % RIGHT(8) BROKEN(64)] = 1;", "local memory"),
        ("atomicAdd(out + RIGHT(1023) BROKEN(1024), 1);", "updates"),
        (
            "u32 b = new_barrier(barriers, 1); "
            "if (!t) mbarrier_arrive_expect(b, 64), bulk_load(tile, in + RIGHT(1008) BROKEN(1012), 64, b); "
            "mbarrier_wait(b, 0);",
            "64 bytes",
        ),
    ],
)
def test_out_of_bounds(statement, phrase):
    check(statement + "  // here", "out-of-bounds", phrase)


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        ("((float4*)out)[t] = ((const float4*)(in + RIGHT(4) BROKEN(2)))[t];", "multiple of 16, and is 8 past one"),
        ("*(volatile double*)(tile + 2 * t + RIGHT(0) BROKEN(1)) = 1;", "byte 4 of tile"),
        (
            "u32 v; "
            'PTX("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v) : '
            '"r"(at(tile + t * RIGHT(4) BROKEN(2))));',
            "Thread 1 ",
        ),
        (
            "u32 b = new_barrier(barriers, 1); "
            "if (!t) mbarrier_arrive_expect(b, 32), bulk_load(tile, in, RIGHT(32) BROKEN(24), b); mbarrier_wait(b, 0);",
            "24 bytes",
        ),
    ],
)
def test_misaligned(statement, phrase):
    check(statement + "  // here", "misaligned", phrase)


def test_a_slice_keeps_its_bounds_and_its_alignment_and_a_read_only_array_stays_so():
    kernel = wb.Kernel('extern "C" __global__ void fill(float4* out) { out[threadIdx.x] = {1, 1, 1, 1}; }', "fill")
    whole = np.zeros(32, np.float32)
    kernel((1,), (2,), (whole[4:12],))
    assert whole.nonzero()[0].tolist() == list(range(4, 12))
    frozen = np.frombuffer(bytes(64), np.float32)
    for array, reason in ((whole[4:11], "spans 28 bytes"), (whole[1:], "4 past one"), (frozen, "read-only")):
        with pytest.raises(wb.KernelFault, match=reason):
            kernel((1,), (2,), (array,))
    assert whole.sum() == 8 and not frozen.any()


@pytest.mark.parametrize(
    ("use", "what"),
    [
        ("out[t] = 2 * v + 1;", "a store to global memory"),
        ("out[t] = fminf(v, 0);", "a store to global memory"),
        ("out[t] = v * in[0];", "a store to global memory"),
        ("if (__float_as_int(v) == 12345) out[t] = 1;", "a decision"),
        ("out[t] = in[__float_as_int(v) & 63];", "a store to global memory"),
        ("out[t] = in[__float_as_uint(v) >> 21];", "an address"),
        ("out[__float_as_int(v) & 63] = 1;", "an address"),
        ("out[t] = __shfl_sync(~0u, v, 31);", "a store to global memory"),
        ("out[t] = sinf(v);", "a store to global memory"),
        (
            "float s = 1; if (__float_as_int(v) == 12345) s = sinf(in[t] * 1e9f); out[t] = s;",
            "a store to global memory",
        ),
        ("atomicAdd(out, v);", "an atomic operation"),
    ],
)
def test_unwritten_bytes_that_reach_a_result(use, what):
    body = f"""
    if (t < RIGHT(128) BROKEN(127)) tile[t] = in[t];
    __syncthreads();
    float v = tile[t];  // here
    PLAIN(""); {use}  // there
    """
    _, fault = check(body, "uninitialized", what.partition(" or ")[0], "byte 508 of tile")
    assert fault.thread == (127, 0, 0)


def test_unwritten_bytes_stay_undefined_through_shared_memory_and_tma():
    body = """
    if (t < RIGHT(128) BROKEN(100)) tile[t] = in[t];
    __syncthreads();
    tile[256 + t] = tile[127 - t] + 1;  // here
    fence_proxy_async(), __syncthreads();
    if (t == 0) bulk_store(out, tile + 256, 512);  // there
    PLAIN("cp.async.bulk.wait_group 0;");
    """
    check(body, "uninitialized", "of tile", "a store to global memory")


def test_a_byte_that_is_written_a_nibble_at_a_time():
    body = """
    volatile unsigned char* packed = (unsigned char*)tile;
    packed[t] = packed[t] & 0xF0 | t & 15;  // here
    RIGHT(packed[t] = packed[t] & 0x0F | 0x30;)
    __syncthreads();
    out[128 + t] = packed[127 - t] & 15;
    out[t] = packed[127 - t];  // there
    """
    out, _ = check(body, "uninitialized")
    assert (out[:128] == 0x3F - np.arange(128) % 16).all()


def test_a_counter_that_was_never_cleared():
    body = """
    RIGHT(if (t == 0) tile[0] = 0;) __syncthreads();
    atomicAdd(tile, 1), __syncthreads();
    out[t] = tile[0];  // here
    """
    check(body, "uninitialized")


def test_only_the_rows_of_an_mma_that_read_unwritten_bytes_are_spoilt():
    body = f"""
    tile[t] = 1, __syncthreads();
    u32 top = ((u32*)tile)[t];
    u32 bottom = ((u32*)tile)[128 + t];  // here
    float sums[4] = {{}};
    {MMA}
    out[t] = sums[RIGHT(1) BROKEN(2)];  // there
    """
    assert (check(body, "uninitialized")[0][:128] == 4).all()


def test_only_the_rows_of_a_wgmma_that_read_unwritten_bytes_are_spoilt():
    body = """
    tile[t] = 1, fence_proxy_async(), __syncthreads();
    float sums[4] = {};
    WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0);  // here
    if (t < RIGHT(32) BROKEN(33)) out[t] = sums[0];  // there
    """
    assert (check(body, "uninitialized")[0][:32] == 8).all()


@pytest.mark.parametrize(
    "use",
    [
        "float4 v; "
        'PTX("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : '
        '"r"(at(tile + 64))); out[t] = v.x;',
        "float v = ((volatile float*)tile)[t]; out[t] = t == 64 ? v : 64;",
        "float v = ((volatile float*)tile)[64 + t % 32]; out[t] = __shfl_sync(~0u, v, 0);",
        "u64 v = *(volatile u64*)(tile + 64); out[t] = __uint_as_float(v << 32 >> (int)in[32]);",
        'float v = sinf(tile[t]) + cos(1e9 * tile[t]); PTX("" : "+f"(v) :); out[t] = t < 64 ? 64 + 0 * v : 64;',
    ],
    ids=["vector load", "unselected", "shuffle", "shifted out", "through the branches of a sine"],
)
def test_unwritten_bytes_that_reach_nothing(use):
    assert (clean(f"if (t <= 64) tile[t] = in[t]; __syncthreads(); {use}")[:128] == INPUT[64]).all()


@pytest.mark.parametrize(
    ("pointer", "rank", "corner", "kind", "phrase"),
    [
        ("in", 2, "0, 0", "tensor-map", "hold no tensor map"),
        ("&copy", 2, "0, 0", "tensor-map", "local or shared memory"),
        ("&map", 1, "0", "tensor-map", "1-dimensional copy with a 2-dimensional"),
        ("&map", 2, "3, 0", "misaligned", "element 3"),
    ],
)
def test_illegal_uses_of_a_tensor_map(pointer, rank, corner, kind, phrase):
    def load(pointer, rank, corner):
        operands = f'"[%0], [%1, {{{corner}}}], [%2];" :: "r"(at(tile)), "l"({pointer}), "r"(full)'
        return f'PTX("cp.async.bulk.tensor.{rank}d.shared::cluster.global." TX {operands});'

    body = f"""
    u32 full = new_barrier(barriers, 1);
    Map copy = map; PTX("" :: "l"(&copy));
    if (t == 0) mbarrier_arrive_expect(full, 2048);
    if (t == 0) {{ RIGHT({load("&map", 2, "4, 0")}) BROKEN({load(pointer, rank, corner)}) }}  // here
    mbarrier_wait(full, 0);
    """
    check(body, kind, phrase)
