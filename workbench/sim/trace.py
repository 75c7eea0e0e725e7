"""A record of the barriers and asynchronous operations of the first cluster, in the order in which they ran."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.sim.threads import WARP, Array, Group, run_starts

if TYPE_CHECKING:
    from workbench.sim.machine import Machine

MAX_EVENTS = 1_000_000


class Trace:
    def __init__(self) -> None:
        self.rows: list[dict[str, str | int]] = []
        self.truncated = False

    def leaders(self, m: Machine, ids: Array) -> list[int]:
        """The first of these threads in each warp that is being traced."""
        ids = ids[m.threads.cluster[ids] + m.threads.first_cluster == 0]
        return ids[run_starts(ids // WARP)].tolist()

    def warps(self, m: Machine, group: Group, kind: str, name: str, **columns: int) -> None:
        for thread in self.leaders(m, group.ids):
            self.add(m, kind, name, thread, **columns)

    def named_barriers(self, m: Machine, ids: Array, name: str, barriers: Array) -> None:
        """An event of each warp among the threads `ids`, at the barrier that its first thread names in `barriers`."""
        for thread in self.leaders(m, ids):
            self.add(m, "barrier", name, thread, barrier=int(barriers[ids.searchsorted(thread)]))

    def exits(self, m: Machine, group: Group) -> None:
        """An event for each warp whose last threads these were."""
        for thread in self.leaders(m, group.ids):
            if not m.threads.live[thread - thread % WARP :][:WARP].any():
                self.add(m, "warp", "exit", thread)

    def add(
        self, m: Machine, kind: str, name: str, thread: int | None, target: int | None = None, **columns: int
    ) -> None:
        """An event of a thread, or of no thread. `target` is the block whose memory or barrier it concerns."""
        block = target if thread is None else int(m.threads.block[thread])
        if block is None or m.threads.first_cluster > 0 or block >= m.threads.shape.cluster_size:
            return
        if len(self.rows) >= MAX_EVENTS:
            self.truncated = True
            return
        warp = -1 if thread is None else int(m.threads.in_block[thread]) // WARP
        line = m.step.instruction.location.outermost
        self.rows.append(
            {
                "name": name,
                "kind": kind,
                "track": f"block {block} " + (f"{kind}s" if thread is None else f"warp {warp}"),
                "start": m.now,
                "detail": ", ".join(f"{key} {value}" for key, value in columns.items()),
                "file": line.file,
                "line": line.line,
                "block": block,
                "warp": warp,
                "target": block if target is None else target,
                **columns,
            }
        )
