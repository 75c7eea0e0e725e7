"""PTX's special registers, such as %tid.x."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.sim.machine.limits import SM_COUNT
from workbench.sim.machine.memory.addresses import RANK_SHIFT
from workbench.sim.machine.program import SHARED_START
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import WARP, Array, Group

Special = Callable[[Machine, Group], Array | np.generic | int]


def _per_thread(attribute: str, axis: int) -> Special:
    return lambda m, g: getattr(m.threads, attribute)[axis][g.index]


def _per_launch(attribute: str, axis: int) -> Special:
    return lambda m, g: getattr(m.threads.shape, attribute)[axis]


def _reserved(halves: int) -> Special:
    """A place in the system's part of the block's own shared memory."""
    return lambda m, g: m.threads.rank[g.index] << RANK_SHIFT | halves * SHARED_START // 2


def _steps(m: Machine, g: Group) -> int:
    """The clocks count the simulator's steps. They give the order of events, and say nothing of speed."""
    return m.now


_RESERVED = {"begin": 0, "0": 1, "1": 1, "end": 2, "cap": 2}
_INDICES = {"tid": "tid", "ctaid": "ctaid", "clusterid": "cluster_id", "cluster_ctaid": "in_cluster"}
_EXTENTS = {"ntid": "block", "nctaid": "grid", "nclusterid": "clusters", "cluster_nctaid": "cluster"}

REGISTERS: dict[str, Special] = {
    **{f"%{name}.{x}": _per_thread(field, axis) for name, field in _INDICES.items() for axis, x in enumerate("xyz")},
    **{f"%{name}.{x}": _per_launch(field, axis) for name, field in _EXTENTS.items() for axis, x in enumerate("xyz")},
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), _steps),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi", "%current_graph_exec"), lambda m, g: 0),
    "%gridid": lambda m, g: 1,
    "%laneid": lambda m, g: g.lanes,
    "%warpid": lambda m, g: m.threads.in_block[g.index] // WARP,
    "%nwarpid": lambda m, g: 64,
    "%smid": lambda m, g: m.threads.block_number[g.index] % SM_COUNT,
    "%nsmid": lambda m, g: SM_COUNT,
    "%lanemask_eq": lambda m, g: 1 << g.lanes,
    "%lanemask_lt": lambda m, g: (1 << g.lanes) - 1,
    "%lanemask_le": lambda m, g: (2 << g.lanes) - 1,
    "%lanemask_gt": lambda m, g: ~((2 << g.lanes) - 1),
    "%lanemask_ge": lambda m, g: ~((1 << g.lanes) - 1),
    "%cluster_ctarank": lambda m, g: m.threads.rank[g.index],
    "%cluster_nctarank": lambda m, g: m.threads.shape.cluster_size,
    "%is_explicit_cluster": lambda m, g: np.bool_(m.threads.shape.clustered),
    **{f"%reserved_smem_offset_{name}": _reserved(halves) for name, halves in _RESERVED.items()},
    "%envreg1": lambda m, g: m.launch.grid_workspace >> 32,  # where cooperative groups look for it
    "%envreg2": lambda m, g: m.launch.grid_workspace & 0xFFFF_FFFF,
    "%dynamic_smem_size": lambda m, g: m.launch.shared_mem,
    "%total_smem_size": lambda m, g: m.launch.shared_mem + m.program.static_shared,
    "%aggr_smem_size": lambda m, g: m.launch.shared_mem + m.program.static_shared + SHARED_START,
}
