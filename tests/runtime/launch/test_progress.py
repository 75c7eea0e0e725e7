from types import SimpleNamespace

import pytest

from workbench.runtime.launch import progress


def simulate(monkeypatch, seconds_a_block, blocks=100):
    clock = [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    report = progress.Progress("gemm")
    for done in range(blocks + 1):
        report(done, blocks)
        clock[0] += seconds_a_block
    report.close()


def test_a_short_simulation_is_silent(monkeypatch, capsys):
    simulate(monkeypatch, 0.05)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("seconds_a_block", "estimate"), [(0.2, "20 s"), (3, "5 minutes"), (360, "10 hours")])
def test_a_long_one_says_so_at_its_start_then_counts_down(monkeypatch, capsys, seconds_a_block, estimate):
    simulate(monkeypatch, seconds_a_block)
    notice, updates = capsys.readouterr().err.split("\n")
    assert f"Simulating gemm on the CPU will take about {estimate}." in notice
    shares = [int(update.partition("%")[0]) for update in updates.split("\r") if update.strip()]
    assert shares == sorted(shares) and shares[0] <= 6 and shares[-1] >= 94


def test_one_that_has_finished_no_block_yet_is_not_silent_either(monkeypatch, capsys):
    clock = iter([0, 5, 12, 200])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=clock.__next__))
    report = progress.Progress("gemm")
    for _ in range(3):
        report(0, 4)
    text = capsys.readouterr().err
    assert "will take over 12 s." in text and "3 minutes so far" in text
