"""cudaMemcpy, cudaMemset and their relatives. Each is a copy of rows."""

from dataclasses import dataclass

import numpy as np

from workbench import sim
from workbench.frontends.programs.calls import kernels
from workbench.frontends.programs.calls.table import Int, call, plain_name
from workbench.frontends.programs.errors import Code, Refused
from workbench.frontends.programs.heap import Block
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Accesses, Work

_KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_SMALL = 256  # bytes. Thrust copies its own results back in such structs, with their padding.
DEFAULT = _KINDS.index("Default")


@dataclass(frozen=True)
class Rows:
    """One side of a copy."""

    pointer: int
    width: int
    height: int = 1
    pitch: int = 0

    @property
    def span(self) -> int:
        return (self.height - 1) * self.pitch + self.width

    def of(self, data: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.as_strided(data, (self.height, self.width), (self.pitch, 1))

    def find(self, cuda: Session, verb: str) -> tuple[Block, np.ndarray] | None:
        """Its allocation and its bytes there, or None for the host's ordinary memory."""
        found = cuda.heap.bytes_at(self.pointer, self.span, verb)
        return found and (found[0], self.of(found[1]))

    def touched(self, block: Block, verb: str) -> tuple[Block, sim.Touched]:
        start = block.address + self.pointer - block.pointer
        return block, sim.Touched.of_rows(verb, start, self.width, self.height, self.pitch)

    def fetch(self, cuda: Session) -> np.ndarray:
        """From the host's ordinary memory."""
        cuda.process.read_into(data := np.empty(self.span, np.uint8), self.pointer)
        return self.of(data)

    def put(self, cuda: Session, values: np.ndarray) -> None:
        """Into the host's ordinary memory."""
        for number, row in enumerate(values.reshape(1, -1) if self.pitch == self.width else values):
            cuda.process.write(self.pointer + number * self.pitch, np.ascontiguousarray(row))


def copy(cuda: Session, to: Rows, source: Rows, kind: int, stream: int | None) -> None:
    """Without a `stream`, it is a call that has no Async in its name."""
    if not 0 <= kind <= DEFAULT:
        raise Refused(Code.INVALID_MEMCPY_DIRECTION)
    if to.height > 1 and to.width > min(to.pitch, source.pitch):
        text = f"copies rows of {to.width:,} bytes, but a pitch is only {min(to.pitch, source.pitch):,}."
        raise Refused(Code.INVALID_PITCH_VALUE, text, cure="The width and both pitches count bytes.")
    if not to.width or not to.height:
        return
    ends = [found and found[0] for found in (source.find(cuda, "reads"), to.find(cuda, "writes"))]
    for side, block, said in zip(("source", "destination"), ends, _KINDS[kind].split("To"), strict=False):
        if said == "Device" and block is None and not cuda.heap.near((source if side == "source" else to).pointer):
            text = f"is told cudaMemcpy{_KINDS[kind]}, but its {side} is the host's memory."
            raise Refused(Code.INVALID_VALUE, text, cure="The destination comes first, and the source second.")
    name, frames = plain_name(cuda.call.name), cuda.call.frames

    def do() -> Accesses:
        origin, target = source.find(cuda, "reads"), to.find(cuda, "writes")
        values = origin[1] if origin else source.fetch(cuda)
        is_own_result = source.span <= _SMALL and cuda.lines.is_librarys(frames)
        if origin and not (target and target[0].kind != "pinned") and not is_own_result:
            flat = values[0] if len(values) == 1 else values
            if text := sim.host.left_unwritten(flat, origin[0].name):
                text = text.replace(" elements of ", " bytes from ", 1)
                cuda.warn(f"{name} copies to the host. {text} If they are a struct's padding, all is well.", frames)
        if target:
            sim.host.copy(target[1], values)
        else:
            to.put(cuda, values)
        sides = ((source, origin, "reads"), (to, target, "writes"))
        return [rows.touched(found[0], verb) for rows, found, verb in sides if found]

    queue = cuda.stream(stream or 0)
    cuda.submit(queue, Work(name, frames, do))
    # The host has waited if it can read the result at once. A copy within the device never makes it wait.
    within_device = all(block and block.kind == "device" for block in ends)
    on_host = not any(block and block.kind != "pinned" for block in ends)
    if not queue.end.graph and (not within_device if stream is None else ends[1] is None or on_host):
        cuda.wait_for(queue)


def fill(cuda: Session, to: Rows, value: int, size: int, stream: int | None) -> None:
    """`size` is that of the value, in bytes."""
    if not to.width or not to.height:
        return
    if not (found := to.find(cuda, "writes")):
        raise Refused(Code.INVALID_VALUE, "is given a pointer to the host's memory.", cure="Use memset for that.")

    def do() -> Accesses:
        block, rows = to.find(cuda, "writes") or found
        rows.view(f"u{size}")[...] = value % (1 << 8 * size)
        sim.host.mark_written(rows)
        return [to.touched(block, "writes")]

    cuda.submit(queue := cuda.stream(stream or 0), Work(plain_name(cuda.call.name), cuda.call.frames, do))
    if stream is None and found[0].is_shared:
        cuda.wait_for(queue)


def _stream_if_async(cuda: Session, stream: int) -> int | None:
    return stream if "Async" in cuda.call.name else None


@call("cudaMemcpyAsync")
def cudaMemcpy(cuda: Session, to: int, source: int, size: int, kind: Int, stream: int) -> None:
    copy(cuda, Rows(to, size), Rows(source, size), kind, _stream_if_async(cuda, stream))


@call(*(f"cuMemcpy{way}{how}" for way in ("", "HtoD", "DtoH", "DtoD") for how in ("", "Async")))
def cuMemcpy(cuda: Session, to: int, source: int, size: int, stream: int) -> None:
    cudaMemcpy(cuda, to, source, size, DEFAULT, stream)


@call("cudaMemcpy2DAsync")
def cudaMemcpy2D(
    cuda: Session, to: int, to_pitch: int, source: int, pitch: int, width: int, height: int, kind: Int, stream: int
) -> None:
    sides = Rows(to, width, height, to_pitch), Rows(source, width, height, pitch)
    copy(cuda, *sides, kind, _stream_if_async(cuda, stream))


@call("cudaMemcpyToSymbolAsync")
def cudaMemcpyToSymbol(cuda: Session, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int) -> None:
    cudaMemcpy(cuda, kernels.variable(cuda, symbol).pointer + offset, source, size, kind, stream)


@call("cudaMemcpyFromSymbolAsync")
def cudaMemcpyFromSymbol(cuda: Session, to: int, symbol: int, size: int, offset: int, kind: Int, stream: int) -> None:
    cudaMemcpy(cuda, to, kernels.variable(cuda, symbol).pointer + offset, size, kind, stream)


@call("cudaMemsetAsync", *(f"cuMemsetD{bits}{how}" for bits in (8, 16, 32) for how in ("", "Async")))
def cudaMemset(cuda: Session, to: int, value: Int, count: int, stream: int) -> None:
    size = 4 if "D32" in cuda.call.name else 2 if "D16" in cuda.call.name else 1
    fill(cuda, Rows(to, count * size), value, size, _stream_if_async(cuda, stream))


@call("cudaMemset2DAsync")
def cudaMemset2D(cuda: Session, to: int, pitch: int, value: Int, width: int, height: int, stream: int) -> None:
    fill(cuda, Rows(to, width, height, pitch), value, 1, _stream_if_async(cuda, stream))
