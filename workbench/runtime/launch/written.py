"""Which of a kernel's pointers it may write through, read from its PTX."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.sim import PTXError, ptx
from workbench.sim.ptx import Address, Name, Operand, Vector

Register = tuple[ptx.Scope | None, str]
"""A name, with the scope that declares it: two pieces of inline PTX may use one name. A parameter has no scope."""

_HINTS = ("prefetch", "fence", "applypriority")


@functools.lru_cache(maxsize=256)
def written_parameters(text: str, entry: str) -> list[bool]:
    """For each parameter of the kernel, whether an address that is stored to can derive from it.

    A pointer that is itself stored, or passed to a function, counts as written, since its later uses are out of sight.
    """
    try:
        kernel = ptx.parse(text).entry(entry)
    except PTXError:  # A GPU runs more than the simulator reads.
        return [True] * len(ptx.signature(text, entry).parameters)
    reached = _stored_through(kernel)
    return [(None, parameter.name) in reached for parameter in kernel.parameters]


def written_variables(module: ptx.Module) -> set[str]:
    """The `__device__` variables that some function of the module may write, by the same rule."""
    reached = {name for function in module.functions.values() for _, name in _stored_through(function)}
    return {name for name in reached & module.scope.variables.keys() if module.scope.variables[name].space == "global"}


def _stored_through(kernel: ptx.Function) -> set[Register]:
    sources: defaultdict[Register, list[Register]] = defaultdict(list)
    pending: list[Register] = []
    for instruction in kernel.body or ():
        opcode, operands, scope = instruction.opcode, instruction.operands, instruction.scope
        if not operands or opcode.startswith("setp") or any(hint in opcode for hint in _HINTS):
            continue
        values = [operand for operand in operands[1:] if not isinstance(operand, Address)]
        if isinstance(operands[0], Address):  # A store or a copy names its destination first.
            pending += _registers([operands[0], *values], scope)
        elif opcode.startswith("atom"):
            pending += _registers(operands[1:], scope)
        else:
            for result in _registers(operands[:1], scope):
                sources[result] += _registers(operands[1:] if opcode.startswith("ld.param") else values, scope)
    reached = set()
    while pending:
        reached.add(register := pending.pop())
        pending += sources.pop(register, ())
    return reached


def _registers(operands: Sequence[Operand], scope: ptx.Scope) -> Iterator[Register]:
    for operand in operands:
        if isinstance(operand, Name):
            yield next((outer for outer in scope.chain() if outer.register_type(operand.text)), None), operand.text
        elif isinstance(operand, Vector | Address):
            yield from _registers(operand.items if isinstance(operand, Vector) else [operand.base], scope)
