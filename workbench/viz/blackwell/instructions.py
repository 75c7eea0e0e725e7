"""The instruction descriptor of a `tcgen05.mma`: its bits, and what each field says."""

import numpy as np

from workbench.layout import InstructionDescriptor
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Fields, Panel
from workbench.viz.hopper.descriptors import number
from workbench.viz.theme import Fill

# Fields of one purpose are tints of one colour.
_COLORS = {
    **{"m": Fill.BLUE, "n": Fill.SKY, "transpose_a": Fill.YELLOW, "transpose_b": "#f7f0c6"},
    **{"a_type": Fill.GREEN, "b_type": "#a2ddcc", "d_type": "#bbcc33", "negate_a": Fill.PURPLE, "negate_b": "#d9d0ec"},
    **{"scale_type": Fill.ORANGE, "sfa_id": Fill.PINK, "sfb_id": "#ffd5dd", "saturate": "#c9a27e", "sparse": "#e4d1bf"},
}


def instruction_descriptor(value: InstructionDescriptor | int | str, kind: str = "f16") -> Grid:
    """The fields of a `tcgen05.mma`'s 32 bits. A number or its text needs the `kind` that is in the opcode."""
    found = value if isinstance(value, InstructionDescriptor) else InstructionDescriptor.decode(number(value), kind)
    bits, names = found.encode(), list(reversed(found.fields))
    low, width = np.array([found.fields[name] for name in names]).T
    bit = np.arange(31, -1, -1)
    inside = (bit >= low[:, None]) & (bit < (low + width)[:, None])

    def fields(which: np.ma.MaskedArray) -> Fields:
        def of(values: np.ndarray) -> np.ma.MaskedArray:
            return np.ma.array(values[which.data], mask=np.ma.getmaskarray(which))

        return {
            "field": Field(which, names=names, colors=[_COLORS[name] for name in names]),
            "holds": of(bits >> low & (1 << width) - 1),
            "meaning": of(np.array([_meaning(found, name) for name in names])),
        }

    spans = [
        f"bit {first}" if count == 1 else f"bits {first}-{first + count - 1}"
        for first, count in zip(low, width, strict=True)
    ]
    word = Panel(
        f"{bits:#010x}, for kind::{found.kind}",
        fields(np.ma.array(inside.argmax(axis=0), mask=~inside.any(axis=0))) | {"bit": bit, "_digit": bits >> bit & 1},
        label="{_digit}",
        rows="",
        cols="bit",
        row_names=[" " * max(map(len, spans))],
        col_names=bit.tolist(),
        cell=(22, 22),
    )
    table = Panel(
        "Its fields",
        fields(np.ma.arange(len(names))[:, None]),
        label="{field} = {holds}: {meaning}",
        rows="",
        cols="",
        row_names=spans,
        col_names=[""],
        cell=(400, 18),
    )
    return Grid(
        word,
        None,
        table,
        link="field",
        caption="The bits without a colour are 0. K is in no field: the kind decides it.",
    )


def _meaning(found: InstructionDescriptor, name: str) -> str:
    operand = name[-1].upper()
    match name:
        case "m" | "n":
            return f"{operand} is {getattr(found, name)}, in units of {16 if name == 'm' else 8}"
        case "a_type" | "b_type" | "d_type":
            return f"{name[0].upper()} is {getattr(found, name)}"
        case "transpose_a" | "transpose_b":
            return f"{operand} is {getattr(found, f'{name[-1]}_major')}-major"
        case "scale_type":
            return f"the scales are {found.scale_type}"
        case "sfa_id" | "sfb_id":
            return f"{name[2].upper()}'s scales start at byte {getattr(found, name)} of a cell"
        case "negate_a" | "negate_b":
            return f"{operand} is {'negated' if getattr(found, name) else 'not negated'}"
        case "saturate":
            return f"integer sums {'saturate' if found.saturate else 'do not saturate'}"
    return "A is dense"
