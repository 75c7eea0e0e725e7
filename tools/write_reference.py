"""Brings docs/reference.md up to date with the code: `python tools/write_reference.py`.

The page has a section for each module in `MODULES`, and a line for each name in that module's `__all__`. A line's
signature and sentence come from the code: the sentence is the first of the docstring. The page itself gives the order,
the subheadings, and the sentences of constants, which have no docstring. A new name is added at the end of its section.
"""

import importlib
import inspect
import re
from pathlib import Path

import workbench

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = {
    "wb": "workbench",
    **{
        name: f"workbench.{name}"
        for name in (
            *("runtime", "runtime.host", "runtime.arm", "sim", "kernels", "layout", "formats"),
            *("profiling", "profiling.bench", "viz", "exercises"),
        )
    },
}
SECTION = re.compile(r"^## `([\w.]+)`\n(.*?)\n*(?=\n\n## |\n\Z)", re.DOTALL | re.MULTILINE)
LINE = re.compile(r"^- `(\w+)[^`]*`:(.*)\n", re.MULTILINE)
LONGEST_DEFAULT = 20


def names(section: str) -> dict[str, object]:
    """What a section lists. A module has its own section, and what is also in `wb` stands only there."""
    module = importlib.import_module(MODULES[section])
    found = {name: getattr(module, name) for name in module.__all__}
    return {
        name: value
        for name, value in found.items()
        if not inspect.ismodule(value) and (module is workbench or getattr(workbench, name, None) is not value)
    }


def _is_defined_here(value: object) -> bool:
    """False for a constant and for a type alias."""
    return callable(value) and getattr(value, "__module__", "").startswith("workbench")


def _signature(value: object) -> str:
    """Without types, which an editor shows. Nobody calls an exception's."""
    if not _is_defined_here(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    parameters = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        if default is not parameter.empty and (len(repr(default)) > LONGEST_DEFAULT or "<" in repr(default)):
            default = ...
        if not parameter.name.startswith("_"):
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...").replace("'", '"')


def _sentence(value: object) -> str:
    """A dataclass without a docstring has its signature as one, which is no sentence."""
    text = " ".join((value.__doc__ or "").split("\n\n")[0].split()) if _is_defined_here(value) else ""
    first = re.match(r"(?:`[^`]*`|[^`])*?\.(?=$| )", text)
    return first[0] if first and not text.startswith(f"{getattr(value, '__name__', '')}(") else ""


def _line(name: str, value: object, written: str = "") -> str:
    return f"- `{name}{_signature(value)}`: {_sentence(value) or written.strip()}".rstrip() + "\n"


def filled(page: str) -> str:
    def section(match: re.Match[str]) -> str:
        left = names(match[1])
        body = LINE.sub(lambda m: _line(m[1], left.pop(m[1]), m[2]) if m[1] in left else "", match[2] + "\n")
        return f"## `{match[1]}`\n{body}{''.join(_line(name, value) for name, value in left.items())}".rstrip()

    return SECTION.sub(section, page)


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
