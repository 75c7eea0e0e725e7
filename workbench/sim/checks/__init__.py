"""The checks. Each subscribes to a machine's events and tells `Machine.report` what it finds. None changes a result."""

from workbench.sim.checks.accumulators import Accumulators
from workbench.sim.checks.aliases import Aliases
from workbench.sim.checks.barriers import BarrierUse
from workbench.sim.checks.exits import Exits
from workbench.sim.checks.global_races import GlobalRaces
from workbench.sim.checks.laps import Laps
from workbench.sim.checks.map_fences import MapFences
from workbench.sim.checks.neighbours import Neighbours
from workbench.sim.checks.races import Races
from workbench.sim.checks.register_counts import RegisterCounts
from workbench.sim.checks.seams import Seams
from workbench.sim.checks.swizzles import Swizzles
from workbench.sim.checks.uninitialized import uninitialized
from workbench.sim.checks.wgmma_fences import WgmmaFences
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
    Aliases,
    MapFences,
    uninitialized,
)
