"""The simulator against recordings of an H100."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import RECORDING, cases, matrices, scalars
from workbench.sim.isa.matrix import dot
from workbench.sim.ptx.rounding import FORMATS

pytestmark = [
    pytest.mark.filterwarnings("ignore::workbench.sim.KernelWarning"),
    pytest.mark.filterwarnings("ignore:invalid value"),
]
FAMILIES = sorted({name.replace(".", "-").partition("-")[0] for name in cases()})


def agree(expected, actual, kind="", row=None):
    """Which words agree. Any float64 NaN equals any other: ptxas chooses which operand's payload survives."""
    if row is None or not row.approximate:
        if kind != "f64":
            return actual == expected
        return (actual.view(np.uint64) == expected.view(np.uint64)) | np.isnan(actual.view("f8")) & np.isnan(
            expected.view("f8")
        )

    # PTX bounds an approximation's error: relatively, but absolutely for a sine, or a logarithm near 0.
    number, halves = FORMATS[kind.removesuffix("x2")], 1 + kind.endswith("x2")
    ours, theirs = (number.decode(x.view(number.raw).reshape(len(x), -1)[:, :halves]) for x in (actual, expected))
    relative = {"f16": 2**-9, "bf16": 2**-6}.get(kind.removesuffix("x2"), 2**-10 if "tanh" in row.text else 2**-19)
    smallest = 2.0 ** (number.min_exponent - number.fraction_bits)
    absolute = 2**-20 if row.text[:3] in ("sin", "cos", "lg2") else 2 * smallest
    return np.isclose(ours, theirs, relative, absolute, equal_nan=True).all(axis=1)


def differences(case, expected, actual):
    if not case.rows:
        wrong = np.flatnonzero(
            ~agree(
                expected.view(f"u{expected.itemsize}"),
                actual.view(f"u{actual.itemsize}"),
                "f64" * (".f64" in case.name),
            )
        )
        return [f"{case.name}: {len(wrong)} words differ, from word {wrong[0]}"] if len(wrong) else []
    found = []
    for row, theirs, ours in zip(case.rows, expected, actual, strict=True):
        for i in np.flatnonzero(~agree(theirs, ours, row.result, row))[:3]:
            given = ", ".join(f"{x:#x}" for x in scalars.inputs(row)[: len(row.sources), i])
            found.append(f"{row.text} of {given} gives {ours[i]:#x}; the recording has {theirs[i]:#x}")
    return found


@pytest.mark.parametrize("place", [pytest.param("simulator"), pytest.param("gpu", marks=pytest.mark.gpu("sm_90a"))])
@pytest.mark.parametrize("family", FAMILIES)
def test_generated_kernels_give_what_the_h100_gave(family, place):
    move = (lambda array: wb.to_device(array, arch="sm_90a")) if place == "gpu" else np.asarray
    with np.load(RECORDING) as recorded:
        chosen = [case for name, case in cases().items() if f"{name}-".replace(".", "-").startswith(family + "-")]
        found = [
            line for case in chosen for line in differences(case, recorded[case.name], case.run(case.kernel(), move))
        ]
    assert not found, "\n".join(found)


def test_the_recording_is_of_these_kernels_and_no_output_is_blank():
    with np.load(RECORDING) as recorded:
        assert set(recorded) == {"device", *cases()} and "H100" in str(recorded["device"])
        blank = [name for name in cases() if not recorded[name].view(np.uint8).any()]
    assert blank == ["tma-load-9", "tma-store-9"]  # the box that lies wholly outside its array


@pytest.mark.parametrize(
    "name",
    [
        "mma_f16",
        "mma_bf16",
        "mma_tf32",
        "mma_e4m3",
        "wgmma_f16",
        "wgmma_bf16",
        "wgmma_tf32",
        "wgmma_e4m3",
        "wgmma_e5m2",
    ],
)
def test_dot_products(name):
    family, kind = name.split("_")
    with np.load(Path(__file__).parents[2] / "data" / "h100" / "dot_products.npz") as recorded:
        a, b, c, d = (recorded[f"{name}.{part}"] for part in "abcd")
    with np.errstate(all="ignore"):
        result = dot.multiply(a, b, c.view(np.uint32), (kind, kind, "f32"), family)
    np.testing.assert_array_equal(result, d.view(np.uint32))


@pytest.mark.parametrize("in_registers", [False, True])
def test_wgmma_of_single_bits_is_that_of_bytes_where_each_byte_is_0_or_1(in_registers):
    """It has no recording of its own."""
    bytewise, bitwise = (matrices.wgmma("s32", kind, kind, in_registers=in_registers) for kind in ("u8", "b1"))
    out, *given = bytewise.arguments(np.asarray)
    results = []
    for case, shift in ((bytewise, 0), (bitwise, 5)):
        inputs = [(array & 0x01010101) << shift for array in given]
        inputs[0][:, -4:] = 0  # the accumulators
        case.kernel()(1, 128, (out, *inputs), **case.options)
        results.append(out.copy())
    assert results[0].any() and np.array_equal(*results)
