"""Predicted speeds beside measured ones, as a few lines of HTML that fit under a view's controls."""

from collections.abc import Mapping, Sequence
from html import escape

from workbench.profiling import Prediction, Timing, Timings
from workbench.profiling.model.prediction import about
from workbench.profiling.results import units
from workbench.viz import theme
from workbench.viz.notes import LITERAL, Html, aside

_TRACK = 250  # pixels
_MARK = "\N{BLACK RIGHT-POINTING SMALL TRIANGLE} "
_CELL = "padding:1px 6px;border:none;white-space:nowrap;text-align"


def speeds(
    predicted: Mapping[str, Prediction],
    *measured: Timings,
    title: str = "",
    current: str = "",
    labels: Sequence[str] = (),
    scale: float = 0,
) -> Html:
    """A dashed outline for each prediction, with its limit. A solid bar inside it is the contender of the same name.

    Bars are TFLOP/s if everything has `flops`, and otherwise time. The row `current` is marked.
    `labels` gives the rows their order. The axis reaches at least to `scale`.
    """
    timings: dict[str, list[Timing]] = {label: [] for label in labels or predicted}
    for timing in (timing for group in measured for timing in group):
        timings.setdefault(timing.name, []).append(timing)
    every: list[Prediction | Timing] = [*predicted.values(), *(each for own in timings.values() for each in own)]
    if not every:
        raise ValueError("There are no speeds to show.")
    rates = all(each.flops for each in every)
    source = "recorded" if all(group.recorded for group in measured) else "measured"

    def value(each: Prediction | Timing) -> float:
        return (each.tflops or 0) if rates else each.seconds

    def bar(each: Prediction | Timing, style: str) -> str:
        width = _TRACK * value(each) / max(scale, *map(value, every))
        return f'<div style="box-sizing:border-box;width:{width:.0f}px;{style}"></div>'

    def row(label: str) -> tuple[list[str], str]:
        guess, own = predicted.get(label), sorted(timings[label], key=value)
        shown = [(units.digits if rates else units.seconds)(value(each)) for each in own[:1] + own[-1:]]
        texts = [_MARK * (label == current) + label, "", " to ".join(dict.fromkeys(shown)), ""]
        bars = bar(own[0], f"height:8px;margin-top:4px;background-color:{theme.BLUE}") if own else ""
        if len(own) > 1:
            bars += bar(own[-1], f"height:8px;margin-top:-8px;background-color:{theme.BLUE};opacity:0.4")
        if guess:
            texts[1], texts[3] = units.roughly(value(guess)) if rates else f"~{about(guess.seconds)}", guess.limit
            lift = -12 if own else 0
            bars += bar(
                guess,
                f"height:16px;margin-top:{lift}px;border-width:2px;border-style:dashed;border-color:{theme.ORANGE}",
            )
        return texts, bars

    headings = [title, "predicted", source, "predicted limit"]
    kept = [0, *[1] * bool(predicted), *[2] * bool(measured), *[3] * bool(predicted)]
    rows = {label: row(label) for label in timings}

    def line(texts: list[str], bars: str, style: str) -> str:
        cells = [f'<td style="{_CELL}:{"left" if i == 3 else "right"}">{escape(texts[i])}</td>' for i in kept]
        cells.insert(1, f'<td style="{_CELL}:left"><div style="width:{_TRACK}px;min-height:16px">{bars}</div></td>')
        return f'<tr style="{style}">{"".join(cells)}</tr>'

    unit = "TFLOP/s" if rates else "time (less is better)"
    html = line(headings, unit, f"background:none;{theme.SOFT}")
    for label, (texts, bars) in rows.items():
        html += line(texts, bars, f"font-weight:700;background:{theme.WASH}" if label == current else "background:none")
    caption = _caption(predicted, measured)
    table = f'<table style="font-size:12.5px;line-height:18px;margin:2px 0;border-collapse:collapse">{html}</table>'
    lines = [f"{title or 'Speed'}, {unit}"]
    for texts, _ in rows.values():
        lines.append(f"{texts[0]}: " + ", ".join(f"{headings[i]} {texts[i]}" for i in kept[1:] if texts[i]))
    return Html(
        f'<div class="wb-speeds {LITERAL}" style="max-width:900px;overflow-x:auto">{table}{aside(caption)}</div>',
        "\n".join([*lines, caption]),
    )


def _caption(predicted: Mapping[str, Prediction], measured: Sequence[Timings]) -> str:
    sentences = [f"Dashed: {each.where}" for each in predicted.values()]
    sentences += [note for each in predicted.values() for note in each.notes]
    sentences += [f"Solid: {'Recorded' if t.recorded else 'Measured'} on {t.machine['device']}." for t in measured]
    return " ".join(dict.fromkeys(sentences))
