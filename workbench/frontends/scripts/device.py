"""The GPU that a script is told of."""

from types import SimpleNamespace

from workbench.runtime import H100, chips

CUDA_VERSION = "13.0"
MEMORY_BYTES = 80 << 30


class GpuArray:
    """A host array of a library other than torch, which the script takes to be on the GPU."""


def properties(arch: str) -> SimpleNamespace:
    """Under torch's names. The target sets the capability and the shared memory, and the rest is an H100's."""
    major, minor = divmod(chips.parse_arch(arch)[0], 10)
    shared = chips.shared_limit(arch)
    return SimpleNamespace(
        name=f"NVIDIA {'H100' if major == 9 else arch} (simulated)",
        major=major,
        minor=minor,
        multi_processor_count=H100.sm_count,
        total_memory=MEMORY_BYTES,
        L2_cache_size=H100.l2_bytes,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=shared,
        shared_memory_per_multiprocessor=shared + 1024,
        regs_per_multiprocessor=65536,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
    )
