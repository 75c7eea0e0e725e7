import numpy as np
import pytest

from workbench.kernels import banks
from workbench.layout import Access, Swizzle

WHERE = [pytest.param(True, id="simulator"), pytest.param(False, id="gpu", marks=pytest.mark.gpu("sm_90a"))]


@pytest.mark.parametrize("simulate", WHERE)
@pytest.mark.parametrize(
    "settings", [(16, 64, None, 0), (16, 64, Swizzle(3, 3, 3), 0), (32, 48, Swizzle(2, 4, 2), 8), (16, 16, None, 24)]
)
def test_a_tile_lies_where_its_layout_says_and_reads_back_whole(settings, simulate):
    dump = banks.round_trip(*settings, simulate=simulate)
    assert dump.run.simulated == simulate
    np.testing.assert_array_equal(dump.shared, dump.predicted)
    np.testing.assert_array_equal(dump.tile, banks.numbered(*settings[:2]))
    if simulate:
        assert dump.wavefronts("ldmatrix_x4") == Access.matrices("ldmatrix.x4", settings[:2]).cost(dump.layout, 16)[0]


@pytest.mark.parametrize("simulate", WHERE)
@pytest.mark.parametrize("width", [0, 32, 64, 128])
def test_tma_swizzles_as_predicted(width, simulate):
    dump = banks.tma_tile(24, width, simulate=simulate)
    np.testing.assert_array_equal(dump.shared, dump.predicted)
    assert (np.diff(dump.shared.astype(int)) != 1).any() == bool(width)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((16, 64, Swizzle(3, 2, 3)), "M must be at least 3"),
        ((16, 64, None, 4), "multiple of 8"),
        ((16, 64, Swizzle(1, 3, -3)), "negative"),
        ((8, 64), "16 x 16"),
        ((1 << 20, 1 << 20), "the probe has 49,152"),
    ],
)
def test_what_would_fault_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        banks.round_trip(*settings)
