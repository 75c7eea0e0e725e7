"""A lesson's cell that needs a tool which this machine lacks shows the output that the lesson was shipped with.

Such a cell has the tag `replay-TOOL`. A kernel is sent no tags, so the cell is known by its text. Once it is edited it
runs like any other, and the missing tool is an error.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import TypedDict

from workbench import viz
from workbench.course import lessons
from workbench.runtime import toolkit


@dataclass(frozen=True)
class Tool:
    name: str
    packages: str
    """That bring it to Linux."""
    is_here: Callable[[], object]

    @property
    def cure(self) -> str:
        return f"Run `pip install {self.packages}`." if sys.platform == "linux" else "Linux has that."


def _runs_sme(natively: bool) -> object:
    from workbench.runtime.arm import host, qemu

    return find_spec("rattler") or qemu.find() or (natively and (here := host()) and here.svl)


TOOLS = {
    "sass": Tool(
        "NVIDIA's assembler and disassembler",
        "cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-nvdisasm",
        lambda: toolkit.has_nvrtc() and toolkit.has_program("nvdisasm"),
    ),
    "cute": Tool(
        "CuTe's headers",
        "cuda-bindings nvidia-cuda-nvrtc nvidia-cutlass",
        lambda: toolkit.has_nvrtc() and find_spec("cutlass_library"),
    ),
    "triton": Tool("Triton and Gluon", "torch triton", lambda: find_spec("triton") and find_spec("torch")),
    "sme": Tool("QEMU or a processor with SME", "py-rattler", lambda: _runs_sme(natively=True)),
    "qemu": Tool("QEMU", "py-rattler", lambda: _runs_sme(natively=False)),
}


class Output(TypedDict, total=False):
    """As a notebook stores it: what was printed, or what was shown, by its media type."""

    text: list[str]
    data: dict[str, object]
    metadata: dict[str, object]


@cache
def replayed() -> dict[str, tuple[Tool, list[Output]]]:
    """The cells that cannot run here, by their text, each with the tool that it lacks and its outputs."""
    missing = {f"replay-{tag}": tool for tag, tool in TOOLS.items() if not tool.is_here()}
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
    from IPython.display import display

    tool, outputs = replayed()[text]
    said = f"This cell did not run, since it needs {tool.name}. {tool.cure}"
    if "exercises.check(" in text or not outputs:  # A recorded verdict would not be about the reader's answer.
        display(viz.note(said))
        return
    display(viz.note(f"{said} Below is the output that came with the lesson.", "recorded"))
    for output in outputs:
        data = output.get("data") or {"text/plain": output["text"]}
        joined = {kind: "".join(part) if isinstance(part, list) else part for kind, part in data.items()}
        display(joined, metadata=output.get("metadata"), raw=True)
