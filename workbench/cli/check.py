"""`workbench check`: a script's launches under the simulator's checks, for CI on machines without a GPU."""

import argparse
import dataclasses
import json
import os
import runpy
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import workbench as wb
from workbench import frontends, sim
from workbench.cli import program
from workbench.cli.verdict import NOT_CHECKED, Verdict, frames, identity
from workbench.frontends.scripts import children
from workbench.runtime import chips
from workbench.runtime.launch.audit import VARIABLE, Audit, Launch, Note, audits, callers, note_gap

_UNSEEN = ("numba.cuda", "tilelang", "pycuda", "warp", "taichi", "jax", "tensorflow")
"""Libraries that can compile and launch kernels, and have no front end."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arch", type=_target, default="sm_90a", help="the GPU that the script finds, such as sm_80 (default: sm_90a)"
    )
    parser.add_argument("--strict", action="store_true", help="count the simulator's warnings as faults")
    parser.add_argument("--budget", type=int, metavar="STEPS", help="steps after which a loop counts as endless")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        type=_allowance,
        metavar="KIND:FILE:LINE",
        help="let a known finding pass, such as race:scan.cu:12; may be repeated",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the findings to this file")
    parser.add_argument("--predict", action="store_true", help="also predict each distinct launch's time on an H100")
    parser.add_argument("--raise", dest="raises", action="store_true", help="raise each fault in the script")
    for flag, name in (("-I", "FOLDER"), ("-D", "MACRO")):
        parser.add_argument(flag, action="append", default=[], metavar=name, help="as for nvcc, for a CUDA program")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module, such as pytest")
    parser.add_argument(
        "script", metavar="SCRIPT", help="a Python file, a CUDA program's files, or `nvcc` and its options"
    )
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="the script's own arguments")
    parser.epilog = "Exit status: 0 if all launches are clean, 1 on a fault, 2 if the script fails or launches nothing."


def _target(text: str) -> str:
    try:
        if chips.parse_arch(text)[0] < 80:
            raise ValueError(f"The target must be sm_80 or later, not {text}.")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _allowance(text: str) -> str:
    try:
        sim.Allow.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def run(arguments: argparse.Namespace) -> int:
    script, output = arguments.script, arguments.json and arguments.json.absolute()  # The script may change folder.
    if output and (problem := _clear(output)):
        print(f"workbench check: cannot write the JSON to {arguments.json}: {problem}.", file=sys.stderr)
        return NOT_CHECKED
    is_script = Path(script).is_file() and Path(script).suffix not in (".cuh", ".ptx", ".ipynb")
    if not (arguments.is_module or is_script or program.is_meant(arguments)):
        verdict = Verdict([], [], f"{script} is not a Python script, or a CUDA program.", [], [], arguments.strict)
        print(f"workbench check: {verdict.failure}", file=sys.stderr)
    else:
        verdict = _verdict(arguments)
        print(verdict, file=sys.stderr)
        if verdict.failure.endswith("KeyboardInterrupt"):
            verdict.status = 130  # as a shell gives
    if output:
        output.write_text(json.dumps(verdict.as_json(), indent=2) + "\n")
    return verdict.status


def _clear(output: Path) -> str:
    """Empty the file, so that a run which is killed leaves no older verdict. Returns why not, if it cannot."""
    if output.suffix in (".py", ".cu", ".cuh", ".ptx", ".ipynb"):
        return "that is the name of a source file"
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text("")
    except OSError as error:
        return str(error.strerror)
    return ""


def _verdict(arguments: argparse.Namespace) -> Verdict:
    """Run the script, and judge what it logged."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # So `wb.to_device` leaves the arrays where the checks are.
    with tempfile.NamedTemporaryFile(prefix="workbench-check-") as log:
        # A forked child inherits the audit, and any other makes its own from the variable.
        predictor = "workbench.cli.predictions:predict" if arguments.predict else ""
        audit = Audit(log.name, os.getpid(), arguments.budget, arguments.allow, not arguments.raises, predictor)
        os.environ[VARIABLE] = json.dumps(dataclasses.asdict(audit))
        audits.append(audit)
        try:
            with warnings.catch_warnings(action="ignore", category=sim.KernelWarning):  # The verdict lists them.
                error = program.run(arguments) if program.is_meant(arguments) else _simulate_script(arguments)
        finally:
            audits.remove(audit)
            os.environ.pop(VARIABLE, None)
        records = [json.loads(line) for line in log]
    launches: list[Launch] = [record for record in records if "kernel" in record]
    notes: list[Note] = [record for record in records if "reason" in record]
    predictions = [*{record["key"]: record["predicted"] for record in records if "predicted" in record}.values()]
    if isinstance(error, sim.KernelFault):  # One that is found before its launch reaches us only as the script's error.
        last = audit.describe("", None, error, traceback.extract_tb(error.__traceback__))
        if identity(last["findings"][0]) not in {identity(each) for launch in launches for each in launch["findings"]}:
            launches.append(last)
    return Verdict(launches, notes, _failure(arguments.script, error), predictions, arguments.allow, arguments.strict)


def _failure(script: str, error: BaseException | None) -> str:
    if error is None or isinstance(error, program.Failed):
        return str(error or "")
    if isinstance(error, SystemExit):
        return f"{script} exited with {int(error.code) if isinstance(error.code, int) else error.code!r}."
    if isinstance(error, sim.KernelFault):
        return f"{script} ended at a KernelFault: {error.heading}."
    stack = traceback.extract_tb(error.__traceback__)
    return frames(callers(stack)) + "".join(traceback.format_exception_only(error)).rstrip()


def _simulate_script(arguments: argparse.Namespace) -> BaseException | None:
    """Run the script, with the simulator as the GPU of its process and of those that it starts."""
    imported = set(sys.modules)
    os.environ.update(children.environment(arguments.arch))
    tune_by = wb.profiling.predict if arguments.predict and arguments.arch == "sm_90a" else None
    with frontends.simulate(arguments.arch, cuda=True, tune_by=tune_by):
        error = _run_script(arguments.script, arguments.rest, arguments.is_module)
    for library in _UNSEEN:
        if library in sys.modules.keys() - imported:
            note_gap("library", f"Kernels of {library}, which the script imported. It has no front end.")
    return error


def _run_script(script: str, rest: list[str], is_module: bool) -> BaseException | None:
    """Run it as `python` would, and return what ended it early."""
    sys.argv = [script, *rest]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(script).resolve().parent))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except SystemExit as error:
        return error if error.code else None
    except (Exception, KeyboardInterrupt) as error:  # What was found before a Ctrl-C is still worth having.
        return error
    finally:
        sys.stdout.flush()
    return None
