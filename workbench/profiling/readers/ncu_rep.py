"""Reads Nsight Compute's own format, through NVIDIA's `ncu-report` package."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from workbench.profiling.errors import ProfileError
from workbench.profiling.ranges import CAPTURE
from workbench.profiling.readers import ncu_blocks, ncu_dump
from workbench.profiling.results import findings, stored
from workbench.profiling.results.kernel_report import KernelReport, Profiled
from workbench.profiling.results.listings import Code, Listing
from workbench.profiling.results.report import recorded_with
from workbench.runtime import CompileError, ToolMissing
from workbench.runtime.compile import compiler, listings
from workbench.runtime.compile.listings import SourceLine

MAX_CUBIN_BYTES = 32 << 20  # Past this, nvdisasm would take minutes to say where code was inlined.


def read(path: Path) -> KernelReport:
    if not find_spec("ncu_report"):
        raise ProfileError("Reading .ncu-rep files needs `pip install ncu-report`; or use `ncu --csv`.")
    try:
        cubins = ncu_blocks.cubins(path)
    except EOFError:
        raise ProfileError(
            "It is cut short: ncu was stopped while writing it, or the copy failed. Record it again."
        ) from None
    launches, layouts, codes, cards, found, counted = [], {}, {}, [], {}, {}
    known: dict[str, Code] = {}
    for run, launch in enumerate(_dumped(path)):
        if "keys" in launch:
            layouts[launch["layout"]] = [*map(sys.intern, launch["keys"])], [*map(sys.intern, launch["units"])]
        if "sass" in launch:
            key = repr([launch[field] for field in ("entry", "sass", "places", "sources")])
            codes[launch["code"]] = known[key] = known.get(key) or _code(launch, cubins)
        if "code" in launch:
            counted[run] = Listing.of(codes[launch["code"]], launch["counts"])
        ranges = [name for name in launch["ranges"] if name != CAPTURE]
        launches.append(Profiled(run, launch["name"], ranges, *layouts[launch["layout"]], launch["values"]))
        found[run] = [each for given in launch["findings"] for each in findings.finding(*given)]
        cards.append(launch["card"])
    if not launches:
        raise ProfileError(
            "It holds no kernel that this `ncu-report` can read. If a newer Nsight Compute made it, run "
            "`pip install --upgrade ncu-report`."
        )
    if not any(launch.keys for launch in launches):
        raise ProfileError("Its kernels have no metrics: it is damaged, or none was collected. Record it again.")
    report = KernelReport.of(launches, recorded_with("Nsight Compute", cards))
    report.found, report.listings = found, counted
    return report


def _dumped(path: Path) -> Iterator[stored.Fields]:
    with tempfile.TemporaryFile("w+") as output:
        done = subprocess.run(
            [sys.executable, "-P", ncu_dump.__file__, path], stdout=output, stderr=subprocess.PIPE, errors="replace"
        )
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise ProfileError(f"NVIDIA's reader failed on it ({reason}). If it is damaged, record it again.")
        output.seek(0)
        yield from (json.loads(line) for line in output if line.startswith("{"))


def _code(launch: stored.Fields, cubins: Sequence[bytes]) -> Code:
    """With addresses that count from the kernel's start, and files that are named without their folders."""
    start, size = launch["start"], launch["addresses"][-1] - launch["start"]

    def relative(number: re.Match[str]) -> str:
        return hex(int(number[0], 16) - start) if 0 <= int(number[0], 16) - start <= size + 4096 else number[0]

    sass = tuple(re.sub(r"0x[0-9a-f]{9,}", relative, " ".join(text.split())) for text in launch["sass"])
    given: list[tuple[SourceLine, ...]] = [(tuple(place),) if place else () for place in launch["places"]]
    places = _inlined(launch, given, cubins) if any(given) else given
    names = _tails(dict.fromkeys(file for chain in places for file, _ in chain))
    sources = {name: launch["sources"].get(file, "").replace("\r\n", "\n") for file, name in names.items()}
    return Code(sass, tuple(tuple((names[file], line) for file, line in chain) for chain in places), sources)


def _inlined(
    launch: stored.Fields, given: list[tuple[SourceLine, ...]], cubins: Sequence[bytes]
) -> list[tuple[SourceLine, ...]]:
    """NVIDIA's reader gives one line for an instruction. Its cubin has every call that it was inlined through.

    Several cubins may have a kernel of this name. The right one has the same instructions, at nearly the same lines.
    """
    best, agreed = given, len(given) / 2
    for cubin in cubins:
        if len(cubin) > MAX_CUBIN_BYTES or f".text.{launch['entry']}\0".encode() not in cubin:
            continue
        with contextlib.suppress(ToolMissing, CompileError):  # For one, a chip that is newer than our nvdisasm.
            body = listings.sass_body(compiler.disassemble(cubin), launch["entry"])
            by_offset = {int(row.text[2:].partition("*")[0], 16): row for row in body if row.text[:2] == "/*"}
            rows = [by_offset.get(address - launch["start"], listings.Line("")) for address in launch["addresses"]]
            agreeing = sum(
                bool(own) and own[0][1] in [line for _, line in row.places] and "".join(text.split()[:1]) in row.text
                for row, own, text in zip(rows, given, launch["sass"], strict=True)
            )
            if agreeing > agreed:
                best, agreed = [row.places for row in rows], agreeing
    paths = [*launch["sources"], *dict.fromkeys(chain[0][0] for chain in given if chain)]
    files = {file for chain in best for file, _ in chain}
    path = {f: min((p for p in paths if f"/{p}".endswith(f"/{f}")), key=len, default=f) for f in files}
    return [tuple((path[file], line) for file, line in chain) for chain in best]


def _tails(paths: Iterable[str]) -> dict[str, str]:
    """For each path, its file's name, with as many folders before that as set it apart."""
    parts, names = {path: re.split(r"[/\\]", path) for path in paths}, dict[str, str]()
    for kept in range(1, max(map(len, parts.values()), default=0) + 1):
        tails = {path: "/".join(own[-kept:]) for path, own in parts.items() if path not in names}
        taken = Counter(tails.values())
        names |= {path: tail for path, tail in tails.items() if taken[tail] == 1}
    return {path: names.get(path, path) for path in parts}
