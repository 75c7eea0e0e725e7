"""nsys, ncu and perf really run here, as functions, as magics and from the command line."""

import os
import re
import shlex
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from IPython.core.error import UsageError

import workbench as wb
from workbench import cli, profiling
from workbench.profiling import recordings
from workbench.profiling.tools import environment, jobs, nsight, programs
from workbench.profiling.tools.cells import Cell
from workbench.runtime.host import HostFunction

needs = {tool: pytest.mark.skipif(not profiling.find(tool), reason=f"no {tool}") for tool in ("nsys", "ncu", "perf")}
SPIN = "void spin(long n) { for (volatile long i = 0; i < n; i++); }"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(wb.__file__).parents[1]), *filter(None, sys.path)]))


@pytest.fixture
def shell():
    from IPython.core.interactiveshell import InteractiveShell

    main = sys.modules["__main__"]
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "workbench")
    yield shell
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """Puts a script of ours on the PATH in a tool's place, for failures that this machine cannot produce."""

    def install(tool, body):
        script = tmp_path / "bin" / tool
        script.parent.mkdir(exist_ok=True)
        command = shlex.join([sys.executable, "-c", f"import sys\n{body}"])  # A #! line cannot hold a space in a path.
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
        monkeypatch.setenv("PATH", f"{script.parent}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.fixture
def no_tools(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(programs, "INSTALLED", ())


@needs["nsys"]
class TestNsys:
    def test_a_function_is_recorded_once_with_its_arguments(self, capsys):
        @profiling.annotate
        def step(x):
            with profiling.annotate(f"STRIDES={x.strides}"):
                print("ran on", x.sum())
                time.sleep(0.02)

        trace = profiling.nsys(step, np.ones((4, 6))[::2].T)
        assert list(trace.ranges["name"]) == ["step", "STRIDES=(8, 96)"]
        assert trace.by_range().loc["step", "host_ns"] >= 2e7
        assert capsys.readouterr().out == "ran on 12.0\n"
        assert "No kernels were captured" in repr(trace) and "kernel_ns" not in trace.by_range()
        assert [str(path) for path in trace.files] == ["profiles/nsys.nsys-rep", "profiles/nsys.sqlite"]

        Path("cut.nsys-rep").write_bytes(trace.files[0].read_bytes()[:9000])
        with pytest.raises(profiling.ProfileError, match="cut short"):
            profiling.load("cut.nsys-rep")

    @pytest.mark.parametrize("namespaces", [True, False])
    def test_reports_hold_no_environment(self, monkeypatch, namespaces):
        if not namespaces:
            monkeypatch.setattr(environment, "_own_namespace", list)
        monkeypatch.setenv("OUR_TOKEN", "first-secret" * 20)
        bystander = [sys.executable, "-c", "input()"]
        program = "import os, nvtx; nvtx.push_range(str(len(os.environ['OUR_TOKEN']))); nvtx.pop_range()"
        with subprocess.Popen(bystander, env={"THEIR_TOKEN": "second-secret"}, stdin=subprocess.PIPE) as other:
            trace = profiling.nsys([sys.executable, "-c", program], output="with space/100%p")
            other.communicate(b"\n")
        assert (len(trace.files) == 1) == ("was not kept" in repr(trace))
        assert len(trace.files) == 2 or not environment._own_namespace()
        assert sorted(Path("with space").iterdir()) == trace.files
        for path in trace.files:
            # A .nsys-rep is compressed, so look into a new export of it too.
            if path.suffix == ".nsys-rep":
                programs.run("nsys", ["export", "--type=sqlite", "--output=again.sqlite", str(path)])
            contents = path.read_bytes() + (Path("again.sqlite").read_bytes() if path.suffix == ".nsys-rep" else b"")
            leaked = [secret for secret in (b"first-secret", b"second-secret") if secret in contents]
            assert not leaked
            assert list(profiling.load(path).ranges["name"]) == ["240"]

    def test_magic(self, shell, capsys):
        shell.user_ns.update(profiling=profiling, x=np.zeros(3), lock=threading.Lock())
        shell.run_cell_magic("nsys", "--to trace", "x += 1\ny = 2\nwith profiling.annotate('cell'): pass")
        assert list(shell.user_ns["trace"].ranges["name"]) == ["cell"]
        assert "on copies of `x`, after 1 unrecorded run" in capsys.readouterr().out
        assert not shell.user_ns["x"].any() and "y" not in shell.user_ns

    def test_command_line_has_no_shell(self, capsys):
        word = "a b; touch oops $(touch oops) *"
        program = ["--", sys.executable, "-c", "import sys, nvtx; nvtx.push_range(sys.argv[1]); nvtx.pop_range()", word]
        assert cli.main(["profile", "nsys", "--perfetto", "out.json", "-X=--trace=nvtx", *program]) == 0
        assert word in capsys.readouterr().out and not Path("oops").exists()
        assert list(profiling.load("out.json").ranges["name"]) == [word]

    def test_an_empty_capture_and_a_failing_program(self):
        with pytest.raises(profiling.ProfileError, match="capture is empty"):
            profiling.nsys(["true"])
        with pytest.raises(profiling.ProfileError, match=r"(?s)failed.*line 2.*1 / 0.*ZeroDivisionError"):
            profiling.nsys(Cell("x = 1\n1 / 0", {}))


@needs["perf"]
class TestPerf:
    def test_a_function_is_counted_without_its_start_up(self):
        def touch(pages):
            import mmap

            memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            memory[:: mmap.PAGESIZE] = bytes(pages)

        counts = profiling.perf(touch, 2000)
        assert 2000 <= counts.total("page-faults") < 2500
        assert counts.total("cycles") > 0 or "not supported" in repr(counts)
        assert profiling.load(counts.files[0]).total("page-faults") == counts.total("page-faults")

    def test_magic_records_stacks(self, shell, monkeypatch):
        monkeypatch.setenv("OUR_TOKEN", "first-secret")
        shell.user_ns["spin"] = HostFunction(SPIN, "spin")
        samples = shell.run_cell_magic("perf", "--record --warmup 0", "spin(400_000_000)")
        assert samples.functions().index[0] == "spin" and b"first-secret" not in samples.files[0].read_bytes()
        assert profiling.load(samples.files[0]).functions()["samples"]["spin"] == samples.functions()["samples"]["spin"]

        Path("cut.data").write_bytes(samples.files[0].read_bytes()[:2000])
        with pytest.raises(profiling.ProfileError, match="cut short"):
            profiling.load("cut.data")

    def test_python_and_numpy_frames_are_named(self, shell):
        cell = """import numpy as np
x = np.random.default_rng(0).random(2_000_000)
def order(): np.sort(x, kind="stable")
def step(): order()
step(); sum(i for i in range(500_000))"""
        stacks = shell.run_cell_magic("perf", "--record", cell).stacks()
        inside = stacks["stack"].map(lambda stack: stack[1:5] == ("the cell", "step", "order", "sort (numpy)"))
        assert stacks["share"][inside].sum() > 0.5  # Many small calls are not slowed until they would outweigh it.

    def test_command_line_keeps_every_report(self, capsys, monkeypatch):
        monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
        for _ in range(2):
            assert cli.main(["profile", "perf", "-e", "task-clock", "-e", "page-faults", "--", "ls", "-d", "/"]) == 0
        assert "page-faults" in capsys.readouterr().out
        assert sorted(path.name for path in Path("profiles").iterdir()) == ["perf-2.csv", "perf.csv"]
        assert cli.main(["profile", "show", "profiles/perf.csv"]) == 0

    def test_failures(self, capsys):
        with pytest.raises(profiling.ProfileError, match="does not know one of the events"):
            profiling.perf(["true"], events="nonesuch")
        with pytest.raises(profiling.ProfileError, match="no samples"):
            profiling.perf(["true"], record=True, frequency=1)
        with pytest.raises(profiling.ProfileError, match=r"no program 'ls \| wc'"):
            profiling.perf(["ls | wc"])
        assert cli.main(["profile", "perf", "--", "false"]) == 1
        assert "exit status 1" in capsys.readouterr().err


@pytest.mark.parametrize("tool", [pytest.param(tool, marks=needs[tool]) for tool in ("nsys", "perf")])
def test_an_interruption_ends_the_program(tool, monkeypatch):
    pids = []

    def interrupt(line, **_):
        pids.append(int(line))
        raise KeyboardInterrupt

    monkeypatch.setattr(programs, "print", interrupt, raising=False)
    with pytest.raises(KeyboardInterrupt):
        getattr(profiling, tool)([sys.executable, "-uc", "import os, time; print(os.getpid()); time.sleep(99)"])
    status = Path(f"/proc/{pids[0]}/stat")
    assert not status.exists() or ") Z " in status.read_text()


@pytest.mark.parametrize("tool", ["nsys", "ncu", "perf"])
def test_a_missing_tool_says_how_to_get_it(tool, no_tools):
    with pytest.raises(profiling.ProfileError, match=f"{tool} is not installed.*Install"):
        getattr(profiling, tool)([sys.executable])


def test_without_nsys_the_magic_uses_torch(shell, no_tools, capsys):
    torch = pytest.importorskip("torch")
    shell.user_ns.update(profiling=profiling, x=torch.ones(4, 4))
    trace = shell.run_cell_magic("nsys", "", "with profiling.annotate('square'): x.copy_(x @ x)")
    assert list(trace.ranges["name"]) == ["square"] and "aten::mm" in set(trace.events["name"])
    assert "There is no nsys here" in capsys.readouterr().out and shell.user_ns["x"].sum() == 16
    assert profiling.load(trace.files[0]).events.equals(trace.events)


def test_counters_not_permitted(fake, monkeypatch):
    fake("ncu", "print('==ERROR== ERR_NVGPUCTRPERM - The user does not have permission'); sys.exit(1)")
    monkeypatch.setattr("workbench.profiling.tools.nsight.driver", type("Driver", (), {"gpus": lambda: [0]}))
    with pytest.raises(profiling.ProfileError, match=r"(?s)NVreg_RestrictProfilingToAdminUsers.*profiled code +\d"):
        profiling.ncu(sorted, [2, 1])
    fake("perf", "sys.exit('Consider adjusting /proc/sys/kernel/perf_event_paranoid setting')")
    with pytest.raises(profiling.ProfileError, match=r"perf_event_paranoid is -?\d.*administrator"):
        profiling.perf(["true"])


def test_a_user_without_privileges_asks_for_user_stacks_alone(fake, monkeypatch):
    fake("perf", "sys.exit(' '.join(sys.argv))")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr("workbench.profiling.tools.linux_perf._paranoia", lambda: 2)
    with pytest.raises(profiling.ProfileError, match="--user-callchains"):
        profiling.perf(["true"], record=True)


def test_unsupported_events_and_a_missing_importer(fake):
    fake("perf", "open(sys.argv[sys.argv.index('-o') + 1], 'w').write('<not supported>;;cycles;0;100.00;;\\n')")
    with pytest.raises(profiling.ProfileError, match="cannot count that event"):
        profiling.perf(["true"], events="cycles")
    fake("nsys", "[open(a[9:-8] + 'qdstrm', 'w') for a in sys.argv if a.startswith('--output=')]")
    with pytest.raises(profiling.ProfileError, match="libdw"):
        profiling.nsys(["true"])
    assert not list(Path("profiles").glob("nsys*"))


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("c = a + b", "ab"),
        ("a = 1\nprint(a)", ""),
        ("a = a + 1", "a"),
        ("a += 1", "a"),
        ("if b:\n    a = 1\nprint(a)", "ab"),
        ("for a in b:\n    print(a)", "b"),
        ("def f(a, c=b):\n    return a\nf(1)", "b"),
        ("print(f'{a}', b.c)", "ab"),
        ("del a", "a"),
        ("with b:\n    a = 1\nprint(a)", "b"),
    ],
)
def test_which_variables_a_cell_sees(source, seen):
    assert "".join(Cell.reading(source, dict.fromkeys("abc")).variables) == seen


