"""Nsight Compute's own findings: a title for each, its order, and the lesson that teaches its cure."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from workbench.profiling.results.launches import FIGURES
from workbench.profiling.results.listings import SAMPLES_OF, Listing
from workbench.profiling.results.report import Entry


class Finding(NamedTuple):
    """As ncu gives it. A `gain` is a percentage: of the kernel's time, or if `local`, of one unit's efficiency."""

    rule: str
    message: str
    gain: float = math.nan
    local: bool = False


class Kind(NamedTuple):
    words: str  # a pattern for ncu's message, since its text output names no rule and its CSV has no titles
    title: str
    lesson: str = ""
    metric: str = ""  # which points to the line


LESSONS = {
    "coalescing": "02_algebra_and_tiling.ipynb#Which-thread-layout?",
    "banks": "03_banks_and_swizzles.ipynb#Padding,-or-a-swizzle",
    "wide accesses": "03_banks_and_swizzles.ipynb#Wider-accesses",
    "SASS": "05_debugging.ipynb#Source,-PTX-and-SASS",
    "occupancy": "06_measuring_a_gpu_kernel.ipynb#Too-few-warps",
    "TMA": "08_tma_and_mbarriers.ipynb#A-map-and-a-box",
    "stages": "10_pipelines_and_clusters.ipynb#A-ring-of-stages",
    "producers": "10_pipelines_and_clusters.ipynb#A-producer-and-its-consumers",
    "waves": "10_pipelines_and_clusters.ipynb#Blocks-that-stay",
    "registers": "10_pipelines_and_clusters.ipynb#The-budget",
    "fences": "19_memory_ordering.ipynb#Between-blocks",
}


def _stall(words: str, reason: str, title: str, lesson: str = "") -> Kind:
    return Kind(f"being stalled.{{0,120}}?(?:{words})", f"Warps wait {title}", lesson, SAMPLES_OF + reason)


KINDS = (
    Kind("has uncoalesced global access", "Uncoalesced global accesses", "coalescing", "global_sectors"),
    Kind("has uncoalesced shared access", "Bank conflicts", "banks", "shared_wavefronts"),
    Kind("pattern for shared loads", "Bank conflicts in loads", "banks", "shared_wavefronts"),
    Kind("pattern for shared stores", "Bank conflicts in stores", "banks", "shared_wavefronts"),
    Kind("pattern for local|accesses local memory", "Local memory, or spills", "registers", "local_sectors"),
    Kind("pattern for (?:global )?loads", "Loads use part of what they fetch", "coalescing", "global_sectors"),
    Kind("pattern for (?:global )?stores", "Stores fill part of what they touch", "coalescing", "global_sectors"),
    _stall("dependency on a L1TEX", "long_scoreboard", "for global memory", "stages"),
    _stall("dependency on a MIO", "short_scoreboard", "for shared memory", "banks"),
    _stall(r"the MIO \(memory", "mio_throttle", "for the queue to L1 and shared memory", "wide accesses"),
    _stall(r"local and global \(LG\)", "lg_throttle", "to issue global accesses", "TMA"),
    _stall("sibling warps", "barrier", "at a barrier", "producers"),
    _stall("memory barrier", "membar", "at a fence", "fences"),
    _stall("execution pipe", "math_pipe_throttle", "for a busy pipeline", "SASS"),
    _stall("fixed latency", "wait", "for their last instruction", "occupancy"),
    _stall("texture operations", "tex_throttle", "to issue texture or FP64 work"),
    _stall("after EXIT", "drain", "for their last stores"),
    _stall("branch target", "branch_resolving", "for a branch"),
    _stall("fetch an instruction|instruction cache", "no_instruction", "for instructions"),
    _stall("constant cache", "imc_miss", "for constants"),
    _stall("scheduler to select", "not_selected", "for their turn"),
    _stall("GMMA|warpgroup", "gmma", "for wgmma", "stages"),
    Kind("being stalled", "Warps stall"),
    Kind("partial wave", "The last wave is partly empty", "waves"),
    Kind("difference between calculated theoretical", "Fewer warps ran than fit", "waves"),
    Kind("theoretical (?:occupancy|warps)", "Few warps fit on an SM", "occupancy"),
    Kind("Every scheduler is capable", "Few warps are ready to issue", "occupancy"),
    Kind("grid is too small|configured to execute only|two blocks per", "The grid is too small", "occupancy"),
    Kind("groups of 32 threads called warps", "The block is not whole warps", "occupancy"),
    Kind("threads being active per cycle", "Threads diverge", "SASS"),
    Kind("number of active cycles than the average", "Work is spread unevenly", "waves"),
    Kind("non-fused", "Products and sums are not fused", "SASS"),
    Kind("fp64 bound", "FP64 arithmetic", "SASS"),
    Kind("compute pipelines are under-utilized", "Arithmetic pipelines are idle", "occupancy"),
    Kind("highest-utilized pipeline|slow pipeline", "One pipeline is very busy", "SASS"),
    Kind("could not be compressed|compress", "L2 compression is unused"),
)
# These only restate the loads on the units, or say which metrics ncu lacked.
_ASIDES = re.compile(
    r"more heavily utilized than|exhibits low compute throughput|are well-balanced|could not be found|"
    r"[Ss]ampling interval|samples were dropped|dropped samples"
)
_MARKUP = re.compile(r"@url:([^@]*?):\w+://[^@]*@|@(?:section|sass|metric):[^:@]*:([^@]*)@|@source:[^@]*:([^:@]*)@")
_ADDRESS = re.compile(r" ?\(https?://[^\s)]*\)")


def finding(rule: str, message: str, gain: float, local: bool) -> list[Finding]:
    """With the message as plain text, which is the same from each of ncu's formats. Empty for an aside."""
    text = " ".join(_MARKUP.sub(lambda link: link[1] or link[2] or link[3] or "", message[:5000]).split())
    return [] if _ASIDES.search(text) else [Finding(rule, _ADDRESS.sub("", text), gain, local)]


