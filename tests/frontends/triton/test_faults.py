"""Faults, counts and stops of Triton and Gluon kernels are at their Python lines, in their words."""

import functools
import re
import runpy
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

import workbench as wb
from tests.frontends.triton import kernels as tk
from workbench import layout, viz
from workbench.kernels.teaching import hopper

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
LINES = Path(__file__).read_text().splitlines()
CUDA = re.compile(r"__\w+|atomicAdd|wb[.:]|wgmma\.|cp\.async|fence\.proxy|args\[|global_smem|shared_mem\b")


def line(mark):
    (number,) = (i for i, text in enumerate(LINES, 1) if text.endswith(f"  # {mark}"))
    return number


def fault_of(launch, *args, **options):
    with pytest.raises(wb.KernelFault) as caught, wb.simulate():
        launch(*args, **options)
    assert not CUDA.search(caught.value.summary + caught.value.cure)
    return caught.value


@triton.jit
def row_sum(x, at):
    values = tl.load(x + at)  # load
    return tl.sum(values, 0)  # sum


@triton.jit
def sums(x, unused: tl.constexpr, out, n):
    total = row_sum(x, tl.program_id(0) * n + tl.arange(0, 256))  # call
    tl.device_assert(total >= 0, "a negative sum")  # assert
    tl.store(out, tl.load(out) + total)  # add


def test_a_fault_names_the_kernels_line_its_helper_and_the_argument():
    fault = fault_of(sums[1,], torch.ones(200), 0, torch.zeros(1), 200)
    assert (fault.kind, fault.file, fault.line) == ("out-of-bounds", __file__, line("call"))
    assert [frame.line for frame in fault.site.location.frames] == [line("call"), line("load")]
    assert "of x (float32, shape (200,))" in fault.summary and "`mask=`" in fault.cure
    assert "values = tl.load(x + at)" in str(fault) and '<span class="k">def</span>' in viz.fault(fault).html


def test_programs_that_add_to_one_place_race():
    fault = fault_of(sums[2,], torch.ones(400), 0, torch.zeros(1), 200 - 64)
    assert (fault.kind, fault.line) == ("race", line("add")) and "of out (" in fault.summary


@triton.jit
def bump(x, out, SIZE: tl.constexpr, SPREADS: tl.constexpr):
    at = tl.arange(0, SIZE)
    old = tl.load(x + at)
    tl.store(x + at, old + tl.sum(old, 0))  # bump
    if SPREADS:
        tl.store(out + tl.arange(0, 128), tl.sum(old, 0))


@pytest.mark.parametrize("size", [1, 8, 32])
def test_spare_copies_of_a_small_tensor_race_with_its_store_only_if_they_are_used(size):
    x = torch.ones(size)
    with wb.simulate():
        bump[1,](x, None, size, False)
    assert (x == 1 + size).all()
    fault = fault_of(bump[1,], x, torch.zeros(128), size, True)
    assert (fault.kind, fault.line) == ("race", line("bump")) and "tl.debug_barrier()" in fault.cure


@triton.jit
def count(x, out, SPREADS: tl.constexpr):
    old = tl.load(x)
    tl.store(x, old + 1)  # count
    if SPREADS:
        tl.store(out + tl.arange(0, 2), old)


def test_so_do_the_copies_in_the_other_blocks_of_a_program():
    x = torch.ones(1)
    with wb.simulate():
        count[1,](x, None, False, num_ctas=2)
    assert x == 2
    fault = fault_of(functools.partial(count[1,], num_ctas=2), x, torch.zeros(2), True)
    assert fault.kind == "race" and line("count") in (fault.line, fault.other_line) and "block 1" in fault.summary


@triton.jit
def squash(x, n):
    top, place = -float("inf"), 0
    for start in range(0, n, 8):
        row = tl.load(x + start + tl.arange(0, 8))
        place, top = tl.where(tl.max(row, 0) > top, start + tl.argmax(row, 0), place), tl.maximum(top, tl.max(row, 0))
    for start in range(0, n, 8):
        at = x + start + tl.arange(0, 8)
        tl.store(at, tl.extra.cuda.libdevice.tanh(tl.load(at) - top) + place)


def test_spare_copies_stay_unused_through_reductions_loops_and_a_library_functions_branches():
    x = torch.arange(16.0)
    with wb.simulate():
        squash[1,](x, 16)
    torch.testing.assert_close(x, (torch.arange(16.0) - 15).tanh() + 15)


