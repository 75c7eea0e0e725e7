"""SM120's instructions, against hashes recorded on an RTX PRO 6000 and against their definitions.

The hashes, and the formulas of their inputs, are PantheonSim's (github.com/pantheongpu/pantheonsim).
"""

import os
from functools import reduce
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.frontends.triton import kernels as tk
from tests.sim.silicon.case import entry
from workbench import layout, sim

PUBLIC = os.environ.get("WORKBENCH_PUBLIC_DATA")
NARROW = {"e2m1": ml_dtypes.float4_e2m1fn, "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn}
A, B, SPARSE_B, C = "{%w0, %w1, %w2, %w3}", "{%w4, %w5}", "{%w4, %w5, %w9, %w10}", "{%w11, %w12, %w13, %w14}"


def run_warp(instruction, words, target="sm_120a", **options):
    """Each lane gets a column of `words` in %w0 and up, and returns %w11 to %w14."""
    body = [".reg .b32 %w<15>; mad.wide.u32 %in, %t, 4, %in; mad.wide.u32 %out, %t, 16, %out;"]
    body += [f"ld.global.b32 %w{i}, [%in+{128 * i}];" if i < len(words) else f"mov.b32 %w{i}, 0;" for i in range(15)]
    text = entry("\n".join([*body, instruction, f"st.global.v4.b32 [%out], {C};"]))
    out = np.zeros((32, 4), np.uint32)
    text = text.replace("sm_90a", target).replace("8.4", "8.8")
    sim.run(text, "probe", (1,), (32,), [out, np.ascontiguousarray(words, np.uint32)], **options)
    return out


def fold(values, start=2166136261, prime=16777619, bits=32):
    return reduce(lambda h, value: (h ^ int(value)) * prime % (1 << bits), values, start)


def mma_hash(name):
    i = np.arange(352)
    words = (i * 2654435761 ^ (i >> 3) * 40503) % (1 << 32)
    words[192:256] = sum(123 + (7 * i[192:256] + 3 * b) % 8 << 8 * b for b in range(4))
    words[256:288] = np.where(i[256:288] % 2, 0x44444444, 0x4E4E4E4E)
    addend = np.array([0.5 * np.arange(32), *(np.full(32, x) for x in (1, -2, 0.25))], np.float32).view(np.uint32)

    family, *rest = name.split("_")
    scaled = "kind::{}.block_scale.scale_vec::{}.m16n8k{}.row.col.f32.{}.{}.f32.{}"
    opcode, operands = {
        "f8f6f4": lambda: (f"kind::f8f6f4.m16n8k32.row.col.f32.{rest[0]}.{rest[1]}.f32", [B, C]),
        "mx8": lambda: (scaled.format("mxf8f6f4", "1X", 32, *rest[:2], "ue8m0"), [B, C]),
        "mxf4": lambda: (scaled.format("mxf4", "2X", 64, "e2m1", "e2m1", "ue8m0"), [B, C]),
        "nvf4": lambda: (scaled.format("mxf4nvf4", rest[0], 64, "e2m1", "e2m1", rest[1]), [B, C]),
        "sp": lambda: (
            "sp::ordered_metadata." + scaled.format("mxf8f6f4", "1X", 64, "e4m3", "e4m3", "ue8m0"),
            [SPARSE_B, C, "%w8, 0"],
        ),
    }[family]()
    if family != "f8f6f4":
        operands.append("%w6, {{{}, {}}}, {{%w7}}, {{{}, {}}}".format(*rest[-1][1:]))
    out = run_warp(
        f"mma.sync.aligned.{opcode} {C}, {A}, {', '.join(operands)};", np.vstack([words.reshape(11, 32), addend])
    )
    return fold(map(fold, out), 1469598103934665603, 1099511628211, 64)


def ldmatrix_hash(name):
    count = int(name.split(".")[1][1]) << name.startswith("m16")
    form = name.replace(".b4", ".b8x16.b4").replace(".b6", ".b8x16.b6").replace(".b", ".shared.b", 1)
    rows = ((37 * np.arange(512) + 11) & 255).astype(np.uint8).view(np.uint32).reshape(32, 4).T
    registers = ", ".join(f"%w{11 + i}" for i in range(count))
    instruction = f""".shared .align 16 .b8 rows[512]; mov.u32 %w4, rows; mad.lo.u32 %w4, %t, 16, %w4;
        st.shared.v4.b32 [%w4], {A}; bar.sync 0; ldmatrix.sync.aligned.{form} {{{registers}}}, [%w4];"""
    return fold(lane[0] if count == 1 else fold(lane[:count]) for lane in run_warp(instruction, rows))


@pytest.mark.skipif(not PUBLIC, reason="WORKBENCH_PUBLIC_DATA is not set")
@pytest.mark.filterwarnings("ignore::workbench.sim.KernelWarning")
def test_all_hashes_from_silicon():
    lines = Path(PUBLIC, "sm120_hashes.txt").read_text().splitlines()
    recorded = {name: int(value, 16) for name, value in (line.split() for line in lines if not line.startswith("#"))}
    assert len(recorded) == 37
    assert {name: (ldmatrix_hash if "." in name else mma_hash)(name) for name in recorded} == recorded


def fp8_mma(kind):
    return f"mma.sync.aligned.m16n8k32.row.col.f32.{kind}.{kind}.f32 {C}, {A}, {B}, {C};"


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
def test_sm100_sums_fp8_as_an_h100_does_and_not_as_sm120(kind):
    rng = np.random.default_rng(0)
    words = rng.integers(0, 1 << 32, (15, 32)) & 0xEFEFEFEF  # no NaN and no infinity
    words[11:] = rng.standard_normal((4, 32), np.float32).view(np.uint32)
    hopper, blackwell, sm120 = (run_warp(fp8_mma(kind), words, target) for target in ("sm_90a", "sm_100a", "sm_120a"))
    assert np.array_equal(blackwell, hopper) and not np.array_equal(blackwell, sm120)


@pytest.mark.parametrize(
    ("element", "scale", "block", "instruction"),
    [("e4m3", "ue8m0", 32, "mxf8f6f4"), ("e2m1", "ue8m0", 32, "mxf4"), ("e2m1", "ue4m3", 16, "mxf4nvf4")],
    ids=["MXFP8", "MXFP4", "NVFP4"],
)
@pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
def test_tritons_scaled_products(element, scale, block, instruction):
    rng, size, k = np.random.default_rng(0), 128, 512
    dtype = NARROW.get(element, ml_dtypes.float8_e4m3fn)
    scale_dtype = ml_dtypes.float8_e8m0fnu if scale == "ue8m0" else ml_dtypes.float8_e4m3fn
    values = (2 * rng.normal(size=(2, size, k))).astype(dtype)
    scales = np.exp2(rng.uniform(-3, 3, (2, size, k // block))).astype(scale_dtype)
    codes = values.view(np.uint8)
    codes = codes[..., ::2] | codes[..., 1::2] << 4 if element == "e2m1" else codes
    c, bits = np.zeros((size, size), np.float32), scales.view(np.uint8) if scale == "ue8m0" else scales
    constants = size, k, 128, block, element, 1 + (element == "e2m1")
    ptx, _ = tk.launch(
        "sm_120a", tk.scaled_matmul, (1,), *np.ascontiguousarray(codes), *bits, c, *constants, num_stages=2
    )
    assert f"kind::{instruction}" in ptx and "block_scale" in ptx
    a, b = values.astype(np.float64) * scales.astype(np.float64).repeat(block, axis=2)
    assert (np.abs(c - a @ b.T) <= 2e-6 * (np.abs(a) @ np.abs(b).T)).all()


def test_a_sparse_4_bit_product_takes_pairs_of_columns():
    opcode = "mma.sync.aligned.kind::mxf4.sp::ordered_metadata.block_scale.m16n8k128.row.col.f32.e2m1.e2m1.f32.ue8m0"
    atom, rng = layout.atom(opcode), np.random.default_rng(0)
    stored, b = (rng.integers(0, 16, shape, np.uint8) for shape in ((16, 64), (8, 128)))
    kept = np.sort(rng.random((16, 16, 4)).argsort(axis=2)[..., :2], axis=2)
    words = np.zeros((15, 32), np.uint32)

    def packed(nibbles):
        return np.ascontiguousarray(nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(np.uint32).T

    words[:4], words[[4, 5, 9, 10]] = packed(stored.T.ravel()[atom.a_stored.offsets()]), packed(b[atom.coords("B")])
    lanes, bits = atom.metadata_bits(0)
    np.bitwise_or.at(words[8], lanes, ((kept[..., 0] | kept[..., 1] << 2) << bits).astype(np.uint32))
    words[6], words[7] = 0x807F, 0x7D7F  # the halves of K are scaled by 1 * 1 and by 2 * 0.25
    out = run_warp(f"{opcode} {C}, {A}, {SPARSE_B}, {C}, %w8, 0, %w6, {{0, 0}}, %w7, {{0, 0}};", words)
    a = np.zeros((16, 16, 4, 2))
    np.put_along_axis(a, kept[..., None], stored.view(NARROW["e2m1"]).reshape(16, 16, 2, 2), axis=2)
    expected = (a.reshape(16, 128) * np.repeat([1, 0.5], 64)) @ b.view(NARROW["e2m1"]).astype(np.float64).T
    np.testing.assert_array_equal(out.view(np.float32), expected[atom.coords("C")])


def test_mistakes_that_the_hardware_keeps_quiet():
    words = np.full((15, 32), 0x02020202)
    plain = f"mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.e2m1.e4m3.f32 {C}, {A}, {B}, {C};"
    with pytest.warns(sim.KernelWarning, match="shift it left by 2"):
        run_warp(plain, words)
    with pytest.raises(wb.KernelFault, match="needs sm_120a"):
        run_warp(plain, words, target="sm_120")
    opcode = "mma.sync.aligned.kind::mxf4.block_scale.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0"
    scaled = f"{opcode} {C}, {A}, {B}, {C}, %w6, {{s, 0}}, %w7, {{0, 0}};"
    for selector in ("mov.b16 s, 1;", "cvt.u16.u32 s, %t; and.b16 s, s, 2;"):
        with pytest.raises(wb.KernelFault, match=r"one byte from \[0, 2\]"):
            run_warp(f".reg .b16 s; {selector} {scaled}", words)


@pytest.mark.parametrize("kind", NARROW)
def test_narrow_conversions_agree_with_ml_dtypes(kind):
    values = np.concatenate([np.arange(-30, 30) / 8, [0.0625, 26, 1e9, -np.inf]]).astype(np.float32).reshape(2, 32)
    size = 8 if kind == "e2m1" else 16
    text = f""".reg .b{size} pair; cvt.rn.satfinite.{kind}x2.f32 pair, %w1, %w0;
        cvt.u32.u{size} %w11, pair; cvt.rn.f16x2.{kind}x2 %w12, pair;"""
    out, largest = run_warp(text, values.view(np.uint32)), float(ml_dtypes.finfo(NARROW[kind]).max)
    expected = np.clip(values, -largest, largest).astype(NARROW[kind])
    low, high = expected.view(np.uint8).astype(np.uint32)
    np.testing.assert_array_equal(out[:, 0], low | high << size // 2)
    np.testing.assert_array_equal(out.view(np.float16)[:, 2:4].T, expected.astype(np.float16))


def test_conversions_to_a_scale():
    values = np.resize(np.array([0, 1e-40, 1, 1.5, -4, 3e38, np.inf, np.nan], np.float32), (1, 32)).view(np.uint32)
    text = """.reg .b16 up, down; cvt.rp.satfinite.ue8m0x2.f32 up, 0f00000000, %w0;
        cvt.rz.ue8m0x2.f32 down, 0f00000000, %w0;
        cvt.u32.u16 %w11, up; cvt.u32.u16 %w12, down; cvt.rn.bf16x2.ue8m0x2 %w13, up;"""
    out = run_warp(text, values)[:8]
    assert out[:, 0].tolist() == [0, 0, 127, 128, 129, 254, 254, 255]
    assert out[:, 1].tolist() == [0, 0, 127, 127, 129, 254, 255, 255]
    assert out.view(ml_dtypes.bfloat16)[2:5, 4].tolist() == [1, 2, 4]
