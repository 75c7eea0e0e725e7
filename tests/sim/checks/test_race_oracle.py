"""The race checker against the definition: random programs, judged by a plain vector clock for every thread."""

import random

import numpy as np
import pytest

from tests.sim.silicon.case import entry
from workbench import sim

THREADS, BYTES, LENGTH = 128, 256, 14
IDS = np.arange(THREADS)


class Program:
    """Builds PTX one statement at a time, and works out beside it whether two accesses race."""

    def __init__(self, rng):
        self.rng, self.lines, self.accesses, self.races = rng, [], [], False
        self.known = np.zeros((THREADS, THREADS), int)  # [observer, thread]: the last statement known to be done
        self.time = 0

    def only(self, low, high, text):
        """Threads low to high run the text, by a predicate or by a branch."""
        test = f"sub.u32 %x, %t, {low}; setp.lt.u32 %p, %x, {high - low};"
        self.lines.append(
            f"{{ {test} @!%p bra skip; {text} skip: }}"
            if self.rng.random() < 0.5 or text.count(";") > 1
            else f"{test} @%p {text}"
        )

    def order(self, releasing, acquiring):
        self.known[acquiring] = np.maximum(self.known[acquiring], self.known[releasing].max(axis=0))

    def access(self):
        rng = self.rng
        width, writes = rng.choice([1, 2, 4, 8, 16]), rng.random() < 0.5
        count = min(rng.choice([1, 1, 3, 8, 40]), BYTES // width)
        low, start = rng.choice([0, 14, 30, 60, 88]), rng.randrange(BYTES // width - count + 1) * width
        self.lines.append(f"mad.lo.s32 %a, %t, {width}, %base; add.s32 %a, %a, {start - low * width};")
        # No two stores write the same byte value, since that would not be a race.
        self.lines.append(f"mov.b32 %v, {self.time * 0x01010101};")
        kind, data = {1: ("b8", "%v"), 2: ("b16", "%v"), 4: ("b32", "%v")}.get(width) or (
            f"v{width // 4}.b32",
            "{" + ", ".join(["%v"] * (width // 4)) + "}",
        )
        self.only(low, low + count, f"st.shared.{kind} [%a], {data};" if writes else f"ld.shared.{kind} {data}, [%a];")
        for i in range(count):
            thread, first = low + i, start + i * width
            for other, time, begin, end, wrote in self.accesses:
                overlap = begin < first + width and first < end
                self.races |= bool(overlap and (writes or wrote) and self.known[thread, other] < time)
            self.accesses.append((thread, self.time, first, first + width, writes))

    def synchronize(self):
        rng, form = self.rng, self.rng.choice(["block", "block", "warp", "half", "named", "arrive", "mbarrier"])
        if form in ("block", "warp", "half", "named"):
            size, text = {
                "block": (128, "bar.sync 0;"),
                "warp": (32, "bar.warp.sync -1;"),
                "half": (16, "and.b32 %x, %t, 16; shl.b32 %x, 0xffff, %x; bar.warp.sync %x;"),
                "named": (64, "shr.u32 %x, %t, 6; add.u32 %x, %x, 14; bar.sync %x, 64;"),
            }[form]
            self.lines.append(text)
            for team in IDS.reshape(-1, size):
                self.order(team, team)
        elif form == "arrive":
            giver, taker = (32 * warp for warp in rng.sample(range(4), 2))
            self.only(giver, giver + 32, f"bar.arrive {self.time}, 64;")
            self.only(taker, taker + 32, f"bar.sync {self.time}, 64;")
            self.order(np.r_[giver : giver + 32, taker : taker + 32], IDS[taker : taker + 32])
        else:
            low, waiting = rng.choice([0, 14, 30, 60, 88]), rng.choice([0, 14, 30, 60, 88])
            barrier = f"[barriers+{8 * self.time}]"
            self.only(low, low + 8, f"mbarrier.arrive.shared.b64 _, {barrier};")
            self.only(
                waiting, waiting + 40, f"again: mbarrier.try_wait.parity.shared.b64 %q, {barrier}, 0; @!%q bra again;"
            )
            self.order(IDS[low : low + 8], IDS[waiting : waiting + 40])

    def text(self):
        for self.time in range(1, LENGTH):
            self.known[IDS, IDS] = self.time
            self.access() if self.rng.random() < 0.55 else self.synchronize()
        start = f""".shared .align 16 .b8 bytes[{BYTES}]; .shared .align 8 .b64 barriers[{THREADS}];
            .reg .b32 %a, %v, %x, %base; .reg .pred %p, %q; mov.u32 %base, bytes;
            mov.u32 %a, barriers; mad.lo.u32 %a, %t, 8, %a; mbarrier.init.shared.b64 [%a], 8; bar.sync 0;"""
        return entry("\n".join([start, *self.lines]))


@pytest.mark.parametrize(
    "seeds", [range(500), pytest.param(range(500, 20_000), marks=pytest.mark.long)], ids=["quick", "long"]
)
def test_no_false_alarm_and_no_miss(seeds):
    verdicts = []
    for seed in seeds:
        program = Program(random.Random(seed))
        try:
            sim.run(program.text(), "probe", (1 + seed % 3,), (THREADS,), [None, None])
            verdicts.append(False)
        except sim.KernelFault as fault:
            assert fault.kind == "race", (seed, fault)
            verdicts.append(True)
        assert verdicts[-1] == program.races, seed
    assert 0.15 < np.mean(verdicts) < 0.85  # both verdicts are well tried
