"""From a step's NumPy code to operations for lanes.c, by running it on stand-ins for the registers.

A stand-in allows only what treats each thread by itself. Anything else raises, and the step stays with the scheduler.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from types import SimpleNamespace
from typing import NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike

from workbench.sim.machine.memory import addresses
from workbench.sim.machine.program import Program, Step
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Array, Group

Code = IntEnum(
    "Code",
    "MOVE ADD SUBTRACT MULTIPLY AND OR XOR SHIFT_LEFT SHIFT_RIGHT SHIFT_SIGNED EQUAL LESS LESS_SIGNED "
    "DIVIDE DIVIDE_SIGNED REMAINDER REMAINDER_SIGNED SELECT "
    "REAL_ADD REAL_SUBTRACT REAL_MULTIPLY REAL_DIVIDE REAL_EQUAL REAL_LESS WIDEN NARROW FROM_SIGNED TO_SIGNED "
    "NUMPY LEAVE_IF LOCATE LOAD STORE STORED",
    start=0,
)
WIDEST = 16  # bytes in an access, as in lanes.c
_WINDOWS: dict[str | None, int] = {"local": addresses.LOCAL, "shared": addresses.SHARED}
_BOOL, _F32, _F64, _I64, _U64 = map(np.dtype, (bool, np.float32, np.float64, np.int64, np.uint64))

# For each ufunc that lanes.c has: its code for unsigned and for signed integers, and for floats.
_CODES: dict[np.ufunc, tuple[Code | None, ...]] = {
    np.add: (Code.ADD, Code.ADD, Code.REAL_ADD),
    np.subtract: (Code.SUBTRACT, Code.SUBTRACT, Code.REAL_SUBTRACT),
    np.multiply: (Code.MULTIPLY, Code.MULTIPLY, Code.REAL_MULTIPLY),
    np.divide: (None, None, Code.REAL_DIVIDE),
    np.floor_divide: (Code.DIVIDE, Code.DIVIDE_SIGNED, None),
    np.fmod: (Code.REMAINDER, Code.REMAINDER_SIGNED, None),
    np.bitwise_and: (Code.AND, Code.AND, None),
    np.bitwise_or: (Code.OR, Code.OR, None),
    np.bitwise_xor: (Code.XOR, Code.XOR, None),
    np.left_shift: (Code.SHIFT_LEFT, Code.SHIFT_LEFT, None),
    np.right_shift: (Code.SHIFT_RIGHT, Code.SHIFT_SIGNED, None),
    np.equal: (Code.EQUAL, Code.EQUAL, Code.REAL_EQUAL),
    np.less: (Code.LESS, Code.LESS_SIGNED, Code.REAL_LESS),
}
# Other ufuncs in terms of those: for integers and floats alike, for integers, and for floats.
_Rules = dict[np.ufunc, Callable[..., object]]
_FOR_ALL: _Rules = {
    np.greater: lambda a, b: b < a,
    np.less_equal: lambda a, b: (a < b) | (a == b),
    np.greater_equal: lambda a, b: b <= a,
    np.not_equal: lambda a, b: ~(a == b),
}
_FOR_INTEGERS: _Rules = {
    np.invert: lambda a: a ^ ~np.zeros(1, a.dtype),
    np.negative: lambda a: 0 - a,
    np.absolute: lambda a: np.where(a < 0, -a, a),
    np.minimum: lambda a, b: np.where(a < b, a, b),
    np.maximum: lambda a, b: np.where(a < b, b, a),
}
_FOR_FLOATS: _Rules = {
    np.isnan: lambda a: a != a,
    np.isinf: lambda a: np.abs(a) == np.inf,
    np.isfinite: lambda a: np.abs(a) < np.inf,
    np.signbit: lambda a: a.view(f"i{a.itemsize}") < 0,
    np.negative: lambda a: (a.view(f"u{a.itemsize}") ^ 1 << 8 * a.itemsize - 1).view(a.dtype),
    np.absolute: lambda a: (a.view(f"u{a.itemsize}") << 1 >> 1).view(a.dtype),
}


class Untraceable(TypeError):
    """The code does more than treat each thread by itself."""


def words(values: Array) -> Array:
    """Values as lanes.c holds them."""
    return (values if values.dtype.kind in "biu" else values.view(f"u{values.itemsize}")).astype(np.uint64)


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array with an element for each thread."""

    ndim = 1

    def __init__(self, tape: Tape, slot: int, dtype: np.dtype) -> None:
        self.tape, self.slot, self.dtype, self.itemsize = tape, slot, dtype, dtype.itemsize

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise Untraceable

    __array__ = __bool__ = __len__ = __iter__ = _refuse

    def any(self, where: object = None) -> bool:
        """Some other thread might be one, so the code must be right for this thread if the answer is yes."""
        return True

    def view(self, dtype: DTypeLike) -> Value:
        to = np.dtype(dtype)
        if to.itemsize != self.itemsize or (to == _BOOL) != (self.dtype == _BOOL):
            raise Untraceable
        same = self.itemsize == 8 or (to.kind == "i") == (self.dtype.kind == "i")
        return Value(self.tape, self.slot, to) if same else self.tape.add(Code.MOVE, to, self)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Value:
        of, to, add = self.dtype, np.dtype(dtype), self.tape.add
        if of == to:
            return self
        if to == _BOOL:
            return cast(Value, self != 0)
        if of.kind in "biu" and to.kind in "iu":
            return Value(self.tape, self.slot, to) if to.itemsize == 8 else add(Code.MOVE, to, self)
        if (of, to) in ((_F32, _F64), (_F64, _F32)):
            return add(Code.WIDEN if to == _F64 else Code.NARROW, to, self)
        if to == _F64 and of.kind in "biu" and of != _U64:
            return add(Code.FROM_SIGNED, to, self)
        if of == _F64 and to.kind in "iu" and to != _U64:
            return add(Code.TO_SIGNED, to, self)
        return self.tape.ask_numpy(lambda values: values.astype(to), [to], self)[0]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Operand, dtype: DTypeLike | None = None, out: object = None
    ) -> object:
        if method != "__call__" or ufunc.signature or out is not None:
            raise Untraceable
        given = [type(x) if type(x) in (int, float) else getattr(x, "dtype", _BOOL) for x in inputs]
        signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
        types = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature)
        operands = [self.tape.value(x, to) for x, to in zip(inputs, types, strict=False)]
        kind, is_real = types[0].kind, types[0] in (_F32, _F64)
        is_logic = ufunc in (np.invert, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.equal, np.not_equal)
        if len(set(types[: ufunc.nin])) == 1 and (is_real or kind in "iu" or (kind == "b" and is_logic)):
            if rule := _FOR_ALL.get(ufunc) or (_FOR_FLOATS if is_real else _FOR_INTEGERS).get(ufunc):
                return rule(*operands)
            if code := _CODES.get(ufunc, (None,) * 3)[2 if is_real else kind == "i"]:
                if not is_real:
                    return self.tape.add(code, types[-1], *operands)
                # A float64 has over twice a float32's bits, so rounding its result again changes nothing.
                wide = _BOOL if types[-1] == _BOOL else _F64
                return self.tape.add(code, wide, *(x.astype(_F64) for x in operands)).astype(types[-1])
        results = self.tape.ask_numpy(ufunc, list(types[ufunc.nin :]), *operands)
        return results[0] if ufunc.nout == 1 else results

    def __array_function__(self, function: object, types: object, args: list[Operand], kwargs: object) -> object:
        if function is np.where and len(args) == 3:
            choices = [np.zeros(1, x.dtype) if isinstance(x, Value) else x for x in args[1:]]
            to, tape = np.result_type(*choices), self.tape
            return tape.add(Code.SELECT, to, tape.value(args[0], _BOOL), *(tape.value(x, to) for x in args[1:]))
        if function is np.clip and len(args) == 3 and self is args[0]:
            low, high = (cast(Array, x) for x in args[1:])
            return np.where(self < low, low, np.where(self > high, high, cast(Array, self)))
        if function is np.flatnonzero:  # threads that need care one by one get it from the scheduler
            self.tape.leave_if(self)
            return ()
        if function is np.atleast_1d:
            return self
        if function is np.broadcast_arrays:
            return args
        raise Untraceable


