"""Races between threads, and the correct code that looks like one."""

import numpy as np
import pytest

from tests.sim.twins import INPUT, check, clean


def test_read_after_write():
    body = """
    tile[t] = in[t];  // there
    RIGHT(__syncthreads();)
    out[t] = tile[(t + 32) % 128];  // here
    """
    out, fault = check(body, "race", "Thread 0 of block 0 reads", "byte 128 of tile", "thread 32 of block 0 wrote")
    assert (fault.thread, fault.block, fault.other.thread, fault.address) == (
        (0, 0, 0),
        (0, 0, 0),
        (32, 0, 0),
        1024 + 128,
    )
    np.testing.assert_array_equal(out[:128], np.roll(INPUT[:128], -32))


def test_a_wide_write_over_a_narrower_read_is_remembered_in_its_place():
    check("""
    float4* quads = (float4*)tile;
    quads[t] = {in[t], 1, 2, 3};
    __syncthreads();
    float own = tile[4 * t];
    if (t >= 64) quads[t] = {own + 1, 1, 2, 3};  // there
    RIGHT(__syncthreads();)
    PLAIN("");
    if (t < 64) out[t] = tile[4 * (t + 64)];  // here
    """, "race", "Thread 0 of block 0 reads", "thread 64 of block 0 wrote")  # fmt: skip


def test_write_after_read_even_of_an_equal_value():
    check("""
    tile[t] = in[1];
    __syncthreads();
    out[t] = tile[127 - t];  // there
    RIGHT(__syncthreads();)
    tile[t] = in[t / 999 + 1];  // here
    __syncthreads();
    out[t] += tile[t ^ 1];
    """, "race", "writes", "read at")  # fmt: skip


def test_a_read_that_happens_to_run_first_is_a_race_and_not_an_unwritten_byte():
    body = """
    if (t >= 64) out[t] = tile[t - 64];  // there
    RIGHT(out[t] = 0; __syncthreads();)
    PLAIN("");
    if (t < 64) tile[t] = in[t];  // here
    __syncthreads();
    out[t] += tile[t % 64];
    """.replace("if (t >= 64) out", "BROKEN(if (t >= 64) out").replace("[t - 64];", "[t - 64];)")
    check(body, "race")


def test_two_writes_in_one_instruction():
    body = """
    tile[t / 2] = in[RIGHT(t / 2) BROKEN(t)];  // here
    __syncthreads();
    out[t] = tile[t / 2];
    """
    check(body, "race", "writes", "wrote")


def test_two_writes_at_two_lines():
    body = """
    if (t == 0) tile[0] = in[5];  // there
    PLAIN("");
    if (t == 64) tile[0] = in[RIGHT(5) BROKEN(6)];  // here
    __syncthreads();
    out[t] = tile[0];
    """
    check(body, "race")


def test_a_later_write_races_with_every_writer_of_the_same_value():
    body = """
    tile[0] = in[7];  // there
    PLAIN("");
    out[t] = tile[(int)in[0]];
    RIGHT(__syncthreads();)
    if (t == 127) tile[0] = 1;  // here
    __syncthreads();
    out[t] += tile[0];
    """
    out, _ = check(body.replace("// there", ""), "race")
    assert (out[:128] == 8).all()


@pytest.mark.parametrize("place", ["tile[t / 32]", "out[128 + t / 32]"])
def test_lanes_may_store_their_own_roundings_of_one_sum_but_not_parts_of_it(place):
    body = f"""
    float x = in[t] / 7, y = in[(5 * t + 3) % 128] / 3;
    float sum = fmaf(x, y, __shfl_xor_sync(~0u, __fmul_rn(x, y), 16));
    #pragma unroll
    for (int distance = 8; distance >= RIGHT(1) BROKEN(2); distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    {place} = sum;  // here
    __syncthreads();
    out[t] = sum - {place};
    """
    out, _ = check(body, "race")
    assert 0 < np.abs(out[:128]).max() < 1e-2


def test_within_a_warp():
    body = """
    tile[t] = in[t];  // there
    RIGHT(__syncwarp();) BROKEN(out[t] = __shfl_xor_sync(~0u, t, 1);)
    out[t] = tile[t ^ 1];  // here
    """
    check(body, "race")


def test_volatile_is_no_substitute_for_syncwarp():
    body = """
    volatile float* s = tile;
    s[t] = in[t];  // there
    RIGHT(__syncwarp();)
    out[t] = s[t ^ 16];  // here
    """
    check(body, "race")


def test_syncwarp_orders_only_its_own_mask():
    body = """
    tile[t] = in[t];  // there
    __syncwarp(t & 16 ? 0xffff0000 : 0xffff);
    out[t] = tile[t ^ RIGHT(8) BROKEN(16)];  // here
    """
    check(body, "race")


def test_bytes_of_one_word_are_separate():
    body = """
    char* bytes = (char*)tile;
    ((float4*)tile)[t] = {};
    __syncthreads();
    bytes[t] = t;  // there
    PLAIN("");
    out[t] = RIGHT(bytes[t + (int)in[0]]) BROKEN(tile[t / 4]);  // here
    """
    check(body, "race")


