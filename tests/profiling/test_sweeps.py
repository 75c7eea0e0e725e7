import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from workbench import kernels, profiling
from workbench.profiling import Sweep

GRID = {"tile": [(64, 64), (128, 64)], "stages": np.arange(1, 4)}


class Bytes:
    """Counts its calls, and is interrupted at one of them."""

    def __init__(self, interrupt_at=None):
        self.calls, self.interrupt_at = [], interrupt_at

    def __call__(self, tile, stages):
        if len(self.calls) == self.interrupt_at:
            self.interrupt_at = None
            raise KeyboardInterrupt
        self.calls.append((tile, stages))
        if tile[0] * stages > 300:
            raise ValueError("too much shared memory")
        return {"bytes": tile[0] * stages}


def test_results_reasons_and_progress():
    ticks = []
    table = Sweep(Bytes(), GRID).run(progress=lambda *tick: ticks.append(tick)).table
    assert list(table["bytes"][:5]) == [64, 128, 192, 128, 256] and np.isnan(table["bytes"][5])
    assert table.iloc[5][["status", "reason"]].tolist() == ["skipped", "too much shared memory"]
    assert ticks == [(done, 6) for done in range(1, 7)]


def test_an_interrupted_sweep_resumes_in_memory():
    function = Bytes(interrupt_at=2)
    sweep = Sweep(function, GRID)
    with pytest.raises(KeyboardInterrupt):
        sweep.run()
    assert list(sweep.table["status"]) == ["done"] * 2 + ["waiting"] * 4
    assert sweep.run().table.equals(Sweep(Bytes(), GRID).run().table) and len(function.calls) == 6


def test_a_file_cut_anywhere_resumes(tmp_path):
    path = tmp_path / "new folder" / "sweep.jsonl"
    whole = Sweep(Bytes(), GRID, path=path).run().table
    contents = path.read_bytes()
    for size in range(contents.index(b"\n"), len(contents), 37):
        path.write_bytes(contents[:size])
        function, saved = (
            Bytes(),
            sum(line.endswith(b"}") and line.count(b"{") == line.count(b"}") for line in contents[:size].split(b"\n"))
            - 1,
        )
        assert Sweep(function, GRID, path=path).run().table.equals(whole)
        assert len(function.calls) == 6 - saved
        assert profiling.load(path).table.equals(whole)


