"""tcgen05's instructions against their definitions in the PTX manual. No hardware has confirmed any of it."""

import dataclasses
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import formats, layout, sim
from workbench.kernels.teaching import tensor_memory as probe
from workbench.layout import tcgen05_mma

pytestmark = pytest.mark.filterwarnings("error::workbench.sim.KernelWarning")
TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32}
TYPES |= {"s8": np.int8, "u8": np.uint8, "s32": np.int32, "ue8m0": ml_dtypes.float8_e8m0fnu}
TYPES |= {"ue4m3": ml_dtypes.float8_e4m3fn, "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
TYPES |= {"e3m2": ml_dtypes.float6_e3m2fn, "e2m3": ml_dtypes.float6_e2m3fn, "e2m1": ml_dtypes.float4_e2m1fn}


def raw(values, kind):
    array = np.asarray(values, np.float64).astype(TYPES[kind])
    return array.view(f"u{array.itemsize}")


def result(atom, experiment, lane=0):
    return probe.accumulator(atom, experiment.run()[0], lane).view(TYPES[atom.instruction.d_type])


def scaled(m, n, a, b, scale="ue8m0", **more):
    return tcgen05_mma(m, n, a, b, scale_type=scale, **more)


@pytest.mark.parametrize(
    ("atom", "changes", "lane"),
    [
        (tcgen05_mma(128, 8, "bf16"), {"a_major": "MN", "b_major": "MN", "negate_a": True}, 0),
        (tcgen05_mma(64, 24, "f16", d_type="f16"), {}, 16),
        (tcgen05_mma(64, 8, "f16", a_in_tmem=True), {}, 16),
        (tcgen05_mma(128, 32, "tf32", pair=True), {"a_major": "MN", "negate_b": True}, 0),
        (tcgen05_mma(128, 32, "s8", "u8", pair=True, a_in_tmem=True), {"b_major": "MN"}, 0),
        (tcgen05_mma(256, 16, "e5m2", "e2m3", pair=True), {"a_major": "MN", "negate_b": True}, 0),
        (tcgen05_mma(128, 8, "e2m1", "e3m2", a_in_tmem=True), {"negate_a": True}, 0),
        (scaled(128, 64, "e4m3", "e2m1", pair=True), {"sfa_id": 3, "sfb_id": 1}, 0),
        (scaled(128, 40, "e2m1", "e2m1", a_in_tmem=True), {"sfa_id": 2, "negate_b": True}, 0),
        (scaled(256, 80, "e2m1", "e2m1", "ue4m3", pair=True), {}, 0),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_products_are_exact_on_small_numbers(atom, changes, lane):
    op, rng = atom.instruction, np.random.default_rng(0)
    a, b, d = (rng.integers(-4, 5, shape) for shape in ((op.m, op.k), (op.n, op.k), (op.m, op.n)))
    b = abs(b) if op.b_type == "u8" else b
    powers = [np.exp2(rng.integers(-2, 3, (rows, op.scales))) for rows in (op.m, op.n)]
    scales = tuple(raw(x, op.scale_type) for x in powers) if op.scales else None
    form = dataclasses.replace(atom.descriptor, **changes)
    experiment = probe.product(atom, raw(a, op.a_type), raw(b, op.b_type), raw(d, op.d_type), scales, form, lane)
    if op.scales:
        a, b = (x * power.repeat(atom.sf_vec, axis=1) for x, power in zip((a, b), powers, strict=True))
    sign = -1 if form.negate_a != form.negate_b else 1
    np.testing.assert_array_equal(result(atom, experiment, lane), sign * a @ b.T + d)


def test_masked_lanes_keep_their_sums_and_the_others_are_scaled_first():
    atom, ones = tcgen05_mma(128, 8), raw(np.ones((128, 16)), "bf16")
    experiment = probe.product(atom, ones, ones[:8], raw(np.full((128, 8), 24), "f32"), tail="{%7, %7, %7, %4}, add, 3")
    masked = [0, 32, 64, *(96 + bit for bit in range(32) if atom.descriptor.encode() >> bit & 1)]
    assert result(atom, experiment)[:, 0].tolist() == [24 if row in masked else 19 for row in range(128)]


@pytest.mark.parametrize(("saturate", "expected"), [(True, 2**31 - 1), (False, -(2**31) + 31)])
def test_integers_saturate_or_wrap(saturate, expected):
    atom, ones = tcgen05_mma(64, 8, "s8"), np.ones((64, 32), np.uint8)
    form = dataclasses.replace(atom.descriptor, saturate=saturate)
    assert (
        result(atom, probe.product(atom, ones, ones[:8], np.full((64, 8), 2**31 - 1), None, form)) == expected
    ).all()


@pytest.mark.parametrize(("kind", "big"), [("bf16", 2.0**8), ("e5m2", 2.0**8)])
def test_terms_are_cut_25_bits_below_the_largest(kind, big):
    """MMA-Sim's rule. Hopper's wgmma keeps only 13 bits for FP8."""
    atom = tcgen05_mma(64, 8, kind)
    a, b = np.zeros((2, 64, atom.shape_mnk[2]))
    a[:, :2], b[:, :2], b[:, 2] = big, [big, -big], 1
    a[:2, 2] = 2.0**-9, 2.0**-10
    assert result(atom, probe.product(atom, raw(a, kind), raw(b[:8], kind)))[:2, 0].tolist() == [2.0**-9, 0]


@pytest.mark.long
@pytest.mark.parametrize(
    "atom",
    [
        *(tcgen05_mma(64, 16, *types) for types in (["bf16"], ["f16"], ["tf32"], ["e4m3", "e5m2"], ["e5m2"])),
        *(tcgen05_mma(64, 16, kind, d_type="f16") for kind in ("f16", "e4m3")),
        scaled(128, 8, "e4m3", "e4m3"),
        scaled(128, 8, "e2m1", "e2m1"),
        scaled(128, 8, "e2m1", "e2m1", "ue4m3"),
    ],
    ids=lambda atom: atom.name,
)
def test_rounding_equals_mma_sims_own_code(atom):
    """It needs a checkout of microsoft/MMA-Sim on PYTHONPATH. Each case has 1,024 sums."""
    model, torch = pytest.importorskip("mmasim.simulator.nv_ptx"), pytest.importorskip("torch")
    op, (a, b, d, scales) = atom.instruction, probe.random_operands(atom, rounding=True)

    def tensor(bits, kind):
        if kind == "e2m1":
            return torch.from_numpy(formats.pack(bits, 4))
        return torch.from_numpy(bits).view(getattr(torch, np.dtype(TYPES[kind]).name))

    given = [tensor(a, op.a_type), tensor(b, op.b_type).T, tensor(d, op.d_type)]
    name = f"m{op.m}n{op.n}k{op.k}" + f".block{atom.sf_vec}" * bool(scales) + f".{op.d_type}.{op.a_type}.{op.b_type}"
    if scales:
        given += [tensor(scales[0], op.scale_type), tensor(scales[1], op.scale_type).T]
        instruction = model.tcgen05mma_block_scale("Blackwell", f"{name}.{op.scale_type}")
    else:
        instruction = model.tcgen05mma("Blackwell", name)
    ours = result(atom, probe.product(atom, a, b, d, scales))
    np.testing.assert_array_equal(ours, instruction(*given).numpy())


@pytest.mark.parametrize("form", ["32dp32b2x_16b", "16dp64b4x", "16dp128b2x", "16dp256b2x", "16dp32b2x"])
def test_a_load_and_a_store_follow_their_atom(form):
    load, store = (layout.atom(f"SM100_TMEM_{way}_{form}") for way in ("LOAD", "STORE"))
    lane, gap = 16 * form.startswith("16"), 5 * form.startswith("16dp32b")
    lanes, columns = load.coords("DST")
    lanes = np.concatenate([lanes + lane + 32 * warp for warp in range(4)])
    columns = np.tile(columns + 3 + gap * (np.arange(32) >= 16)[:, None], (4, 1))
    registers = probe.register_copy(load, lane, 3, gap).run()[1]
    expected = columns[:, ::2] | columns[:, 1::2] << 16 if load.packed else lanes << 16 | columns
    np.testing.assert_array_equal(registers, expected)

    experiment = probe.register_copy(store, lane, 3, gap)
    expected = experiment.cells.copy()
    expected[0, lanes, columns] = experiment.registers.view(np.uint16 if store.packed else np.uint32)
    np.testing.assert_array_equal(experiment.run()[0], expected)


@pytest.mark.parametrize(
    ("form", "blocks", "quarters"),
    [
        ("128x256b", 1, [0, 1, 2, 3]),
        ("64x128b.warpx2::02_13", 1, [0, 1, 0, 1]),
        ("64x128b.warpx2::01_23", 2, [0, 0, 1, 1]),
        ("32x128b.warpx4.b8x16.b6x16_p32", 2, [0, 0, 0, 0]),
    ],
)
def test_a_copy_gives_each_quarter_its_rows(form, blocks, quarters):
    shape = blocks, 32 * (max(quarters) + 1), 32 if "256b" in form else 16
    tiles = wanted = np.random.default_rng(0).integers(0, 64, shape, np.uint8)
    if "b6x16" in form:
        tiles = np.pad(formats.pack(wanted, 6), [(0, 0), (0, 0), (0, 4)], constant_values=255)
    cells = probe.tile_copy(form, tiles).run()[0].view(np.uint8)[..., : shape[2]]
    np.testing.assert_array_equal(cells, wanted.reshape(blocks, -1, 32, shape[2])[:, quarters].reshape(cells.shape))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("tcgen05.mma.sp.cta_group::1.kind::f16 [r], l, l, [r], r, p;", "tcgen05.mma.sp is left out"),
        ("tcgen05.mma.ws.cta_group::1.kind::f16 [r], l, l, r, p;", "tcgen05.mma.ws is left out"),
        ("tcgen05.mma.cta_group::1.kind::f16.ashift [r], [r], l, r, p;", "tcgen05.mma.ashift is left out"),
        ("tcgen05.ld.red.sync.aligned.32x32b.x2.max.f32 {r, r}, r, [r];", "tcgen05.ld.red is left out"),
        ("tcgen05.shift.cta_group::1.down [r];", "tcgen05.shift.* no such instruction"),
        ("tcgen05.cp.cta_group::1.4x256b [r], l;", "4x256b.* it needs one of"),
        ("tcgen05.cp.cta_group::1.128x256b [r], l; tcgen05.cp.cta_group::2.128x256b [r], l;", "only one"),
    ],
)
def test_what_is_left_out_is_refused_by_name(text, reason):
    start = ".version 8.8\n.target sm_100a\n.address_size 64\n.entry k() { .reg .b32 r; .reg .b64 l; .reg .pred p;"
    with pytest.raises(wb.KernelFault, match=reason) as caught:
        sim.run(f"{start}\n{text}\nret; }}", "k", (1,), (32,), [])
    assert caught.value.kind == "unsupported"


@pytest.mark.long
@pytest.mark.parametrize(
    ("folder", "kind", "sums"),
    [
        ("fp16", "f16", "f32"),
        ("bf16", "bf16", "f32"),
        ("tf32", "tf32", "f32"),
        ("E4M3", "e4m3", "f32"),
        ("E5M2", "e5m2", "f32"),
        ("fp16", "f16", "f16"),
        ("E4M3", "e4m3", "f16"),
        ("E5M2", "e5m2", "f16"),
    ],
)
def test_mma_sync_equals_a_b200(folder, kind, sums):
    """`B200` is the folder of that name in MATLAB-tensor-core's `model_validation`. Each case has 5,000 sums."""
    if not (path := Path(os.environ.get("WORKBENCH_PUBLIC_DATA", ""), "B200", folder)).exists():
        pytest.skip("WORKBENCH_PUBLIC_DATA has no B200")

    def read(name, base, to):
        rows = [[int(word, base) for word in line.split()] for line in (path / name).read_text().splitlines()]
        return raw(np.array(rows, np.uint32).view(np.float32), to)

    a, b = (read(f"{name}_B200_{folder}.txt", 16, kind) for name in "ab")
    c, d = read("c_B200_fp32.txt", 2, sums), read(f"d_B200_fp{sums[1:]}.txt", 2, sums)
    atom = layout.atom(f"mma.sync.aligned.m16n8k{a.shape[1]}.row.col.{sums}.{kind}.{kind}.{sums}")
    fragments = []
    for name, first_row in zip("ABC", (a, b, c), strict=True):  # Each recorded sum is element (0, 0) of a product.
        matrices = np.zeros((len(d), *atom.tile(name)), first_row.dtype)
        matrices[:, 0, : first_row.shape[1]] = first_row
        fragments.append(np.ascontiguousarray(matrices[:, *atom.coords(name)]).view(np.uint32))
    words = np.concatenate(fragments, axis=2)
    names = iter(f"%{i}" for i in range(words.shape[2]))
    left, right, total = ("{" + ", ".join(next(names) for _ in range(x.shape[2])) + "}" for x in fragments)
    registers = ", ".join(f'"+r"(r[{i}])' for i in range(words.shape[2]))
    source = f"""extern "C" __global__ void product(unsigned* r) {{
        r += (blockIdx.x * 32 + threadIdx.x) * {words.shape[2]};
        asm("{atom.ptx} {total}, {left}, {right}, {total};" : {registers}); }}"""
    wb.Kernel(source, "product", "sm_100a")(len(d), 32, [words])
    assert len(d) == 5000
    np.testing.assert_array_equal(words[:, 0, -fragments[2].shape[2]].astype(d.dtype), d[:, 0])
