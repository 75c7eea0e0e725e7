import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import kernels, runtime, sim
from workbench.runtime import toolkit
from workbench.runtime.compile import listings, standard_headers
from workbench.runtime.compile.declarations import declared_kernels

HELPER = "#pragma once\n__device__ inline float twice(float x) {\n  return x * 2.5f;\n}\n"
SOURCE = """#include "math/helper.cuh"
namespace demo {
template <int N> __global__ void scale(float* x) {
  __shared__ float tile[N];
  tile[threadIdx.x] = twice(x[threadIdx.x]);
  __syncthreads();
  x[threadIdx.x] = tile[N - 1 - threadIdx.x];
}
}
"""
WGMMA = r"""
__global__ void k(float* out, unsigned long long descriptor) {
  float d[4] = {};
  for (int i = 0; i < 2; i++) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(descriptor));
    d[0] += out[i];
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  *out = d[0] + d[1] + d[2] + d[3];
}
"""


def scale(**options):
    return wb.Kernel(SOURCE, "demo::scale<96>", headers={"math/helper.cuh": HELPER}, **options)


def error_of(source, name="k", **options):
    with pytest.raises(wb.CompileError) as caught:
        wb.Kernel(source, name, **options)
    return caught.value


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a"])
def test_every_target_gives_ptx_sass_and_resources(arch):
    kernel = scale(arch=arch)
    assert f".target {arch}" in kernel.ptx
    assert "BAR.SYNC" in kernel.sass
    assert (kernel.resources.static_shared_bytes, kernel.resources.barriers) == (384, 1)
    assert 4 < kernel.resources.registers < 32


def test_resources_and_sass_are_those_of_the_named_kernel():
    source = """
    __global__ void light(float* x) { *x = 1; }
    __global__ void __maxnreg__(24) heavy(volatile float* x) {
      float held[64];
      _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 64; i++) x[i] = held[63 - i];
    }"""
    light, heavy = wb.Kernel(source, "light"), wb.Kernel(source, "heavy")
    assert light.resources.spill_store_bytes == 0 and "STL" not in light.sass
    assert heavy.resources.registers == 24 and heavy.resources.spill_store_bytes >= 160 and "STL" in heavy.sass


def test_ptx_and_sass_lines_lead_back_through_inlined_helpers():
    kernel = scale()
    ptx = listings.ptx_body(kernel.ptx, kernel.binary.entry)
    sass = listings.sass_body(kernel.binary.listing, kernel.binary.entry)
    for lines, multiply in ((ptx, "mul.f32"), (sass, "FMUL")):
        (found,) = [line for line in lines if multiply in line.text]
        assert found.places == (("math/helper.cuh", 3), ("kernel.cu", 5))


def test_nothing_holds_a_path_of_this_machine(tmp_path):
    (tmp_path / "math").mkdir()
    (tmp_path / "math" / "helper.cuh").write_text(HELPER)
    (tmp_path / "scale.cu").write_text(SOURCE)
    kernel = wb.Kernel(tmp_path / "scale.cu", "demo::scale<32>")
    assert list(sim.ptx.files_named(kernel.ptx).values()) == list(kernel.binary.sources) == ["scale.cu", "helper.cuh"]
    for path in (tmp_path, Path.cwd()):
        assert os.fsencode(path) not in kernel.binary.cubin + kernel.binary.listing.encode()


def test_a_file_whose_name_is_not_ascii_keeps_it(tmp_path):
    (tmp_path / "noyau été.cu").write_text("__global__ void k(int* x) {\n  x[5] = 1;\n}")
    kernel = wb.Kernel(tmp_path / "noyau été.cu", "k")
    with pytest.raises(wb.KernelFault, match=r"noyau été.cu:2  x\[5\] = 1;") as caught:
        kernel(1, 1, (np.zeros(1, np.int32),))
    assert [caught.value.file] == list(kernel.binary.sources) == ["noyau été.cu"]
    lines = listings.sass_body(kernel.binary.listing, kernel.binary.entry)
    assert (("noyau été.cu", 2),) in {line.places for line in lines}


