"""Shows the lines of a real source file that a lesson talks about.

A file names its regions with comments on lines of their own: `// region: main-loop`, then `// endregion`.
"""

import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from workbench.viz import theme
from workbench.viz.notes import Html, aside

_MARKER = re.compile(r"\s*(?://|#)\s*(?:region:\s*(?P<name>\S+)|endregion\b.*)\s*")
_LANGUAGES = {".py": "python", ".c": "c", ".ptx": "ptx", ".s": "gas"}


def regions(text: str) -> dict[str, list[int]]:
    """The numbers of the lines in each named region, markers aside."""
    found: dict[str, list[int]] = {}
    inside: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (marker := _MARKER.fullmatch(line)):
            for name in set(inside):
                found.setdefault(name, []).append(number)
        elif marker["name"]:
            inside.append(marker["name"])
        elif inside:
            inside.pop()
        else:
            raise ValueError(f"Line {number} ends a region, but none is open.")
    if inside:
        raise ValueError(f"Region {inside[-1]!r} never ends.")
    return found


def source(file: str | os.PathLike[str], *names: str, mark: str | Iterable[str | int] = ()) -> Html:
    """The named regions of a file, or all of it, highlighted and with the file's own line numbers.

    `file` is a path, or CUDA source text of more than one line. `mark` picks out lines, by number or by a piece of
    their text.
    """
    if isinstance(file, str) and "\n" in file:
        text, title, language = file, "", "cuda"
    else:
        path = Path(file)
        text, title, language = path.read_text("utf-8-sig"), path.name, _LANGUAGES.get(path.suffix.lower(), "cuda")
    lines, known = text.splitlines(), regions(text)
    for name in names:
        if name not in known:
            raise ValueError(f"{title or 'The source'} has no region {name!r}; it has {', '.join(known) or 'none'}.")
    if names:
        numbers = sorted({number for name in names for number in known[name]})
    else:
        numbers = [number for number, line in enumerate(lines, 1) if not _MARKER.fullmatch(line)]
    shown: list[tuple[int | None, str]] = []
    for before, number in zip([None, *numbers], numbers, strict=False):
        if before and not all(_MARKER.fullmatch(line) for line in lines[before : number - 1]):
            shown.append((None, ""))
        shown.append((number, lines[number - 1]))
    return _listing(shown, language, " · ".join(filter(None, [title, ", ".join(names)])), mark)


def code(
    text: str, language: str = "cuda", *, title: str = "", mark: str | Iterable[str | int] = (), numbered: bool = True
) -> Html:
    """Any text, highlighted as a language that Pygments knows: "cuda", "ptx", "python", "text" and so on.

    Text that is meant to be copied is not `numbered`.
    """
    return _listing(list(enumerate(text.strip("\n").splitlines(), 1)), language, title, mark, numbered)


def language_of(file: str) -> str:
    """Of a kernel's file, by its name. A notebook's cell that holds Python is named like "In[5]"."""
    return "python" if file.endswith(".py") or file.startswith("In[") else "cuda"


def colored_lines(text: str, language: str) -> list[str]:
    """The HTML of each line. It takes its colours inside an element of the class "highlight"."""
    colored = highlight(text, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True))
    # Names, punctuation and white space take the text's own colour, and are most of the markup. So do macros, which
    # would be dimmed as comments.
    return re.sub(r'<span class="(?:w|n|p|err|cp)">([^<]*)</span>', r"\1", colored).split("\n")[:-1]


def _listing(
    lines: list[tuple[int | None, str]],
    language: str,
    title: str,
    mark: str | Iterable[str | int],
    numbered: bool = True,
) -> Html:
    """Numbered lines, where a line without a number stands for a gap."""
    marked: set[int | None] = set()
    for wanted in [mark] if isinstance(mark, str) else mark:
        hits = {n for n, line in lines if n == wanted or (isinstance(wanted, str) and wanted in line)}
        if not hits:
            raise ValueError(f"No line shown matches the mark {wanted!r}.")
        marked |= hits
    plain = textwrap.dedent("".join(f"{line}\n" for _, line in lines))
    digits = len(str(max((number or 0 for number, _ in lines), default=0)))
    rows = []
    for (number, _), line in zip(lines, colored_lines(plain, language), strict=False):
        row = f'<span style="color:{theme.GREY}">{number or "⋮":>{digits}}  </span>' * numbered + line
        tint = '<span style="display:inline-block;width:100%;background-color:rgba(230, 159, 0, 0.2)">'
        rows.append(f"{tint}{row}</span>" if number in marked else row)
    heading = aside(title) if title else ""
    body = "\n".join(rows)
    html = (
        f'<div class="highlight wb-source" style="background-color:{theme.WASH};border-radius:6px;padding:8px 12px;'
        f'margin:4px 0;overflow:auto;line-height:1.4">{heading}<pre style="margin:0;font-size:12px;line-height:1.45;'
        f'white-space:pre-wrap;background-color:transparent">{body}</pre></div>'
    )
    return Html(html, plain.rstrip("\n"))
