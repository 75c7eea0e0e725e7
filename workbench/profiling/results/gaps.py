"""When a GPU ran no kernel, and why."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Times = NDArray[np.int64]

HOST_WORK_NS = 100_000  # a host that takes longer than this over a launch is doing something else
CAUSES = {
    "launch-bound": "Kernels end sooner than the host can launch the next. Fuse them, or replay a CUDA graph.",
    "synchronising": "The host waited for the GPU, so the queue ran empty. Read results back later, or less often.",
    "copying": "A copy or memset ran alone. Keep data on the GPU, or copy from pinned memory on another stream.",
    "allocating": "The host was allocating or freeing memory, or loading code. Reuse arrays, and warm up first.",
    "host work": "The host did other work, with nothing queued. Shorten it, or launch more before it.",
    "queued": "The next kernel had been launched, and was starting or waiting for another stream.",
    "unknown": "The launch of the next kernel is not in the capture.",
}
_WAITS = r"Synchronize|Memcpy"
_ALLOCATES = r"Malloc|Alloc|Free|MemCreate|MemMap|MemUnmap|MemRelease|HostRegister|ModuleLoad|LibraryLoad|Instantiate"


class Spans:
    """The union of some stretches of time."""

    def __init__(self, *events: pd.DataFrame) -> None:
        start = np.concatenate([rows["start"].to_numpy(np.int64) for rows in events])
        end = start + np.concatenate([rows["duration"].to_numpy(np.int64) for rows in events])
        order = np.argsort(start, kind="stable")
        start, reached = start[order], np.maximum.accumulate(end[order])
        first = np.ones(len(start), bool)
        first[1:] = start[1:] > reached[:-1]
        self.start, self.end = start[first], reached[np.roll(first, -1)]
        self._before = np.concatenate([[0], np.cumsum(self.end - self.start)])

    @property
    def total(self) -> int:
        return int(self._before[-1])

    def _until(self, time: Times) -> Times:
        begun = np.searchsorted(self.start, time, "right")
        return self._before[begun] - np.maximum(np.append(0, self.end)[begun] - time, 0) * (begun > 0)

    def within(self, start: Times, end: Times) -> Times:
        """How much of each stretch from `start` to `end` is covered."""
        return self._until(end) - self._until(start)

    def open_for(self, time: Times) -> Times:
        """How long the span around each time had lasted by then, or 0."""
        at = np.searchsorted(self.start, time, "right")
        return np.where((at > 0) & (np.append(0, self.end)[at] >= time), time - np.append(0, self.start)[at], 0)


def gpu_of(tracks: pd.Series) -> pd.Series:
    """ "GPU 0" for the track "process 7 GPU 0 stream 1"."""
    names = pd.Series(tracks.unique(), dtype=object)
    return tracks.map(dict(zip(names, names.str.extract(r"(GPU \S+)")[0].fillna("GPU"), strict=True)))


def gaps(work: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """The idle stretches of one GPU, from its kernels and copies and from the host's calls of CUDA.

    Each nanosecond goes to one cause, in this order: a copy runs; the host is in a call that copies or allocates; the
    next kernel has been launched; the host is late. After a wait for the GPU, the host's lateness counts as
    synchronising for as long as the wait had lasted, up to `HOST_WORK_NS`: without it, the host would have been ahead.
    """
    kernels, copies = work[work["kind"] == "kernel"].sort_values("start", kind="stable"), work[work["kind"] != "kernel"]
    busy, everything = Spans(kernels), Spans(work)
    start, end = np.append(everything.start[0], busy.end), np.append(busy.start, everything.end[-1])
    start, end = start[end > start], end[end > start]
    ahead = pd.concat([kernels, work.loc[[(work["start"] + work["duration"]).idxmax()]]])
    following = ahead.iloc[np.searchsorted(kernels["start"].to_numpy(), end)]

    launches = calls[calls["link"].isin(work["link"]) & (calls["link"] >= 0)].drop_duplicates("link").set_index("link")
    at = launches.index.get_indexer(pd.Index(following["link"]))
    launched = np.append((launches["start"] + launches["duration"]).to_numpy(np.int64), 0)[at]
    launched = np.where(at >= 0, launched.clip(start, end), start)

    calls = calls[calls["track"].isin(launches["track"].unique())]  # other threads hold up no launch
    names = pd.Series(calls["name"].unique(), dtype=object)
    waits, memcpys, allocations = (
        calls[calls["name"].isin(names[names.str.contains(pattern)])] for pattern in (_WAITS, "Memcpy", _ALLOCATES)
    )
    # A launch that takes this long is loading its kernel, or making room for something.
    allocations = pd.concat([allocations, launches[launches["duration"] > HOST_WORK_NS]])
    # A copy that was called while kernels ran has been waiting for them.
    memcpys = memcpys[busy.within(*(memcpys["start"].to_numpy(np.int64) + step for step in (0, 1))) == 0]
    copying, occupied = Spans(copies, memcpys), Spans(copies, memcpys, allocations)
    late = launched - start - occupied.within(start, launched)
    waiting = Spans(waits, copies, allocations).within(start, launched) - occupied.within(start, launched)
    synchronising = np.minimum(late, waiting + np.minimum(Spans(waits).open_for(start) + waiting, HOST_WORK_NS))
    slow, last = late - synchronising, end - launched - Spans(copies).within(launched, end)
    parts = {
        "launch-bound": slow * (slow <= HOST_WORK_NS),
        "synchronising": synchronising,
        "copying": copying.within(start, launched) + end - launched - last,
        "allocating": occupied.within(start, launched) - copying.within(start, launched),
        "host work": slow * (slow > HOST_WORK_NS),
        "queued": last * (at >= 0),
        "unknown": last * (at < 0),
    }
    table = pd.DataFrame(parts)
    known = {"start_ns": start, "duration_ns": end - start, "cause": np.array([*parts])[table.to_numpy().argmax(1)]}
    known |= {"before": following["name"].to_numpy(), "ranges": following["ranges"].to_numpy()}
    known["thread"] = np.append(launches["track"].to_numpy(), "")[at]
    return pd.DataFrame(known).join(table)
