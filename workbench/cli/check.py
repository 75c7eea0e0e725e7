"""`workbench check`: a script's launches under the simulator's checks, for CI on machines without a GPU."""

import argparse
import json
import os
import runpy
import sys
import tempfile
import traceback
from pathlib import Path

from workbench import sim
from workbench.runtime.launch.run import CHILD_LOG, Watcher, log_children, process_watchers

CLEAN, FAULT, NOT_CHECKED = 0, 1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="count the simulator's warnings as faults")
    parser.add_argument("--budget", type=int, metavar="STEPS", help="steps after which a loop counts as endless")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module, such as pytest")
    parser.add_argument("script", metavar="SCRIPT", help="a Python file that launches kernels")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="the script's own arguments")
    parser.epilog = "Exit status: 0 if all launches are clean, 1 on a fault, 2 if the script fails or launches nothing."


def run(arguments: argparse.Namespace) -> int:
    script = arguments.script
    if not arguments.is_module and (not Path(script).is_file() or Path(script).suffix in (".cu", ".ptx", ".ipynb")):
        print(f"workbench check: {script} is not a Python script.", file=sys.stderr)
        return NOT_CHECKED
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # So `wb.to_device` leaves the arrays where the checks are.
    budget = {} if arguments.budget is None else {"budget": arguments.budget}
    watcher = Watcher({"checks": True, **budget})
    with tempfile.NamedTemporaryFile(prefix="workbench-check-") as log:
        # A forked child inherits the second watcher, and any other makes its own from the variable.
        settings, before = (log.name, os.getpid(), watcher.simulator_options), list(process_watchers)
        os.environ[CHILD_LOG] = json.dumps(settings)
        process_watchers.extend([watcher, log_children(*settings)])
        try:
            error = _run_script(script, arguments.rest, arguments.is_module)
        finally:
            process_watchers[:] = before
            del os.environ[CHILD_LOG]
        children = [json.loads(line) for line in log]

    # A fault counts even if the script caught it. One found before its launch reaches us only as the script's error.
    faults = list(dict.fromkeys([*watcher.faults, *([error] if isinstance(error, sim.KernelFault) else [])]))
    for fault in faults:
        print(f"{_callers(fault)}KernelFault: {fault}\n", file=sys.stderr)
    elsewhere = [launch["fault"] for launch in children if "fault" in launch]
    for text in elsewhere:
        print(f"In a child process, KernelFault: {text}\n", file=sys.stderr)
    if isinstance(error, SystemExit):
        print(f"{script} exited with {error.code!r}.", file=sys.stderr)
    elif error and error not in faults:
        print(_callers(error), *traceback.format_exception_only(error), sep="", file=sys.stderr)
    clean = [run.report.warnings for run in watcher.runs] + [
        each["warnings"] for each in children if "warnings" in each
    ]
    warnings, faulty = len({warning for launch in clean for warning in launch}), len(faults) + len(elsewhere)
    counts = {"launch": len(clean) + faulty, "fault": faulty, "warning": warnings}
    words = [f"{n} {noun if n == 1 else noun + 'e' * noun.endswith('h') + 's'}" for noun, n in counts.items()]
    print(f"Checked in the simulator: {', '.join(words)}.", file=sys.stderr)
    if faulty or (warnings and arguments.strict):
        return FAULT
    if not error and not clean:
        print("Nothing was checked: only launches of a wb.Kernel on host arrays are.", file=sys.stderr)
    return NOT_CHECKED if error or not clean else CLEAN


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
    except Exception as error:
        return error
    finally:
        sys.stdout.flush()
    return None


def _callers(error: BaseException) -> str:
    """The part of the traceback that is the user's own code."""
    ours = (str(Path(__file__).parents[1]) + os.sep, "<frozen runpy>")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join(traceback.format_list(frames))
