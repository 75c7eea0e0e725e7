"""A pipeline to step through: the ring of stages in one state, above the history of every stage and role."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np
from ipywidgets import Dropdown

from workbench import runtime
from workbench.kernels import GemmConfig
from workbench.kernels.teaching import hopper
from workbench.kernels.teaching.hopper.states import (
    ACCUMULATOR_STATES,
    ACTIVITIES,
    STATES,
    History,
    PipelineState,
    Stage,
    listed,
)
from workbench.profiling.model.prediction import LaunchPrediction, Prediction
from workbench.sim import KernelFault, Location, Sources, refuses_briefly
from workbench.tables import Timeline, is_predicted
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel
from workbench.viz.hopper import pipeline_times
from workbench.viz.hopper.gemm_speeds import Tried
from workbench.viz.hopper.pipeline_times import Schedule
from workbench.viz.notes import note
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live
from workbench.viz.widgets.stepper import Stepper

Source: TypeAlias = GemmConfig | History | runtime.Run | KernelFault | Timeline | Prediction | LaunchPrediction

# A stage and the role that owns it have one colour. Waits are warm.
STATE_COLORS = (Fill.GREY, Fill.BLUE, Fill.SKY, Fill.GREEN)
ACCUMULATOR_COLORS = (Fill.GREY, Fill.GREEN, Fill.SKY, Fill.PURPLE)
ACTIVITY_COLORS = {
    "load": Fill.BLUE,
    "issue": Fill.SKY,
    "multiply": Fill.GREEN,
    "read": Fill.GREEN,
    "store": Fill.PURPLE,
    "other": Fill.GREY,
    "wait for empty": Fill.YELLOW,
    "wait for full": Fill.ORANGE,
    "wait for turn": Fill.PINK,
    "wait for barrier": "#c9a27e",
    "drain": "#b8a23a",
    "ready": "#c2e3d2",
    "multicast": Fill.SKY,
    "release": "#228877",
}
_REMOTE = {
    "multicast": "multicast",
    "load": "load",
    "load own": "load",
    "release": "release",
    "emptied": "release",
}  # by a state's action
_NO_BARRIER: dict[tuple[str, ...], str] = {
    (
        "full",
    ): " This ring has no empty barriers. A stage counts as being read until its last wgmma has been waited for, "
    "or else until it is refilled.",
    (): " This ring has no mbarriers, and the first warp stands for all. Only wgmma's reads of a stage are traced.",
}
WIDTH, COLUMNS, NUMBERED_COLUMNS = 790, 395, 80
RING_CHARACTERS = 126  # that fit across the ring, at the smallest font and in a window of 1,024 pixels
PAGE_STATES, PAGE_CYCLES = 130, 120_000


@refuses_briefly
def pipeline(
    source: "Source | Mapping[str, Source]", moment: int = 0, *, block: int = 0, steps: int | None = None
) -> LiveView:
    """Step through a kernel's pipeline states, with Back and Next, the slider, or a click on the history.

    `source` is a launch with TMA loads or `cp.async` that was simulated with `trace=True`,
    the result of `kernels.stamp_gemm`, a `hopper.History`, or a
    `GemmConfig` to simulate. A dict of them gets a menu. `moment` is the number of the first state shown, and counts
    from the end if it is negative. `steps` is the number of steps in a tile, which a trace does not know.

    The result of `profiling.predict` gets an axis of predicted cycles instead, with each stage's loads, each role's
    waits and the tensor cores' work. Back and Next then move the window.
    """
    sources = dict(source) if isinstance(source, Mapping) else {"": source}

    @cache
    def history(kernel: str = "") -> History | Schedule:
        chosen = sources[kernel]
        if isinstance(chosen, Prediction | LaunchPrediction):
            chosen = replace(chosen.timeline, where=" ".join([chosen.timeline.where, *chosen.notes]))
        if isinstance(chosen, Timeline) and is_predicted(chosen.where):
            if steps is not None:
                raise ValueError("`steps` marks the tiles of a trace. A prediction's picture has no tiles.")
            return pipeline_times.schedule(chosen, block)
        if isinstance(chosen, GemmConfig):
            return hopper.trace_gemm(chosen, block=block, **({} if steps is None else {"steps": steps}))
        if not isinstance(chosen, History):
            return hopper.history(chosen, block, steps)
        if block or steps is not None:
            raise ValueError("A history has its block and its steps already. Give them to `hopper.history`.")
        return chosen

    if not sources:
        raise ValueError("There is no pipeline to show.")
    stepper = _stepper(history(next(iter(sources))), moment)
    menu = {"kernel": list(sources)} if isinstance(source, Mapping) else {}
    return live(lambda moment, **chosen: _step(history(**chosen), stepper), **menu, moment=stepper)


def explore_pipeline(moment: int = 0, controls: Sequence[str] = ()) -> LiveView:
    """The GEMM's pipeline with the reader's settings. Each compiles the real kernel, and traces it in the simulator.

    Above it stands that kernel's speed: measured on an H100, and otherwise predicted. `controls` names those to show,
    of "stages", "steps", "tiles", "consumers", "cluster" and "tile". By default all show.
    """
    offered = {  # Menus keep them to one row.
        "stages": range(2, 7),
        "steps": range(1, 9),
        "tiles": range(1, 5),
        "consumers": Dropdown(options=[("cooperative", False), ("ping-pong", True)]),
        "cluster": Dropdown(options=[(f"{m}x{n}", (m, n)) for m, n in ((1, 1), (2, 1), (2, 2))]),
        "tile": Dropdown(options=[(f"128x{n}", (128, n, 64)) for n in (64, 128, 256)]),
    }
    if unknown := [name for name in controls if name not in offered]:
        raise ValueError(f"The controls are {', '.join(offered)}, not {unknown[0]!r}.")
    trace, chart = cache(hopper.trace_gemm), Tried(rows=3)
    usual = GemmConfig(tile=(128, 128, 64), stages=3, band=8, persistent=True, store="tma")
    stepper = _stepper(trace(usual, 4, 2), moment)

    def draw(
        moment: int,
        stages: int = 3,
        steps: int = 4,
        tiles: int = 2,
        consumers: bool = False,
        cluster: tuple[int, int] = (1, 1),
        tile: tuple[int, int, int] = usual.tile,
    ) -> Iterator[list[object]]:
        config = usual.but(stages=stages, pingpong=consumers, cluster=cluster, tile=tile)
        label = f"{tile[0]}x{tile[1]}, {stages} stages" + ", ping-pong" * consumers
        label += f", cluster {cluster[0]}x{cluster[1]}" * (cluster != (1, 1))
        history = replace(trace(config, steps, tiles), sources={})  # Every event is at the line that splits the roles.
        return chart.above(config, label, *_step(history, stepper))

    return live(draw, **{name: offered[name] for name in controls or offered}, moment=stepper)


def _stepper(history: History | Schedule, first: int) -> Stepper:
    count, what = (len(history.moments), "states") if isinstance(history, History) else (history.pages, "windows")
    if not -count <= first < count:
        raise ValueError(f"This pipeline has the {what} 0 to {count - 1}, not {first}.")
    stepper = Stepper(first % count)
    stepper.description = what.removesuffix("s")
    return stepper


def _step(history: History | Schedule, stepper: Stepper) -> list[object]:
    stepper.description = "window" if isinstance(history, Schedule) else "state"
    if isinstance(history, Schedule):
        return [*pipeline_times.page(history, stepper.among(history.pages))]
    index = stepper.among(len(history.moments))
    state = history.moments[index]
    when = f"Cycle {state.time:,}" if history.unit == "cycles" else f"State {index}"
    blocked: dict[str, list[str]] = {}
    for role in history.roles:
        for wait in state.waits.get(role, ()):
            if not wait.over:
                blocked.setdefault(str(wait), []).append(role)
    waiting = "; ".join(f"{listed(roles)} on {wait}" for wait, roles in blocked.items()) or "nobody"
    said = f"{when}: {state.sentence}\nWaiting: {waiting}."
    if state.place and (code := Sources("", history.sources).text(*state.place)):
        said += f"\nAt {Location(*state.place)}: `{code}`"
    return [note(said), picture(history, index, stepper.go)]


def picture(history: History, index: int, go: Callable[[int], object] | None = None) -> Grid:
    """The ring in the state `index`, and the page of the history that has it. `go` hears which state is clicked."""
    shown, names, now, caveat = _columns(history, index)
    states = [history.moments[i] for i in shown]
    stages = [f"stage {stage}" for stage in range(len(states[0].stages))]
    # A column of cycles would show another block's single events only by chance.
    others = history.other_blocks if history.unit == "steps" else []
    sums = [f"accumulator {i}" for i in range(len(states[0].accumulators))]
    width = max(map(len, [*history.roles, *stages, *others, *sums]))

    def rows(title: str, row_names: Sequence[str], fields: dict[str, Field], label: str = "") -> Panel:
        return Panel(
            title,
            fields | {"_column": Field(np.arange(len(shown)))},
            label=label,
            rows="",
            cols="cycle" if history.unit == "cycles" else "pipeline state",
            row_names=[name.rjust(width) for name in row_names],
            col_names=names,
            marked=np.arange(len(shown)) == now,
            cell=(min(WIDTH / len(shown), 24), 18),
        )

    ring, roles = _ring(history, history.moments[index]), _role_fields(history, states, others)
    held = _stage_fields(history, [*zip(*(state.stages for state in states), strict=True)])
    # Where a column has room for its tile's number, the tiles need no panel of their own.
    numbered = len(history.tiles) > 0 and len(shown) <= NUMBERED_COLUMNS and history.tiles[-1][0] < 10
    panels = [
        ring,
        None,
        rows("Each stage" + ", and the tile that it holds" * numbered, stages, held, "{tile}" * numbered),
        None,
        rows("Each role" + " and other block" * bool(others), [*history.roles, *others], roles),
    ]
    if sums:
        codes = np.array([[ACCUMULATOR_STATES.index(each) for each in state.accumulators] for state in states]).T
        held = {"accumulator": Field(codes, names=ACCUMULATOR_STATES, colors=ACCUMULATOR_COLORS)}
        panels += [None, rows("Each accumulator in tensor memory", sums, held)]
    if history.tiles and not numbered:
        tile = _tiles(history, [[state.loads.get(role) for state in states] for role in history.roles])["tile"]
        panels += [None, rows("The tile that each role has last loaded or read", history.roles, {"tile": tile})]
    return Grid(
        *panels,
        related="load",
        caption=f"{history.where} {caveat}",
        on_click=go and (lambda panel, _, col: None if panel is ring else go(int(shown[col]))),
    )


def _columns(history: History, index: int) -> tuple[np.ndarray, list[str], int, str]:
    """The state that each column shows, the columns' names, the column of `index`, and how to read them."""
    count = len(history.moments)
    if history.unit == "steps":
        first = index - index % PAGE_STATES
        shown = np.arange(first, min(first + PAGE_STATES, count))
        caveat = "Columns are states in order, not time: the simulator lands a load only when somebody waits for it."
        caveat += " It ends a product just as late." * bool(history.moments[0].accumulators)
        caveat += _NO_BARRIER.get(history.barriers, "")
        page = f" This page has the states {first} to {shown[-1]} of {count:,}." * (len(shown) < count)
        return shown, list(map(str, shown)), index - first, caveat + page
    times = np.array([state.time for state in history.moments])
    first = times[index] - times[index] % PAGE_CYCLES
    length = min(PAGE_CYCLES, times[-1] + 1)
    span = 25 * -(-length // (25 * COLUMNS))
    starts = np.arange(first, first + length, span)
    caveat = (
        f"A column spans {span} cycles and shows the first of them, so a shorter state shows only with Back and Next. "
        "A stage counts as loading until a consumer is seen to get it. Its bytes may have landed long before."
    )
    caveat += " Other blocks' releases count once the producer is seen to go on." * bool(history.other_blocks)
    caveat += f" This page starts at cycle {first:,} of {times[-1]:,}." * bool(times[-1] >= PAGE_CYCLES)
    return np.searchsorted(times, starts, "right") - 1, list(map(str, starts)), (times[index] - first) // span, caveat


def _masked(rows: Sequence[Sequence[object]], filler: object = 0) -> np.ma.MaskedArray:
    """None is absent."""
    absent = [[value is None for value in row] for row in rows]
    return np.ma.array([[filler if value is None else value for value in row] for row in rows], mask=absent)


def _tiles(history: History, loads: Sequence[Sequence[int | None]]) -> dict[str, Field]:
    if not history.tiles:
        return {}
    tile, step = ([[None if at is None else history.tiles[at][i] for at in row] for row in loads] for i in (0, 1))
    return {
        "tile": Field(_masked(tile), colors=("#4477aa", "#d9d0ec", "#228877", "#c4ebfa")),
        "step": Field(_masked(step)),
    }


def _stage_fields(history: History, stages: Sequence[Sequence[Stage | None]]) -> dict[str, Field]:
    def each(value: Callable[[Stage], object], filler: object = 0) -> np.ma.MaskedArray:
        return _masked([[stage and value(stage) for stage in row] for row in stages], filler)

    return {
        "state": Field(each(lambda stage: STATES.index(stage.state)), names=STATES, colors=STATE_COLORS),
        "owner": Field(each(lambda stage: stage.owner if len(history.barriers) == 2 else None, "")),
        "load": Field(each(lambda stage: stage.load)),
        **_tiles(history, [[stage.load if stage else None for stage in row] for row in stages]),
        "phase of full": Field(each(lambda stage: stage.full_phase if "full" in history.barriers else None)),
        "phase of empty": Field(each(lambda stage: stage.empty_phase if "empty" in history.barriers else None)),
    }


def _role_fields(history: History, states: Sequence[PipelineState], others: Sequence[str]) -> dict[str, Field]:
    def barriers(state: PipelineState, role: str, over: bool) -> str | None:
        return (
            " and ".join(str(wait).replace("`", "") for wait in state.waits.get(role, ()) if wait.over == over) or None
        )

    doing = [[state.doing.get(role) for state in states] for role in history.roles]
    doing += [[_REMOTE.get(state.action) if block in state.actors else None for state in states] for block in others]
    names = [name for name in (*ACTIVITIES, "multicast", "release") if any(name in row for row in doing)] or ["other"]
    codes = _masked([[name and names.index(name) for name in row] for row in doing])
    fields = {"activity": Field(codes, names=names, colors=[ACTIVITY_COLORS[name] for name in names])}
    fields["of"] = Field([[role] for role in (*history.roles, *others)])
    for name, over in (("waits on", False), ("may go on from", True)):
        texts = [[barriers(state, role, over) for state in states] for role in (*history.roles, *others)]
        fields[name] = Field(_masked(texts, ""))
    return fields


def _ring(history: History, state: PipelineState) -> Panel:
    longest = max(len("empty[0] in phase 10"), *(len(f"owner: {stage.owner}") for stage in state.stages))
    across = min(len(state.stages), max(RING_CHARACTERS // longest, 1))
    cells = [*state.stages, *[None] * (-len(state.stages) % across)]
    number = np.arange(len(cells)).reshape(-1, across)
    fields = _stage_fields(history, [cells[first : first + across] for first in number[:, 0]])
    holds = "load {load}" + ": tile {tile}" * bool(history.tiles)
    return Panel(
        "The ring",
        fields | {"stage": Field(np.ma.masked_greater_equal(number, len(state.stages)))},
        label="stage {stage}: {state}\nowner: {owner}\n full[{stage}] in phase {phase of full}\n"
        "empty[{stage}] in phase {phase of empty}\n" + holds,
        rows="",
        cols="",
        row_names=[" " * 10] * len(number),
        col_names=[""] * across,
        marked=number == state.stage,
        cell=(min(190, WIDTH / across), 70),
    )
