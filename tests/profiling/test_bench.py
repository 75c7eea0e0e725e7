from pathlib import Path

import pytest

from workbench import cli, profiling, runtime, viz
from workbench.profiling import Roofline, Timing, Timings, bench
from workbench.profiling.bench import Result, dense
from workbench.profiling.bench.groups import Group, Peer


def timings(seconds, **work):
    return Timings(
        [Timing(name, [time] * 3, 1, **work) for name, time in seconds.items()], "graph", {"device": "X"}, ""
    )


@pytest.fixture
def result():
    ceilings = [Timing("memory", [1.0], 1, nbytes=1e12), Timing("bfloat16", [1.0], 1, flops=1e14)]
    rows = {
        "square": timings({"ours": 2.0, "slow": 9.0, "vendor": 8.0}, flops=1e14, nbytes=1e9),
        "thin": timings({"ours": 4.0, "vendor": 2.0}, flops=1e9, nbytes=1e12),
    }
    return Result("test", "A test", "bfloat16", rows, Roofline(Timings(ceilings, "graph", {"device": "X"}, "")))


def test_each_peer_has_a_line_with_the_share_of_the_roofline(result):
    assert result.table[["work", "peer", "speedup", "limit", "share"]].to_numpy().tolist() == [
        ["square", "slow", 4.5, "arithmetic", 0.5],
        ["square", "vendor", 4.0, "arithmetic", 0.5],
        ["thin", "vendor", 0.5, "memory", 0.25],
    ]


def test_a_peer_of_several_rows_is_summed_up(result):
    assert result.summary == ["Against vendor: worst 0.50, geometric mean 1.41, best 4.00."]
    assert bench.recorded("ladder").summary == []


def test_a_result_that_the_first_release_saved_opens_without_its_goals():
    path = Path(__file__).parents[1] / "data" / "bench_saved_by_0.1.0.json"
    assert "goals" in path.read_text()
    result = profiling.load(path)
    assert result.table[["peer", "speedup"]].round(2).to_numpy().tolist() == [["torch", 5.28], ["torch.compile", 1.06]]
    assert "goal" not in repr(result)


def test_a_saved_result_opens_as_a_recording(result, tmp_path):
    result.save(tmp_path / "saved.json")
    assert repr(profiling.load(tmp_path / "saved.json")) == repr(result).replace("Measured on", "Recorded on")


def test_a_peer_that_is_not_installed_is_named_and_stays_named_when_saved(result, monkeypatch, tmp_path):
    peers = Peer("NumPy", "numpy"), Peer("Nothing", "no_such_peer")
    group = Group("test", "A test", lambda: iter(result.rows.items()), peers=peers)
    monkeypatch.setattr(bench, "groups", lambda: {"test": group})
    monkeypatch.setattr(bench, "can_run", lambda name: True)
    bench.run("test", result.roofline).save(tmp_path / "saved.json")
    assert profiling.load(tmp_path / "saved.json").summary[1:] == [
        "Nothing (`import no_such_peer`) is not installed, so it was not raced."
    ]


def test_the_chart_has_ratios_in_doublings(result):
    assert list(viz.bench(result).data[0].x)[1:] == [2, -1]


def test_random_shapes_have_every_order_and_small_and_large_m():
    shapes = dense.random_shapes(3)
    assert (len(set(shapes)), len({orders for _, orders in shapes})) == (30, 4)
    assert min(m for (m, _, _), _ in shapes) < 16 and max(m for (m, _, _), _ in shapes) > 4096


def test_the_command_shows_the_recorded_table(capsys, tmp_path):
    names = [group.name for group in dense.GROUPS]
    assert cli.main(["bench", "--recorded", "--plot", str(tmp_path / "plot.html"), *names]) == 0
    printed = capsys.readouterr().out
    assert printed.count("Recorded on NVIDIA H100") == len(names) + 1 and "Measured on" not in printed
    assert "4096x4096x4096" in (tmp_path / "plot.html").read_text()


def test_the_command_refuses_clearly(capsys, tmp_path, monkeypatch):
    assert cli.main(["bench", "gemmm"]) == 2
    assert "There are: gemm," in capsys.readouterr().err
    monkeypatch.setattr(bench, "gpu_for", lambda arch: None)
    assert cli.main(["bench", "gemm", "--save", str(tmp_path)]) == 1
    assert "nothing to save" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_group_runs():
    result = bench.run("host")
    assert result.where.startswith(f"Measured on {runtime.chip().name}")
    assert list(result.table["peer"]) == ["torch.matmul"]
