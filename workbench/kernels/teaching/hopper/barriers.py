"""An mbarrier, step by step: predicted, and as a kernel finds it.

Steps are text such as "expect 512, copy, copy, arrive". `expect N` arrives and announces N bytes, `copy` has TMA
deliver 256, and `arrive` only arrives.
"""

import re
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from workbench import runtime, sim
from workbench.kernels.teaching import launching
from workbench.kernels.teaching.launching import Finding

SOURCE = Path(__file__).with_name("mbarrier.cu")
ACTIONS = ("arrive", "expect", "copy")  # `Action` in mbarrier.cu
COPY_BYTES = 256
MAX_STEPS, MAX_COUNT = 32, 2**20 - 1


@dataclass(frozen=True)
class BarrierState:
    """An mbarrier after `step`: its phase, and the arrivals and bytes that the phase still lacks."""

    step: str
    phase: int
    arrivals: int
    bytes: int

    @property
    def returns(self) -> tuple[bool, bool]:
        """Whether a wait for parity 0, and one for parity 1, would return: it does unless that phase is under way."""
        return self.phase % 2 != 0, self.phase % 2 != 1


def _parse(steps: str) -> list[tuple[str, int]]:
    parsed = []
    for text in filter(None, map(str.strip, re.split(r"[,;\n]", steps.lower()))):
        if not (match := re.fullmatch(r"arrive|copy|expect\s*(\d{1,7})", text)):
            raise ValueError(f"A step is `arrive`, `copy`, or `expect` and a number of bytes, not {text!r:.60}.")
        parsed.append(("expect", int(match[1])) if match[1] else (text, 0))
    if not 1 <= len(parsed) <= MAX_STEPS:
        raise ValueError(f"Give 1 to {MAX_STEPS} steps, with commas between them, not {len(parsed)}.")
    return parsed


def barrier_states(steps: str, arrivals: int = 1) -> list[BarrierState]:
    """The states of a barrier whose phases need `arrivals` arrivals: when it is new, and after each step."""
    if not 1 <= arrivals <= MAX_COUNT:
        raise ValueError(f"A phase needs 1 to {MAX_COUNT:,} arrivals, not {arrivals:,}.")
    states = [state := BarrierState("init", 0, arrivals, 0)]
    for number, (action, amount) in enumerate(_parse(steps), 1):
        step = f"expect {amount}" if action == "expect" else action
        if action == "copy":
            state = replace(state, step=step, bytes=state.bytes - COPY_BYTES)
        else:
            state = BarrierState(step, state.phase, state.arrivals - 1, state.bytes + amount)
        if state.arrivals < 0:
            raise ValueError(f"Step {number} is one arrival too many: phase {state.phase} lacks only bytes.")
        if state.arrivals == 0 and state.bytes < 0:
            raise ValueError(f"At step {number}, phase {state.phase} gets {-state.bytes} bytes more than it expects.")
        if state.bytes > MAX_COUNT:
            raise ValueError(f"A phase may expect at most {MAX_COUNT:,} bytes, not {state.bytes:,}.")
        if state.arrivals == state.bytes == 0:
            state = BarrierState(step, state.phase + 1, arrivals, 0)
        states.append(state)
    return states


def run_barrier(steps: str, arrivals: int = 1, *, simulate: bool = False) -> Finding[np.ndarray]:
    """One thread does `steps` to a real mbarrier. At first and after each, it tests which parity's wait returns."""
    predicted = np.array([state.returns for state in barrier_states(steps, arrivals)])
    codes = np.array([(ACTIONS.index(action), amount) for action, amount in _parse(steps)], np.int32)
    arrays = np.zeros((1, COPY_BYTES), np.uint8), codes, np.zeros(predicted.shape, np.int32)
    box, script, returns = launching.placed(*arrays, simulate=simulate)
    args = runtime.TensorMap(box, (1, COPY_BYTES)), arrivals, script, len(codes), returns
    # The steps may stop in the middle of a phase, with a copy that nobody waits for.
    with warnings.catch_warnings(action="ignore", category=sim.KernelWarning):
        run = launching.kernel(SOURCE, "run_steps")(1, 1, args, len(codes) * COPY_BYTES + 8)
    return Finding(predicted, runtime.to_host(returns).astype(bool), run)
