"""The clocks behind `measure`. Each turns a function and its arguments into a `Batch` of calls that can be timed."""

import functools
import gc
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, SupportsInt, TypeVar

from workbench.profiling.errors import ProfileError
from workbench.profiling.timing import operands
from workbench.runtime import driver

T = TypeVar("T")

HOST_SAMPLE_SECONDS = 0.01
GPU_SAMPLE_SECONDS = 0.002
# The copies of the inputs fill L2 this many times. Twice is too few: under an evict-first hint, part of them stays.
ROTATED_L2S = 16
MAX_COPIES = 128  # of the inputs; smaller ones are each read once after L2 has been overwritten
MAX_GPU_CALLS = 256  # in a sample: short enough to fit the driver's launch queue


@dataclass
class Batch:
    calls: int
    run: Callable[[], float]  # makes the calls and returns the seconds that they took together
    cold: bool = False  # whether each call finds its inputs outside L2


class NotCapturable(ProfileError):
    """A function does something that a CUDA graph cannot hold."""


def cuda(function: str, *args: object) -> Any:  # each call of the driver has its own type of result
    return driver.check(getattr(driver.api(), function)(*args), f"calling {function}")


def wait_for_gpu() -> None:
    """Waits for each GPU that this process has opened, whichever library opened it."""
    for number in range(len(driver.gpus())):
        *_, active = driver.api().cuDevicePrimaryCtxGetState(cuda("cuDeviceGet", number))
        if active:
            with driver.on_device(number):
                cuda("cuCtxSynchronize")


def host_batch(function: Callable[..., object], args: Sequence[object], method: str) -> Batch:
    """Enough calls to last `HOST_SAMPLE_SECONDS` on a clock of the host."""
    clock = time.process_time if method == "cpu" else time.perf_counter

    def run(calls: int) -> float:
        wait_for_gpu()
        collecting = gc.isenabled()
        gc.disable()  # or one contender would pay for another's garbage
        try:
            start = clock()
            for _ in range(calls):
                function(*args)
            if method != "launch":
                wait_for_gpu()
            return clock() - start
        finally:
            if collecting:
                gc.enable()

    calls, limit = 1, MAX_GPU_CALLS if method == "launch" else math.inf
    began = time.perf_counter()
    while run(calls) < HOST_SAMPLE_SECONDS and calls < limit and time.perf_counter() - began < 0.5:
        calls *= 2
    return Batch(calls, lambda: run(calls))


@functools.cache
def _timing_stream(device: int) -> SupportsInt:
    """One stream a device for good, because cuBLAS keeps a workspace for every stream that it has seen."""
    return cuda("cuStreamCreate", 1)  # non-blocking


class GpuClock:
    """Times work on one GPU with CUDA events. Use it through `gpu_clock`."""

    def __init__(self, device: int, cleanup: ExitStack) -> None:
        self.api = api = cleanup.enter_context(driver.on_device(device))
        self.cleanup = cleanup
        cuda("cuCtxSynchronize")

        # Make our stream the current one of every array library in use: the default stream cannot be captured.
        self.stream = _timing_stream(device)
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            cleanup.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(int(self.stream), device)))
        if cupy := sys.modules.get("cupy"):
            cleanup.enter_context(cupy.cuda.Device(device))
            adopt = getattr(cupy.cuda.Stream, "from_external", None)  # CuPy 14 deprecates ExternalStream
            cleanup.enter_context(adopt(self) if adopt else cupy.cuda.ExternalStream(int(self.stream), device))

        self.l2_bytes = driver.gpus()[device].l2_bytes
        self.past_l2 = 2 * self.l2_bytes
        self.scratch = self._own(cuda("cuMemAlloc", self.past_l2), api.cuMemFree)
        self.start, self.stop = (self._own(cuda("cuEventCreate", 0), api.cuEventDestroy) for _ in range(2))
        self._copies: dict[int, list[Sequence[object]]] = {}
        self._outputs: list[object] = []  # of captured calls: a graph writes to them at every replay
        cleanup.callback(api.cuCtxSynchronize)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self.stream)

    def _own(self, resource: T, release: Callable[[T], object]) -> T:
        self.cleanup.callback(release, resource)
        return resource

    def _seconds(self, work: Callable[[], object], flush: bool) -> float:
        if flush:
            cuda("cuMemsetD32Async", self.scratch, 0, self.past_l2 // 4, self.stream)
        cuda("cuEventRecord", self.start, self.stream)
        work()
        cuda("cuEventRecord", self.stop, self.stream)
        cuda("cuEventSynchronize", self.stop)
        return cuda("cuEventElapsedTime", self.start, self.stop) / 1e3

    def _capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """A function that replays what `work` launches."""
        cuda("cuStreamBeginCapture", self.stream, self.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            try:
                self._outputs.append(work())
            finally:
                status, graph = self.api.cuStreamEndCapture(self.stream)
        except Exception as error:
            raise NotCapturable(str(error).strip().split("\n")[0] or type(error).__name__) from error
        if status != self.api.CUresult.CUDA_SUCCESS:
            raise NotCapturable(status.name)
        self._own(graph, self.api.cuGraphDestroy)
        if self.api.cuGraphGetNodes(graph, 0)[-1] == 0:
            raise ProfileError(
                "it launched nothing on the current stream, so CUDA events would time nothing. "
                "Launch on the current stream of torch or CuPy, or pass method='wall'"
            )
        executable = self._own(cuda("cuGraphInstantiate", graph, 0), self.api.cuGraphExecDestroy)
        return lambda: cuda("cuGraphLaunch", executable, self.stream)

    def copies(self, args: Sequence[object], rotate: bool) -> tuple[list[Sequence[object]], int, bool]:
        """The copies of `args` that calls take turns on, how many would overflow L2, and whether they are to."""
        size = sum(array.nbytes for array in operands.arrays_in(args) if operands.cuda_device(array) is not None)
        cold = rotate and size > 0
        needed = math.ceil(ROTATED_L2S * self.l2_bytes / size) if cold else 1
        if id(args) not in self._copies:
            self._copies[id(args)] = [operands.map_arrays(operands.clone, args) for _ in range(min(needed, MAX_COPIES))]
        return self._copies[id(args)], needed, cold

    def warm_up(self, function: Callable[..., object], args: Sequence[object], rotate: bool) -> None:
        """Copies `args`, and makes one call: on this stream, libraries set up their workspaces again."""
        function(*self.copies(args, rotate)[0][0])

    def batch(self, function: Callable[..., object], args: Sequence[object], graph: bool, rotate: bool) -> Batch:
        """Enough calls to last `GPU_SAMPLE_SECONDS`, on copies of `args` that together overflow L2 if `rotate`."""
        copies, needed, cold = self.copies(args, rotate)

        def work(calls: int) -> list[object]:
            # Each lives until its turn comes again, so that outputs rotate too.
            outputs: list[object] = [None] * len(copies)
            for call in range(calls):
                outputs[call % len(copies)] = function(*copies[call % len(copies)])
            return outputs

        once = self._seconds(self._capture(lambda: work(1)) if graph else lambda: work(1), flush=True)
        calls = min(math.ceil(GPU_SAMPLE_SECONDS / once), MAX_GPU_CALLS if needed <= MAX_COPIES else MAX_COPIES)
        timed = self._capture(lambda: work(calls)) if graph else lambda: work(calls)
        self._seconds(timed, flush=cold)
        return Batch(calls, lambda: self._seconds(timed, flush=cold), cold)


@contextmanager
def gpu_clock(device: int) -> Iterator[GpuClock]:
    with ExitStack() as cleanup:
        yield GpuClock(device, cleanup)
