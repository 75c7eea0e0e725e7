"""Reads the compiler's log: errors, resources, and the assembler's quiet notes."""

import re
from dataclasses import dataclass

from workbench.runtime import toolkit
from workbench.runtime.chips import parse_arch
from workbench.runtime.compile import listings, whole_files
from workbench.runtime.compile.declarations import declared_kernels
from workbench.runtime.compile.sources import Unit
from workbench.runtime.errors import CompileError
from workbench.sim import is_macro_call

NAME_FILE = "__nv_name_map"
"""What either compiler calls the text that names the kernel, which follows the source."""

# NVRTC's words for each, and then clang's.
_ERROR = re.compile(r"^(.+?)\((\d+)\): (?:catastrophic |fatal )?error", re.MULTILINE)
_UNDEFINED = re.compile(r"""(?:identifier "(?=\w+" is undefined)|undeclared identifier '|unknown type name ')(\w+)""")
_NO_FILE = re.compile(r"""cannot open source file "|'(?=[^']*' file not found)""")


@dataclass(frozen=True)
class Resources:
    """What a kernel takes from the chip. Registers and stack are for one thread, shared memory for one block."""

    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    static_shared_bytes: int
    barriers: int
    estimated: bool = False
    """There is no assembler here. The registers are an estimate from the PTX, and spills and barriers are unknown."""

    def __str__(self) -> str:
        shared = f"{self.static_shared_bytes:,} bytes of static shared memory"
        if self.estimated:
            return f"about {self.registers} registers (an estimate), {shared}"
        spills = f"{self.spill_store_bytes:,} bytes of spills" if self.spill_store_bytes else "no spills"
        return f"{self.registers} registers, {spills}, {shared}"


def resources(log: str, entry: str) -> Resources:
    report = _report(log, entry)

    def figure(pattern: str) -> int:
        match = re.search(pattern, report)
        return int(match[1]) if match else 0

    return Resources(
        registers=figure(r"Used (\d+) registers"),
        spill_store_bytes=figure(r"(\d+) bytes spill stores"),
        spill_load_bytes=figure(r"(\d+) bytes spill loads"),
        stack_bytes=figure(r"(\d+) bytes stack frame"),
        static_shared_bytes=figure(r"(\d+) bytes smem"),
        barriers=figure(r"used (\d+) barriers"),
    )


def unbounded_frames(log: str, entry: str) -> dict[str, int]:
    """Each function's bytes of stack, if ptxas cannot add them up for this kernel, as with recursion.

    CUDA 13.0 does not say so. It only leaves them out of the kernel's total.
    """
    report = _report(log, entry)
    found = re.findall(r"Function properties for (\S+)\n.*?(\d+) bytes stack frame", log + report)  # its own copies win
    frames, total = {name: int(size) for name, size in found}, re.search(r"(\d+) bytes cumulative stack", report)
    is_added = total and int(total[1]) > frames.get(entry, 0) and f"'{entry}' cannot be statically" not in log
    return {} if is_added else frames


def _report(log: str, entry: str) -> str:
    return log.partition(f"Compiling entry function '{entry}'")[2].partition("Compiling entry function")[0]


def notes(log: str, entry: str) -> list[str]:
    """What ptxas gave up: it reports serialised wgmma and an ignored `setmaxnreg` as mere `info` lines."""
    found = re.findall(r"^ptxas (?:info|warning)\s*: (?:\(C\d+\) )?(.*(?:serialized|ignored).*)$", log, re.MULTILINE)
    return [note for note in dict.fromkeys(found) if "function '" not in note or f"'{entry}'" in note]


def compile_error(log: str, unit: Unit, name: str, arch: str, ptx: str) -> CompileError:
    """The log as an error that starts at the user's line. `ptx` is the text that ptxas refused, if it came to that."""
    if log.lstrip().startswith(NAME_FILE):
        return CompileError(_name_problem(log, unit, name), log=log)
    message = _few_candidates(re.sub(rf"(?s)\n{NAME_FILE}.*", "", log)).strip()
    file = line = None
    if refused := re.findall(r"^ptxas .*?, line (\d+); (?:error|fatal)\s*: (.*)", log, re.MULTILINE):
        known = listings.ptx_lines(ptx)
        reports: dict[tuple[listings.SourceLine, ...], list[str]] = {}
        for number, problem in refused:
            reports.setdefault(listings.places_at(known, int(number)), []).append(problem)
        if first := next(iter(reports)):
            file, line = first[-1]
        message = "\n\n".join(_assembler_report(unit, *report) for report in list(reports.items())[:5])
    elif match := _ERROR.search(log):
        # An error inside a template or a header belongs to the line of the main file that led to it.
        block, main = _ERROR.split(log[match.end() :])[0].partition("\n\n")[0], re.escape(unit.main)
        mentions = rf"(?m)at line (\d+) of {main}$|^{main}\((\d+)\): note: (?:in instantiation|called by)"
        led_here = ["".join(numbers) for numbers in re.findall(mentions, block)]
        file, line = (unit.main, int(led_here[0])) if led_here and match[1] != unit.main else (match[1], int(match[2]))
    return CompileError(f"{message}\n\n{_advice(log, unit, arch)}".strip(), file, line, log)


