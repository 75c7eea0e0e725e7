"""Exercises of lesson 16, streaming mode and the system."""

from collections.abc import Mapping

import numpy as np

from workbench.exercises.answers import arm_function
from workbench.exercises.checker import exercise, expect
from workbench.runtime import arm

# Each event's assembly. System call 172 is getpid; 167 is prctl, where 63 is PR_SME_SET_VL.
_SET_LENGTH = "mov x0, #63; {}; mov x8, #167; svc #0"
_EVENTS = {
    "smstop za": "smstop za",
    "getpid": "mov x8, #172; svc #0",
    "set SVL to what it is": _SET_LENGTH.format("rdsvl x1, #1"),
    "set SVL to another": _SET_LENGTH.format("mov x1, #16"),
}
_RULES = {
    "smstop za": "That turns off ZA alone, whose bit has the value 2.",
    "getpid": "A system call leaves streaming mode, and keeps ZA.",
    "set SVL to what it is": "That is no change of length, but `prctl` is a system call.",
    "set SVL to another": "`prctl` is a system call, and a change of length turns ZA off.",
}
_PROBE = """\
__arm_locally_streaming long event_{number}(void) {{
  long svcr;
  __asm__ volatile("smstart za; {code}; mrs %0, SVCR; smstop za" : "=r"(svcr) : : "x0", "x1", "x8");
  return svcr;
}}
"""


@exercise(
    "predict SVCR",
    hint="Bit 0 is streaming mode and bit 1 is ZA. prctl is a system call too, and a ZA of another size is a new one.",
    stub=dict.fromkeys(_EVENTS, 3),
    solution={"smstop za": 1, "getpid": 2, "set SVL to what it is": 2, "set SVL to another": 0},
)
def _predict_svcr(answer: Mapping[str, int]) -> str:
    library = arm.Library("".join(_PROBE.format(number=i, code=code) for i, code in enumerate(_EVENTS.values())))
    for number, event in enumerate(_EVENTS):
        expect(event in answer, f"There is no prediction for {event!r}.")
        right = library[f"event_{number}"](cpu="sme").value
        expect(answer[event] == right, f"After {event!r}, SVCR is not {answer[event]}. {_RULES[event]}")
    return "Each was run from SVCR = 3. The two bits are independent."


SWITCHES_STUB = """\
#include <arm_sme.h>

__attribute__((noinline)) static float weight(int64_t i) { return 1.0f / (i + 1); }

__arm_locally_streaming void weigh(float* x, int64_t rows, int64_t n) {
  for (int64_t i = 0; i < rows; i++) {
    float w = weight(i);
    for (int64_t j = 0; j < n; j += svcntw()) {
      svbool_t inside = svwhilelt_b32(j, n);
      svst1(inside, x + i * n + j, svmul_x(inside, svld1(inside, x + i * n + j), w));
    }
  }
}
"""


@exercise(
    "two switches",
    hint="`weight` is an ordinary function, so its caller must leave streaming mode. Which keyword says it need not?",
    stub=SWITCHES_STUB,
    solution=SWITCHES_STUB.replace("(int64_t i) {", "(int64_t i) __arm_streaming_compatible {"),
    language="c",
)
def _two_switches(answer: arm.Function | str) -> str:
    x = np.random.default_rng(0).random((50, 37), np.float32)
    right = x / np.arange(1, 51)[:, None]
    counts = arm_function(answer, "weigh").count(x, *x.shape, cpu="sme", timeout=10)
    switches = counts.totals["mode_switches"]
    expect(np.allclose(x, right, rtol=1e-6, atol=0), "Row i should be divided by i + 1, and is not.")
    expect(switches == 2, f"For 50 rows it switches mode {switches} times. It should enter once, and leave once.")
    called = any(counts.executed[i.number] for i in counts.listing.instructions if i.function == "weight")
    expect(called, "It switches twice, but no longer calls `weight`. Keep it a function, and keep `noinline`.")
    return "`__arm_streaming` spares streaming callers the switch, and `__arm_streaming_compatible` spares all callers."