def test_named_barriers_order_only_those_who_take_part():
    body = """
    tile[t] = in[t];  // there
    named_barrier_sync(1 + t / 64, 64);
    out[t] = tile[t ^ RIGHT(32) BROKEN(64)];  // here
    """
    check(body, "race")


def test_an_arrival_publishes_but_does_not_wait():
    body = """
    tile[t] = in[t];  // there
    if (t < 64) named_barrier_arrive(1, 128); else named_barrier_sync(1, 128);
    if (RIGHT(t >= 64) BROKEN(t < 64)) out[t] = tile[t ^ 64];  // here
    """
    check(body, "race")


def test_order_passes_along_a_chain_of_different_barriers():
    body = """
    u32 barrier = new_barrier(barriers, 1);
    if (t == 5) tile[0] = in[9];  // there
    if (t < 32) { RIGHT(__syncwarp();) if (t == 0) mbarrier_arrive(barrier); }
    if (t == 40) mbarrier_wait(barrier, 0);
    __syncwarp();
    if (t >= 32) named_barrier_sync(1, 96);
    if (t == 100) out[0] = tile[0];  // here
    """
    assert check(body, "race")[0][0] == 9


def test_atomics_race_with_plain_accesses_but_not_each_other():
    body = """
    if (t < 4) tile[t] = 0;
    __syncthreads();
    atomicAdd(&tile[t % 4], 1);  // there
    RIGHT(__syncthreads();)
    out[t] = tile[t % 4];  // here
    """
    assert (check(body, "race")[0][:128] == 32).all()


def test_a_flag_orders_only_with_a_fence():
    body = """
    volatile int* flag = (volatile int*)barriers;
    if (t == 0) *flag = 0;
    __syncthreads();
    if (t < 32) {
        while (!*flag);
        __threadfence_block();
        out[t] = tile[0];  // here
    } else if (t == 100) {
        tile[0] = in[3];  // there
        RIGHT(__threadfence_block();) PLAIN("");
        *flag = 1;
    }
    """
    assert (check(body, "race")[0][:32] == 3).all()


def test_a_fence_publishes_only_what_came_before_it():
    body = """
    volatile int* flag = (volatile int*)barriers;
    if (t == 0) *flag = 0;
    __syncthreads();
    if (t == 100) {
        __threadfence_block();
        tile[0] = in[3];  // there
        RIGHT(__threadfence_block();) PLAIN("");
        *flag = 1;
    } else if (t == 0) {
        while (!*flag);
        __threadfence_block();
        out[t] = tile[0];  // here
    }
    """
    assert check(body, "race")[0][0] == 3


def test_a_race_after_a_long_loop_of_reads():
    body = """
    for (int i = t; i < 1024; i += 128) tile[i] = in[i];
    __syncthreads();
    float sum = 0;
    #pragma unroll 1
    for (int i = 0; i < 200; ++i) sum += tile[i + t];  // there
    RIGHT(__syncthreads();)
    if (t == 0) tile[1] = sum;  // here
    __syncthreads();
    out[t] = sum + tile[1];
    """
    assert check(body, "race")[1].other.thread == (1, 0, 0)


def test_a_race_in_one_block_of_many_batches():
    body = """
    tile[t] = in[t];  // there
    if (RIGHT(1) BROKEN(blockIdx.x != 290)) __syncthreads();
    out[t] = tile[127 - t];  // here
    """
    assert check(body, "race", blocks=300)[1].block == (290, 0, 0)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        # A loaded value has arrived before a shuffle hands it on.
        (
            "tile[t] = t; __syncthreads(); float v = __shfl_xor_sync(~0u, tile[t ^ 1], 1); tile[t] = v + 1; "
            "__syncthreads(); out[t] = tile[5];",
            6,
        ),
        # Threads that have exited do not hold up a barrier, and what they wrote is visible after it.
        ("tile[t] = t; if (t >= 40) return; __syncthreads(); out[t] = tile[100];", 100),
        # __syncwarp() in two branches is one barrier.
        (
            'tile[t] = t; if (t & 1) { __syncwarp(); out[t] = tile[t - 1]; } else { PLAIN(""); __syncwarp(); '
            'PLAIN(""); out[t] = 2 * tile[t + 1]; }',
            2,
        ),
        # A lock.
        (
            "int* lock = (int*)barriers; if (t == 0) *lock = 0, tile[0] = 0; __syncthreads();"
            "while (atomicCAS(lock, 0, 1)); __threadfence_block(); tile[0] += 1; __threadfence_block(); "
            "atomicExch(lock, 0);"
            "__syncthreads(); out[t] = tile[0];",
            128,
        ),
        # Each warp uses the same named barrier for itself.
        ("tile[t] = t; named_barrier_sync(1, 32); out[t] = tile[t ^ 31];", 31),
    ],
)
def test_correct_code_that_looks_suspect(body, expected):
    assert clean(body)[0] == expected