def test_a_notebooks_triton_kernel_arrives_with_its_source_and_its_lines(shell, tmp_path):
    source = """import triton, triton.language as tl
@triton.jit
def twice(x): return 2 * x
@triton.jit
def kernel(p, N: tl.constexpr):
    tl.store(p + tl.arange(0, N), twice(tl.arange(0, N)))"""
    shell.run_cell(source).raise_error()
    cell = """import triton
from triton.backends.compiler import GPUTarget
source = triton.compiler.ASTSource(kernel, {"p": "*i32", "N": "constexpr"}, {"N": 32})
print(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"])"""
    command = jobs.command(Cell.reading(cell, shell.user_ns), (), 0, tmp_path)
    ptx = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    (file,) = re.findall(r'\.file\s+1 "(.*)"', ptx)
    assert nsight._source(tmp_path, b"", file).strip() == source and re.search(r"\.loc\s+1 6 ", ptx)


def test_cells_that_cannot_be_sent(shell):
    shell.user_ns["lock"] = threading.Lock()
    for line, source, message in [
        ("--torch", "lock.acquire()", "variable `lock`, a lock, cannot be copied"),
        ("", "x = 1\n!ls", "Line 3 .* not plain Python"),
        ("--colour", "pass", "unrecognized arguments"),
    ]:
        with pytest.raises(UsageError, match=message):
            shell.run_cell_magic("nsys", line, source)