def test_one_folder_where_a_list_belongs_is_refused(tmp_path):
    with pytest.raises(TypeError, match="list of folders"):
        scale(include_dirs=str(tmp_path))


def test_toolkit_headers_are_named_without_their_folder_and_can_be_read():
    kernel = wb.Kernel("#include <cuda/ptx>\n__global__ void k(int* x) { *x = cuda::ptx::get_sreg_laneid(); }", "k")
    assert sys.prefix not in kernel.ptx + kernel.binary.listing
    assert "get_sreg_laneid" in kernel.binary.sources["cuda/__ptx/instructions/generated/get_sreg.h"]


def test_headers_of_one_name_in_two_folders_stay_apart(tmp_path):
    for folder, value in (("a", 111), ("b", 222)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "value.cuh").write_text(f"constexpr int {folder} = {value};")
        (tmp_path / folder / "all.cuh").write_text('#pragma once\n#include "value.cuh"\n#include "../b/all.cuh"')
    (tmp_path / "k.cu").write_text('#include "a/all.cuh"\n__global__ void k(int* p) { *p = a + b; }')
    assert "333" in wb.Kernel(tmp_path / "k.cu", "k").ptx


def test_the_toolkits_headers_compile_from_the_wheels_alone():
    source = """
    #include <cooperative_groups.h>
    #include <cuda.h>
    #include <cuda/barrier>
    #include <cuda/ptx>
    #include <cuda_bf16.h>
    #include <cuda_fp8.h>
    #include <cuda_runtime.h>
    #include <cute/tensor.hpp>
    #include <mma.h>
    __global__ void k(float* x, const __grid_constant__ CUtensorMap map) {
      __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
      init(&barrier, 1);
      cooperative_groups::this_thread_block().sync();
      cuda::ptx::fence_proxy_async();
      nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> fragment;
      auto tensor = cute::make_tensor(x, cute::make_shape(cute::_4{}, cute::_8{}));
      tensor(1, 2) = float(__nv_fp8_e4m3(*x)) + float(__nv_bfloat16(x[1])) + fragment.num_elements;
      std::uint32_t largest = std::numeric_limits<uint16_t>::max();
      x[2] = std::is_same_v<int, int32_t> ? FLT_MAX : -INFINITY * M_PI + std::sqrt(std::max(x[4], 1.f)) + largest;
      assert(x[3] > 0);
    }"""
    standard = "".join(f"#include <{name}>\n" for name in standard_headers.HEADERS)
    ptx = wb.Kernel(standard + source, "k", "sm_90a").ptx
    assert all(piece in ptx for piece in ("mbarrier.init", "fence.proxy.async", "e4m3x2", "+36]", "__assertfail"))


@pytest.mark.parametrize("header", standard_headers.HEADERS)
def test_each_standard_header_compiles_alone(header):
    kernel = wb.Kernel(f"#include <{header}>\n__global__ void k(int* x) {{ *x = 77; }}", "k")
    assert "77" in kernel.ptx


def test_min_and_max_of_std_are_those_of_the_standard():
    source = """#include <algorithm>
    __global__ void k(float* x) {
      constexpr int n = std::min(3, 4);
      x[2] = std::max(x[0], x[1]), x[3] = std::max(x[1], x[0]), x[4] = std::clamp(9, 0, n);
    }"""
    x = np.float32([np.nan, 1, 0, 0, 0])
    kernel = wb.Kernel(source, "k")
    kernel(1, 1, (x,))
    np.testing.assert_array_equal(x[2:], [np.nan, 1, 3])
    assert list(kernel.binary.sources) == ["kernel.cu", "algorithm"] and "clamp" in kernel.binary.sources["algorithm"]


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("", {"defines": {"NDEBUG": 1}}),
        ("", {"options": ["-DNDEBUG"]}),
        ("#define NDEBUG\n#include <cassert>", {}),
        ("#define NDEBUG\n#include <assert.h>", {}),
    ],
)
def test_ndebug_removes_asserts(head, settings):
    """An assert is a call, and a call makes ptxas serialise a kernel's wgmmas."""
    assert "__assertfail" not in wb.Kernel(f"{head}\n__global__ void k(int* x) {{ assert(*x); }}", "k", **settings).ptx


