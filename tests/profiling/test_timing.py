import collections
import dataclasses
import time

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import profiling
from workbench.profiling.timing import operands, result_check, tolerances
from workbench.runtime.launch import emulation


@pytest.fixture
def clock(monkeypatch):
    """A host clock that moves only when a contender moves it: `clock.taking(seconds)` makes such a contender."""

    class Clock:
        now = 0.0

        def __init__(self):
            self.order = []

        def taking(self, seconds, name=None):
            def function():
                self.now += seconds
                self.order.append(name)
                return 1

            return function

    fake = Clock()
    monkeypatch.setattr(time, "perf_counter", lambda: fake.now)
    return fake


def test_median_rates_and_speedup(clock):
    t = profiling.measure({"fast": clock.taking(0.001), "slow": clock.taking(0.004)}, flops=2e9, nbytes=1e6)
    assert t["fast"].seconds == pytest.approx(0.001)
    assert t["fast"].tflops == pytest.approx(2)
    assert t["slow"].bytes_per_second == pytest.approx(2.5e8)
    assert t.speedup("fast", "slow") == pytest.approx(4)
    assert t.table.loc["fast", "speedup"] == pytest.approx(4)
    assert "2.00 TFLOP/s" in repr(t) and "numpy" in t.where


def test_different_work_has_no_speedup(clock):
    t = profiling.measure({"small": profiling.Contender(clock.taking(1), flops=1), "large": clock.taking(2)}, flops=9)
    assert "speedup" not in t.figures("small") and "speed against" not in repr(t)


def test_contenders_take_turns_and_first_place_moves(clock):
    profiling.measure({name: clock.taking(0.1, name) for name in "abc"}, rounds=3)
    assert "".join(clock.order[-9:]) == "abcbcacab"


def test_a_slow_first_call_is_not_timed(clock):
    costs = iter([5.0])

    def compiles_once():
        clock.now += next(costs, 0.02)

    assert max(profiling.measure(compiles_once, check=False)["compiles_once"].samples) == pytest.approx(0.02)


def test_slow_functions_get_few_rounds(clock):
    assert len(profiling.measure({"f": clock.taking(7)}, expect=1)["f"].samples) == 3


def test_spread_is_between_the_quartiles():
    assert profiling.Timing("x", [1, 9, 10, 11, 100], calls=1).spread == pytest.approx(0.2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 40.0])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_one_bad_element_has_no_speed(bad, dtype, monkeypatch):
    monkeypatch.setattr(tolerances, "PIECE", 999)
    right = np.random.default_rng(0).normal(size=(300, 200))
    wrong = right.astype(dtype)
    assert result_check.difference(wrong, right) is None
    wrong[7, 9] = bad
    with pytest.raises(profiling.WrongResult, match=r"1 of 60,000 elements.*\(7, 9\)"):
        profiling.measure({"ours": lambda: wrong}, expect=right)


def test_checks_of_other_kinds():
    assert result_check.difference(0.1 + 0.2, 0.3) is None and result_check.difference(np.float32(1), 2.0)
    with pytest.raises(profiling.WrongResult, match="differs from that of 'peer'"):
        profiling.measure({"ours": lambda: "(4,2)", "peer": lambda: "(2,4)"})
    with pytest.raises(profiling.WrongResult, match="returned False"):
        profiling.measure(lambda: 3, expect=lambda result: result == 4)
    with pytest.raises(profiling.WrongResult, match="shape"):
        profiling.measure(lambda: np.ones(3), expect=np.ones((3, 1)))
    with pytest.raises(profiling.WrongResult, match="item 1"):
        profiling.measure(lambda: (1, np.arange(3)), expect=(1, np.arange(1, 4)))


Pair = collections.namedtuple("Pair", "data other")
HOLDERS = {
    "tuple": (lambda x: (x, 1), lambda held: held[0]),
    "named tuple": (lambda x: Pair(x, 1), lambda held: held.data),
    "dict": (lambda x: {"data": x}, lambda held: held["data"]),
    "ordered dict": (lambda x: collections.OrderedDict(data=[x]), lambda held: held["data"][0]),
    "quantised": (lambda x: wb.Quantized("e4m3", x), lambda held: held.data),
}


@pytest.mark.parametrize(("hold", "take"), HOLDERS.values(), ids=HOLDERS)
def test_arrays_inside_other_values_are_copied_and_compared(hold, take):
    def fill(held):
        take(held)[:] = 7
        return held

    x = np.zeros(4, np.uint8)
    profiling.measure(fill, [hold(x)], expect=hold(x + 7), rounds=1)
    assert not x.any()
    with pytest.raises(profiling.WrongResult, match="4 of 4 elements"):
        profiling.measure(fill, [hold(x)], expect=hold(x + 6))


