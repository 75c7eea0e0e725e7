"""Narrow floats bit by bit, and on the number line."""

import re
from collections.abc import Callable
from typing import Unpack

import ipywidgets
import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from workbench import formats
from workbench.formats import Element
from workbench.viz import theme
from workbench.viz.charts.plotting import figure
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel, PanelOptions
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live

PARTS = {"sign": Fill.ORANGE, "exponent": Fill.BLUE, "mantissa": Fill.GREEN, "padding": Fill.GREY}


def parts_of(element: Element) -> list[str]:
    """What each bit is, the highest first."""
    return ["sign"] * element.signed + ["exponent"] * element.exponent_bits + ["mantissa"] * element.mantissa_bits


def bits_panel(title: str, parts: ArrayLike, fields: Fields, **options: Unpack[PanelOptions]) -> Panel:
    """A column for each bit, the highest first, coloured by its part and labelled with the one field in `fields`."""
    part = Field(np.vectorize(list(PARTS).index)(parts), names=list(PARTS), colors=list(PARTS.values()))
    usual: PanelOptions = {"label": f"{{{next(iter(fields))}}}", "rows": "", "cols": "bit"}
    return Panel(title, {"part": part, **fields}, **usual | {"col_names": range(np.shape(parts)[-1])[::-1]} | options)


def _number(value: float) -> str:
    return "NaN" if np.isnan(value) else f"{value:.10g}".replace("inf", "infinity")


def reading(element: Element, code: int) -> str:
    """How a code's fields make its value."""
    value, steps = float(element.values[code]), 2**element.mantissa_bits
    exponent, mantissa = divmod(code % (steps << element.exponent_bits), steps)
    if not np.isfinite(value):
        return f"This code is set aside for {_number(value)}."
    power = f"2^({exponent} - {element.bias})"
    if not element.mantissa_bits:
        return f"{power} = {_number(value)}"
    size = f"(1 + {mantissa}/{steps}) x {power}" if exponent else f"{mantissa}/{steps} x 2^(1 - {element.bias})"
    note = "" if exponent or not mantissa else "  (subnormal: an exponent of 0 drops the leading 1)"
    return f"{'-' * bool(np.signbit(value))}{size} = {_number(value)}{note}"


def float_bits(
    element: str | Element, code: int, flip: Callable[[int], object] | None = None, remark: str = ""
) -> Grid:
    """One code of a narrow float, field by field. `flip` hears which bit is clicked, and `remark` is a caption."""
    element = formats.as_element(element)
    if code not in range(2**element.bits):
        raise ValueError(f"{element} has the codes 0 to {2**element.bits - 1}, not {code}.")
    bits = np.arange(element.bits)[::-1]
    title = f"{element}, code {code:#04x}: {reading(element, code)}"
    panel = bits_panel("", parts_of(element), {"bit": code >> bits & 1}, row_names=[""], cell=(44, 40))
    on_click = (lambda _, row, col: flip(int(bits[col]))) if flip else None
    return Grid(
        panel, title=title, caption=f"{remark} {'Click a bit to flip it.' * bool(flip)}".strip(), on_click=on_click
    )


def number_line(element: str | Element, code: int | None = None, log: bool = False) -> go.Figure:
    """Every finite value of a type, with one code picked out. A logarithmic line shows magnitudes."""
    element = formats.as_element(element)
    values = element.values.astype(np.float64)
    x = np.abs(values) if log else values
    shown = np.isfinite(values) & (values > 0 if log else True)
    small = np.abs(values) < element.smallest_normal
    fig = figure(height=190, x="magnitude" if log else "value", margin={"t": 36}, showlegend=True)
    for name, chosen, color in (("normal", ~small, theme.BLUE), ("subnormal or zero", small, theme.ORANGE)):
        codes = np.flatnonzero(shown & chosen)
        fig.add_scatter(
            x=x[codes],
            y=0 * codes,
            name=name,
            mode="markers",
            marker={"symbol": "line-ns-open", "size": 22, "color": color, "line": {"width": 1.5}},
            text=[f"{i:#04x}: {_number(values[i])}" for i in codes],
            hoverinfo="text",
        )
    if code is not None and np.isfinite(values[code]) and (values[code] or not log):
        marker = {"symbol": "triangle-down", "size": 12, "color": theme.RED}
        text = {"text": [_number(values[code])], "textposition": "top center", "cliponaxis": False}
        fig.add_scatter(
            x=[x[code]], y=[0.8], mode="markers+text", marker=marker, showlegend=False, hoverinfo="skip", **text
        )
    fig.update_xaxes(type="log" if log else "linear", showgrid=False, zeroline=False, exponentformat="power")
    return fig.update_yaxes(visible=False, range=[-0.7, 1.7])


def _nearest_code(element: Element, text: str) -> tuple[int, str]:
    """The code for what was typed, and a sentence if more than rounding lies between the two."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-").replace("\N{INFINITY}", "inf")
    if clicked := re.fullmatch(r"(\S+) \((\w+) (0x\w+)\)", text):
        text = clicked[3] if clicked[2] == element.name else clicked[1]
    try:
        if text.startswith(("0x", "0b")):
            return int(text, 0), ""
        value = float(text)
    except ValueError:
        raise ValueError(f"Type a number, such as -2.5 or 1e-3, or a code, such as 0x7, not {text!r}.") from None
    # Rounding to float32 could land on a tie, so stay on the side of it that was typed.
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if float(single) != value and not single.view(np.uint32) & 1:
        single = np.nextafter(single, np.float32(np.copysign(np.inf, value - float(single))))
    code, remark = int(element.encode(single)), ""
    if value < 0 and not element.signed:
        remark = f"{element} has no sign, so this is the value nearest to {_number(-value)}."
    elif abs(value) > element.largest:
        remark = f"{_number(value)} is beyond {element}'s finite values, so it saturates."
    elif value == 0 != element.values[code]:
        remark = f"{element} has no zero, so this is its smallest value."
    return code, remark


def explore_float(element: str = "e2m1") -> LiveView:
    """Click the bits of each narrow float, or type a number to round, and see where it lies among all the values."""
    box, first = ipywidgets.Text("3"), formats.as_element(element).name

    def show(type: str = first, *, nearest_to: str, logarithmic: bool) -> list[object]:
        chosen = formats.ELEMENTS[type]
        code, remark = _nearest_code(chosen, nearest_to)

        def flip(bit: int) -> None:
            # No number rounds to infinity or to each of the NaNs. Their codes are kept, for this type only.
            value = float(chosen.values[code ^ 1 << bit])
            box.value = _number(value) + ("" if np.isfinite(value) else f" ({chosen} {code ^ 1 << bit:#x})")

        return [float_bits(chosen, code, flip, remark), number_line(chosen, code, logarithmic)]

    return live(show, type=list(formats.ELEMENTS), nearest_to=box, logarithmic=False)