def refusal(unit: Unit, places: tuple[listings.SourceLine, ...], problem: str) -> CompileError:
    """An error in the PTX that `places` became, the innermost first."""
    return CompileError(_assembler_report(unit, places, [problem]), *(places[-1] if places else (None, None)))


def _few_candidates(log: str) -> str:
    """A call that fits no overload gets a note for each one, and `wgmma` has 64."""
    note = r"\S.*\(\d+\): note #\d+-D: .*does not match.*\n(?: .*\n)*"

    def shortened(run: re.Match[str]) -> str:
        first, second, *others = re.findall(note, run[0])
        return f"{first}{second}Nor do {len(others)} more overloads match. The error's `log` lists them.\n"

    return re.sub(rf"(?m)^(?:{note}){{7,}}", shortened, log)


def both_errors(as_written: CompileError, second: CompileError, unit: Unit, part: Unit, name: str) -> CompileError:
    """One error for a file that failed as written, and again as `part`. It starts with the likelier cause."""
    log = f"{as_written.log}\n\nWithout host code:\n{second.log}"
    first_error, headline = (str(error).partition("\n")[0] for error in (as_written, second))
    if first_error in str(second):
        return CompileError(str(second), second.file, second.line, log)

    missing = _UNDEFINED.findall(headline) if second.file else re.findall(r"\w+", name)[:1]
    removed = next(filter(None, (whole_files.left_out(unit, part, word) for word in missing)), None)
    note = ""
    if removed:
        note = f"\n\n`{missing[0]}`, at {removed[0]}({removed[1][0]}), was taken for host code and left out."
    is_in_removed = removed and as_written.file == removed[0] and as_written.line in removed[1]
    is_in_added = second.file and second.file not in unit.written and as_written.file in unit.written
    if is_in_removed or (is_in_added and not _NO_FILE.search(first_error)):
        lead, then = (
            as_written,
            f"A second try, without host code and with the headers that nvcc adds, gave:\n  {headline}",
        )
    else:
        lead = second
        then = f"That is without host code, and with the headers that nvcc adds. As written, it gave:\n  {first_error}"
    return CompileError(f"{lead}{note}\n\n{then}", lead.file, lead.line, log)


def _assembler_report(unit: Unit, places: tuple[listings.SourceLine, ...], problems: list[str]) -> str:
    text = f"error: {'; '.join(dict.fromkeys(problems))}"
    for depth, (file, line) in enumerate(reversed(places)):
        code = "".join(unit.written.get(file, "").split("\n")[line - 1 : line])
        if not (depth and is_macro_call(code)):
            text = f"{text}\n  inside {file}({line})" if depth else f"{file}({line}): {text}"
            text += f"\n    {code.strip()}" * bool(code)
    return text


def _name_problem(log: str, unit: Unit, name: str) -> str:
    kernels = [kernel for text in unit.written.values() for kernel in declared_kernels(text)]
    bare = name.partition("<")[0].rpartition("::")[2]
    is_template = "<" not in name and any(kernel.is_template for kernel in kernels if kernel.name == bare)
    if "function template" in log or ("overloaded function type" in log and is_template):
        return f"{name} is a template: name one instance with its arguments, such as '{name.partition('<')[0]}<64>'."
    if "overloaded function" in log:
        return f"Several functions are called {name}: give the kernel a name of its own."
    known = [kernel.name for kernel in kernels]
    if bare in known:
        detail = re.sub(rf"^{NAME_FILE}\(\d+\): ", "", log.strip().splitlines()[0])
        return f"'{name}' does not name a kernel as C++ would, with its namespace and template arguments ({detail})."
    return f"The source has no __global__ function called '{name}'. It has: {', '.join(known) or 'none'}."


def _advice(log: str, unit: Unit, arch: str) -> str:
    text = unit.written[unit.main]
    if "invalid value for --gpu-architecture" in log:
        major, minor = toolkit.nvrtc_version()
        return f"NVRTC {major}.{minor} does not know the target {arch}."
    if "'wgmma" in log and arch != "sm_90a":
        return "wgmma exists only on sm_90a (H100 and H200)." + " Compile with arch='sm_90a'." * (arch == "sm_90")
    if "not supported on .target" in log and arch[-1].isdigit() and parse_arch(arch)[0] >= 90:
        return f"Instructions that belong to one chip need its own target: this may need {arch}a, not {arch}."
    if re.fullmatch(r"\S+\.(cu|cuh)\s*", text):
        return f"The source is taken as CUDA text. To compile a file, pass Path({text.strip()!r})."
    if re.search(r"<<<|__host__ function|cannot open source file \"thrust/", log):
        return "Host code is left out only where device code does not name it. Remove the rest, and launch from Python."
    if re.search("unrecognized token|unexpected character", log) and not text.isascii():
        return "The source has characters outside ASCII, such as curly quotes or long dashes from a web page."
    return ""
