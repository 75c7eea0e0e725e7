"""What the script finds in `torch.cuda` and `torch.accelerator`: one GPU of the simulated target."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import torch
import torch.utils.dlpack
from torch.random import fork_rng

from workbench.frontends.block import current
from workbench.frontends.scripts import timers
from workbench.frontends.scripts.device import CUDA_VERSION, MEMORY_BYTES, GpuArray, properties
from workbench.frontends.scripts.patching import shown_to_script
from workbench.frontends.scripts.timers import nothing
from workbench.frontends.scripts.torch.generators import Generator
from workbench.frontends.scripts.torch.tensors import GPU, names_gpu, on_gpu
from workbench.runtime.launch.audit import note_gap

_KINDS = ("Float", "Double", "Half", "BFloat16", "Byte", "Char", "Short", "Int", "Long", "Bool")


class Event:
    device = GPU
    __init__ = record = wait = nothing
    synchronize = timers.synchronize

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        return timers.no_time()


class Stream(timers.Stream):
    device, device_index, priority = GPU, 0, 0
    wait_stream = nothing

    def __init__(self, device: object = None, priority: int = 0, *, handle: int | None = None) -> None:
        super().__init__(handle)
        self.cuda_stream = self.stream_id = self.native_handle = self._handle

    def query(self) -> bool:
        return True

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()


_DEFAULT_STREAM = Stream(handle=0)
Stream.entered = [_DEFAULT_STREAM]


class Graph:
    """A CUDA graph. Its work runs once, while it is captured."""

    __init__ = capture_begin = capture_end = instantiate = reset = pool = nothing

    def replay(self) -> None:
        note_gap("graph", "Replays of a CUDA graph did nothing. Its launches ran once, while it was captured.")


def _always(value: object) -> Callable[..., object]:
    return lambda *args, **options: value


class _Device(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()
        names_gpu(device)
        self.idx = 0


def _properties(device: object = None) -> SimpleNamespace:
    names_gpu(device)
    return properties(current().arch)


def _capability(device: object = None) -> tuple[int, int]:
    return divmod(current().capability, 10)


def _default_device() -> torch.device:
    return GPU if on_gpu(tensor := torch.tensor([])) else tensor.device


def _from_dlpack(ext_tensor: object, **options: object) -> torch.Tensor:
    tensor = torch.from_dlpack(ext_tensor)
    on_gpu(tensor, on_gpu(ext_tensor) if isinstance(ext_tensor, torch.Tensor) else isinstance(ext_tensor, GpuArray))
    return tensor


class _TensorType:
    """Such as `torch.cuda.FloatTensor`."""

    is_cuda = True

    def __init__(self, host_type: type[torch.Tensor]) -> None:
        self._host_type, self.dtype = host_type, host_type.dtype

    def __call__(self, *args: object) -> torch.Tensor:
        return self._host_type(*args).cuda()


def _stand_ins() -> dict[str, object]:
    """By their names in either module. Each module takes those that it has."""
    generator = Generator(GPU, torch.default_generator)
    idle = """init _lazy_init empty_cache ipc_collect reset_peak_memory_stats reset_max_memory_allocated
        reset_max_memory_cached reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode
        graph_pool_handle"""
    zero = """current_device current_device_index current_device_idx memory_allocated max_memory_allocated
        memory_reserved max_memory_reserved"""
    return {
        **dict.fromkeys(idle.split(), nothing),
        **dict.fromkeys(zero.split(), _always(0)),
        **dict.fromkeys(["is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"], _always(True)),
        **dict.fromkeys(["is_current_stream_capturing", "can_device_access_peer"], _always(False)),
        **dict.fromkeys(["set_device", "set_device_index", "set_device_idx", "device", "device_index"], _Device),
        **dict.fromkeys(["mem_get_info", "get_memory_info"], _always((MEMORY_BYTES, MEMORY_BYTES))),
        **dict.fromkeys(["device_of", "graph"], _always(contextlib.nullcontext())),
        **dict.fromkeys(["manual_seed", "manual_seed_all"], generator.manual_seed),
        **dict.fromkeys(["seed", "seed_all"], generator.seed),
        "default_generators": (generator,),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        "set_rng_state_all": lambda new_states: generator.set_state(*new_states),
        "synchronize": timers.synchronize,
        **{f"{kind}Tensor": _TensorType(getattr(torch, f"{kind}Tensor")) for kind in _KINDS},
        "device_count": _always(1),
        "current_accelerator": _always(torch.device("cuda")),
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties(device).name,
        "get_arch_list": lambda: [f"sm_{current().capability}"],
        "memory_stats": lambda device=None: defaultdict(int),
        "Event": Event,
        "Stream": Stream,
        "ExternalStream": lambda stream_ptr, device=None: Stream(handle=stream_ptr),
        "default_stream": _always(_DEFAULT_STREAM),
        "current_stream": lambda device=None: Stream.entered[-1],
        "set_stream": lambda stream: stream.use(),
        "stream": lambda stream: stream or contextlib.nullcontext(),
        "CUDAGraph": Graph,
        "make_graphed_callables": lambda callables, *args, **options: callables,
    }


@contextlib.contextmanager
def installed() -> Iterator[None]:
    stand_ins, no_range = _stand_ins(), _always(contextlib.nullcontext())
    with (
        shown_to_script(torch.cuda, **stand_ins, get_device_capability=_capability),
        shown_to_script(torch.cuda.memory, **stand_ins),
        shown_to_script(torch.utils.dlpack, from_dlpack=_from_dlpack),
        shown_to_script(torch.random, fork_rng=lambda devices=None, enabled=True, **_: fork_rng([], enabled)),
        shown_to_script(torch.accelerator, **stand_ins),
        shown_to_script(torch.cuda.nvtx, range_push=nothing, range_pop=nothing, mark=nothing, range=no_range),
        shown_to_script(torch.cuda.profiler, start=nothing, stop=nothing, profile=no_range),
        shown_to_script(torch.version, cuda=torch.version.cuda or CUDA_VERSION),
        shown_to_script(
            torch, Generator=Generator, Event=Event, get_default_device=_default_device, from_dlpack=_from_dlpack
        ),
    ):
        yield
