"""cp.async, TMA and wgmma in flight, the proxy fence, and clusters."""

from pathlib import Path

import numpy as np
import pytest

from tests.sim.twins import INPUT, check, clean, launch, places
from workbench import sim

COPY = 'PTX("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(at(tile + t)), "l"(in + t));'
FILL = "for (int i = t; i < 512; i += 128) tile[i] = 1;"
TENSOR_LOAD = (
    'PTX("cp.async.bulk.tensor.2d.shared::cluster.global." TX "[%0], [%1, {0, 0}], [%2];" '
    ':: "r"(at(tile)), "l"(&map), "r"(full));'
)


@pytest.mark.parametrize(
    "wait",
    [
        'PLAIN("cp.async.commit_group;"); RIGHT(PLAIN("cp.async.wait_group 0;");) __syncthreads();',
        'PLAIN("cp.async.commit_group;"); RIGHT(PLAIN("cp.async.commit_group;");) PLAIN("cp.async.wait_group 1;"); '
        "__syncthreads();",
        'RIGHT(PLAIN("cp.async.commit_group;");) PLAIN("cp.async.wait_group 0;"); __syncthreads();',
        '__syncthreads(); PLAIN("cp.async.wait_all;"); RIGHT(__syncthreads();)',
    ],
    ids=["no wait", "too many groups left", "no commit", "barrier before the wait"],
)
def test_reading_what_cp_async_writes(wait):
    out, _ = check(f"{COPY}  // there\n{wait}\nout[t] = tile[127 - t];  // here", "race", "cp.async.wait_group")
    np.testing.assert_array_equal(out[:128], INPUT[127::-1])


def test_without_checks_a_missing_wait_shows_in_the_result():
    assert np.isnan(launch(f"{COPY} __syncthreads(); out[t] = tile[t];", checks=False)[:128]).all()


def test_cp_async_over_what_is_still_being_read():
    body = f"""
    tile[t] = 1;
    __syncthreads();
    out[t] = tile[127 - t];  // there
    RIGHT(__syncthreads();)
    {COPY}  // here
    """
    check(body, "race", "cp.async of thread")


def test_an_empty_cp_async_may_have_any_address():
    body = """
    u32 to = at(tile + 4 * t), size = RIGHT(0) BROKEN(4);
    PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(in - 99999), "r"(size));  // here
    PLAIN("cp.async.wait_all;");
    out[t] = tile[4 * t] + 1;
    """
    assert (check(body, "out-of-bounds")[0][:128] == 1).all()


@pytest.mark.parametrize(
    "wait",
    [
        "RIGHT(mbarrier_wait(full, 0);) __syncthreads();",
        "mbarrier_wait(full, RIGHT(0) BROKEN(1)); __syncthreads();",
        "if (t == 0) mbarrier_wait(full, 0); __syncwarp(); RIGHT(__syncthreads();)",
    ],
    ids=["no wait", "wrong parity", "only one thread waits"],
)
def test_reading_what_tma_writes(wait):
    body = f"""
    u32 full = new_barrier(barriers, 1);
    if (t == 0) mbarrier_arrive_expect(full, 512), bulk_load(tile, in, 512, full);  // there
    {wait}
    out[t] = tile[t];  // here
    """
    out, fault = check(body, "race", "TMA load", "full barrier")
    np.testing.assert_array_equal(out[:128], INPUT[:128])
    assert "cp.async.bulk" in fault.listing  # the helper's line is shown under the kernel's


def test_a_stage_released_before_it_is_read():
    body = """
    u32 full = new_barrier(barriers, 1), empty = new_barrier(barriers + 1, 96);
    #pragma unroll 1
    for (int lap = 0; lap < 3; ++lap)
        if (t == 0) {
            mbarrier_wait(empty, ~lap & 1);
            mbarrier_arrive_expect(full, 512), bulk_load(tile, in + 128 * lap, 512, full);  // here
        } else if (t >= 32) {
            mbarrier_wait(full, lap & 1);
            BROKEN(mbarrier_arrive(empty);)
            out[t] += tile[t];  // there
            RIGHT(mbarrier_arrive(empty);)
        }
    """
    assert check(body, "race", "release it only after its last read")[0][32] == 32 + 160 + 288


