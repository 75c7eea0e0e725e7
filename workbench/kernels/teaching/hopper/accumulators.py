"""What a pipeline on tensor memory adds to the ring of stages: three roles, the tensor core, and the accumulators."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from workbench.kernels.teaching.hopper.compilers_rings import Row
from workbench.kernels.teaching.hopper.states import TENSOR_CORE, Event

_DUTIES = {("tma", "load"): "producer", ("tcgen05", "mma"): "issuer", ("tcgen05", "ld"): "epilogue"}


def roles(rows: Sequence[Row], block: int) -> tuple[list[str], tuple[str, ...]]:
    """The role of each row, and the block's roles in order. A warp with several duties goes by its number."""
    duties = defaultdict(set)
    for row in rows:
        if row.block == block and (duty := _DUTIES.get((row.kind, row.name))):
            duties[row.warp].add(duty)
    names = {warp: min(its) if len(its) == 1 else f"warp {warp}" for warp, its in sorted(duties.items())}
    order = [
        "producer",
        "issuer",
        *(name for name in names.values() if name.startswith("warp")),
        TENSOR_CORE,
        "epilogue",
    ]
    of_rows = [
        TENSOR_CORE if row.commit > 0 else names.get(row.warp, "") if row.block == block else f"block {row.block}"
        for row in rows
    ]
    return of_rows, tuple(name for name in order if name in {*names.values(), TENSOR_CORE})


def events(rows: Sequence[tuple[Row, str]], stages: Collection[int]) -> tuple[int, dict[int, Event]]:
    """How many accumulators there are, and their events, by the number of the row. `stages` has the stages' barriers.

    An accumulator's full barrier is what a warp passed before reading it. The warp then arrives on its empty one.
    """
    places = sorted({(row.column, row.columns) for row, _ in rows if (row.kind, row.name) == ("tcgen05", "mma")})

    def accumulator(row: Row) -> int | None:
        return next((i for i, (first, count) in enumerate(places) if first <= row.column < first + count), None)

    barriers: dict[int, tuple[str, int]] = {}  # "full" or "empty", and of which accumulator
    passed: dict[int, int] = {}  # by warp
    read: dict[int, int] = {}
    for row, role in rows:
        if role == TENSOR_CORE or role.startswith("block ") or (row.kind == "mbarrier" and row.barrier in stages):
            continue
        if (row.kind, row.name) == ("mbarrier", "pass"):
            passed[row.warp] = row.barrier
        elif (row.kind, row.name) == ("mbarrier", "arrive") and row.warp in read:
            barriers.setdefault(row.barrier, ("empty", read.pop(row.warp)))
        elif (row.kind, row.name) == ("tcgen05", "ld") and (index := accumulator(row)) is not None:
            read[row.warp] = index
            if row.warp in passed:
                barriers.setdefault(passed.pop(row.warp), ("full", index))

    found, states = {}, ["empty"] * len(places)
    for i, (row, role) in enumerate(rows):
        which, index = barriers.get(row.barrier, ("", None)) if row.kind == "mbarrier" else ("", accumulator(row))
        if index is None:
            continue
        who, name, barrier = role.capitalize(), f"accumulator {index}", f"accum_{which}[{index}]"
        match row.name, which:
            case "mma", _ if states[index] != "summing":
                event, states[index] = row.event("issue", -1, role), "summing"
                said = f"{who} starts the first product into {name}."
            case "ld", _ if states[index] != "reading":
                event, states[index] = row.event("store", -1, role), "reading"
                said = f"{who} starts to read {name}, and to store it."
            case "block", "full" | "empty":
                event = row.event(f"wait for {which}", -1, role)._replace(barrier=barrier, parity=row.phase % 2)
                until = "has its sums" if which == "full" else "has been read"
                said = f"{who} waits on `{barrier}` with parity {event.parity}, until {name} {until}."
            case "complete", "full" | "empty":
                event, states[index] = Event(row.start, "opened", barrier=barrier), which
                cause = "The tensor core has finished" if which == "full" else "Every warp has read"
                said = f"{cause} {name}, so `{barrier}` has ended phase {row.phase}."
            case _:
                continue
        found[i] = event._replace(said=said, accumulators=tuple(states))
    return len(places), found