def test_version_1_files_stay_readable(tmp_path):
    (tmp_path / "old").write_text(
        '{"format": "workbench sweep", "version": 1, "function": "f"}\n'
        '{"point": {"tile": [64, 64]}, "status": "done", "timings": {"timings": [{"name": "ours", "samples": [0.002], '
        '"calls": 1, "flops": 4e9, "nbytes": null, "cold": true, "simulated": ""}], "method": "graph", '
        '"machine": {"device": "H100"}, "checked": "Results checked", "note": ""}}'
    )
    sweep = profiling.load(tmp_path / "old")
    assert sweep.table.loc[0, "tile"] == (64, 64) and sweep.timings(tile=(64, 64))["ours"].tflops == 2
    assert "Recorded on H100" in sweep.where


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes").write_text("my notes")
    with pytest.raises(profiling.ProfileError, match="not a sweep's file"):
        Sweep(Bytes(), GRID, path=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "my notes"
    Sweep(Bytes(), GRID, path=tmp_path / "bytes").run()
    with pytest.raises(profiling.ProfileError, match="holds a sweep of Bytes, not max"):
        Sweep(max, GRID, path=tmp_path / "bytes")


def test_failures_are_tried_again_and_wrong_results_have_no_speed():
    answers = iter([2, 1])

    def timed(n):
        answer = next(answers)
        return profiling.measure(lambda: answer, expect=n, rounds=1)

    sweep = Sweep(timed, [{"n": 1}]).run()
    assert sweep.table.loc[0, "reason"].startswith("WrongResult") and "seconds" not in sweep.table
    assert sweep.run().table.loc[0, "seconds"] > 0


def test_compiles_overlap_each_other_but_never_a_measurement(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    pair, log = threading.Barrier(2, timeout=30), []

    def prepare(n):
        pair.wait()
        log.append("compile")

    Sweep(lambda n: log.append("time") or n, {"n": range(10)}, prepare=prepare).run()
    assert log == ["compile"] * 8 + ["time"] * 8 + ["compile"] * 2 + ["time"] * 2


def test_an_interrupted_executor_keeps_what_has_finished(tmp_path):
    def interrupt(done, total):
        pool.shutdown()
        raise KeyboardInterrupt

    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        Sweep(Bytes(), GRID, path=tmp_path / "sweep").run(pool, progress=interrupt)
    assert len(profiling.load(tmp_path / "sweep").table) == 6


def test_grids_that_cannot_be_kept():
    with pytest.raises(ValueError, match="at most 1,000,000 points"):
        Sweep(max, {"a": range(10**4), "b": range(10**4)})
    with pytest.raises(ValueError, match="no lasting name"):
        Sweep(max, {"a": [object()]})


def test_points_that_differ_are_never_merged():
    configs = [kernels.Sm120Config(stages=2), kernels.Sm120Config(stages=3), kernels.Sm120Config(stages=2)]
    assert Sweep(lambda config: config.stages, {"config": configs}).run().table["value"].tolist() == [2, 3]
    assert len(Sweep(max, {"n": [2, np.int64(2)], "tile": [(1, (2, 3)), [1, [2, 3]]]}).points) == 1

    def closure(n):
        def get():
            return n

        return get

    for alike in ([closure(1), closure(2)], [np.zeros(2000), np.eye(1, 2000, 900)[0]]):
        with pytest.raises(ValueError, match="print alike"):
            Sweep(max, {"a": alike})


def test_no_figure_is_hidden_by_a_column_of_its_name():
    table = Sweep(lambda value: value**2, {"value": [1, 3]}).run().table
    assert table[["value", "value (result)"]].to_numpy().tolist() == [[1, 1], [3, 9]]
    table = Sweep(lambda tile: {"tile": tile, "status": 7}, {"tile": [(1, 2)]}).run().table
    assert table.to_dict("records") == [{"tile": (1, 2), "status (result)": 7, "status": "done", "reason": ""}]
    with pytest.raises(ValueError, match="another name"):
        Sweep(max, {"status": [1]})


def test_arrays_without_axes_are_numbers():
    for function in (lambda n: np.array(n / 2), lambda n: {"value": np.array(n / 2)}):
        assert Sweep(function, {"n": [3]}).run().table["value"].tolist() == [1.5]


def test_saving_to_its_own_file_keeps_the_results_of_other_grids(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Sweep(Bytes(), GRID, path="~/sweep").run()
    smaller = Sweep(Bytes(), {"tile": [(64, 64)], "stages": [1]}, path=tmp_path / "sweep")
    for path, points in (("~/sweep", 6), ("~/part", 1)):
        smaller.save(path)
        assert len(profiling.load(path).table) == points


def test_resuming_from_an_edited_file(tmp_path):
    path = tmp_path / "sweep"
    whole = Sweep(Bytes(), GRID, path=path).run().table
    header, *records = path.read_text().split("\n")
    header = json.dumps(dict(reversed(json.loads(header).items())), separators=(",", ":"))
    path.write_text("\n".join([header, *records]), "utf-8-sig", newline="\r\n")
    assert Sweep(Bytes(), GRID, path=path).table.equals(whole) and profiling.load(path).table.equals(whole)
    path.write_bytes(path.read_bytes().replace(b'"status"', b'"state"'))
    with pytest.raises(profiling.ProfileError, match=r"Cannot resume.*damaged.*status"):
        Sweep(Bytes(), GRID, path=path)


def test_a_dask_cluster_compiles_real_kernels(tmp_path):
    from dask.distributed import Client, LocalCluster

    def registers(stages):
        a = np.zeros((64, 64), np.float16)
        plan = kernels.plan_gemm(a, a.T, config=kernels.GemmConfig("mma", (64, 64, 64), stages))
        return {"registers": plan.kernel.resources.registers, "process": os.getpid()}

    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        table = Sweep(registers, {"stages": [2, 3, 30]}, path=tmp_path / "sweep").run(client.get_executor()).table
    assert list(table["status"]) == ["done", "done", "skipped"] and "bytes of shared memory" in table["reason"][2]
    assert table["registers"][0] == registers(2)["registers"] and os.getpid() not in set(table["process"])
