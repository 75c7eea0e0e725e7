import pytest

from tests.viz.test_manual import examples

pytestmark = pytest.mark.browser


def test_the_example_of_a_browser_test(lab):
    names = {}
    exec(examples("writing-lessons.md")[-1], names)
    names["test_a_swizzle_frees_the_tile"](lab)
