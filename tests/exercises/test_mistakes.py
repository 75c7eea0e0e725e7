"""Likely mistakes in each kernel to write, as edits of its solution, and what the reader must be told of each."""

from dataclasses import replace

import pytest

from workbench import exercises
from workbench.exercises.writing.assignments import Assignment

SYNC_READ = "__syncthreads();  // every warpgroup has read the stage"
PLAIN_ADDRESS = {"swizzle<128>(row * 128 + k * 2)": "row * 128 + k * 2"}
WAIT_EMPTY = "turn / STAGES % 2 ^ 1"
FIRST_SYNC = "    __syncwarp();\n    cluster_sync();\n\n    u32 turn"
KEEP_ROW = """__shared__ float kept[4][1100];
    for (int j = lane; j < columns; j += 32) kept[row % 4][j] = x[j];
    x = kept[row % 4];
"""
SEND = "        fence_proxy_async();\n        __syncwarp();\n"

MISTAKES = {
    "layout_copy": [
        ({"int mode = 0; mode < 4; ++mode": "int mode = 3; mode >= 0; --mode"}, "The last mode runs fastest"),
        ({"offset_of(to, index)] = x[offset_of(from": "offset_of(from, index)] = x[offset_of(to"}, "changed places"),
        ({"blockIdx.x * blockDim.x + ": ""}, "None of those 146 was written"),
        ({"if (index < size)": "if (index == 0) for (; index < size; ++index)"}, "at most 1 write"),
    ],
    "tmem_tile": [
        ({"slice > 0": "false"}, "the last slice alone"),
        ({"slice > 0": "true"}, "uninitialized"),
        ({"tmem_wait_loads();": ""}, "no tcgen05.wait::ld"),
        ({"tmem_load_row(": "if (lane_index() < 16) tmem_load_row("}, "A whole warp must run"),
        ({"(&slot), 64)": "(&slot), N)"}, "48 columns"),
        ({"lane_index() < 16": "threadIdx.x < M", "16 * warp + lane_index()": "threadIdx.x"}, "lane 16, column"),
        ({"mbarrier_wait(done, 0);": "__syncthreads();"}, "may still be writing"),
        ({"if (warp == 0) tmem_free(accum, 64);": ""}, "still allocated"),
        ({"(done, 0);\n    tcgen05_fence_after();": "(done, 0);"}, "after_thread_sync"),
    ],
    "two_accumulators": [
        ({"tcgen05_commit(empty_of(turn))": "mbarrier_arrive(empty_of(turn))"}, "may still be reading"),
        ({"mbarrier_wait(accum_empty_of(tile), tile / 2 % 2 ^ 1);": ""}, "belongs to a later tile"),
        ({"tile / 2 % 2 ^ 1": "tile / 2 % 2"}, "deadlock"),
        ({"step > 0": "step > 0 || tile > 1"}, "have been added to these"),
        ({"if (lane_index() == 0) mbarrier_arrive": "mbarrier_arrive"}, "128 arrivals"),
        ({"(0, tile % 2 * TILE_N)": "(0, 0)", "[tile % 2]": "[0]", "tile / 2 % 2": "tile % 2"}, "in one accumulator"),
    ],
    "pair_gemm": [
        ({" + cluster_rank() * TILE_N / 2": ""}, "the same half of B"),
        ({"2 * STAGE_BYTES)": "STAGE_BYTES)"}, "expects 24,576 bytes and has been sent 49,152"),
        ({"mbarrier_arrive_in(0, ": "mbarrier_arrive("}, "deadlock"),
        ({"tma_load_for_pair": "tma_load"}, "deadlock"),
        ({"tcgen05_commit<2>(empty": "tcgen05_commit(empty"}, "cta_group"),
        ({"(2 * TILE_M, TILE_N)": "(TILE_M, TILE_N)"}, "nothing has written"),
    ],
    "tiled_copy": [
        ({"row * pitch": "row * columns"}, "They are `pitch` apart"),
        ({"top + i / TILE, column = left + i % TILE": "top + i % TILE, column = left + i / TILE"}, "sectors"),
        ({"row < rows && column < columns": "top + TILE <= rows && left + TILE <= columns"}, "rows 32 to 44 and col"),
        ({"row < rows && ": ""}, "out-of-bounds"),
    ],
    "tiled_transpose": [
        ({"c ^ r": "c"}, "which takes 32 where 1 would do"),
        ({"__syncthreads();": ""}, "race"),
        ({"(left + c) * rows + top + r": "(top + c) * rows + left + r"}, "tile (i, j) is where"),
        ({"= tile[r][c ^ r]": "= tile[c][c ^ r]"}, "Each 32 x 32 tile is in its place, but transposed"),
    ],
    "tma_transpose": [
        ({"(column / 4 ^ row % 8) * 4": "column / 4 * 4"}, "Unswizzled"),
        (
            {"loaded[place(i / TILE, i % TILE)]": "loaded[i]"},
            "Unswizzled: the writer and the reader of the tile of `x`",
        ),
        ({"    fence_proxy_async();\n": ""}, "proxy-fence"),
        ({"tma_store_commit();": ""}, "Commit the store, and wait"),
        ({"tma_store(out, top, left": "tma_store(out, left, top"}, "tile (i, j) is where tile (j, i) belongs"),
    ],
    "load_fragments": [
        ({"matrix % 2 * 8 + line, k + matrix / 2": "matrix / 2 * 8 + line, k + matrix % 2"}, "Registers 1 and 2"),
        (
            {"address_of(tile, row + matrix % 2 * 8 + line, k": "tile + 2 * (lane_index() % 16 * 64 + k"},
            "Unswizzled",
        ),
        ({"row + matrix % 2 * 8 + line, k + matrix / 2 * 8": "row, k"}, "That value is `a[0]["),
        (PLAIN_ADDRESS, "wavefronts"),
    ],
    "mma_tile": [
        ({"16 * accum_row(i) + accum_column(i)": "16 * accum_column(i) + accum_row(i)"}, "It is transposed"),
        (
            {"from_b[0], from_b[2]": "from_b[0], from_b[1]", "from_b[1], from_b[3]": "from_b[2], from_b[3]"},
            "Registers 0 and 2 go together",
        ),
        ({"0, first);": "0, 0);"}, "k = 0 to 15 were added again, in place of those of k = 16 to 47"),
    ],
    "mma_gemm": [
        ({"__syncthreads();  // all have read it": ""}, "race"),
        ({"first < k;": "first + 64 <= k;"}, "Every element is zero"),
        ({"row < m && column < n": "row < m"}, "out-of-bounds"),
        ({"b[0], b[2]": "b[0], b[1]", "b[1], b[3]": "b[2], b[3]"}, "Registers 0 and 2 go together"),
        ({"k < 64; k += 16": "k < 32; k += 16"}, "k = 32 to 63, 96 to 127 are missing"),
    ],
    "staged_gemm": [
        ({"cp_async_wait<STAGES - 2>": "cp_async_wait<STAGES - 1>"}, "race"),
        ({"start(step + STAGES - 1);": "start(step + STAGES - 1); cp_async_wait<0>();"}, "only 0% of its tensor-core"),
        ({"64 * step, ": "64 * (step % STAGES), "}, "A stale stage"),
    ],
    "one_wgmma": [
        ({"8 * 128, 128)": "128, 128)"}, "That points at the stride offset"),
        ({"32 * slice": "0"}, "That is slice 0"),
        ({"32 * slice": "16 * slice"}, "A descriptor's start counts bytes"),
        ({"    wgmma_wait<0>();\n": ""}, "wgmma_wait"),
        ({"8 * 128, 128)": "8 * 128, 0)"}, "descriptor has no swizzle"),
    ],
    "k_loop": [
        (
            {"describe(b + bytes), true": "describe(b + bytes), bytes > 0"},
            "Only the products of k = 64 to 127 are left",
        ),
        ({SYNC_READ: ""}, "race"),
        ({"warp_index() / 4 * 64 * 128": "0"}, "Every warpgroup has multiplied the first 64 rows"),
        ({"mbarrier_wait(full, step % 2)": "mbarrier_wait(full, 0)"}, "race"),
    ],
    "ring": [
        ({"step / STAGES % 2": "step % 2"}, "race"),
        ({"top, left, step);\n    };": "top, left, step % STAGES);\n    };"}, "A stale stage"),
        ({"STAGES = 4": "STAGES = 1"}, "only 0% of its tensor-core"),
        ({" && step < steps) load": ") load"}, "may still be in flight"),
    ],
    "producer_consumers": [
        ({WAIT_EMPTY: "turn / STAGES % 2"}, "deadlock"),
        ({"if (step > 0) release(turn - 1);": "release(turn);", "\n    release(turn - 1);": ""}, "race"),
        ({"if (lane_index() == 0) mbarrier_arrive": "mbarrier_arrive"}, "256 arrivals, but the phase needs only 8"),
    ],
    "persistent": [
        ({"    u32 turn = 0;\n": "", "int2 tile = tile_at": "u32 turn = 0; int2 tile = tile_at"}, "deadlock"),
        (
            {"float accum[TILE_N / 2] = {};\n": "\n", "u32 turn = 0;": "u32 turn = 0; float accum[TILE_N / 2] = {};"},
            "Clear the accumulators",
        ),
        ({"index < down * across; index += gridDim.x": "index < down * across; index += 1000"}, "A missing edge"),
    ],
    "multicast": [
        (
            {"make_barriers(2 * CONSUMER_WARPS)": "make_barriers(CONSUMER_WARPS)"},
            "16 arrivals, but the phase needs only 8",
        ),
        ({"(full, STAGE_BYTES);": "(full, A_BYTES + TILE_N / 2 * 128);"}, "32,768"),
        ({FIRST_SYNC: "    __syncthreads();\n    u32 turn"}, "may not have started"),
        ({"    __syncwarp();\n    cluster_sync();\n}": "}"}, "early-exit"),
        (
            {"tma_multicast(": "for (int skipped : {0, 128}) tma_load(", ", 0b11": ""},
            "no load lands in more than one block",
        ),
    ],
    "tma_epilogue": [
        ({"swizzle<128>(lane % 16": "(lane % 16"}, "Unswizzled"),
        ({SEND: "        __syncwarp();\n"}, "proxy-fence"),
        ({"if (lane == 0) tma_store_wait<1>();": ""}, "race"),
        ({"if (lane_index() == 0) tma_store_wait<0>();": ""}, "Commit the store, and wait"),
    ],
    "fast_gemm": [
        ({"ceil_div(k, 64)": "max(k / 64, 1)"}, "k = 384 to 391 are missing"),
        ({"ceil_div(n, TILE_N)": "max(n / TILE_N, 1)"}, "A missing edge: nothing was written to columns 256 to 263"),
        ({"2 * pair.x + cluster_rank()": "2 * pair.x"}, "`c[128][0]`, which was never written"),
    ],
    "split_k": [
        ({"__threadfence();  // the release": ""}, "release"),
        ({"__syncthreads();  // every thread's": "// every thread's"}, "race"),
        ({"if (threadIdx.x == 0) *arrived = 0;": ""}, "needs the counter at 0 again"),
        ({"int block = 0; block": "int block = 1; block"}, "k = 0 to 63 are missing"),
    ],
    "quantize_mxfp4": [
        ({"code | next << 4": "code << 4 | next"}, "The even element belongs in the low four bits"),
        (
            {"max(int(__float_as_uint(largest) >> 23) - 2, 0)": "int(__float_as_uint(largest) >> 23) - 2"},
            "blocks of zeros",
        ),
        ({"* power_of_two(127 - scale)": "/ power_of_two(scale - 127)"}, "do not divide by 2^e"),
        ({"max(int(__float_as_uint(largest) >> 23) - 2, 0)": "(__float_as_uint(largest) >> 23) - 2"}, "is 0x88, as it"),
        ({"apart < 32": "apart < 16"}, "is wrong in"),
        ({"largest = fabsf(value)": "largest = value"}, "is wrong in"),
    ],
    "scaled_tile": [
        ({"a_scales[quad + in_quad % 2 * 8]": "a_scales[quad]"}, "Rows 8 to 15 have the scales of rows 0 to 7"),
        ({"r % 2 * 8) * 8 + r / 2 * 4": "r / 2 * 8) * 8 + r % 2 * 4"}, "is wrong in"),
        ({"a_scales[quad + in_quad % 2 * 8]": "a_scales[lane_index() % 16]"}, "`a` has another row's scales"),
        ({"b_scales[quad]": "b_scales[lane_index() % 8]"}, "`b` has another row's scales"),
        ({"{sfa, 0, 0}": "{sfa, 2, 0}"}, "is wrong in"),
    ],
    "scaled_gemm": [
        (
            {"* steps + step], sfb": "* steps], sfb", "[column * steps + step];": "[column * steps];"},
            "scales of the first",
        ),
        ({"min(top + quad + 8, m - 1)": "top + quad + 8"}, "out-of-bounds"),
        ({"step < steps;": "step < 1;"}, "k = 64 to 127 are missing"),
    ],
    "sparse_gemm": [
        ({"<bf16, 1>": "<bf16, 0>"}, "Give the second selector 1"),
        ({"codes[upper": "codes[lower", "u32(codes[lower": "u32(codes[upper"}, "each other's codes"),
        ({"u32(codes[lower": "u32(codes[upper"}, "has the codes of row g"),
        ({" + 4 * step": ""}, "Every step has the codes of the first"),
        ({"step < k / 64": "step < 1"}, "k = 64 to 191 are missing"),
        ({"(k / 4)": "16", "(k / 2)": "32"}, "With m = 16, n = 8, k = 64 it was right"),
    ],
    "promoted_gemm": [
        ({"bytes > 0": "true"}, "were added more than once"),
        ({"bytes > 0": "true", "accum[i] += scratch": "accum[i] = scratch"}, "keeps only 13 bits"),
        ({"(i / 2 % 2 ? lower : upper)": "upper"}, "has the scale of its upper row"),
        ({"min(row + 8, m - 1)": "(row + 8)"}, "out-of-bounds"),
    ],
    "online_softmax": [
        ({"row_sum * __expf(row_max - new_max)": "row_sum"}, "and not to 1"),
        ({"row_max = LOWEST": "row_max = 0"}, "NaN or infinite"),
        (
            {"auto merge": "for (int j = lane; j < columns; j += 32) row_max = fmaxf(row_max, x[j]); auto merge"},
            "two passes over `x`",
        ),
        ({"auto merge": KEEP_ROW + "auto merge"}, "keeps a copy"),
    ],
    "attention_tile": [
        ({"acc_o[i] *= shrink[i / 2 % 2];": ""}, "Rescale it whenever the max moves"),
        ({") / 8)": "))"}, "not divided by 8"),
        ({"row_sum[r] = quad_sum(row_sum[r])": ""}, "divides by the wrong sum"),
        ({"* 16 * 128": "* 32"}, "It must move by 16 rows"),
        ({"bf16, Major::MN>": "bf16>"}, "out-of-bounds"),
    ],
    "outer_product": [
        ({"svzero_za();": ""}, "Clear ZA for each block"),
        ({"svst1_hor_za32": "svst1_ver_za32"}, "It is transposed"),
        ({" && top + i < m": ""}, "out-of-bounds"),
    ],
    "gemm_2x2": [
        ({"svzero_za();": ""}, "Clear ZA for each block"),
        ({"if (top + side + i >= m) continue;": ""}, "out-of-bounds"),
        ({"(1, i, columns1": "(2, i, columns1", "(2, i, columns0": "(1, i, columns0"}, "tile (i, j) is where"),
        ({"p = 0; p < k": "p = 1; p < k"}, "k = 0 are missing"),
    ],
}


def edited(source, edits):
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    return source


def untimed(name):
    return replace(exercises.get(name), race=None)


def test_every_kernel_to_write_has_three():
    names = [name for name in exercises.names() if isinstance(exercises.get(name), Assignment)]
    assert sorted(name for name, mistakes in MISTAKES.items() if len(mistakes) >= 3) == names


@pytest.mark.filterwarnings("ignore::workbench.runtime.errors.PerformanceWarning")
@pytest.mark.parametrize(
    ("name", "edits", "told"),
    [
        pytest.param(name, *row, id=f"{name}-{i}", marks=[pytest.mark.long] * (i > 0))
        for name, rows in MISTAKES.items()
        for i, row in enumerate(rows)
    ],
)
def test_a_mistake_is_named(name, edits, told):
    exercise = untimed(name)
    verdict = exercise.check(edited(exercise.solution, edits))
    assert not verdict and told in verdict.message, verdict.message
    assert (verdict.picture is not None) == ("is wrong in" in verdict.message)
