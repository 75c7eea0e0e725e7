import numpy as np
import pytest

import workbench as wb
from tests.layout.support import records
from workbench import layout
from workbench.layout import LayoutError
from workbench.layout.atoms.instructions import instructions
from workbench.layout.atoms.mma import mma_atom

F16 = "SM80_16x8x16_F32F16F16F32_TN"


def test_every_recorded_atom_by_name_and_by_ptx():
    for record in records("cute/atoms"):
        in_registers = False if "_SS" in record["name"] else None
        for atom in (layout.atom(record["name"]), layout.atom(record["ptx"], a_in_registers=in_registers)):
            assert {name: str(atom.tv(name)) for name in atom.operands} == {
                name: record[name] for name in ("A", "B", "C", "SFA", "SFB", "E") if name in record
            }
            assert (atom.ptx, list(atom.shape_mnk), atom.threads) == (
                record["ptx"],
                record["shape_mnk"],
                record["threads"],
            )
            assert atom.sf_vec == record.get("sf_vec")


def test_every_recorded_copy_atom():
    for record in records("cute/copies"):
        atom = layout.atom(record["name"])
        assert atom == layout.atom(record["ptx"]) and atom.threads == record["threads"]
        assert [atom.ptx, *map(str, (atom.src, atom.dst, atom.ref))] == [
            record[k] for k in ("ptx", "Src", "Dst", "Ref")
        ]
        for operand, bits in (("SRC", atom.src), ("DST", atom.dst)):
            row, column = atom.coords(operand)
            assert np.array_equal(8 * row + column, layout.upcast(bits, 16).offsets())


def test_the_4_bit_atom_that_cute_gets_wrong():
    (note,) = (note for note in records("cute/notes") if note["kind"] == "cute_atom_wrong")
    atom = layout.atom(note["name"])
    assert (str(atom.a), str(atom.c)) == (note["A"], note["C"])
    assert sorted(atom.b.offsets().ravel()) == list(range(256))


def test_every_instruction_is_found_again_and_covers_its_tiles():
    checked = set()
    for op in instructions():
        assert layout.atom(op.ptx, a_in_registers=op.a_in_registers).instruction == op
        assert layout.atom(op.name).instruction._replace(kind="") == op._replace(kind="")
        atom = mma_atom(op)
        for operand in atom.operands:
            tv, (rows, columns) = atom.tv(operand), atom.tile(operand)
            if (tv, rows) not in checked:
                checked.add((tv, rows))
                assert layout.right_inverse(layout.filter(tv)).size == layout.filter(tv).size == rows * columns, op