def test_a_missing_item_is_named():
    x = np.ones(3)
    assert result_check.difference((x, x), (x, x, x)) == "it has the items [0, 1], and should have [0, 1, 2]"
    assert "['a'], and should have ['b']" in result_check.difference({"a": x}, {"b": x})


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_are_compared_in_all_their_bits(dtype):
    right = np.array([0, 2**60], dtype)
    assert result_check.difference(right.copy(), right) is None
    assert f"is {2**60 + 1} and should be {2**60}" in result_check.difference(right + np.arange(2, dtype=dtype), right)


def test_unchecked_results_must_be_asked_for():
    with pytest.raises(profiling.ProfileError, match="nothing to check"):
        profiling.measure(lambda: 1)
    with pytest.raises(profiling.ProfileError, match="nothing to check"):
        profiling.measure({"a": lambda: None, "b": lambda: None})
    assert "not checked" in profiling.measure(lambda: 1, check=False, rounds=1).how


def test_a_contender_cannot_pass_on_anothers_output():
    x, out = np.arange(5.0), np.zeros(5)
    with pytest.raises(profiling.WrongResult, match="'idle'"):
        profiling.measure({"add": lambda x, o: np.add(x, 1, o), "idle": lambda x, o: o}, (x, out), expect=x + 1)
    assert not out.any()


def test_a_simulated_kernel_has_no_speed():
    def kernel():
        emulation.note("the simulator")
        return 1

    for options in ({}, {"flops": 1e9}, {"method": "wall", "flops": 1e9}, {"method": "launch"}):
        with pytest.raises(profiling.SimulatedTime, match="the simulator"):
            profiling.measure(kernel, expect=1, **options)
    assert "running time of the simulator" in profiling.measure(kernel, expect=1, method="cpu", rounds=1).how


def test_copies_keep_values_strides_and_alignment():
    rng = np.random.default_rng(1)
    base = rng.normal(size=(9, 10, 11)).astype(ml_dtypes.bfloat16)
    for _ in range(50):
        view = base[tuple(slice(rng.integers(5), None, rng.choice([-2, -1, 1, 3])) for _ in range(3))]
        view = view.transpose(rng.permutation(3))
        twin = operands.clone(view)
        assert np.array_equal(twin, view) and twin.strides == view.strides
        assert (twin.ctypes.data - view.ctypes.data) % 256 == 0 and not np.shares_memory(twin, view)


def test_torch_copies_and_arrays_inside_dataclasses():
    torch = pytest.importorskip("torch")
    view = torch.randn(8, 9)[1:, 2::2].T
    packed = dataclasses.make_dataclass("Packed", ["data"], frozen=True)(view)
    twin = operands.map_arrays(operands.clone, [packed])[0].data
    assert twin.stride() == view.stride() and twin.data_ptr() != view.data_ptr()
    assert result_check.difference(twin.bfloat16(), view.numpy()) is None
    assert "elements are off" in result_check.difference(view.numpy() + 1, twin)


def test_names_stay_text():
    assert "<b>" not in profiling.measure({"<b>x": lambda: 1}, expect=1, rounds=1)._repr_html_()


@pytest.mark.gpu
class TestOnGpu:
    def test_torch_and_cupy_in_graphs(self):
        import cupy
        import torch

        x = torch.randn(1 << 22, device="cuda")
        theirs = profiling.Contender(lambda x: x + x, cupy.from_dlpack(x))
        t = profiling.measure({"torch": lambda x: x + x, "cupy": theirs}, x, nbytes=2 * x.nbytes)
        print(t)
        assert t.method == "graph" and t["torch"].cold and t["cupy"].cold
        assert all(1e10 < timing.bytes_per_second < 1e13 for timing in t)

    def test_what_cannot_be_captured_is_timed_with_events(self):
        import torch

        x = torch.randn(1 << 20, device="cuda")
        t = profiling.measure({"waits": lambda x: x * (x.sum().item() != 0), "plain": lambda x: x * 1}, x)
        print(t)
        assert t.method == "events" and "waits cannot be captured" in t.note
        assert profiling.measure(torch.neg, x, expect=-x.cpu().numpy()).method == "graph"

    def test_nothing_launched_is_not_a_time(self):
        import torch

        x = torch.ones(8, device="cuda")
        with pytest.raises(profiling.ProfileError, match="launched nothing"):
            profiling.measure(lambda x: x, x, expect=x)

    def test_strided_cupy_copy(self):
        import cupy

        view = cupy.arange(600.0).reshape(20, 30)[::-2, 3::4]
        twin = operands.clone(view)
        assert twin.strides == view.strides and result_check.difference(twin, view.get()) is None


def test_all_inputs_and_workspaces_are_allocated_before_any_graph_is_captured():
    """Or one could take memory that an earlier contender's graph has freed, and still writes at each replay."""
    from unittest.mock import Mock

    from workbench.profiling.timing import measuring

    clock = Mock()
    measuring._gpu_batches(clock, {name: measuring.Contender(print, (name,)) for name in "ab"}, True, True)
    assert [call[0] for call in clock.method_calls] == ["warm_up", "warm_up", "batch", "batch"]
