import functools
import inspect
import math

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
import torch
from cutlass.base_dsl.compiler import Compiler
from cutlass.cute.runtime import from_dlpack, make_fake_compact_tensor, make_ptr

import workbench as wb
from tests.frontends.cute import kernels
from workbench import layout, viz
from workbench.frontends import cubins
from workbench.frontends.cute import cures


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_DSL_CACHE_DIR", str(tmp_path))


def line_of(comment):
    return next(n for n, text in enumerate(inspect.getsource(kernels).splitlines(), 1) if text.endswith(comment))


def test_a_compiled_function_runs_again_on_other_arrays_and_leaves_the_dsl_as_it_was():
    before = Compiler.jit
    x, y = torch.arange(64.0), np.arange(64, dtype=np.float32)
    with wb.simulate() as runs:
        compiled = cute.compile(kernels.reverse, made_inside := from_dlpack(x), 2.0)
        compiled(made_inside, 2.0)
        compiled(from_dlpack(y, assumed_align=256), 3.0)
        with pytest.raises(wb.KernelFault, match="out-of-bounds") as raised:
            compiled(from_dlpack(torch.zeros(60)), 1.0)
        assert math.isnan(
            cutlass.testing.benchmark(compiled, kernel_arguments=cutlass.testing.JitArguments(made_inside, 1))
        )
    assert np.array_equal(x, 2 * np.arange(64)) and np.array_equal(y, 3 * np.arange(64)[::-1])
    assert [run.name for run in runs] == ["reverse_kernel"] * 3 and raised.value.line == line_of("the write")
    assert Compiler.jit is before
    outside = from_dlpack(x)
    with wb.simulate(), pytest.raises(wb.LaunchError, match="made outside"):
        compiled(outside, 1.0)


def test_a_fault_of_a_direct_call_has_python_lines_and_the_dsls_words_even_inside_a_tuner():
    def configured(synchronised):
        return lambda: kernels.reverse(from_dlpack(np.zeros(64, np.float32)), 1.0, synchronised)

    with wb.simulate("sm_80"), pytest.raises(wb.KernelFault) as raised:
        cutlass.testing.tune(configured, {"synchronised": [False]})
    fault = raised.value
    assert (fault.kind, fault.line, fault.other.location.line) == ("race", line_of("the read"), line_of("the write"))
    assert "`cute.arch.sync_threads()`" in fault.cure and "held[63 - thread]" in str(fault)
    assert fault.report.target == "sm_80"


def test_every_call_that_a_cure_names_exists():
    assert all(callable(functools.reduce(getattr, name.split("."), cute)) for name in cures.CALLS.values())


def test_a_gemm_on_tensor_cores_is_exact():
    a, b = (torch.randint(-4, 5, (rows, 32)).half() for rows in (64, 48))
    with wb.simulate("sm_80") as runs:
        kernels.gemm(from_dlpack(a), from_dlpack(b), from_dlpack(c := torch.zeros(64, 48)))
    assert torch.equal(c, a.float() @ b.float().T) and "cute.gemm" in repr(viz.annotate(runs[0]))


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [
        (torch.bfloat16, 3),
        (torch.float32, 1),
        *(pytest.param(dtype, i % 4, marks=pytest.mark.long) for i, dtype in enumerate(
            [torch.uint8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float64, torch.int8]
        )),
    ],
)  # fmt: skip
def test_the_dsls_own_tensor_maps_are_read_with_their_type_strides_and_swizzle(dtype, bits):
    a, padded = torch.randint(1, 100, (12, 128)).to(dtype), torch.zeros(13, 160, dtype=dtype)
    b, first = padded[:12, :128], torch.zeros(8, dtype=dtype)
    with wb.simulate():
        kernels.copy_by_tma(*(from_dlpack(x, assumed_align=16) for x in (a, b, first)), bits)
    assert torch.equal(a, b) and torch.equal(first, a[:8, 0]) and padded.count_nonzero() == a.numel()


def test_a_map_from_the_driver_and_a_bare_pointer_reach_their_tensors():
    x, y = torch.zeros(8, 16), torch.arange(70.0)
    with wb.simulate():
        kernels.fill_box(from_dlpack(x))
        kernels.reverse_at(make_ptr(cutlass.Float32, y.data_ptr(), cutlass.AddressSpace.gmem))
    assert torch.equal(x[1:5, 4:12], torch.arange(32.0).view(4, 8)) and x.sum() == 496
    assert y.tolist() == [0, 1, 2, 3, *range(67, 3, -1), 68, 69]


def test_a_function_for_tvm_ffi_takes_plain_tensors_and_still_checks_them():
    x = torch.arange(64.0)
    with wb.simulate():
        fake = make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
        compiled = cute.compile(kernels.reverse, fake, 1.0, options="--enable-tvm-ffi")
        compiled(x, 2.0)
        with pytest.raises(wb.KernelFault, match="out-of-bounds"):
            compiled(torch.zeros(8), 1.0)
        with pytest.raises(ValueError, match="dtype"):
            compiled(x.half(), 1.0)
    assert torch.equal(x, 2 * torch.arange(64.0).flip(0))


def test_a_cubins_registers_and_stack_are_those_that_the_assembler_reported():
    source = """__global__ void small(float* x) { x[0] = 1; }
    __global__ void large(float* x, int i) {
        float a[40]; for (int j = 0; j < 40; ++j) a[j * i % 40] = x[j]; x[0] = a[i];
    }"""
    for name in ("small", "large"):
        binary = wb.Kernel(source, name, "sm_90a").binary
        found, reported = cubins.resources(binary.cubin, binary.entry), binary.resources
        assert (found.registers, found.stack_bytes) == (reported.registers, reported.stack_bytes)
    assert found.stack_bytes == 160


def test_layouts_are_taken_as_objects_while_they_live_and_as_prints():
    kept = {}

    @cute.jit(preprocess=False)
    def look(x):
        kept["object"] = nested = cute.make_layout((4, (2, 3)), stride=(6, (3, 1)))
        swizzled = cute.make_composed_layout(cute.make_swizzle(3, 4, 3), 0, cute.make_layout((8, 64), stride=(64, 1)))
        mma = cute.make_tiled_mma(cute.nvgpu.warp.MmaF16BF16Op(cutlass.Float16, cutlass.Float32, (16, 8, 16)))
        assert [layout.as_layout(nested)(i) for i in range(24)] == [nested(i) for i in range(24)]
        assert layout.zipped_divide(x, (2, 4)).layout == layout.as_layout(cute.zipped_divide(x, (2, 4)).layout)
        assert layout.as_tile(swizzled, "f16")(1, 0) == 72
        assert viz.show(nested) and viz.show(mma) and not viz.explore_layout(swizzled, element="f16").error
        kept["print"] = str(mma)

    with wb.simulate():
        look(tensor := from_dlpack(np.zeros((4, 8), np.float16)))
    assert layout.as_layout(tensor).shape == (4, 8) and not viz.explore_layout(kept["print"]).error
    fragments = layout.labelled_layouts(kept["print"])["TV Layout C"]
    assert layout.parse(fragments) == layout.atom("SM80_16x8x16_F32F16F16F32_TN").tv("C")
    with pytest.raises(layout.LayoutError, match="several layouts"):
        layout.parse(kept["print"])
    with pytest.raises(layout.LayoutError, match="inside the function"):
        viz.show(kept["object"])
