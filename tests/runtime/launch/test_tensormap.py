import numpy as np
import pytest

import workbench as wb
from workbench import runtime


def halves(*shape):
    return np.zeros(shape, np.float16)


@pytest.mark.parametrize(
    ("array", "box", "swizzle", "words"),
    [
        (np.zeros((2, 100), np.uint8), (2, 16), 0, "a pitch of 112 bytes"),
        (halves(3, 5, 100), (1, 1, 8), 0, r"axis 0 .* it is 1000"),
        (halves(), (), 0, "1 to 5 dimensions"),
        (halves(1, 1, 1, 1, 1, 8), (1, 1, 1, 1, 1, 8), 0, "1 to 5 dimensions"),
        (halves(0, 64), (8, 8), 0, "from 1 to 2"),
        (halves(64, 64).T, (8, 8), 0, "map its transpose"),
        (halves(64, 64)[:, 1:], (8, 8), 0, "starts 2 past"),
        (halves(64, 64)[::-1], (8, 8), 0, "it is -128"),
        (np.zeros((4, 4), np.complex128), (4, 4), 0, "1, 2, 4 or 8 bytes"),
        (halves(64, 64), (8,), 0, "each of the array's 2 axes"),
        (halves(64, 64), (257, 8), 0, "1 to 256"),
        (halves(64, 64), (0, 8), 0, "1 to 256"),
        (halves(64, 64), (8.0, 8), 0, "tuple of integers"),
        (halves(64, 64), (8, 4), 0, r"multiple of 16 bytes \(8 elements\)"),
        (halves(64, 64), (8, 64), 3, "0, 32, 64 or 128"),
        (halves(64, 64), (8, 64), 64, "at most 32 elements"),
    ],
)
def test_each_rule_of_tma_is_named(array, box, swizzle, words):
    with pytest.raises(runtime.TensorMapError, match=words):
        wb.TensorMap(array, box, swizzle)


def test_the_suggested_pitch_is_accepted():
    assert wb.TensorMap(np.zeros((2, 112), np.uint8)[:, :100], (2, 16)).pitches == (112,)


def test_an_axis_of_one_may_have_any_stride():
    assert wb.TensorMap(halves(1, 5), (8, 8)).pitches == (16,)
    assert wb.TensorMap(halves(8, 8).T[:1].T, (8, 8)).pitches == (16,)


def test_a_box_that_overhangs_still_delivers_all_its_bytes():
    assert wb.TensorMap(halves(8, 64), (16, 64), 128).box_bytes == 2048


@pytest.mark.parametrize(
    ("array", "box", "options", "words"),
    [
        (halves(8, 64), (8, 8), {"element_strides": (1, 2)}, "1 for the last"),
        (halves(8, 64), (8, 8), {"element_strides": (9, 1)}, "step of 1 to 8"),
        (halves(8, 64), (8, 8), {"element_strides": 2}, "each of the array's 2 axes"),
        (np.zeros((8, 64), np.int32), (8, 8), {"nan_fill": True}, "not int32"),
        (halves(8, 64), (8, 8), {"im2col": ((), ())}, "3 to 5 dimensions"),
        (halves(2, 4, 4, 8), (8, 8), {"im2col": ((0,), (0, 0))}, "each of the image's 2 axes"),
        (halves(2, 4, 4, 8), (8, 8), {"im2col": ((0, -129), (0, 0))}, "-128 to 127"),
        (halves(2, 4, 4, 8), (8, 8), {"im2col": ((0, 1), (0, -3))}, "leave no pixel"),
        (halves(2, 4, 4, 8), (1, 4, 4, 8), {"im2col": ((0, 0), (0, 0))}, "pixels by 1 to 256 channels"),
    ],
)
def test_the_rules_of_strides_fill_and_im2col(array, box, options, words):
    with pytest.raises(runtime.TensorMapError, match=words):
        wb.TensorMap(array, box, **options)