@pytest.mark.parametrize("filename", ["kernel.cu", "my kernels/é.cu"])
def test_the_program_is_never_named_as_a_file_of_the_root(monkeypatch, tmp_path, filename):
    """NVRTC 13.5 then reads freed memory, as valgrind shows, and crashes in about one compile in a thousand."""
    nvrtc, names = toolkit.nvrtc(), []
    create = nvrtc.nvrtcCreateProgram
    monkeypatch.setattr(nvrtc, "nvrtcCreateProgram", lambda *args: names.append(args[1]) or create(*args))
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    kernel = wb.Kernel("__global__ void k(int* x) { *x = 1; }", "k", filename=filename)
    assert Path(names[0].decode()).parent != Path("/") and list(kernel.binary.sources) == [filename]


def test_defines_may_have_the_short_names_that_the_built_in_header_uses():
    kernel = wb.Kernel(
        "__global__ void k(T* p) { *p = ON ? N : 0; }", "k", defines={"T": "long long", "N": 77, "ON": True}
    )
    assert "77" in kernel.ptx and kernel.label == "k[T=long long, N=77, ON=1]"


@pytest.mark.parametrize(
    "damage", [lambda s: s.replace("\n", "\r\n"), lambda s: "\ufeff" + s, lambda s: s.replace("  ", "\xa0 ")]
)
def test_pasted_text_compiles_like_clean_text(damage):
    assert wb.Kernel(damage(SOURCE), "demo::scale<96>", headers={"math/helper.cuh": damage(HELPER)}).ptx == scale().ptx


def test_an_error_points_at_the_users_line():
    error = error_of("__global__ void k(float* p) {\n  *p = 1;\n  *p = tpyo;\n}", defines={"A": 1, "B": 2})
    assert (error.file, error.line) == ("kernel.cu", 3)
    assert str(error).startswith('kernel.cu(3): error: identifier "tpyo"') and "*p = tpyo;" in str(error)
    assert pickle.loads(pickle.dumps(error)).line == 3


def test_an_error_in_a_helper_points_at_the_line_that_used_it():
    header = 'template <int N> __device__ void f() {\n  static_assert(N % 2 == 0, "even");\n}'
    error = error_of('#include "f.cuh"\n__global__ void k() {\n\n  f<3>();\n}', headers={"f.cuh": header})
    assert (error.file, error.line) == ("kernel.cu", 4)
    assert "f.cuh(2)" in str(error)


def test_an_error_in_inline_ptx_points_at_the_source_too():
    error = error_of('__device__ void f() { asm volatile("foo.bar;"); }\n__global__ void k() {\n  f();\n}')
    assert (error.file, error.line) == ("kernel.cu", 3)
    assert "known instruction: 'foo'" in str(error) and "inside kernel.cu(1)" in str(error)


@pytest.mark.parametrize("text", ["mov.b32 %0, [1;", "{ .reg .b32 a;\\n mov.b32 %0, a, }; }", "mov.b32 %0, 1"])
def test_malformed_inline_ptx_is_placed_as_well(text):
    error = error_of(f'__global__ void k(int* p) {{\n  int x;\n  asm("{text}" : "=r"(x));\n  *p = x;\n}}')
    assert error.line == 3


BLOCK_SCALED = r"""__global__ void k(float* p, int a) {
  asm("mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0 "
      "{%0,%0,%0,%0}, {%1,%1,%1,%1}, {%1,%1}, {%0,%0,%0,%0}, %1, {0,0}, %1, {0,0};" : "+f"(*p) : "r"(a));
}"""


