"""Each test runs in the simulator, and again on a GPU where there is one."""

import numpy as np
import pytest

from workbench import layout
from workbench.kernels import probes
from workbench.kernels.teaching import launching
from workbench.layout import LayoutError, Tensor
from workbench.layout.atoms.instructions import instructions

F16 = "SM80_16x8x16_F32F16F16F32_TN"


def places(arch):
    @pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu(arch))])
    def place(request, monkeypatch):
        """Sends the probes to one place, and gives a check that they say so."""
        if request.param == "simulator":
            monkeypatch.setattr(launching.runtime, "to_device", lambda array, arch: array)
        return lambda where: ("simulat" in where.lower()) == (request.param == "simulator")

    return place


ran_here, ran_on_hopper = places("sm_80"), places("sm_90a")


@pytest.mark.parametrize(
    ("source", "target", "dtype"),
    [
        ("(4,8):(8,1)", "(4,8):(1,4)", np.float32),
        ("((2,3),(5,10)):((1,20),(2,0))", "(30,10):(11,1)", np.uint8),
        ("Sw<3,4,3> o smem_ptr[16b](unset) o (8,64):(64,1)", "512:1", np.float16),
        ("Sw<3,4,3>_smem_ptr[16b](0x100) o (8,64):(64,1)", "Sw<2,0,-2> o 0 o 512:1", np.int16),
        ("11 o (3,4):(-4,-1)", "12:2", np.int64),
        ("1:0", "1:5", np.int32),
    ],
)
def test_copy_follows_both_layouts(ran_here, source, target, dtype):
    source = Tensor(np.arange(1, 601).astype(dtype), source)
    target, expected = (Tensor(np.full(600, 77, dtype), target) for _ in range(2))
    assert ran_here(probes.copy(source, target))
    for index in range(source.size):
        expected[index] = source[index]
    np.testing.assert_array_equal(target.buffer, expected.buffer)


@pytest.mark.parametrize("text", ["(_4,3):(_-1,-4)", "-2 o (2,3,2):(5,0,1)", "Sw<2,0,2> o 7 o (3,4):(4,1)", "5:3"])
def test_read_through_finds_the_layouts_offsets(ran_here, text):
    np.testing.assert_array_equal(probes.read_through(text).offsets, layout.parse(text).offsets())


def test_copy_within_one_buffer(ran_here):
    matrix = np.arange(36).reshape(6, 6)
    probes.copy(Tensor(matrix), Tensor(matrix.T))
    np.testing.assert_array_equal(matrix, np.arange(36).reshape(6, 6).T)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("8:1", "9:1", "8 elements and the target 9"),
        ("8:2", "8:1", "offset 10, outside a buffer of 9"),
        ("8:1", "8:-1", "offset -1, outside"),
        ("8:1", "(2,4):(1,1)", "share offset 1"),
    ],
)
def test_copy_refuses_before_the_launch(source, target, message):
    with pytest.raises(LayoutError, match=message):
        probes.copy(Tensor(np.zeros(9), source), Tensor(np.zeros(9), target))


@pytest.mark.parametrize("matrix", ["(8,16):(16,1)", "(6,10):(10,1)", "(5,9):(1,7)"])
@pytest.mark.parametrize("threads", ["(2,4):(4,1)", "(4,2):(1,4)"])
def test_partition_agrees_with_local_tile_and_local_partition(ran_here, matrix, threads):
    run = probes.partition(matrix, (4, 8), threads)
    assert ran_here(run.where) and run.copied and run.outside == 0 and (run.visits == 1).all()
    np.testing.assert_array_equal(run.predicted, (run.block, run.thread))
    rows, columns = run.visits.shape
    coordinates = layout.parse(f"({rows},{columns}):(1@0,1@1)")
    for block in range(run.work.extents[2]):
        for thread in range(8):
            mine = layout.local_partition(layout.local_tile(coordinates, (4, 8), block), threads, thread)
            for row, column in mine.coordinates().reshape(-1, 2):
                if row < rows and column < columns:
                    assert (run.block[row, column], run.thread[row, column]) == (block, thread)


def test_unguarded_ragged_tiles_wrap_into_the_next_row(ran_here):
    run = probes.partition("(6,10):(10,1)", (4, 4), "(2,2):(2,1)", guard=False)
    assert (run.visits[1:, :2] == 2).all() and (run.visits[:, 2:] == 1).all()
    assert run.outside == 8 * 12 - 60 - 10


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("matrices", [1, 2, 4])
def test_ldmatrix(ran_here, matrices, trans):
    starts = 8 * np.random.default_rng(matrices).permutation(512)[:32]
    run = probes.ldmatrix(matrices, trans, starts)
    lane, column = layout.atom(f"ldmatrix.x{matrices}{'.trans' * trans}").coords("DST")
    assert ran_here(run.where)
    np.testing.assert_array_equal(run.held, starts[lane] + column)
    assert run.shared.max() < 1 << 18 and len(set(run.generic - run.shared)) == 1


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("matrices", [1, 2, 4])
def test_stmatrix(ran_on_hopper, matrices, trans):
    run = probes.stmatrix(matrices, trans)
    atom = layout.atom(f"stmatrix.x{matrices}{'.trans' * trans}")
    assert ran_on_hopper(run.where)
    for row, column in np.ndindex(run.lane.shape):
        assert atom.owners("SRC", row, column) == [(run.lane[row, column], run.value[row, column])]


