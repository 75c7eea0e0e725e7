"""TMA with element strides, NaN fill and im2col. The output is raw shared memory, or the array that was stored to."""

from itertools import product

import ml_dtypes
import numpy as np

import workbench as wb
from tests.sim.silicon.case import Case, seeded, words
from tests.sim.silicon.copies import PRELUDE, SHARED

# The array's shape and type, the box, the swizzle, the box's corner, and the map's options.
TILED = [
    ((20, 40), "u2", (8, 24), 0, (3, 8), {"element_strides": (2, 1)}),
    ((20, 72), "u2", (29, 64), 128, (-4, 16), {"element_strides": (3, 1)}),
    ((9, 11, 40), "u4", (7, 10, 8), 32, (4, -3, 36), {"element_strides": (2, 4, 1)}),
    ((20, 72), "u2", (40, 16), 64, (1, 8), {"element_strides": (8, 1)}),
    *(((6, 24), t, (8, 16), 0, (-1, 16), {"nan_fill": True}) for t in ("f2", ml_dtypes.bfloat16, "f4", "f8")),
    ((6, 24), "f4", (8, 16), 64, (1, 16), {"nan_fill": True, "element_strides": (2, 1)}),
]
# The same, and the filter's offsets. The corner is (image, pixel..., channel).
IM2COL = [
    ((3, 7, 16), "u2", (16, 16), 0, (0, 2, 0), {"im2col": ((0,), (0,))}, (0,)),
    ((3, 7, 16), "u2", (32, 8), 0, (1, -1, 8), {"im2col": ((-1,), (-1,))}, (2,)),
    ((2, 5, 6, 64), "u2", (32, 64), 128, (0, 2, 3, 0), {"im2col": ((-1, -1), (-1, -1))}, (0, 1)),
    ((2, 5, 6, 24), "u2", (64, 16), 32, (0, -2, 1, 16), {"im2col": ((-2, 0), (1, -2))}, (1, 2)),
    (
        (4, 7, 8, 8),
        "u4",
        (40, 8),
        0,
        (0, 1, 2, 0),
        {"im2col": ((-1, -1), (-1, 0)), "element_strides": (1, 2, 3, 1)},
        (1, 1),
    ),
    (
        (4, 7, 8, 8),
        "u4",
        (40, 8),
        0,
        (0, 0, 1, 0),
        {"im2col": ((-1, -1), (-1, 0)), "element_strides": (1, 2, 3, 1)},
        (0, 2),
    ),
    (
        (6, 3, 4, 8),
        "u4",
        (40, 8),
        0,
        (1, 0, 1, 0),
        {"im2col": ((0, 0), (0, 0)), "element_strides": (2, 1, 2, 1)},
        (0, 0),
    ),
    ((2, 3, 4, 5, 32), "u1", (100, 32), 32, (0, 1, 0, 2, 0), {"im2col": ((0, -1, -1), (-1, 0, -1))}, (1, 0, 2)),
    ((2, 4, 4, 8), "f4", (24, 8), 64, (1, 0, -1, 0), {"im2col": ((-1, -1), (-1, -1)), "nan_fill": True}, (0, 0)),
]
IM2COL_STORES = [
    ((3, 7, 16), "u2", (16, 16), 0, (0, 2, 0), {"im2col": ((0,), (0,))}),
    ((2, 5, 6, 24), "u2", (64, 16), 32, (0, 2, 1, 16), {"im2col": ((0, 0), (0, 0))}),
    ((3, 5, 6, 8), "u4", (20, 8), 0, (0, 1, 1, 0), {"im2col": ((1, 0), (-1, -2))}),
    ((4, 7, 8, 8), "u4", (40, 8), 0, (0, 2, 3, 0), {"im2col": ((0, 0), (0, 0)), "element_strides": (1, 2, 3, 1)}),
]


def _braces(values):
    return f"{{{', '.join(map(str, reversed(values)))}}}"


def _array(name, shape, dtype):
    return words(seeded(name), shape).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def load(name, shape, dtype, box, swizzle, corner, options, offsets=()):
    size = wb.TensorMap(np.zeros(shape, dtype), box, swizzle, **options).box_bytes
    mode, tail = (".im2col", f", {_braces(offsets)}") if offsets else ("", "")
    source = f"""extern "C" __global__ void probe(unsigned* out, const __grid_constant__ Map map) {{
        unsigned barrier = start(nullptr);
        if (threadIdx.x == 0) {{
            expect(barrier, {size});
            asm volatile("cp.async.bulk.tensor.{len(shape)}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes "
                "[%1], [%0, {_braces(corner)}], [%2]{tail};" :: "l"(&map), "r"(shared(tile)), "r"(barrier) : "memory");
        }}
        finish(out, barrier);
    }}"""

    def arguments(place):
        return place(np.zeros(1024, np.uint32)), wb.TensorMap(
            place(_array(name, shape, dtype)), box, swizzle, **options
        )

    return Case(name, PRELUDE + source, arguments, options=SHARED)


def store(name, reduces, shape, dtype, box, swizzle, corner, options):
    opcode = f"cp{'.reduce' * reduces}.async.bulk.tensor.{len(shape)}d.global.shared::cta{'.add' * reduces}"
    opcode += ".im2col_no_offs" * ("im2col" in options)
    source = f"""extern "C" __global__ void probe(void*, const __grid_constant__ Map map, const unsigned* values) {{
        start(values);
        if (threadIdx.x == 0)
            asm volatile("{opcode}.bulk_group [%0, {_braces([max(c, 0) for c in corner])}], [%1];"
                :: "l"(&map), "r"(shared(tile)) : "memory");
        drain();
    }}"""

    def arguments(place):
        out = place(np.ones(shape, dtype))
        return out, wb.TensorMap(out, box, swizzle, **options), place(_array(name, 1024, np.uint32))

    return Case(name, PRELUDE + source, arguments, options=SHARED)


def cases():
    for family, loads, stores in (("strided", TILED, TILED[:4]), ("im2col", IM2COL, IM2COL_STORES)):
        yield from (load(f"{family}-load-{i}", *row) for i, row in enumerate(loads))
        for (i, row), reduces in product(enumerate(stores), (False, True)):
            if not reduces or row[1] == "u4":
                yield store(f"{family}-{'reduce' if reduces else 'store'}-{i}", reduces, *row)
