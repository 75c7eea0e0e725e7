"""Puts a cure in the words of the reader's source: the helper or intrinsic for each PTX instruction that it names."""

import re
from collections.abc import Iterable

_OURS = "namespace wb"

# Each instruction's spellings, where N is the count that follows it. With a spelling goes the header of ours that has
# it, or else a pattern that shows a source to be written with its library. Only exact equivalents belong here.
_PIPELINE, _CUTE, _PTX = r"\b__pipeline_", r"\bcute::|namespace cute\b", r"\bptx::"
_SPELLINGS: dict[str, dict[str, str]] = {
    "cp.async.commit_group": {
        "cp_async_commit()": "cp_async.cuh",
        "__pipeline_commit()": _PIPELINE,
        "cp_async_fence()": _CUTE,
    },
    "cp.async.wait_group": {
        "cp_async_wait<N>()": "cp_async.cuh",
        "__pipeline_wait_prior(N)": _PIPELINE,
        "cute::cp_async_wait<N>()": _CUTE,
        "cooperative_groups::wait(group)": r"\b(?:cg|cooperative_groups)::memcpy_async\b",
        "pipeline.consumer_wait()": r"\bproducer_commit\b",
    },
    "cp.async.bulk.commit_group": {
        "tma_store_commit()": "tma.cuh",
        "ptx::cp_async_bulk_commit_group()": _PTX,
        "tma_store_arrive()": _CUTE,
    },
    "cp.async.bulk.wait_group.read": {
        "tma_store_wait<N>()": "tma.cuh",
        "ptx::cp_async_bulk_wait_group_read(ptx::n32_t<N>())": _PTX,
        "cute::tma_store_wait<N>()": _CUTE,
    },
    "fence.proxy.async": {
        "fence_proxy_async()": "barrier.cuh",
        "ptx::fence_proxy_async()": _PTX,
        "tma_store_fence()": _CUTE,
    },
    "fence.mbarrier_init": {"fence_mbarrier_init()": "barrier.cuh"},
    "mbarrier.init": {
        "mbarrier_init()": "barrier.cuh",
        "ptx::mbarrier_init()": _PTX,
        "init(&barrier, count)": r"\bcuda::barrier\b",
    },
    "wgmma.fence": {"wgmma_fence()": "wgmma.cuh", "warpgroup_arrive()": _CUTE},
    "wgmma.commit_group": {"wgmma_commit()": "wgmma.cuh", "warpgroup_commit_batch()": _CUTE},
    "wgmma.wait_group": {"wgmma_wait<N>()": "wgmma.cuh", "warpgroup_wait<N>()": _CUTE},
    "tcgen05.commit": {"tcgen05_commit()": "tcgen05.cuh", "cutlass::arch::umma_arrive()": _CUTE},
    "tcgen05.dealloc": {"tmem_free()": "tcgen05.cuh"},
    "tcgen05.wait::ld": {"tmem_wait_loads()": "tcgen05.cuh", "cutlass::arch::fence_view_async_tmem_load()": _CUTE},
    "tcgen05.wait::st": {"tmem_wait_stores()": "tcgen05.cuh", "cutlass::arch::fence_view_async_tmem_store()": _CUTE},
    "setmaxnreg.dec": {"give_up_registers<N>()": "wgmma.cuh"},
    "setmaxnreg.inc": {"take_registers<N>()": "wgmma.cuh"},
    "barrier.cluster.arrive": {"cluster.barrier_arrive()": r"\bthis_cluster\b", "cluster_arrive()": _CUTE},
    "barrier.cluster.wait": {"cluster.barrier_wait()": r"\bthis_cluster\b", "cluster_wait()": _CUTE},
    "griddepcontrol.wait": {
        "wait_for_previous_kernel()": "barrier.cuh",
        "cudaGridDependencySynchronize()": r"\b__global__\b",
    },
}
_NAMED = re.compile(rf"(?<![\w.`(])({'|'.join(map(re.escape, _SPELLINGS))})(?![\w:]|\.\w)(?: (\d+)\b)?")


def in_words_of(cure: str, own: str, included: Iterable[str]) -> str:
    """`own` is the text of the kernel's file, and `included` has the texts of the files that the fault passes through.

    The PTX stays, in brackets after the call. It stays alone where the reader typed it, or where nothing shows what
    the reader would type.
    """
    code = re.sub(r"//.*|/\*[\s\S]*?\*/", "", own)
    headers = set(re.findall(r'#\s*include\s*["<](\w+\.cuh)', code))
    code = re.sub(r"#\s*include.*", "", code)
    uses_ours = bool(re.search(r"\bwb::", code)) or any(_OURS in text for text in (code, *included))

    def spell(match: re.Match[str]) -> str:
        name, spellings = match[1], _SPELLINGS[match[1]]
        # The helpers for this fence cover only shared memory.
        if any(_calls(cure, call) for call in spellings) or (name == "fence.proxy.async" and "global" in cure):
            return match[0]
        fitting = [
            call for call, sign in spellings.items() if (uses_ours if sign.endswith(".cuh") else re.search(sign, code))
        ]
        typed = [call for call in fitting if _calls(code, call)]
        if not fitting or (not typed and re.search(rf'"[^"\n]*\b{name.partition(".")[0]}\.', code)):
            return match[0]
        # A library's own sign is better evidence than a header of ours, which may be there for something else.
        call = min(typed or fitting, key=lambda each: spellings[each] not in headers and ".cuh" in spellings[each])
        header = spellings[call]
        missing = f' from "{header}"' if header.endswith(".cuh") and not typed and header not in headers else ""
        return f"`{call.replace('N', match[2] or 'N')}`{missing} ({match[0]})"

    return _NAMED.sub(spell, cure)


def _name(call: str) -> str:
    return re.split(r"[<(]", call)[0]


def _calls(text: str, call: str) -> bool:
    return bool(re.search(rf"(?<![\w:.])(?:wb::|cuda::)?{re.escape(_name(call))} ?[<(]", text))
