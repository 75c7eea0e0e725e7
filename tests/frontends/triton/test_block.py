"""What `wb.simulate` does to Triton, and undoes."""

import subprocess
import sys
import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import Autotuner, JITFunction
from triton.runtime.interpreter import InterpretedFunction
from triton.tools.tensor_descriptor import TensorDescriptor

import workbench as wb
from workbench.frontends import pointers
from workbench.frontends.triton import driver, launcher


@triton.jit
def scale(x, y, factor, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n) * factor, at < n)


def doubled(x):
    y = torch.empty_like(x)
    scale[triton.cdiv(len(x), 128),](x, y, 2.0, len(x), 128)
    return y


def state():
    classes = triton.runtime.driver, Autotuner, JITFunction, InterpretedFunction, triton.compiler.ASTSource
    return [dict(vars(each)) for each in classes], [*triton.knobs.runtime.kernel_load_end_hook.calls], [*sys.meta_path]


def test_triton_is_left_as_it_was_after_nested_blocks_and_an_error():
    before, x = state(), torch.arange(200.0)
    with pytest.raises(ZeroDivisionError), wb.simulate("sm_80") as outer:
        doubled(x)
        with pytest.raises(ZeroDivisionError), wb.simulate("sm_120a") as inner:
            doubled(x).sum().item() / 0
        assert torch.equal(doubled(x), 2 * x)
        raise ZeroDivisionError
    assert [run.report.target for run in outer] == ["sm_80", "sm_120a", "sm_80"] and len(inner) == 1
    assert state() == before


def test_blocks_of_two_threads_may_end_in_any_order():
    before, opened, may_end = state(), threading.Event(), threading.Event()

    def other():
        with wb.simulate():
            opened.set()
            may_end.wait(60)

    (thread := threading.Thread(target=other)).start()
    opened.wait(60)
    with wb.simulate():
        may_end.set()
        thread.join()
        assert doubled(torch.ones(200)).sum() == 400
    assert state() == before


