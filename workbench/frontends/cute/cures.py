"""Puts a fault's summary and cure in the words of the CuTe DSL."""

import re

from workbench.sim import KernelFault

CALLS = {
    "__syncthreads()": "arch.sync_threads",
    "__syncwarp()": "arch.sync_warp",
    "__threadfence()": "arch.fence_acq_rel_gpu",
    "wgmma.fence": "nvgpu.warpgroup.fence",
    "wgmma.commit_group": "nvgpu.warpgroup.commit_group",
    "wgmma.wait_group": "nvgpu.warpgroup.wait_group",
    "cp.async.commit_group": "arch.cp_async_commit_group",
    "cp.async.wait_group": "arch.cp_async_wait_group",
    "cp.async.bulk.commit_group": "arch.cp_async_bulk_commit_group",
    "cp.async.bulk.wait_group": "arch.cp_async_bulk_wait_group",
    "fence.proxy.async": "arch.fence_view_async_shared",
    "griddepcontrol.wait": "arch.griddepcontrol_wait",
}
"""For each name of CUDA's or PTX's, the function under `cute`."""
_NAMED = re.compile(rf"({'|'.join(map(re.escape, CALLS))})(?:(\.read)\b|(?!\.?\w))")
_PHRASES = {
    r"__dynamic_shmem__\d*": "shared memory",
    r"a barrier that both threads reach": "a barrier that both threads reach, such as `cute.arch.sync_threads()`,",
    r"\bwithout \.read\b": "without `read=True`",
    r"\bWith \.read\b": "With it,",
    r"the launch's shared_mem": "the launch's `smem=`",
    r"must come from wb\.address\(array\), for an array on the host": "must be of a tensor that is still alive",
}


def reworded(fault: KernelFault) -> tuple[str, str]:
    def in_words(text: str) -> str:
        text = _NAMED.sub(lambda name: f"`cute.{CALLS[name[1]]}({'..., read=True' * bool(name[2])})`", text)
        for pattern, phrase in _PHRASES.items():
            text = re.sub(pattern, phrase, text)
        return text

    return in_words(fault.summary), in_words(fault.cure)