PROGRAM = """
import cupy, numpy as np, workbench as wb
from workbench import profiling
strided = wb.Kernel('''extern "C" __global__ void strided(float* x, int stride) {
    __shared__ volatile float s[1024];
    s[threadIdx.x * stride] = x[threadIdx.x];
    x[threadIdx.x] = s[threadIdx.x * stride] + 1;
}''', "strided", label="strided[32]")
x = cupy.zeros((32, 2), "f4").T
def work(x):
    with profiling.annotate("outer"):
        strided((1,), (32,), (x, 32))
        (x * 2).get()
"""


@pytest.mark.gpu
@pytest.mark.parametrize("interface", ["function", "magic", "command"])
@pytest.mark.parametrize("tool", [pytest.param(tool, marks=needs[tool]) for tool in ("nsys", "ncu")])
def test_gpu_tools_through_each_interface(tool, interface, shell, monkeypatch):
    monkeypatch.setenv("OUR_TOKEN", "first-secret")
    exec(PROGRAM, shell.user_ns)
    if interface == "function":
        report = getattr(profiling, tool)(shell.user_ns["work"], shell.user_ns["x"])
    elif interface == "magic":
        report = shell.run_cell_magic(tool, "", "assert x.strides == (4, 8)\nwork(x)")
    else:
        assert cli.main(["profile", tool, "--", sys.executable, "-c", PROGRAM + "work(x)"]) == 0
        report = profiling.load(f"profiles/{tool}.{tool}-rep")
    print(report, report.kernels[["name", "ranges"]], sep="\n")
    ours = report.kernels[report.kernels["name"] == "strided"]
    assert list(ours["ranges"]) == [("outer", "strided[32]")] and ours["duration_ns"].iloc[0] > 0
    assert not any(b"first-secret" in path.read_bytes() for path in Path("profiles").iterdir())
    if tool == "ncu":
        assert report.figures(ours.index[0])["conflict_ratio"] == 32
    else:
        assert "copy device to host" in set(report.copies["name"])


