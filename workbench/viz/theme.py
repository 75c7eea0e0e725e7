"""The colours and type of every picture.

Cell colours and ramps are Paul Tol's, and chart colours are Okabe and Ito's: both sets were designed to stay apart
under the common kinds of colour blindness.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SANS = "system-ui, -apple-system, 'Segoe UI', 'Liberation Sans', Helvetica, Arial, sans-serif"
MONO = "ui-monospace, Menlo, Consolas, 'Liberation Mono', monospace"

# Lines and bars. Each reads on a white page and on a black one.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#1f82c2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
GREY = "#787e88"
SOFT = "opacity:0.72"  # the style of secondary text in HTML, which takes its colour from the page
RULE = "rgba(128, 134, 144, 0.25)"
WASH = "rgba(128, 134, 144, 0.09)"

# Exported pictures have a page of their own, with a colour for each role: background, text and secondary text.
ROLES = PAPER, INK, SOFT_INK = "paper", "ink", "soft"
PAGES = {"light": ("#ffffff", "#1f2328", "#656d76"), "dark": ("#111111", "#e6e8eb", "#9aa1ab")}


class Fill:
    """Cell fills, light enough for black labels."""

    BLUE, ORANGE, YELLOW, GREEN, PINK = "#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb"
    SKY, OLIVE, PURPLE, GREY = "#99ddff", "#aaaa00", "#b3a2d9", "#dddddd"


CATEGORIES = (Fill.BLUE, Fill.ORANGE, Fill.YELLOW, Fill.GREEN, Fill.PINK, Fill.SKY, Fill.OLIVE, Fill.GREY)
NOT_FINITE = "#ee00aa"
MARK = "#d7191c"
RAMPS = {
    "sequential": ("#fefbe9", "#eaf0b5", "#c2e3d2", "#9bd2e1", "#7bbce7", "#9398d2", "#9a709e", "#684957"),
    "heat": ("#fff7bc", "#fee391", "#fec44f", "#fb9a29", "#ec7014", "#cc4c02", "#993404"),
    "diverging": ("#364b9a", "#6ea6cd", "#c2e4ef", "#f4f4ec", "#feda8b", "#f67e4b", "#a50026"),
}


def rgb(colors: Sequence[str]) -> NDArray[np.uint8]:
    """Colours written `#rrggbb`, as rows of three bytes."""
    return np.array([list(bytes.fromhex(color.removeprefix("#"))) for color in colors], np.uint8)


def ramp(name: str, steps: int) -> NDArray[np.uint8]:
    """Evenly spaced colours along one of `RAMPS`."""
    stops = rgb(RAMPS[name])
    at = np.linspace(0, len(stops) - 1, steps)
    return np.stack([np.interp(at, np.arange(len(stops)), channel) for channel in stops.T], axis=1).astype(np.uint8)


def lanes() -> NDArray[np.uint8]:
    """Thirty-two colours, for lanes or banks: a hue for each group of four, and a tint for each place in the group."""
    tint = np.array([0.0, 0.16, 0.32, 0.48])[None, :, None]
    hues = rgb([*CATEGORIES[:-1], Fill.PURPLE])[:, None, :]
    return (hues * (1 - tint) + 255 * tint).reshape(32, 3).astype(np.uint8)


def is_dark(colors: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Where a fill needs a white label."""
    return colors[..., :3] @ np.array([0.299, 0.587, 0.114]) < 125
