"""Our reading of Triton's layouts, against Triton's own conversion of them."""

import math
import random

import numpy as np
import pytest
import torch
import triton
from triton._C.libtriton import gluon_ir, ir
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import workbench as wb
from workbench import cli, layout, viz

BLOCKED = "#ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>"
MMA = "#ttg.nvidia_mma<{versionMajor = 3, versionMinor = 0, warpsPerCTA = [4, 1], instrShape = [16, 64, 16]}>"
SHARED = "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 16}>"


@pytest.fixture(scope="module")
def builder():
    context = ir.context()
    ir.load_dialects(context)
    yield gluon_ir.GluonOpBuilder(context)


def split(rng, bits, rank):
    counts = [1] * rank
    for _ in range(bits):
        counts[rng.randrange(rank)] *= 2
    return counts


def cluster(rng, rank):
    sides, bases = [1] * rank, []
    for _ in range(rng.choice([0, 0, 1, 2])):
        axis = rng.randrange(rank + 1)  # past the last: blocks that hold the same part
        bases.append([sides[axis] if each == axis else 0 for each in range(rank)])
        sides = [side * (1 + (each == axis)) for each, side in enumerate(sides)]
    return bases, sides


def order(rng, rank):
    return rng.sample(range(rank), rank)


def shape_of(rng, rank, least=0):
    return [1 << rng.randrange(least, 8 if rank < 3 else 6) for _ in range(rank)]


def blocked(rng, rank=None):
    rank = rank or rng.randint(1, 3)
    counts = (split(rng, bits, rank) for bits in (rng.randrange(4), 5, rng.randrange(4)))
    return gl.BlockedLayout(*counts, order(rng, rank), cluster(rng, rank)[0]), shape_of(rng, rank)


def mma(rng, version=None):
    if (version or rng.choice([2, 3])) == 3:
        warps, instruction = [4 << rng.randrange(2), 1 << rng.randrange(2)], [16, 8 << rng.randrange(6), 16]
        return gl.NVMMADistributedLayout([3, 0], warps, instruction, cluster(rng, 2)[0]), shape_of(rng, 2)
    rank = rng.choice([2, 2, 3])
    made = gl.NVMMADistributedLayout([2, 0], split(rng, 3, rank), [1, 16, 8][-rank:], cluster(rng, rank)[0])
    return made, shape_of(rng, rank)


def operand(rng):
    parent, shape = rng.choice([lambda: mma(rng, 2), lambda: mma(rng, 3), lambda: blocked(rng, rng.randint(2, 3))])()
    if isinstance(parent, gl.BlockedLayout):
        return gl.DotOperandLayout(rng.randrange(2), parent, 0), shape
    return gl.DotOperandLayout(rng.randrange(2) * (parent.version[0] == 2), parent, 1 << rng.randrange(4)), shape


def sliced(rng):
    parent, shape = rng.choice([lambda rng: blocked(rng, rng.randint(2, 3)), mma, operand])(rng)
    axis = rng.randrange(len(shape))
    return gl.SliceLayout(axis, parent), shape[:axis] + shape[axis + 1 :]


def steps(rng, shape):
    bases = [[1 << bit if each == axis else 0 for each in range(len(shape))]
             for axis, side in enumerate(shape) for bit in range(side.bit_length() - 1)]  # fmt: skip
    return rng.sample(bases, len(bases))


def linear(rng):
    shape = shape_of(rng, 2, 4)
    bases = steps(rng, shape)
    made = gl.DistributedLinearLayout(bases[7:], bases[:5], [*bases[5:7], [0, 0]], [], shape)
    return made, rng.choice([shape, shape_of(rng, 2)])


def swizzled(rng):
    rank = rng.randint(1, 3)
    blocks, sides = cluster(rng, rank)
    made = gl.SwizzledSharedLayout(*(1 << rng.randrange(4) for _ in range(3)), order(rng, rank), blocks)
    return made, np.multiply(shape_of(rng, rank, 1), sides).tolist()


