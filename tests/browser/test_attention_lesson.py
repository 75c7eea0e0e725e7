import pytest

pytestmark = pytest.mark.browser


def test_attention(lab):
    with lab.open("notebooks/17_attention.ipynb") as notebook:
        handover = notebook.run_all().cell("viz.explore_handover")
        assert "lane 5" in handover.hover(1, 2)
        assert handover.panel(1)["linked"] == 1 and handover.panel(1)["related"] == 16
        assert "384 of 512 elements must change lanes" in handover.set("element", "e4m3").text

        softmax = notebook.cell("viz.explore_softmax")
        assert "the row max of 2 of 3 rows moved" in softmax.text
        assert "the row max of 1 of 3 rows moved" in softmax.set("headroom", 8).text

        budget = notebook.cell("viz.explore_attention_budget")
        assert "but there is room for 128" in budget.set("queries", "192").text

        assert "The longest share has 2 steps" in notebook.cell("viz.mla_shares").set("shares", 13).text

        exercise = notebook.cell('exercises.check("most-keys"')
        assert "Not yet" in exercise.text
        answer = "lambda dim, registers: (registers - 32 - dim // 2) // 12 * 16"
        assert "Correct" in exercise.run(f'exercises.check("most-keys", {answer})').text
