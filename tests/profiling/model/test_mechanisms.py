"""Each mechanism by itself: the model runs the microbenchmarks' own loops, and must give what the H100 gave."""

import numpy as np
import pytest
import torch

import workbench as wb
from workbench import profiling
from workbench.profiling.model.calibration import calibration
from workbench.profiling.model.rates.catalog import RATES


def modelled(name, point):
    """As `Loop.samples`: twice the rounds less once the rounds."""
    loop, rounds = RATES[name].points[point], 24
    kernel = loop.kernel()
    blocks, stamps = loop.grid(kernel), np.zeros((1024, 5), np.int64)
    data = torch.from_numpy(np.zeros(loop.footprint, np.uint8))
    data = wb.TensorMap(data.view(loop.dtype).view(-1, 4096), loop.box[:2], loop.box[2]) if loop.box else data
    args = [loop.footprint if arg == "footprint" else arg for arg in loop.args]
    short, long = (
        profiling.predict(loop.launch, kernel, blocks, stamps, count, data, *args).launches[0]
        for count in (rounds, 2 * rounds)
    )
    cycles = (long.cycles - short.cycles) / rounds
    rate = loop.work / cycles
    return {"cycles": 1 / rate, "per cycle": rate, "per second": blocks * rate * long.hertz}[loop.scale]


# The model's costs are not taken from any of these points.
@pytest.mark.parametrize(
    "name, point",
    [
        ("pipe.fp32_fma.latency", ""),
        ("pipe.int32_divide.rate", 16),
        ("pipe.fp32_sqrt.rate", 16),
        ("mix.int32_logic+int32_mad.rate", ""),
        ("mix.exp2+fp32_to_int32.rate", ""),
        ("registers.fp32_fma.rate", ""),
        ("l1.read.interval", 36),
        ("shared.load_16.interval", 64),
        ("shared.ldmatrix_x4.interval", 128),
        ("wgmma.bf16.a_in_shared.rate_of_2", 16),
        ("wgmma.sparse_bf16.a_in_shared.rate_of_2", 128),
        ("branch.two_paths_of_32.latency", 16),
        ("barrier.syncthreads.latency", 16),
        ("dram.read.sm", 16384),
        ("cp_async.dram.16_bytes.chip", 32768),
        ("tma.load.dram.sm", 32768),
        ("dram.latency_of_median_sm", 32),
        ("dram.read_in_bursts.chip", 512),
        ("constant.load.interval", 8),
        ("constant.load.latency", 8),
        ("l2.copy.sm", 32768),
        ("local.load_store.rate", 1048576),
    ],
)
def test_the_model_gives_a_microbenchmarks_rate(name, point):
    recorded = calibration().curve(name)[point] if point else calibration()[name]
    assert modelled(name, point) == pytest.approx(recorded, rel=0.15)


def predicted(source, grid, block, *args, **defines):
    kernel = wb.Kernel(source, "k", defines=defines)
    return profiling.predict(lambda: kernel(grid, block, args))


def test_one_block_more_than_a_wave_takes_a_second_wave():
    source = """__global__ void __launch_bounds__(1024, 1) k(float* x) {
        float v[40];
        for (int i = 0; i < 40; ++i) v[i] = threadIdx.x + i;
        for (int round = 0; round < 200; ++round) for (int i = 0; i < 40; ++i) v[i] = v[i] * v[i] + 1;
        for (int i = 0; i < 40; ++i) if (v[i] == 3) *x = i;
    }"""
    half, whole, more = (predicted(source, blocks, 1024, np.zeros(1, np.float32)) for blocks in (66, 132, 133))
    assert half.seconds == pytest.approx(whole.seconds, rel=0.01)
    assert more.launches[0].cycles == pytest.approx(2 * whole.launches[0].cycles, rel=0.02)


def test_spills_that_only_the_machine_code_has_cost_time():
    source = """__global__ void __launch_bounds__(256, BLOCKS) k(float* x, int rounds) {
        float v[64];
        for (int i = 0; i < 64; ++i) v[i] = x[i];
        for (int round = 0; round < rounds; ++round) for (int i = 0; i < 64; ++i) v[i] = v[i] * v[i] + 1;
        for (int i = 0; i < 64; ++i) if (v[i] == 3) *x = i;
    }"""
    roomy, tight = (predicted(source, 1056, 256, np.zeros(64, np.float32), 200, BLOCKS=n) for n in (1, 8))
    assert tight.seconds > 3 * roomy.seconds  # An H100 takes 3.5 times as long.


