"""Drives a real JupyterLab in headless Chromium: run a notebook, move its controls, hover, take screenshots.

    with Lab(folder) as lab, lab.open("notebooks/00_start_here.ipynb") as notebook:
        cell = notebook.run_all().cell("viz.live")
        cell.set("stages", 4)
        print(cell.hover(row=1, col=0))

Leaving the notebook's block fails if the page threw a JavaScript error or shows a traceback. JupyterLab takes seconds
to load, so the page is then kept for the next notebook.

To look at a lesson: `python -m tests.browser.lab NOTEBOOK FOLDER [--dark] [--width PIXELS]` saves it as screenshots.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
SETTINGS = {
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}
PANEL = "jupyterapp.shell.currentWidget"
# Keeps the messages that the kernel has yet to finish with, and the size of the widget traffic that it sends back.
WATCH_KERNEL = """() => {
    Object.assign(window, {unanswered: new Set(), widgetBytes: 0});
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session?.kernel;
    if (!kernel) return;
    // `anyMessage` fires as a message arrives, and this only once the page has handled those before it.
    kernel.iopubMessage.connect((_, {content, parent_header}) => {
        if (content.execution_state === "idle") unanswered.delete(parent_header.msg_id);
    });
    kernel.anyMessage.connect((_, {msg, direction}) => {
        if (direction === "send" && msg.channel === "shell") unanswered.add(msg.header.msg_id);
        if (direction === "recv" && /^(comm_|display_data|execute_result)/.test(msg.header.msg_type))
            widgetBytes += (msg.buffers ?? []).reduce((n, b) => n + b.byteLength, JSON.stringify(msg.content).length);
    });
}"""
OPEN = "async how => (await jupyterapp.commands.execute('docmanager:open', how)).revealed"
# JupyterLab trusts a cell that the reader adds.
ADD_CELL = f"""source => void {PANEL}.model.sharedModel.addCell(
    {{cell_type: "code", source, metadata: {{trusted: true}}}})"""
CLOSE_ALL = """async () => {
    for (const tab of [...jupyterapp.shell.widgets("main")].filter(tab => !tab.id.startsWith("launcher"))) {
        await tab.sessionContext?.ready;
        await new Promise(done => setTimeout(done));  // ipywidgets waits for that too, and then needs the session.
        await tab.sessionContext?.shutdown();
        tab.dispose();
    }
}"""
SETTLE = """async () => {
    const deadline = Date.now() + 120000, waiting = ".wb-picture[aria-busy=true], .wb-busy, .jp-OutputArea .fa-spinner";
    for (let calm = 0; calm < 3; calm = unanswered.size || document.querySelector(waiting) ? 0 : calm + 1) {
        if (Date.now() > deadline) throw new Error("The notebook is still busy after two minutes.");
        await new Promise(done => setTimeout(() => requestAnimationFrame(done), 50));
    }
}"""


def cells(lesson, *pieces):
    """For each piece of text, the first code cell that has it in the lesson of that number."""
    notebook = nbformat.read(next(ROOT.glob(f"notebooks/{lesson}_*.ipynb")), 4)
    return [next(c.source for c in notebook.cells if c.cell_type == "code" and piece in c.source) for piece in pieces]


class Lab:
    """A JupyterLab server on localhost, with settings of its own, and a browser."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.token = secrets.token_hex(16)
        self._spare = {}  # At most two pages, by whether a cell has run in them.

    def __enter__(self):
        with ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for plugin, values in SETTINGS.items():
                path = home / "settings" / f"{plugin}.jupyterlab-settings"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(values))
            # As an installation would copy it, so that tests see this checkout's extension and never an older one.
            shutil.copytree(ROOT / "labextension", home / "path/labextensions/matrix-unit-workbench")
            server = stack.enter_context(self._server(home))
            stack.callback(server.terminate)
            chromium = stack.enter_context(sync_playwright()).chromium
            self.browser = stack.enter_context(chromium.launch(executable_path=shutil.which("chromium")))
            self.url = self._wait_for(server, home)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _server(self, home):
        environment = os.environ | {
            "JUPYTER_TOKEN": self.token,
            "JUPYTER_CONFIG_DIR": str(home / "config"),
            "JUPYTER_DATA_DIR": str(home / "data"),
            "JUPYTER_PATH": str(home / "path"),
            "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
            "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
            "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
            "IPYTHONDIR": str(home / "ipython"),
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
        command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
        with (home / "log").open("w") as log:
            return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)

    def _wait_for(self, server, home):
        deadline = time.monotonic() + 180
        while server.poll() is None and time.monotonic() < deadline:
            if started := re.search(r"running at:.*?(http://127\.0\.0\.1:\d+)", (home / "log").read_text(), re.DOTALL):
                return started[1]
            time.sleep(0.1)
        raise RuntimeError(f"JupyterLab did not start:\n{(home / 'log').read_text()}")

    @contextmanager
    def open(self, notebook, *, width=1280, height=900, cold=False):
        """Open a copy of a notebook file, or a new notebook made of a list of code cells.

        The copy is `path` of what this yields. Opening that again is reopening it, with a new kernel.
        A `cold` page has never run a cell, so it has none of the scripts and styles that a live widget brings.
        """
        name = f"cells-{secrets.token_hex(4)}.ipynb" if isinstance(notebook, list) else Path(notebook).name
        if isinstance(notebook, list):
            cells = [nbformat.v4.new_code_cell(source) for source in notebook]
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.folder / name)
        elif Path(notebook) != self.folder / name:
            shutil.copy(ROOT / notebook, self.folder / name)
        ran = not cold and True in self._spare
        page = self._spare.pop(ran, None) or self.browser.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.set_default_timeout(60_000)
        try:
            opened = Notebook(page, f"{self.url}/lab/tree/{name}?reset&token={self.token}", self.folder / name, ran)
            yield opened
            problems = opened.problems()
            assert not problems, "\n".join(problems)
            opened.close()
            self._spare.setdefault(opened.ran, page)
        finally:
            if page not in self._spare.values():
                page.close()


