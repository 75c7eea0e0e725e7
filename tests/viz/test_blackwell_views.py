"""The pictures of tensor memory, read back and held to the PTX manual's figures."""

import itertools

import numpy as np
import pytest

import workbench as wb
from workbench import kernels, layout, viz
from workbench.kernels import hopper
from workbench.layout import tcgen05_mma
from workbench.viz.hopper.pipelines import picture


def labels(panel):
    return [[" ".join(panel.label_at(row, col)) for col in range(panel.shape[1])] for row in range(panel.shape[0])]


def test_64_rows_take_the_first_half_of_each_quarter():
    matrix, memory = viz.tensor_memory(tcgen05_mma(64, 8)).panels
    assert [row[0] for row in labels(matrix)] == ["lanes 0-15", "lanes 32-47", "lanes 64-79", "lanes 96-111"]
    assert labels(memory)[2:4] == [["m 16-31 n 0-3", "m 16-31 n 4-7"], ["", ""]]


def test_a_pair_with_128_rows_folds_n_into_the_upper_lanes():
    grid = viz.show(tcgen05_mma(128, 64, pair=True))
    matrix, first, second = grid.panels
    assert labels(matrix)[5] == ["block 1 lanes 16-31", "block 1 lanes 80-95"]
    assert (labels(first)[4], labels(second)[5]) == (["m 0-15 n 32-63"], ["m 80-95 n 32-63"])
    assert matrix["_piece"][5, 1] == second["_piece"][5, 0] and "32 columns" in grid.caption


@pytest.mark.parametrize(("kind", "scale"), [("bf16", ""), ("tf32", ""), ("e2m1", "ue8m0")])
def test_a_takes_32_bytes_of_each_lane(kind, scale):
    assert "A takes 8 columns" in viz.tensor_memory(tcgen05_mma(128, 8, kind, scale_type=scale), "A").caption


def test_scales_start_at_their_byte():
    (panel,) = viz.tensor_memory(tcgen05_mma(128, 40, "e2m1", scale_type="ue8m0"), "SFB", byte=2).panels
    assert labels(panel)[7] == ["", "", "7", "7", "", "", "39", "39"] and labels(panel)[8][6] == ""
    lower, upper = viz.tensor_memory(tcgen05_mma(128, 64, "e4m3", pair=True, scale_type="ue8m0"), "SFB").panels
    assert (lower["n"][0, 0], upper["n"][0, 0]) == (0, 32) and "64-95, 96-127" in upper.title


def test_a_load_shows_lanes_and_whole_registers():
    memory, registers = viz.show("tcgen05.ld.sync.aligned.16x256b.x1.b32").panels
    assert (memory.rows, labels(memory)[9][3], memory["register"][9, 3]) == ("lane", "T5 V3", 3)
    assert labels(registers)[5] == ["1,2", "1,3", "9,2", "9,3"]
    assert viz.show("SM100_TMEM_LOAD_32dp32b2x_16b").panels[0]["register"][0].tolist() == [0, 0, 1, 1]


def test_both_descriptors():
    bits, fields = viz.instruction_descriptor("0x8400490U").panels
    assert "".join(labels(bits)[0]) == f"{0x8400490:032b}"
    assert (fields.row_names[1], labels(fields)[1]) == ("bits 17-22", ["n = 32: N is 256, in units of 8"])
    scaled = viz.instruction_descriptor(tcgen05_mma(128, 8, "e2m1", scale_type="ue4m3").descriptor)
    assert ["scale_type = 0: the scales are ue4m3"] in labels(scaled.panels[1])
    word = viz.descriptor(layout.Tcgen05Descriptor(1024, 16, 1024, 128)).panels[0]
    assert word.fields["field"].cell_text(0, 63 - 46) == "tcgen05" and not word.marked.any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: viz.tensor_memory("SM80_16x8x16_F32F16F16F32_TN"), "takes a tcgen05.mma"),
        (lambda: viz.tensor_memory(tcgen05_mma(128, 8), "SFA"), "not an operand"),
        (lambda: viz.tensor_memory(tcgen05_mma(128, 8, "e2m1", scale_type="ue8m0"), "SFA", 1), "byte 0 or 2"),
        (lambda: viz.instruction_descriptor(0x8400490, "mxf4"), "bit|takes"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_pairs_pipeline_has_three_roles_the_tensor_core_and_two_accumulators():
    a = np.ones((3 * 256, 128), np.float16)
    with wb.watch(trace=True) as runs:
        kernels.gemm(a, a[:64].T, config=kernels.Sm100Config(64, pair=True, stages=2, max_blocks=2))
    history = hopper.history(runs[0], steps=2)
    assert history.roles == ("producer", "issuer", "tensor core", "epilogue") and history.other_blocks == ["block 1"]
    said = " ".join(state.sentence for state in history.moments)
    assert said.count("into its own stage") == said.count("Tensor core releases") == 6 and "multicast" not in said
    laps = [
        [state for state, _ in itertools.groupby(row)]
        for row in zip(*(s.accumulators for s in history.moments), strict=True)
    ]
    assert laps == [["empty", "summing", "full", "reading"] * count + ["empty"] for count in (2, 1)]
    assert picture(history, 0).panels[-1].shape == (2, len(history.moments))
    with pytest.raises(ValueError, match="block=0"):
        hopper.history(runs[0], block=1)