def test_triton_is_imported_only_by_the_user_who_may_do_so_inside_the_block():
    code = """
import sys, workbench as wb
with wb.simulate("sm_80"):
    assert "triton" not in sys.modules and "torch" not in sys.modules
    import triton.language, triton
    assert triton.runtime.driver.active.get_current_target().arch == 80
assert triton.runtime.driver._active is None and "workbench" not in type(triton.__loader__).__module__
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_release_that_is_not_tested_is_named_when_it_breaks(monkeypatch):
    before = state()
    monkeypatch.setattr(triton, "__version__", "4.1.0")
    with wb.simulate():
        assert doubled(torch.ones(200)).sum() == 400
        monkeypatch.setattr(launcher.Launcher, "__call__", lambda self, grid: None)
        with pytest.raises(wb.runtime.ToolMissing, match=r"Triton 4\.1\.0.*tested with.*3\.6"):
            doubled(torch.ones(200))
    monkeypatch.setattr(driver.Driver, "__abstractmethods__", frozenset({"get_something_new"}))
    with pytest.raises(wb.runtime.ToolMissing, match=r"(?s)4\.1\.0.*get_something_new"), wb.simulate():
        pass
    assert state() == before


def test_what_the_simulator_cannot_stand_for_is_refused():
    with wb.simulate():
        with pytest.raises(wb.LaunchError, match="no GPU to time"):
            triton.testing.do_bench(lambda: None)
        with pytest.raises(wb.LaunchError, match="TRITON_INTERPRET"):
            InterpretedFunction(scale.fn)[1,](torch.ones(1), torch.ones(1), 2.0, 1, 128)
    with pytest.raises(ValueError, match="written like 'sm_80'"), wb.simulate("H100"):
        pass


def test_registers_are_the_cubins_and_an_empty_grid_runs_nothing(tmp_path):
    with wb.simulate() as runs:
        compiled = scale[0,](torch.ones(200), torch.ones(200), 2.0, 200, 128)
    (tmp_path / "k.ptx").write_text(compiled.asm["ptx"])
    command = [triton.knobs.nvidia.ptxas.path, "-v", "-lineinfo", "-arch=sm_90a", "k.ptx"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert f"Used {compiled.n_regs} registers" in log and not runs


def test_a_backward_pass():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return doubled(x)

        @staticmethod
        def backward(context, gradient):
            return doubled(gradient)

    x = torch.ones(200, requires_grad=True)
    with wb.simulate() as runs:
        Square.apply(x).backward(torch.arange(200.0))
        doubled(x)  # As on a GPU, a kernel may read a tensor that needs a gradient.
    assert torch.equal(x.grad, 2 * torch.arange(200.0)) and len(runs) == 3


@triton.jit
def gather(out, tensors, numbers, nothing, flag):
    tl.static_assert(nothing is None)
    for i in tl.static_range(len(tensors)):
        tl.store(out + i, tl.load(tensors[i] + 1).to(tl.float32).to(tl.float64))
    for i in tl.static_range(len(numbers)):
        tl.store(out + len(tensors) + i, tl.cast(numbers[i], tl.float64) * tl.where(flag, 1, 0))


def test_every_kind_of_argument():
    row = torch.arange(8.0)
    kinds = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.bool, torch.float64
    views = row[3:], row.view(2, 4).T[1], triton.reinterpret(row.half().view(torch.int16), tl.float16)
    numbers, out = (1, -5, 2**40, 2**63, 0.25), torch.zeros(14, dtype=torch.float64)
    with wb.simulate():
        gather[1,](out, (*(row.to(kind) for kind in kinds), *views), numbers, None, True)
    assert out.tolist() == [1] * 6 + [4, 2, 1, *numbers]


@triton.jit
def follow(table, address, out):
    inner = tl.load(table).to(tl.pointer_type(tl.int64))
    first = tl.load(tl.load(inner).to(tl.pointer_type(tl.float32)))
    tl.store(out, first + tl.load(address.to(tl.pointer_type(tl.float32))) + tl.load(table + 1))


def test_addresses_in_tables_and_numbers_are_followed_and_put_back():
    x, out = torch.arange(10.0), torch.zeros(1)
    inner = torch.tensor([x[3:].data_ptr()])
    table = torch.tensor([inner.data_ptr(), 100])
    with wb.simulate():
        follow[1,](table, x.data_ptr() + 4 * 5, out)
        assert out.item() == 108 and (table[0], inner[0]) == (inner.data_ptr(), x.data_ptr() + 12)
        with pytest.raises(wb.KernelFault, match=r"out-of-bounds.*is in no array(?s:.*)still alive"):
            follow[1,](table, 1 << 47 | 4, out)


def test_sizes_and_the_simulators_addresses_start_no_search_for_tensors(monkeypatch):
    monkeypatch.setattr(pointers, "_Tensors", pytest.fail)
    table = torch.tensor([-1, 0, 1 << 20, 1 << 35, wb.address(torch.zeros(1))]).numpy()
    with pointers.translated([table, table[2]]) as (same, size):
        assert same is table and size == 1 << 20


@triton.jit
def copy_box(source, out, row):
    at = tl.arange(0, 8)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + at, source.load([row, 0]))


def test_a_descriptor_has_its_own_shape_and_padding_but_no_right_to_more_than_its_tensor():
    x, out = torch.arange(12 * 48.0), torch.zeros(8, 64)
    with wb.simulate():
        copy_box[1,](TensorDescriptor(x, [12, 48], [48, 1], [8, 64], padding="nan"), out, 8)
        assert torch.equal(out[:4, :48], x.view(12, 48)[8:]) and out[4:].isnan().all() and out[:, 48:].isnan().all()
        too_tall = TensorDescriptor(x, [100, 48], [48, 1], [8, 64], padding="nan")
        copy_box[1,](too_tall, out, 2)
        assert torch.equal(out[:, :48], x.view(12, 48)[2:10])
        with pytest.raises(wb.KernelFault, match="out-of-bounds"):
            copy_box[1,](too_tall, out, 8)


def tuned(*blocks, **options):
    @triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=["n"], cache_results=True, **options)
    @triton.heuristics({"EVEN": lambda args: args["n"] % 64 == 0})
    @triton.jit
    def add_one(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        tl.static_assert(BLOCK > 16)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = None if EVEN else at < n
        tl.store(x + at, tl.load(x + at, inside) + 1, inside)

    return add_one


def test_autotune_tries_each_configuration_once_and_keeps_its_winner_from_the_gpu(monkeypatch):
    kernel, x = tuned(16, 32, 64, restore_value=["x"]), torch.zeros(192)
    monkeypatch.setattr(Autotuner, "check_disk_cache", lambda *_: pytest.fail("No time of ours may reach the disk."))
    for _ in range(2):
        with wb.simulate() as runs:
            for _ in range(2):
                kernel[lambda meta: (192 // meta["BLOCK"],)](x, 192)
        assert len(runs) == 2 + 2
    assert (x == 4).all() and kernel.best_config.kwargs == {"BLOCK": 32}
    assert not kernel.cache and kernel.cache_results and "do_bench" not in vars(kernel)


def test_a_fault_in_a_configuration_that_would_not_win_is_found_and_named():
    with pytest.raises(wb.KernelFault, match=r"(?s)out-of-bounds.*configuration BLOCK=128, num_warps=4"), wb.simulate():
        tuned(32, 128)[lambda meta: (triton.cdiv(192, meta["BLOCK"]),)](torch.zeros(192), 192)


def test_what_the_tutorials_compare_and_profile_with_stands_in_only_where_cuda_is_the_host(capsys):
    from triton._C.libtriton import nvidia

    real, a, c = nvidia.cublas.CublasLt, torch.arange(8.0).view(2, 4).half(), torch.full((2, 2), torch.nan).half()
    with wb.simulate(cuda=True):
        import triton.profiler as proton
        import triton.profiler.viewer as viewer

        proton.start("products", hook="triton")
        with proton.scope("cuBLAS", {"bytes": 1}):
            nvidia.cublas.CublasLt(None).matmul(a, a, c)
        proton.finalize()
        viewer.print_tree(*viewer.parse(["time/ms"], "products.hatchet"))
    assert c.tolist() == [[14, 38], [38, 126]] and "recorded nothing" in capsys.readouterr().out
    assert nvidia.cublas.CublasLt is real and proton.start.__module__.startswith("triton.")
    assert viewer.__name__ not in sys.modules


def test_predicted_times_pick_the_winner():
    kernel, x = tuned(32, 1024, restore_value=["x"]), torch.zeros(1 << 18)

    def add_one():
        kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, len(x))

    with wb.simulate(tune_by=wb.profiling.predict, checks=False) as runs:
        add_one()
    assert kernel.best_config.kwargs == {"BLOCK": 1024} and len(runs) == 1 and (x == 1).all()
    assert len(wb.profiling.predict(add_one).launches) == 1 and kernel.best_config.kwargs == {"BLOCK": 1024}


@pytest.mark.gpu
def test_beside_a_gpu():
    kernel, x, on_gpu = tuned(32, 64, restore_value=["x"]), torch.zeros(192), torch.zeros(192, device="cuda")
    kernel.cache_results, grid = False, lambda meta: (192 // meta["BLOCK"],)
    with wb.simulate() as runs:
        compiled = kernel[grid](x, 192)
        with pytest.raises(wb.LaunchError, match="on GPU 0"):
            kernel[grid](on_gpu, 192)
    assert len(runs) == 3 and (x == 1).all() and not kernel.cache
    kernel[grid](on_gpu, 192)
    assert (on_gpu == 1).all() and all(times[0] > 0 for times in kernel.configs_timings.values())
    with wb.simulate() as runs:
        kernel[grid](x, 192)
    assert len(runs) == 3 and (x == 2).all()
    if torch.cuda.get_device_capability() == (9, 0):
        compiled[6, 1, 1](on_gpu, 192, 32, True)
        assert (on_gpu == 2).all() and compiled.n_regs > 0
