"""A model of how fast an Apple M4 could issue a kernel's outer products. Nothing here is measured by us.

The figures are Taras Zakharko's, for a performance core: github.com/tzakharko/m4-sme-exploration.
"""

import math

from workbench.runtime import arm

SVL, HERTZ = 512, 3.9e9
# By opcode and operand size: the cycles between two outer products, and between two into the same tile.
CYCLES = {("fmopa", "s"): (1, 4), ("fmopa", "h"): (2, 8), ("bfmopa", "h"): (2, 8), ("smopa", "b"): (2, 4)}


def modelled_m4_rate(counts: arm.Counts, flops: float) -> float:
    """`flops` a second, if outer products alone took time. `counts` must come from SVL 512.

    Loads, stores, packing and mode switches are taken as free, so this is a ceiling. NaN without outer products, or
    with a kind that the model lacks.
    """
    if counts.svl != SVL:
        raise ValueError(f"An M4 has SVL {SVL}, and these counts come from {counts.svl}.")
    ran = (i for i in counts.listing.instructions if i.is_outer_product and counts.executed[i.number])
    kinds = {(i.opcode, i.text[-1]) for i in ran}
    if len(kinds) != 1 or not kinds <= CYCLES.keys():
        return math.nan
    issue, latency = CYCLES[kinds.pop()]
    return flops * HERTZ / max(issue * sum(counts.tiles.values()), latency * max(counts.tiles.values()))