@pytest.mark.gpu
def test_torch_profiler_sees_kernels_of_any_library():
    import torch

    torch.ones(1, device="cuda")
    names = {}
    exec(PROGRAM, names)
    kernels = profiling.torch_trace(names["work"], names["x"]).kernels
    assert list(kernels.loc[kernels["name"] == "strided", "ranges"]) == [("outer",)]


CRASH = "import ctypes\nctypes.string_at(0)"
TOOL_LINES = [
    pytest.param(tool, line, marks=needs[tool], id=f"{tool} {line}")
    for tool, line in [
        ("perf", ""),
        ("perf", "--warmup 0"),
        ("perf", "--record --warmup 0"),
        ("perf", "--or-recorded perf_plain"),
        ("nsys", ""),
    ]
]


@pytest.mark.parametrize(("tool", "line"), TOOL_LINES)
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (CRASH, r"(?s)crashed: Segmentation fault.*profiled cell>\", line 3"),
        ("trnaspose()", "NameError: name 'trnaspose'"),
        ("import os\nos._exit(0)", "before it had finished"),
    ],
    ids=["crash", "typo", "exit"],
)
def test_a_cell_that_does_not_finish_has_no_result(shell, tool, line, source, message):
    shell.user_ns["result"] = recordings.recorded("perf_plain")  # of the cell before it was edited
    with pytest.raises(UsageError, match=message):
        shell.run_cell_magic(tool, f"--to result {line}", source)
    assert "result" not in shell.user_ns


@needs["perf"]
@pytest.mark.parametrize("options", [[], ["--record"]], ids=str)
@pytest.mark.parametrize(("name", "message"), [("SEGV", "Segmentation fault"), ("KILL", "Killed")])
def test_a_command_that_a_signal_ends(capsys, options, name, message):
    assert cli.main(["profile", "perf", *options, "--", "sh", "-c", f"printf half; sleep 0.3; kill -{name} $$"]) == 1
    assert f"crashed: {message}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "tool",
    [
        *(pytest.param(tool, marks=needs[tool.split()[0]]) for tool in ("perf", "perf --record", "nsys")),
        pytest.param("ncu", marks=[needs["ncu"], pytest.mark.gpu]),
    ],
)
def test_kept_files_hold_no_arguments(tool):
    program = "import nvtx, sys; assert len(sys.argv[1]) == 15\nwith nvtx.annotate('a'): sum(range(10**6))"
    Path("program.py").write_text(program + "\nimport cupy; cupy.ones(4).sum().get()" * (tool == "ncu"))
    assert cli.main(["profile", *tool.split(), "--", sys.executable, "program.py", "--token=hunter2"]) == 0
    for path in Path("profiles").iterdir():
        profiling.load(path).save("saved")
        assert b"hunter2" not in path.read_bytes() + Path("saved").read_bytes()
    if tool == "ncu":
        shown = programs.run("ncu", ["--import", "profiles/ncu.ncu-rep", "--page", "session"], keep_stdout=True).stdout
        assert "Command Line" in shown and "hunter2" not in shown


