"""What a script finds in `cupy.cuda`: one GPU of the simulated target."""

import contextlib
from types import SimpleNamespace
from typing import ClassVar

from workbench.frontends.block import current
from workbench.frontends.scripts import timers
from workbench.frontends.scripts.device import MEMORY_BYTES, properties
from workbench.frontends.scripts.timers import nothing


class Device(contextlib.AbstractContextManager["Device"]):
    id, mem_info = 0, (MEMORY_BYTES, MEMORY_BYTES)
    use = __exit__ = nothing
    synchronize = timers.synchronize

    def __init__(self, device: "int | Device | None" = None) -> None:
        if device is not None and int(device):
            raise RuntimeError(f"There is no device {device}: the simulator stands for one GPU.")

    def __int__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device)

    def __hash__(self) -> int:
        return 0

    @property
    def compute_capability(self) -> str:
        return str(current().capability)

    @property
    def attributes(self) -> dict[str, object]:
        renamed = {"SharedMem": "MaxSharedMemory", "Major": "ComputeCapabilityMajor", "Minor": "ComputeCapabilityMinor"}
        found = {}
        for name, value in device_properties().items():
            name = name[0].upper() + name[1:]
            found[next((name.replace(old, new) for old, new in renamed.items() if old in name), name)] = value
        return found


def device_properties(device: int = 0) -> dict[str, object]:
    gpu = properties(current().arch)
    return {
        "name": gpu.name.encode(),
        "major": gpu.major,
        "minor": gpu.minor,
        "multiProcessorCount": gpu.multi_processor_count,
        "totalGlobalMem": gpu.total_memory,
        "l2CacheSize": gpu.L2_cache_size,
        "sharedMemPerBlock": gpu.shared_memory_per_block,
        "sharedMemPerBlockOptin": gpu.shared_memory_per_block_optin,
        "sharedMemPerMultiprocessor": gpu.shared_memory_per_multiprocessor,
        "maxThreadsPerBlock": gpu.max_threads_per_block,
        "maxThreadsPerMultiProcessor": gpu.max_threads_per_multi_processor,
        "warpSize": gpu.warp_size,
    }


class Event:
    done = True
    __init__ = record = nothing
    synchronize = timers.synchronize


class Stream(timers.Stream):
    null: ClassVar["Stream"]
    done, device_id = True, 0

    def __init__(
        self, null: bool = False, non_blocking: bool = False, ptds: bool = False, ptr: int | None = None
    ) -> None:
        super().__init__(0 if null else ptr)
        self.ptr = self._handle

    def record(self, event: Event | None = None) -> Event:
        return event or Event()


Stream.null = Stream(null=True)
Stream.entered = [Stream.null]


def current_stream(device_id: int = 0) -> Stream:
    return Stream.entered[-1]


def memory_pool() -> SimpleNamespace:
    return SimpleNamespace(free_all_blocks=nothing, set_limit=nothing, malloc=nothing, used_bytes=int, total_bytes=int)
