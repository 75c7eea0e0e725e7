"""`x += 1` on volatile global memory, and the right uses of volatile that look like it."""

from functools import cache

import numpy as np
import pytest

import workbench as wb
from workbench.sim.machine import grid

BLOCKS, THREADS = 4, 32
LOCKED = "while (atomicCAS(lock, 0, 1)); {} atomicExch(lock, 0);"
LOST = {
    "threads": "x[0] += 1;",
    "blocks": "if (t == 0) x[0] += b;",
    "two lines": "if (t == 0 && b == 0) x[0] += 1; if (t == 1 && b == 3) x[0] *= 3;",
    "histogram": "x[b * 4 + t % 4]++;",
    "beside an atomic": "if (t == 0 && b == 0) x[0] += 1; if (t == 0 && b == 3) atomicAdd((int*)x, 1);",
    "tickets": "x[1 + x[0]++] = t;",
    "beside a flag": "if (!x[1] && t == 0) x[0] += 1;",
    "a lock for each block": "lock += b; if (t == 0) {" + LOCKED.format("x[0] += 1;") + "}",
}
#: Each with what it leaves in x[0].
RIGHT = {
    "a place each": ("x[b * 32 + t] += 2; x[b * 32 + t] *= 3;", 6),
    "barriers between": ("for (int i = 0; i < 3; ++i) { if (t == i) x[b] += 1; __syncthreads(); }", 3),
    "a lock": ("if (t < 4) {" + LOCKED.format("__threadfence(); x[0] += 1; __threadfence();") + "}", 16),
    "a lock with one fence": ("if (t < 4) {" + LOCKED.format("x[0] += 1; __threadfence();") + "}", 16),
    "turns": ("if (t == 0) { while (x[0] != b); x[0] += 1; }", 4),
    "turns from the awaited value": ("if (t == 0) { int v; do v = x[0]; while (v != b); x[0] = v + 1; }", 4),
    "status words": ("if (t == 0) { x[3 - b] = 1; int v = 0; while (b && (v = x[4 - b]) < 2); x[3 - b] += v + 1; }", 8),
    "one bit": ("x[0] |= 4;", 4),
    "progress": ("if (t == 0 && b == 0) x[0] += 1; else lock[b * 32 + t] = x[0];", 1),
}


@cache
def kernel(body):
    head = "__global__ void update(volatile int* x, int* lock) { int t = threadIdx.x, b = blockIdx.x;"
    return wb.Kernel(f"{head}\n{body}\n}}", "update")


def run(body, place=np.asarray):
    x, lock = (place(np.zeros(BLOCKS * THREADS, np.int32)) for _ in range(2))
    kernel(body)(BLOCKS, THREADS, (x, lock))
    return wb.to_host(x)[0]


@pytest.mark.parametrize("name", LOST)
def test_a_lost_update_is_a_race(name):
    with pytest.raises(wb.KernelFault, match=r"(?i)an update can be lost|safe only beside other atomics") as caught:
        run(LOST[name])
    assert (caught.value.kind, caught.value.line, caught.value.other_line) == ("race", 2, 2)


def test_an_update_is_lost_between_batches(monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_THREADS", THREADS)
    with pytest.raises(wb.KernelFault, match="an update can be lost"):
        run(LOST["blocks"])


@pytest.mark.parametrize("name", RIGHT)
def test_a_guarded_update_is_clean(name):
    body, expected = RIGHT[name]
    assert run(body) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["a place each", "barriers between", "a lock", "turns", "status words", "one bit"])
def test_a_guarded_update_on_a_gpu(name):
    body, expected = RIGHT[name]
    assert run(body, wb.to_device) == expected
