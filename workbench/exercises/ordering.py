"""The exercises of lesson 19."""

from collections.abc import Mapping

import numpy as np

import workbench as wb
from workbench.exercises.answers import cuda_kernel
from workbench.exercises.checker import exercise, expect
from workbench.kernels.teaching import ordering

#: Who talks to whom, the narrowest scope that holds both, and why.
PARTIES = {
    "two warps of one block": ("cta", "A block is a CTA."),
    "two blocks of one cluster": ("cluster", "They may run on different SMs, so `cta` is too narrow."),
    "two blocks of one grid": ("gpu", "They need not be in one cluster."),
    "two kernels on one GPU, in different streams": ("gpu", "`gpu` holds every grid of the program on that device."),
    "a kernel and the CPU": ("sys", "Only `sys` holds the host's threads."),
}


@exercise(
    "scopes",
    hint="The scopes nest: cta, cluster, gpu, sys. Take the first that contains both threads.",
    stub=dict.fromkeys(PARTIES, "gpu"),
    solution={parties: scope for parties, (scope, _) in PARTIES.items()},
)
def _scopes(answer: Mapping[str, str]) -> str:
    for parties, (right, reason) in PARTIES.items():
        given = str(answer.get(parties, "")).strip(". ").lower()
        expect(given in ordering.SCOPES, f"For {parties}, give one of {', '.join(ordering.SCOPES)}.")
        slack = ordering.SCOPES.index(given) - ordering.SCOPES.index(right)
        expect(slack >= 0, f"`{given}` is not enough for {parties}. {reason}")
        expect(slack == 0, f"`{given}` is correct for {parties}, but a narrower scope is too.")
    return "A wider scope is always correct, and never cheaper."


HAND_OVER = """\
// Each thread of warp 1 writes one number. Then its lane 0 raises the flag, and warp 0 reads all 32.
__global__ void hand_over(int* out) {
    __shared__ int numbers[32];
    __shared__ volatile int flag;
    int lane = threadIdx.x % 32;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x >= 32) {
        numbers[lane] = lane * lane;
        __threadfence_block();
        if (lane == 0) flag = 1;
    } else {
        while (!flag);
        __threadfence_block();
        out[lane] = numbers[31 - lane];
    }
}
"""


@exercise(
    "hand_over",
    hint="A release publishes what is already behind the thread that makes it. What puts lane 5's store behind lane 0?",
    stub=HAND_OVER,
    solution=HAND_OVER.replace(
        "* lane;\n", "* lane;\n        __syncwarp();  // Mended: lane 0 waits for the others.\n"
    ),
    language="cuda",
)
def _hand_over(answer: wb.Kernel | str) -> str:
    kernel, out = cuda_kernel(answer, "hand_over"), np.zeros(32, np.int32)
    kernel(1, 64, (out,))
    expect(np.array_equal(out, np.arange(31, -1, -1) ** 2), "It runs clean, but `out` is not the squares in reverse.")
    expect("ld.volatile" in kernel.ptx, "That is right, but nothing waits on the flag any more. Keep the flag.")
    return "Order is transitive: gather the team with a barrier, then let one thread release for all."


ALL_REDUCE = (ordering.FOLDER / "all_reduce.cu").read_text("utf-8")
DATA_FENCE = "fence_proxy_alias();  // Every writer, before the signal."
PLACES = {
    "before ld_reduce": "    // Each GPU takes a share",
    "after multimem.st": "    // Once all have stored",
    "after meet": "    for (int i = threadIdx.x; i < vectors; i += blockDim.x)",
    "after the last read": "    // endregion\n}",
}


def with_fence_at(place: str | None) -> str:
    """all_reduce.cu with its data's alias fence at one of `PLACES`, or nowhere."""
    text = ALL_REDUCE.replace(DATA_FENCE, "")
    return text.replace(PLACES[place], "    fence_proxy_alias();\n" + PLACES[place]) if place else text


@exercise(
    "alias-fence",
    hint="Follow one element from the multicast store on one GPU to the ordinary load on another. "
    "The fence must be on that path, and either end of it will do.",
    stub=["before ld_reduce", "after multimem.st"],
    solution=["after multimem.st", "after meet"],
)
def _alias_fence(answer: list[str]) -> str:
    expect(not isinstance(answer, str) and set(answer) <= set(PLACES), f"Give a list from {list(PLACES)}.")
    for place in PLACES:
        try:
            ordering.all_reduce(np.ones((2, 256)), with_fence_at(place))
        except wb.KernelFault as fault:
            expect(place not in answer, f"With the fence {place}, the simulator says: {fault.summary}")
        else:
            expect(place in answer, "A place that works is missing from your list.")
    return "The fence belongs between the write and the read, on the writer's side of the signal or on the reader's."
