"""What the simulator puts off to save time does not show."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

from tests.sim.twins import launch
from workbench.sim.machine.state import Registers
from workbench.sim.machine.threads import Group

LOW, HIGH = Group(np.arange(2)), Group(np.arange(2, 4))


@pytest.fixture
def registers():
    return Registers(SimpleNamespace(registers=[SimpleNamespace(dtype=np.uint32)] * 3), 4)


def defer(registers, numbers, group, *values):
    def write(rows):
        for number, row in zip(numbers, rows, strict=True):
            registers[number][group.index] = row

    registers.defer(numbers, numbers, group, np.array(values), write)


def test_a_deferred_value_is_given_back_until_a_register_is_used(registers):
    defer(registers, (0, 1), LOW, 1, 2)
    defer(registers, (0, 1), LOW, 3, 4)
    assert registers.deferred((0, 1), (0, 1), LOW).tolist() == [3, 4]
    assert registers.deferred((0, 1), (0, 1), HIGH) is registers.deferred((0, 2), (0, 2), LOW) is None
    assert registers[1].tolist() == [4, 4, 0, 0]
    assert registers.deferred((0, 1), (0, 1), LOW) is None


def test_deferred_writes_of_other_threads_and_registers_land_in_order(registers):
    defer(registers, (0, 1), LOW, 1, 2)
    defer(registers, (0, 1), HIGH, 3, 4)
    defer(registers, (2, 1), HIGH, 5, 6)
    hashes = registers.hashes()
    assert [registers[number].tolist() for number in range(3)] == [[1, 1, 3, 3], [2, 2, 6, 6], [0, 0, 5, 5]]
    assert registers.hashes() == hashes


def test_a_register_named_twice_is_written_at_once(registers):
    defer(registers, (0, 0), LOW, 1, 2)
    assert registers.deferred((0, 0), (0, 0), LOW) is None and registers[0].tolist() == [2, 2, 0, 0]


def test_a_launch_that_fails_leaves_the_collector_as_it_was():
    def fail(m):
        assert gc.get_threshold() > before
        raise KeyError

    before = gc.get_threshold()
    with pytest.raises(KeyError):
        launch("out[t] = 1;", subscribers=[fail])
    assert gc.get_threshold() == before
