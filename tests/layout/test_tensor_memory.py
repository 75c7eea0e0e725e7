"""Blackwell's atoms and descriptors. CuTe's headers are the reference: each answer is compiled against them."""

import dataclasses
import itertools

import numpy as np
import pytest

import workbench as wb
from workbench import layout
from workbench.layout import InstructionDescriptor, LayoutError, Tcgen05Descriptor, tcgen05_mma, to_cpp
from workbench.layout.atoms.instructions import CUTE_TYPES

HEADERS = """#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm100.hpp>
#include <cute/atom/copy_traits_sm100.hpp>
using namespace cute;
template <class A, class B> struct Same;
template <class A> struct Same<A, A> {};
"""
FORMS = [(64, False), (128, False), (128, True), (256, True)]
K = "UMMA::Major::K"


def same(call, answer):
    return f"static_assert(sizeof(Same<decltype({call}), {to_cpp(answer)}>));"


def copy_claims():
    for name in layout.atom_names("SM100_TMEM"):
        atom = layout.atom(name)
        yield same(f"Copy_Traits<{name}>::SrcLayout{{}}", atom.src)
        yield same(f"Copy_Traits<{name}>::DstLayout{{}}", atom.dst)


def placement_claims():
    for (m, pair), n in itertools.product(FORMS, (64, 192)):
        rows = m >> pair
        for kind in ("bf16", "tf32", "s8"):
            atom = tcgen05_mma(m, n, kind, pair=pair, a_in_tmem=True)
            traits, k = f"MMA_Traits<{atom.name[:-1]},{K},{K}>>", atom.shape_mnk[2]
            yield from (same(f"{traits}::{name}Layout{{}}", atom.tv(name)) for name in "ABC")
            made = f"{traits}::FrgTypeC::make(Shape<Shape<_{rows},Int<{n}>>,_1,_1>{{}})"
            yield same(f"coalesce({made}.layout())", layout.coalesce(atom.tmem("D")))
            made = f"{traits}::FrgTypeA::make(Shape<Shape<_{rows},_{k}>,_1,_1>{{}})"
            yield same(f"coalesce({made}.layout())", layout.coalesce(layout.select(atom.tmem("A"), 0, 2, 1)))
        for kind, scale, block in ("e4m3", "ue8m0", 32), ("e2m1", "ue8m0", 32), ("e2m1", "ue4m3", 16):
            if m == 64 or (rows, kind) == (64, "e2m1"):
                continue
            atom = tcgen05_mma(m, n, kind, pair=pair, scale_type=scale, block=block)
            traits, count = f"MMA_Traits<{atom.name[:-1]},{K},{K}>>", atom.instruction.scales
            for name, size in ("SFA", rows), ("SFB", n):
                made = f"{traits}::FrgType{name}::make(Shape<Shape<Int<{size}>,Shape<_{block},_{count}>>,_1,_1>{{}})"
                ours = layout.select(atom.tmem(name), 0, 2, 1)
                yield same(f"coalesce(filter_zeros({made}.layout()))", layout.coalesce(ours))