def stated(found: Iterable[Finding]) -> dict[str, float]:
    """Metrics that the details page has only in the words of its findings."""
    metrics = {}
    for each in found:
        if (match := re.search(r"spends ([\d.]+) cycles", each.message)) and (metric := _kind(each).metric):
            metrics[f"Stall {metric.removeprefix(SAMPLES_OF)}"] = float(match[1])
        if match := re.search(r"(\d+) excessive (sectors|wavefronts) \(\d+% of the total (\d+)", each.message):
            metrics[FIGURES[match[2]][0]] = float(match[3])
            metrics[FIGURES[f"ideal_{match[2]}"][0]] = float(match[3]) - float(match[1])
    return metrics


def _kind(finding: Finding) -> Kind:
    other = Kind("", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", finding.rule) or "Another finding")
    return next((kind for kind in KINDS if re.search(kind.words, finding.message)), other)


def table(found: Iterable[Finding], listing: Listing | None) -> pd.DataFrame:
    """Gains in the kernel's time first, then those of one unit, then findings without an estimate."""
    rows = []
    for each in sorted(found, key=lambda each: (math.isnan(each.gain), each.local, -_known(each.gain))):
        kind = _kind(each)
        lines = listing.worst(kind.metric) if listing else []
        rows.append((kind.title, each.gain / 100, each.local, lines, LESSONS.get(kind.lesson, ""), each.message))
    return pd.DataFrame(rows, columns=["finding", "gain", "local", "lines", "lesson", "message"])


def _known(gain: float) -> float:
    return 0 if math.isnan(gain) else gain


def lesson_entry(target: str) -> Entry:
    return Entry(f"lesson {target[:2]}" if target else "", target=target)


def shown(findings: pd.DataFrame) -> pd.DataFrame:
    """For people. Of ncu's message, the sentence with its figures stands first, and the whole unfolds."""

    def gain(share: float, local: bool) -> str:
        return "" if math.isnan(share) else f"{share:.0%}" + " of one unit" * local

    def said(message: str) -> Entry:
        sentences = re.split(r"(?<=[a-z)%]\.) ?(?=[A-Z][a-z ])", message)
        first = next((each for each in sentences if re.search(r"\d\.\d|\d%|\d{3}", each)), sentences[0])
        return Entry(first, message if len(sentences) > 1 else "")

    columns: dict[str, list[str | Entry]] = {
        "finding": findings["finding"].tolist(),
        "gain": [*map(gain, findings["gain"], findings["local"])],
        "line": [", ".join(str(line) for _, line in lines) for lines in findings["lines"]],
        "cure": [*map(lesson_entry, findings["lesson"])],
        "ncu says": [*map(said, findings["message"])],
    }
    return pd.DataFrame({name: column for name, column in columns.items() if any(map(str, column))})
