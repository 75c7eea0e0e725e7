"""One launch of a program: what the CUDA runtime would refuse, and its run in the simulator."""

import hashlib
import math
import re
import sys
from dataclasses import dataclass, replace

import numpy as np

from workbench import frontends, sim
from workbench.frontends.programs.calls import device, kernels
from workbench.frontends.programs.errors import Code, Refused
from workbench.frontends.programs.heap import HOST_END
from workbench.frontends.programs.modules import Function
from workbench.frontends.programs.session import Session
from workbench.frontends.programs.streams import Accesses, Work
from workbench.runtime import H100, Kernel
from workbench.runtime.compile import diagnostics
from workbench.runtime.errors import LimitError
from workbench.runtime.launch import limits, progress
from workbench.runtime.launch.arguments import Shape
from workbench.runtime.launch.run import watchers
from workbench.sim import ptx

_BYTES_AN_INSTRUCTION = 256  # that are hashed in a small part of the time that a warp's instruction takes
_LONG_SECONDS = 60
_REMEMBERED = 1000  # launches

#: From the simulator's words for Python, to C++'s.
_WORDS = {
    "the launch's shared_mem": "the launch's third number, the bytes of dynamic shared memory,",
    "Launch with `cooperative=True`": "Launch with cudaLaunchCooperativeKernel",
    "`kernel.resident_blocks`": "cudaOccupancyMaxActiveBlocksPerMultiprocessor, times the SMs,",
    "overlap=True": "programmatic stream serialization",
    ", or wb::wait_for_previous_kernel()": "",
    "a wb.TensorMap": "the CUtensorMap",
    "made with `im2col=`": "made by cuTensorMapEncodeIm2col",
    "raise `budget`": "raise --budget",
    "An address from the host must come from wb.address(array), for an array on the host": (
        "A kernel cannot follow a pointer from malloc or new, or the address of a host variable"
    ),
}
#: The error code for each of the simulator's refusals, by words in it. Any other is an invalid value.
_CODES = {
    "registers a thread": Code.LAUNCH_OUT_OF_RESOURCES,
    "cooperative": Code.COOPERATIVE_LAUNCH_TOO_LARGE,
    "luster": Code.INVALID_CLUSTER_SIZE,
}


@dataclass
class _Result:
    accesses: Accesses
    instructions: int
    """0 if it must be run again, whatever the memory holds."""
    unchanged: bytes = b""
    """The digest of a memory that it left as it was."""


class _Results(dict[object, _Result]):
    """Of each launch that has run, by its kernel, shape and arguments."""


def launch(cuda: Session, stub: int, shape: Shape, args: int, frames: tuple[int, ...], overlap: bool = False) -> Work:
    """Check a launch and copy its arguments, as the call does on a GPU."""
    found, kernel = kernels.function(cuda, stub)
    parameters = kernel.binary.signature.parameters
    pointers = cuda.take(args, f"{len(parameters)}Q")
    raw = tuple(cuda.process.read(pointer, each.size) for pointer, each in zip(pointers, parameters, strict=True))
    shape = replace(shape, cluster=shape.cluster or kernels.own_cluster(found, kernel))
    if refusal := _refusal(found, kernel, shape):
        cuda.report("limit", *refusal, frames)
        raise Refused(next((code for words, code in _CODES.items() if words in refusal[0]), Code.INVALID_VALUE))

    def do() -> Accesses:
        """A benchmark repeats one launch. Once it has changed nothing, it will not while the memory stays the same."""
        results, key = cuda.part(_Results), (stub, shape, raw, overlap)
        registered = [block for block in cuda.heap.live.values() if block.kind == "registered"]
        for block in registered:
            cuda.process.read_into(block.data, block.pointer)
        known = results.get(key)
        worthwhile = known and known.instructions * _BYTES_AN_INSTRUCTION > cuda.heap.used and not watchers.get()
        before = _digest(cuda, found) if worthwhile else b""
        if known and before and before == known.unchanged:
            cuda.remark(f"{kernel.label} was launched again on the very same bytes. Such repeats were not simulated.")
            return known.accesses

        copies = [block.data.copy() for block in registered]
        if len(results) > _REMEMBERED:
            results.clear()
        result = results[key] = _simulate(cuda, found, kernel, shape, raw, overlap)
        result.unchanged = before if before and before == _digest(cuda, found) else b""
        for block, old in zip(registered, copies, strict=True):
            if len(changed := np.flatnonzero(block.data != old)):
                cuda.process.write(block.pointer + int(changed[0]), block.data[changed[0] : changed[-1] + 1])
        return result.accesses

    return Work(f"The launch of {kernel.label}", frames, do, is_launch=True)


