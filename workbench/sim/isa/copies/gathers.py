"""Bulk copies whose global side is in several pieces: four rows, an im2col column, or some bytes of each chunk."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from workbench.sim import ptx
from workbench.sim.isa.copies.boxes import CHUNK, Box, Boxes, find_tiling, tiled_box
from workbench.sim.isa.decode import Decoder, Reader
from workbench.sim.machine.memory.tensormaps import Tiling
from workbench.sim.machine.state import Machine
from workbench.sim.machine.threads import Group
from workbench.sim.ptx.types import Unsupported

MODES = ("tile::gather4", "tile::scatter4", "im2col", "im2col_no_offs")
#: Rows of a box that lie evenly along the axis before the last: the first one's coordinates, and how many they are.
_Run = tuple[list[int], int]


def gathered_boxes(d: Decoder, operand: ptx.Operand, rank: int, mode: str) -> Boxes:
    im2col = mode.startswith("im2col")
    if rank < 3 if im2col else rank != 2:
        raise Unsupported(f".{mode} takes {'3 to 5' if im2col else 2} dimensions")
    if not isinstance(operand, ptx.Address) or len(operand.coordinates) != (rank if im2col else 5):
        raise Unsupported(f"it needs a tensor map with {rank if im2col else 5} coordinates")
    pointer, coordinates = d.address(None, operand), d.sources("s32", items=operand.coordinates)
    offsets = None
    if mode == "im2col":  # they follow the mbarrier
        d.operands[:2] = d.operands[1::-1]
        offsets = d.sources("u16", rank - 2)

    def box(m: Machine, thread: int, address: int, given: list[int], taps: list[int], verb: str) -> Box:
        tiling = find_tiling(m, thread, address, rank, im2col)
        if im2col:
            runs = list(_pixels(m, thread, tiling, given[::-1], taps[::-1]))
        elif tiling.box[0] == 1:
            runs = [([row, given[0]], 1) for row in given[1:]]
        else:
            summary = f"{m.threads.name(thread)} gives .{mode} a tensor map whose box has {tiling.box[0]} rows."
            raise m.fault("tensor-map", summary, thread, address=address, cure="Give the map a box of one row.")
        return _stacked(m, thread, address, tiling, runs, verb)

    def boxes(m: Machine, g: Group, verb: str) -> list[Box]:
        taps = offsets(m, g).tolist() if offsets else [[0] * (rank - 2)] * g.size
        copies = zip(g.ids.tolist(), pointer(m, g).tolist(), coordinates(m, g).tolist(), taps, strict=True)
        return [box(m, *copy, verb) for copy in copies]

    return boxes


def _pixels(m: Machine, thread: int, tiling: Tiling, corner: list[int], taps: list[int]) -> Iterator[_Run]:
    """Walk the map's bounding box from `corner`, row after row and image after image. Each pixel moves by `taps`."""
    (image, *pixel, channel), (lower, upper) = corner, tiling.traversal.corners
    ends = [extent + offset for extent, offset in zip(tiling.extents[1:], upper, strict=False)]
    if not all(low <= at < end for low, at, end in zip(lower, pixel, ends, strict=True)):
        summary = (
            f"{m.threads.name(thread)} starts an im2col copy at the pixel {tuple(pixel[::-1])}, outside the map's "
            f"bounding box, which goes from {lower[::-1]} to {tuple(end - 1 for end in ends[::-1])}."
        )
        raise m.fault(
            "tensor-map", summary, thread, cure="Start at the output pixel times the stride, plus the lower corner."
        )
    (image_step, *steps, _), left = tiling.traversal.steps or (1,) * len(corner), tiling.box[0]
    while left:
        count = min(left, len(range(pixel[-1], ends[-1], steps[-1])))
        yield [image, *(at + tap for at, tap in zip(pixel, taps, strict=True)), channel], count
        left -= count
        pixel[-1] = ends[-1]
        for axis in reversed(range(len(pixel))):
            pixel[axis] += steps[axis]
            if pixel[axis] < ends[axis]:
                break
            pixel[axis] = lower[axis]
        else:
            image += image_step


def _stacked(m: Machine, thread: int, address: int, tiling: Tiling, runs: Sequence[_Run], verb: str) -> Box:
    """The runs' rows one below the other, as one box."""
    shape, pieces, top = (sum(count for _, count in runs), tiling.box[-1]), [], 0
    step = tiling.traversal.steps[-2] if tiling.traversal.steps else 1
    for corner, count in runs:
        sides = (*[1] * (len(corner) - 2), count * step, shape[1])
        piece = tiled_box(m, thread, address, replace(tiling, box=sides), corner, verb)
        *_, rows, columns = piece.inside
        memory = piece.memory.reshape(piece.memory.shape[-2:])
        inside = slice(top + rows.start, top + rows.stop), columns
        pieces.append(replace(piece, memory=memory, inside=inside, shape=shape))
        top += count
    return replace(pieces[0], others=tuple(pieces[1:]))


def masked_boxes(whole: Boxes, mask: Reader) -> Boxes:
    """Of every 16 bytes, only those whose bit is set in the mask."""

    def masked(box: Box, bits: int) -> Box:
        chunks = box.memory.reshape(-1, CHUNK)
        spans = [run.span() for run in re.finditer("1+", f"{bits:016b}"[::-1])] or [(0, 0)]
        first, *others = (
            Box(
                chunks[:, start:stop],
                np.s_[:, start:stop],
                chunks.shape,
                address=box.address + start,
                region=box.region,
            )
            for start, stop in spans
        )
        return replace(first, others=tuple(others))

    return lambda m, g, verb: list(map(masked, whole(m, g, verb), g.spread(mask(m, g)).tolist()))
