"""Each check of tensor memory, as a right kernel and its broken twin."""

import warnings

import numpy as np
import pytest

import workbench as wb
from tests.sim import twins
from workbench import sim

ARCH = {"arch": "sm_100a"}
# A and B are the same 128 x 16 tile of ones, so each product adds 16 to every sum.
START = """
    __shared__ u32 slot;
    for (int i = t; i < 1024; i += blockDim.x) tile[i] = __uint_as_float(0x3f803f80);
    fence_proxy_async();
    u32 done = new_barrier(barriers, 1), shape = instruction_descriptor<bf16>(128, 32);
    u64 ones = tcgen05_descriptor(at(tile) >> 4 | 8 << 16 | 16ull << 32);
    float row[8] = {};
"""
ALLOCATE = """if (t < 32) tmem_allocate(at(&slot), 64);
    __syncthreads();
    u32 d = slot, mine = d + tmem_offset(tmem_first_lane(), 0);
"""
MULTIPLY = "if (t == 0) tcgen05_mma(d, ones, ones, shape, false), tcgen05_commit(done);"
WAIT = "mbarrier_wait(done, 0), tcgen05_fence_after();"
LOAD = "tmem_load_row(row, mine), tmem_wait_loads(), out[t] = row[7];"
SYNC = "tcgen05_fence_before(), __syncthreads(), tcgen05_fence_after();"
FREE = "if (t < 32) tmem_free(d, 64);"
END = f"{SYNC}\n{FREE}"


def lines(*parts):
    return "\n".join([START, *parts])