Operand = Value | Array | np.generic | float


class _Column:
    """Stands for an array over the batch, which a step indexes with its group."""

    def __init__(self, tape: Tape, read: Callable[[Machine], Array], key: object, dtype: np.dtype) -> None:
        self._tape, self._read, self._key, self._dtype = tape, read, key, dtype

    def __getitem__(self, index: object) -> Value:
        if index is not _GROUP.index:
            raise Untraceable
        if self._key not in self._tape.inputs:
            self._tape.inputs[self._key] = self._tape.new_slot(), self._read
        return Value(self._tape, self._tape.inputs[self._key][0], self._dtype)

    def __setitem__(self, index: object, values: Operand) -> None:
        self._tape.write(self._key, self[index], values)


class _Registers:
    def __init__(self, tape: Tape, program: Program) -> None:
        self._tape, self._program = tape, program

    def __getitem__(self, number: int) -> _Column:
        return _Column(self._tape, lambda m: m.registers[number], number, self._program.registers[number].dtype)


def _axis(name: str, axis: int, m: Machine) -> Array:
    return getattr(m.threads, name)[axis]


class _Group:
    index = object()

    def of(self, column: _Column) -> Value:
        return column[self.index]

    def put(self, column: _Column, values: Operand) -> None:
        column[self.index] = values

    def spread(self, values: Operand) -> Operand:
        return values


_GROUP = cast(Group, _Group())


