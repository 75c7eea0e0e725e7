"""What the exercises of lesson 21 make of likely answers."""

import pytest

from workbench import exercises


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"tl.atomic_add": "tl.store", ', sem="relaxed"': ""}, "race"),
        ({" & (depth[None, :] < k)": ""}, "out-of-bounds"),
        ({"32 * tl.program_id(2), k, 32 * tl.num_programs(2)": "0, k * (tl.program_id(2) == 0), 32"}, "a part of K"),
        ({"32 * tl.program_id(2), k, 32 * tl.num_programs(2)": "0, k, 32"}, "each took all of K"),
    ],
)
def test_a_split_of_k_that_is_wrong_or_no_split(edits, said):
    answer = exercises.get("triton-split-k").solution
    for old, new in edits.items():
        answer = answer.replace(old, new)
    verdict = exercises.check("triton-split-k", answer)
    assert not verdict and said in verdict.message


def test_a_layout_whose_lanes_go_down_the_columns():
    assert "32 lines" in exercises.check("coalesced-layout", "BlockedLayout([1, 4], [32, 1], [1, 4], [1, 0])").message
