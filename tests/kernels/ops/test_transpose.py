import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import BF16
from workbench import kernels


def numbered(shape, dtype):
    return np.random.RandomState(0).randint(0, 120, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.int8, BF16, np.float32, np.float64])
@pytest.mark.parametrize(("shape", "path"), [((144, 80), "tma"), ((131, 67), "plain"), ((1, 70), "plain")])
def test_any_shape_and_size(place, dtype, shape, path):
    a = numbered(shape, dtype)
    with wb.watch() as runs:
        result = place.host(kernels.transpose(place(a)))
    assert result.flags.c_contiguous
    assert np.array_equal(result, a.T)
    assert [run.name for run in runs] == [f"transpose[{path}]"]


@pytest.mark.parametrize("window", [np.s_[8:80, 8:75], np.s_[1::2, 3::3], np.s_[:0], np.s_[:, :0]], ids=str)
def test_slices(place, window):
    a = numbered((96, 88), BF16)
    assert np.array_equal(place.host(kernels.transpose(place(a)[window])), a[window].T)
    assert np.array_equal(place.host(kernels.transpose(place(a)[window].T)), a[window])


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="takes a matrix"):
        kernels.transpose(np.zeros(3))
    with pytest.raises(TypeError, match="complex128 has 16"):
        kernels.transpose(np.zeros((3, 3), complex))


@pytest.mark.large
@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("columns", [33008, 33001])
def test_more_than_2_to_the_31_elements(columns):
    import torch

    a = torch.randint(0, 120, (66000, columns), device="cuda", dtype=torch.int8)
    assert torch.equal(kernels.transpose(a), a.T)