FAULTS = {
    "a read before the commit": (
        lines(ALLOCATE, f"{MULTIPLY} // there", f"RIGHT({WAIT}) BROKEN({SYNC})", f"{LOAD} // here", WAIT, END),
        "race",
        "reads columns 448 to 455 of tensor memory, while the tcgen05.mma of thread 0",
        "`tcgen05_commit()`",
    ),
    "a wait for the wrong parity": (
        lines(
            ALLOCATE,
            f"{MULTIPLY} // there",
            "mbarrier_wait(done, RIGHT(0) BROKEN(1)), tcgen05_fence_after();",
            f"{LOAD} // here",
            END,
        ),
        "race",
    ),
    "a commit before the product": (
        lines(
            ALLOCATE,
            "BROKEN(if (t == 0) tcgen05_commit(done);)",
            "if (t == 0) tcgen05_mma(d, ones, ones, shape, false); // there",
            "RIGHT(if (t == 0) tcgen05_commit(done);)",
            WAIT,
            f"{LOAD} // here",
            END,
        ),
        "race",
    ),
    "a commit by another warp": (
        lines(
            ALLOCATE,
            "if (t == 0) tcgen05_mma(d, ones, ones, shape, false); // there",
            "__syncthreads(); if (t == RIGHT(0) BROKEN(32)) tcgen05_commit(done);",
            WAIT,
            f"{LOAD} // here",
            END,
        ),
        "race",
    ),
    "a tile overwritten before the commit": (
        lines(
            ALLOCATE, f"{MULTIPLY} // there", f"RIGHT({WAIT}) __syncthreads();", "tile[t] = 0; // here", WAIT, LOAD, END
        ),
        "race",
        "while the tcgen05.mma of thread 0 of block 0 at line",
        "may still be reading it",
    ),
    "a tile written with no proxy fence": (
        lines(
            ALLOCATE,
            "tile[t] = tile[t] * in[1]; RIGHT(fence_proxy_async();) __syncthreads(); // there",
            f"{MULTIPLY} // here",
            WAIT,
            LOAD,
            END,
        ),
        "proxy-fence",
    ),
    "a store with no wait": (
        lines(
            ALLOCATE,
            "for (int c = 0; c < 32; c += 8) tmem_store_row(mine + c, row); // there",
            f"RIGHT(tmem_wait_stores();) {SYNC}",
            f"{MULTIPLY.replace('false', 'true')} // here",
            WAIT,
            LOAD,
            END,
        ),
        "race",
        "`tmem_wait_stores()`",
    ),
    "a load with no wait": (
        lines(
            ALLOCATE,
            MULTIPLY,
            WAIT,
            "tmem_load_row(row, mine); // there",
            f"RIGHT(tmem_wait_loads();) {SYNC}",
            f"{MULTIPLY} // here",
            "out[t] = row[7], mbarrier_wait(done, 1);",
            END,
        ),
        "race",
        "`tmem_wait_loads()`",
    ),
    "freeing under another warp's load": (
        lines(ALLOCATE, MULTIPLY, WAIT, f"{LOAD} // there", f"RIGHT({SYNC})", f"{FREE} // here"),
        "race",
        "frees columns 448 to 455",
    ),
    "another warp's lanes": (
        lines(ALLOCATE, MULTIPLY, WAIT, "BROKEN(mine = d + tmem_offset(64, 0);)", f"{LOAD} // here", END),
        "tensor-memory",
        "Warp 0 of block 0 names lanes 64 to 95 of tensor memory, but it can reach only lanes 0 to 31",
    ),
    "an address for each thread": (
        lines(ALLOCATE, MULTIPLY, WAIT, "BROKEN(mine = d + tmem_offset(t, 0);)", f"{LOAD} // here", END),
        "divergence",
    ),
    "an accumulator that nothing cleared": (
        lines(ALLOCATE, MULTIPLY.replace("false", "RIGHT(false) BROKEN(true)") + " // here", WAIT, LOAD, END),
        "uninitialized",
        "lane 0, column 455 of tensor memory, which nothing has written",
    ),
    "columns past the accumulator": (
        lines(ALLOCATE, MULTIPLY, WAIT, "BROKEN(mine += 32;)", f"{LOAD} // here", END),
        "uninitialized",
    ),
    "an address taken to be 0": (
        lines(ALLOCATE, "BROKEN(d = 0;)", f"{MULTIPLY} // here", WAIT, LOAD, END),
        "tensor-memory",
        "writes the accumulator in columns 0 to 31 of tensor memory, but its block holds columns 448 to 511",
    ),
    "freed columns": (
        lines(
            ALLOCATE,
            MULTIPLY,
            WAIT,
            f"{SYNC} BROKEN({FREE}) {SYNC} // there",
            f"{LOAD} // here",
            SYNC,
            f"RIGHT({FREE})",
        ),
        "tensor-memory",
        "freed columns 448 to 511",
    ),
    "freeing twice": (
        lines(ALLOCATE, MULTIPLY, WAIT, LOAD, SYNC, "if (t < RIGHT(32) BROKEN(64)) tmem_free(d, 64); // here there"),
        "tensor-memory",
    ),
    "memory left allocated": (
        lines(ALLOCATE.replace("\n", " // here\n", 1), MULTIPLY, WAIT, LOAD, SYNC, f"RIGHT({FREE})"),
        "tensor-memory",
        "exits with columns 448 to 511 of tensor memory still allocated",
    ),
    "a count that is no power of two": (
        lines(ALLOCATE.replace("64);", "RIGHT(64) BROKEN(48)); // here"), MULTIPLY, WAIT, LOAD, END),
        "tensor-memory",
        "48 columns",
    ),
    "allocating after giving up the right": (
        lines(
            "BROKEN(if (t < 32) tmem_relinquish();) // there",
            ALLOCATE.replace("\n", " // here\n", 1),
            *(MULTIPLY, WAIT, LOAD, END),
        ),
        "tensor-memory",
    ),
    "more columns than there are": (
        lines(
            "BROKEN(if (t < 32) tmem_allocate(at(&slot), 512);)",
            ALLOCATE.replace("\n", " // here\n", 1),
            *(MULTIPLY, WAIT, LOAD, END),
        ),
        "deadlock",
        "64 columns of tensor memory, while its block holds 512 of 512",
    ),
    "wgmma's descriptor": (
        lines(ALLOCATE, "BROKEN(ones ^= 1ull << 46;)", f"{MULTIPLY} // here", WAIT, LOAD, END),
        "descriptor",
        "wgmma's descriptors have 0",
    ),
    "a pair's shape in one block": (
        lines(ALLOCATE, "BROKEN(shape += 8 << 24;)", f"{MULTIPLY} // here", WAIT, LOAD, END),
        "descriptor",
        "M of 64 or 128, not 256",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults(name):
    out, _ = twins.check(*FAULTS[name], **ARCH)
    assert (out[:128] == 16).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lines(ALLOCATE, MULTIPLY, "mbarrier_wait(done, 0);", LOAD, END), "no tcgen05.fence::after_thread_sync"),
        (
            lines(ALLOCATE, MULTIPLY, "tcgen05_fence_after(), mbarrier_wait(done, 0);", LOAD, END),
            "no tcgen05.fence::after_thread_sync",
        ),
        (
            lines(ALLOCATE, MULTIPLY, WAIT, LOAD, "__syncthreads(), tcgen05_fence_after();", MULTIPLY)
            + f"mbarrier_wait(done, 1); {END}",
            "no tcgen05.fence::before_thread_sync",
        ),
        (
            lines(ALLOCATE, MULTIPLY, WAIT, LOAD.replace("tmem_wait_loads(), ", ""), SYNC, MULTIPLY)
            + f"mbarrier_wait(done, 1); {END}",
            "no tcgen05.wait::ld before the barrier",
        ),
        (
            lines(ALLOCATE, "row[7] = 16, tmem_store_row(mine, row);", LOAD, "tmem_wait_stores();", END),
            "asks for tcgen05.wait::st",
        ),
        (lines(ALLOCATE, MULTIPLY, WAIT, "mine = d;", LOAD, END), "as DeepGEMM expects"),
        (
            lines(ALLOCATE, "if (t < 32) tcgen05_mma(d, ones, ones, shape, false);", MULTIPLY, WAIT, LOAD, END),
            "each starts the whole operation",
        ),
    ],
    ids=[
        "no fence after",
        "a fence too early",
        "no fence before",
        "a used load",
        "its own store",
        "lane 0 for all",
        "a whole warp issues",
    ],
)
def test_warnings(body, message):
    with pytest.warns(sim.KernelWarning, match=message):
        assert (twins.launch(body, **ARCH)[:128] == 16).all()


