"""Fuzzes every reader of users' text and files under a cap on CPU time and memory.

The damage is of the kinds that make a reader slow or greedy: a piece repeated, and a number made huge.
"""

import contextlib
import gzip
import json
import os
import random
import re
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.layout.test_parsing import PRINTED, SPELLINGS
from tests.profiling import test_counters as counters
from tests.profiling.test_kernel_reports import TEXT
from tests.profiling.test_traces import export
from tests.sim.ptx.test_ptx import HEADER, module
from workbench import cli, layout, profiling, recordings, sim
from workbench.course import upgrade
from workbench.frontends.programs import options
from workbench.runtime.compile import declarations, sources, whole_files
from workbench.viz.layouts import display

pytestmark = pytest.mark.filterwarnings("ignore")

SECONDS, BYTES = 5, 1 << 30
LENGTH = 90_000  # At this length a quadratic reader is far past the cap, and a linear one far below it.
HUGE = ["0", "-1", "65537", "999999999", str(2**31), str(2**63 - 1), "9" * 30, "9" * 5000, "1e999"]


class TooSlow(BaseException):
    pass


@contextlib.contextmanager
def capped():
    def stop(*_):
        raise TooSlow

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, stop)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (in_use + BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def damaged(text, rng):
    parts = re.findall(r"\d+|[^\W\d]+|.", text, re.DOTALL)
    numbers = [at for at, part in enumerate(parts) if part.isdecimal()]
    if numbers and rng.random() < 0.4:
        for at in rng.choices(numbers, k=rng.randint(1, 3)):
            parts[at] = rng.choice(HUGE)
        return "".join(parts)
    at = rng.randrange(len(parts))
    piece = "".join(parts[at : at + rng.choice([1, 1, 1, 2, 2, 3, 4, 6, 12])])
    if rng.random() < 0.2:
        piece = rng.choice([" ", "\n", "\t", " \n", "(", '"', "/*", ","])
    rest = "".join(parts[at:]) if rng.random() < 0.6 else rng.choice(["", "\n", "?"])
    return "".join(parts[:at]) + piece * (rng.choice([LENGTH, LENGTH, 900]) // len(piece)) + rest


def read_layout(text, _):
    with contextlib.suppress(layout.LayoutError):
        value = display.read(text)
        repr(value)
        if hasattr(value, "_repr_mimebundle_"):
            value._repr_mimebundle_()


def read_ptx(text, _):
    with contextlib.suppress(wb.CompileError, sim.PTXError, sim.KernelFault, sim.ArgumentError, wb.LaunchError):
        wb.Kernel.from_ptx(text, "k")(2, 32, (np.zeros(64, np.int32),), budget=2000)


def read_profile(text, folder):
    (folder / "file").write_bytes(text.encode("latin-1"))
    with contextlib.suppress(profiling.ProfileError):
        repr(profiling.load(folder / "file"))


def layouts(_):
    calls = [f"{name}((4,6):(6,1), (2,3):(3,1))" for name in ("composition", "zipped_divide", "blocked_product")]
    calls += ["complement((2,3):(1,8), 48)", "right_inverse((4,6):(6,1))", "left_inverse((4,6):(7,1))"]
    atoms = ["SM80_16x8x16_F32F16F16F32_TN", "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16", "ldmatrix.x4.trans"]
    return [*PRINTED, *SPELLINGS, *calls * 4, *atoms * 3]


def modules(_):
    source = """
__device__ int table[4] = {1, 2, 3, 4};
__device__ __noinline__ int pick(int* from, int i) { return from[i % 4] + table[i % 4]; }
__device__ int other(int x) { return __shfl_xor_sync(~0u, x, 1); }
extern "C" __global__ __launch_bounds__(32) void k(int* x) {
  __shared__ int held[32];
  int own[4] = {5, 6, 7, x[0]};
  held[threadIdx.x] = other(pick(own, threadIdx.x));
  __syncthreads();
  if (held[31 - threadIdx.x] < 0) printf("%d", held[0]);
}"""
    text = wb.Kernel(source, "k").ptx
    return [text, re.sub(r"(?m)^\s*(\.loc|//).*\n|\.section[^}]*\}", "", text)]


def profiles(folder):
    database = export(folder / "a.sqlite", [(1, 1, 0, 100, "outer")], [(1, 1, 10, 20, 5)], [(1, 210, 220, 5)])
    profiling.load(database).to_perfetto(folder / "a.json")
    saved = [recordings.path(name) for name in ("gemm", "trace", "roofline", "perf_samples")]
    texts = [counters.SEPARATED, counters.ALIGNED, counters.JSON, counters.INTERVALS, counters.SCRIPT, "main;a;b 3\n"]
    stack = '"thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"'
    ranged = counters.details().replace('"Section Name"', stack)
    ranged = ranged.replace('"Section"', '"7 ""<default domain>:step:none:none:none:none:none:none"""')
    raw = '"ID","Kernel Name","gpu__time_duration.sum"\n"","","us"\n"0","void a::k<int, b<2>>(T1 *)","1.5"\n'
    texts += [counters.details(), ranged, raw, TEXT.format("k(int)", "14.50") * 2]
    profiling.Sweep(lambda tile: tile * 2.0, {"tile": [1, 2]}).run().save(folder / "sweep.json")
    files = [folder / "a.json", folder / "sweep.json", *saved]
    return [*texts * 2, *(path.read_bytes().decode("latin-1") for path in files)]


def triton_layouts(_):
    mma = "#mma = #ttg.nvidia_mma<{versionMajor = 3, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]}>\n"
    return [
        "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>",
        mma + "tensor<64x64xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 2}>>",
        "#ttg.padded_shared<[32:+4] {order = [1, 0], shape = [4, 32]}>",
        "tensor<8x4xf32, #ttg.linear<{register = [], lane = [[0, 1], [0, 2], [1, 0], [2, 0], [4, 0]]}>>",
        "gl.SliceLayout(dim=1, parent=gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8]))",
        "gl.SwizzledSharedLayout(8, 1, 8, [1, 0],  # a comment\n cga_layout=[[0, 1]])",
        "gl.NVMMASharedLayout(128, 16, 2)",
    ]


def read_triton_layout(text, _):
    with contextlib.suppress(layout.LayoutError):
        repr(layout.from_triton(text))


def commands(_):
    return ["-O3 -arch=sm_90a -gencode arch=compute_80,code=sm_80 -lcublas,m -o main -D TILE=32 -Xcompiler -O2"]


def read_command(text, _):
    with contextlib.suppress(wb.CompileError):
        options.read(text.split()).has("-G")


def notebooks(_):
    cell = {"cell_type": "code", "execution_count": 1, "source": ["from workbench.profiling import races\n", "races"]}
    return [json.dumps({"cells": [cell], "nbformat": 4})]


def read_notebook(text, folder):
    (folder / "a.ipynb").write_text(text)
    with contextlib.suppress(ValueError):
        if backup := upgrade.upgrade(folder / "a.ipynb"):
            assert backup.read_text() == text
            backup.unlink()


READERS = {
    "layout": (layouts, read_layout),
    "triton": (triton_layouts, read_triton_layout),
    "ptx": (modules, read_ptx),
    "profile": (profiles, read_profile),
    "nvcc": (commands, read_command),
    "notebook": (notebooks, read_notebook),
}


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 3000), marks=pytest.mark.long)], ids=len)
@pytest.mark.parametrize("reader", READERS)
def test_damaged_text_is_read_or_refused_within_the_caps(tmp_path, reader, seeds):
    make, read = READERS[reader]
    samples = make(tmp_path)
    for seed in seeds[:1000] if reader == "layout" else seeds:  # A layout's text has far more tokens.
        rng = random.Random(seed)
        text = damaged(rng.choice(samples), rng)
        try:
            with capped():
                read(text, tmp_path)
        except (Exception, TooSlow) as error:
            raise AssertionError(f"seed {seed}") from error


