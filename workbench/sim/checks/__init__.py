"""The checks. Each subscribes to a machine's events and tells `Machine.report` what it finds. None changes a result."""

from workbench.sim.checks.aliases import Aliases
from workbench.sim.checks.global_races import GlobalRaces
from workbench.sim.checks.races import Races
from workbench.sim.checks.sync.barriers import BarrierUse
from workbench.sim.checks.sync.exits import Exits
from workbench.sim.checks.sync.laps import Laps
from workbench.sim.checks.sync.neighbours import Neighbours
from workbench.sim.checks.sync.register_counts import RegisterCounts
from workbench.sim.checks.tensor_memory.hazards import Hazards
from workbench.sim.checks.tensor_memory.ownership import Ownership
from workbench.sim.checks.tiles.accumulators import Accumulators
from workbench.sim.checks.tiles.map_fences import MapFences
from workbench.sim.checks.tiles.refills import Refills
from workbench.sim.checks.tiles.seams import Seams
from workbench.sim.checks.tiles.swizzles import Swizzles
from workbench.sim.checks.tiles.wgmma_fences import WgmmaFences
from workbench.sim.checks.uninitialized import uninitialized
from workbench.sim.machine.state import Subscriber

CHECKS: tuple[Subscriber, ...] = (
    Races,
    lambda machine: machine.part(GlobalRaces),
    BarrierUse,
    Exits,
    Neighbours,
    Accumulators,
    WgmmaFences,
    Laps,  # and with it, Parities
    RegisterCounts,
    Swizzles,
    Seams,
    Refills,
    Aliases,
    MapFences,
    Ownership,
    Hazards,
    uninitialized,
)