@pytest.mark.parametrize(
    ("name", "namespace", "warns"), [("own.h", "wb", True), ("own.hpp", "wb", True), ("theirs.cuh", "cute", False)]
)
def test_a_missing_fence_is_a_warning_for_inline_ptx_in_any_file_but_cutlasss(name, namespace, warns):
    header = (wb.kernels.INCLUDE / "tcgen05.cuh").read_text() + f"namespace {namespace} {{}}"
    source = twins.source(lines(ALLOCATE, MULTIPLY, "mbarrier_wait(done, 0);", LOAD, END))
    folders, headers = [wb.kernels.INCLUDE], {name: header}
    kernel = wb.Kernel(source.replace("tcgen05.cuh", name), "kernel", **ARCH, include_dirs=folders, headers=headers)
    with warnings.catch_warnings(record=True, action="always") as caught:
        kernel(1, 128, (np.zeros(128, np.float32), None, wb.TensorMap(twins.INPUT.reshape(32, 32), (16, 32))))
    assert any("no tcgen05.fence::after" in str(each.message) for each in caught) == warns


def test_what_needs_no_wait():
    """A used load, a store after it, and columns that nothing wrote and that reach no result."""
    body = lines(
        *(ALLOCATE, MULTIPLY, WAIT),
        "tmem_load_row(row, mine + 28), row[0] *= 2, tmem_store_row(mine, row), tmem_wait_stores();",
        "tmem_load_row(row, mine), tmem_wait_loads(), out[t] = row[0] + row[3];",
        END,
    )
    assert (twins.clean(body, **ARCH)[:128] == 48).all()


