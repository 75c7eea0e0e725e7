"""What goes where in the kernels on narrow floats."""

import numpy as np

from workbench import formats
from workbench.exercises.writing.drawing import PLAIN, held_by, kinds, strip
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.theme import Fill


def quantize_mxfp4() -> Grid:
    x = np.zeros((1, 32), np.float32)
    x[0, :12] = 2, 24, -6, 13, 0, -30, 10, 1, 8, -16, 5, 20
    codes, _, _ = formats.quantize(x, formats.as_format("mxfp4"))
    lane = np.arange(12)
    pair = {"byte": kinds(lane // 2)}
    packed = {"byte": kinds(lane[:6]), "bits": Field([f"0x{byte:02x}" for byte in codes[0, :6]])}
    return Grid(
        *strip("x: the first 12 of 32", pair | {"x": x[0, :12]}, "{x}", "lane", 50),
        *strip("x / 4", pair | {"scaled": x[0, :12] / 4}, "{scaled}", "lane", 50),
        *strip("Its code", pair | {"code": Field(formats.unpack(codes, 4)[0, :12], hex=True)}, "{code}", "lane", 50),
        *strip("codes", packed, "{bits}", "byte", 100),
        related="byte",
        caption="The largest magnitude is 30, so e = 4 - 2 = 2. The scale is 4, and its byte is 129.",
    )


def scaled_tile() -> Grid:
    def operand(name: str, rows: int) -> list[Panel]:
        row, word = np.indices((rows, 8))
        register = row // 8 + word // 4 * (rows // 8)
        fields: Fields = {"register": kinds(register), "lane": row % 8 * 4 + word % 4}
        scales = PLAIN | {"lane": row[:, :1] % 8 * 4 + row[:, :1] // 8}
        return [
            Panel(name, fields, label="{lane}", cols="word", cell=(26, 18)),
            Panel(f"{name}_scales", scales, label="{lane}", cols="", col_names=["both"], cell=(40, 18)),
        ]

    return Grid(
        *operand("a", 16),
        *operand("b", 8),
        related="lane",
        caption="Each cell shows the lane that loads it. Words 0 to 3 of a row have its first scale, and 4 to 7 its "
        "second.",
    )


def scaled_gemm() -> Grid:
    word, step = np.arange(24), np.arange(3)
    return Grid(
        *strip("One row of a or b, for k = 192", {"step": kinds(word // 8), "k": 8 * word}, "{k}", "word", 30),
        *strip(
            "The same row's scales",
            {"step": kinds(step), "k": 64 * step, "and k": 64 * step + 32},
            "{k} and {and k}",
            "u16",
            240,
        ),
        related="step",
        caption="Each cell shows the first k that it serves. One instruction takes one colour, from 16 rows of a and "
        "8 rows of b.",
    )


def promoted_gemm() -> Grid:
    step = np.arange(3)
    held, half = (
        held_by(16, 16),
        Field(np.arange(16)[:, None] // 8, names=("upper", "lower"), colors=(Fill.SKY, Fill.PINK)),
    )
    fields: Fields = {"a lane's row": half, "accumulator": held["value"], "lane": held["lane"]}
    return Grid(
        *strip("A row of a", {"step": kinds(step)}, "128 elements", "step", 110),
        *strip("Its a_scales", {"step": kinds(step)}, "one float", "step", 110),
        Panel(
            "The first 16 columns of a warp's accumulators", fields, label="{accumulator}", blocks=(8, 8), cell=(20, 17)
        ),
        related=("step", "lane"),
        caption="A lane has two rows, so in each step it needs two scales of A. The whole tile has one scale of B.",
    )
