"""A pipeline to step through: the ring of stages at one moment, above the history of every stage and role."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from workbench.kernels import GemmConfig, hopper
from workbench.kernels.hopper.moments import ACTIVITIES, STATES, History, Moment
from workbench.viz.controls import LiveView, live
from workbench.viz.grid import Grid
from workbench.viz.notes import note
from workbench.viz.panel import Field, Panel
from workbench.viz.stepper import Stepper
from workbench.viz.theme import Fill

# A stage and the role that owns it have one colour. Waits are warm.
STATE_COLORS = (Fill.GREY, Fill.BLUE, Fill.SKY, Fill.GREEN)
ACTIVITY_COLORS = (Fill.BLUE, Fill.GREEN, Fill.GREEN, Fill.PURPLE, Fill.GREY, Fill.YELLOW, Fill.ORANGE, Fill.PINK)
WIDTH, COLUMNS, STAGES_IN_A_ROW = 790, 395, 6
PAGE_MOMENTS, PAGE_CYCLES = 130, 120_000
_CAVEATS = {
    "steps": "Columns are events in order, not time: the simulator lands a load only when somebody waits for it.",
    "cycles": "A stage counts as loading until a consumer is seen to get it. Its bytes may have landed long before.",
}


def pipeline(source: Any, moment: int = 0, *, block: int = 0) -> LiveView:
    """Step through a kernel's pipeline, with Back and Next, the slider, or a click on the history.

    `source` is a launch simulated with `trace=True`, the result of `kernels.stamp_gemm`, a `hopper.History`, or a
    `GemmConfig` to simulate. A dict of them gets a menu. A negative `moment` counts from the end.
    """
    sources = dict(source) if isinstance(source, Mapping) else {"": source}

    @cache
    def history(kernel: str = "") -> History:
        chosen = sources[kernel]
        if isinstance(chosen, GemmConfig):
            return hopper.trace_gemm(chosen)
        return chosen if isinstance(chosen, History) else hopper.history(chosen, block)

    if not sources:
        raise ValueError("There is no pipeline to show.")
    count = len(history(next(iter(sources))).moments)
    if not -count <= moment < count:
        raise ValueError(f"This pipeline has the moments 0 to {count - 1}, not {moment}.")
    stepper = Stepper(moment % count)
    menu = {"kernel": list(sources)} if isinstance(source, Mapping) else {}
    return live(lambda moment, **chosen: _step(history(**chosen), stepper), **menu, moment=stepper)


def explore_pipeline(moment: int = 0) -> LiveView:
    """The GEMM's pipeline with the reader's settings. Each compiles the real kernel, and traces it in the simulator."""
    stepper, trace = Stepper(moment), cache(hopper.trace_gemm)

    def draw(
        moment: int, stages: int = 3, steps: int = 4, tiles: int = 2, consumers: bool = False, cluster: tuple = (1, 1)
    ) -> list:
        config = GemmConfig(tile=(128, 64, 64), stages=stages, persistent=True, store="tma")
        return _step(trace(config.but(pingpong=consumers, cluster=cluster), steps, tiles), stepper)

    return live(
        draw,
        stages=range(2, 7),
        steps=range(1, 9),
        tiles=range(1, 5),
        consumers={"cooperative": False, "ping-pong": True},
        cluster=[(1, 1), (2, 1), (2, 2)],
        moment=stepper,
    )


def _step(history: History, stepper: Stepper) -> list:
    index = stepper.among(len(history.moments))
    moment = history.moments[index]
    when = f"Cycle {moment.time:,}" if history.unit == "cycles" else f"Moment {index}"
    return [note(f"{when}: {moment.sentence}"), picture(history, index, stepper.go)]


def picture(history: History, index: int, go: Callable[[int], object] | None = None) -> Grid:
    """The ring at the moment `index`, and the page of the history that has it. `go` hears which moment is clicked."""
    shown, names, now = _columns(history, index)
    moments = [history.moments[i] for i in shown]
    stages = range(len(moments[0].stages))
    width = max(map(len, [*history.roles, f"stage {stages[-1]}"]))
    look: dict[str, Any] = {
        "label": "",
        "rows": "",
        "cols": "cycle" if history.unit == "cycles" else "moment",
        "col_names": names,
        "marked": np.arange(len(shown)) == now,
        "cell": (min(WIDTH / len(shown), 24), 18),
    }
    by_stage = np.array([moment.stages for moment in moments], object).T
    doing = [[moment.doing.get(role) for moment in moments] for role in history.roles]
    codes = np.ma.masked_less([[ACTIVITIES.index(name) if name else -1 for name in row] for row in doing], 0)
    column = np.arange(len(shown))
    ring = _ring(history.moments[index])
    return Grid(
        ring,
        None,
        Panel(
            "Each stage",
            _stage_fields(by_stage) | {"_column": column},
            row_names=[f"stage {stage}".rjust(width) for stage in stages],
            **look,
        ),
        None,
        Panel(
            "Each role",
            {"activity": Field(codes, names=ACTIVITIES, colors=ACTIVITY_COLORS), "_column": column},
            row_names=[role.rjust(width) for role in history.roles],
            **look,
        ),
        related="load",
        caption=f"{history.where} {_CAVEATS[history.unit]}",
        on_click=go and (lambda panel, _, col: None if panel is ring else go(int(shown[col]))),
    )


def _columns(history: History, index: int) -> tuple[np.ndarray, list[str], int]:
    """The moment that each column shows, the columns' names, and the column of `index`."""
    if history.unit == "steps":
        first = index - index % PAGE_MOMENTS
        shown = np.arange(first, min(first + PAGE_MOMENTS, len(history.moments)))
        return shown, list(map(str, shown)), index - first
    times = np.array([moment.time for moment in history.moments])
    first = times[index] - times[index] % PAGE_CYCLES
    length = min(PAGE_CYCLES, times[-1] + 1)
    starts = np.arange(first, first + length, 25 * -(-length // (25 * COLUMNS)))
    shown = np.searchsorted(times, starts, "right") - 1
    return shown, list(map(str, starts)), int(np.searchsorted(starts, times[index], "right")) - 1


def _stage_fields(stages: np.ndarray) -> dict[str, Any]:
    """Of an array of `Stage`s, in which None stands for no stage."""

    def field(value: Callable[[Any], Any], none: Any = 0) -> np.ma.MaskedArray:
        values = [[None if stage is None else value(stage) for stage in row] for row in stages]
        return np.ma.array([[none if v is None else v for v in row] for row in values], mask=np.equal(values, None))  # type: ignore[call-overload]

    return {
        "state": Field(field(lambda stage: STATES.index(stage.state)), names=STATES, colors=STATE_COLORS),
        "owner": field(lambda stage: stage.owner, ""),
        "load": field(lambda stage: stage.load),
        "phase of full": field(lambda stage: stage.full_phase),
        "phase of empty": field(lambda stage: stage.empty_phase),
    }


def _ring(moment: Moment) -> Panel:
    across = min(len(moment.stages), STAGES_IN_A_ROW)
    cells = [*moment.stages, *[None] * (-len(moment.stages) % across)]
    number = np.arange(len(cells)).reshape(-1, across)
    fields = _stage_fields(np.array(cells, object).reshape(number.shape))
    return Panel(
        "The ring",
        fields | {"stage": np.ma.masked_greater_equal(number, len(moment.stages))},
        label="stage {stage}: {state}\nowner: {owner}\n"
        " full[{stage}] in phase {phase of full}\nempty[{stage}] in phase {phase of empty}",
        rows="",
        cols="",
        row_names=[" " * 10] * len(number),
        col_names=[""] * across,
        marked=number == moment.stage,
        cell=(min(170, WIDTH / across), 68),
    )