def test_wmma_loads_have_their_tiles_bank_conflicts():
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void k(float* c, int rounds) {
        __shared__ half tile[64][PITCH];
        fragment<matrix_a, 16, 16, 16, half, row_major> a;
        fragment<matrix_b, 16, 16, 16, half, col_major> b;
        fragment<accumulator, 16, 16, 16, float> sums;
        tile[threadIdx.x % 64][0] = 0, fill_fragment(sums, 0);
        for (int i = 0; i < rounds; ++i) {
            __syncthreads();
            load_matrix_sync(a, tile[i % 4 * 16], PITCH), load_matrix_sync(b, tile[i % 2 * 16] + 16, PITCH);
            mma_sync(sums, a, b, sums);
        }
        store_matrix_sync(c, sums, 16, mem_row_major);
    }"""
    plain, padded = (predicted(source, 528, 512, np.zeros(256, np.float32), 100, PITCH=n) for n in (64, 72))
    passes = [p.loads["shared memory"] * p.launches[0].cycles for p in (plain, padded)]
    assert plain.limit == "shared memory" and passes[0] / passes[1] == pytest.approx(8, rel=0.05)


def test_a_copy_has_the_bank_conflicts_of_the_place_where_it_lands():
    source = """__global__ void k(const float* x, int rounds) {
        __shared__ float tile[32][PITCH];
        unsigned to = __cvta_generic_to_shared(&tile[threadIdx.x % 32][threadIdx.x / 32]);
        for (int i = 0; i < rounds; ++i)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(x + threadIdx.x));
    }"""
    plain, padded = (predicted(source, 132, 1024, np.zeros(1024, np.float32), 100, PITCH=n) for n in (32, 33))
    passes = [p.loads["L1"] * p.launches[0].cycles for p in (plain, padded)]
    assert passes[0] - passes[1] == pytest.approx(31 * 32 * 100, rel=0.01)


def test_lanes_that_index_a_local_array_differently_write_a_line_each():
    source = """__global__ void k(const int* picks, int* out, int rounds) {
        int counts[32] = {}, pick = picks[threadIdx.x % 32];
        for (int i = 0; i < rounds; ++i) ++counts[(pick + i) % 32];
        out[threadIdx.x] = counts[pick];
    }"""
    alike, apart = (
        predicted(source, 132, 256, np.arange(32, dtype=np.int32) * step, np.zeros(256, np.int32), 200)
        for step in (0, 1)
    )
    rate = calibration().at("l2.write_in_pieces.chip", 4)
    assert apart.seconds == pytest.approx(132 * 256 * 200 * 4 / rate, rel=0.15) and apart.seconds > 4 * alike.seconds


def test_long_blocks_at_the_end_of_a_grid_leave_a_tail():
    source = """__global__ void __launch_bounds__(1024, 1) k(float* x, int first, int step) {
        float v = threadIdx.x;
        for (int i = first + step * int(blockIdx.x); i > 0; --i) v = v * v + 1;
        if (v == 3) *x = v;
    }"""
    rising, falling = (predicted(source, 528, 1024, np.zeros(1, np.float32), *way) for way in ((0, 1), (527, -1)))
    assert rising.seconds > 1.1 * falling.seconds


def test_a_few_long_blocks_anywhere_in_a_grid_leave_a_tail():
    source = """__global__ void k(const int* lengths, float* x) {
        float v = threadIdx.x;
        for (int i = lengths[blockIdx.x]; i > 0; --i) v = __sinf(v);
        if (v == 3) *x = v;
    }"""
    lengths = np.random.default_rng(0).geometric(1 / 100, 3 * 4224).astype(np.int32)
    mixed, longest = (predicted(source, len(x), 32, x, np.zeros(1, np.float32)) for x in (lengths, lengths.max()[None]))
    even = predicted(source, len(lengths), 32, np.full_like(lengths, 100), np.zeros(1, np.float32))
    assert even.seconds + longest.seconds / 4 < mixed.seconds < even.seconds + longest.seconds


def test_atomics_on_one_address_take_turns():
    source = "__global__ void k(float* sum) { atomicAdd(sum, float(threadIdx.x)); }"
    p = predicted(source, 4096, 256, np.zeros(1, np.float32))
    assert p.limit == "atomics"
    assert p.seconds == pytest.approx(4096 * 256 / calibration().at("atomic.add_fp32.dense", 1), rel=0.01)