def from_ptx(text):
    wb.Kernel.from_ptx(text, "k")(1, 1, (np.zeros(1, np.int32),))


@pytest.mark.parametrize(
    ("read", "text", "reason"),
    [
        (layout.parse, "9" * LENGTH + "x", "too large"),
        (layout.parse, "8" * (100_000 + 1), "at most 100,000"),
        (from_ptx, "\n" * LENGTH, "not PTX"),
        (from_ptx, HEADER + ".global .b8 a" + "[999999999999]" * 60_000 + ";", "more than 64 dimensions"),
        (from_ptx, module(".local .b8 a[300000], b[300000];"), "600,000 bytes of local memory"),
        (from_ptx, module(".global .b8 a[1000000000], b[1000000000];"), "variables take more than"),
        (from_ptx, module("".join(f"l{i}: @%p bra l{i // 2};" for i in range(5000))), "Loops nest"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_is_past_a_limit_is_refused_at_once(read, text, reason):
    with capped(), pytest.raises((layout.LayoutError, sim.PTXError, wb.CompileError), match=reason):
        read(text)


def test_local_memory_is_held_for_few_threads_at_a_time():
    kernel = wb.Kernel.from_ptx(module(".local .b8 a[100000]; st.local.b32 [a], 7; ld.local.b32 x, [a];"), "k")
    out = np.zeros(1, np.int32)
    with capped():
        kernel(96, 128, (out,))
    assert out == 7


@pytest.mark.parametrize(
    "text",
    [
        counters.details() + " " * LENGTH + "x\n",
        counters.details().replace('"Rule Name"', "," * 50_000) + "0,7,k,S,M,%,1\n" * 5000,
    ],
    ids=["a long blank", "a wide header"],
)
def test_an_odd_table_of_ncu_is_read_within_the_caps(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with capped():
        assert profiling.load(tmp_path / "a.csv").total("Duration") == 1_234_560


@pytest.mark.parametrize(
    "tail", [*"\n(}\"'_", "x ", "/* ", "x() ", "{} ", 'R"(', "struct x ", "namespace x {", "a::", "#define "]
)
def test_cuda_source_is_split_within_the_caps(tail):
    source = f"__global__ {'a' * LENGTH} k() {{}}" + tail * LENGTH
    with capped():
        assert [kernel.name for kernel in declarations.declared_kernels(source)] == ["k"]
        part, _ = whole_files.device_part(sources.gather(source, "k.cu", ()), "k", {})
    assert " k() {}" in part.linked["k.cu"]


@pytest.mark.parametrize(
    "text", ["(1000000000,1000000000):(1,1)", "Sw<3,3,3> o (1000000000,1000000000):(1000000000,1)"]
)
def test_a_huge_layout_is_never_expanded_to_be_shown(text, capsys):
    with capped():
        assert "1000000000" in layout.parse(text)._repr_mimebundle_()["text/plain"]
        assert cli.main(["layout", text]) == 0


@pytest.mark.parametrize("rounds", [30, pytest.param(1000, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", ["sqlite", "gzip"])
def test_damaged_binary_files_are_read_or_refused_within_the_caps(tmp_path, kind, rounds):
    database = export(tmp_path / "a.sqlite", [(1, 1, 0, 100, "outer")], [(1, 1, 10, 20, 5)], [(1, 210, 220, 5)])
    whole = database.read_bytes() if kind == "sqlite" else gzip.compress(counters.details().encode(), mtime=0)
    used, rng = np.flatnonzero(np.frombuffer(whole, np.uint8)).tolist(), random.Random(rounds)
    for _ in range(rounds):
        data = bytearray(whole)
        for at in rng.choices(used, k=rng.randint(1, 3)):
            data[at] = rng.choice([0, 255, rng.randrange(256)])
        with capped():
            read_profile(data.decode("latin-1"), tmp_path)