@triton.jit
def clamp(x, out, SPREADS: tl.constexpr):
    if tl.load(x) > 42:
        tl.store(x, 42)
        if SPREADS:
            tl.store(out + tl.arange(0, 128), 1)


def test_a_branch_on_a_scalar_that_it_changes_races_only_if_the_other_threads_have_work_in_it():
    x = torch.tensor([50], dtype=torch.int32)
    with wb.simulate():
        clamp[1,](x, None, False)
    assert x.item() == 42 and fault_of(clamp[1,], x + 1, x.new_zeros(128), True).kind == "race"


def test_an_assertion_counts_only_in_debug_mode_as_on_a_gpu():
    args = -torch.ones(256), 0, torch.zeros(1), 200
    with wb.simulate():
        sums[1,](*args)
    fault = fault_of(sums[1,], *args, debug=True)
    assert (fault.kind, fault.line) == ("trap", line("assert")) and "a negative sum" in fault.summary


def test_counts_and_stops_are_at_the_users_lines_and_never_in_tritons_library():
    x = torch.arange(256.0)
    with wb.simulate() as runs:
        sums[1,](x, 0, torch.zeros(1), 200)
        with wb.watch(stop=line("add")):
            sums[1,](x, 0, torch.zeros(1), 200)
    assert runs[0].report.files == [__file__]
    table = runs[0].report.lines(__file__).wide().droplevel(0)
    assert table["global_read_bytes"][line("load")] == 1024 and table["shared_wavefronts"][line("sum")] > 0
    assert "values = tl.load(x + at)" in repr(viz.annotate(runs[0]))
    assert f"before line {line('add')}:  tl.store(out" in viz.stop(runs[1]).title


@triton.jit
def greet(x):
    tl.device_print("x", tl.load(x + tl.program_id(0)))


def test_prints(capsys):
    with wb.simulate():
        greet[2,](torch.tensor([1.5, 2.5]), num_warps=1)
    assert set(capsys.readouterr().out.splitlines()) == {f"pid ({i}, 0, 0) idx () x: {i + 1.5:f}" for i in range(2)}


SOURCE = """import triton, triton.language as tl
@triton.jit
def past(x):
    tl.store(x + 5, 1.0)
"""


def test_the_same_text_in_another_file_or_in_a_cell_is_named_as_that(tmp_path, shell, monkeypatch):
    for name in "first.py", "second one.py":
        (path := tmp_path / name).write_text(SOURCE)
        fault = fault_of(runpy.run_path(str(path))["past"][1,], torch.zeros(4))
        assert (fault.file, fault.line) == (str(path), 4) and "tl.store(x + 5, 1.0)" in str(fault)
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    shell.run_cell(SOURCE, store_history=True).raise_error()
    cell = "import torch, workbench as wb\nwith wb.simulate():\n    past[1,](torch.zeros(4))"
    shown = "\n".join(viz.traceback_lines(shell.run_cell(cell).error_in_exec))
    assert re.search(r"In\[\d+\]:4  tl.store\(x \+ 5", shown) and "From Python: past[1,](" in shown


@triton.jit
def shifted_product(a, b, c, k):
    side = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        left = tl.load(a + side[:, None] * k + start + side[None, :])
        total = tl.dot(left + 1, tl.load(b + (start + side[:, None]) * 64 + side[None, :]), total)
    tl.store(c + side[:, None] * 64 + side[None, :], total)


def test_tritons_own_early_write_of_an_operand_is_put_down_to_it_and_the_cure_works():
    a, b, c = torch.ones(64, 256).half(), torch.ones(256, 64).half(), torch.zeros(64, 64)
    fault = fault_of(shifted_product[1,], a, b, c, 256)
    assert fault.kind == "accumulator" and "issues/9433" in fault.cure and "num_stages=1" in fault.cure
    with wb.simulate():
        shifted_product[1,](a, b, c, 256, num_stages=1)
    assert (c == 512).all()


