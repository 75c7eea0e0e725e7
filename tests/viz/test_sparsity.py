"""The picture of a sparse matrix's metadata agrees with the matrix, and with its own bits."""

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16
from workbench import viz

W = wb.prune(np.random.RandomState(0).randint(1, 10, (20, 128)).astype(BF16))


@pytest.mark.parametrize(("selector", "at"), [(0, (0, 0)), (1, (0, 1)), (1, (1, 0))])
def test_two_bits_are_linked_to_the_column_that_they_pick(selector, at):
    matrix, stored, words = viz.sparse_metadata(W, selector, at).panels
    top, left = 16 * at[0], 64 * at[1] + 32 * selector
    assert np.array_equal(matrix["value"].filled(0), np.pad(W, ((0, 12), (0, 0)))[top : top + 16, left : left + 32])
    assert [int(lane) % 4 // 2 for lane in words.row_names] == [selector] * 16
    for row, place in np.ndindex(16, 16):
        element = stored["_element"][row, place]
        [(same_row, column)] = np.argwhere((matrix["_element"] == element).filled(False))
        high, low = words["holds"][words["_element"] == element]
        assert (same_row, column) == (row, place // 2 * 4 + 2 * high + low)


def test_a_mark_outlines_one_code():
    matrix, _, words = viz.sparse_metadata(W, 1, mark=(9, 13)).panels
    assert np.argwhere(matrix.marked).tolist() == [[9, column] for column in range(20, 24)]
    assert np.flatnonzero(~matrix.faded.all(axis=1)).tolist() == [9] and (~words.faded).sum() == 8 * 4
    assert {(words.row_names[r], words.col_names[c]) for r, c in np.argwhere(words.marked)} == {
        ("7", str(bit)) for bit in range(20, 24)
    }


def test_what_it_cannot_draw_is_refused():
    with pytest.raises(ValueError, match="2 x 2 pieces"):
        viz.sparse_metadata(W, at=(2, 0))
    with pytest.raises(ValueError, match="not for mxfp8"):
        viz.sparse_metadata(wb.quantize(W, "mxfp8", block=64))
