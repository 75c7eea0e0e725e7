"""The microbenchmarks run clean in the simulator, and their record is that of today's code."""

import os
import time

import pytest

from workbench.profiling.model.calibration import calibration
from workbench.profiling.model.rates import recording
from workbench.profiling.model.rates.catalog import RATES

RECORD = calibration().rates

# One rate for each file of kernels, and the instruction that its loop must hold.
SAMPLE = {
    "pipe.exp2.rate": ("MUFU.EX2", 256),
    "mma.bf16.latency": ("HMMA.16816.F32.BF16", 64),
    "wgmma.bf16.n64_by_swizzle.rate_of_2": ("HGMMA.64x64x16.F32.BF16", 16),
    "shared.ldmatrix_x4.interval": ("LDSM.16.M88.4", 32),
    "l1.latency": ("LDG.E.64.STRONG.SM", 32),
    "barrier.syncthreads.latency": ("BAR.SYNC.DEFER_BLOCKING", 16),
    "mbarrier.arrive_wait.latency": ("SYNCS.ARRIVE.TRANS64.A1T0", 16),
}


def test_the_record_has_every_rate_and_every_point():
    assert list(RECORD) == list(RATES)
    for name, rate in RATES.items():
        entry = RECORD[name]
        assert (entry["unit"], entry.get("axis", "")) == (rate.unit, rate.axis), name
        if rate.axis:
            curve = {x: value for x, value, _ in entry["curve"]}
            assert list(curve) == list(rate.points), name
            assert entry["value"] == (max(curve.values()) if rate.at is None else curve[rate.at]), name


@pytest.mark.parametrize("name", SAMPLE)
def test_a_loop_is_what_was_recorded_and_runs_clean(name):
    opcode, count = SAMPLE[name]
    assert RATES[name].opcodes()[opcode] == RECORD[name]["opcodes"][opcode] == count
    RATES[name].points[RECORD[name].get("at", "")].simulate()


@pytest.mark.parametrize("name, point", [("tma.multicast.l2.sm", 2), ("tma.store_by_box.l2.sm", "8x128")])
def test_tma_runs_clean(name, point):
    RATES[name].points[point].simulate()


@pytest.mark.parametrize(
    "name, published",
    [
        # Results a cycle in the CUDA programming guide's table of throughputs, over the 32 lanes of a warp.
        ("pipe.fp32_fma.rate", 128 / 32),
        ("pipe.fp64_fma.rate", 64 / 32),
        ("pipe.exp2.rate", 16 / 32),
        ("pipe.shuffle.rate", 32 / 32),
        # The data sheet: 989 TFLOP/s from 132 SMs at 1.83 GHz, twice that in FP8, and 3.35 TB/s.
        ("wgmma.bf16.a_in_shared.rate_of_2", 4096),
        ("wgmma.e4m3.a_in_shared.rate_of_2", 8192),
        ("dram.read.chip", 3.35e12),
    ],
)
def test_a_rate_is_near_the_published_peak(name, published):
    assert 0.9 * published < RECORD[name]["value"] < 1.005 * published


def misbehave(how):
    if how == "raise":
        raise ValueError(how)
    if how == "hang":
        time.sleep(60)
    if how == "die":
        os._exit(1)
    return len(how)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("how", ["raise", "hang", "die"])
def test_a_failure_does_not_end_the_rest(how, capsys):
    assert list(recording.one_by_one(misbehave, ["a", how, "bc"], seconds=2)) == [("a", 1), ("bc", 2)]
    assert f"{how} failed" in capsys.readouterr().err


def test_a_record_is_not_added_to_from_another_card(tmp_path):
    path = tmp_path / "record.json"
    recording.write(path, {"name": "H100"}, "rates", {"one": {"value": 1}})
    assert recording.kept(path, {"name": "H100"}, "rates") == {"one": {"value": 1}}
    with pytest.raises(SystemExit, match="record of H100"):
        recording.kept(path, {"name": "A100"}, "rates")
