"""Reads Chrome's trace-event JSON, as torch's profiler and our Perfetto export write it."""

import json
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.results import stored
from workbench.profiling.results.perfetto import CATEGORIES
from workbench.profiling.results.report import as_recorded
from workbench.profiling.results.trace import GPU_KINDS, Trace
from workbench.tables import Timeline

# Triton launches through the driver. The capitalised names, in lower case here, are those of torch before 1.13.
_KINDS = {category: kind for kind, category in CATEGORIES.items()} | {"cuda_driver": "api", "python_function": "op"}
_KINDS |= {"runtime": "api", "operator": "op", "memcpy": "copy", "memset": "memset"}
# The profiler's own bookkeeping, and torch's copies on the GPU's tracks of what the host's tracks have.
_LEFT_OUT = {"trace", "overhead", "cuda_sync", "gpu_user_annotation"}

# torch's exporter escapes nothing in a string, and prints numbers as C does. What follows a string shows where it ends:
# after an event's name come its process and thread, and after any other string a key or a brace.
_AS_TORCH_WRITES = re.compile(
    r'("cat": "\w*",\s*"name": ")((?:(?!"ph": ").){0,9999}?)(?=",\s*"pid": [^,]+,\s*"tid")'
    r'|(": ")((?:(?!"ph": ").){0,99999}?)(?="\s*(?:,\s*"[^"\n]+":|,?\s*\}))'
    r'|(?<=": )-?(?:inf|nan)\b',
    re.DOTALL,
)
_VALID_STRING = re.compile(r'(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')


def parse(text: str) -> object:
    """The JSON in `text`, also where torch's exporter has broken it."""

    def mended(match: re.Match[str]) -> str:
        key, value = match.group(1, 2) if match[1] else match.group(3, 4)
        return "null" if key is None else match[0] if _VALID_STRING.fullmatch(value) else key + json.dumps(value)[1:-1]

    try:
        try:
            return json.loads(text, strict=False)
        except json.JSONDecodeError:
            if '"traceEvents"' not in text or not text.rstrip().endswith("}"):
                raise
            return json.loads(_AS_TORCH_WRITES.sub(mended, text), strict=False)
    except json.JSONDecodeError as error:
        raise ProfileError(
            f"Its JSON is cut short or damaged at line {error.lineno} ({error.msg}): copy or record it again."
        ) from None


def read(data: object) -> Timeline:
    header: stored.Fields = data if isinstance(data, dict) else {"traceEvents": data}
    if not isinstance(header.get("traceEvents"), list):
        raise ProfileError("It is JSON, but has no list `traceEvents`, as a torch trace does.")
    rows, named, title = [], {}, ""
    for event in _paired(header["traceEvents"]):
        phase, place = event.get("ph"), (event.get("pid"), event.get("tid"))
        if phase == "M" and event.get("name") == "thread_name":
            named[place] = event["args"]["name"]
        elif phase == "M" and event.get("name") == "process_name" and "workbenchUnit" in header:
            title = as_recorded(re.sub(r"^In \w+, not time\. ", "", event["args"]["name"]))
        elif phase == "X" and (category := str(event.get("cat", "")).lower()) not in _LEFT_OUT:
            args = event.get("args") or {}
            detail = args.get("detail") or (f"grid {args['grid']}, block {args.get('block')}" if "grid" in args else "")
            link = args.get("correlation", -1)
            rows.append((str(event.get("name")), category, place, event["ts"], event.get("dur", 0), link, detail))

    events = pd.DataFrame(rows, columns=["name", "kind", "place", "ts", "dur", "link", "detail"])
    exported = header.get("workbenchUnit")
    events["kind"] = events["kind"].map({c: _KINDS.get(c, c if exported else "op") for c in set(events["kind"])})
    on_gpu = set(events.loc[events["kind"].isin(GPU_KINDS), "place"])
    several = len({pid for pid, _ in set(events["place"]) - on_gpu}) > 1

    def track(place: tuple[object, object]) -> str:
        pid, tid = place
        if exported:
            return named[place]
        return f"GPU {pid} stream {tid}" if place in on_gpu else f"process {pid} " * several + f"thread {tid}"

    tracks = {place: track(place) for place in set(events["place"])}
    events["track"] = [tracks[place] for place in events["place"]]
    if exported in ("steps", "cycles"):
        events = events.rename(columns={"ts": "start", "dur": "duration"}).drop(columns=["place", "link"])
        return Timeline(events, title, exported)
    events = events.assign(start=_nanoseconds(events["ts"]), duration=_nanoseconds(events["dur"]))
    cards = ", ".join(dict.fromkeys(device["name"] for device in header.get("deviceProperties") or []))
    tool = "with torch's profiler" if "schemaVersion" in header else "as trace events"
    # In traces that were merged, each process counts its launches from 1, and a kernel does not name its process.
    calls = events[(events["kind"] == "api") & several]
    shared = calls["place"].str[0].groupby(calls["link"]).nunique() > 1 if len(calls) else pd.Series(dtype=bool)
    events["link"] = events["link"].mask(events["link"].isin(shared.index[shared]), -1)
    where = title or f"Recorded{f' on {cards}' if cards else ''} {tool}."
    return Trace.linked(events.drop(columns=["place", "ts", "dur"]), where)


def _paired(events: list[stored.Fields]) -> Iterator[stored.Fields]:
    """Makes one event of each beginning and its end, in the order of time. Without an end, it lasts to the last."""
    edges = []
    for event in events:
        if event.get("ph") in ("B", "E"):
            edges.append(event)
        else:
            yield event
    begun: dict[tuple[object, object], list[stored.Fields]] = {}
    for event in sorted(edges, key=lambda event: float(event["ts"])):
        stack = begun.setdefault((event.get("pid"), event.get("tid")), [])
        if event["ph"] == "B":
            stack.append(event)
        elif stack:
            opening = stack.pop()
            args = {**(opening.get("args") or {}), **(event.get("args") or {})}
            yield {**opening, "ph": "X", "dur": float(event["ts"]) - float(opening["ts"]), "args": args}
    if unended := [opening for stack in begun.values() for opening in stack]:
        last = max(float(e["ts"]) + float(e.get("dur", 0)) for e in events if e.get("ph") in ("B", "E", "X"))
        yield from ({**opening, "ph": "X", "dur": last - float(opening["ts"])} for opening in unended)


def _nanoseconds(microseconds: pd.Series) -> np.ndarray:
    """The whole part is scaled as an integer: nanoseconds since 1970 do not fit a float."""
    fraction, whole = np.modf(microseconds.to_numpy(float))
    if not (abs(whole) < 2**63 / 1000).all():
        raise ProfileError("An event's time is missing, or is no number of microseconds.")
    return whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
