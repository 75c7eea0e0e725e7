"""`workbench doctor --verify`, with the simulator standing in for the card."""

import re

import numpy as np
import pytest

from workbench import cli, runtime
from workbench.cli import verify


def cases_for(capability):
    return list(verify.cases(runtime.Chip("a card", capability, 100, 0, 0, 0, device=0)))


def test_each_card_gets_what_it_can_run():
    groups = {capability: " ".join({case.group for case in cases_for(capability)}) for capability in (86, 90, 120)}
    assert "SM120" not in groups[86] and "software" in groups[90] and "kind::" not in groups[90]
    assert "kind::" in groups[120] and "software" not in groups[120] and "Hopper" not in groups[120]


def test_a_dgx_spark_gets_the_cases_of_an_rtx_50():
    assert [case.name for case in cases_for(121)] == [case.name for case in cases_for(120)]


def test_one_case_of_each_group_runs(capsys):
    firsts = list({case.group: case for case in reversed(cases_for(120))}.values())
    assert verify.compare(firsts, lambda array: array) == 0
    assert capsys.readouterr().out.count("1 of 1 agree") == len(firsts) > 8


def test_a_card_that_differs_is_reported(capsys):
    def other_selectors(array):
        return array * 0 if array.dtype == np.int16 else array

    case = next(case for case in cases_for(120) if "mxf8f6f4" in case.group)
    assert verify.compare([case], other_selectors) == 1
    assert "results differ; the first, at (" in capsys.readouterr().out


def test_a_b200_is_asked_about_places_and_rounding_apart(capsys):
    groups = {case.group: case for case in reversed(cases_for(100)) if "tcgen05" in case.group}
    assert len(groups) == 4 and not any("tcgen05" in case.group for case in cases_for(120))

    def one_bit_less(array):
        """Stands for a card that rounds otherwise: the accumulator's cells lose their lowest bit."""
        return (array.view(np.uint32) & 0xFFFFFFFE).view(np.float32) if array.dtype == np.float32 else array

    assert verify.compare([case for group, case in groups.items() if "mma" in group], one_bit_less) == 1
    assert re.search(r"(?s)rounding +0 of 1 agree.*integers +1 of 1 agree", capsys.readouterr().out)


def test_without_a_card_nothing_passes(monkeypatch, capsys):
    monkeypatch.setattr(runtime, "gpu_for", lambda arch: None)
    assert cli.main(["doctor", "--verify"]) == 1
    assert "Nothing was compared" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.large
def test_this_machines_card_agrees():
    assert cli.main(["doctor", "--verify"]) == 0


@pytest.mark.long
@pytest.mark.parametrize("capability", [90, 100, 120])
def test_every_case_runs(capability):
    assert verify.compare(cases_for(capability), lambda array: array) == 0