class TestRecordingsStandIn:
    NCU = "--to result --or-recorded swizzled", "kernels.gemm(a, b, config=config)"
    PERF = "--to result --or-recorded perf_plain", "for _ in range(10):\n    transpose(a, out)"

    @pytest.fixture(autouse=True)
    def _as_the_lessons_without_tools(self, shell, no_tools, monkeypatch):
        monkeypatch.setattr(recordings, "can_measure", lambda: False)
        config = wb.kernels.GemmConfig("mma", tile=(128, 128, 64), stages=3, swizzle=128)
        shell.user_ns.update(kernels=wb.kernels, config=config, a=np.zeros((2048, 2048), np.float32))

    @pytest.mark.parametrize(("tool", "cell"), [("ncu", NCU), ("perf", PERF)])
    def test_for_the_cell_as_it_was_recorded(self, shell, tool, cell):
        assert shell.run_cell_magic(tool, cell[0], f"# a comment\n{cell[1]}\n\n").where.startswith("Recorded on")

    @pytest.mark.parametrize(
        ("tool", "line", "source"),
        [
            ("ncu", NCU[0], "kernels.gemm(a, b, config=config.but(swizzle=0))"),
            ("ncu", NCU[0], "kernels.gem(a, b, config=config)"),
            ("ncu", f"{NCU[0]} -k other", NCU[1]),
            ("nsys", *NCU),
            ("perf", PERF[0], PERF[1].replace("10", "20")),
            ("perf", f"{PERF[0]} --record", PERF[1]),
            ("perf", PERF[0].replace("plain", "tiled"), PERF[1]),
        ],
    )
    def test_not_for_an_edited_cell(self, shell, tool, line, source):
        with pytest.raises(UsageError, match="cannot stand in: it was made before the cell changed"):
            shell.run_cell_magic(tool, line, source)
        assert "result" not in shell.user_ns

    def test_not_after_a_change_in_an_earlier_cell(self, shell):
        shell.user_ns["config"] = shell.user_ns["config"].but(swizzle=0)
        with pytest.raises(UsageError, match=r"before config\.swizzle changed"):
            shell.run_cell_magic("ncu", *self.NCU)

    def test_not_for_another_function_nor_for_its_errors(self):
        assert recordings.live_or("roofline", profiling.ceilings).timings.recorded
        with pytest.raises(profiling.ProfileError, match="cannot stand in"):
            recordings.live_or("roofline", lambda: profiling.ceilings("cpu"))
        with pytest.raises(profiling.ProfileError, match="nothing to check"):
            recordings.live_or("gemm", lambda: profiling.measure(lambda: 1), gpu=False)


# For each lane: its byte in global memory, and in shared memory; then ncu's wavefronts without and with a source size.
COPIES = [
    ("16 * t", "16 * t", 4, 8),
    ("t / 8 * 1024 + t % 8 * 16", "16 * (t ^ t / 8)", 4, 8),
    ("t / 4 * 1024 + t % 4 * 16", "16 * t", 8, 16),
    ("16 * t", "16 * t + 32", 8, 12),
    ("16 * t", "16 * t + 16", 12, 16),
    ("t / 8 * 1024 + t % 8 * 16", "16 * (t + t / 8)", 10, 14),
]


@pytest.mark.gpu
@needs["ncu"]
def test_ncu_counts_cp_async_by_line_as_the_manual_says():
    lines = [
        f'asm volatile("cp.async.cg.shared.global [%0], [%1], 16{size}; cp.async.wait_all;" '
        f':: "r"(base + {to}), "l"(x + {source}), "r"(size)); __syncwarp();'
        for source, to, *_ in COPIES
        for size in ("", ", %2")
    ]
    start = "__global__ void copies(const char* x, int size) { __shared__ __align__(128) char tile[1024];"
    start += " unsigned t = threadIdx.x, base = __cvta_generic_to_shared(tile);"
    kernel = wb.Kernel("\n".join([start, *lines, "}"]), "copies")
    report = profiling.ncu(lambda: kernel(1, 32, (wb.to_device(np.zeros(8192, np.int8)), 16)), warmup=0)
    counted = report.lines().wide()["shared_wavefronts"]
    assert counted[counted > 0].tolist() == [count for *_, plain, sized in COPIES for count in (plain, sized)]
    assert "cp.async.cg" in repr(wb.viz.annotate(report)) and "twice" in repr(wb.viz.annotate(report))
