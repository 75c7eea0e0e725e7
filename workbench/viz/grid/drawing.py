"""A page of rectangles, text and pixel blocks that writes itself as SVG or PNG."""

import base64
import io
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, lru_cache
from html import escape
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from workbench.viz import theme

MAX_PIXELS = 1 << 27
# Pillow's built-in font lacks these signs.
_PLAIN = str.maketrans({"\N{MULTIPLICATION SIGN}": "x", "\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "→": "->"})


class Style(NamedTuple):
    size: float
    color: str
    anchor: str = "middle"  # or "start" or "end"
    mono: bool = True
    bold: bool = False
    upright: bool = True  # False turns the text to read upwards


@dataclass
class Drawing:
    """Pixel blocks lie at the bottom, then rectangles by layer, then text.

    A colour is `#rrggbb`, or one of `theme.ROLES`, which `page` looks up. The SVG names each role as a class, by which
    the browser moves it to the other theme.
    """

    page: dict[str, str]
    width: float = 0
    height: float = 0
    blocks: list[tuple[NDArray[np.uint8], float, float, float, float]] = field(default_factory=list)
    rects: dict[tuple[int, str], list[tuple[float, float, float, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    texts: dict[Style, list[tuple[float, float, str]]] = field(default_factory=lambda: defaultdict(list))

    def rect(self, color: str, x: float, y: float, width: float, height: float, layer: int = 0) -> None:
        self.rects[layer, color].append((x, y, width, height))

    def text(self, style: Style, x: float, y: float, text: str) -> None:
        """Text whose middle is at height `y`."""
        self.texts[style].append((x, y, text))

    def _color(self, color: str) -> str:
        return self.page.get(color, color)

    def _fill(self, color: str) -> str:
        return f'class="{color}" ' * (color in self.page) + f'fill="{self._color(color)}"'

    def svg(self) -> str:
        width, height = round(self.width), round(self.height)
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
            f'<rect width="{width}" height="{height}" rx="6" {self._fill(theme.PAPER)}/>'
        ]
        for pixels, x, y, w, h in self.blocks:
            data = base64.b64encode(_png(_blended(pixels, w, h))).decode()
            parts.append(
                f'<image x="{x:.7g}" y="{y:.7g}" width="{w:.7g}" height="{h:.7g}" preserveAspectRatio="none" '
                'image-rendering="optimizeSpeed" style="image-rendering:pixelated" '
                f'href="data:image/png;base64,{data}"/>'
            )
        for (_, color), rects in sorted(self.rects.items()):
            path = "".join(f"M{x:.7g} {y:.7g}h{w:.7g}v{h:.7g}h{-w:.7g}z" for x, y, w, h in rects)
            parts.append(f'<path {self._fill(color)} shape-rendering="crispEdges" d="{path}"/>')
        for style, texts in self.texts.items():
            parts.append(
                f'<g font-family="{theme.MONO if style.mono else theme.SANS}" font-size="{style.size:.3g}" '
                f'font-weight="{600 if style.bold else 400}" {self._fill(style.color)} text-anchor="{style.anchor}"'
                + (">" if style.upright else ' transform="rotate(-90)">')
            )
            lines = defaultdict(list)
            for x, y, text in texts:
                x, y = (x, y) if style.upright else (-y, x)
                lines[round(y + 0.35 * style.size)].append(f"<tspan x='{round(x)}'>{escape(text)}</tspan>")
            parts += [f'<text y="{y}">{"".join(spans)}</text>' for y, spans in lines.items()]
            parts.append("</g>")
        return "".join([*parts, "</svg>"])

    def png(self, scale: float) -> bytes:
        def box(x: float, y: float, w: float, h: float) -> tuple[int, int, int, int]:
            left, top = round(x * scale), round(y * scale)
            return left, top, max(left + 1, round((x + w) * scale)), max(top + 1, round((y + h) * scale))

        if self.width * self.height * scale**2 > MAX_PIXELS:
            raise ValueError(f"A PNG has at most {MAX_PIXELS:,} pixels, and this needs more. Save it as SVG.")
        page = Image.new("RGB", box(0, 0, self.width, self.height)[2:], self.page[theme.PAPER])
        for pixels, *place in self.blocks:
            left, top, right, bottom = box(*place)
            size = right - left, bottom - top
            block = _blended(pixels, *size).resize(size, Image.Resampling.NEAREST)
            page.paste(block, (left, top), block)
        for (_, color), rects in sorted(self.rects.items()):
            for rect in rects:
                page.paste(self._color(color), box(*rect))
        for style, texts in self.texts.items():
            for x, y, text in texts:
                mask = _lettering(text.translate(_PLAIN), style.size * scale, style.upright)
                share = {"start": 0, "middle": 0.5, "end": 1}[style.anchor]
                corner = round(x * scale - share * mask.width), round(y * scale - mask.height / 2)
                page.paste(self._color(style.color), corner, mask)
        return _png(page)


def _blended(pixels: NDArray[np.uint8], width: float, height: float) -> Image.Image:
    """No larger than its place on the page: where cells share a pixel it is their mean, and none is dropped."""
    image = Image.fromarray(pixels)
    size = min(image.width, max(1, round(width))), min(image.height, max(1, round(height)))
    return image.resize(size, Image.Resampling.BOX)


@lru_cache(maxsize=1024)
def _lettering(text: str, size: float, upright: bool) -> Image.Image:
    font = _font(size)
    mask = Image.new("L", (round(font.getlength(text)) + 1, round(1.5 * size)))
    ImageDraw.Draw(mask).text((0, mask.height / 2), text, 255, font, anchor="lm")
    return mask if upright else mask.transpose(Image.Transpose.ROTATE_90)


@cache
def _font(size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