def test_one_lane_may_release_a_stage_after_ldmatrix():
    body = """
    u32 full = new_barrier(barriers, 1), empty = new_barrier(barriers + 1, 3), value;
    #pragma unroll 1
    for (int lap = 0; lap < 2; ++lap)
        if (t == 0) {
            mbarrier_wait(empty, ~lap & 1);
            mbarrier_arrive_expect(full, 512), bulk_load(tile, in, 512, full);  // here
        } else if (t >= 32) {
            mbarrier_wait(full, lap & 1);
            RIGHT(PTX("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(value)
                : "r"(at(tile + t % 8 * 4)));)
            BROKEN(value = ((u32*)tile)[t % 32];)  // there
            if (t % 32 == 0) mbarrier_arrive(empty);
            out[t] = __uint_as_float(value);
        }
    """
    assert check(body, "race")[0][39] == 7


SLOW_LOADS = {
    "ld": 'PTX("ld.shared.u32 %0, [%1];" : "=r"(v[0]) : "r"(at(tile + t % 32 * (slow ? 32 : 1))));',
    "ldmatrix": 'PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" '
    ': "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(at(tile + t % 32 * (slow ? 32 : 4))));',
}
#: What the readers do before they release, and what the copy's thread does after its wait.
REFILLS = {
    "the readers fence": ("RIGHT(fence_proxy_async();)", ""),
    "the copy's thread fences": ("", "RIGHT(fence_proxy_async();)"),
    "the value is used": ("RIGHT(out[512 + t] = v[0];)", ""),
    "it is used after another barrier": ("named_barrier_sync(1, 96); RIGHT(out[512 + t] = v[0];)", ""),
    "no conflicts": ("", ""),
}


@pytest.mark.parametrize("load", SLOW_LOADS)
@pytest.mark.parametrize("name", REFILLS)
def test_a_refill_can_overtake_a_slow_load(name, load):
    body = f"""
    u32 full = new_barrier(barriers, 1), empty = new_barrier(barriers + 1, 3), v[4];
    constexpr bool slow = {"RIGHT(0) BROKEN(1)" if name == "no conflicts" else 1};
    #pragma unroll 1
    for (int lap = 0; lap < 2; ++lap)
        if (t == 0) {{
            mbarrier_wait(empty, ~lap & 1); {REFILLS[name][1]}
            mbarrier_arrive_expect(full, 4096), bulk_load(tile, in, 4096, full);  // here
        }} else if (t >= 32) {{
            mbarrier_wait(full, lap & 1);
            {SLOW_LOADS[load]}  // there
            {REFILLS[name][0]} __syncwarp();
            if (t % 32 == 0) mbarrier_arrive(empty);
            out[t] = __uint_as_float(v[0]);
        }}
    """
    check(body, "proxy-fence", "Bank conflicts", "can then overtake")


def test_syncthreads_does_not_wait_for_a_slow_load_either():
    body = f"""
    u32 full = new_barrier(barriers, 1), v[4], slow = 1;
    #pragma unroll 1
    for (int lap = 0; lap < 2; ++lap) {{
        if (t == 0) mbarrier_arrive_expect(full, 4096), bulk_load(tile, in, 4096, full);  // here
        mbarrier_wait(full, lap & 1);
        {SLOW_LOADS["ld"]}  // there
        RIGHT(fence_proxy_async();) __syncthreads();
        out[t] = __uint_as_float(v[0]);
    }}
    """
    assert check(body, "proxy-fence", "can then overtake")[0][1] == 32


WARP_WIDE = {
    "ldmatrix": 'PTX("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(word) : "r"(at(tile + t % 8 * 4)));',
    "stmatrix": 'PTX("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" :: "r"(at(tile + 4 * t)), "r"(word));',
    "wgmma": "WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0);",
}
READY = f"{FILL} fence_proxy_async(); __syncthreads(); float sums[4] = {{}}; u32 word = 0;"


