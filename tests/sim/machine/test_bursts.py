"""A burst gives what the scheduler's own steps give: results, clocks, counts and faults. And the default budget."""

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import cases
from workbench.sim.machine import budget
from workbench.sim.machine.bursts import runner
from workbench.sim.machine.program import Program
from workbench.sim.machine.scheduler import Scheduler

LOOP = "for (int i = 0; i < n; ++i)"
# Each body, and the kind of fault that it has.
BODIES = {
    "scan": (f"if (!t) {LOOP} out[i] = s += in[i] * in[i];", None),
    "in_memory": (f"{LOOP} out[t] += in[i];", None),
    "divergent": (f"{LOOP} {{ if (r >> i % 7 & 1) own[i % 5] ^= r; else r += own[t % 5]; r = r * 69069 + i; }}", None),
    "uneven": ("for (int i = 0; i < n + t; ++i) s += in[(i * 9 + t * 3) % 999] / (1 + i);", None),
    "banks": (f"{LOOP} s += tile[t * (i % 33) % 1024];", None),
    "vectors": (f"{LOOP} {{ float4 v = ((float4*)in)[i + t]; ((float2*)out)[t] = {{v.x, s += v.w}}; }}", None),
    "doubles": (f"double d = t; {LOOP} d = d * 0.99 + sqrt(fabs(in[i] * 1.)) + __expf(in[i]); s = d;", None),
    "same_value": (f"{LOOP} {{ tile[i] = i; s += tile[i / 2]; }}", None),
    "past_the_end": (f"{LOOP} s += in[i * 11];", "out-of-bounds"),
    "past_the_tile": (f"{LOOP} s += tile[i * 11];", "out-of-bounds"),
    "past_its_own": (f"{LOOP} own[i / 20 + (i > 98)] += i;", "out-of-bounds"),
    "misaligned": (f"{LOOP} s += *(float*)((char*)in + 4 * i + i / 90);", "misaligned"),
    "unwritten": (f"__shared__ float x[99]; if (t < 32) for (int i = t; i < 90; i += 32) x[i] = t;"
                  f"__syncthreads(); {LOOP} s += x[i % 99];", "uninitialized"),
    "late_race": (f"{LOOP} tile[t + i / 90] += i;", "race"),
    "undone_race": (f"if (t == 39) tile[0] = 0; __syncwarp(); if (!t) {LOOP} tile[i * (n - 100)] = i == 90;", "race"),
}  # fmt: skip
CHOICES = "\n".join(f"if (which == {i}) {{ {body} }}" for i, (body, _) in enumerate(BODIES.values()))
SOURCE = f"""extern "C" __global__ void k(float* out, const float* in, int n, int which, long long* clocks) {{
    __shared__ float tile[1024];
    int t = threadIdx.x; float s = 0; unsigned r = t, own[5] = {{1, 2, 3, 4, 5}};
    for (int i = t; i < 1024; i += blockDim.x) tile[i] = i;
    __syncthreads();
    {CHOICES}
    out[512 + t] = s + r + own[n % 5], clocks[t] = clock64();
}}""".replace("for (", '_Pragma("unroll 1") for (')
GIVEN = np.random.default_rng(0).normal(size=1024).astype(np.float32)


@pytest.fixture
def burst_steps(monkeypatch):
    """The steps of each burst."""
    steps, run = [], runner.Bursts.run

    def counting(*args):
        outcome = run(*args)
        steps.append(outcome.steps if outcome else 0)
        return outcome

    monkeypatch.setattr(runner.Bursts, "run", counting)
    monkeypatch.setattr(runner, "WARM_UP", 0)
    return steps


