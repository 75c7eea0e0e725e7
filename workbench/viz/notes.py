"""Short results in words and figures. Styles are inline and translucent, so they suit any page and any theme."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real

from workbench.viz import theme

LITERAL = "mathjax_ignore"
"""The class of each block that holds text. Without it, a notebook sets what stands between dollar signs as TeX."""

# The colour of each kind of note, and a sign that does not rely on colour.
_KINDS = {
    "info": (theme.BLUE, ""),
    "good": (theme.GREEN, "✓"),
    "bad": (theme.RED, "✗"),
    "recorded": (theme.ORANGE, "Recorded:"),
    "predicted": (theme.GREY, "Predicted:"),
}


@dataclass(frozen=True, repr=False)
class Html:
    """A piece of a page, with the same content as plain text."""

    html: str
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def note(text: str, kind: str = "info") -> Html:
    """A sentence or two beside a coloured rule. Words in `backticks` are set as code; all else stays text.

    `kind` is "info", "good", "bad", "recorded" or "predicted". Lines after the first are set in a fixed width if they
    are indented, as a compiler's are.
    """
    if kind not in _KINDS:
        raise ValueError(f"A note is {', '.join(map(repr, _KINDS))}, not {kind!r}.")
    color, sign = _KINDS[kind]
    first, _, rest = text.partition("\n")
    if re.search(r"^[ \t]", rest, re.MULTILINE):
        body = f'{prose(first)}<pre style="margin:6px 0 0;background:none;white-space:pre-wrap">{escape(rest)}</pre>'
    else:
        body = prose(text).replace("\n", "<br>")
    lead = f'<b style="color:{color}">{sign}</b> ' if sign else ""
    return Html(card(lead + body, color, f"wb-note wb-{kind}"), f"{sign} {text}".strip())


def facts(values: Mapping[str, object], where: str = "") -> Html:
    """A row of headline figures, each under its label. `where` says what they were measured on."""
    texts = {label: _figure(value) for label, value in values.items()}
    cards = "".join(
        f'<div style="display:inline-block;background-color:{theme.WASH};border-radius:6px;padding:6px 14px;'
        f'margin:3px 6px 3px 0;line-height:1.4"><div style="font-size:11px;{theme.SOFT}">{escape(label)}</div>'
        f'<div style="font-size:16px;font-weight:600">{escape(text)}</div></div>'
        for label, text in texts.items()
    )
    lines = [f"{label}: {text}" for label, text in texts.items()]
    if where:
        cards += aside(f"Ran on: {where}")
        lines.append(f"Ran on: {where}")
    return Html(f'<div class="wb-facts {LITERAL}" style="max-width:900px">{cards}</div>', "\n".join(lines))


def probed(values: Mapping[str, object], agrees: bool, where: str) -> Html:
    """`facts`, and whether a probe kernel found what the picture beside them shows."""
    return facts({**values, "the probe kernel": "agrees" if agrees else "DISAGREES"}, where)


def card(html: str, color: str, classes: str) -> str:
    """`html` on a wash, beside a coloured rule."""
    style = f"border-left:3px solid {color};background-color:{theme.WASH};padding:7px 12px;margin:4px 0;max-width:872px"
    return f'<div class="{classes} {LITERAL}" style="{style};line-height:1.5;font-size:13px">{html}</div>'


def aside(text: str) -> str:
    """The HTML of a line of small print."""
    style = f"font-size:12px;line-height:1.5;margin:2px 0;{theme.SOFT}"
    return f'<div class="{LITERAL}" style="{style}">{escape(text)}</div>'


def prose(text: str) -> str:
    """Text as HTML, with the words in `backticks` set as code."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _figure(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return f"{value:,.0f}" if isinstance(value, Integral) or 1000 <= abs(float(value)) < 1e15 else f"{value:.3g}"