@pytest.mark.parametrize("name", WARP_WIDE)
def test_a_warp_wide_instruction_is_no_barrier_for_other_accesses(name):
    body = f"""{READY}
    tile[512 + t] = t;  // there
    {WARP_WIDE[name]} RIGHT(__syncwarp();)
    out[t] = tile[512 + t ^ 1] + 0 * (sums[0] + word);  // here
    """
    assert check(body, "race", "that is no barrier", "Put __syncwarp() after")[0][6] == 7


def test_ldmatrix_does_not_release_the_other_lanes_loads():
    body = f"""
    u32 empty = new_barrier(barriers, 1); {READY}
    if (t < 32) {{
        out[t] = tile[511];  // there
        {WARP_WIDE["ldmatrix"]} RIGHT(__syncwarp();)
        if (t == 0) mbarrier_arrive(empty);
        out[32 + t] = word;
    }}
    if (t == 32) mbarrier_wait(empty, 0), tile[511] = 2;  // here
    """
    assert check(body, "race", "Put __syncwarp() after")[0][31] == 1


@pytest.mark.parametrize("name", WARP_WIDE)
def test_a_warp_wide_access_is_in_order_with_every_lane_of_its_warp_and_no_other(name):
    body = f"""{READY}
    if (t == RIGHT(5) BROKEN(37)) tile[0] = 2, fence_proxy_async();  // there
    if (t < {128 if name == "wgmma" else 32}) {{ {WARP_WIDE[name]} }}  // here
    if (t == 9) tile[1] = tile[2];
    out[t] = sums[0] + word;
    """
    if name == "wgmma":  # Its first 256 bytes are B, which all four warps read. The rest of these are warp 0's rows.
        body = body.replace("tile[0]", "tile[64]").replace("tile[1]", "tile[65]")
    check(body, "race")


def test_one_lane_may_fence_and_send_what_stmatrix_wrote():
    body = f"""
    u32 word = __float_as_uint(t);
    if (t < 32) {WARP_WIDE["stmatrix"]}  // there
    if (t == 9) {{ RIGHT(fence_proxy_async();) bulk_store(out, tile, 128); }}  // here
    PLAIN("cp.async.bulk.wait_group 0;");
    """
    np.testing.assert_array_equal(check(body, "proxy-fence")[0][:32], np.arange(32))


def test_one_lane_may_publish_what_wmma_stored():
    body = """
    u32 full = new_barrier(barriers, 1);
    if (t < 32) {
        RIGHT(PTX("wmma.store.d.sync.aligned.row.m16n16k16.global.f32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};"
            :: "l"(out), "f"(3.f));)
        BROKEN(out[8 * t] = 3;)  // there
        if (t == 9) mbarrier_arrive(full);
    } else if (t < 64) mbarrier_wait(full, 0), out[256 + t] = out[t % 32 * 8];  // here
    """
    assert (check(body, "race")[0][288:320] == 3).all()


def test_a_box_delivers_all_its_bytes_even_outside_the_array():
    body = f"""
    u32 full = new_barrier(barriers, 1);
    if (t == 0) {{ mbarrier_arrive_expect(full, RIGHT(2048) BROKEN(1024)); {TENSOR_LOAD} }}
    mbarrier_wait(full, 0);  // here
    out[t] = tile[256 + t ^ 4] + 1;
    """
    out, _ = check(body, "deadlock", "expects 1,024 bytes and has been sent 2,048", "threads 0-127", "phase 0")
    assert (out[:128] == 1).all()


@pytest.mark.parametrize(
    "ordering",
    [
        "RIGHT(fence_proxy_async();) __syncthreads();",
        "__syncthreads(); if (t == RIGHT(0) BROKEN(1)) fence_proxy_async();",
        "if (t == 0) fence_proxy_async(); __syncthreads(); if (t == 5) fence_proxy_async(); RIGHT(__syncwarp();)",
        "RIGHT(__syncwarp();) if (t % 32 == 0) fence_proxy_async(); __syncthreads();",
        "if (RIGHT(1) BROKEN(t != 77)) fence_proxy_async(); __syncthreads();",
    ],
    ids=[
        "none",
        "in the issuer, after the barrier",
        "in a third thread",
        "in one lane for its warp",
        "all but one writer",
    ],
)
def test_ordinary_stores_reach_tma_only_through_a_proxy_fence(ordering):
    body = f"""
    fence_proxy_async();
    tile[t] = in[t];  // there
    {ordering}
    if (t == 0) bulk_store(out, tile, 512);  // here
    PLAIN("cp.async.bulk.wait_group.read 0;");
    """
    np.testing.assert_array_equal(check(body, "proxy-fence", "TMA store")[0][:128], INPUT[:128])


