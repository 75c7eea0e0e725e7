"""Streams, events, waits and host functions."""

import math
from dataclasses import dataclass, replace

from workbench.frontends.programs.calls.table import Int, call, plain_name
from workbench.frontends.programs.errors import Code, Refused
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Accesses, Point, Stream, Work

_NO_TIMING = 2  # cudaEventDisableTiming
_PRIORITIES = range(-5, 1)


@dataclass
class Event:
    flags: int
    point: Point | None = None


@call()
def cudaStreamCreateWithPriority(cuda: Session, out: int, flags: Int, priority: Int) -> None:
    cuda.streams.append(stream := Stream(flags, min(max(priority, _PRIORITIES[0]), _PRIORITIES[-1])))
    cuda.give(out, "Q", cuda.keep(stream))


@call("cuStreamCreate")
def cudaStreamCreateWithFlags(cuda: Session, out: int, flags: Int) -> None:
    cudaStreamCreateWithPriority(cuda, out, flags, 0)


@call()
def cudaStreamCreate(cuda: Session, out: int) -> None:
    cudaStreamCreateWithPriority(cuda, out, 0, 0)


@call("cuStreamDestroy")
def cudaStreamDestroy(cuda: Session, handle: int) -> None:
    """Its work stays pending, and the legacy stream still waits for it."""
    cuda.streams.remove(stream := cuda.get(handle, Stream, destroy=True))
    if stream.is_blocking:
        cuda.streams[0].end = Point(cuda.streams[0].end.after | stream.end.after)


@call()
def cudaStreamGetFlags(cuda: Session, stream: int, out: int) -> None:
    cuda.give(out, "i", cuda.stream(stream).flags)


@call()
def cudaStreamGetPriority(cuda: Session, stream: int, out: int) -> None:
    cuda.give(out, "i", cuda.stream(stream).priority)


@call()
def cudaDeviceGetStreamPriorityRange(cuda: Session, least: int, greatest: int) -> None:
    for out, value in ((least, _PRIORITIES[-1]), (greatest, _PRIORITIES[0])):
        if out:
            cuda.give(out, "i", value)


@call("cudaThreadSynchronize", "cuCtxSynchronize")
def cudaDeviceSynchronize(cuda: Session) -> None:
    for stream in cuda.streams:
        cuda.refuse_in_capture(stream.end.graph)
    cuda.wait(cuda.pending)


@call("cudaStreamQuery", "cuStreamSynchronize")
def cudaStreamSynchronize(cuda: Session, stream: int) -> None:
    """A query finds the work done, which tells the host as much as a wait."""
    cuda.wait_for(cuda.stream(stream))


@call()
def cudaEventCreateWithFlags(cuda: Session, out: int, flags: Int) -> None:
    cuda.give(out, "Q", cuda.keep(Event(flags)))


@call()
def cudaEventCreate(cuda: Session, out: int) -> None:
    cudaEventCreateWithFlags(cuda, out, 0)


@call()
def cudaEventDestroy(cuda: Session, event: int) -> None:
    cuda.get(event, Event, destroy=True)


@call("cudaEventRecordWithFlags")
def cudaEventRecord(cuda: Session, event: int, stream: int) -> None:
    queue = cuda.stream(stream)
    cuda.get(event, Event).point = queue.end = cuda.end_of(queue)


@call("cudaEventQuery")
def cudaEventSynchronize(cuda: Session, event: int) -> None:
    point = cuda.get(event, Event).point or Point()
    cuda.refuse_in_capture(point.graph)
    cuda.wait(point.after)


@call()
def cudaStreamWaitEvent(cuda: Session, stream: int, event: int) -> None:
    queue, point = cuda.stream(stream), cuda.get(event, Event).point or Point()
    if point.graph and any(each.end.graph is point.graph for each in cuda.streams):  # The stream joins the capture.
        queue.end = replace(queue.end, graph=point.graph, nodes=queue.end.nodes | point.nodes)
    else:
        queue.end = replace(queue.end, after=queue.end.after | point.after)


@call()
def cudaEventElapsedTime(cuda: Session, out: int, start: int, end: int) -> None:
    events = cuda.get(start, Event), cuda.get(end, Event)
    if any(event.point is None or event.flags & _NO_TIMING for event in events):
        raise Refused(Code.INVALID_RESOURCE_HANDLE)
    cuda.remark("cudaEventElapsedTime gave NaN: the simulator knows nothing of a GPU's time.")
    cuda.wait(done for event in events if event.point for done in event.point.after)
    cuda.give(out, "f", math.nan)


def host_function(cuda: Session, function: int, *words: int) -> Work:
    """It may signal the host's other threads, so the host counts as having waited for what comes before it."""

    def do() -> Accesses:
        cuda.pending.forget(cuda.before)
        cuda.process.call(function, *words)
        return []

    return Work(plain_name(cuda.call.name), cuda.call.frames, do)


@call()
def cudaLaunchHostFunc(cuda: Session, stream: int, function: int, data: int) -> None:
    cuda.submit(cuda.stream(stream), host_function(cuda, function, data))


@call()
def cudaStreamAddCallback(cuda: Session, stream: int, function: int, data: int) -> None:
    cuda.submit(cuda.stream(stream), host_function(cuda, function, stream, 0, data))