def _refusal(found: Function, kernel: Kernel, shape: Shape) -> tuple[str, str | None] | None:
    """Why the launch cannot start, and the cure."""
    try:
        limits.fitted(kernel.label, kernel.binary, H100, shape)
    except LimitError as error:
        return _reworded(str(error)), "Skip the launch when there is no work." if 0 in shape.grid else None
    start, most = f"{kernel.label} cannot be launched.", kernels.dynamic_shared_limit(found, kernel)
    if shape.shared_mem > most:
        return (
            f"{start} It asks for {shape.shared_mem:,} bytes of dynamic shared memory, but may have only {most:,}.",
            "First call cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes).",
        )
    if math.prod(shape.cluster or ()) > kernels.PORTABLE_CLUSTER and not found.allows_large_clusters:
        return (
            f"{start} Its cluster {shape.cluster} has more than {kernels.PORTABLE_CLUSTER} blocks.",
            "First call cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1).",
        )
    return None


def _simulate(
    cuda: Session, found: Function, kernel: Kernel, shape: Shape, raw: tuple[bytes, ...], overlap: bool
) -> _Result:
    kinds = (
        {"f": "f", "b": "V"}.get(each.type[0], "u") + str(each.size) for each in kernel.binary.signature.parameters
    )
    values = [np.frombuffer(data, kind)[0] for data, kind in zip(raw, kinds, strict=True)]
    touched: list[sim.Touched] = []
    is_compared = cuda.has_streams or any(block.kind != "device" for block in cuda.heap.live.values())

    def in_cpp(fault: sim.KernelFault) -> tuple[str, str]:
        if fault.kind == "trap":
            cuda.trap = Code.ASSERT if "assertion" in fault.summary else Code.LAUNCH_FAILURE
        return _reworded(fault.summary), _reworded(fault.cure)

    report = frontends.launch(
        *(kernel, shape.grid, shape.block, values, shape.shared_mem),
        cluster=shape.cluster,
        cooperative=shape.cooperative,
        overlap=bool(overlap and cuda.latest and cuda.latest in cuda.before and cuda.latest.work.is_launch),
        variables=found.module.variables,
        stack=cuda.part(device.Settings).limits[0],
        frames=diagnostics.unbounded_frames(cuda.build.log, found.entry),
        mirrors=cuda.heap.mirrors,
        touched=touched if is_compared else None,
        flops=_flops(cuda, kernel, raw),
        reword=in_cpp,
    ).report
    sys.stdout.flush()
    for name in found.module.variables.keys() - found.module.known:
        kernels.block_of(cuda, found.module, name)
    accesses = [(block, each) for each in touched if len(each.starts) and (block := cuda.heap.at(int(each.starts[0])))]
    is_whole = report and report.finished and not report.printed  # A launch that is only predicted has no report.
    return _Result(accesses, report.counts["instructions"] if is_whole else 0)


def _digest(cuda: Session, found: Function) -> bytes:
    """Of all that a kernel can reach."""
    digest = hashlib.sha256(repr(list(cuda.heap.live)).encode())
    for data in (*(block.data for block in cuda.heap.live.values()), *found.module.variables.values()):
        digest.update(data.data)
    return digest.digest()


def _flops(cuda: Session, kernel: Kernel, raw: tuple[bytes, ...]) -> float:
    """A guess at a long launch's tensor-core work. In a GEMM, the three matrices' sizes multiply to (M N K) squared."""
    words = np.frombuffer(b"".join(data + bytes(-len(data) % 8) for data in raw), np.uint64).tolist()
    blocks = {block for word in set(words) if (block := cuda.heap.near(word))}
    elements = sorted(block.size / 2 for block in blocks)[-3:]
    flops = 2 * math.sqrt(math.prod(elements))
    if len(elements) < 3 or flops < _LONG_SECONDS * progress.FLOPS_A_SECOND:
        return 0
    return flops * any("mma" in each.opcode for each in ptx.parse(kernel.ptx).entry(kernel.name).body or ())


def _reworded(text: str) -> str:
    for pythons, cpps in _WORDS.items():
        text = text.replace(pythons, cpps)
    if (address := re.search(r"at address (0x\w+), which is in no array", text)) and int(address[1], 16) < HOST_END:
        return text.replace("which is in no array", "which looks like a pointer to the host's memory")
    return text
