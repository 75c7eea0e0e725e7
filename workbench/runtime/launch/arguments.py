"""Checks a launch's shape and arguments against the kernel, the same way for a GPU and for the simulator."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.runtime import arrays
from workbench.runtime.arrays import ArrayInfo
from workbench.runtime.compile.pointees import MAP_PARAMETERS
from workbench.runtime.errors import LaunchError
from workbench.runtime.launch.tensormap import TensorMap
from workbench.sim import Multicast, tensormaps
from workbench.sim.ptx import Variable

Dims = int | Sequence[int]
Dim3 = tuple[int, int, int]
Argument = ArrayInfo | TensorMap | Multicast | np.generic | None


@dataclass(frozen=True)
class Shape:
    """How many threads a launch has, and what each block shares."""

    grid: Dim3
    block: Dim3
    shared_mem: int
    cluster: Dim3 | None
    cooperative: bool = False


def _dim3(what: str, value: Dims) -> Dim3:
    try:
        sides = [operator.index(side) for side in (value if isinstance(value, Sequence) else [value])]
    except TypeError:
        sides = []
    if not 1 <= len(sides) <= 3:
        raise LaunchError(f"The {what} must be a tuple of one to three integers, not {value!r}.")
    x, y, z = (*sides, 1, 1)[:3]
    return x, y, z


def shape(grid: Dims, block: Dims, shared_mem: int, cluster: Dims | None, cooperative: bool = False) -> Shape:
    """The sizes as tuples of three. `limits.fitted` says whether they are allowed."""
    if not isinstance(shared_mem, int | np.integer) or shared_mem < 0:
        raise LaunchError(f"`shared_mem` is a number of bytes, not {shared_mem!r}.")
    cluster = None if cluster is None else _dim3("cluster", cluster)
    return Shape(_dim3("grid", grid), _dim3("block", block), int(shared_mem), cluster, bool(cooperative))


def bind(name: str, parameters: Sequence[Variable], args: Sequence[object]) -> list[Argument]:
    """One checked value for each parameter. A Python number takes its parameter's type."""
    if not isinstance(args, tuple | list):
        raise LaunchError(f"The arguments go in a tuple, such as `(x,)`, not in a bare {type(args).__name__}.")
    if len(args) != len(parameters):
        raise LaunchError(f"{name} takes {len(parameters)} argument{'s' * (len(parameters) != 1)}, not {len(args)}.")
    bound = []
    for position, (parameter, value) in enumerate(zip(parameters, args, strict=True)):
        try:
            bound.append(_bind(parameter, value))
        except (TypeError, OverflowError) as error:
            raise LaunchError(f"For {name}, args[{position}] must be {_wanted(parameter)}. {error}") from None
    return bound


def _family(parameter: Variable) -> str:
    """`f` for a float, `u` or `s` for an integer or pointer, `b` for untyped bits such as a struct."""
    return parameter.type[0]


def _wanted(parameter: Variable) -> str:
    family, size = _family(parameter), parameter.size
    if family == "f":
        return f"a {8 * size}-bit float"
    if family == "b":
        return "a tensor map or a struct of 128 bytes" if size == tensormaps.SIZE else f"a value of {size} bytes"
    return "an array or a 64-bit integer" if size == 8 else f"{'an' if size == 1 else 'a'} {8 * size}-bit integer"


def _bind(parameter: Variable, value: object) -> Argument:
    family, size = _family(parameter), parameter.size
    if isinstance(value, TensorMap):
        if size != tensormaps.SIZE and (size != 8 or family == "f"):
            raise TypeError(MAP_PARAMETERS)
        if size == tensormaps.SIZE and parameter.align % 64:
            raise TypeError(f"A tensor map's struct must be declared `alignas(64)`; this one has {parameter.align}.")
        return value
    if isinstance(value, Multicast):
        _bind(parameter, value.array)  # It is a pointer, as an array is.
        return value
    if isinstance(value, np.ndarray) and value.dtype.names and value.ndim == 0:
        value = value[()]
    if value is None or isinstance(value, ArrayInfo) or arrays.kind_of(value):
        if (size, parameter.align) != (8, 8) or family == "f":  # A struct that holds one pointer passes too.
            raise TypeError("It is None, a null pointer." if value is None else "It is an array.")
        return None if value is None else arrays.describe(value)
    if isinstance(value, np.generic):
        is_integer = value.dtype.kind in "iub"
        if value.dtype.itemsize != size or (family == "f" and is_integer) or (family in "us" and not is_integer):
            raise TypeError(f"It is of type {value.dtype}, which has {value.dtype.itemsize} bytes.")
        return value
    if isinstance(value, int | float) and family == "f":
        return np.dtype(f"f{size}").type(value)
    if isinstance(value, int) and family in "us":
        # PTX does not say whether a parameter is signed, so either range will do.
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
            raise OverflowError(f"{value:,} does not fit.")
        return np.dtype(f"{'i' if value < 0 else 'u'}{size}").type(value)
    advice = " Give a NumPy scalar of the exact type." if family == "b" else ""
    raise TypeError(f"It is a Python {type(value).__name__}.{advice}")


def fingerprint(args: Sequence[object]) -> tuple[Hashable, list[object]]:
    """A quick key that two sets of GPU arguments share if one prepared launch serves both, and their arrays."""
    if type(args) not in (tuple, list):
        raise TypeError("The arguments are not in a tuple.")
    keys: list[Hashable] = []
    given = []
    for value in args:
        if value is None or isinstance(value, int):
            keys.append(value)
        elif key := arrays.pointer_key(value):
            keys.append(key)
            given.append(value)
        elif isinstance(value, np.generic):
            keys.append((value.dtype, value.tobytes()))
        elif isinstance(value, float):
            keys.append(value.hex())  # 0.0 equals -0.0, and a NaN equals nothing.
        elif isinstance(value, TensorMap):
            info, settings = value.info, (value.box, value.swizzle, value.l2_promotion, value.packed, value.traversal)
            keys.append((info.kind, info.device, info.shape, info.strides, info.dtype, settings))
            given.append(info.source)
        else:
            raise TypeError("This argument has no quick key.")
    return tuple(keys), given


def array_of(argument: Argument) -> ArrayInfo | None:
    """The array behind a pointer or a tensor map."""
    if isinstance(argument, TensorMap):
        return argument.info
    return argument if isinstance(argument, ArrayInfo) else None