def test_the_ring_and_the_layouts_of_a_pipelined_loop():
    a, b, c = torch.ones(144, 272).bfloat16(), torch.ones(272, 80).bfloat16(), torch.zeros(144, 80)
    with wb.simulate(trace=True) as runs:
        compiled = tk.matmul[2, 2](a, b, c, 144, 80, 272, 128, 64, 64, True, num_warps=8, num_stages=3)
    history = hopper.history(runs[0])
    first_stage = [state.action for state in history.moments if state.stage == 0]
    assert len(history.moments[0].stages) == 3 and first_stage[:5] == ["load", "landed", "multiply", "finish", "load"]
    assert re.search(r"kernels\.py:\d+.*left = tl\.load", viz.pipeline(runs[0], 1).result[0].text)
    chosen = layout.triton_layouts(compiled)
    assert chosen["#mma"].shape == (128, 64) and chosen["#mma"].sizes["warp"] == 8 and chosen["#shared"].is_shared
    assert len(viz.show(compiled).panels) == len(chosen)


def test_a_stop_counts_the_turns_of_a_loop_whose_line_triton_has_also_put_in_front_of_it():
    at = next(i for i, text in enumerate(Path(tk.__file__).read_text().splitlines(), 1) if "left = tl.load" in text)
    args = torch.ones(144, 272).bfloat16(), torch.ones(272, 80).bfloat16(), torch.zeros(144, 80), 144, 80, 272
    with wb.simulate(stop=wb.sim.Stop(at, visit=5)) as runs:
        tk.matmul[1, 1](*args, 128, 64, 64, True, num_warps=8, num_stages=3)
    assert runs[0].report.counts["wgmma"] in range(2 * 4 * 4, 2 * 4 * 5 + 1) and viz.stop(runs[0]).panels


@gluon.jit
def produce(source, tile, full, empty):
    for step in range(3):
        mbarrier.wait(empty, (step + 1) % 2)
        mbarrier.expect(full, 16 * 32 * 4)
        tma_load(source, [16 * step, 0], full, tile)  # refill


@gluon.jit
def consume(out, tile, staged, full, empty, WAITS: gl.constexpr, FENCES: gl.constexpr, FLIPS: gl.constexpr):
    held: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    total = gl.zeros((16, 32), gl.float32, held)
    for step in range(3):
        mbarrier.wait(full, step % 2 * FLIPS)  # wait
        if not WAITS:
            mbarrier.arrive(empty)
        total += tile.load(held)  # read
        if WAITS:
            mbarrier.arrive(empty)
    staged.store(total)  # stage
    if FENCES:
        fence_async_shared()
    tma_store(out, [0, 0], staged)  # store
    tma.store_wait(0)


@gluon.jit
def specialized(source, out, WAITS: gl.constexpr, FENCES: gl.constexpr, FLIPS: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float32, [16, 32], source.layout)
    staged = gl.allocate_shared_memory(gl.float32, [16, 32], source.layout)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=1)
    gl.warp_specialize(
        [(consume, (out, tile, staged, full, empty, WAITS, FENCES, FLIPS)), (produce, (source, tile, full, empty))],
        [1],
        [24],
    )


def sum_of_tiles(waits=True, fences=True, flips=1):
    x, out, swizzled = torch.arange(48 * 32.0).view(48, 32), torch.zeros(16, 32), gl.NVMMASharedLayout(128, 32)
    specialized[1,](*(TensorDescriptor.from_tensor(t, [16, 32], swizzled) for t in (x, out)), waits, fences, flips)
    return torch.equal(out, x.view(3, 16, 32).sum(0))


def test_a_warp_specialized_gluon_kernel_and_its_pipeline():
    with wb.simulate(trace=True) as runs:
        assert sum_of_tiles()
    history = hopper.history(runs[0])
    assert history.roles == ("producer", "consumer 0")
    assert {state.place[1] for state in history.moments if state.action == "read"} == {line("wait")}


@pytest.mark.parametrize(
    ("bug", "kinds", "marks", "cure"),
    [
        ({"waits": False}, "race", {"refill", "read"}, "mbarrier.wait"),
        ({"fences": False}, "proxy-fence", {"store", "stage"}, "fence_async_shared()"),
        ({"flips": 0}, "race barrier deadlock", {"wait"}, "phase"),
    ],
)
def test_a_partitions_bug_is_at_its_own_line(bug, kinds, marks, cure):
    fault = fault_of(sum_of_tiles, **bug)
    assert fault.kind in kinds.split() and cure in fault.cure
    assert {fault.line, fault.other_line} >= set(map(line, marks))
