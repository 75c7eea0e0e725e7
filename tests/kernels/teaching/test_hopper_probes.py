"""Each device helper against the model that its view draws: in the simulator, and on a Hopper GPU if there is one."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.kernels import GemmConfig, SharedTile, hopper
from workbench.kernels.teaching.hopper.boxes import UNTOUCHED
from workbench.layout import Descriptor


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu("sm_90a"))])
def simulate(request):
    return request.param == "simulator"


def agrees(result, simulate):
    assert result.run.simulated == simulate
    np.testing.assert_array_equal(result.found, result.predicted)


def random_boxes(seed, lowest):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        swizzle = int(rng.choice([0, 32, 64, 128]))
        shape = int(rng.integers(1, 20)), 8 * int(rng.integers(1, (swizzle or 160) // 16 + 1))
        at = int(rng.integers(lowest, 24)), 8 * int(rng.integers(lowest // 4, 6))
        yield hopper.Box((int(rng.integers(1, 30)), int(rng.integers(1, 70))), shape, at, swizzle)


def test_a_load_lands_as_predicted(simulate):
    for box in random_boxes(0, -8):
        agrees(hopper.load_box(box, simulate=simulate), simulate)


def test_a_store_lands_as_predicted(simulate):
    for box in random_boxes(1, 0):
        agrees(hopper.store_box(box, simulate=simulate), simulate)


def test_the_edges_of_a_box():
    assert hopper.Box((2, 8), (3, 8), (-1, 0)).loaded()[:, 0].tolist() == [0, 1, 9]
    narrow = hopper.Box((8, 8), (8, 8), swizzle=128)
    assert (narrow.loaded().shape, narrow.bytes, narrow.offsets()[1, 0]) == ((8, 64), 128, 72)
    assert (hopper.Box((1, 9), (1, 24)).stored() != UNTOUCHED).sum() == 16


@pytest.mark.parametrize(("copy", "at"), [(hopper.load_box, (0, 4)), (hopper.store_box, (-1, 0))])
def test_an_illegal_corner_never_reaches_a_gpu(copy, at):
    with pytest.raises(ValueError, match=r"16 bytes|negative"):
        copy(hopper.Box((8, 16), (8, 8), at))


@pytest.mark.parametrize(
    ("steps", "arrivals", "phases"),
    [
        ("expect 512, copy, copy, expect 256, copy", 1, [0, 0, 0, 1, 1, 2]),
        ("Arrive;arrive,\n arrive, arrive,", 2, [0, 0, 1, 1, 2]),
        ("copy, expect 256, arrive", 2, [0, 0, 0, 1]),
        ("expect 1024, copy, copy", 1, [0, 0, 0, 0]),
        ("expect 256, copy", 2, [0, 0, 0]),
    ],
)
def test_a_barrier_goes_through_its_phases(steps, arrivals, phases, simulate):
    assert [state.phase for state in hopper.barrier_states(steps, arrivals)] == phases
    waits = hopper.run_barrier(steps, arrivals, simulate=simulate)
    agrees(waits, simulate)
    assert waits.found[0].tolist() == [False, True]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("", "1 to 32"),
        ("wait", "not 'wait'"),
        ("expect 256, arrive", "too many"),
        ("expect 100, copy", "156 bytes more"),
    ],
)
def test_steps_that_make_no_sense_are_refused(steps, message):
    with pytest.raises(ValueError, match=message):
        hopper.run_barrier(steps)


@pytest.mark.parametrize("major", ["K", "MN"])
def test_wgmma_reads_a_tile_where_its_layout_puts_it(major, simulate):
    for swizzle in (0, 32, 64, 128):
        tile = SharedTile.for_wgmma(128, 64, major, swizzle)
        for k in (0, 16, 48):
            descriptor = tile.descriptor(2048).advance(2 * tile.layout.layout(0, k))
            read = hopper.read_operand(descriptor, 128, major, simulate=simulate)
            agrees(read, simulate)
            assert read.bits == descriptor.encode()
            np.testing.assert_array_equal(read.found, 2048 + 2 * tile.layout.offsets()[:, k : k + 16])


@pytest.mark.parametrize("major", ["K", "MN"])
def test_wgmma_follows_any_offsets(major, simulate):
    rng = np.random.default_rng(2)
    for swizzle in (0, 32, 64, 128) * 3:
        start, leading, stride = (128 * rng.integers(0, 24, 3)).tolist()
        descriptor = Descriptor(1024 + start, leading, stride, swizzle)
        agrees(hopper.read_operand(descriptor, 32, major, simulate=simulate), simulate)


def test_a_descriptor_outside_the_probe_is_refused():
    with pytest.raises(ValueError, match="owns the shared addresses"):
        hopper.read_operand(Descriptor(0, 16, 1024, 128))


def test_the_iterator_wraps_resets_and_steps(simulate):
    moves = [("step", 32), ("advance", 0), ("advance", 1), ("advance", 2), ("reset", 2), ("step", 64), ("step", -32)]
    walked = hopper.walk(Descriptor(1024, 16, 1024, 128), 3, 8192, moves, simulate=simulate)
    assert walked.found == walked.predicted
    assert [descriptor.start - 1024 for descriptor in walked.found] == [32, 8224, 16416, 0, 16384, 16448, 16416]


@pytest.mark.parametrize(("n", "dtype"), [(8, np.float16), (40, ml_dtypes.bfloat16), (256, np.float16)])
def test_wgmma_of_any_width_clears_or_accumulates(n, dtype, simulate):
    rng = np.random.default_rng(n)
    a, b, c = (rng.integers(-8, 9, (64, columns)) for columns in (64, n, n))
    operands = a.astype(dtype), b.astype(dtype)
    np.testing.assert_array_equal(hopper.one_tile(*operands, np.nan, simulate=simulate).matrix, a @ b)
    np.testing.assert_array_equal(hopper.one_tile(*operands, c, True, simulate=simulate).matrix, a @ b + c)


@pytest.mark.parametrize("line", ["wgmma_fence();", "wgmma_commit();", "wgmma_wait<0>();"])
def test_the_fence_the_commit_and_the_wait_are_each_needed(line):
    ones = np.ones((64, 64), np.float16)
    with pytest.raises(wb.KernelFault):
        hopper.one_tile(ones, ones[:, :8], source=(hopper.FOLDER / "one_tile.cu").read_text().replace(line, ""))


@pytest.mark.parametrize("order", ["row-major", "column-major"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (2, 2), (2, 3), (4, 2)])
def test_multicast_reaches_the_blocks_of_each_mask(shape, order, simulate):
    cluster = hopper.Cluster(*shape, order)
    found, ranks = hopper.multicast(cluster, simulate=simulate), range(cluster.size)
    assert found.coords == [cluster.coord(rank) for rank in ranks]
    assert found.masks == [cluster.masks(rank) for rank in ranks]
    assert found.senders == [cluster.sharers(rank) for rank in ranks]


def test_the_masks_of_a_square_cluster():
    assert hopper.Cluster(2, 2).masks(3) == (0b1100, 0b1010)
    assert hopper.Cluster(2, 2, "column-major").masks(3) == (0b1010, 0b1100)


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(
    "config",
    [
        GemmConfig("mma", (64, 64, 64)),
        GemmConfig("mma", (128, 128, 32)),
        GemmConfig("wgmma", (64, 64, 64), stages=2),
        GemmConfig("wgmma", (128, 64, 64), stages=2),
        GemmConfig("wgmma_simple", (128, 256, 64), stages=1),
        kernels.LADDER["multicast"].config,
    ],
    ids=str,
)
def test_the_budget_holds_as_many_blocks_as_the_driver_says(config):
    a = wb.to_device(np.zeros((1024, 64), np.float16), arch="sm_90a")
    chip, kernel = wb.chip(a), kernels.plan_gemm(a, a.T, config=config).kernel
    resident = kernel.resident_blocks(chip, config.threads, config.shared_bytes, config.cluster_size)
    assert hopper.budget(config).blocks_per_sm == -(-resident // chip.sm_count)
