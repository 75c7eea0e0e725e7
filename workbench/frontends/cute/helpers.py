"""The DSL's Python helpers that ask the driver or time a kernel."""

import contextlib
from collections.abc import Callable, Iterator

import cutlass.cute.testing
import cutlass.testing
from cuda.bindings import driver
from cutlass.base_dsl.runtime import cuda
from cutlass.utils.hardware_info import HardwareInfo

from workbench.frontends.block import current
from workbench.frontends.scripts.patching import patched
from workbench.frontends.scripts.timers import new_stream, no_time, nothing, synchronize
from workbench.runtime import H100
from workbench.sim import KernelFault, limits

Function = Callable[..., object]


def _active_clusters(_: HardwareInfo, cluster_size: int, stream: object = None) -> int:
    """Of a kernel that takes all of an SM's shared memory, which is what the DSL asks the driver about."""
    shape = limits.launch_shape({}, (cluster_size, 1, 1), (128, 1, 1), (cluster_size, 1, 1))
    capability = current().capability
    return limits.room(shape, capability, limits.shared_limit(capability), 0).blocks // cluster_size


def _benchmark(
    callable: Function,
    *,
    kernel_arguments: cutlass.testing.JitArguments | None = None,
    workspace_generator: Callable[[], cutlass.testing.JitArguments] | None = None,
    **options: object,
) -> float:
    """One call, so that its launches are checked."""
    given = kernel_arguments or (workspace_generator or cutlass.testing.JitArguments)()
    callable(*given.args, **given.kwargs)
    return no_time()


def _try_configuration(
    callable: Function,
    *args: object,
    warmup_iterations: int,
    iterations: int,
    use_cold_l2: bool,
    print_verbose: bool,
    current_stream: object = None,
    **options: object,
) -> float:
    """A tuner runs every configuration once. They all score the same, so it keeps the first."""
    callable(*args, **options)
    return 0.0


def _not_hiding_faults(tune: Function) -> Function:
    """`tune` passes over a configuration that raises."""

    def tuned(*args: object, **options: object) -> object:
        faults: list[KernelFault] = []

        def try_and_note(*args: object, **options: object) -> float:
            try:
                return _try_configuration(*args, **options)  # type: ignore[arg-type]
            except KernelFault as fault:
                faults.append(fault)
                return 0.0

        with patched(cutlass.testing, _benchmark_for_autotune=try_and_note):
            best = tune(*args, **options)
        if faults:
            raise faults[0]
        return best

    return tuned


@contextlib.contextmanager
def installed() -> Iterator[None]:
    timing = {"benchmark": _benchmark, "tune": _not_hiding_faults(cutlass.testing.tune)}
    with (
        patched(cutlass.testing, **timing, _benchmark_for_autotune=_try_configuration),
        patched(cutlass.cute.testing, **timing),
        patched(
            HardwareInfo,
            __init__=nothing,
            get_max_active_clusters=_active_clusters,
            get_l2_cache_size_in_bytes=lambda _: H100.l2_bytes,
            get_device_multiprocessor_count=lambda _: H100.sm_count,
        ),
        patched(
            cuda,
            initialize_cuda_context=nothing,
            initialize_cuda_primary_context=nothing,
            stream_sync=synchronize,
            stream_destroy=nothing,
            stream_create=lambda id=0: driver.CUstream(new_stream()),
            get_compute_capability_major_minor=lambda device_id=0: divmod(current().capability, 10),
        ),
    ):
        yield
