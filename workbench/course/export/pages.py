"""A committed notebook as one HTML page. Its outputs are static already, so nothing is run."""

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

import jinja2
import mistune
import nbformat
import pygments
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from workbench.viz.bundles import GRID, PANES, SVG, VIEW, asset

GENERATOR = '<meta name="generator" content="matrix-unit-workbench">'

_MAGIC_LANGUAGES = {"%%cuda": "cuda", "%%sme": "c"}
_MENTION = re.compile(r"\b[Ll]essons?\s+\d\d(?:(?:,\s+|,?\s+(?:and|or|to)\s+)\d\d)*\b")
_LESSON_LINK = re.compile(r"\.ipynb(?=#)")  # A profiler's finding links to a lesson's heading.


class _Prose(mistune.HTMLRenderer):
    """Markdown, in which a link to a notebook leads to its page, and so does a mention such as "lesson 03"."""

    def __init__(self, pages: Mapping[str, str]) -> None:
        super().__init__(escape=False)
        self.pages = pages

    def link(self, text: str, url: str, title: str | None = None) -> str:
        page = re.sub(r"^(\w+)\.(ipynb|md)", r"\1.html", url)
        return super().link(re.sub(r"</?a\b[^>]*>", "", text), page, title)

    def text(self, text: str) -> str:
        def linked(number: re.Match[str]) -> str:
            return f'<a href="{self.pages[number[0]]}">{number[0]}</a>' if number[0] in self.pages else number[0]

        return _MENTION.sub(lambda mention: re.sub(r"\d\d", linked, mention[0]), super().text(text))

    def heading(self, text: str, level: int, **attrs: object) -> str:
        anchor = re.sub(r"<[^>]*>", "", text).replace(" ", "-")  # As JupyterLab names it.
        return super().heading(text, level, id=anchor)

    def block_code(self, code: str, info: str | None = None) -> str:
        return _highlighted(code, info or "text")


def render(paths: Sequence[Path], *appendices: Path) -> dict[str, str]:
    """The page of each notebook, then of each Markdown appendix, by file name. Each leads to its neighbours."""
    notebooks = {f"{path.stem}.html": nbformat.read(path, 4).cells for path in paths}
    notebooks |= {f"{path.stem}.html": [nbformat.v4.new_markdown_cell(path.read_text("utf-8"))] for path in appendices}
    titles = [(name, cells[0].source.partition("\n")[0].lstrip("# ")) for name, cells in notebooks.items()]
    markdown = mistune.create_markdown(renderer=_Prose({name[:2]: name for name in notebooks}), plugins=["table"])
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    colors = HtmlFormatter(style="friendly").get_token_style_defs(".highlight")
    styles = "\n".join([*colors, asset("canvas.css", "linked.css", "settings.css")])
    scripts = asset("packed.js", "fields.js", "canvas.js", "linked.js", "settings.js")
    script = scripts + Path(__file__).with_name("page.js").read_text("utf-8")
    return {
        name: template.render(
            generator=GENERATOR,
            title=title,
            styles=styles,
            script=script,
            before=titles[place - 1] if place else None,
            after=titles[place + 1] if place + 1 < len(titles) else None,
            body="\n".join(part for cell in notebooks[name] for part in _cell(cell, markdown)),
        )
        for place, (name, title) in enumerate(titles)
    }


def _cell(cell: nbformat.NotebookNode, markdown: mistune.Markdown) -> Iterator[str]:
    source = cell.source
    if cell["cell_type"] == "markdown":
        yield str(markdown(_MENTION.sub(lambda mention: " ".join(mention[0].split()), source)))
        return
    yield _highlighted(source, _MAGIC_LANGUAGES.get("".join(source.split()[:1]), "python"))
    for output in cell["outputs"]:
        yield f'<div class="output">{_LESSON_LINK.sub(".html", _output(output))}</div>'


def _output(output: nbformat.NotebookNode) -> str:
    """The plain form of an output, and beside it the data of a picture that page.js draws in its place."""
    data = output.get("data", {})
    if VIEW in data:
        controls, *rest = data[VIEW].parts
        settings = _drawn("settings", controls["settings"], f"<p>{escape(data['text/plain'])}</p>")
        off = '<p class="off">The settings of the picture below. They move only in JupyterLab.</p>'
        return settings + off + "".join(part["text/html"] for part in rest)
    if GRID in data:
        return _drawn("grid", data[GRID], _plain(output))
    return _drawn("panes", data[PANES], _plain(output)) if PANES in data else _plain(output)


def _drawn(kind: str, picture: object, plain: str) -> str:
    return f'<div data-kind="{kind}" data-picture="{escape(json.dumps(picture))}">{plain}</div>'


def _plain(output: nbformat.NotebookNode) -> str:
    data = output.get("data", {})
    text = data.get("text/plain") or output.get("text", "")
    if "text/html" in data:
        return data["text/html"]
    if SVG in data:
        return f'<img alt="{escape(text)}" src="data:{SVG};base64,{base64.b64encode(data[SVG].encode()).decode()}">'
    if "image/png" in data:
        width = output["metadata"].get("image/png", {}).get("width")
        size = f' width="{width}"' if width else ""
        return f'<img alt="{escape(text)}"{size} src="data:image/png;base64,{data["image/png"]}">'
    return f"<pre>{escape(text)}</pre>"


def _highlighted(code: str, language: str) -> str:
    return pygments.highlight(code, get_lexer_by_name(language), HtmlFormatter(cssclass="highlight input"))
