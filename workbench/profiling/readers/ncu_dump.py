"""Prints a .ncu-rep file as JSON. It runs as a script, in a process that loads no other native library.

NVIDIA's reader carries its own C++ runtime, and some releases crash beside the one that other packages load. It is also
native code that reads a stranger's file. Neither may take a notebook down.
"""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ncu_report import IAction, INvtxState


def ranges(state: INvtxState | None) -> list[str]:
    """ncu keeps a stack for each NVTX domain, and no order between them: the default domain comes first."""
    domains = [state.domain_by_id(number) for number in sorted(state.domains())] if state else []
    return [name for domain in domains for name in (*domain.start_end_ranges(), *domain.push_pop_ranges())]


def describe(launch: IAction) -> dict[str, object]:
    # What is left out describes the card, or is a series over time.
    keys = [
        key for key in launch.metric_names() if not key.startswith(("device__", "numa__", "nvlink__", "pmsampling:"))
    ]
    metrics = [(key, launch[key].value(), launch[key].unit()) for key in keys]
    card = launch.metric_by_name("device__attribute_display_name")
    return {
        "name": launch.name(launch.NameBase_DEMANGLED),
        "card": card.value() if card else "a GPU",
        "ranges": ranges(launch.nvtx_state()),
        "metrics": [metric for metric in metrics if not isinstance(metric[1], str)],
    }


if __name__ == "__main__":
    import ncu_report

    report = ncu_report.load_report(sys.argv[1])
    print(json.dumps([describe(launch) for part in report for launch in part]))
