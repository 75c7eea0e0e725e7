import gzip
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from workbench import profiling, tables
from workbench.profiling import readers
from workbench.profiling.results import trace

PUBLIC = os.environ.get("WORKBENCH_PUBLIC_DATA")
public = pytest.mark.skipif(not PUBLIC, reason="WORKBENCH_PUBLIC_DATA is not set")


def export(path, ranges=(), calls=(), kernels=()):
    """A small export in nsys's schema.

    ranges: (process, thread, start, end, name); calls: (process, thread, start, end, correlation);
    kernels: (process, start, end, correlation).
    """

    def ident(process, thread=0):
        return 1 << 56 | process << 24 | thread  # past a float's 53 bits, as under a hypervisor

    contents = {
        "StringIds (id, value)": [(1, "kernel<float>"), (2, "cuLaunchKernel_v4000")],
        "NVTX_EVENTS (start, end, eventType, text, globalTid)": [
            (s, e, 59, n, ident(p, t)) for p, t, s, e, n in ranges
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId)": [
            (s, e, ident(p, t), c, 2) for p, t, s, e, c in calls
        ],
        "CUPTI_ACTIVITY_KIND_KERNEL (start, end, globalPid, correlationId, shortName, deviceId, streamId)": [
            (s, e, ident(p), c, 1, 0, 7) for p, s, e, c in kernels
        ],
    }
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in contents.items():
            if rows:
                database.execute(f"CREATE TABLE {table}")
                database.executemany(f"INSERT INTO {table.split()[0]} VALUES ({','.join('?' * len(rows[0]))})", rows)
    return path


@pytest.fixture
def two_processes(tmp_path):
    return export(
        tmp_path / "what? 100%.sqlite",
        ranges=[
            (1, 1, 0, 100, "outer"),
            (1, 1, 10, 30, "inner"),
            (1, 1, 200, None, "open while it ran"),
            (1, 2, 0, 900, "other thread"),
            (2, 1, 0, 100, "<img src=x>"),
        ],
        calls=[(1, 1, 10, 20, 5), (2, 1, 10, 20, 5), (1, 1, 40, 50, 6)],
        kernels=[(1, 210, 220, 5), (2, 230, 250, 5), (1, 260, 290, 6), (1, 300, 340, 6), (1, 400, 450, 99)],
    )


def test_a_kernel_is_in_the_ranges_around_its_launch(two_processes):
    loaded = profiling.load(two_processes)
    assert list(loaded.kernels["ranges"]) == [("outer", "inner"), ("<img src=x>",), ("outer",), ("outer",), ()]
    outer = loaded.by_range().loc["outer"].to_dict()
    assert outer == {"calls": 1, "host_ns": 100, "kernels": 3, "kernel_ns": 80, "own_kernels": 2, "own_kernel_ns": 70}
    assert loaded.by_range().loc["open while it ran", "host_ns"] == 700
    assert "launches of 1 kernels" in repr(loaded) and "cuLaunchKernel" in set(loaded.events["name"])
    assert "<img" not in loaded._repr_html_()


@pytest.mark.parametrize("seed", range(5))
def test_ranges_agree_with_brute_force(tmp_path, seed):
    rng = np.random.default_rng(seed)
    spans = {tuple(sorted(rng.integers(0, 60, 2).tolist())) for _ in range(40)}
    ranges = [(1, int(rng.integers(2)), start, end, f"r{start}-{end}") for start, end in spans]
    calls = [(1, int(rng.integers(2)), t, t + int(rng.integers(3)), t + 1) for t in range(60)]
    kernels = [(1, 100 + t, 101 + t, t + 1) for t in range(60)]
    loaded = profiling.load(export(tmp_path / "r.sqlite", ranges, calls, kernels))
    ranges.sort(key=lambda r: (r[2], -r[3]))
    want = [tuple(n for _, t, s, e, n in ranges if t == thread and s <= a and b <= e) for _, thread, a, b, _ in calls]
    assert list(loaded.kernels["ranges"]) == want


def test_recursion_counts_once_and_endless_nesting_is_refused(tmp_path):
    nested = [(1, 1, i, 9000 - i, "f") for i in range(trace.MAX_OPEN_RANGES + 1)]
    launch = {"calls": [(1, 1, 2000, 2001, 1)], "kernels": [(1, 3000, 3007, 1)]}
    assert profiling.load(export(tmp_path / "a.sqlite", nested[:3], **launch)).by_range().loc["f", "kernel_ns"] == 7
    with pytest.raises(profiling.ProfileError, match="never pops"):
        profiling.load(export(tmp_path / "b.sqlite", nested, **launch))


