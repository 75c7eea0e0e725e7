"""The recorded launches can be rebuilt without a GPU. No test here looks at a time that is set aside."""

import contextlib
import json
from pathlib import Path

import pytest

import workbench as wb
from benchmarks.launches import calls, catalog
from benchmarks.launches.catalog import CASES, FAMILIES, HELD_OUT, rebuild
from benchmarks.launches.nsight import TEXTBOOK


def load(name):
    return json.loads(Path(catalog.__file__).with_name(f"{name}.json").read_text())["launches"]


DEVELOPMENT = load("development")
ENTRIES = DEVELOPMENT | {name: {**entry, "seconds": None} for name, entry in load("held_out").items()}
SAMPLE = "transpose_tiled", "histogram", "convolve", "hgemm_direct", "gemm_wgmma_simple"


def test_every_launch_is_recorded_as_the_code_builds_it():
    assert ENTRIES.keys() == CASES.keys()
    for name, case in CASES.items():
        facts = case.facts()
        assert {key: ENTRIES[name][key] for key in facts} == facts, name


def test_the_families_that_are_set_aside_are_in_no_other_file():
    assert {entry["family"] for entry in DEVELOPMENT.values()} == FAMILIES.keys() - HELD_OUT
    assert len(HELD_OUT) >= len(FAMILIES) / 3
    assert list(load("nsight")) == TEXTBOOK
    assert set(TEXTBOOK) <= DEVELOPMENT.keys()


def test_a_rebuilt_launch_has_the_shape_that_ran(monkeypatch):
    seen = []
    monkeypatch.setattr(calls, "_kernel", lambda *_: lambda *launch: seen.append(launch))
    monkeypatch.setattr(wb, "TensorMap", lambda *_: None)

    def three(sides):
        return [*(sides if isinstance(sides, tuple) else [sides]), 1, 1][:3]

    for name, entry in ENTRIES.items():
        if FAMILIES[entry["family"]].kind == "cuda":
            rebuild(entry["family"], entry["problem"], entry["config"]).function(None)
            (grid, block, _, shared), (ran,) = seen.pop(), entry["kernels"]
            assert (three(grid), three(block), shared) == (ran["grid"], ran["block"], ran["dynamic_shared"]), name


def test_no_launch_moves_its_bytes_faster_than_the_data_sheet_allows():
    assert max(entry["bytes"] / entry["seconds"] for entry in DEVELOPMENT.values()) < 3.35e12


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.long) for name in FAMILIES],
)
def test_a_tiny_launch_is_right_in_the_simulator(name):
    launch = rebuild(name, FAMILIES[name].tiny, FAMILIES[name].configs[0])
    args = launch.arguments()
    expected = launch.reference(*args)
    with wb.simulate() if FAMILIES[name].kind == "triton" else contextlib.nullcontext():
        result = launch.function(*args)
    assert launch.matches(result, expected)
    assert not launch.matches(result, -expected)
