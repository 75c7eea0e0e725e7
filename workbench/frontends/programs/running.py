"""From source files to the end of their main()."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from workbench import sim
from workbench.frontends.programs import calls
from workbench.frontends.programs import options as nvcc_options
from workbench.frontends.programs.build import build
from workbench.frontends.programs.errors import ProgramError
from workbench.frontends.programs.heap import Heap
from workbench.frontends.programs.lines import Lines
from workbench.frontends.programs.process import Process
from workbench.frontends.programs.session import Session
from workbench.runtime.compile.sources import cleaned

TEXT_FILE = "cell.cu"
_CLOCK = re.compile(r"clock(_gettime)?|gettimeofday|omp_get_wtime|_ZNSt6chrono.*3nowEv")


@sim.refuses_briefly
def run_program(
    source: str | Path | Sequence[Path], args: Sequence[str] = (), *, options: Sequence[str] = (), arch: str = "sm_90a"
) -> None:
    """Build a CUDA program with nvcc, and run its `main()` with its launches in the simulator.

    `source` is CUDA C++ text, or the `Path` of each file. `args` go to the program and `options` to nvcc, where an
    `-arch` or `-gencode` takes the place of `arch`. The first fault raises `KernelFault`. A crash, an exit status
    other than 0, or a call that the stand-in runtime lacks raises `ProgramError`. `wb.watch` gives the launches' runs.
    """
    for name, words in (("args", args), ("options", options)):
        if isinstance(words, str):
            raise TypeError(f"`{name}` is a list of strings, such as {words.split()}.")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="workbench-program-"))).resolve()
        given = {}
        if isinstance(source, str):
            if re.fullmatch(r"\S+\.cu\s*", source):
                raise ValueError(f"The source is taken as CUDA text. To run a file, pass Path({source.strip()!r}).")
            given[TEXT_FILE], source, options = cleaned(source), folder / TEXT_FILE, [*options, "-I."]
            source.write_text(f'#line 1 "{TEXT_FILE}"\n{given[TEXT_FILE]}\n', encoding="utf-8")
        files = [source] if isinstance(source, Path) else source
        command = nvcc_options.read([*map(str, files), *map(str, options)], arch)
        # A program may ask for any of the driver's functions by name.
        built = build(command, folder, always=[name for name in calls.CALLS if re.match("cu[A-Z]", name)])
        if built.warnings:
            print(built.warnings, file=sys.stderr)

        lines = stack.enter_context(contextlib.closing(Lines(built.executable, command.sources, given)))
        heap = stack.enter_context(contextlib.closing(Heap()))
        cuda = Session(command, built, lines, heap)
        for remark in command.remarks:
            cuda.remark(remark)
        if any(map(_CLOCK.fullmatch, built.imports)):
            cuda.remark("The program can read the host's clock. Any time or speed that it prints is not a GPU's.")
        process = Process(built.executable, [*map(str, args)], lambda made: calls.answer(cuda, made))
        cuda.process = stack.enter_context(process)
        status = process.run()
    if status:
        raise ProgramError(
            f"{calls.crashes.describe(-status)}." if status < 0 else f"The program exited with {status}."
        )