@pytest.mark.parametrize("write", ["save", "to_perfetto"])
def test_round_trip(two_processes, tmp_path, write):
    loaded = profiling.load(two_processes)
    getattr(loaded, write)(tmp_path / "copy.json")
    copy = profiling.load(tmp_path / "copy.json")
    assert copy.by_range().equals(loaded.by_range())
    assert copy.kernels[["name", "duration_ns", "ranges"]].equals(loaded.kernels[["name", "duration_ns", "ranges"]])


def test_a_compressed_export(two_processes, tmp_path):
    (packed := tmp_path / "export.sqlite.gz").write_bytes(gzip.compress(two_processes.read_bytes()))
    assert profiling.load(packed).events.equals(profiling.load(two_processes).events)


def test_perfetto_slices_nest_and_arrows_pair(two_processes, tmp_path):
    profiling.load(two_processes).to_perfetto(tmp_path / "t.json")
    flows = [(e["ph"], e["id"]) for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if "id" in e]
    assert len(flows) == 7 and {i for ph, i in flows if ph == "s"} == {i for ph, i in flows if ph == "f"}

    rows = [
        {"name": n, "kind": "tma", "track": "warp 0", "start": s, "duration": 4}
        for n, s in zip("abc", (0, 2, 4), strict=True)
    ]
    profiling.to_perfetto(tables.Timeline(rows, "simulated", "steps"), tmp_path / "s.json")
    a, b, c = (e["tid"] for e in json.loads((tmp_path / "s.json").read_text())["traceEvents"] if e["ph"] == "X")
    assert a == c != b and "not time" in (tmp_path / "s.json").read_text()
    assert profiling.load(tmp_path / "s.json").unit == "steps"


