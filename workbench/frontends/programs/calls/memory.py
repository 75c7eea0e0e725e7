"""Allocating and freeing: device, pinned, managed and registered memory."""

import re

import numpy as np

from workbench import sim
from workbench.frontends.programs.calls.table import call, plain_name
from workbench.frontends.programs.errors import Code, Refused
from workbench.frontends.programs.heap import CAPACITY, Block, Kind
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Accesses, Work

_PITCH = 512
_TYPES = {"pinned": 1, "registered": 1, "device": 2, "managed": 3}  # cudaMemoryType


def _name(cuda: Session) -> str:
    place = cuda.place()
    return allocation_name(cuda.lines.texts.line(place), plain_name(cuda.call.name), str(place))


def allocation_name(line: str, function: str, place: str) -> str:
    """Such as "d_x (cudaMalloc at main.cu:9)". Nothing tells apart two calls on one line, so it names both."""
    written = re.findall(r"(cuda(?:Malloc|HostAlloc)\w*)[^&,;]*&\s*\(?([\w.\[\]>-]+)", line)
    functions, variables = zip(*written or [(function, "the memory")], strict=True)
    return f"{' or '.join(variables)} ({' or '.join(dict.fromkeys(functions))} at {place})"


def _allocate(cuda: Session, out: int, size: int, kind: Kind) -> None:
    cuda.give(out, "Q", 0)
    if size:
        cuda.give(out, "Q", cuda.heap.allocate(size, kind, _name(cuda), cuda.process).pointer)


@call("cuMemAlloc", "cudaMallocAsync", "cudaMallocFromPoolAsync")
def cudaMalloc(cuda: Session, out: int, size: int) -> None:
    _allocate(cuda, out, size, "device")


@call()
def cudaMallocPitch(cuda: Session, out: int, pitch: int, width: int, height: int) -> None:
    cuda.give(pitch, "Q", width := width + -width % _PITCH)
    _allocate(cuda, out, width * height, "device")


@call("cudaHostAlloc")
def cudaMallocHost(cuda: Session, out: int, size: int) -> None:
    _allocate(cuda, out, size, "pinned")


@call()
def cudaMallocManaged(cuda: Session, out: int, size: int) -> None:
    _allocate(cuda, out, size, "managed")


@call("cudaDeviceGetMemPool")
def cudaDeviceGetDefaultMemPool(cuda: Session, out: int) -> None:
    cuda.give(out, "Q", cuda.keep(object()))


def _to_free(cuda: Session, pointer: int, *kinds: Kind) -> Block:
    block = cuda.heap.near(pointer)
    if block is None:
        text, cure = f"is given {pointer:#x}, which no CUDA call allocated.", "Free what malloc gave with free."
    elif block.freed:
        text, cure = f"frees {block.name} again. It was freed {block.freed}.", "Free it once."
    elif block.pointer != pointer:
        text = f"is given a pointer to byte {pointer - block.pointer:,} of {block.name}."
        cure = "Free the pointer that the allocation gave."
    elif block.kind not in kinds or block.is_variable:
        text = f"cannot free {block.name}."
        cure = "Pinned memory goes to cudaFreeHost, and device and managed memory to cudaFree."
    else:
        return block
    raise Refused(Code.INVALID_VALUE, text, cure=cure)


def _free(cuda: Session, pointer: int, *kinds: Kind) -> None:
    if pointer:
        block = _to_free(cuda, pointer, *kinds)
        cuda.wait(cuda.pending)
        cuda.heap.free(block, f"by {plain_name(cuda.call.name)} at {cuda.place()}", cuda.process)


@call("cuMemFree")
def cudaFree(cuda: Session, pointer: int) -> None:
    _free(cuda, pointer, "device", "managed")


@call()
def cudaFreeHost(cuda: Session, pointer: int) -> None:
    _free(cuda, pointer, "pinned")


@call()
def cudaFreeAsync(cuda: Session, pointer: int, stream: int) -> None:
    if not pointer:
        return
    block, how = _to_free(cuda, pointer, "device"), f"by cudaFreeAsync at {cuda.place()}"
    in_graph = cuda.stream(stream).end.graph  # whose every launch allocates it again, at the same address

    def free() -> Accesses:
        if in_graph:
            sim.host.mark_unwritten(block.data)
        else:
            cuda.heap.free(block, how, cuda.process)
        return [(block, sim.Touched.of_rows("writes", block.address, block.size))]

    cuda.submit(cuda.stream(stream), Work("cudaFreeAsync", cuda.call.frames, free))


@call()
def cudaHostRegister(cuda: Session, pointer: int, size: int) -> None:
    if not size:
        raise Refused(Code.INVALID_VALUE)
    if any(each.pointer < pointer + size and pointer < each.pointer + each.size for each in cuda.heap.live.values()):
        raise Refused(Code.HOST_MEMORY_ALREADY_REGISTERED)
    copy = np.empty(size + pointer % 256, np.uint8)[pointer % 256 :]  # A slice keeps its alignment in the simulator.
    cuda.process.read_into(copy, pointer)
    cuda.heap.add(copy, "registered", _name(cuda), pointer)


@call()
def cudaHostUnregister(cuda: Session, pointer: int) -> None:
    if not (block := cuda.heap.near(pointer)) or block.kind != "registered":
        raise Refused(Code.HOST_MEMORY_NOT_REGISTERED)
    _free(cuda, pointer, "registered")


@call()
def cudaHostGetDevicePointer(cuda: Session, out: int, pointer: int) -> None:
    if not (block := cuda.heap.holding(pointer)) or block.kind == "device":
        raise Refused(Code.INVALID_VALUE)
    cuda.give(out, "Q", pointer)


@call()
def cudaPointerGetAttributes(cuda: Session, out: int, pointer: int) -> None:
    kind = _TYPES[block.kind] if (block := cuda.heap.holding(pointer)) else 0
    cuda.give(out, "iiQQ", kind, 0 if kind else -2, pointer * (kind != 0), pointer * (kind != 2))


@call()
def cuMemGetAddressRange(cuda: Session, start: int, size: int, pointer: int) -> None:
    if not (block := cuda.heap.holding(pointer)):
        raise Refused(Code.NOT_FOUND)
    for out, value in ((start, block.pointer), (size, block.size)):
        if out:
            cuda.give(out, "Q", value)


@call("cuMemGetInfo")
def cudaMemGetInfo(cuda: Session, left: int, total: int) -> None:
    for out, value in ((left, CAPACITY - cuda.heap.used), (total, CAPACITY)):
        if out:
            cuda.give(out, "Q", value)


@call("cudaThreadExit")
def cudaDeviceReset(cuda: Session) -> None:
    cuda.trap = 0
    cuda.wait(cuda.pending)
    for block in [block for block in cuda.heap.live.values() if not block.is_variable]:
        cuda.heap.free(block, f"by cudaDeviceReset at {cuda.place()}", cuda.process)