class Notebook:
    def __init__(self, page, url, path, ran):
        self.page, self.url, self.path, self.ran, self.errors = page, url, path, ran, []
        self._listeners = {
            "pageerror": lambda error: self.errors.append(f"JavaScript: {error.stack or error}"),
            "console": lambda m: m.type == "error" and "widget" in m.text.lower() and self.errors.append(m.text),
        }
        for event, listener in self._listeners.items():
            page.on(event, listener)
        if page.url == "about:blank":
            self.load()
        else:
            page.evaluate(OPEN, {"path": path.name})
            self._wait_for_kernel()

    def load(self):
        """Load the page afresh. A kernel that is running lives on."""
        self.page.goto(self.url)
        self._wait_for_kernel()
        self.page.evaluate("jupyterapp.shell.collapseLeft()")
        return self

    def _wait_for_kernel(self):
        idle = f"window.jupyterapp && {PANEL}?.sessionContext?.session?.kernel?.status === 'idle'"
        self.page.wait_for_function(idle, polling=50)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.page.evaluate(WATCH_KERNEL)

    def close(self):
        """Leave the page as it was loaded: light, with no notebook and no kernel."""
        for event, listener in self._listeners.items():
            self.page.remove_listener(event, listener)
        self.page.mouse.move(0, 0)
        self.page.evaluate(CLOSE_ALL)
        if self.page.evaluate("document.body.dataset.jpThemeLight") == "false":
            self.page.evaluate("unanswered.clear()")
            self.theme("light")

    def save(self):
        self.page.evaluate(f"{PANEL}.context.save()")
        return self

    def kernel(self, action):
        """Have the kernel "restart" or "shutdown"."""
        self.page.evaluate(f"{PANEL}.sessionContext.{'restartKernel' if action == 'restart' else action}()")
        self.page.evaluate("unanswered.clear()")
        self.settle()
        return self

    def run_all(self):
        self.ran = True
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        self.settle()
        return self

    def add(self, source):
        """Run a new cell at the end."""
        index = self.page.locator(".jp-Notebook .jp-CodeCell").count()
        self.page.evaluate(ADD_CELL, source)
        return self.cell(index).run()

    def keep_cells(self, count):
        """Delete all cells after the first `count`."""
        self.page.mouse.move(0, 0)
        self.page.evaluate(f"{PANEL}.model.sharedModel.deleteCellRange({count}, {PANEL}.model.cells.length)")

    def settle(self):
        """Wait until the kernel has handled every message from the page, and the page has painted the replies."""
        self.page.evaluate(SETTLE)

    def theme(self, name):
        """Switch to "light" or "dark"."""
        theme = f"JupyterLab {name.title()}"
        self.page.evaluate("theme => jupyterapp.commands.execute('apputils:change-theme', {theme})", theme)
        self.page.wait_for_function("theme => document.body.dataset.jpThemeName === theme", arg=theme)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.settle()

    def cell(self, which):
        """A code cell, by its place among them or by a piece of its source."""
        cells = self.page.locator(".jp-Notebook .jp-CodeCell")
        if isinstance(which, int):
            return Cell(self, cells.nth(which))
        return Cell(self, cells.filter(has=self.page.locator(".jp-InputArea", has_text=which)).first)

    def problems(self):
        """JavaScript errors, tracebacks and widgets that failed to load."""
        broken = '[data-mime-type="application/vnd.jupyter.error"], .jp-OutputArea .js-error, .jp-OutputArea-output'
        texts = self.page.locator(broken).all_inner_texts()
        signs = ("Traceback (most recent", "Error displaying widget", "javascript error")
        # The views do not depend on anywidget's deadline, which a busy page misses: see viz/widgets/scripted.py.
        errors = [error for error in self.errors if "Failed to initialize model" not in error]
        return errors + [text for text in texts if any(sign in text for sign in signs)]

    def screenshots(self, folder, stem="page"):
        """The whole notebook, a window at a time."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        scroller = self.page.locator(".jp-WindowedPanel-outer")
        window, total = scroller.evaluate("el => [el.clientHeight, el.firstChild.offsetHeight]")
        paths = []
        for i, top in enumerate(range(0, total, window - 40)):
            scroller.evaluate("(el, top) => el.scrollTo(0, top)", top)
            self.settle()
            paths.append(Path(folder) / f"{stem}-{i:02}.png")
            scroller.screenshot(path=paths[-1])
        return paths


class Cell:
    def __init__(self, notebook, locator):
        self.notebook, self.page, self.locator = notebook, notebook.page, locator
        self.output = locator.locator(".jp-Cell-outputArea")

    @property
    def text(self):
        return self.output.inner_text()

    def run(self, source=None):
        """Run the cell, after replacing its source if one is given."""
        self.notebook.ran = True
        self.locator.evaluate(
            f"""(node, source) => {{
                const notebook = {PANEL}.content;
                notebook.deselectAll();
                notebook.activeCellIndex = notebook.widgets.findIndex(cell => cell.node === node);
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
                return jupyterapp.commands.execute("notebook:run-cell").then(() => null);
            }}""",
            source,
        )
        self.notebook.settle()
        return self

    def control(self, label):
        name = self.page.locator("label", has_text=re.compile(rf"^\s*{re.escape(label)}\s*$"))
        return self.output.locator(".wb-control").filter(has=name).first

    def set(self, label, value):
        """Move a control, by the mouse or the keyboard, to the setting that it shows as `value`."""
        control = self.control(label)
        kind = control.get_attribute("class")
        if "widget-slider" in kind or "wb-stepper" in kind:
            self._slide(control, str(value))
        elif "widget-toggle-buttons" in kind:
            control.get_by_role("button", name=str(value), exact=True).click()
        elif "widget-dropdown" in kind:
            control.locator("select").select_option(value=str(value))
        elif "widget-checkbox" in kind:
            control.locator("input").set_checked(value)
        else:
            control.locator("input").fill(value)
            control.locator("input").press("Enter")
        self.notebook.settle()
        return self

    def _slide(self, control, value):
        handle, readout = control.locator(".noUi-handle"), control.locator(".widget-readout")
        lower = value.isdigit() and (shown := readout.inner_text()).isdigit() and int(value) < int(shown)
        for key in ("ArrowLeft", "ArrowRight") if lower else ("ArrowRight", "ArrowLeft"):
            seen = None
            while (shown := readout.inner_text()) not in (value, seen):
                seen = shown
                handle.press(key)
        assert readout.inner_text() == value, f"the slider has no setting {value}"

    def panel(self, index=0):
        """What a panel shows: `linked` and `related` cells, cell size `w` and `h`, and if it is `labelled`."""
        data = self.output.locator(".wb-panel").nth(index).evaluate("el => ({...el.dataset})")
        return json.loads(data["view"]) | {"linked": int(data["linked"]), "related": int(data["related"])}

    def hover(self, row, col, panel=0):
        """Point at a cell of a grid, and return the tip's text with its white space collapsed."""
        canvas = self.output.locator(".wb-panel canvas").nth(panel)
        canvas.scroll_into_view_if_needed()
        view = self.panel(panel)
        canvas.hover(position={"x": view["x"] + (col + 0.5) * view["w"], "y": view["y"] + (row + 0.5) * view["h"]})
        self.notebook.settle()
        return " ".join(self.output.locator(".wb-tip:popover-open").inner_text().split())

    def click(self, row, col, panel=0):
        """Click a cell of a grid."""
        self.hover(row, col, panel)
        self.page.mouse.down()
        self.page.mouse.up()
        self.notebook.settle()
        return self

    def press(self, label):
        """Press a button, such as a stepper's "Next" or a grid's "+"."""
        self.output.get_by_role("button", name=label, exact=True).click()
        self.notebook.settle()
        return self

    def solution(self):
        """Open a verdict's solution, and return its text."""
        self.output.get_by_text("A solution").click()
        return self.output.locator("details pre").last.inner_text()

    def screenshot(self, path):
        self.output.screenshot(path=path)


def main():
    parser = argparse.ArgumentParser(description="Run a notebook in JupyterLab and save screenshots of it.")
    parser.add_argument("notebook", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--width", type=int, default=1280)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(folder) as lab,
        lab.open(args.notebook.resolve(), width=args.width, height=1600) as notebook,
    ):
        notebook.run_all().theme("dark" if args.dark else "light")
        print(*notebook.screenshots(args.folder, args.notebook.stem), sep="\n")


if __name__ == "__main__":
    main()