def test_wgmma_accumulators_at_every_n_follow_the_isas_formula():
    for n in range(8, 257, 8):
        rows, columns = layout.atom(f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.bf16.bf16").coords("D")
        thread, value = np.indices((128, n // 2))
        assert np.array_equal(rows, thread // 32 * 16 + thread % 32 // 4 + value // 2 % 2 * 8)
        assert np.array_equal(columns, thread % 4 * 2 + value % 2 + value // 4 * 8)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (" sm80_16x8x16_f32f16f16f32_tn\n", F16),
        (f"cute::MMA_Atom<cute::{F16}>{{}}", F16),
        ("mma.m16n8k16.f32.f16.f16.f32", F16),
        ('asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4', F16),
        ("mma.sync.aligned.m16n8k32.row.col.satfinite.s32.u8.s8.s32", "SM80_16x8x32_S32U8S8S32_TN"),
        ("SM90_64x24x16_F32BF16BF16_SS<GMMA::Major::K, GMMA::Major::MN>", "SM90_64x24x16_F32BF16BF16_SS"),
        ("MMA_Atom<SM90::GMMA::MMA_64x8x16_F16F16F16_RS<GMMA::Major::K,GMMA::Major::K>>", "SM90_64x8x16_F16F16F16_RS"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r1,%r2}, %rd1, %rd2, p", "SM90_64x8x16_F16F16F16_SS"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {a,b}, {c,d,e,f}, g, p", "SM90_64x8x16_F16F16F16_RS"),
        ("ldmatrix.sync.aligned.m8n8.x2.trans.shared::cta.b16 {%r1,%r2}, [%r3];", "SM75_U16x4_LDSM_T"),
        ("Copy_Atom<SM75_U32x4_LDSM_N, half_t>", "SM75_U32x4_LDSM_N"),
        ("Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<cute::uint128_t>, half_t>", "UniversalCopy<uint128_t>"),
    ],
)
def test_names_as_people_paste_them(text, name):
    assert layout.atom(text).name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SM80_16x8x16_F32F16F16F32", f"Did you mean {F16}"),
        (
            "mma.sync.aligned.m16n16k16.row.col.f32.f16.f16.f32",
            "Did you mean mma.sync.aligned.m16n8k16.row.col.f32.f16",
        ),
        ("mma.sync.aligned.m16n8k16.row.col.f16.bf16.bf16.f16", "m16n8k16.row.col.f32.bf16.bf16.f32"),
        ("wgmma.mma_async.sync.aligned.m64n100k16.f32.f16.f16", "multiple of 8 up to 256, not 100.*m64n96k16"),
        ("wgmma.mma_async.sync.aligned.m64n40k32.s32.s8.s8", "multiple of 16"),
        ("mma.sync.aligned.m16n8k16.col.row.f32.f16.f16.f32", "row.col only"),
        ("mma.sync.aligned.m16n8k16", "must name"),
        ("mma.sync.alinged.m16n8k16.f32.f16.f16.f32", "unknown qualifier .alinged"),
        ("SM90_64x8x32_F32E4M3E4M3_SS_TN<GMMA::Major::MN>", "only 16-bit"),
        ("ldmatrix.x3", ".x1, .x2 or .x4"),
        ("", "atom_names"),
        ("m16n8k16", "Did you mean SM80_16x8x16_F32F16F16F32_TN"),
    ],
)
def test_a_wrong_name_gets_a_suggestion(text, message):
    with pytest.raises(LayoutError, match=message):
        layout.atom(text)


def test_owners_gives_every_owner():
    assert layout.atom(F16).owners("A", 9, 5) == [(6, 3)]
    assert layout.tiled_mma(F16, (2, 2, 1)).owners("B", 9, 5) == [(70, 1), (102, 1)]
    assert [thread for thread, _ in layout.atom("SM90_64x8x16_F32F16F16_SS").owners("A", 3, 2)] == list(range(128))
    scaled = layout.atom("mma.kind::mxf4.block_scale.m16n8k64.f32.e2m1.e2m1.f32.ue8m0")
    assert scaled.owners("SFA", 9, 0) == [(5, 0), (7, 0)]
    for arguments, message in ((("A", 16, 0), "16x16"), (("A", 0, -1), "outside"), (("SFA", 0, 0), "only A, B, C")):
        with pytest.raises(LayoutError, match=message):
            layout.atom(F16).owners(*arguments)


def test_every_recorded_tiled_mma():
    for record in records("cute/tiled_mma"):
        mma = layout.tiled_mma(layout.atom(record["atom"]), record["atom_layout"], record["permutation"])
        assert [*map(str, (mma.a, mma.b, mma.c, mma.thr_layout_vmnk)), list(mma.shape_mnk), mma.threads] == [
            record[key] for key in ("A", "B", "C", "thr_layout_vmnk", "tile_mnk", "threads")
        ]


def test_warps_along_k_hold_the_same_sums_and_other_halves_of_k():
    mma = layout.tiled_mma(F16, (2, 1, 2))
    assert mma.owners("C", 25, 5) == [(38, 3), (102, 3)] and mma.owners("A", 25, 21) == [(102, 3)]


