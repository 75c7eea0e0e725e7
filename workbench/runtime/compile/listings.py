"""PTX and SASS as lines that each know the source line they came from."""

import re
from dataclasses import dataclass

from workbench.sim import PTXError, ptx

SourceLine = tuple[str, int]
"""A file's name and a line number."""


@dataclass(frozen=True)
class Line:
    text: str
    places: tuple[SourceLine, ...] = ()
    """Where an instruction was written, then each call that it was inlined through, out to the kernel."""


def ptx_body(text: str, entry: str) -> list[Line]:
    """The instructions and labels of one kernel."""
    body = ptx.parse(text).entry(entry).body or []
    labels: dict[int, list[Line]] = {}
    for scope in dict.fromkeys(scope for instruction in body for scope in instruction.scope.chain()):
        for label, index in scope.labels.items():
            labels.setdefault(index, []).append(Line(f"{label}:"))
    rows = ([*labels.get(i, ()), Line(f"{each.text};", _source_lines(each))] for i, each in enumerate(body))
    return [line for lines in rows for line in lines]


def ptx_lines(text: str) -> dict[int, tuple[SourceLine, ...]]:
    """Where each instruction came from, by its line in the PTX. Its inline PTX may be malformed."""
    # Each line of inline PTX becomes one harmless statement.
    inline = r"(?s)(?<=// begin inline asm\n).*?(?=\s*// end inline asm)"
    harmless = re.sub(inline, lambda block: "\n".join(["inline;"] * (block[0].count("\n") + 1)), text)
    try:
        functions = ptx.parse(harmless).functions.values()
    except PTXError:
        return {}
    return {each.ptx_line: _source_lines(each) for f in functions for each in f.body or ()}


def places_at(known: dict[int, tuple[SourceLine, ...]], ptx_line: int) -> tuple[SourceLine, ...]:
    """From `ptx_lines`. A missing semicolon is reported at the statement after it, which may be a directive."""
    return known.get(max((line for line in known if line <= ptx_line), default=0), ())


def _source_lines(instruction: ptx.Instruction) -> tuple[SourceLine, ...]:
    return tuple((frame.file, frame.line) for frame in reversed(instruction.location.frames))


def sass_body(listing: str, entry: str) -> list[Line]:
    """The instructions and labels of one kernel, from the output of `nvdisasm -gi`."""
    text = listing.partition(f"\n.text.{entry}:\n")[2].partition("\n//-----")[0]
    body: list[Line] = []
    places: tuple[SourceLine, ...] = ()
    after_comment = False
    for line in map(str.strip, text.splitlines()):
        match = re.match(r'//## File "([^"]*)", line (\d+)', line)
        if match:
            places = (*(places if after_comment else ()), (_file_name(match[1]), int(match[2])))
        elif line.startswith("/*"):
            address, *words = line.split()
            body.append(Line(f"{address} {'' if words[0].startswith('@') else ' ' * 4}{' '.join(words)}", places))
        elif line.endswith(":"):
            body.append(Line(line))
        after_comment = bool(match)
    while body and body[-1].text.endswith((":", " NOP;")):  # Padding.
        body.pop()
    return body


def _file_name(listed: str) -> str:
    """ptxas takes the last backslash of an escaped name for the end of a folder, and turns it into a slash."""
    return ptx.unescaped(re.sub(r"(\\[23][0-7]{2})/(?=2[0-7]{2}[^/]*$)", r"\1\\", listed))