class Tape:
    """The operations of a batch's traced steps, and the slots that they use."""

    def __init__(self, machine: Machine) -> None:
        self.operations: list[list[int]] = []
        self.slots = 0
        self.constants: dict[int, int] = {}  # the slot of each word
        #: The slot of each register or index of a thread, and where to read it from.
        self.inputs: dict[object, tuple[int, Callable[[Machine], Array]]] = {}
        self.outputs: set[object] = set()
        #: By the operation that follows it, each piece of work that is left to NumPy. It acts on the slots.
        self.for_numpy: dict[int, Callable[[Array], None]] = {}
        self._temporaries: list[int] = []
        self._used, self._has_written = 0, False
        threads = SimpleNamespace(
            shape=machine.threads.shape, rank=_Column(self, lambda m: m.threads.rank, "rank", _I64)
        )
        for name in ("tid", "ctaid"):
            setattr(threads, name, [_Column(self, partial(_axis, name, i), (name, i), _I64) for i in range(3)])
        launch = SimpleNamespace(memory=SimpleNamespace(variables=machine.launch.memory.variables))
        registers = _Registers(self, machine.program)
        self._machine = cast(Machine, SimpleNamespace(registers=registers, threads=threads, launch=launch))

    def trace(self, step: Step) -> tuple[int, int, int] | None:
        """The range of a step's operations and its guard's slot, or None if it cannot be traced."""
        first, self._used, self._has_written = len(self.operations), 0, False
        try:
            if step.transfer and step.transfer.width <= WIDEST:
                self._transfer(step)
            elif step.pure and not step.gate:
                step.run(self._machine, _GROUP)
            elif step.name != "bra":
                return None
        except (TypeError, AttributeError, IndexError, OverflowError):
            del self.operations[first:]
            return None
        guard = -1 if step.guard is None else cast(Value, self._machine.registers[step.guard][_GROUP.index]).slot
        return first, len(self.operations), guard

    def _transfer(self, step: Step) -> None:
        assert step.transfer
        m, transfer, size = self._machine, step.transfer, step.transfer.dtype.itemsize
        window = addresses.start(_WINDOWS[transfer.space]) if transfer.space in _WINDOWS else 0
        address = self.value(transfer.address(m, _GROUP) + window, _I64)
        self.add(Code.LOCATE, _I64, address, self.value(transfer.width, _I64), self.value(bool(transfer.readers), _I64))
        for i, write in enumerate(transfer.writers):
            write(m, _GROUP, cast(Array, self.add(Code.LOAD, transfer.dtype, self.value(i * size, _I64))))
        for i, read in enumerate(transfer.readers):
            self.add(
                Code.STORE, transfer.dtype, self.value(i * size, _I64), self.value(read(m, _GROUP), transfer.dtype)
            )
        if transfer.readers:
            self.add(Code.STORED, _I64)

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def value(self, operand: Operand, dtype: np.dtype) -> Value:
        if isinstance(operand, Value):
            return operand.astype(dtype)
        if np.size(operand) != 1:
            raise Untraceable
        word = int(words(np.array(operand, dtype).reshape(1))[0])
        if word not in self.constants:
            self.constants[word] = self.new_slot()
        return Value(self, self.constants[word], dtype)

    def add(self, code: Code, dtype: np.dtype, *operands: Value) -> Value:
        result, slots = self._temporary(dtype), [*(x.slot for x in operands), 0, 0, 0][:3]
        spare = 63 if dtype == _BOOL else 64 - 8 * dtype.itemsize
        self.operations.append([code, result.slot, *slots, spare, dtype.kind == "i"])
        return result

    def write(self, key: object, register: Value, values: Operand) -> None:
        self.add(Code.MOVE, register.dtype, self.value(values, register.dtype))
        self.operations[-1][1], self._has_written = register.slot, True
        self.outputs.add(key)

    def leave_if(self, condition: Value) -> None:
        self._interrupt(Code.LEAVE_IF, condition.astype(_BOOL))

    def ask_numpy(self, function: Callable[..., object], types: list[np.dtype], *operands: Value) -> list[Value]:
        results = [self._temporary(dtype) for dtype in types]
        held = [(x.slot, x.dtype if x.dtype.kind in "biu" else f"u{x.itemsize}", x.dtype) for x in operands]

        def work(slots: Array) -> None:
            found = function(*(slots[slot].astype(raw).view(dtype) for slot, raw, dtype in held))
            for result, values in zip(results, found if isinstance(found, tuple) else [found], strict=True):
                slots[result.slot] = words(cast(Array, values))

        self._interrupt(Code.NUMPY)
        self.for_numpy[len(self.operations)] = work
        return results

    def _interrupt(self, code: Code, *operands: Value) -> None:
        if self._has_written:  # the step could then be neither left nor taken up again
            raise Untraceable
        self.add(code, _I64, *operands)

    def _temporary(self, dtype: np.dtype) -> Value:
        if self._used == len(self._temporaries):
            self._temporaries.append(self.new_slot())
        self._used += 1
        return Value(self, self._temporaries[self._used - 1], dtype)