def descriptors():
    """Ours, and the expression that gives CuTe's."""
    majors = itertools.cycle(itertools.product(("K", "MN"), repeat=2))
    plain = [("f16", "f16", "f16"), ("bf16", "bf16", "f32"), ("tf32", "tf32", "f32"), ("u8", "s8", "s32")]
    for (a, b, d), (m, pair) in itertools.product([*plain, ("e5m2", "e4m3", "f32")], FORMS):
        (a_major, b_major), n = next(majors), 32 * (1 + m // 64)
        ours = dataclasses.replace(tcgen05_mma(m, n, a, b, d, pair=pair).descriptor, a_major=a_major, b_major=b_major)
        types = ",".join(CUTE_TYPES[x] for x in (a, b, d))
        yield ours, f"UMMA::make_instr_desc<{types},{m},{n},UMMA::Major::{a_major},UMMA::Major::{b_major}>()"
    ours = InstructionDescriptor("f8f6f4", 128, 8, "e2m3", "e3m2", negate_b=True)
    signs = "UMMA::ScaleIn::One,UMMA::ScaleIn::Neg"
    yield ours, f"UMMA::make_instr_desc<float_e2m3_t,float_e3m2_t,float,128,8,{K},{K},{signs}>()"
    for (a, scale), m in itertools.product((("e5m2", "ue8m0"), ("e2m1", "ue8m0"), ("e2m1", "ue4m3")), (128, 256)):
        ours = dataclasses.replace(tcgen05_mma(m, 48, a, pair=True, scale_type=scale).descriptor, sfa_id=2, sfb_id=1)
        types = ",".join(CUTE_TYPES[x] for x in (a, a, "f32", scale))
        yield ours, f"UMMA::make_runtime_instr_desc_block_scaled<{types},{m},48,{K},{K}>(2u << 30, 1u << 30) >> 32"


TILES = [("K", 128, "half_t", 16), ("K", 32, "uint8_t", 8), ("MN", 64, "half_t", 16), ("MN", 128, "uint8_t", 8)]


@pytest.mark.long
@pytest.mark.timeout(300)
def test_cute_agrees():
    claims, expected = [*copy_claims(), *placement_claims()], [ours for ours, _ in descriptors()]
    body = [f"*out++ = uint32_t({theirs});" for _, theirs in descriptors()]
    for major, swizzle, name, _ in TILES:
        shape = f"tile_to_shape(UMMA::Layout_{major}_SW{swizzle}_Atom<{name}>{{}}, Shape<_256,_64>{{}})"
        tile = (
            f"local_tile(make_tensor(make_smem_ptr(({name}*)tile), {shape}), Shape<_256,Int<32/sizeof({name})>>{{}}, 0)"
        )
        body.append(f"*out++ = UMMA::make_umma_desc<UMMA::Major::{major}>({tile}).desc_;")
    kernel = "__global__ void ask(uint64_t* out) { __shared__ alignas(1024) char tile[32768];" + "\n".join(body) + "}"
    out = np.zeros(len(body), np.uint64)
    wb.Kernel("\n".join([HEADERS, *claims, kernel]), "ask", "sm_100a")(1, 1, [out])

    assert len(claims) > 400
    for ours, bits in zip(expected, out.tolist(), strict=False):
        assert ours.encode() == bits and InstructionDescriptor.decode(bits, ours.kind) == ours
    for (major, swizzle, _, bits), raw in zip(TILES, out[len(expected) :].tolist(), strict=True):
        found, tile = (
            Tcgen05Descriptor.decode(raw),
            layout.tile_to_shape(layout.smem_atom(major, swizzle, bits), (256, 64)),
        )
        assert found.encode() == raw
        wanted = tile.offsets()[:, : 256 // bits] * bits // 8
        np.testing.assert_array_equal(found.addresses(256, bits, major) - found.start, wanted)


@pytest.mark.parametrize("name", layout.atom_names("SM100_TMEM 2x"))
def test_cells_follow_from_cutes_bits(name):
    atom = layout.atom(name)
    (operand,) = atom.operands
    lanes, columns = atom.tile(operand)
    size = 16 if atom.packed else 32
    cells = (atom.dst if operand == "DST" else atom.src).offsets()[:, ::size] // size
    np.testing.assert_array_equal(atom.coords(operand), np.divmod(cells, columns))
    assert layout.atom(atom.ptx) == atom and lanes * columns * size == 32 * 32 * atom.registers


def test_names():
    atom = layout.atom("MMA_Atom<SM100_MMA_F16BF16_2x1SM_SS<cutlass::half_t, half_t, float, 256, 128, UMMA::Major::K>>")
    assert atom == tcgen05_mma(256, 128, "f16", pair=True) == layout.atom(atom.name)
    assert atom.owners("B", 64, 0) == [(1, 0)]
    nvfp4 = tcgen05_mma(128, 64, "e2m1", scale_type="ue4m3")
    assert layout.atom(nvfp4.name) == nvfp4 and nvfp4.ptx.endswith("kind::mxf4nvf4.block_scale.scale_vec::4X")
    assert "SFB" in repr(nvfp4) and nvfp4.sf_vec == 16


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tcgen05_mma(256, 64), "for one block, kind::f16 has an M of 64 or 128"),
        (lambda: tcgen05_mma(256, 24, pair=True), "multiple of 16"),
        (lambda: tcgen05_mma(128, 40, "s8"), "multiple of 16"),
        (lambda: tcgen05_mma(64, 8, "e4m3", scale_type="ue8m0"), "M of 128"),
        (lambda: tcgen05_mma(128, 8, "e4m3", scale_type="ue4m3"), "no kind"),
        (lambda: tcgen05_mma(128, 8, "bf16", d_type="f16"), "in f32 only"),
        (lambda: tcgen05_mma(128, 8).tmem("B"), "not an operand"),
        (lambda: InstructionDescriptor.decode(0x8400490 | 1 << 23, "f16"), "bit 23"),
        (lambda: InstructionDescriptor.decode(0x8400490, "tf32"), "a_type of tf32, not code 1"),
        (lambda: Tcgen05Descriptor.decode(0x4000004000010040), "wgmma's descriptors have 0"),
        (lambda: layout.atom("tcgen05.ld.sync.aligned.16x256b.x64.b32"), "128 registers"),
        (lambda: layout.atom("tcgen05.mma.cta_group::1.kind::f16"), "tcgen05_mma"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(LayoutError, match=message):
        make()