def for_tma(rng):
    rank, width, bits = rng.choice([1, 2, 2, 2, 3]), rng.choice([0, 32, 64, 128]), rng.choice([8, 16, 32])
    width *= rank > 1
    turned, padded = rank == 2 and width > 0 and rng.random() < 0.4, (width, bits) == (128, 8) and rng.random() < 0.5
    shape = [2] * (rank - 2) + [8 << rng.randrange(7), max(16, width) * 8 // bits << rng.randrange(3)][-rank:]
    blocks, sides = cluster(rng, rank)
    made = gl.NVMMASharedLayout(width, bits, rank, turned, padded, blocks)
    return made, np.multiply(shape[:: -1 if turned else 1], sides).tolist()


def shared_linear(rng):
    shape = shape_of(rng, 2, 2)
    first, *others = steps(rng, shape)
    return gl.SharedLinearLayout([first, *(np.bitwise_xor(each, first).tolist() for each in others)]), shape


@pytest.mark.parametrize("make", [blocked, mma, operand, sliced, linear, swizzled, for_tma, shared_linear])
def test_a_layout_means_what_triton_says_as_an_object_as_python_and_as_ttgir(builder, make):
    rng = random.Random(make.__name__)
    for _ in range(60):
        made, shape = make(rng)
        attribute = made._to_ir(builder)
        ours = layout.from_triton(made, shape)
        if not (ours.is_shared and triton.__version__.startswith("3.6")):  # The next test stands in for that release.
            theirs = builder.to_linear_layout(attribute, shape)
            wanted = {name: getattr(theirs, f"{name.replace('register', 'reg')}_bases") for name in ours.bases}
            assert {name: [*map(list, each)] for name, each in ours.bases.items()} == wanted, (made, shape)
        assert ours.shape == tuple(shape) and len(np.unique(ours.elements())) == math.prod(shape)
        if ours.is_shared:
            kind = builder.get_shared_mem_desc_ty(builder.get_half_ty(), shape, attribute, shape)
        else:
            kind = builder.get_distributed_ty(builder.get_half_ty(), shape, attribute)
        assert layout.from_triton(str(kind)) == layout.from_triton(repr(made), shape) == ours, str(kind)
        assert layout.from_triton(repr(ours)) == ours


@gluon.jit
def dump(out, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    held: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0])
    rows, columns = gl.arange(0, ROWS, gl.SliceLayout(1, held)), gl.arange(0, COLUMNS, gl.SliceLayout(0, held))
    indices = (rows[:, None] * COLUMNS + columns[None, :]).to(gl.int16)
    tile = gl.allocate_shared_memory(gl.int16, [ROWS, COLUMNS], LAYOUT, indices)
    flat: gl.constexpr = gl.BlockedLayout([8], [32], [4], [0])
    in_order = tile._reinterpret(gl.int16, [ROWS * COLUMNS], gl.SwizzledSharedLayout(1, 1, 1, [0])).load(flat)
    gl.store(out + gl.arange(0, ROWS * COLUMNS, flat), in_order)


@pytest.mark.parametrize(
    ("made", "shape"),
    [
        (gl.SwizzledSharedLayout(4, 2, 4, [0, 1]), (32, 32)),
        (gl.NVMMASharedLayout(64, 16), (16, 64)),
        (gl.NVMMASharedLayout(32, 16, transposed=True), (32, 32)),
    ],
)
def test_a_shared_layout_is_where_tritons_code_puts_the_elements(made, shape):
    found = torch.zeros(math.prod(shape), dtype=torch.int16)
    with wb.simulate():
        dump[1,](found, *shape, made)
    assert found.tolist() == layout.from_triton(made, shape).elements()[0].tolist()


def test_wgmmas_accumulator_and_tmas_tile_are_those_that_silicon_checked():
    atom = layout.atom("SM90_64x64x16_F32F16F16_SS")
    rows, columns = np.divmod(layout.from_triton(MMA).elements().reshape(128, -1), 64)
    assert np.array_equal(rows + 64 * columns, atom.tv("C").offsets())
    tile = layout.parse("Sw<3,4,3> o smem_ptr[16b](unset) o (_16,_64):(_64,_1)")
    assert np.array_equal(viz.show(layout.from_triton(SHARED, (16, 64))).panels[0]["offset"], tile.offsets())