def test_a_tma_store_needs_the_barrier_too():
    body = """
    tile[t] = in[t];  // there
    fence_proxy_async();
    RIGHT(__syncthreads();)
    if (t == 0) bulk_store(out, tile, 512);  // here
    PLAIN("cp.async.bulk.wait_group 0;");
    """
    check(body, "race")


def test_overwriting_what_a_tma_store_still_reads():
    body = """
    tile[t] = in[t], fence_proxy_async(), __syncthreads();
    if (t == 0) bulk_store(out, tile, 512);  // there
    RIGHT(PLAIN("cp.async.bulk.wait_group.read 0;");)
    __syncthreads();
    tile[t] = 0;  // here
    PLAIN("cp.async.bulk.wait_group.read 0;");
    """
    check(body, "race", "may still be reading", "wait_group.read")


def test_wgmma_needs_a_proxy_fence_after_stores():
    body = f"""
    {FILL}  // there
    RIGHT(fence_proxy_async();)
    __syncthreads();
    float sums[4] = {{}};
    WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0);  // here
    out[t] = sums[0];
    """
    assert (check(body, "proxy-fence", "wgmma")[0][:128] == 8).all()


def test_wgmmas_own_threads_may_fence_after_the_barrier_but_not_before_it():
    body = """
    if (t >= 128) for (int i = t - 128; i < 512; i += 128) tile[i] = 1;  // there
    if (t < 128) fence_proxy_async();
    __syncthreads();
    if (t >= 128) return;
    RIGHT(fence_proxy_async();)
    float sums[4] = {};
    WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0);  // here
    """
    check(body, "proxy-fence", threads=256)


def test_wgmma_needs_none_after_cp_async():
    body = """
    PTX("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" :: "r"(at(tile + 4 * t)), "l"(in));
    __syncthreads();
    float sums[4] = {};
    WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0);
    out[t] = sums[0];
    """
    assert (clean(body)[:128] == 2 * (1 + 4 + 9)).all()


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        ("WGMMA_COMMIT; RIGHT(WGMMA_WAIT(0);) out[t] = sums[2];", "accumulator"),
        ("WGMMA_COMMIT; RIGHT(WGMMA_COMMIT;) WGMMA_WAIT(1); out[t] = sums[2];", "accumulator"),
        ("RIGHT(WGMMA_COMMIT;) WGMMA_WAIT(0); out[t] = sums[2];", "accumulator"),
        ("WGMMA_COMMIT; RIGHT(WGMMA_WAIT(0);) __syncthreads(); tile[t] = 0;", "race"),
    ],
    ids=["no wait", "too many groups left", "no commit", "its tile overwritten"],
)
def test_wgmma_in_flight(after, kind):
    body = f"""
    {FILL} fence_proxy_async(); __syncthreads();
    float sums[4] = {{}};
    WGMMA_FENCE; multiply(sums, tile);  // there
    {after}  // here
    """
    check(body, kind, "wgmma.wait_group")


@pytest.mark.parametrize("place", places)
@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("overwrite", ["t == 0", "(__syncthreads(), t == 128)"])
def test_one_warps_wait_frees_the_tiles_of_all_four(overwrite, cluster, place):
    body = f"""{READY}
    if (t < 128) {{
        if (t >= 96) __nanosleep(2000);
        WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT;  // there
        RIGHT(WGMMA_WAIT(0);)
    }}
    if ({overwrite}) tile[0] = tile[511] = 0;  // here
    if (t < 128) {{ WGMMA_WAIT(0); if (blockIdx.x == 0) out[t] = sums[0]; }}
    """
    options = {"threads": 256, "blocks": cluster, "cluster": (cluster,)}
    assert (launch(body, place=place, **options)[:128] == 8).all()
    if place is np.asarray:
        check(body, "race", **options)


