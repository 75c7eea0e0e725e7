"""The one thing that Triton's PTX leaves for ptxas to put right.

With `max_num_imprecise_acc`, Triton adds a wgmma's sums to the total before it has even committed that wgmma. ptxas
puts in the wait, and says so in its note C7517. The simulator runs PTX, so here the PTX gets the same wait.
"""

import re

_UP_TO_THE_NEXT = re.compile(r"wgmma\.mma_async\S* \{([^}]*)\}.*?(?=wgmma\.)", re.DOTALL)
_ADDITION = re.compile(r"^[ \t]*add(?:\.rn)?\.f32\s+%\w+, ([^;]*);", re.MULTILINE)
# They add no lines, since the machine code names the lines of the PTX.
_WAIT = "\twgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
_FENCE = "wgmma.fence.sync.aligned; "


def with_waits(ptx: str) -> str:
    def mend(stretch: re.Match[str]) -> str:
        text, sums = stretch[0], set(re.findall(r"%\w+", stretch[1]))
        uses = (add.start() for add in _ADDITION.finditer(text) if not sums.isdisjoint(add[1].split(", ")))
        return f"{text[:first]}{_WAIT}{text[first:]}{_FENCE}" if (first := next(uses, 0)) else text

    return _UP_TO_THE_NEXT.sub(mend, ptx)