def test_padding_moves_each_row():
    made = gl.PaddedSharedLayout.with_identity_for([[32, 4]], [4, 32], [1, 0])
    for each in made, "#ttg.padded_shared<[32:+4] {order = [1, 0], shape = [4, 32]}>":
        assert viz.show(each).panels[0]["offset"][:, 1].tolist() == [1, 37, 73, 109]


@pytest.mark.parametrize(
    "text",
    [
        f"tensor<32x32xf16, {BLOCKED}>",
        f"#blocked = {BLOCKED}\n#mma = {MMA}\r\n  %7 = tt.load %6 : tensor<32x32x!tt.ptr<f16>, #blocked> loc(#loc3)",
        f"#blocked = {BLOCKED} tensor<32x32xf16,#blocked>",
        f"tensor<32x32xf16, {BLOCKED}>".replace(" ", "\xa0"),
        f"tensor<32x32xf32, {BLOCKED.replace('ttg', 'triton_gpu')}>",
    ],
)
def test_text_as_it_is_pasted(text):
    assert layout.from_triton(text) == layout.from_triton("gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])", (32, 32))


def test_the_older_spelling_of_a_cluster_and_a_ring_of_buffers():
    older = BLOCKED.replace("}", ", CTAsPerCGA = [2, 2], CTASplitNum = [2, 1], CTAOrder = [1, 0]}")
    assert layout.from_triton(older, (64, 32)).bases["block"] == ((0, 0), (32, 0))
    ring = f"#shared = {SHARED}\n#smem = #ttg.shared_memory\n!ttg.memdesc<3x16x64xf16, #shared, #smem, mutable>"
    assert layout.from_triton(ring).shape == (16, 64)


@pytest.mark.parametrize(
    ("text", "shape", "said"),
    [
        ("tensor<32x32xf16, #blocked1>", None, "defines #blocked1"),
        (BLOCKED, (48, 32), "powers of two, not 48"),
        (BLOCKED, (32,), "has 2 axes"),
        (BLOCKED, (4096, 4096), "at most"),
        (BLOCKED[:-1], None, "closing `>`"),
        (BLOCKED.replace("[1, 0]", "[1, 1]"), None, "each axis once"),
        (BLOCKED.replace("[1, 4]", "[4]"), None, "sizePerThread"),
        (BLOCKED.replace("[1, 4]", "[1, [4]]"), None, "sizePerThread"),
        (BLOCKED.replace("order", "ordre"), None, "lacks `order`"),
        (SHARED, (8, 32), "rows of 64 or more"),  # Triton itself ends the process here
        ("#ttg.amd_mfma<{version = 3}>", None, "no picture of a amd_mfma"),
        ("#a = #ttg.slice<{dim = 0, parent = #a}>", None, "nest"),
        ("gl.BlockedLayout([1], [32], [num_warps], [0])", None, r"numbers in place of `\[num_warps\]`"),
        (BLOCKED, (2**70, 1), "at most"),
        (BLOCKED.replace("[1, 4]", "[[], []]"), None, "sizePerThread"),
        ("gl.NVMMASharedLayout(128, 16, 999999999)", None, "1 to 16 axes"),
        pytest.param(f"gl.SliceLayout(0, {'a.' * 1000}b())", None, "cannot be read", id="deep"),
        (gl.AutoLayout(), None, "no picture of a AutoLayout"),
    ],
)
def test_what_is_no_layout_is_refused_with_the_reason(text, shape, said):
    with pytest.raises(layout.LayoutError, match=said):
        layout.from_triton(text, shape)


def test_pictures_name_each_owner_wherever_layouts_are_shown(capsys):
    panel = viz.show(f"tensor<32x32xf16, {BLOCKED}>").panels[0]
    assert (panel["thread"][5, 6], panel["value"][5, 6], panel["value"][21, 6]) == (41, 2, 6)
    sums = viz.show(f"#mma = {MMA}\n#ttg.slice<{{dim = 1, parent = #mma}}>").panels[-1]
    assert sums["thread"][0, 1].tolist() == [4, 5, 6, 7]
    assert not viz.explore_layout(BLOCKED).error
    assert cli.main(["layout", BLOCKED]) == 0 and "T41" in capsys.readouterr().out
    with pytest.raises(ValueError, match="show them apart"):
        viz.show(BLOCKED, "(4,8):(8,1)")
