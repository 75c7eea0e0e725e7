"""The one simulated device, its attributes, and the runtime's errors."""

import functools
from dataclasses import dataclass, field

from workbench import sim
from workbench.frontends.programs.calls.table import CALLS, Int, call
from workbench.frontends.programs.errors import Code, Lacking, Refused
from workbench.frontends.programs.session import Session
from workbench.runtime import H100, toolkit


@functools.cache
def attributes(capability: int) -> dict[str, int]:
    """By their names in `cudaDeviceAttr`. Limits are the target's, and sizes and clocks an H100's. Any other is 0."""
    shared, one_warp = sim.limits.shared_limit(capability), sim.limits.launch_shape({}, (1,), (32,), None)
    block_of_512 = sim.limits.launch_shape({}, (1,), (512,), None)
    features = [
        *("GpuOverlap", "ConcurrentKernels", "StreamPrioritiesSupported", "ComputePreemptionSupported"),
        *("GlobalL1CacheSupported", "LocalL1CacheSupported", "CooperativeLaunch", "UnifiedAddressing"),
        *("CanMapHostMemory", "HostRegisterSupported", "CanUseHostPointerForRegisteredMem"),
        *("ManagedMemory", "ConcurrentManagedAccess", "MemoryPoolsSupported"),
    ]
    return dict.fromkeys(features, 1) | {
        "ComputeCapabilityMajor": capability // 10,
        "ComputeCapabilityMinor": capability % 10,
        "MultiProcessorCount": sim.limits.SM_COUNT,
        "WarpSize": 32,
        "MaxThreadsPerBlock": 1024,
        "MaxBlockDimX": 1024,
        "MaxBlockDimY": 1024,
        "MaxBlockDimZ": 64,
        "MaxGridDimX": 2**31 - 1,
        "MaxGridDimY": 65535,
        "MaxGridDimZ": 65535,
        "MaxThreadsPerMultiProcessor": 512 * sim.limits.room(block_of_512, capability, 0).per_sm,
        "MaxBlocksPerMultiprocessor": sim.limits.room(one_warp, capability, 0).per_sm,
        "MaxRegistersPerBlock": 1 << 16,
        "MaxRegistersPerMultiprocessor": 1 << 16,
        "MaxSharedMemoryPerBlock": 48 << 10,
        "MaxSharedMemoryPerBlockOptin": shared,
        "MaxSharedMemoryPerMultiprocessor": shared + 1024,
        "ReservedSharedMemoryPerBlock": 1024,
        "TotalConstantMemory": 1 << 16,
        "ClusterLaunch": int(capability >= 90),
        "MaxPitch": 2**31 - 1,
        "TextureAlignment": 512,
        "TexturePitchAlignment": 32,
        "AsyncEngineCount": 3,
        "L2CacheSize": H100.l2_bytes,
        "MaxPersistingL2CacheSize": H100.l2_bytes * 5 // 8,
        "MaxAccessPolicyWindowSize": 1 << 27,
        "ClockRate": 1_980_000,
        "MemoryClockRate": 2_619_000,
        "GlobalMemoryBusWidth": 5120,
        "SingleToDoublePrecisionPerfRatio": 2,
    }


@call("cuDeviceGetAttribute")
def cudaDeviceGetAttribute(cuda: Session, out: int, attribute: Int, device: Int) -> None:
    from cuda.bindings import runtime

    cudaSetDevice(cuda, device)
    try:
        name = runtime.cudaDeviceAttr(attribute).name.removeprefix("cudaDevAttr")
    except ValueError:
        raise Refused(Code.INVALID_VALUE) from None
    cuda.give(out, "i", attributes(cuda.capability).get(name, 0))


@call("cudaInitDevice")
def cudaSetDevice(cuda: Session, device: Int) -> None:
    if device:
        raise Refused(Code.INVALID_DEVICE)


@call("cuCtxGetDevice", "cudaChooseDevice", "cudaDeviceCanAccessPeer", "cudaDeviceGetCacheConfig")
def cudaGetDevice(cuda: Session, out: int) -> None:
    cuda.give(out, "i", 0)


@call()
def cuDeviceGet(cuda: Session, out: int, device: Int) -> None:
    cudaSetDevice(cuda, device)
    cuda.give(out, "i", 0)


