"""Volatile data behind a flag, a lock or a counter needs the writer's release, unless it may be old."""

from functools import cache

import numpy as np
import pytest

import workbench as wb
from tests.sim.twins import places
from workbench.sim.machine import grid

BLOCKS, THREADS = 4, 32
LAST = "if (t == 0) last = atomicInc(count, 4) == 3; __syncthreads();"
TOTAL = "for (int i = 0; i < gridDim.x; ++i) out[t] += x[i];"
#: Each has its store on the first line and its load on the second.
TWINS = {
    "the guide's": f"if (t == 0) {{ x[b] = 1; FENCE; }} {LAST}\nif (last) {{ {TOTAL} if (t == 0) *count = 0; }}",
    "one thread": f"if (t) return; x[b] = 1; FENCE;\nif (atomicAdd(count, 1) == 3) {TOTAL}",
    "another thread's store": f"if (t == 5) x[b] = 1; __syncthreads(); if (t == 0) FENCE; {LAST}\nif (last) {TOTAL}",
    "a fence too early": f"__threadfence(); if (t == 0) x[b] = 1; FENCE; {LAST}\nif (last) {TOTAL}",
    "a fence too narrow": f"if (t == 0) x[b] = 1; __threadfence_block(); FENCE; {LAST}\nif (last) {TOTAL}",
    "a polled counter": "if (t) return; x[b] = 1; FENCE; atomicAdd(count, 1);\n"
    f"if (b == 0) {{ while (*(volatile unsigned*)count < 4); {TOTAL} }}",
    "a stored flag": "if (t) return; x[b] = 1; FENCE; flags[b] = 1;\n"
    "if (b == 0) for (int i = 0; i < 4; ++i) { while (!flags[i]); out[0] += x[i]; }",
    "a lock": "if (t) return; while (atomicCAS(count, 0, 1)); x[0] = out[b ^ 3] =\n"
    "x[0] + 1; FENCE; atomicExch(count, 0);",
    "a lock that is tried in a loop": "for (bool done = t > 1; !done;) if (!atomicExch(count, 1)) {"
    "x[0] = out[7 - 2 * b - t] =\nx[0] + 1; FENCE; *flags = 0; done = true; }",
    "a maximum behind a lock": "if (t) return; while (atomicCAS(count, 0, 1)); goto test; put: x[0] = b + 1;"
    "goto done;\ntest: if (x[0] <= b) goto put; done: FENCE; atomicCAS(count, 1, 0); out[0] = 4;",
    "a sum by atomics": f"if (t == 0) {{ atomicAdd((int*)x, 1); FENCE; }} {LAST}\nif (last) out[t] = x[0];",
    "a counter for each tile": "for (int tile = 0; tile < fenced + 1 && !t; ++tile) { x[4 * tile + b] = 1; FENCE;\n"
    "if (atomicAdd(count + tile, 1) == 3) for (int i = 0; i < 4; ++i) out[tile] += x[4 * tile + i]; }",
}
RIGHT = {
    "a polled flag": f"if (t == 0) x[b] = 1; {LAST} if (last) for (int i = 0; i < 4; ++i) while (!x[i]);",
    "read again after a poll": f"if (t == 0) x[b] = 1; {LAST} if (last) {{ while (!x[0]); out[t] = x[0]; }}",
    "look-back": "if (t) return; for (int i; (i = atomicAdd(count, 1)) < 12;) "
    "{ int v = 0; while (i && !(v = x[i - 1])); x[i] = v + 1; }",
    "relaxation by tickets": "if (t == 0) for (int i; (i = atomicAdd(count, 1)) < 12;) x[i % 4] = x[(i + 1) % 4] + 1;",
    "relaxation on a budget": "if (t == 0) while (atomicAdd(count, 1) < 12) x[b] = x[b ^ 1] + 1;",
    "a ticket for a place": "if (t) return; x[b] = 1; int i = atomicAdd(count, 1); if (i < 4) out[i] = x[b ^ 1];",
    "a lock": "if (t) return; while (atomicCAS(count, 0, 1)); out[b] = x[0]; x[0] = b; "
    "__threadfence(); atomicExch(count, 0);",
    "status words read before a wait": "if (t) return; x[b] = 1; flags[b] = 1; while (!flags[b ^ 1]); "
    "int v = x[b ^ 1]; while (!v) v = x[b ^ 1]; out[b] = v;",
    "progress beside a maximum": "if (t) return; x[b] = 1; unsigned old = *count, seen; "
    "do seen = old, old = atomicCAS(count, seen, max(seen, b)); while (old != seen); out[b] = x[b ^ 1];",
    "a releasing atomic": 'if (t) return; x[b] = 1; int n; asm volatile("atom.release.gpu.add.u32 %0, [%1], 1;" '
    f': "=r"(n) : "l"(count) : "memory"); if (n == 3) {TOTAL}',
}


@cache
def kernel(body):
    head = (
        "__global__ void sum(volatile int* x, unsigned* count, int* out, int fenced) {"
        "int t = threadIdx.x, b = blockIdx.x; __shared__ bool last; volatile unsigned* flags = count;"
    )
    return wb.Kernel(f"{head}\n{body.replace('FENCE', 'if (fenced) __threadfence()')}\n}}", "sum")


def run(body, fenced=1, place=np.asarray):
    x, count, out = (place(np.zeros(THREADS, dtype)) for dtype in (np.int32, np.uint32, np.int32))
    kernel(body)(BLOCKS, THREADS, (x, count, out, fenced))
    return wb.to_host(out)


def assert_right(name, place):
    out = run(TWINS[name], place=place)
    assert out.max() == BLOCKS * (2 if "tried" in name else 1)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TWINS)
def test_the_right_twins_on_a_gpu(name):
    assert_right(name, wb.to_device)


@pytest.mark.parametrize("batch", [1 << 14, THREADS])
@pytest.mark.parametrize("name", TWINS)
def test_volatile_results_need_the_writers_fence(name, batch, monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_THREADS", batch)
    assert_right(name, np.asarray)
    with pytest.raises(wb.KernelFault, match="the release is missing") as caught:
        run(TWINS[name], fenced=0)
    assert (caught.value.kind, caught.value.line, caught.value.other_line) == ("race", 3, 2)


@pytest.mark.parametrize("place", places)
@pytest.mark.parametrize("name", RIGHT)
def test_other_volatile_loads_are_clean(name, place):
    run(RIGHT[name], place=place)