def test_torch_trace_with_a_triton_launch(tmp_path):
    def event(category, name, ts, dur, tid=1, **args):
        return {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": tid, "ts": ts, "dur": dur, "args": args}

    epoch = 1_695_835_542_514_261
    events = [
        event("user_annotation", "step", epoch, 50),
        event("cuda_driver", "cuLaunchKernel", epoch + 1, 5, correlation=3),
        event("gpu_user_annotation", "step", epoch + 60, 9, tid=7),
        event("kernel", "add_kernel", epoch + 60.25, 1.234, tid=7, correlation=3),
    ]
    (tmp_path / "t.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": events}, indent=1).encode("utf-8-sig")))
    loaded = profiling.load(tmp_path / "t.gz")
    assert loaded.kernels.iloc[0, :4].tolist() == ["add_kernel", epoch * 1000 + 60_250, 1234, ("step",)]
    assert len(loaded.ranges) == 1


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"hello\n", "none of"),
        (bytes(range(256)), "none of"),
        (b'{"traceEvents": [{"ph": "X", "na', "cut short"),
        (b'{"traceEvents": []}', "capture is empty"),
        (b'{"traceEvents": [{"ph": "X"}]}', "damaged"),
        (b'{"cells": []}', "no list `traceEvents`"),
        (b'{"a":' * 100_000, "damaged"),
        (gzip.compress(b"{}" * 999)[:20], "cut short"),
        (b'{"format": "workbench trace", "version": 2}', "Upgrade"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_the_cause(tmp_path, contents, message):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(profiling.ProfileError, match=f"Cannot read .*file.*{message}"):
        profiling.load(tmp_path / "file")


def test_bad_databases_and_paths(two_processes, tmp_path, monkeypatch):
    (tmp_path / "cut").write_bytes(two_processes.read_bytes()[:-5000])
    with closing(sqlite3.connect(tmp_path / "other")) as database:
        database.execute("CREATE TABLE t (x)")
    (tmp_path / "bomb").write_bytes(gzip.compress(b" " * 9999))
    monkeypatch.setattr(readers, "MAX_TEXT_BYTES", 5000)
    export(tmp_path / "nothing")
    cases = {
        "cut": "cut short",
        "other": "no export",
        "nothing": "empty",
        "absent": "No such file",
        "bomb": "more than",
    }
    for name, message in cases.items():
        with pytest.raises(profiling.ProfileError, match=message):
            profiling.load(tmp_path / name)
    assert not (tmp_path / "absent").exists()


@public
@pytest.mark.parametrize(
    ("name", "count", "total"),
    [
        ("nsys_power_iteration.sqlite", 3689, 1_131_742_684),
        ("nsys_h100_2gpu_1s.sqlite", 3442, 44_829_522),
        ("nsys_no_nvtx.sqlite", 2, 4129),
        ("ncu_copy_blocked.csv", 1, 21_058_944),
    ],
)
def test_public_totals(name, count, total):
    kernels = profiling.load(Path(PUBLIC, name)).kernels
    assert list(kernels.columns[:4]) == ["name", "start_ns", "duration_ns", "ranges"]
    assert (len(kernels), kernels["duration_ns"].sum()) == (count, total)


@public
def test_public_ranges():
    own = profiling.load(Path(PUBLIC, "nsys_power_iteration.sqlite")).by_range().loc["cub::DeviceReduce::Sum"]
    assert (own["own_kernels"], own["own_kernel_ns"]) == (1130, 3_002_021)
    assert f"launches of {3442 - 1632:,} kernels" in repr(profiling.load(Path(PUBLIC, "nsys_h100_2gpu_1s.sqlite")))
    alexnet = profiling.load(Path(PUBLIC, "torch_alexnet_trace.json.gz"))
    assert (len(alexnet.kernels), len(alexnet.ranges)) == (79, 8)
    assert all(alexnet.kernels["ranges"])


NAMES = ["a\x01b", 'say "hi"', "C:\\Users\\x.py(3): f", "two\nlines", 'x", "pid": 1', 'a"}', "end\\", "tab\t\x00"]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
@pytest.mark.parametrize("gap", [" ", "\n    "], ids=["older", "newer"])
def test_names_as_torchs_exporter_writes_them(tmp_path, name, gap):
    def event(name, ts, args):
        keys = ['"ph": "X"', '"cat": "python_function"', f'"name": "{name}"', '"pid": 1', '"tid": 1', f'"ts": {ts}']
        return "{\n" + f",{gap}".join(keys) + f', "dur": 5, "args": {{{args}}}}}'

    events = [event(name, 0, '"Call stack": "f("x");\\d", "blocks per SM": inf'), event(r"ok \"\u00e9\"", 9, "")]
    (tmp_path / "t").write_text(f'{{"traceEvents": [{", ".join(events)}], "traceName": "C:\\out\\t.json"}}')
    assert list(profiling.load(tmp_path / "t").events["name"]) == [name, 'ok "é"']


def test_a_real_torch_trace_with_quotes_in_a_range_and_a_frame(tmp_path):
    import torch

    def frame():
        with profiling.annotate('layer "one"'):
            torch.ones(1)

    frame.__code__ = frame.__code__.replace(co_name='a "frame"')
    assert list(profiling.torch_trace(frame, output=tmp_path).ranges["name"]) == ['layer "one"']
    with torch.profiler.profile(with_stack=True) as profiler:
        frame()
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    assert any(name.endswith('a "frame"') for name in profiling.load(tmp_path / "t.json").events["name"])


def loaded_events(folder, events):
    (folder / "t").write_text(json.dumps(events))
    return profiling.load(folder / "t")


def test_merged_traces_do_not_swap_their_ranges(tmp_path):
    def rank(pid, link):
        on_host = {"ph": "X", "pid": pid, "tid": pid, "args": {"correlation": link}}
        yield on_host | {"cat": "user_annotation", "name": f"rank {pid}", "ts": 0, "dur": 9}
        yield on_host | {"cat": "cuda_runtime", "name": "launch", "ts": 1, "dur": 1}
        yield on_host | {"cat": "kernel", "name": "k", "pid": pid % 2, "tid": 7, "ts": 20 + pid, "dur": 1}

    assert list(loaded_events(tmp_path, [*rank(10, 1), *rank(11, 2)]).kernels["ranges"]) == [("rank 10",), ("rank 11",)]
    unsure = loaded_events(tmp_path, [*rank(10, 1), *rank(11, 1)])
    assert list(unsure.kernels["ranges"]) == [(), ()] and "cannot be told apart" in repr(unsure)


def test_beginnings_and_ends_in_any_order_and_without_an_end(tmp_path):
    edges = [("E", "", 7), ("B", "inner", 2), ("B", "outer", 0)]
    events = loaded_events(tmp_path, [{"ph": ph, "name": name, "ts": ts} for ph, name, ts in edges]).events
    assert events[["name", "duration"]].to_numpy().tolist() == [["outer", 7000], ["inner", 5000]]


def test_time_in_a_recursive_range_counts_once(tmp_path):
    ranges = [(1, 1, 0, 100, "f"), (1, 1, 10, 60, "f"), (1, 1, 70, 80, "f"), (1, 1, 200, 210, "f"), (1, 2, 0, 5, "f")]
    assert profiling.load(export(tmp_path / "r", ranges)).by_range().loc["f"].tolist() == [5, 115]


@pytest.mark.parametrize("unit", ["ns", "cycles", "steps"])
@pytest.mark.parametrize("where", ["Measured on an H100.", "Predicted by a model."])
def test_an_export_still_says_where_it_is_from(tmp_path, unit, where):
    events = [{"name": "k", "kind": "kernel", "track": "a", "start": 0, "duration": 3}]
    profiling.to_perfetto(tables.Timeline(events, where, unit), tmp_path / "t")
    assert profiling.load(tmp_path / "t").where == where.replace("Measured", "Recorded")