@call("cuDeviceGetCount")
def cudaGetDeviceCount(cuda: Session, out: int) -> None:
    cuda.give(out, "i", 1)


@call("cudaDriverGetVersion", "cuDriverGetVersion")
def cudaRuntimeGetVersion(cuda: Session, out: int) -> None:
    major, minor = toolkit.nvrtc_version()
    cuda.give(out, "i", 1000 * major + 10 * minor)


@dataclass
class Settings:
    """The limits are of a thread's stack, of printf's buffer and of the heap. Only the first has an effect."""

    flags: int = 0
    limits: dict[int, int] = field(default_factory=lambda: {0: 1024, 1: 8_650_752, 2: 8 << 20})


@call()
def cudaSetDeviceFlags(cuda: Session, flags: Int) -> None:
    cuda.part(Settings).flags = flags


@call()
def cudaGetDeviceFlags(cuda: Session, out: int) -> None:
    cuda.give(out, "i", cuda.part(Settings).flags | 8)  # cudaDeviceMapHost is always on


@call()
def cudaDeviceSetLimit(cuda: Session, limit: Int, value: int) -> None:
    cuda.part(Settings).limits[limit] = value


@call()
def cudaDeviceGetLimit(cuda: Session, out: int, limit: Int) -> None:
    cuda.give(out, "Q", cuda.part(Settings).limits.get(limit, 0))


@call(
    *("cudaProfilerStart", "cudaProfilerStop", "cuProfilerStart", "cuProfilerStop"),
    *("cudaDeviceSetCacheConfig", "cudaFuncSetCacheConfig", "cudaDeviceSetSharedMemConfig"),
    *("cudaFuncSetSharedMemConfig", "cudaCtxResetPersistingL2Cache", "cudaStreamSetAttribute"),
    *("cudaMemAdvise", "cudaMemPrefetchAsync", "cudaStreamAttachMemAsync", "cudaMemPoolSetAttribute"),
    *("cudaMemPoolTrimTo", "cudaGraphUpload", "__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary"),
)
def cuInit(cuda: Session) -> None:
    """These change only speed, or what a profiler records."""


@call()
def cudaPeekAtLastError(cuda: Session) -> int:
    return cuda.threads[cuda.call.thread].error


@call()
def cudaGetLastError(cuda: Session) -> int:
    thread = cuda.threads[cuda.call.thread]
    error, thread.error = thread.error, 0
    return error


def _words_for(code: int) -> tuple[str, str]:
    """NVIDIA's own name and sentence. Neither needs a driver."""
    from cuda.bindings import runtime

    try:
        error = runtime.cudaError_t(code)
    except ValueError:
        return "unrecognized error code", "unrecognized error code"
    return error.name, runtime.cudaGetErrorString(error)[1].decode()


@call()
def cudaGetErrorName(cuda: Session, code: Int) -> int:
    return cuda.process.text(_words_for(code)[0])


@call()
def cudaGetErrorString(cuda: Session, code: Int) -> int:
    return cuda.process.text(_words_for(code)[1])


@call()
def cuGetErrorName(cuda: Session, code: Int, out: int) -> None:
    from cuda.bindings import driver

    if code not in set(driver.CUresult):
        raise Refused(Code.INVALID_VALUE)
    cuda.give(out, "Q", cuda.process.text(driver.CUresult(code).name))


@call()
def cuGetErrorString(cuda: Session, code: Int, out: int) -> None:
    cuda.give(out, "Q", cudaGetErrorString(cuda, code))


@call()
def cudaGetDriverEntryPoint(cuda: Session, symbol: int, out: int, flags: int, status: int) -> None:
    if (name := cuda.process.text_at(symbol)) not in CALLS or not (function := cuda.process.address_of(name)):
        raise Lacking(f" for {name}")
    cuda.give(out, "Q", function)
    if status:
        cuda.give(status, "i", 0)


@call("cuGetProcAddress")
def cudaGetDriverEntryPointByVersion(
    cuda: Session, symbol: int, out: int, version: Int, flags: int, status: int
) -> None:
    cudaGetDriverEntryPoint(cuda, symbol, out, flags, status)
