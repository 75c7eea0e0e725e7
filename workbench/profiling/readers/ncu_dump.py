"""Prints a .ncu-rep file as lines of JSON. It runs as a script, in a process that loads no other native library.

NVIDIA's reader carries its own C++ runtime, and some releases crash beside the one that other packages load. It is also
native code that reads a stranger's file. Neither may take a notebook down.

A line is a launch. What launches share, metrics' names and code, comes with the first of a batch that has it.
"""

from __future__ import annotations

import json
import os
import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ncu_report import IAction, IMetric, INvtxState

# ncu's counts by instruction, under the simulator's names.
COUNTS = {
    "inst_executed": "instructions",
    "smsp__pcsamp_sample_count": "samples",
    "memory_l1_wavefronts_shared": "shared_wavefronts",
    "memory_l1_wavefronts_shared_ideal": "ideal_wavefronts",
    "memory_l2_theoretical_sectors_global": "global_sectors",
    "memory_l2_theoretical_sectors_global_ideal": "ideal_sectors",
    "memory_l2_theoretical_sectors_local": "local_sectors",
}
_STALL = re.compile(r"smsp__pcsamp_warps_issue_stalled_(\w+?)(?<!_not_issued)")
_LEFT_OUT = ("device__", "numa__", "nvlink__", "pmsampling:")  # They describe the card, or are series over time.
_SMS = "device__attribute_multiprocessor_count"
_ADVICE = (2, 3)  # the types of a rule's message: an optimisation, and a warning
_BATCH = 32  # NVIDIA's reader keeps 5 MB for each launch that it has read, so a forked process reads each batch.
_LOCAL = 1  # the type of an estimate

layouts: dict[tuple[str, ...], tuple[int, list[str]]] = {}
codes: dict[object, int] = {}


def ranges(state: INvtxState | None) -> list[str]:
    """ncu keeps a stack for each NVTX domain, and no order between them: the default domain comes first."""
    domains = [state.domain_by_id(number) for number in sorted(state.domains())] if state else []
    return [name for domain in domains for name in (*domain.start_end_ranges(), *domain.push_pop_ranges())]


def metrics(launch: IAction, names: tuple[str, ...]) -> dict[str, object]:
    described: dict[str, object] = {}
    if names not in layouts:
        keys = [key for key in names if key == _SMS or not key.startswith(_LEFT_OUT)]
        keys = [key for key in keys if not isinstance(launch[key].value(), str)]
        layouts[names] = len(layouts), keys
        described = {"keys": keys, "units": [launch[key].unit() for key in keys]}
    number, keys = layouts[names]
    values = [metric.as_double() if metric.has_value() else None for metric in map(launch.metric_by_name, keys)]
    return described | {"layout": number, "values": values}


def findings(launch: IAction) -> list[tuple[str, str, float, bool]]:
    found = []
    for result in launch.rule_results_as_dicts():
        message, estimate = result.get("rule_message", {}), result.get("speedup_estimation", {})
        if message.get("type") in _ADVICE:
            gain, local = estimate.get("speedup", float("nan")), estimate.get("type") == _LOCAL
            found.append((result["rule_identifier"], message["message"], gain, local))
    return found


def by_address(metric: IMetric) -> dict[int, int]:
    if not metric.has_correlation_ids():
        return {}
    address, count = metric.correlation_ids().as_uint64, metric.as_uint64
    return {address(i): count(i) for i in range(metric.num_instances())}


def listing(launch: IAction, names: tuple[str, ...]) -> dict[str, object]:
    wanted = {name: COUNTS[name] for name in names if name in COUNTS}
    for match in filter(None, map(_STALL.fullmatch, names)):
        if launch[match[0]].as_double():
            wanted[match[0]] = "samples of " + match[1].replace("no_instructions", "no_instruction")
    counts = {ours: by_address(launch[theirs]) for theirs, ours in wanted.items()}
    addresses = sorted(counts.get("instructions") or counts.get("samples") or ())
    if not addresses:
        return {}
    starts = launch.metric_by_name("launch__function_pcs")
    start = starts.as_uint64(0) if starts and starts.num_instances() else addresses[0]
    numbers = {address: number for number, address in enumerate(addresses)}
    pairs = {name: [(numbers[at], n) for at, n in own.items() if n and at in numbers] for name, own in counts.items()}
    described: dict[str, object] = {"counts": {name: list(zip(*own, strict=True)) for name, own in pairs.items()}}

    places = tuple((info.file_name(), info.line()) if (info := launch.source_info(at)) else None for at in addresses)
    entry, sources = launch.name(launch.NameBase_MANGLED), dict(launch.source_files())
    probes = tuple(map(launch.sass_by_pc, addresses[:: len(addresses) // 8 + 1]))  # SASS is slow to get
    key = entry, start, places, probes, tuple(sources.items())
    if key not in codes:
        codes[key] = len(codes)
        described |= {"entry": entry, "start": start, "addresses": addresses, "places": places, "sources": sources}
        described["sass"] = [launch.sass_by_pc(address) for address in addresses]
    return described | {"code": codes[key]}


def describe(launch: IAction) -> dict[str, object]:
    card, names = launch.metric_by_name("device__attribute_display_name"), tuple(launch.metric_names())
    described = {"name": launch.name(launch.NameBase_DEMANGLED), "card": card.value() if card else "a GPU"}
    described |= {"ranges": ranges(launch.nvtx_state()), "findings": findings(launch)}
    return described | metrics(launch, names) | listing(launch, names)


if __name__ == "__main__":
    import ncu_report

    report = ncu_report.load_report(sys.argv[1])
    for part in report:
        for first in range(0, len(part), _BATCH):
            if not (child := os.fork()):
                for number in range(first, min(first + _BATCH, len(part))):
                    print(json.dumps(describe(part[number])), flush=True)
                os._exit(0)
            if os.waitpid(child, 0)[1]:
                sys.exit(1)
