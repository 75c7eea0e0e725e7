"""Jumps, calls and exits."""

from __future__ import annotations

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.decode import Decoder, instruction
from workbench.sim.isa.execution.system import SYSTEM_CALLS
from workbench.sim.machine.events import GridDependency
from workbench.sim.machine.program import Frame, Jumps, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group
from workbench.sim.ptx.names import readable
from workbench.sim.ptx.types import Unsupported

MAX_DEPTH = 128


def _name(operand: ptx.Operand) -> str:
    if not isinstance(operand, ptx.Name):
        raise Unsupported("an operand must be a name")
    return operand.text


def _split(group: Group, keys: Array) -> Jumps:
    keys = group.spread(keys)
    return [(int(key), Group(group.ids[keys == key])) for key in np.unique(keys)]


@instruction("bra")
def branch(d: Decoder) -> Step:
    """Each thread jumps for itself, and warps come together again as soon as they can."""
    d.flag("uni")
    target = d.label(_name(d.next()))
    return d.step(lambda m, g: [(target, g)], targets=(target,), falls_through=False)


@instruction("brx.idx")
def branch_by_index(d: Decoder) -> Step:
    """A jump through a table."""
    d.flag("uni")
    index, table = d.source("u32"), _name(d.next())
    labels = next((s.jump_tables[table] for s in d.instruction.scope.chain() if table in s.jump_tables), [])
    targets = tuple(map(d.label, labels))

    def run(m: Machine, g: Group) -> Jumps:
        jumps = _split(g, index(m, g))
        if jumps[-1][0] >= len(targets):
            thread = int(jumps[-1][1].ids[0])
            summary = f"{m.threads.name(thread)} takes entry {jumps[-1][0]} of a table of {len(targets)} jumps."
            raise m.fault("out-of-bounds", summary, thread)
        return [(targets[key], group) for key, group in jumps]

    return d.step(run, targets=targets, falls_through=False)


def _copy_local(m: Machine, g: Group, to: int, source: int, size: int) -> None:
    for data in (m.local.data, m.local.undefined, m.local.origins):
        if data is not None:
            rows = data.reshape(m.threads.count, -1)
            rows[g.index, to : to + size] = rows[g.index, source : source + size]


def _push(m: Machine, g: Group, caller: Frame, callee: Frame) -> None:
    """Add a call's frame to its threads' stacks. A launch always gets room for the kernel's own."""
    frames, own = m.launch.options.frames, m.launch.options.frames.get(m.program.entry.name, 0)
    before = (
        m.registers[caller.register(None, "stack in use", "b32")][g.index] if caller.depth else np.full(g.size, own)
    )
    used = before + frames.get(callee.function.name, 0)
    m.registers[callee.register(None, "stack in use", "b32")][g.index] = used
    if (over := used > (room := max(m.launch.options.stack, own))).any():
        thread = int(g.ids[np.argmax(over)])
        summary = (
            f"{m.threads.name(thread)} overflows its stack of {room:,} bytes, {callee.depth} calls deep. "
            f"Each call of {readable(callee.function.name)} takes {frames.get(callee.function.name, 0):,}."
        )
        cure = "Write the recursion as a loop. Or raise cudaLimitStackSize on the GPU, and give the simulator `stack=`."
        raise m.fault("limit", summary, thread, cure=cure)


@instruction("call")
def call(d: Decoder) -> Step:
    """Direct, indirect and recursive calls; `printf` and `assert`."""
    d.flag("uni")
    caller, program = d.frame, d.program

    def variables() -> list[ptx.Variable]:
        items = d.items() if d.operands and isinstance(d.operands[0], ptx.Vector) else ()
        found = [d.variable(item) for item in items]
        if not all(variable in caller.locals for variable in found):
            raise Unsupported("a call's arguments and results must be .param variables")
        return [variable for variable in found if variable]

    results, callee, arguments = variables(), d.next(), variables()
    d.operands.clear()  # an indirect call's prototype
    if d.register(callee) is None:
        function = program.module.functions.get(_name(callee))
        if system_call := SYSTEM_CALLS.get(_name(callee)):
            return d.step(lambda m, g: system_call(m, g, *(caller.locals[v] for v in arguments + results)))
        if function is None or function.body is None:
            raise Unsupported(f"the function {_name(callee)} is not defined in this PTX")
    pointer = d.source("s64", callee)

    def enter(m: Machine, g: Group, address: int) -> Frame:
        thread = int(g.ids[0])
        if address not in program.callees:
            raise m.fault("out-of-bounds", f"{m.threads.name(thread)} calls an address that is no function's.", thread)
        if caller.depth >= MAX_DEPTH:
            summary = f"{m.threads.name(thread)} nests calls more than {MAX_DEPTH} deep."
            raise m.fault("limit", summary, thread, cure="Check the recursion's base case, or write it as a loop.")
        frame = program.frame(program.callees[address], caller.depth + 1)
        if program.local_size > m.local.size:
            m.local.grow(program.local_size)
        for parameter, argument in zip(frame.function.parameters, arguments, strict=False):
            _copy_local(m, g, frame.locals[parameter], caller.locals[argument], min(parameter.size, argument.size))
        m.registers[frame.return_register][g.index] = m.step.index
        m.undefined.enter(frame, g)
        if m.launch.options.frames:
            _push(m, g, caller, frame)
        if (stack := frame.registers.get((None, "stack"))) is not None:  # what alloca has taken
            m.registers[stack][g.index] = 0
        return frame

    def run(m: Machine, g: Group) -> Jumps:
        callees = _split(g, pointer(m, g))
        return [(enter(m, group, address).start, group) for address, group in callees]

    return d.step(run, results=tuple(caller.locals[variable] for variable in results))


@instruction("ret", "exit")
def leave(d: Decoder) -> Step:
    """From a function, or from the kernel."""
    d.flag("uni")
    frame = d.frame
    return_register = frame.return_register

    def exit_kernel(m: Machine, g: Group) -> Jumps:
        m.exit(g)
        return []

    def return_to_caller(m: Machine, g: Group) -> Jumps:
        calls = _split(g, m.registers[return_register][g.index])
        for site, group in calls:
            for result, to in zip(frame.function.results, m.program.steps[site].results, strict=False):
                _copy_local(m, group, to, frame.locals[result], result.size)
        return [(site + 1, group) for site, group in calls]

    return d.step(exit_kernel if d.name == "exit" or frame.depth == 0 else return_to_caller, falls_through=False)


@instruction("trap", "brkpt")
def trap(d: Decoder) -> Step:
    """Ends the launch with a fault."""

    def run(m: Machine, g: Group) -> None:
        raise m.fault("trap", f"{m.threads.name(int(g.ids[0]))} runs `{d.name}`.", int(g.ids[0]))

    return d.step(run, falls_through=False)


@instruction("nanosleep")
def sleep(d: Decoder) -> Step:
    """Lets other threads run."""
    d.source(d.require("u32"))
    return d.step(lambda m, g: setattr(m, "polled", True))


@instruction("griddepcontrol", "pmevent")
def no_effect(d: Decoder) -> Step:
    """Launches run one by one here, and a check finds what an overlap would break. `pmevent` does nothing."""
    if action := d.option("wait", "launch_dependents"):
        return d.step(lambda m, g: m.emit(GridDependency(g, action)))
    d.flag("mask")
    return d.nothing()
