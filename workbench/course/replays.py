"""A lesson's cell that needs a tool which this machine lacks shows the output that the lesson was shipped with.

Such a cell has the tag `replay-TOOL`. A kernel is sent no tags, so the cell is known by its text. Once it is edited it
runs like any other, and the missing tool is an error.
"""

import importlib.util
import json
import sys
from functools import cache
from typing import TypedDict

from IPython.display import display

from workbench import viz
from workbench.course import lessons
from workbench.runtime import toolkit

TOOLS = {
    "sass": ("NVIDIA's assembler and disassembler", "nvidia-cuda-nvrtc nvidia-cuda-nvdisasm"),
    "cute": ("CuTe's headers and NVIDIA's compiler", "nvidia-cutlass nvidia-cuda-nvrtc"),
    "triton": ("Triton and torch", "triton torch"),
}
"""What each tag's tool is called, and the packages that bring it to Linux."""


class Output(TypedDict, total=False):
    """As a notebook stores it: what was printed, or what was shown, by its media type."""

    text: list[str]
    data: dict[str, object]


def has(tool: str) -> bool:
    if tool == "triton":
        return all(map(importlib.util.find_spec, ("triton", "torch")))
    return toolkit.has_nvrtc() and bool(
        importlib.util.find_spec("cutlass_library") if tool == "cute" else toolkit.has_program("nvdisasm")
    )


@cache
def replayed() -> dict[str, tuple[str, list[Output]]]:
    """The cells that cannot run here, by their text, each with the tool that it lacks and its outputs."""
    missing = {f"replay-{tool}": tool for tool in TOOLS if not has(tool)}
    cells = (cell for path in lessons.shipped_notebooks() if missing for cell in json.loads(path.read_bytes())["cells"])
    return {
        "".join(cell["source"]).strip(): (missing[tag], cell["outputs"])
        for cell in cells
        for tag in cell["metadata"].get("tags", ())
        if tag in missing
    }


def replace_if_replayed(lines: list[str]) -> list[str]:
    """For IPython, which passes each cell through it."""
    text = "".join(lines).strip()
    return [f"__import__('sys').modules[{__name__!r}].show({text!r})\n"] if text in replayed() else lines


def show(text: str) -> None:
    tool, outputs = replayed()[text]
    needed, packages = TOOLS[tool]
    cure = f"`pip install {packages}` brings them" if sys.platform == "linux" else "They run only on Linux"
    said = f"This cell did not run, since it needs {needed}. {cure}."
    display(viz.note(f"{said} Below is its output on Linux.", "recorded") if outputs else viz.note(said))
    for output in outputs:
        data = output.get("data") or {"text/plain": output["text"]}
        display({kind: "".join(part) if isinstance(part, list) else part for kind, part in data.items()}, raw=True)
