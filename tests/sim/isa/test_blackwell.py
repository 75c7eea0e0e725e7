"""What came after the H100, against its definition in the PTX manual. No hardware has confirmed any of it."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.sim.isa.test_sm120 import run_warp
from tests.sim.silicon.case import entry, floats, seeded, words
from workbench import layout, sim

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn}
TYPES |= {"e5m2": ml_dtypes.float8_e5m2, "e3m2": ml_dtypes.float6_e3m2fn, "e2m1": ml_dtypes.float4_e2m1fn}
pytestmark = pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")


def results(instruction, *columns):
    rows = [np.broadcast_to(column, 32).view(f"u{column.itemsize}") for column in columns]
    return run_warp(instruction, rows, "sm_100a")[:, 0]


@pytest.mark.parametrize("kind", ["f16", "bf16"])
@pytest.mark.parametrize(("name", "mode"), [("fma", "rn"), ("fma", "rp"), ("add", "rm"), ("sub", "rn")])
def test_mixed_precision_rounds_once(name, mode, kind):
    rng = seeded(name + kind)
    a, b, c = *floats(rng, kind, (2, 32), spread=9).view(TYPES[kind]), floats(rng, "f32", (32,)).view(np.float32)
    text = "{ .reg .b16 a, b; cvt.u16.u32 a, %w0; cvt.u16.u32 b, %w1; "
    text += f"{name}.{mode}.f32.{kind} %w11, a, {'b, ' * (name == 'fma')}%w2; }}"
    for got, *given in zip(results(text, a, b, c).view(np.float32), a, b, c, strict=True):
        x, y, z = (Fraction(float(value)) for value in given)
        exact = {"fma": x * y + z, "add": x + z, "sub": x - z}[name]
        below, ours, above = (Fraction(float(np.nextafter(got, np.float32(to)))) for to in (-np.inf, got, np.inf))
        bounds = {"rn": (below + ours <= 2 * exact <= ours + above), "rp": below < exact <= ours}
        assert bounds.get(mode, ours <= exact < above)


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("min", [3, -2, np.nan, 5], -2),
        ("max", [-3, -2, -np.inf, np.nan], -2),
        ("max.abs", [3, -7, np.nan, 5], 7),
        ("min.abs", [3, -7, -1, 5], 1),
        ("min", [0.0, -0.0], -0.0),
        ("max", [-0.0, 0.0], 0.0),
        ("min.NaN", [1, np.nan], np.nan),
        ("max", [-np.nan], np.nan),
    ],
)
def test_the_extreme_float_of_some_lanes(form, values, expected):
    lanes = np.concatenate([np.resize(values, 16), np.resize([-99, 99], 16)]).astype(np.float32)
    text = f"and.b32 %w1, %t, 16; shl.b32 %w1, 0xffff, %w1; redux.sync.{form}.f32 %w11, %w0, %w1;"
    assert (results(text, lanes)[:16] == (0x7FFF_FFFF if np.isnan(expected) else np.float32(expected).view("u4"))).all()


@pytest.mark.parametrize(("kind", "cut"), [("f16", 13), ("bf16", 16)])
def test_stochastic_rounding_adds_the_random_bits_and_cuts(kind, cut):
    rng = seeded(kind)
    a, b = floats(rng, "f32", (2, 32))
    high, low = rng.randint(0, 1 << cut, (2, 32)).astype(np.uint32)
    got = results(f"cvt.rs.{kind}x2.f32 %w11, %w0, %w1, %w2;", a, b, high << 16 | low)
    expected = (np.stack([b + low, a + high], axis=1) >> cut << cut).view(np.float32).astype(TYPES[kind])
    np.testing.assert_array_equal(got, expected.view(np.uint32)[:, 0])


@pytest.mark.parametrize("kind", ["e4m3", "e5m2", "e3m2", "e2m1"])
def test_stochastic_rounding_of_four_is_unbiased_and_saturates(kind):
    values, bits = np.float32([1.1, -0.3, 2.0, 1e9]), 4 if kind == "e2m1" else 8
    text = f"{{ .reg .b{4 * bits} d; cvt.rs.satfinite.{kind}x4.f32 d, {{%w0, %w1, %w2, %w3}}, %w4; "
    text += f"cvt.u32.u{4 * bits} %w11, d; }}"
    got = np.concatenate([results(text, *values, row) for row in words(seeded(kind), (32, 32)).astype(np.uint32)])
    rounded = (got[:, None] >> bits * np.arange(4)[::-1] & (1 << bits) - 1).astype(np.uint8).view(TYPES[kind])
    assert [len(set(column)) for column in rounded.T] == [2, 2, 1, 1]
    expected = [*values[:3], float(ml_dtypes.finfo(TYPES[kind]).max)]
    np.testing.assert_allclose(rounded.astype(float).mean(axis=0), expected, atol=0.025 if bits == 4 else 0.012)


def run(body, out, given, tensor_map=None):
    """One warp, with 2,048 bytes at %tile. `given` is at %in, and the tensor map at %map."""
    start = ".shared .align 1024 .b8 tile[2048]; .shared .align 8 .b64 full; .reg .b32 %tile, %own, %r<4>; "
    start += ".reg .pred %first, %done; .reg .b64 %map; mov.u32 %tile, tile; mad.lo.u32 %own, %t, 16, %tile; "
    start += "setp.eq.u32 %first, %t, 0; mov.b64 %map, map_; cvta.param.u64 %map, %map;\n"
    text = entry(start + body, ".param .b64 out_, .param .b64 in_, .param .align 64 .b8 map_[128]")
    tensor_map = tensor_map or wb.TensorMap(np.zeros(16, np.uint8), (16,))
    sim.run(text.replace("sm_90a", "sm_100a").replace("8.4", "8.8"), "probe", (1,), (32,), [out, given, tensor_map])
    return out


ROW = "{%r0, %r1, %r2, %r3}"
LOAD = f"mad.wide.u32 %in, %t, 16, %in; ld.global.v4.b32 {ROW}, [%in];"
FILL = f"{LOAD} st.shared.v4.b32 [%own], {ROW}; fence.proxy.async; bar.sync 0;"
DUMP = f"bar.sync 0; ld.shared.v4.b32 {ROW}, [%own]; mad.wide.u32 %out, %t, 16, %out; st.global.v4.b32 [%out], {ROW};"
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
BYTES = words(seeded("bytes"), 512).astype(np.uint8)


def test_stmatrix_of_bytes_follows_cutes_layout():
    out = run(f"{LOAD} stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [%own], {ROW}; {DUMP}", BYTES * 0, BYTES)
    places = layout.Layout(((4, 8), (2, 2, 4)), ((32, 1), (16, 8, 128))).offsets()  # SM100_U8x16_STSM_T's, in bytes
    np.testing.assert_array_equal(out[places].ravel(), BYTES)


def test_st_bulk_writes_zeros_and_can_race():
    out = run(f"{FILL} @%first st.bulk.weak.shared::cta [%tile+8], 40, 0; {DUMP}", BYTES * 0, BYTES)
    np.testing.assert_array_equal(out, np.r_[BYTES[:8], [0] * 40, BYTES[48:]])
    for body, kind in (
        ("[%tile], 512, 0; " + DUMP[11:], "race"),
        ("[%tile], 12, 0;", "misaligned"),
        ("[%tile], 2056, 0;", "out-of-bounds"),
    ):
        with pytest.raises(wb.KernelFault, match=kind):
            run(f"@%first st.bulk.shared::cta {body}", out, BYTES)


@pytest.mark.parametrize("mask", [0, 0x8E71, 0xFFFF])
def test_a_copy_with_a_mask_leaves_the_other_bytes(mask):
    copy = (
        f"@%first cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint.cp_mask [%out], [%tile], 512, %in, {mask};"
    )
    chosen = np.tile(mask >> np.arange(16) & 1, 32)
    np.testing.assert_array_equal(run(FILL + copy + DRAIN, ~BYTES, BYTES), np.where(chosen, BYTES, ~BYTES))


def test_asynchronous_releases_to_global_memory():
    body = "@%first st.async.release.gpu.global.u32 [%out], 7; red.async.release.gpu.global.add.u32 [%out+4], %t;"
    assert run(body, np.zeros(2, np.uint32), BYTES).tolist() == [7, 496]


@pytest.mark.parametrize("swizzle", [0, 128])
def test_gather4_and_scatter4(swizzle):
    table, rows = words(seeded("table"), (9, 160)).astype(np.uint8), [7, 0, 12, 3]
    operand, places = f"[%map, {{48, {', '.join(map(str, rows))}}}]", layout.swizzle_address(np.arange(512), swizzle)
    gather = f"""@%first mbarrier.init.shared.b64 [full], 1; bar.sync 0;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [full], 512;
        @%first cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes
            [%tile], {operand}, [full];
        WAIT: mbarrier.try_wait.parity.shared.b64 %done, [full], 0; @!%done bra WAIT; {DUMP}"""
    padded = np.pad(table, [(0, 4), (0, 16)])
    out = run(gather, BYTES * 0, BYTES, tensor_map=wb.TensorMap(table, (1, 128), swizzle))
    np.testing.assert_array_equal(out[places].reshape(4, 128), padded[rows, 48:])

    scatter = f"{FILL} @%first cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group {operand}, [%tile];"
    run(scatter + DRAIN, out, BYTES, tensor_map=wb.TensorMap(table, (1, 128), swizzle))
    padded[rows, 48:] = BYTES[places].reshape(4, 128)
    np.testing.assert_array_equal(table, padded[:9, :160])
    with pytest.raises(wb.KernelFault, match="box has 4 rows"):
        run(gather, out, BYTES, tensor_map=wb.TensorMap(table, (4, 128), swizzle))