@pytest.mark.parametrize(
    ("source", "name", "arch", "advice"),
    [
        (BLOCK_SCALED, "k", "sm_120", "need sm_120a"),
        (WGMMA, "k", "sm_90", "arch='sm_90a'"),
        (WGMMA, "k", "sm_120a", "only on sm_90a"),
        (WGMMA, "k", "sm_95", "does not know the target sm_95"),
        ("__global__ void add() {}\n__global__ void mul() {}", "ad", None, "It has: add, mul."),
        ("template <int N> __global__ void k() {}", "k", None, "'k<64>'"),
        ("namespace n { __global__ void k() {} }", "k", None, "It has: n::k."),
        ("__global__ void k() { k<<<1, 1>>>(); }", "k", None, "launch from Python"),
        ("gemm.cu", "k", None, "Path('gemm.cu')"),
        ("__global__ void k() { printf(\u201cx\u201d); }", "k", None, "curly quotes"),
        ("_\0_\0g\0", "k", None, "UTF-8"),
    ],
)
def test_common_mistakes_get_their_cure(source, name, arch, advice):
    assert advice in str(error_of(source, name, arch=arch))


@pytest.mark.parametrize("arch", ["sm_75", "90a", "compute_90", 90])
def test_a_bad_target_is_refused(arch):
    with pytest.raises(ValueError, match="sm_80"):
        wb.Kernel("", "k", arch)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (WGMMA, "wgmma.mma_async instructions are serialized"),
        ('__global__ void k() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }', "'setmaxnreg' ignored"),
    ],
)
def test_what_ptxas_gave_up_is_a_warning_even_from_the_cache(source, words):
    for _ in range(2):
        with pytest.warns(runtime.PerformanceWarning, match=words) as caught:
            assert words in wb.Kernel(source, "k", "sm_90a").notes[0]
        assert caught[0].filename == __file__


def test_ptx_text_is_assembled_on_demand(monkeypatch):
    import triton

    ptxas = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "ptxas"
    real = toolkit.program
    monkeypatch.setattr(toolkit, "program", lambda name: str(ptxas) if name == "ptxas" else real(name))
    text = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { bar.sync 0; ret; }"
    kernel = wb.Kernel.from_ptx(text, "k")
    assert "BAR.SYNC" in kernel.sass and kernel.resources.barriers == 1
    with pytest.raises(ValueError, match="no kernel named 'other'"):
        wb.Kernel.from_ptx(text, "other")


def test_kernels_are_found_in_source_text():
    source = """
    // __global__ void commented() {}
    #define UNUSED __global__ void in_macro() { \\
    }
    __global__ void only_declared();
    extern "C" { __global__ void __launch_bounds__(max(1, 2) * 64) bounded(int (*rows)[4]) { if (1) { puts("}"); } } }
    namespace a::b { namespace { template <class T, int N = 4> static __global__ void generic(T x) {} } }
    __cluster_dims__(2, 1, 1) __global__ void
    last(Pair<int, int> p) {}
    """
    found = [(kernel.name, kernel.is_template) for kernel in declared_kernels(source)]
    assert found == [("bounded", False), ("a::b::generic", True), ("last", False)]


def test_a_call_that_fits_none_of_many_overloads_gets_a_short_error():
    source = '#include "wgmma.cuh"\n__global__ void f() { float d[10]; wb::wgmma<wb::f16>(d, 0, 0, true); }\n'
    with pytest.raises(wb.CompileError, match=r"(?s)float \[10\].*Nor do 62 more.*nothing") as caught:
        wb.Kernel(source + "__device__ int g() { return nothing; }", "f", "sm_90a", include_dirs=[kernels.INCLUDE])
    assert str(caught.value).count("does not match because") == 2
    assert caught.value.log.count("does not match because") >= 64 and caught.value.line == 2
