"""cuRAND's generators. The library has a version of each for the host, which needs no GPU, and that is what runs."""

import ctypes
import functools
from dataclasses import dataclass

import numpy as np

from workbench import sim
from workbench.frontends.programs.calls.copies import Rows
from workbench.frontends.programs.calls.table import Int, call, plain_name
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Accesses, Work

#: What follows curandGenerate in each call's name, and the type of its numbers.
_DRAWN = {"": "u4", "LongLong": "u8"} | {
    f"{law}{width}": kind
    for law in ("Uniform", "Normal", "LogNormal")
    for width, kind in (("", "f4"), ("Double", "f8"))
}


@dataclass
class Generator:
    own: ctypes.c_void_p
    stream: int = 0


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda import pathfinder

    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("curand").abs_path)


@call("curandCreateGeneratorHost")
def curandCreateGenerator(cuda: Session, out: int, kind: Int) -> int:
    status = int(_library().curandCreateGeneratorHost(ctypes.byref(own := ctypes.c_void_p()), kind))
    cuda.give(out, "Q", cuda.keep(Generator(own)))
    return status


@call(
    *("curandSetPseudoRandomGeneratorSeed", "curandSetGeneratorOffset", "curandSetGeneratorOrdering"),
    *("curandSetQuasiRandomGeneratorDimensions", "curandGenerateSeeds"),
)
def curandDestroyGenerator(cuda: Session, generator: int, value: int) -> int:
    own = cuda.get(generator, Generator, destroy="Destroy" in cuda.call.name).own
    return int(_library()[cuda.call.name](own, ctypes.c_uint64(value)))


@call()
def curandSetStream(cuda: Session, generator: int, stream: int) -> None:
    cuda.get(generator, Generator).stream = stream


@call(*(f"curandGenerate{ending}" for ending in _DRAWN))
def curandGenerate(cuda: Session, handle: int, out: int, count: int) -> int:
    name, generator = plain_name(cuda.call.name), cuda.get(handle, Generator)
    dtype = np.dtype(_DRAWN[name.removeprefix("curandGenerate")])
    rows = Rows(out, count * dtype.itemsize)
    found, numbers = rows.find(cuda, "writes"), np.empty((1, rows.width), np.uint8)
    # A mean and a deviation go on in the registers that they came in, whether they are floats or doubles.
    floats = map(ctypes.c_double, np.frombuffer(cuda.call.floats, np.float64))
    if status := int(_library()[name](generator.own, numbers.ctypes, ctypes.c_size_t(count), *floats)):
        return status

    def do() -> Accesses:
        if not found:
            rows.put(cuda, numbers)
            return []
        sim.host.copy(found[1], numbers)
        return [rows.touched(found[0], "writes")]

    cuda.submit(cuda.stream(generator.stream), Work(name, cuda.call.frames, do))
    return 0
