import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench import layout, viz
from workbench.viz import bundles
from workbench.viz.grid.canvas import Canvas
from workbench.viz.widgets import controls
from workbench.viz.widgets.scripted import WIDGET_VIEW


def table(rows=4, kind="b", text="x", flag=False):
    if rows > 6:
        raise ValueError(f"{rows} rows need <more> than 6.")
    if text == "bug":
        raise KeyError(text)
    grid = viz.Grid(viz.Panel(text, {"x": np.zeros((rows, 2))}))
    return [grid, viz.figure({"type": "bar", "y": [rows]}), pd.DataFrame([kind]), ["one", "two"] if flag else None]


@pytest.fixture
def view():
    return viz.live(table, rows=range(1, 9), kind={"A": "a", "B": "b"}, text="x", flag=False)


@pytest.fixture
def outputs(view, monkeypatch):
    shown = []
    monkeypatch.setattr(controls, "display", lambda bundle, raw: shown.append(bundle))
    view._ipython_display_()
    return shown


def test_it_starts_at_the_defaults_and_follows_its_controls(view):
    assert view.values == {"rows": 4, "kind": "b", "text": "x", "flag": False}
    view.controls["rows"].value = 2
    assert view.result[0].panels[0].shape == (2, 2)


def test_several_controls_move_with_one_call():
    calls = []
    viz.live(lambda a, b: calls.append((a, b)), a=[1, 2], b=[(1, 2), (3, 4)]).set(a=2, b=(3, 4))
    assert calls == [(1, (1, 2)), (2, (3, 4))]


def test_a_quick_result_is_shown_before_the_whole_one_is_made(monkeypatch):
    seen = []

    def draw(n):
        picture = viz.facts({"n": n})
        yield ["coming", picture]
        if n > 1:
            seen.append([slot.children[0].value for slot in view._slots])
        yield [f"{n} is here", picture]

    monkeypatch.setattr(controls, "display", lambda bundle, raw: None)
    view = viz.live(draw, n=[1, 2])
    view._ipython_display_()
    assert view.set(n=2)[0] == "2 is here" and "2 is here" in view._slots[0].children[0].value
    assert "coming" in seen[0][0] and seen[0][1] == view.result[1].html


def test_the_starting_state_has_a_static_form(outputs):
    assert all(WIDGET_VIEW in output for output in outputs)
    assert "rows: 4 · kind: B" in outputs[0]["text/html"]
    assert outputs[1]["image/svg+xml"].startswith("<svg")
    assert outputs[2][bundles.PLOTLY]["data"][0]["y"] == [4]
    assert "<table" in outputs[3]["text/html"]


@pytest.mark.usefixtures("outputs")
def test_a_repaint_reuses_widgets_and_closes_those_left_over(view):
    (canvas,) = view._slots[0].children
    view.set(rows=6, flag=True)
    assert isinstance(canvas, Canvas) and view._slots[0].children == (canvas,)
    assert canvas.still() == view.result[0].static()
    _, one, two = view._slots[-1].children
    view.set(flag=False)
    assert one.comm is None and two.comm is None
    view._slots[0].show([])
    assert canvas.comm is None and canvas.state.comm is None


def test_an_impossible_setting_is_one_sentence_and_the_view_recovers(view):
    assert view.set(rows=8) is None
    assert view.error == "8 rows need <more> than 6."
    assert "&lt;more&gt;" in view._status.value
    assert view.set(rows=2) and view.error is None and not view._status.value


def test_a_bug_is_not_mistaken_for_a_setting(view):
    with pytest.raises(KeyError):
        view.set(text="bug")
    assert view.error == "KeyError: 'bug'"


def test_a_layout_is_drawn():
    view = viz.live(lambda rows: layout.Layout((rows, 2)), rows=[3])
    assert view._parts[0].panels[0]["offset"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_mistakes_are_named(view):
    with pytest.raises(ValueError, match="no setting 'c', only 'a', 'b'"):
        view.set(rows=1, kind="c")
    assert view.values["rows"] == 4
    with pytest.raises(ValueError, match="no control 'cols'"):
        view.set(cols=1)
    with pytest.raises(ValueError, match="no setting 4"):
        viz.live(table, rows=[1, 2])
    with pytest.raises(ValueError, match="needs a range"):
        viz.live(table, rows=3)


def test_a_fault_is_shown_with_its_source_line():
    kernel = wb.Kernel("__global__ void poke(int* x, int at) {\n    x[at] = 1;\n}", "poke")
    view = viz.live(lambda at: str(kernel(1, 1, (np.zeros(4, np.int32), at))), at=range(8))
    assert view.set(at=4) is None
    assert "line 2" in view.error and "wb-fault" in view._status.value
