from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import sim
from workbench.frontends.programs import options
from workbench.frontends.programs.calls.memory import allocation_name


@pytest.mark.parametrize(
    ("line", "arch", "kept", "libraries"),
    [
        ("-O3 -o a.out --run -lineinfo", "sm_90a", "-O3", ""),
        ("-arch sm_86 -lcublas -lm -l cuda,z", "sm_86", "", "-lm -lz"),
        ("-arch=native -include a.cu -Xcompiler -c", "sm_90a", "-include a.cu -Xcompiler -c", ""),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -arch=sm_120a", "sm_90", "", ""),
        ("--generate-code arch=compute_80,code=[compute_80,sm_86] --arch sm_120a -cudart shared", "sm_120a", "", ""),
        ("-arch=sm_35 -DARCH=sm_90", "sm_80", "-DARCH=sm_90", ""),
    ],
)
def test_nvccs_command_line_is_read(line, arch, kept, libraries):
    command = options.read(line.split())
    assert (command.arch, command.options, command.libraries) == (arch, kept.split(), libraries.split())


@pytest.mark.parametrize(
    ("words", "phrase"), [(["-c"], "no program"), (["absent.cu"], "no file absent.cu"), (["-arch=h100"], "like sm_80")]
)
def test_a_command_that_cannot_run_is_refused(words, phrase):
    with pytest.raises(wb.CompileError, match=phrase):
        options.read(words)


def test_a_path_or_options_in_a_string_are_refused():
    with pytest.raises(ValueError, match=r"pass Path\('main.cu'\)"):
        wb.run_program("main.cu")
    with pytest.raises(TypeError, match="list of strings"):
        wb.run_program("int main() {}", options="-O3 -G")


def test_two_accesses_have_in_common_the_bytes_of_both():
    random = np.random.default_rng(0)
    for _ in range(200):
        first, second = random.random((2, 12)) < 0.5
        a, b, both = (sim.Touched.of_cells("reads", 64, 4, used, False) for used in (first, second, first & second))
        assert np.array_equal(a.common(b), (both.starts, both.ends))


def test_a_kernel_follows_a_mirror_in_steps_and_in_bursts():
    kernel = wb.Kernel("__global__ void k(int* x, int n) { for (int i = 1; i < n; ++i) x[i] += x[i - 1]; }", "k")
    x, mirrors, touched, pointer = np.ones(20_000, np.int32), sim.Mirrors(), [], 1 << 45
    mirrors.add(pointer, pointer + 2 * x.nbytes, wb.address(x) - pointer)
    kernel(1, 1, (pointer, x.size - 5), mirrors=mirrors, touched=touched)
    assert np.array_equal(x, [*range(1, x.size - 4), *[1] * 5])
    (written,) = (each for each in touched if each.verb == "writes")
    assert [*written.starts - wb.address(x), *written.ends - wb.address(x)] == [4, x.nbytes - 20]
    with pytest.raises(wb.KernelFault, match="byte 80,000 of"):
        kernel(1, 1, (pointer, x.size + 1), mirrors=mirrors)


def test_a_map_of_dense_4_bit_elements_counts_its_columns_in_elements():
    source = Path(__file__).with_name("examples").joinpath("runtime.cu").read_text()
    text = source[source.index("__global__ void load_box") : source.index("void print(")]
    kernel = wb.Kernel(f"#include <cstdint>\n#include <cuda.h>\n{text}", "load_box", "sm_120a")
    pairs, out = np.arange(192, dtype=np.uint8).reshape(3, 64), np.zeros(32, np.uint8)
    raw = sim.tensormaps.encode(wb.TensorMap(pairs, (1, 32)), wb.address(pairs), "b4")
    kernel(1, 1, (np.frombuffer(raw, "V128")[0], 32, 32, out.view(np.uint32)))
    assert np.array_equal(out, pairs[1, 16:48])


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("CHECK(cudaMallocManaged((void**)&p->x[i], n));", "p->x[i] (cudaMallocManaged at a.cu:1)"),
        ("cudaMalloc(&x, n); cudaMalloc(&y, 4);", "x or y (cudaMalloc at a.cu:1)"),
        ("thrust::device_vector<int> v(n);", "the memory (cudaMalloc at a.cu:1)"),
    ],
)
def test_an_allocation_never_gets_only_anothers_name(line, name):
    assert allocation_name(line, "cudaMalloc", "a.cu:1") == name