def test_relaxed_barriers_and_fences_hand_columns_on():
    wait = """PTX("{ .reg .pred p; again: mbarrier.try_wait.parity.relaxed.cluster.shared.b64 p, [%0], 0;"
        "@!p bra again; }" :: "r"(BARRIER)); tcgen05_fence_after();"""
    body = lines(
        "u32 relayed = new_barrier(barriers + 1, 1);",
        *(ALLOCATE, MULTIPLY),
        f"if (t == 32) {{ {wait.replace('BARRIER', 'done')} tcgen05_fence_before();",
        'PTX("mbarrier.arrive.relaxed.cluster.shared.b64 _, [%0];" :: "r"(relayed)); }',
        *("__syncwarp();", wait.replace("BARRIER", "relayed"), LOAD, END),
    )
    assert (twins.clean(body, **ARCH)[:128] == 16).all()


def test_one_wait_covers_only_the_commit_of_its_phase():
    body = lines(ALLOCATE, f"for (int i = 0; i < 3; ++i) {MULTIPLY}", WAIT, LOAD, END)
    with pytest.raises(wb.KernelFault, match="may still be writing there"):
        twins.launch(body, **ARCH)


PAIR = """cluster_sync();
    if (t < 32) tmem_allocate<2>(at(&slot), 64); // allocate
    __syncthreads();
    u32 d = slot, mine = d + tmem_offset(tmem_first_lane(), 0);
    shape = instruction_descriptor<bf16>(256, 32);
    if (t == 0 && blockIdx.x == 0) tcgen05_mma<2>(d, ones, ones, shape, false), tcgen05_commit<2>(done);
    mbarrier_wait(done, 0), tcgen05_fence_after();
    tmem_load_row(row, mine), tmem_wait_loads(), out[128 * blockIdx.x + t] = row[7];
    tcgen05_fence_before(), SYNC;
    if (t < 32) tmem_free<2>(d, 64);
"""


@pytest.mark.parametrize("barrier", ["cluster_sync", "cluster_sync_relaxed"])
def test_a_pair_frees_only_when_both_blocks_are_done(barrier):
    body = PAIR.replace("SYNC", f"RIGHT({barrier}()) BROKEN(__syncthreads())")
    assert (twins.clean(lines(body), blocks=2, cluster=2, **ARCH)[:256] == 16).all()
    with pytest.warns(sim.KernelWarning, match="only after a barrier of both blocks"):
        twins.launch(lines(body), broken=True, blocks=2, cluster=2, **ARCH)


def test_a_relaxed_barrier_is_no_wait_for_a_product():
    body = PAIR.replace("SYNC", "cluster_sync()").replace("mbarrier_wait(done, 0),", "cluster_sync_relaxed(),")
    with pytest.raises(wb.KernelFault, match="may still be writing there"):
        twins.launch(lines(body), blocks=2, cluster=2, **ARCH)


def test_a_pair_allocates_only_when_both_blocks_have_started():
    body = (
        PAIR.replace("SYNC", "cluster_sync()")
        .replace("cluster_sync();", "", 1)
        .replace("__syncthreads", "cluster_sync")
    )
    with pytest.warns(sim.KernelWarning, match="may not have started"):
        twins.launch(lines(body), blocks=2, cluster=2, **ARCH)


def test_a_pair_allocates_together():
    body = PAIR.replace("SYNC", "cluster_sync()").replace("// allocate", "// here")
    body = lines(body.replace("if (t < 32) tmem_a", "if (t < 32 BROKEN(&& blockIdx.x == 0)) tmem_a"))
    body = body.replace("__syncthreads();\n    u32 d", "cluster_sync();\n    u32 d")
    twins.check(body, "deadlock", "the pair's other block to run tcgen05.alloc too", blocks=2, cluster=2, **ARCH)
    with pytest.raises(wb.KernelFault, match="takes a pair of blocks, but its cluster has 1"):
        twins.launch(body, **ARCH)
