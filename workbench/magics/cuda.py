"""`%%cuda`: kernels from a notebook's cell."""

import argparse
import contextlib
import keyword
import re

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from workbench import kernels, magics, runtime
from workbench.frontends import programs
from workbench.magics import cells
from workbench.runtime.compile.declarations import declared_kernels, without_comments


def _parse(line: str) -> argparse.Namespace:
    parser = magics.Parser("cuda", allow_abbrev=False)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--arch", "-arch")
    parser.add_argument("-D", dest="defines", action="append", default=[])
    parser.add_argument("-I", dest="folders", action="append", default=[])
    parser.add_argument("--option", dest="options", action="append", default=[])
    # Template arguments may be typed with spaces: gemm<128, 64>.
    return parser.parse_intermixed_args(parser.words(re.sub(r",\s+", ",", line)))


def _variables(names: list[str], source: str, macros: dict[str, str]) -> dict[str, str]:
    """Each Python variable to set, and the kernel that it gets."""
    code = without_comments(source)
    for typo in re.finditer(r"(?i)\b_*global_*(?=\s+void\b)", code):
        if typo[0] != "__global__" and not re.search(rf"#\s*define\s+{typo[0]}\b", code) and typo[0] not in macros:
            number = code.count("\n", 0, typo.start()) + 1
            if "#include" not in code or typo[0].islower():  # In capitals, it may be a header's macro.
                raise UsageError(f"%%cuda: line {number} has `{typo[0]}`. A kernel is marked `__global__`.")
    declared = declared_kernels(source)
    names = names or [kernel.name for kernel in declared if not kernel.is_template]
    if not names and declared:
        raise UsageError(f"%%cuda: name an instance of the template, as in `%%cuda {declared[0].name}<64>`.")
    if not names:
        raise UsageError("%%cuda: the cell has no __global__ function. If a macro makes one, name it after `%%cuda`.")
    variables: dict[str, str] = {}
    for word in names:
        given, name = word.split("=", 1) if re.match(r"\w+=", word) else ("", word)
        variable = given or name.partition("<")[0].rpartition("::")[2]
        if variable in variables or keyword.iskeyword(variable) or not variable.isidentifier():
            raise UsageError(f"%%cuda: {name} cannot be called `{variable}` in Python. Write `%%cuda other={name}`.")
        variables[variable] = name
    return variables


def _run_main(shell: InteractiveShell, line: str, cell: str) -> None:
    parser = magics.Parser("cuda", allow_abbrev=False)
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--to")
    words, args = programs.options.split(parser.words(line))
    settings, options = parser.parse_known_args(words)
    with runtime.watch() if settings.to else contextlib.nullcontext() as runs:
        if settings.to:  # before the run, so that a fault leaves the launches that led up to it
            shell.user_ns[settings.to] = runs
        programs.run_program(cells.as_in_editor(shell, cell), args, options=[*options, f"-I{kernels.INCLUDE}"])


def cuda(shell: InteractiveShell, line: str, cell: str) -> None:
    """Compile the cell as CUDA C++. Each __global__ function becomes a `wb.Kernel` in the variable of its name.

    %%cuda [[VARIABLE=]KERNEL ...] [--arch sm_90a] [-D MACRO=VALUE] [-I FOLDER] [--option=NVRTC_OPTION]

    Name kernels to take only those, or instances of templates: `%%cuda small=gemm<64> large=gemm<128>`.
    `{expression}` in this line takes its value from Python: `-D TILE={tile}`.
    The cell's kernels share its __device__ and __constant__ variables: `kernel.variables["scale"] = 2`.
    The cell may include the toolkit's headers, CuTe, the workbench's own ("wgmma.cuh"), and files beside the notebook.

    %%cuda --run [--to VARIABLE] [NVCC_OPTION ...] [FILE ...] [-- ARGUMENT ...]

    With --run the cell is a whole program. nvcc builds it, and its main() runs with the launches in the simulator.
    --to keeps the list of their runs.
    """
    if "--run" in line.split():
        return _run_main(shell, line, cell)
    with cells.defining(shell, line, cell, runtime.Kernel) as made:
        settings = _parse(line)
        source = cells.as_in_editor(shell, cell)
        defines = dict(define.split("=", 1) if "=" in define else (define, "1") for define in settings.defines)
        variables = _variables(settings.names, source, defines)
        cells.forget(shell, variables, runtime.Kernel)
        folders = [*settings.folders, ".", kernels.INCLUDE]
        # An instance of a template is built alone, so that its PTX shows no other instance.
        among = [name for name in variables.values() if "<" not in name]
        for variable, name in variables.items():
            made[variable] = kernel = runtime.Kernel(
                source,
                name,
                settings.arch,
                defines,
                include_dirs=folders,
                options=settings.options,
                filename="cell.cu",
                among=among,
            )
            print(f"{variable} for {kernel.binary.arch}: {kernel.resources}")
    for warning in re.findall(r"^cell\.cu\(\d+\): warning.*", kernel.binary.log, re.MULTILINE):
        print(re.sub(r" #\d+-D", "", warning))
