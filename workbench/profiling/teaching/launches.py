"""Launches that were timed on an H100 to judge the timing model, as far as the lessons show them."""

from collections.abc import Mapping
from functools import cache

from workbench import recordings
from workbench.profiling.results.stored import Fields
from workbench.profiling.timing.timings import Timing, Timings


@cache
def _record() -> Fields:
    return recordings.read("launches")


def entries() -> dict[str, Fields]:
    """Each launch by name, with its `family`, `config`, `flops`, `bytes` and `seconds`."""
    return _record()["launches"]


def recorded(names: Mapping[str, str]) -> Timings:
    """A contender for each label, of the launch that it names, such as "sgemm_naive n=1024 x=32 y=8"."""
    timings, card = [], _record()["card"]
    for label, name in names.items():
        if name not in entries():
            alike = [known for known in entries() if known.split()[0] == name.split(" ")[0]] or list(entries())
            raise ValueError(f"There is no recording of {name!r}. There are:\n" + "\n".join(alike))
        entry = entries()[name]
        timings.append(Timing(label, [entry["seconds"]], entry["calls"], entry["flops"], entry["bytes"], cold=True))
    machine = {"device": card["name"], "driver": card["driver"], "NVRTC": card["nvrtc"]}
    note = "Only the median of each launch's rounds was kept, and it stands as one round here"
    return Timings(timings, "graph", machine, "Results match those of torch", note, recorded=True)
