"""What `workbench check` makes of a script's launches: each finding once, and what was not checked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from workbench.runtime.launch.audit import Finding, Launch, Line, Note, Predicted

CLEAN, FAULT, NOT_CHECKED = 0, 1, 2
FORMAT_VERSION = 1

_UNCHECKED = {
    "gpu": "ran on a GPU. The checks are in the simulator, which takes host arrays.",
    "stopped": "ended at the line given to `stop=`.",
    "cut-short": "ended early, after a fault. Later launches may have run on half-written arrays.",
    "not-started": "never started, for a fault.",
}
NEVER_CHECKED = (
    "whether the results are right",
    "branches, sizes and inputs that the script did not run",
    "kernels that come compiled, as in cuBLAS, torch and their extensions",
    'the rest of "What it does not check" in docs/simulator.md',
)


@dataclass
class _Distinct:
    finding: Finding
    launches: list[Launch] = field(default_factory=list)


def identity(finding: Finding) -> object:
    """Equal for one mistake in the source, whatever the thread, the sizes or the macros."""
    lines = finding["lines"][: 1 if finding["kind"] == "uninitialized" else None]  # their load, wherever they go
    places = frozenset((line["file"], line["line"], line["text"]) for line in lines)
    return finding["kind"], places or finding["message"], finding["allowed"]


class Verdict:
    """`failure` says how the script ended, if that was not at its end."""

    def __init__(
        self,
        launches: Sequence[Launch],
        notes: Sequence[Note],
        failure: str,
        predictions: Sequence[Predicted],
        allow: Sequence[str],
        strict: bool,
    ) -> None:
        distinct: dict[object, _Distinct] = {}
        for launch in launches:
            for finding in launch["findings"]:
                distinct.setdefault(identity(finding), _Distinct(finding)).launches.append(launch)
        self.faults = [each for each in distinct.values() if not each.finding["allowed"]]
        self.allowed = [each for each in distinct.values() if each.finding["allowed"]]
        self.warnings = list(dict.fromkeys(warning for launch in launches for warning in launch["warnings"]))
        self.simulated = sum(launch["unchecked"] not in ("gpu", "host") for launch in launches)
        used = {rule for launch in launches for finding in launch["findings"] for rule in finding["covered_by"]}
        self.unused = [rule for rule in dict.fromkeys(allow) if rule not in used]
        self.failure, self.predictions = failure, predictions
        self.repeats = sum(launch["repeat"] for launch in launches)

        self.gaps: list[tuple[str, str]] = []
        for (reason, kernel), count in Counter((each["unchecked"], each["kernel"]) for each in launches).items():
            if reason in _UNCHECKED:
                which = f"{_counted(count, 'launch')} of {kernel}" if kernel else _counted(count, "launch")
                self.gaps.append((reason, f"{which} {_UNCHECKED[reason]}"))
        noted = dict.fromkeys((note["reason"], note["message"]) for note in notes)
        self.gaps += [(reason, message) for reason, message in noted if reason]
        self.remarks = [message for reason, message in noted if not reason]
        if failure:
            self.gaps.append(("script-failed", "The script failed, so any launch after that point never ran."))
        elif not self.simulated:
            self.gaps.append(("no-launch", "Nothing was checked: no launch reached the simulator."))

        if self.faults or (self.warnings and strict):
            self.status = FAULT
        else:
            self.status = NOT_CHECKED if failure or not self.simulated else CLEAN

    def __str__(self) -> str:
        blocks = [*map(_in_full, self.faults), *(f"KernelWarning: {text}" for text in self.warnings), self.failure]
        lines = [f"{block}\n" for block in [*blocks, _table(self.predictions)] if block]
        for each in self.allowed:
            rules = ", ".join(f"--allow {rule}" for rule in each.finding["covered_by"]) or "the script's `allow=`"
            places = " and ".join(f"{line['file']}:{line['line']}" for line in each.finding["lines"])
            lines.append(f"Allowed by {rules}: {each.finding['kind']} at {places}.")
        lines += [f"--allow {rule} matched nothing." for rule in self.unused]
        lines += self.remarks
        lines += [text if reason == "no-launch" else f"Not checked: {text}" for reason, text in self.gaps]
        if self.simulated:
            lines.append(f"Never checked: {'; '.join(NEVER_CHECKED)}.")
        found = sum(len(each.launches) for each in self.faults)
        counts = [
            _counted(self.simulated, "launch") + f" ({_counted(self.repeats, 'exact repeat')})" * bool(self.repeats),
            _counted(found, "fault") + f" ({len(self.faults)} distinct)" * (found > len(self.faults)),
            *[f"{len(self.allowed)} allowed"] * bool(self.allowed),
            _counted(len(self.warnings), "warning"),
        ]
        return "\n".join([*lines, f"Checked in the simulator: {', '.join(counts)}."])

    def as_json(self) -> dict[str, object]:
        return {
            "format": "workbench-check",
            "version": FORMAT_VERSION,
            "exit_status": self.status,
            "launches": self.simulated,
            "repeats": self.repeats,
            "findings": [*map(_as_json, self.faults)],
            "allowed": [*map(_as_json, self.allowed)],
            "unused_allowances": self.unused,
            "warnings": self.warnings,
            "predictions": [{k: v for k, v in each.items() if k != "about"} for each in self.predictions],
            "remarks": self.remarks,
            "not_checked": [{"reason": reason, "message": text} for reason, text in self.gaps],
            "never_checked": NEVER_CHECKED,
            "script_error": self.failure or None,
        }


def frames(lines: Iterable[Line]) -> str:
    """As in a Python traceback."""
    return "".join(f'  File "{line["file"]}", line {line["line"]}\n    {line["text"]}\n' for line in lines)


def _table(predictions: Sequence[Predicted]) -> str:
    def sides(dims: Sequence[int]) -> str:
        return " x ".join(map(str, dims)).removesuffix(" x 1").removesuffix(" x 1")

    lines = [*dict.fromkeys(each["where"] for each in predictions)]
    for each in predictions:
        shape = f"grid {sides(each['grid'])}, block {sides(each['block'])}"
        lines.append(f"  {each['kernel']} ({shape}): about {each['about']}, limit: {each['limit']}")
        lines += [f"    {note}" for note in each["notes"]]
    return "\n".join(lines)


def _in_full(each: _Distinct) -> str:
    first = each.launches[0]
    text = f"{frames(first['called_from'])}{'In a child process, ' * first['in_child']}KernelFault: "
    text += each.finding["text"]
    if kernels := _kernels(each):
        more = f" and {len(kernels) - 3} more" * (len(kernels) > 3)
        text += f"\nFound in {_counted(len(each.launches), 'launch')} of {', '.join(kernels[:3])}{more}."
    for rule in each.finding["covered_by"]:
        text += f"\n--allow {rule} cannot let this pass: the kernel cannot run on from it."
    return text


def _as_json(each: _Distinct) -> dict[str, object]:
    finding = each.finding
    return {
        "kind": finding["kind"],
        "message": finding["message"],
        "cure": finding["cure"],
        "lines": finding["lines"],
        "kernels": _kernels(each),
        "launches": len(each.launches),
        "called_from": each.launches[0]["called_from"],
    }


def _kernels(each: _Distinct) -> list[str]:
    return list(dict.fromkeys(launch["kernel"] for launch in each.launches if launch["kernel"]))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 'e' * noun.endswith('h') + 's'}"
