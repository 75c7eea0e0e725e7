"""Reads what ncu prints without `--csv`: the details page, the raw page or a summary."""

import re
from collections.abc import Iterator

import pandas as pd

from workbench.profiling.readers.ncu_tables import Table

_LAUNCH = re.compile(
    r"(?P<name>\S.*?)(?: \([\d, ]+\)x\([\d, ]+\))?(?:, \d{4}-\w+-\d+ [\d:]+)?"
    r", (?:Context \d+, Stream|Device \d+, CC|Block Size \d|Invocations \d)"
)
_RULE = re.compile(r"-{3,}(?: -{3,}){2,}")
_REMARK = re.compile(r"(OPT|WRN|INF|ERR)   (.*)")
_ESTIMATE = re.compile(r"Est(?:\.|imated) (Local )?Speedup: ([\d.,e+-]+)%")
_BLANK = dict.fromkeys(["metric name", "metric unit", "metric value", "rule type", "rule description"], "")
_BLANK |= {"estimated speedup": "", "estimated speedup type": "", "section name": "", "body item label": ""}


def tables(text: str) -> Iterator[Table]:
    if "--- ---" not in text:
        return
    rows: list[dict[str, object]] = []
    launch: dict[str, object] = {}
    ranges: tuple[str, ...] = ()
    number, spans, remark, has_rows = -1, list[tuple[int, int]](), None, False
    lines = text.split("\n")
    for at, line in enumerate(lines, 1):
        bare = line.strip()
        if _RULE.fullmatch(bare):  # The dashes are as wide as the columns. A table's last rule ends it.
            spans, has_rows = [] if has_rows else [dashes.span() for dashes in re.finditer("-+", line)], False
        elif spans and not bare and at < len(lines):  # The raw page has no last rule.
            spans, has_rows = [], False
        elif spans and bare and not bare.startswith("Section: ") and not _is_launch(bare):
            name, unit, *_, value = (line[start : end + 1].strip() for start, end in spans)
            if name != "Metric Name" and launch and (at < len(lines) or len(line) >= spans[-1][1]):
                rows.append(launch | {"metric name": name, "metric unit": unit, "metric value": value})
                has_rows = True
        elif (match := _REMARK.match(bare)) and launch:
            estimate = _ESTIMATE.match(match[2])
            rows.append(remark := launch | {"rule type": match[1], "rule description": "" if estimate else match[2]})
            if estimate:
                remark |= {"estimated speedup": estimate[2], "estimated speedup type": "local" * bool(estimate[1])}
        elif remark and bare and not bare.startswith(("-----", "Section: ")) and not _is_launch(bare):
            remark["rule description"] = f"{remark['rule description']} {bare}"
        elif match := _is_launch(bare):
            number, ranges, spans, has_rows = number + 1, (), [], False
            launch = _BLANK | {"id": str(number), "kernel name": match["name"], "ranges": ranges}
            for column, pattern in ("cc", r", CC (\d+\.\d+)"), ("invocations", r", Invocations (\d+)"):
                launch[column] = "".join(re.findall(pattern, bare)[-1:])
        elif bare.startswith("Section: ") and launch:
            launch |= {"section name": bare.removeprefix("Section: "), "body item label": ""}
            remark, spans, has_rows = None, [], False
        elif bare.startswith("Table Name : ") and launch:
            launch["body item label"] = bare.removeprefix("Table Name : ")
        elif (match := re.fullmatch(r"<\d+,(.*)>", bare)) and launch:
            launch["ranges"] = ranges = (*ranges, match[1])
        else:
            remark = None
    if rows:
        yield Table(pd.DataFrame(rows, dtype=object), cut=bool(spans), numbered=True)


def _is_launch(line: str) -> re.Match[str] | None:
    return _LAUNCH.match(line) if ", " in line else None