def test_a_release_between_a_wgmma_and_its_wait_frees_nothing_though_the_wait_comes_first():
    body = f"""
    u32 empty = new_barrier(barriers, 1); {READY}
    if (t < 128) {{
        WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT;  // there
        BROKEN(if (t == 0) mbarrier_arrive(empty);) WGMMA_WAIT(0); RIGHT(if (t == 64) mbarrier_arrive(empty);)
    }}
    if (t == 128) {{ for (int i = 0; i < 50; ++i) __nanosleep(1); mbarrier_wait(empty, 0), tile[0] = 0; }}  // here
    """
    check(body, "race", threads=256)


def test_a_wait_covers_the_other_warps_loads_only_up_to_the_wgmma():
    body = f"""{READY}
    tile[512] = 5; __syncthreads();
    RIGHT(word = *(volatile float*)(tile + 512);) WGMMA_FENCE; multiply(sums, tile); WGMMA_COMMIT;
    BROKEN(word = *(volatile float*)(tile + 512);)  // there
    WGMMA_WAIT(0);
    if (t == 0) tile[512] = 6;  // here
    out[t] = word + sums[0];
    """
    assert (check(body, "race")[0][:128] == 13).all()


def test_wgmma_without_its_fence():
    body = f"""
    {FILL} fence_proxy_async(); __syncthreads();
    float sums[4] = {{}};
    RIGHT(WGMMA_FENCE;) multiply(sums, tile); WGMMA_COMMIT; WGMMA_WAIT(0);  // here
    """
    check(body, "accumulator", "wgmma.fence")


def test_an_mbarrier_used_before_its_initialisation_is_published():
    body = """
    if (t == 0) mbarrier_init(at(barriers), 128);  // there
    RIGHT(__syncthreads();)
    mbarrier_arrive(at(barriers));  // here
    """
    check(body, "race", "initialised")


def test_an_mbarrier_that_was_overwritten():
    body = """
    u32 barrier = new_barrier((u64*)tile + RIGHT(64) BROKEN(63), 128);
    tile[t] = 0;
    mbarrier_arrive(barrier);  // here
    """
    check(body, "uninitialized", "overwritten")


def test_more_arrivals_than_the_count():
    check("mbarrier_arrive(new_barrier(barriers, RIGHT(128) BROKEN(4)));  // here", "barrier", "128 arrivals", "only 4")


CLUSTER = """
    tile[t] = in[t] + blockIdx.x;  {written}
    {first}(PLAIN("barrier.cluster.arrive; barrier.cluster.wait;");) {instead}
    u32 theirs; PTX("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(at(tile + t)), "r"(blockIdx.x ^ 1));
    PTX("ld.shared::cluster.f32 %0, [%1];" : "=f"(out[128 * blockIdx.x + t]) : "r"(theirs));  {read}
    {last}(PLAIN("barrier.cluster.arrive; barrier.cluster.wait;");)
"""


@pytest.mark.parametrize(
    ("instead", "phrase"),
    [
        ("", "may not have started"),
        ('BROKEN(PLAIN("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");)', "nothing orders"),
    ],
)
def test_reading_another_block_too_early(instead, phrase):
    body = CLUSTER.format(written="", first="RIGHT", instead=instead, read="// here", last="")
    out, _ = check(body.replace("    (PLAIN", "    RIGHT(PLAIN"), "race", phrase, blocks=2, cluster=(2,))
    assert (out[5], out[128 + 5]) == (6, 5)


def test_exit_while_another_block_still_reads():
    body = CLUSTER.format(written="", first="RIGHT", instead="BROKEN(cluster_sync();)", read="// there", last="RIGHT")
    check(body + "return;  // here", "early-exit", "may still be touching", blocks=2, cluster=(2,))


def test_what_is_only_suspect_is_a_warning():
    start = "u32 full = new_barrier(barriers, 1); if (t == 0) { mbarrier_arrive_expect(full, 2048);"
    with pytest.warns(sim.KernelWarning, match="may still be in flight") as caught:
        launch(start + TENSOR_LOAD + "}")
    assert "tests" in Path(caught[0].filename).parts  # The launch's caller is blamed, and not the simulator.
