"""`workbench doctor`: what each lesson will run on here, and what would enable more."""

import argparse
import importlib.util
import platform
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from workbench import runtime
from workbench.course import lessons, replays
from workbench.runtime import driver, toolkit
from workbench.runtime.compile import compiler
from workbench.toolchain import cache

_CARDS = {
    "sm_80": "An A100, an RTX 30 or any later card",
    "sm_90": "An H100 or any later card",
    "sm_90a": "An H100 or H200",
    "sm_120a": "An RTX 50 card",
}


@dataclass(frozen=True)
class Finding:
    text: str
    advice: str = ""
    broken: bool = False
    """The installation is at fault. Having no GPU or no profiler is not that."""


def extra() -> str:
    """The extra that fits the NVIDIA driver: `cuda12`, `cuda13`, or nothing."""
    try:
        major, _ = driver.version()
    except runtime.ToolMissing:
        return ""
    return "cuda13" if major >= 13 else "cuda12" if major == 12 else ""


def _install_extra() -> str:
    return f'In the project\'s folder, run `pip install ".[{extra()}]"`.' if extra() else "Update the NVIDIA driver."


def _compiler() -> Finding:
    try:
        probe = runtime.Kernel("#include <cuda_bf16.h>\n__global__ void probe(__nv_bfloat16* x) { *x = 1; }", "probe")
        language, code = ("SASS", probe.sass) if toolkit.has_nvrtc() else ("PTX", probe.ptx)
    except (runtime.ToolMissing, runtime.CompileError) as error:
        return Finding("missing", str(error), broken=True)
    text = f"{compiler.installed().name()}; a test kernel became {len(code.splitlines())} lines of {language}"
    if toolkit.has_nvrtc() or sys.platform != "linux":
        return Finding(text)
    return Finding(
        text, "For SASS, register counts, CuTe and a GPU, run `pip install cuda-bindings nvidia-cuda-nvrtc`."
    )


def _gpu_problem() -> str:
    """Why this environment cannot use the machine's GPUs; empty if it can."""
    if toolkit.nvrtc_version()[0] > driver.version()[0]:
        return f"The compiler is newer than the driver's CUDA {driver.version()[0]}. {_install_extra()}"
    try:
        runtime.arrays.gpu_library()
    except runtime.ToolMissing:
        return f"Neither CuPy nor a CUDA build of torch is installed. {_install_extra()}"
    return ""


def _gpus() -> Finding:
    try:
        driver.api()
        problem = _gpu_problem()
    except runtime.ToolMissing as error:
        return Finding(f"none. {error}")
    cards = "; ".join(f"{gpu.name} ({gpu.target})" for gpu in runtime.gpus())
    return Finding(f"{cards}; the driver supports CUDA {'.'.join(map(str, driver.version()))}", problem)


def _cache() -> Finding:
    folder = cache.directory()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Finding(
            f"{folder}: {error.strerror}", "Set WORKBENCH_CACHE to a writable folder to keep compiled kernels."
        )
    return Finding(f"{folder} ({cache.size() / 1e6:.0f} MB of at most {cache.MAX_BYTES / 1e6:.0f}; safe to delete)")


def _cuda(arch: str | None) -> Finding:
    """Where kernels for `arch` run. None is a lesson that stays in the simulator."""
    if arch is None or not toolkit.has_nvrtc():
        return Finding("the simulator")
    gpu = runtime.gpu_for(arch)
    if gpu and not _gpu_problem():
        return Finding(gpu.where)
    wanted = f"{_CARDS.get(arch, 'A card of that target')} would run the {arch} kernels on hardware, and time them."
    if arch == "sm_100a":
        wanted = "A B200 would run the probes and your answers for sm_100a on hardware."
    return Finding("the simulator", "" if gpu else wanted)


def _package(module: str, package: str, purpose: str) -> Finding:
    if importlib.util.find_spec(module):
        return Finding(purpose)
    return Finding(f"no {package}", f"Run `pip install {package}` for {purpose}.")


def _replayed(tag: str) -> Finding:
    tool = replays.TOOLS[tag]
    if tool.is_here():
        return Finding(tool.name)
    return Finding(f"recordings in place of {tool.name}", f"For {tool.name}: {tool.cure}" * (sys.platform == "linux"))


def _profiler(tool: str, needs_gpu: bool) -> Finding:
    from workbench.profiling.tools import programs

    if needs_gpu and not runtime.gpus():
        return Finding(f"recorded {tool} reports")
    return Finding(tool) if programs.find(tool) else Finding(f"no {tool}", f"{tool} is missing. {programs.CURES[tool]}")


def _sme(only_qemu: bool) -> Finding:
    from workbench.runtime.arm import host, qemu

    if (here := host()) and here.svl and not only_qemu:
        return Finding(here.where)
    if found := qemu.find():
        return Finding(str(found))
    if not replays.TOOLS["qemu"].is_here():
        return Finding("recordings in place of QEMU", qemu.BY_HAND if sys.platform == "linux" else qemu.NOT_LINUX)
    return Finding("QEMU, which its first run downloads", f"To run the SME lessons offline: {qemu.BY_HAND}")


def _gdb() -> Finding:
    from workbench.runtime.arm import debugger

    return Finding("GDB") if debugger.find() else Finding("no GDB", debugger.CURE)


# What a lesson can ask for with a cell tag `needs-NAME`. A CUDA target, such as `needs-sm_90a`, needs no entry.
NEEDS: dict[str, Callable[[], Finding]] = {
    "simulator": partial(_cuda, None),
    "cute": partial(_replayed, "cute"),
    "triton": partial(_replayed, "triton"),
    "torch": partial(_package, "torch", "torch", "torch's tensors"),
    "zig": partial(_package, "ziglang", "ziglang", "C compiled for this CPU"),
    "sme": partial(_sme, only_qemu=False),
    "qemu": partial(_sme, only_qemu=True),
    "gdb": _gdb,
    "nsys": partial(_profiler, "nsys", needs_gpu=True),
    "ncu": partial(_profiler, "ncu", needs_gpu=True),
    "perf": partial(_profiler, "perf", needs_gpu=False),
}


def examine(need: str) -> Finding:
    return _cuda(need) if need.startswith("sm_") else NEEDS[need]()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--extra", action="store_true", help="print only the extra that fits the NVIDIA driver, if any")
    parser.add_argument(
        "--verify", action="store_true", help="compare this machine's GPU with the simulator, bit for bit"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.verify:
        from workbench.cli import verify

        return verify.run()
    if arguments.extra:
        print(extra())
        return 0
    machine = {
        "Python": Finding(f"{platform.python_version()} on {platform.system()} {platform.machine()}"),
        "Compiler": _compiler(),
        "GPU": _gpus(),
        "Cache": _cache(),
    }
    findings = list(machine.values())
    for title, finding in machine.items():
        print(f"{title:<10}{finding.text}")
    course = lessons.shipped()
    width = max((len(lesson.path.stem) for lesson in course), default=6) + 2
    print(f"\n{'Lesson':<{width}}Runs on")
    for lesson in course:
        found = [examine(need) for need in lesson.needs] or [Finding("the CPU")]
        findings += found
        print(f"{lesson.path.stem:<{width}}{'; '.join(dict.fromkeys(finding.text for finding in found))}")
    if advice := dict.fromkeys(finding.advice for finding in findings if finding.advice):
        print("\nTo enable more", *advice, sep="\n- ")
    return int(any(finding.broken for finding in findings))