def observe(name):
    out, clocks, faults = np.zeros(1024, np.float32), np.zeros(40, np.int64), []
    try:
        report = wb.Kernel(SOURCE, "k")(1, 40, (out, GIVEN, 100, list(BODIES).index(name), clocks)).report
    except wb.KernelFault as fault:
        report, faults = fault.report, [(f.kind, f.line, f.other_line, f.thread, f.address) for f in fault.findings]
    profile = report._profile
    worst = {key: (p.cost, p.warp, (p.addresses * p.active).tolist()) for key, p in profile.worst.items()}
    return faults, out.tobytes(), clocks.tolist(), {metric: +c for metric, c in profile.counts.items()}, worst


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_gives_the_same_in_bursts(name, burst_steps, monkeypatch):
    quick = observe(name)
    assert [fault[0] for fault in quick[0][:1]] == [kind for kind in BODIES[name][1:] if kind]
    assert sum(burst_steps) > 100
    monkeypatch.setattr(runner, "MAX_THREADS", 0)
    assert observe(name) == quick


def force_bursts(monkeypatch):
    """Offer every step to a burst, whether or not it is in a hot loop."""
    advance = Scheduler._advance

    def one_step(self, pc, group, next_rank):
        after = self.machine.program.steps[pc].rank + 1
        advance(self, pc, group, after if next_rank is None else min(after, next_rank))

    monkeypatch.setattr(Scheduler, "_advance", one_step)
    monkeypatch.setattr(Program, "loops", lambda self: [range(-(1 << 40), 1 << 40)])
    for name, value in (("WARM_UP", 0), ("FIRST_TRY", 0), ("WORTHWHILE", 0), ("MAX_THREADS", 1 << 14)):
        monkeypatch.setattr(runner, name, value)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_every_scalar_instruction_gives_the_same_bits_in_a_burst(burst_steps, monkeypatch):
    chosen = [case for case in cases().values() if case.rows]
    expected = [case.run(case.kernel(), np.asarray) for case in chosen]
    force_bursts(monkeypatch)
    for case, theirs in zip(chosen, expected, strict=True):
        ours = case.run(case.kernel(), np.asarray)
        assert not [row.text for row, a, b in zip(case.rows, ours, theirs, strict=True) if (a != b).any()]
    assert sum(burst_steps) > 3 * sum(len(case.rows) for case in chosen)


LONG = """extern "C" __global__ void k(unsigned* x, unsigned n) {
    unsigned r = x[0];
    #pragma unroll 1
    %s
    x[0] = r;
}"""


def test_a_million_turns_are_no_fault_even_with_no_counter():
    x, r = np.zeros(2, np.uint32), 0
    for _ in range(1_000_000):
        r = (r * 69069 + 1) % 2**32
    wb.Kernel(LONG % "while (r != n) r = r * 69069 + 1;", "k")(1, 1, (x, np.uint32(r)))
    assert x[0] == r


@pytest.mark.parametrize(
    ("loop", "ends"),
    [
        ("for (unsigned i = 0; i < n; ++i) __syncthreads();", True),
        ("for (unsigned i = 0; i < n / 9; ++i) for (int j = 0; j < n % 991; ++j) __syncthreads();", True),
        ("for (unsigned i = n; i && r != 7; --i) r += atomicAdd(x + 1, 2);", True),
        ("for (unsigned i = 1; i != n; i += 2) r = r * r + i;", False),
        ("for (unsigned i = 1; i != n; i += 2) __syncthreads();", False),
        ("while (r != 7) for (unsigned j = 0; j < n / 10; ++j) r += atomicAdd(x + 1, 2);", False),
    ],
)
def test_by_default_only_a_loop_that_nears_its_end_may_go_on(loop, ends, monkeypatch):
    monkeypatch.setattr(budget, "PATIENCE", 2048)
    kernel, arguments = wb.Kernel(LONG % loop, "k"), (np.zeros(2, np.uint32), np.uint32(1000))
    if ends:
        assert kernel(1, 1, arguments).report.counts["instructions"] > 2048 + 512
    else:
        with pytest.raises(wb.KernelFault, match="no end in sight"):
            kernel(1, 1, arguments)
