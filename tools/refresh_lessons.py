"""Runs lessons and rewrites them in their committed form: `python tools/refresh_lessons.py [NOTEBOOK ...]`.

That form has no widgets, timestamps or paths of this machine. A grid keeps the data that our JupyterLab extension draws
and, for GitHub, its SVG. Chromium draws each chart as PNG, for GitHub does not run plotly.
"""

import base64
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from importlib.resources import files
from pathlib import Path

import nbclient
import nbformat
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from workbench import exercises
from workbench.course import replays
from workbench.viz.bundles import GRID, PANES, PLOTLY
from workbench.viz.widgets.scripted import WIDGET_VIEW

ROOT = Path(__file__).resolve().parents[1]
MAX_BYTES = 500_000
SCALE, COLORS, CHART_WIDTH = 1.5, 64, 860
METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}
SPEC = re.compile(r'exercises\.spec\("(\w+)"\)')
MACHINE_PATH = re.compile(r"(?<![\w./+])/(?:home|Users|root|tmp|work|var/folders)/[\w./-]+")


def problems(path: Path) -> list[str]:
    """The ways in which a notebook file is not in the committed form."""
    notebook = nbformat.read(path, 4)
    found = [f"it has {size:,} bytes, over {MAX_BYTES:,}"] if (size := path.stat().st_size) > MAX_BYTES else []
    if notebook.metadata != METADATA:
        found.append("it has widget state or other metadata")
    for number, cell in enumerate(notebook.cells):
        outputs = cell.get("outputs", [])
        if set(cell.metadata) - {"tags"}:
            found.append(f"cell {number} has timestamps or other metadata")
        if cell.cell_type == "code" and cell.execution_count is None:
            found.append(f"cell {number} has not run")
        if any(output.output_type == "error" or output.get("name") == "stderr" for output in outputs):
            found.append(f"cell {number} shows a traceback or a warning")
        if any({WIDGET_VIEW, PLOTLY} & set(output.get("data", ())) for output in outputs):
            found.append(f"cell {number} has an output that needs a kernel or plotly")
        if machine_path := MACHINE_PATH.search(str([*outputs, *_unpacked(outputs)])):
            found.append(f"cell {number} shows the path {machine_path[0]}")
    return found


def _unpacked(outputs: list[nbformat.NotebookNode]) -> list[bytes]:
    packed = [output.data[kind] for output in outputs for kind in {GRID, PANES} & set(output.get("data", ()))]
    return [zlib.decompress(base64.b64decode(picture.json)) for picture in packed]


def place_exercises(notebook: nbformat.NotebookNode) -> None:
    """After each `exercises.spec(NAME)`, write that kernel's stub and its check, over any that are there."""
    cells = notebook.cells
    for number in reversed(range(len(cells))):
        if cells[number].cell_type == "code" and (name := SPEC.fullmatch(cells[number].source.strip())):
            there = any(f'exercises.check("{name[1]}"' in cell.source for cell in cells[number + 2 : number + 3])
            cells[number : number + 1 + 2 * there] = map(nbformat.v4.new_code_cell, exercises.cells(name[1]))


def execute(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, 4)
    place_exercises(notebook)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder:
        client = nbclient.NotebookClient(notebook, kernel_name="python3", coalesce_streams=True, timeout=900)
        return client.execute(cwd=folder, env=environment)


def settle(notebook: nbformat.NotebookNode, page: Page) -> None:
    notebook.metadata = METADATA
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.get("tags") else {}
        if cell.cell_type != "code":
            continue
        # A widget with no static form, such as an empty slot, leaves nothing behind.
        cell.outputs = [output for output in cell.outputs if set(output.get("data", ())) != {WIDGET_VIEW, "text/plain"}]
        for output in cell.outputs:
            data = output.get("data", {})
            data.pop(WIDGET_VIEW, None)
            if PLOTLY in data:
                title = data[PLOTLY]["layout"].get("title", {}).get("text") or "A chart"
                output.data = {"image/png": base64.b64encode(_draw(page, data[PLOTLY])).decode(), "text/plain": title}
                output.metadata = {"image/png": {"width": CHART_WIDTH}}


def _draw(page: Page, figure: dict) -> bytes:
    if not page.evaluate("'Plotly' in window"):
        page.add_script_tag(content=(files("plotly") / "package_data/plotly.min.js").read_text("utf-8"))
    layout = {"height": 450} | figure["layout"] | {"width": CHART_WIDTH}
    page.evaluate(
        """async ([data, layout]) => {
            document.body.innerHTML = `<div id=chart style="width: ${layout.width}px; height: ${layout.height}px">`;
            await Plotly.newPlot("chart", data, layout, {staticPlot: true});
        }""",
        [figure["data"], layout],
    )
    image, file = Image.open(io.BytesIO(page.locator("#chart").screenshot())).convert("RGB"), io.BytesIO()
    image.quantize(COLORS, Image.Quantize.MAXCOVERAGE, kmeans=1).save(file, "PNG", optimize=True)
    return file.getvalue()


def refresh(paths: list[Path]) -> bool:
    """Rewrite each notebook, and say whether all are now fit to commit."""
    if missing := {tool.name for tool, _ in replays.replayed().values()}:
        sys.exit(f"Some cells would only replay their old outputs. This machine lacks {', '.join(sorted(missing))}.")
    notebooks = {path: execute(path) for path in paths}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-lcd-text"])
        page = browser.new_page(device_scale_factor=SCALE)
        for path, notebook in notebooks.items():
            settle(notebook, page)
            nbformat.write(notebook, path)
            print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB", *problems(path), sep="\n  but ")
    return not any(map(problems, paths))


if __name__ == "__main__":
    sys.exit(not refresh([Path(name) for name in sys.argv[1:]] or sorted(ROOT.glob("notebooks/*.ipynb"))))
