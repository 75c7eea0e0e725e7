import copy
import doctest
import importlib
import pickle
import pkgutil
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from workbench import layout
from workbench.layout import Layout, LayoutError

HUGE = Layout((1 << 24, 1 << 24), (1 << 24, 1))


def test_a_layout_is_a_value():
    a = Layout([np.int64(4), [2, 4]], (8, (np.uint8(1), 2)))
    assert a == layout.parse("(4,(2,4)):(8,(1,2))") == pickle.loads(pickle.dumps(a)) == copy.deepcopy(a)
    assert len({a, layout.make_layout(*a), layout.flatten(a)}) == 2
    assert (a.size, a.cosize, a.rank, a.depth, a.extents) == (32, 32, 2, 2, (4, 8))
    assert str(layout.select(a, 1, 0)) == "((2,4),4):((1,2),8)" and layout.group(layout.flatten(a), 1, 3) == a


def test_the_leftmost_coordinate_runs_fastest():
    assert layout.size(((4, 2), 16)) == 128 and layout.idx2crd(1, ((4, 2), 16)) == ((1, 0), 0)
    a = layout.parse("((4,8),16):((128,16),1)")
    assert (a.size, a(1, 0), a(4, 0)) == (512, 128, 16)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layout((4, 8), (1,)), "not nested alike"),
        (lambda: Layout((4, 0)), "at least 1"),
        (lambda: Layout((4, 2.0)), "must be an integer"),
        (lambda: Layout("(4,8):(8,1)"), "layout.parse reads text"),
        (lambda: Layout((2,) * 1025), "at most 1024 modes"),
        (lambda: Layout((4, 8))(4, 0), "outside shape 4"),
        (lambda: Layout((4, 8))(-1), "outside"),
        (lambda: Layout((4, 8))(1, 2, 3), "does not fit"),
        (lambda: layout.logical_divide("(4,8):(8,1)", (2, 2, 2)), "has only 2"),
        (lambda: layout.logical_divide("(4,8):(8,1)", (2, 0)), "at least one element"),
        (lambda: layout.logical_divide("(4,12):(12,1)", "<2,(2,2):(1,3)>"), "in mode 1.*coordinate 2"),
        (lambda: layout.tile_to_shape("(8,64):(64,1)", (100, 64)), "8 does not divide 100"),
        (lambda: layout.complement("4:-1", 8), "negative stride"),
        (lambda: layout.complement("4:1@0", 8), "coordinates"),
        (lambda: layout.right_inverse("Sw<3,3,3> o 512:1"), "plain shape:stride"),
        (lambda: layout.composition("8:1", "Sw<1,1,1> o 8:1"), "plain shape:stride"),
        (lambda: layout.upcast("(2,2):(1,1)", 2), r"coordinate \(1,1\)"),
        (lambda: layout.upcast("Sw<3,1,3> o 512:1", 4), "split"),
        (lambda: layout.local_partition("(8,8):(8,1)", (2, 2), 4), "no thread 4"),
        (lambda: layout.explain("compose", "8:1", "4:2"), "did you mean composition"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(LayoutError, match=message):
        make()


def test_nesting_is_limited():
    shape = 2
    for _ in range(32):
        shape = (shape,)
    assert layout.parse(str(Layout(shape))).depth == 32
    with pytest.raises(LayoutError, match="more than 32 deep"):
        Layout((shape,))
    grown = Layout(2)
    with pytest.raises(LayoutError, match="more than 64 deep"):
        for _ in range(100):
            grown = layout.logical_product(grown, 1)


def test_a_huge_layout_is_never_listed():
    tile = layout.local_tile(HUGE, (4, 4), (1 << 20, 3))
    assert tile.offsets()[1, 1] == ((1 << 22) + 1 << 24) + 13
    assert layout.left_inverse(HUGE)(HUGE(12345)) == 12345 and layout.complement(HUGE).size == 1
    assert layout.composition(HUGE, layout.right_inverse(HUGE))(HUGE.size - 2) == HUGE.size - 2
    assert layout.composition(layout.Swizzle(3, 3, 3), HUGE).cosize == HUGE.size
    assert str(layout.zipped_divide(HUGE, (128, 64))) in str(layout.explain("zipped_divide", HUGE, (128, 64)))
    assert layout.parse(layout.to_cpp(HUGE)) == HUGE and str(HUGE) in HUGE._repr_mimebundle_()["text/plain"]
    assert HUGE.coords_of(HUGE(77, 99)) == [(77, 99)]
    with pytest.raises(LayoutError, match="at most 67,108,864 are listed"):
        HUGE.offsets()
    with pytest.raises(LayoutError, match=r"coordinate \(\d+,\d+\) must have offset"):
        layout.composition(HUGE, Layout((1 << 24, 1 << 10), (1, 1 << 10)))
    with pytest.raises(LayoutError, match="64 bits"):
        Layout(4, 1 << 62).offsets()


def test_element_types():
    types = ["bf16", np.float32, ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn, "e4m3", 64, "float", np.dtype("u1")]
    assert [layout.element_bits(kind) for kind in types] == [16, 32, 16, 4, 8, 64, 32, 8]
    with pytest.raises(LayoutError, match="no element type"):
        layout.element_bits("bf17")


def test_an_explanation_shows_the_parts_of_a_divide():
    explanation = layout.explain(layout.logical_divide, "(4,2,3):(2,1,8)", "4:2")
    assert [str(step.layout) for step in explanation.steps] == [
        "(2,3):(1,8)",
        "(4,(2,3)):(2,(1,8))",
        "((2,2),(2,3)):((4,1),(2,8))",
    ]


def test_the_examples_in_docstrings_and_in_the_manual():
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(layout.__path__, "workbench.layout.")]
    assert not any(doctest.testmod(module).failed for module in modules)
    page = (Path(__file__).parents[2] / "docs/layouts.md").read_text()
    examples = doctest.DocTestParser().get_doctest(re.sub("```.*", "", page), {}, "layouts.md", None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted > 20 and not result.failed