@pytest.mark.parametrize(
    ("starts", "message"),
    [([4] * 32, "byte 8"), ([4096] * 32, "outside"), ([0] * 8, "32 lanes"), ([0.5] * 32, "whole")],
)
def test_ldmatrix_refuses_what_would_fault(starts, message):
    with pytest.raises(ValueError, match=message):
        probes.ldmatrix(4, False, starts)


def one_of_each_map(sparse):
    """Types of one width share their maps, so one instruction stands for each shape, input width and output width."""
    chosen = {}
    for op in instructions():
        if op.family == "mma" and not op.kind and op.a_type != "b1" and op.sparse == sparse:
            chosen.setdefault((op.m, op.k, op.container_bits, op.d_type), op)
    return [op.name for op in chosen.values()]


@pytest.mark.parametrize("name", [*one_of_each_map(sparse=False), "SM80_16x8x16_F32BF16BF16F32_TN"])
def test_measured_mma_maps_equal_the_table(ran_on_hopper, name):
    measured = probes.mma(name)
    assert ran_on_hopper(measured.where)
    for operand in "ABC":
        np.testing.assert_array_equal(measured.held[operand], layout.atom(name).tv(operand).offsets(), operand)


def test_the_mma_probe_reports_what_the_instruction_did(monkeypatch):
    """With two of D's values swapped behind its back, the probe's answer changes in just that way."""
    from workbench.kernels.teaching.probes import single_mma

    real = single_mma.run_mma

    def swapped(*arguments):
        d, where = real(*arguments)
        return d[..., [0, 2, 1, 3]], where

    monkeypatch.setattr(single_mma, "run_mma", swapped)
    measured, atom = probes.mma(F16), layout.atom(F16)
    assert not measured.agrees_with(atom)
    np.testing.assert_array_equal(measured.held["C"], atom.c.offsets()[:, [0, 2, 1, 3]])


@pytest.mark.parametrize("name", one_of_each_map(sparse=True))
def test_sparse_maps_and_metadata_give_the_right_product(ran_on_hopper, name):
    atom, random = layout.atom(name), np.random.default_rng(0)
    (m, n, k), bits = atom.shape_mnk, atom.instruction.container_bits
    # A code names two of four units. A unit is an element, half of a tf32, or a pair of 4-bit values.
    span = {32: 2, 4: 8}.get(bits, 4)
    choices = [(0, 1), (2, 3)] if bits == 32 else [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)]
    units = np.array(choices)[random.integers(len(choices), size=(m, k // span))]
    kept = {2: units[..., :1] // 2, 4: units, 8: (2 * units[..., None] + [0, 1]).reshape(m, -1, 4)}[span]
    columns = (kept + span * np.arange(k // span)[:, None]).reshape(m, k // 2)
    stored, b = random.integers(1, 4, (m, k // 2)), random.integers(-3, 4, (n, k))
    a = np.zeros((m, k), int)
    np.put_along_axis(a, columns, stored, axis=1)

    for selector in range(256 * span // (m * k)):
        thread, bit = atom.metadata_bits(selector)
        metadata = np.full(32, 0x44444444)
        metadata[thread] = 0
        np.add.at(metadata, thread, (units[..., 0] | units[..., 1] << 2) << bit)
        fragments = stored.ravel(order="F")[atom.a_stored.offsets()], b[atom.coords("B")]
        d, where = probes.run_mma(atom.instruction, fragments[0][None], fragments[1][None], metadata[None], selector)
        assert ran_on_hopper(where)
        np.testing.assert_array_equal(d[0], (a @ b.T)[atom.coords("C")], f"selector {selector}")


@pytest.mark.parametrize("name", ["ldmatrix.x4", "SM90_64x8x16_F32F16F16_RS", "SM80_SPARSE_16x8x32_F32F16F16F32_TN"])
def test_the_mma_probe_names_what_it_cannot_measure(name):
    with pytest.raises(ValueError, match="This probe"):
        probes.mma(name)


@pytest.mark.parametrize("warps", [(1, 1), (2, 2), (4, 1), (1, 4), (3, 2)])
def test_warps_hold_what_the_tiled_mma_says(ran_here, warps):
    run = probes.warp_tile(*warps)
    assert ran_here(run.where) and run.error < 1e-5
    assert run.agrees_with(layout.tiled_mma(F16, warps, (16 * warps[0], 16 * warps[1], 16)))


def test_cute_agrees_with_the_hand_written_kernel(ran_here):
    mma = layout.tiled_mma(F16, (2, 2, 1), (32, 32, 16))
    run = probes.cute_tile(mma)
    assert ran_here(run.where) and run.agrees_with(mma)
    np.testing.assert_array_equal(run.d, probes.warp_tile(2, 2).d)


@pytest.mark.long
def test_cute_agrees_on_a_permuted_tile(ran_here):
    mma = layout.tiled_mma(F16, "(2,2,1):(2,1,0)", "<(16,2,2):(1,32,16),(2,4,4):(1,8,2),32>")
    run = probes.cute_tile(mma)
    assert ran_here(run.where) and run.agrees_with(mma) and run.error < 1e-5
