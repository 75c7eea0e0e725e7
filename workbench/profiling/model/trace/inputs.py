"""When one launch's results decide the next one's addresses or branches, that part of the first must really run."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.profiling.errors import ProfileError
from workbench.profiling.model.trace.sampling import Sampler

MAX_THREADS = 1 << 24  # of a launch that must run in full
_BATCH = 1 << 16  # threads


def supply(sampler: Sampler, earlier: Sequence[Sampler]) -> None:
    """Run all the blocks of each earlier launch that writes what this one needs, for those stores alone."""
    needs = [sampler.request.args[position] for position in sampler.kernel.reads]
    for number, before in enumerate(earlier):
        args = before.request.args
        keeps = frozenset(at for at in before.kernel.writes - before.kept if any(_overlap(args[at], x) for x in needs))
        if not keeps:
            continue
        if before.total * before.threads > MAX_THREADS:
            raise ProfileError(
                f"What {sampler.request.label} does depends on the results of {before.request.label}, which has "
                f"more than {MAX_THREADS:,} threads. Predict each by itself, and give the second real inputs."
            )
        before.kept |= keeps
        whole = Sampler(before.request, before.undo, keeps)
        supply(whole, earlier[:number])
        for clusters in np.array_split(np.arange(whole.total), -(-whole.total * whole.threads // _BATCH)):
            whole.run(clusters, lambda machine: None)


def _overlap(a: object, b: object) -> bool:
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)
