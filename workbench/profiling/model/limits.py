"""Names for what limits a launch, and for why its warps wait."""

from __future__ import annotations

from workbench.profiling.model.waves import Estimate

BUSY = 0.6  # Below this share for every unit, Nsight Compute too blames latency.

#: By their names in records.h.
UNITS = {
    "DRAM": "memory bandwidth",
    "L2": "L2 bandwidth",
    "READ_PORT": "the SM's reads from L2",
    "WRITE_PORT": "the SM's writes to L2",
    "BANKS": "shared memory",
    "CONSTANTS": "constant memory",
    "TMA": "TMA",
    "TENSOR": "tensor cores",
    "ISSUE": "issue",
    "REGISTERS": "register ports",
    "FP32": "FP32 pipe",
    "FP64": "FP64 pipe",
    "INTEGER": "integer pipe",
    "INTEGER_MULTIPLY": "FP16 and integer multiplier",
    "SPECIAL": "special functions",
    "ATOMICS": "atomics",
    "DISPATCH": "block launch",
}
#: Each reason's name, and its meaning with the name that Nsight Compute gives it.
REASONS = {
    "ISSUING": ("issuing", "It issues an instruction (selected)."),
    "NOT_SELECTED": ("not selected", "It could issue, but its scheduler took another warp (not_selected)."),
    "DEPENDENCY": ("dependency", "It waits for the result of its own arithmetic (wait)."),
    "BRANCH": ("branch", "It has taken a branch (branch_resolving)."),
    "MATH_PIPE": ("math pipe", "The pipe of its next instruction is busy (math_pipe_throttle)."),
    "TENSOR_PIPE": ("tensor pipe", "Its tensor core is busy (math_pipe_throttle)."),
    "INSTRUCTIONS": ("instruction fetch", "Its next instruction is not in the SM's cache (no_instruction)."),
    "MEMORY_QUEUE": ("memory queue", "The queue to shared memory and L1 is full (mio_throttle, lg_throttle)."),
    "SHORT_LATENCY": (
        "on-chip latency",
        "It waits for shared memory, a shuffle or a special function (short_scoreboard).",
    ),
    "GLOBAL_MEMORY": ("global memory", "It waits for a load or a copy of global memory (long_scoreboard)."),
    "WGMMA_RESULT": ("wgmma", "It waits for its wgmma to finish (gmma)."),
    "AT_BARRIER": ("barrier", "It waits for other warps at a barrier (barrier)."),
    "AT_MBARRIER": ("mbarrier", "It waits for an mbarrier's phase to end (long_scoreboard)."),
    "AT_FENCE": ("fence", "It waits at a fence (membar)."),
    "DRAIN": ("drain", "It has ended, but its stores have not left the SM (drain)."),
}


def loads(estimate: Estimate) -> dict[str, float]:
    """The share of the time for which each unit is busy, the busiest first. Shared memory and L1 share their banks."""
    names = UNITS | {"BANKS": "L1"} if estimate.loads["L1"] > estimate.loads["BANKS"] / 2 else UNITS
    shares = {name: estimate.loads[unit] for unit, name in names.items() if estimate.loads[unit] > 0}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def limit(estimate: Estimate) -> str:
    if estimate.launch_seconds > estimate.seconds / 2:
        return "launch"
    (name, share), *others = loads(estimate).items()
    if name == UNITS["REGISTERS"] and others[0][1] >= 0.9 * share:  # The pipe that they feed is the plainer name.
        name, share = others[0]
    if estimate.loads["TENSOR"] >= max(BUSY, 0.8 * share):  # At their full rate, what feeds them is nearly as busy.
        return UNITS["TENSOR"]
    return name if share >= BUSY else "latency"
