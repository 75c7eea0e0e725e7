"""Mistakes with reductions into another block, and with im2col. The right forms are among the H100's recordings."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import cases, traversals


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("finish(out, barrier);", "out[threadIdx.x] = tile[0]; finish(out, barrier);", "red.async"),
        ("finish(out, barrier);", "out[threadIdx.x] = tile[700]; finish(out, barrier);", "TMA"),
        ("unsigned place", "tile[threadIdx.x] = 0; unsigned place", "updates"),
    ],
    ids=["read before the wait", "read of the bulk's bytes", "cleared with no barrier"],
)
def test_a_reduction_into_another_block_can_race(old, new, phrase):
    right = cases()["remote-add.u32"]
    broken = replace(right, source=right.source.replace(old, new))
    with pytest.raises(wb.KernelFault, match=phrase) as caught:
        broken.run(broken.kernel())
    assert caught.value.kind == "race"


def test_an_im2col_copy_needs_its_kind_of_map_and_a_start_in_the_bounding_box():
    case = traversals.load("wrong", *traversals.IM2COL[1])
    kernel, out, images = case.kernel(), np.zeros(1024, np.uint32), np.zeros((3, 7, 16), np.uint16)
    for tensor_map, phrase in (
        (wb.TensorMap(images, (1, 32, 8)), "im2col copy with a tiled tensor map"),
        (wb.TensorMap(images, (32, 8), im2col=((0,), (0,))), r"pixel \(-1,\), outside the map's bounding box"),
    ):
        with pytest.raises(wb.KernelFault, match=phrase):
            kernel(1, 32, (out, tensor_map), **case.options)
