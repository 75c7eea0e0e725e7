"""One run finds all its faults, names each once, and still gives its counts."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import launch, source
from workbench import sim, viz
from workbench.sim import findings

THREE = """
for (int i = 0; i < (int)in[9]; ++i) {
    tile[t] = in[t + i];  // write
    out[t] += tile[t ^ 64];  // read
}
__syncthreads();
out[128 + t] = tile[512 + t % 16 * 32];  // unwritten
__syncthreads();
tile[256] = t;  // all
__syncthreads();
out[256 + t] = tile[256] + 1000;
"""
OWN_OUT = "static float outs[130][384]; out = outs[blockIdx.x];"


def line(body, mark):
    (number,) = (i for i, text in enumerate(source(body).splitlines(), 1) if text.endswith(f"// {mark}"))
    return number


def caught(body, **options):
    with pytest.raises(wb.KernelFault) as raised:
        launch(body, **options)
    return raised.value


def kinds(faults):
    return [(fault.kind, fault.line) for fault in faults]


READ, WRITE, UNWRITTEN, ALL = (line(THREE, mark) for mark in ("read", "write", "unwritten", "all"))


def test_each_distinct_fault_is_found_once_over_many_turns_and_batches():
    fault = caught(OWN_OUT + THREE, blocks=130)
    assert kinds(fault.findings) == [("race", READ), ("uninitialized", UNWRITTEN), ("race", ALL)]
    assert fault.findings[0] is fault and "tile[256] = t;" in str(fault.findings[2])
    for text in (str(fault), viz.fault(fault).html):
        assert f"uninitialized at line {UNWRITTEN}" in text and f"race at line {ALL}" in text


def test_a_faulty_run_has_the_counts_of_an_unchecked_one():
    with wb.watch() as runs:
        launch(THREE, checks=False)
    fault = caught(THREE)
    assert fault.report.finished and fault.report.counts == runs[0].report.counts
    assert (worst := fault.report.patterns()[0]).cost == 16 and worst.location.line == UNWRITTEN
    assert viz.annotate(fault).line == UNWRITTEN


def test_a_fault_that_ends_the_run_comes_after_its_cause_and_cannot_be_allowed():
    body = "tile[0] = t;  // race\n __syncthreads();\n out[(int)tile[0] + 5000] = 1;  // wild"
    fault = caught(body)
    assert kinds(fault.findings) == [("race", line(body, "race")), ("out-of-bounds", line(body, "wild"))]
    assert not fault.report.finished and "ended early" in fault.report.where
    assert caught(body, allow=["race", "out-of-bounds"]).kind == "out-of-bounds"


def test_a_read_that_comes_too_early_is_one_race():
    body = "if (t < 32) out[t] = tile[t];\n if (t >= 96) tile[t - 96] = t;"
    assert [fault.kind for fault in caught(body).findings] == ["race"]


def test_a_kernel_that_has_gone_wrong_does_not_use_up_its_budget(monkeypatch):
    monkeypatch.setattr(findings, "GRACE_STEPS", 1000)
    fault = caught("*(volatile float*)tile = t; for (int i = 0; in[1]; ++i) out[t] = i;", budget=10_000)
    assert fault.findings == [fault] and fault.kind == "race" and not fault.report.finished
    assert fault.report.counts["instructions"] < 4 * 1500


def test_the_findings_are_limited():
    fault = caught("".join(f"((volatile float*)tile)[{i}] = t;\n" for i in range(40)))
    assert len(fault.findings) == findings.MAX_FINDINGS and "and 14 more" in str(fault)


def test_allowed_findings_raise_nothing_and_hide_no_others():
    assert kinds(caught(THREE, allow=f"race:{WRITE}").findings) == [("race", ALL), ("uninitialized", UNWRITTEN)]
    assert len(caught(THREE, allow=[f"race:other.cu:{WRITE}", f"early-exit:{WRITE}"]).findings) == 3
    with wb.watch(allow=["race", sim.Allow("uninitialized", UNWRITTEN)]) as runs:
        out = launch(THREE)
    assert len(runs[0].report.allowed) == 3 and np.all(out[256:384] >= 1000)


def test_an_allowed_race_does_not_hide_another_of_the_same_read():
    body = """volatile float* v = tile;
    v[t] = t;  // first
    v[128 + t] = t;  // second
    out[t] = v[(t ^ 32) + t / 64 * 128];"""
    assert caught(body, allow=f"race:{line(body, 'first')}").other_line == line(body, "second")


@pytest.mark.parametrize(
    ("text", "fields"),
    [("race", ()), ("race:12", (12,)), ("race:a.cu", (None, "a.cu")), (" race: src/a 1.cu : 12 ", (12, "src/a 1.cu"))],
)
def test_an_allowance_is_read_from_text(text, fields):
    assert sim.Allow.parse(text) == sim.Allow("race", *fields)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="no fault of the kind 'races'"):
        launch(THREE, allow=["races"])


def test_the_findings_survive_pickling():
    fault = caught(THREE)
    copy = pickle.loads(pickle.dumps(fault))
    assert str(copy) == str(fault) and kinds(copy.findings) == kinds(fault.findings) and copy.report is None
