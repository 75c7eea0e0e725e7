"""Puts the simulator's cures in the words of Triton and of Gluon."""

import re

import triton

from workbench.sim import KernelFault

_GLUON_BARRIER = "`gl.thread_barrier()`" if triton.__version__.startswith(("3.5", "3.6")) else "`gl.barrier()`"
_MASK = "Give the access a `mask=` that compares its offsets with the size, and check the strides and the grid."
_COMPILER = (
    "Triton lays out shared memory and places barriers and waits itself, so unless this line has inline assembly or a "
    "loop that some programs never leave, the fault is in the compiler's code and not in yours. Try other values of "
    "`num_stages` and `num_warps`, or another release of Triton."
)
_OPERAND = (
    "Triton 3.6 can write the registers of `tl.dot`'s first operand too early, when a pipelined loop computes on that "
    "operand (https://github.com/triton-lang/triton/issues/9433). Launch with `num_stages=1`, or let the loop compute "
    "on the second operand."
)
_SPARE = (
    "Several threads of one program can hold the same element. Put {barrier} between the load and the store. If other "
    "programs update it too, use an atomic such as `{tl}.atomic_add`."
)

# A cure that matches the pattern is replaced whole. The first match counts.
_WHOLE = {
    r"^Guard the access with": _MASK,
    r"wb\.address": "Check the offsets. An address that is passed as a number must be of a tensor that is still alive.",
    r"^Keep the base, the pitch": "Check each hint, such as `{tl}.multiple_of`: the compiler trusts it.",
    r"^Use an atomic": "Use an atomic, such as `{tl}.atomic_add`, or give each program a place of its own.",
    r"^Give each thread a place": "Give each element of each program a place of its own: check the offsets, the mask "
    "and the grid. To combine values, use an atomic such as `{tl}.atomic_add`.",
    r"__threadfence|_block limit": 'Signal with atomics that keep their defaults, `sem="acq_rel"` and `scope="gpu"`. '
    "Put {barrier} between the stores and the atomic that releases them, and after the atomic that acquires them.",
    r"^If this is a flag": "If this is a flag, write it and read it with atomics, such as `{tl}.atomic_xchg`. "
    "Otherwise put the two accesses in two launches.",
    r"griddepcontrol\.wait": "Call `tl.extra.cuda.gdc_wait()` before this access, or launch without `launch_pdl=True`.",
    r"^If blocks wait for later": "If programs wait for later ones, launch no more than the chip holds at once.",
    r"wait_group without \.read": "The wait after a descriptor's store covers only its read of shared memory. "
    "Write with `{tl}.store` what this launch uses again, or leave that use to a second launch.",
    r"^Use a smaller block": "Use smaller blocks, or lower `num_warps`, `num_ctas` or `num_stages`.",
    r"^Build the kernel for a target": "Give `wb.simulate` a target that has it.",
    r"^Pass a wb\.TensorMap": "Check the descriptor's shape and strides. All strides but the last, which is 1, are "
    "multiples of 16 bytes.",
}
_PARTS = {
    r"a second launch, a grid barrier, or a release and an acquire": "a second launch, or a lock made of atomics,",
    r"a barrier that both threads reach|__syncthreads\(\)|\ba barrier(?=,| that gathers)": "{barrier}",
    r"coordinates: TMA takes the column first": "offsets",
    r"make the load volatile": "load with `volatile=True`",
    r"\ba stage\b(?= only)": "a buffer",
}
_GLUON_WHOLE = {
    r"^Run fence\.proxy\.async between": "Call `fence_async_shared()` after the `store` to shared memory, and before "
    "the TMA store or `warpgroup_mma` that reads it.",
    r"^Run wgmma\.commit_group and": "Call `warpgroup_mma_wait` with the accumulator in `deps`, and use its result.",
    r"^Run wgmma\.wait_group for that wgmma before loading A": "Call `warpgroup_mma_wait` before making the next A in "
    "registers, with this A in `deps`, or keep A in shared memory.",
    r"^Refill a stage only": "Refill a buffer only after its last read: after `warpgroup_mma_wait` or "
    "`tma.store_wait`, and if another partition reads it, after `mbarrier.wait` for that reader's arrival.",
    r"^Wait on the stage's full": "Call `mbarrier.wait` on that load's barrier before using the buffer. Check the "
    "wait's `phase`, and the bytes that `mbarrier.expect` is given.",
    r"^Check each barrier's count": "Check the `count` of each `mbarrier.init`, the bytes of each `mbarrier.expect`, "
    "and that the `phase` of `mbarrier.wait` flips each time that its barrier is used again.",
    r"^Check the index, and that the launch's shared_mem": "Check the index or the slice of the shared-memory buffer.",
}
_GLUON_PARTS = {
    r"Run cp\.async\.bulk\.wait_group\.read in the thread that stored, then .*?,": "Call `tma.store_wait`",
    r"Run cp\.async\.wait_group": "Call `async_copy.wait_group`",
    r"Run wgmma\.wait_group": "Call `warpgroup_mma_wait`",
    r"\bmbarrier\.init\b(?!`)": "`mbarrier.init`",
    r"\bparity\b": "phase",
}
_COMPILERS_OWN = ("accumulator", "barrier", "divergence", "early-exit", "metadata")


def reworded(fault: KernelFault, gluon: bool) -> tuple[str, str]:
    """The fault's summary and its cure."""
    words = {"tl": "gl", "barrier": _GLUON_BARRIER} if gluon else {"tl": "tl", "barrier": "`tl.debug_barrier()`"}
    summary = fault.summary.replace("__syncthreads() orders only", "A barrier orders only")
    summary = summary.replace("global_smem", "shared memory")
    if gluon:
        summary = re.sub(r"no fence\.proxy\.async (?=lies)", "no `fence_async_shared()` ", summary)
    if (
        fault.cure.startswith(("Use an atomic", "If this is a flag"))
        and fault.other
        and fault.other.block == fault.block
    ):
        return summary, _SPARE.format(**words)
    if not gluon and (fault.kind in _COMPILERS_OWN or "global_smem" in fault.summary):
        return summary, _OPERAND if "a register of A" in summary else _COMPILER
    for pattern, whole in ((_GLUON_WHOLE if gluon else {}) | _WHOLE).items():
        if re.search(pattern, fault.cure):
            return summary, whole.format(**words)
    cure = fault.cure
    for pattern, part in ((_GLUON_PARTS if gluon else {}) | _PARTS).items():
        cure = re.sub(pattern, part.format(**words), cure)
    return summary, cure
