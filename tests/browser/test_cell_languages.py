import pytest

from tests.browser.lab import PANEL

pytestmark = pytest.mark.browser


def comment_mark(notebook, index):
    """What the editor puts before a cell's last line to comment it out."""
    editor = notebook.cell(index).locator.locator(".cm-content")
    editor.click()
    editor.press("Control+End")
    editor.press("Control+/")
    return editor.locator(".cm-line").last.inner_text().split()[0]


def test_a_cell_is_edited_in_the_language_of_its_magic(lab):
    with lab.open(["%%cuda --arch sm_80\nint x;", "%%sme\nint x;", "%%cudart\nx = 1", "x = 1"]) as notebook:
        notebook.settle()
        assert [comment_mark(notebook, index) for index in range(4)] == ["//", "//", "#", "#"]

        notebook.page.evaluate(
            f"""() => {{
                const {{sharedModel, cells}} = {PANEL}.model;
                cells.get(0).sharedModel.setSource("x = 1");
                cells.get(3).sharedModel.setSource("%%cuda\\nint x;");
                sharedModel.insertCell(4, {{cell_type: "code", source: "%%cuda\\nint x;"}});
            }}"""
        )
        notebook.settle()
        assert [comment_mark(notebook, index) for index in (0, 3, 4)] == ["#", "//", "//"]
