"""A pytest plugin that checks what the lessons say, so that the reader's cells need hold no test.

A lesson's claims are in the file of its name in this folder. A line `# after: TEXT` starts a section. nbval runs the
section in the lesson's own kernel, right after the one code cell that contains TEXT. A cell that only replays its
output, for want of a tool, has no claims.
"""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from workbench.course import replays

FOLDER = Path(__file__).parent


def sections(claims):
    """Each section's TEXT and code."""
    before, *parts = re.split(r"(?m)^# after: (.*)$", claims)
    if re.search(r"(?m)^\s*assert\b", before):
        raise ValueError("A claim stands before the first `# after:`, where it would never run.")
    return list(zip(parts[::2], parts[1::2], strict=True))


def place(claims, cells):
    """The sections that follow each of a lesson's code cells, by the cell's number."""
    placed = defaultdict(list)
    for text, code in sections(claims):
        found = [number for number, cell in enumerate(cells) if text in cell]
        if len(found) != 1:
            raise ValueError(f"`# after: {text}` must name one code cell, and names {len(found)}.")
        placed[found[0]].append(code)
    return placed


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [each for item in items for each in (item, *_claims_after(item))]


def _claims_after(item):
    claims = FOLDER / f"{item.path.stem}.py"
    if item.path.suffix != ".ipynb" or not claims.exists() or item.cell.source.strip() in replays.replayed():
        return
    cells = [cell.source for cell in item.parent.nb.cells if cell.cell_type == "code"]
    try:
        codes = place(claims.read_text(), cells)[item.cell_num]
    except ValueError as error:
        codes = [f"raise ValueError({str(error)!r})"] if item.cell_num == 0 else []
    for number, code in enumerate(codes):
        cell = type(item.cell)(item.cell | {"source": code, "outputs": []})
        name = f"Claims {number} after cell {item.cell_num}"
        yield type(item).from_parent(item.parent, name=name, cell_num=item.cell_num, cell=cell, options=item.options)
