"""One simulated launch, from its arguments to its report."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence

import numpy as np

from workbench.sim import isa
from workbench.sim.checks import CHECKS
from workbench.sim.checks.dependent import Dependency
from workbench.sim.checks.global_races import Footprint
from workbench.sim.checks.unset import unset_variables
from workbench.sim.faults import KernelFault, KernelWarning, refuses_briefly, warn
from workbench.sim.findings import Allow, CutShort, Findings
from workbench.sim.machine import limits
from workbench.sim.machine.budget import MAX_STEPS
from workbench.sim.machine.grid import Launch, Options
from workbench.sim.machine.memory import arguments
from workbench.sim.machine.memory.mirrors import Mirrors
from workbench.sim.machine.memory.touched import Touched
from workbench.sim.machine.state import Subscriber
from workbench.sim.machine.threads import Array
from workbench.sim.report.profile import Profile
from workbench.sim.report.stops import Stop, Stopped, Stopper
from workbench.sim.report.summary import Report
from workbench.sim.report.trace import Trace
from workbench.sim.source import Sources


@refuses_briefly
def run(
    ptx: str,
    name: str,
    grid: Sequence[int],
    block: Sequence[int],
    args: Sequence[arguments.Argument],
    *,
    shared_mem: int = 0,
    cluster: Sequence[int] | None = None,
    cooperative: bool = False,
    registers: int = 0,
    frames: Mapping[str, int] | None = None,
    padded: Callable[[], Sequence[Array]] | None = None,
    sources: Mapping[str, str] | None = None,
    variables: MutableMapping[str, Array] | None = None,
    unset: Mapping[str, tuple[str, str]] | None = None,
    progress: Callable[[int, int], None] | None = None,
    fmad: bool = True,
    overlap: bool = False,
    mirrors: Mirrors | None = None,
    touched: list[Touched] | None = None,
    checks: bool = True,
    budget: int | None = None,
    stack: int = 1024,
    trace: bool = False,
    stop: Stop | int | None = None,
    allow: Iterable[Allow | str] | Allow | str = (),
    subscribers: Sequence[Subscriber] = (),
) -> Report:
    """Run the kernel `name` of a PTX module on the CPU. Arrays are written in place.

    `args` holds arrays, None for a null pointer, NumPy scalars and tensor maps. `sources` gives the text of the files
    that the PTX's line information names. `variables` keeps the module's __device__ variables from launch to launch.
    `progress` is called with the blocks done and their total. `fmad=False` is for PTX that ptxas gets with that option.
    `unset` has the variables that must not be read, each with a reason and a cure. A `cooperative` launch may use
    `grid.sync()`. `registers`, a thread's, counts in how many blocks the chip holds at once.
    `frames` has each function's bytes of stack, where calls nest so that ptxas cannot add them up. They must fit in
    `stack`. `padded` gives the structs that may go to global memory with their padding, as `Structs.member_bits` does.
    `overlap` lets it start while this thread's previous launch still runs, as far as the checks are concerned.
    For whole programs, `mirrors` has second addresses of arrays, and `touched` gets what a checked launch accessed.

    `checks=False` turns off the checks that the hardware does not make. `budget` is the number of steps after which a
    batch of blocks counts as an endless loop; by default that depends on whether the loop nears its end.
    `trace` records `Report.events()`. `stop` ends the launch at a line, and
    leaves `Report.snapshot`. Findings that `allow` covers go to `Report.allowed`, and raise nothing. Each of
    `subscribers` is called with every batch's machine, to subscribe to its events.
    """
    if budget is not None and not 1 <= budget <= MAX_STEPS:
        raise ValueError(f"The budget must be from 1 to {MAX_STEPS:,} steps, not {budget:,}.")
    if shared_mem < 0:
        raise ValueError(f"`shared_mem` is a number of bytes, not {shared_mem}.")
    variables = {} if variables is None else variables
    texts, findings, profile = Sources(ptx, sources), Findings(allow), Profile()
    try:
        with np.errstate(all="ignore"):
            program = isa.load(ptx, name, fmad)
            directives, target = program.entry.directives, program.module.target
            shape = limits.launch_shape(directives, grid, block, cluster)
            shared, room = program.shared_before_dynamic + shared_mem, limits.shared_limit(program.capability)
            if reason := limits.refusal(shape, directives, target, shared, target, room):
                raise KernelFault("limit", reason)
            resident = limits.room(shape, program.capability, shared, registers)
            if cooperative and (reason := limits.cooperative_refusal(shape, resident.blocks)):
                raise KernelFault("limit", f"{reason} {resident}", cure="Launch fewer blocks, and loop over the work.")
            memory = arguments.load(program, args, variables, checks)
            memory.mirrors = mirrors or memory.mirrors
            memory.padded = padded
    except KernelFault as fault:  # without the simulator's own frames, which would bury the message
        raise fault.quoting(texts) from None
    stopper = None if stop is None else Stopper(stop if isinstance(stop, Stop) else Stop(stop), program, shape)
    tracer = Trace() if trace else None
    recorders = [recorder.subscribe for recorder in (stopper, profile, tracer) if recorder]
    subscribers = [*subscribers, functools.partial(unset_variables, unset)] if checks and unset else subscribers
    every_check = (*CHECKS, Dependency(overlap).subscribe)
    listeners = [*recorders, *(every_check if checks else ()), *subscribers]
    options = Options(checks, budget, progress, listeners, not subscribers, resident, stack, frames or {})
    launch = Launch(program, shape, shared_mem, memory, texts, options, findings)
    if cooperative:  # its size, and a counter
        launch.grid_workspace, _ = memory.expose(np.array([8, 0], np.uint32), "the counter of grid.sync()")

    fatal, finished = None, False
    try:
        with np.errstate(all="ignore"), contextlib.suppress(Stopped, CutShort):
            launch.run()
            finished = True
    except KernelFault as fault:
        fatal = fault
    finally:
        memory.close()
        print(end="".join(launch.printed))

    if touched is not None:
        touched += (each for shadow in launch.part(Footprint).shadows.values() for each in shadow.touched())
    findings.settle(fatal, finished)
    snapshot, warnings = stopper.snapshot if stopper else None, list(launch.warnings.values())
    allowed = [fault.quoting(texts) for fault in findings.allowed.values()]
    report = Report(
        name, target, profile, texts, tracer, snapshot, warnings, "".join(launch.printed), allowed, finished
    )
    if faults := findings.in_order(fatal):
        first = faults[0].quoting(texts, [fault.quoting(texts) for fault in faults[1:]])
        first.report = report
        raise first
    if stopper and snapshot is None:
        raise ValueError(
            f"The kernel ran to its end and never met {stopper.stop}: that warp made {stopper.visits} visits."
        )
    for message in warnings:
        warn(message, KernelWarning)
    return report
