"""Pictures of the attention kernels: their tiles, the way from accumulator to operand, registers, and MLA's shares."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from workbench import layout
from workbench.kernels import AttentionConfig
from workbench.kernels.build import ceil_div
from workbench.kernels.ops.attention import choice, mla
from workbench.kernels.ops.attention.config import DIMS, OTHER_REGISTERS, STRIP
from workbench.runtime import H100
from workbench.viz.grid.grid import Grid
from workbench.viz.grid.panel import Field, Panel, check_size
from workbench.viz.hopper import capacity
from workbench.viz.theme import Fill
from workbench.viz.widgets.controls import LiveView, live, slider

_DEPTHS = {"bf16": 16, "tf32": 8, "e4m3": 32}
_REGISTER_COLORS = {"O": Fill.GREEN, "S": Fill.ORANGE, "P": Fill.PINK, "Q": Fill.SKY, "the rest": Fill.YELLOW}
_SHARED_COLORS = {"K or V": Fill.BLUE, "Q": Fill.SKY, "staging": Fill.PURPLE, "barriers": Fill.ORANGE}


def attention_tiles(config: AttentionConfig, queries: int, keys: int, causal: bool = False) -> Grid:
    """One head's scores, a cell for each step of each tile: computed whole, computed and partly hidden, or skipped."""
    check_size(ceil_div(queries, config.queries), ceil_div(keys, config.keys))
    task = choice.Task(1, 1, queries, keys, config.dim, causal)
    steps = task.tile_steps(config)[:, None]
    tile, step = np.indices((len(steps), ceil_div(keys, config.keys)))
    first_query = np.maximum(tile * config.queries - STRIP * task.padding(config), 0)
    last_seen = np.minimum(first_query, keys - 1) if causal else keys - 1
    kind = np.where(step >= steps, 2, (step + 1) * config.keys - 1 > last_seen)
    fields = {
        "step is": Field(kind, names=("whole", "masked", "skipped"), colors=(Fill.BLUE, Fill.ORANGE, Fill.GREY)),
        "tile": Field(tile),
        "step": Field(step),
    }
    scale = min(0.5, 400 / max(queries, keys))
    panel = Panel(
        f"Q K\N{MODIFIER LETTER CAPITAL T}, {queries} \N{MULTIPLICATION SIGN} {keys}",
        fields,
        rows="first query",
        cols="first key",
        row_names=first_query[:, 0].tolist(),
        col_names=(step[0] * config.keys).tolist(),
        cell=(scale * config.keys, scale * config.queries),
    )
    return Grid(panel, related="tile", caption="A block takes one row of cells, and holds one cell at a time.")


def handover(element: str = "bf16") -> Grid:
    """Who holds one warp's 16 x 32 scores as an accumulator, and who must as A operands of the type `element`.

    An element that would have to change lanes is outlined.
    """
    if element not in _DEPTHS:
        raise ValueError(f"The operand's type is one of {', '.join(_DEPTHS)}, not {element!r}.")
    depth = _DEPTHS[element]
    atom = layout.atom(f"wgmma.mma_async.sync.aligned.m64n32k{depth}.f32.{element}.{element}")
    assert isinstance(atom, layout.MmaAtom)
    lane, value = _holders(atom, "C", 32)
    wanted_lane, wanted_value = (np.tile(part, 32 // depth) for part in _holders(atom, "A", depth))
    which = np.arange(32) // depth
    register = which * 4 + wanted_value // atom.values_per_register("A")
    moves = lane != wanted_lane

    def fields(lanes: np.ndarray, registers: np.ndarray) -> dict[str, Field]:
        element = np.arange(16 * 32).reshape(16, 32)
        return {"lane": Field(lanes, "lanes"), "register": Field(registers), "_element": Field(element)}

    panel = partial(Panel, label="R{register}", rows="query", cols="key", cell=(27, 15))

    return Grid(
        panel("S, as the first product leaves it: float32", fields(lane, value)),
        None,
        panel(f"P, as the second wants it: {element}", fields(wanted_lane, register), marked=moves, blocks=(16, depth)),
        link="_element",
        related="lane",
        caption="A cell has the colour of its lane, and R is that lane's register. "
        f"{moves.sum()} of {moves.size} elements must change lanes.",
    )


def _holders(atom: layout.MmaAtom, operand: str, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the value's number of each element in the first warp's 16 rows."""
    rows, columns = (axis[:32] for axis in atom.coords(operand))
    lane, value = np.empty((2, 16, width), int)
    lane[rows, columns], value[rows, columns] = np.indices(rows.shape)
    return lane, value


def explore_handover() -> LiveView:
    """`handover`, with a choice of the operand's type."""
    return live(handover, element=list(_DEPTHS))


def explore_attention_budget() -> LiveView:
    """A consumer thread's registers and a block's shared memory, for any tile of the attention kernel."""

    def draw(dim: int = 128, queries: int = 128, keys: int = 128, stages: int = 4, q_in_registers: bool = True) -> Grid:
        config = AttentionConfig(dim, queries, keys, stages, q_in_registers)
        registers = [*config.registers.items(), ("the rest", OTHER_REGISTERS)]
        shared = [("K or V", config.tiles["K"].bytes)] * stages + list(config.shared_parts.items())[1:]
        sizes = " + ".join(f"{name} {count}" for name, count in registers)
        limit = config.register_limit
        title = f"A thread's {limit} registers: {sizes}"
        thread = capacity.bar(title, "registers", registers, _REGISTER_COLORS, limit, 1)
        memory = capacity.shared_memory(shared, _SHARED_COLORS, H100.shared_per_block)
        return Grid(thread, None, memory, title=str(config))

    choices = {"dim": list(DIMS), "queries": [64, 128, 192], "keys": slider(range(64, 257, 16))}
    return live(draw, **choices, stages=range(2, 9), q_in_registers=True)


def mla_shares(lengths: Sequence[int], shares: int) -> Grid:
    """Which share of `kernels.mla_decode` takes each step of each sequence. Starting a sequence counts as a step."""
    if shares < 1 or min(lengths, default=0) < 0:
        raise ValueError("There is at least one share, and no length is negative.")
    shape = len(lengths), ceil_div(max(lengths, default=0), mla.KEYS)
    check_size(*shape)
    owner, pieces = np.ma.masked_all(shape, int), mla.pieces(lengths, shares)
    for share, sequence, first, end in pieces:
        owner[sequence, first:end] = share
    panel = Panel(
        f"The share that takes each step of {mla.KEYS} keys",
        {"share": Field(owner, "categories")},
        rows="length",
        cols="step",
        row_names=list(lengths),
        cell=(min(32, capacity.WIDTH / shape[1]), min(28, 400 / shape[0])),
    )
    longest = np.bincount(owner.compressed()).max()
    caption = f"{len(pieces)} pieces. The longest share has {longest} steps; the longest sequence has {shape[1]}."
    return Grid(panel, related="share", caption=caption)