def test_scales_are_tiled_with_their_operands():
    mma = layout.tiled_mma(records("cute/tiled_mma")[-1]["atom"], (4, 2, 1), "<128,(8,2,2):(1,16,8),64>")
    for scales, operand in (("SFA", "A"), ("SFB", "B")):
        for row in (0, 9, 31):
            quads = [{thread // 4 for thread, _ in mma.owners(name, row, 0)} for name in (scales, operand)]
            assert quads[0] == quads[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("(2,2):(1,1)",), "each of 0 to 3 once"),
        (((2, 2, 1), (48, 16, 16)), "M, 48, is not a multiple of 2 atoms of 16"),
        (((1, 1, 1), "<(8,2):(1,16)>"), "permutation of M"),
        (((1, 1, 1, 1),), "three modes"),
    ],
)
def test_an_impossible_tiled_mma_says_why(arguments, message):
    with pytest.raises(LayoutError, match=message):
        layout.tiled_mma(F16, *arguments)


def test_a_tiled_copy_gives_each_thread_its_patch():
    copy = layout.tiled_copy(64, "(4,8):(8,1)", "(2,4):(4,1)", "f16")
    rows, columns = copy.coords("SRC")
    thread, value = np.indices((32, 8))
    assert copy.shape == (8, 32) and copy.src == copy.dst
    assert np.array_equal(rows, thread // 8 * 2 + value // 4) and np.array_equal(columns, thread % 8 * 4 + value % 4)
    with pytest.raises(LayoutError, match="8 values a thread"):
        layout.tiled_copy(128, (4, 8), (1, 4))


@pytest.mark.parametrize("name", ["ldmatrix.x1", "ldmatrix.x2", "ldmatrix.x4", "ldmatrix.x4.trans"])
@pytest.mark.parametrize("operand", ["A", "B"])
def test_ldmatrix_at_a_tiled_copys_addresses_yields_the_mmas_fragments(name, operand):
    atom, mma = layout.atom(name), layout.tiled_mma(F16, (2, 2, 1), (32, 32, 16))
    pointed = layout.tiled_copy_for(atom, mma, operand).src.offsets().reshape(4, 32, -1, 8)
    lane, column = atom.coords("DST")
    received = pointed.swapaxes(1, 2)[:, :, lane, column].swapaxes(1, 2)
    assert np.array_equal(received.reshape(128, -1), mma.tv(operand).offsets())


def statement(op):
    """The instruction with operands of the sizes that its atom implies."""
    atom, kind = mma_atom(op), "d" if op.d_type == "f64" else "r"

    def registers(name):
        count = atom.tv(name).extents[1] // atom.values_per_register(name)
        return "{" + ",".join(f"{kind}{i}" for i in range(count)) + "}"

    sparse = ["r0", "0"] if op.sparse else []
    if op.family == "mma":
        scales = ["r0", "{0,0}"] * 2 if op.scales else []
        return f"{op.ptx} {','.join([*map(registers, 'CABC'), *sparse, *scales])};"
    signs = [] if op.d_type == "s32" else ["1", "1"]
    transposes = ["0"] * (2 - op.a_in_registers) if op.container_bits == 16 else []
    a = registers("A") if op.a_in_registers else "d0"
    return f"{op.ptx} {','.join([registers('C'), a, 'd0', *sparse, 'p', *signs, *transposes])};"


def assemble(ops, arch):
    body = "{ .reg .b32 r<128>; .reg .b64 d<8>; .reg .pred p; " + " ".join(map(statement, ops)) + " }"
    return wb.Kernel(f'__global__ void k() {{ asm volatile("{body}"); }}', "k", arch)


@pytest.mark.filterwarnings("ignore::workbench.runtime.PerformanceWarning")
@pytest.mark.parametrize("every", [23, pytest.param(1, marks=pytest.mark.long)])
def test_ptxas_takes_the_instructions_with_the_atoms_register_counts(every):
    for arch in ("sm_80", "sm_89", "sm_90", "sm_90a", "sm_120a"):
        ops = [op for op in instructions() if op.arch == arch][::every]
        for first in range(0, len(ops), 100):
            assert ops[first].ptx in assemble(ops[first : first + 100], arch).ptx


@pytest.mark.parametrize("change", [{"n": 40}, {"n": 272}, {"k": 16}])
def test_ptxas_refuses_what_the_table_lacks(change):
    op = layout.atom("SM90_64x32x32_S32S8S8_SS_TN").instruction._replace(**change)
    assert op not in instructions()
    with pytest.raises(wb.CompileError):
        assemble([op], "sm_90a")
