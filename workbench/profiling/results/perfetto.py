"""Writes a timeline in Chrome's trace-event format, which Perfetto opens."""

import io
import json
import os

import numpy as np
import pandas as pd

from workbench import files
from workbench.profiling.results import stored
from workbench.tables import Timeline

# torch's names for our kinds, so that tools made for its traces read these too.
CATEGORIES = {
    "range": "user_annotation",
    "op": "cpu_op",
    "api": "cuda_runtime",
    "kernel": "kernel",
    "copy": "gpu_memcpy",
    "memset": "gpu_memset",
    "mark": "mark",
}
_CHUNK = 100_000


def to_perfetto(timeline: Timeline, path: stored.PathLike) -> None:
    """Exports any timeline, with an arrow from each launch to its work. A step or a cycle is drawn as 1 µs."""
    events = timeline.events.sort_values(["start", "duration"], ascending=[True, False], kind="stable")
    per_microsecond = 1000 if timeline.unit == "ns" else 1
    track, names = pd.factorize(events["track"])
    shelf = _shelves(track, events["start"].to_numpy(), events["duration"].to_numpy())
    slices = pd.DataFrame(
        {
            "ph": "X",
            "name": events["name"],
            "cat": events["kind"].map(lambda kind: CATEGORIES.get(kind, kind)),
            "pid": 1,
            "tid": track + 1 + shelf * len(names),
            "ts": (events["start"] - events["start"].min()) / per_microsecond,
            "dur": events["duration"] / per_microsecond,
        }
    )
    links = events["link"] if "link" in events else pd.Series(-1, events.index)
    pairs = zip(links.tolist(), events["detail"].tolist(), strict=True)
    slices["args"] = pd.Series([{"correlation": link, "detail": detail} for link, detail in pairs], events.index)

    flows = slices[["pid", "tid", "ts"]].assign(name="launch", cat="ac2g", id=links, bp="e")[links >= 0]
    from_host = events["kind"][links >= 0] == "api"
    paired = flows["id"].isin(flows["id"][from_host]) & flows["id"].isin(flows["id"][~from_host])
    flows = flows.assign(ph=np.where(from_host, "s", "f"))[paired]

    title = timeline.where if timeline.unit == "ns" else f"In {timeline.unit}, not time. {timeline.where}"
    labels = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}}] + [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": names[(tid - 1) % len(names)]}}
        for tid in slices["tid"].unique().tolist()
    ]
    with files.replacing(os.path.expanduser(path)) as raw, io.TextIOWrapper(raw, "utf-8") as file:
        file.write(
            f'{{"displayTimeUnit": "ns", "workbenchUnit": "{timeline.unit}", "traceEvents": {json.dumps(labels)[:-1]}'
        )
        for table in (slices, flows):
            for first in range(0, len(table), _CHUNK):
                file.write(",\n" + table[first : first + _CHUNK].to_json(orient="records", double_precision=3)[1:-1])
        file.write("]}\n")


def _shelves(track: np.ndarray, start: np.ndarray, duration: np.ndarray) -> np.ndarray:
    """For each event, which copy of its track it goes on: Perfetto needs the slices of a track to nest."""
    stacks: dict[int, list[list[int]]] = {}
    shelves = []
    for key, begin, end in zip(track.tolist(), start.tolist(), (start + duration).tolist(), strict=True):
        copies, shelf = stacks.setdefault(key, []), 0
        while True:
            if shelf == len(copies):
                copies.append([])
            stack = copies[shelf]
            while stack and stack[-1] <= begin:
                stack.pop()
            if not stack or end <= stack[-1]:
                break
            shelf += 1
        stack.append(end)
        shelves.append(shelf)
    return np.array(shelves, np.int64)
