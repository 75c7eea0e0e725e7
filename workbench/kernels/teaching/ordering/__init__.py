"""Small kernels about memory ordering: scopes, acquire and release, multicast addresses, and memory-mapped I/O."""

import re
from functools import cache, partial
from pathlib import Path

import numpy as np

from workbench import recordings, runtime, sim
from workbench.kernels.build import INCLUDE
from workbench.kernels.teaching.ordering import protocols as protocols

FOLDER = Path(__file__).parent
SCOPES = ("cta", "cluster", "gpu", "sys")
ACCESSES = ("weak", "relaxed.sys", "mmio.relaxed.sys")
PAIRS, THREADS = 8, 32  # few enough blocks that any GPU runs them all at once, as their waits require
MESSAGE = 42
MAX_GPUS = 72


@cache
def message_kernel(scope: str = "gpu", ordered: bool = True) -> runtime.Kernel:
    """Passes a message by a flag. Its ends are a release and an acquire at `scope`, or else both relaxed."""
    if scope not in SCOPES:
        raise ValueError(f"The scopes are {', '.join(SCOPES)}, not {scope!r}.")
    store, load = ("release", "acquire") if ordered else ("relaxed", "relaxed")
    defines = {"STORE": f'"{store}.{scope}"', "LOAD": f'"{load}.{scope}"'}
    return runtime.Kernel(FOLDER / "message.cu", "message", "sm_90", defines, include_dirs=[INCLUDE])


def message_listing(scope: str = "gpu", ordered: bool = True) -> str:
    """The loads, stores and fences in the SASS of `message_kernel`, by role, each beside what it does."""
    roles = {}
    for path in message_kernel(scope, ordered).sass.split("EXIT"):
        accesses = re.findall(r"\b(?:LDG?|STG?|MEMBAR|CCTL)\.[^;]*", path)
        purposes = [_purpose(access) for access in accesses]
        writes = "store flag" in purposes
        if not writes:  # The reader's only store that has no offset is to `seen`.
            purposes = [purpose.replace("store value", "store result") for purpose in purposes]
        if accesses:
            lines = (f"  {purpose:15}{access.strip()}" for purpose, access in zip(purposes, accesses, strict=True))
            roles[writes] = "\n".join(lines)
    return f"The writer\n{roles[True]}\n\nThe reader\n{roles[False]}"


def _purpose(access: str) -> str:
    if access.startswith(("MEMBAR", "CCTL")):
        return "fence" if access.startswith("MEMBAR") else "invalidate L1"
    member = "flag" if "+0x80]" in access else "ready" if "+0x100]" in access else "value"  # of message.cu's Trial
    return f"{'load' if access.startswith('LD') else 'store'} {member}"


def pass_messages(
    scope: str = "gpu", ordered: bool = True, *, simulate: bool = False
) -> tuple[np.ndarray, runtime.Run]:
    """What each trial's reader saw: `MESSAGE`, or the 0 that was there before. It runs on a GPU if there is one.

    The simulator has no caches, so there every form delivers. `check_messages` gives its verdict.
    """
    trials, seen = _trials() if simulate else runtime.to_device(*_trials(), arch="sm_90")
    launch = partial(message_kernel(scope, ordered), 2 * PAIRS, THREADS, (trials, seen))
    run = launch(allow="race") if isinstance(seen, np.ndarray) else launch()
    return runtime.to_host(seen), run


def check_messages(scope: str = "gpu", ordered: bool = True) -> runtime.Run:
    """Simulate it, and raise any race but that of the reader's early look, which is made on purpose."""
    before, _ = (FOLDER / "message.cu").read_text("utf-8").split("signal(trial.ready")
    early_look = sim.Allow("race", line=before.count("\n") + 1, file="message.cu")
    return message_kernel(scope, ordered)(2 * PAIRS, THREADS, _trials(), allow=early_look)


def _trials() -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((PAIRS * THREADS, 3, 32), np.uint32), np.zeros(PAIRS * THREADS, np.uint32)


def all_reduce_kernel(source: str | None = None) -> runtime.Kernel:
    """`source` may be an edited text of all_reduce.cu."""
    return runtime.Kernel(source or FOLDER / "all_reduce.cu", "all_reduce", "sm_90", include_dirs=[INCLUDE])


def all_reduce(values: np.ndarray, source: str | None = None) -> tuple[np.ndarray, runtime.Run]:
    """Row r of `values` is GPU r's. Returns what each GPU holds afterwards: the sum of the rows. Always simulated."""
    replicas = np.array(values, np.float32, order="C")
    if replicas.ndim != 2 or not 1 <= len(replicas) <= MAX_GPUS or not replicas.size or replicas.shape[1] % 4:
        raise ValueError(f"Give 1 to {MAX_GPUS} rows, whose length is a multiple of 4, not the shape {replicas.shape}.")
    counters, out = np.zeros((len(replicas), 1), np.uint32), np.empty_like(replicas)
    arguments = sim.Multicast(replicas), replicas, sim.Multicast(counters), counters, out, replicas.shape[1] // 4
    return out, all_reduce_kernel(source)(len(replicas), THREADS, arguments)


@cache
def doorbell_kernel(access: str = "mmio.relaxed.sys") -> runtime.Kernel:
    """Stores twice to one word and loads twice from another, as one of `ACCESSES`."""
    if access not in ACCESSES:
        raise ValueError(f"The accesses are {', '.join(ACCESSES)}, not {access!r}.")
    return runtime.Kernel(FOLDER / "doorbell.cu", "doorbell", None, {"ACCESS": f'"{access}"'}, include_dirs=[INCLUDE])


def stale_reads(launches: int = 8) -> dict[str, object]:
    """How many readers saw the old value, for each order of the flag. Without a Hopper GPU, an H100's recording.

    The keys are "where", "trials", and "stale", which has a count for "relaxed" and for each scope.
    """
    run = pass_messages()[1]
    if run.simulated:
        recording = recordings.read("stale_reads")
        return recording | {"where": f"{recording['where']} (a recording)"}
    forms = {"relaxed": ("gpu", False), **{scope: (scope, True) for scope in SCOPES}}
    stale = {
        name: sum(int(np.count_nonzero(pass_messages(*form)[0] != MESSAGE)) for _ in range(launches))
        for name, form in forms.items()
    }
    return {"where": run.chip.name, "trials": launches * PAIRS * THREADS, "stale": stale}
