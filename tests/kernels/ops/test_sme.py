import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from workbench import kernels, profiling
from workbench.kernels import sme
from workbench.runtime import arm

NARROW = [ml_dtypes.bfloat16, np.float16, np.int8]


def integers(m, n, k, dtype=np.float32, seed=0):
    """Operands whose product is exact in any order, and that product."""
    rng, most = np.random.default_rng(seed), 128 if dtype == np.int8 else 16
    a, b = rng.integers(-most, most, (m, k)), rng.integers(-most, most, (k, n))
    return a.astype(dtype), b.astype(dtype), a @ b


def ragged(svl, seed):
    """Shapes round the edges of a tile and of a block, and a random one. Every array ends at a page that faults."""
    side = svl // 32
    random = np.random.default_rng([svl, seed]).integers(1, 3 * side, 3).tolist()
    return [(1, 1, 1), (side + 1, 2 * side - 1, side + 3), (2 * side + 1, 2 * side + 3, 2), random]


@pytest.mark.parametrize("svl", arm.LENGTHS)
@pytest.mark.parametrize("kernel", ["one-tile", "2x2", "sme2", "sve"])
def test_float32_at_every_length(kernel, svl):
    where = {"cpu": "sve", "vl": svl} if kernel == "sve" else {"svl": svl}
    for shape in [*ragged(svl, len(kernel)), (5, svl // 8 + 1, 3)]:
        a, b, exact = integers(*shape)
        assert np.array_equal(kernels.sme_gemm(a, b, kernel=kernel, **where), exact), shape


@pytest.mark.parametrize("svl", arm.LENGTHS)
@pytest.mark.parametrize("dtype", NARROW)
def test_widening_at_every_length(dtype, svl):
    for shape in [*ragged(svl, 9), (3, 5, svl // 8 + 5)]:
        a, b, exact = integers(*shape, dtype)
        c = kernels.sme_gemm(a, b, svl)
        assert c.dtype == (np.int32 if dtype == np.int8 else np.float32)
        assert np.array_equal(c, exact), shape


@pytest.mark.parametrize("dtype", [np.float32, *NARROW])
@pytest.mark.parametrize(("cpu", "function"), [("sve", "gemm_sve"), ("neon", "gemm_neon")])
def test_processors_without_sme_fall_back(cpu, function, dtype):
    for shape in [(1, 1, 1), (7, 37, 5), (8, 32, 16)]:
        a, b, exact = integers(*shape, dtype)
        plan = sme.plan_gemm(a, b, cpu=cpu)
        counts = plan.count()
        assert np.array_equal(plan.c, exact)
    assert counts.totals["mode_switches"] == 0
    assert dtype == np.int8 or counts.main_loop()[0].function == function


@pytest.mark.parametrize(("features", "function"), [(7, "gemm_sme2"), (6, "gemm_sme2"), (2, "gemm_2x2")])
def test_the_choice_follows_each_feature(features, function):
    source = sme.library().sources
    text = "\n".join(source[name] for name in ("gemm_neon.h", "gemm_sve.h", "panels.h", "gemm_sme.h"))
    text += source["dispatch.h"].partition("// endregion")[0]
    text = text.replace('#include "panels.h"', "").replace("#pragma once", "")
    text += """
    void pretend(long features, const float* a, float* c, float* pa, float* pb) {
      processor_features = features;
      gemm(a, a, c, 4, 4, 4, pa, pb);
    }"""
    a, c, room = np.eye(4, dtype=np.float32), np.zeros((4, 4), np.float32), np.zeros((2, 128), np.float32)
    counts = arm.Library(text)["pretend"].count(features, a, c, *room)
    assert counts.main_loop()[0].function == function and np.array_equal(c, a)


def test_all_float32_kernels_give_the_same_bits():
    a, b = np.random.default_rng(0).standard_normal((2, 45, 45), np.float32)
    first, *rest = (kernels.sme_gemm(a, b, kernel=kernel) for kernel in sme.KERNELS)
    assert all(np.array_equal(first, other) for other in rest)
    assert (abs(first - a.astype(float) @ b) <= 45 * 2**-24 * (abs(a) @ abs(b))).all()


@pytest.mark.parametrize("dtype", NARROW[:2])
def test_16_bit_sums_keep_float32_precision(dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 45, 45)).astype(dtype)
    x, y = a.astype(float), b.astype(float)
    assert (abs(kernels.sme_gemm(a, b) - x @ y) <= 45 * 2**-23 * (abs(x) @ abs(y))).all()


@pytest.mark.parametrize("dtype", [np.float32, *NARROW[:2]])
def test_infinities_stay_in_their_row_and_column(dtype):
    a, b = np.ones((5, 3), dtype), np.ones((3, 7), dtype)
    a[4, 2], b[2, 6] = np.inf, np.nan
    right = np.full((5, 7), 3.0)
    right[4], right[:, 6] = np.inf, np.nan
    np.testing.assert_array_equal(kernels.sme_gemm(a, b), right)


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), (3, 2, 0)])
@pytest.mark.parametrize(("dtype", "kernel"), [*((np.float32, kernel) for kernel in sme.KERNELS), (np.int8, None)])
def test_empty_matrices(shape, dtype, kernel):
    a, b, exact = integers(*shape, dtype)
    assert np.array_equal(kernels.sme_gemm(a, b, kernel=kernel), exact)


def test_any_strides_and_byte_order():
    a, b, _ = integers(20, 18, 20)
    cases = [(a.T, b[::-1, ::2]), (a, a.T), (a, a), (np.broadcast_to(a[0], (3, 20)), b.astype(">f4"))]
    for x, y in cases:
        assert np.array_equal(kernels.sme_gemm(x, y), x @ y)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    a, b, exact = integers(5, 6, 7)
    x, y = (torch.from_numpy(operand).bfloat16() for operand in (a.T.copy(), b))
    assert np.array_equal(kernels.sme_gemm(x.T, y), exact)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": np.ones((2, 2))}, "float64 and float32"),
        ({"a": np.ones((2, 3), np.float32)}, "inner sizes"),
        ({"b": np.ones(2, np.float32)}, "must be a matrix"),
        ({"a": [[1.0]]}, "not a list"),
        ({"svl": 64}, "in bits"),
        ({"svl": 384}, "in bits"),
        ({"kernel": "4x4"}, "'one-tile'"),
        ({"kernel": "sme2", "cpu": "sve"}, "needs SME2"),
        ({"cpu": "m4"}, "'neon'"),
    ],
)
def test_refusals(change, message):
    ones = np.ones((2, 2), np.float32)
    with pytest.raises(wb.LaunchError, match=message):
        kernels.sme_gemm(**{"a": ones, "b": ones} | change)


@pytest.mark.parametrize("svl", arm.LENGTHS)
def test_outer_product_and_transpose(svl):
    rng, side = np.random.default_rng(svl), svl // 32
    for m, n in [(side, side), (1, side - 1)]:
        a, b = rng.standard_normal(m, np.float32), rng.standard_normal(n, np.float32)
        assert np.array_equal(sme.outer_product(a, b, svl), np.outer(a, b))
    with pytest.raises(wb.LaunchError, match=f"holds {side} floats"):
        sme.outer_product(np.ones(side + 1, np.float32), b, svl)
    for m, n, _ in ragged(svl, 0):
        x = rng.integers(-(2**31), 2**31, (m, n), np.int32)
        assert np.array_equal(sme.transpose(x, svl), x.T)


def test_the_best_kernel_issues_the_minimum_with_a_quarter_of_a_load_each():
    a, b, exact = integers(256, 256, 256)
    plan = sme.plan_gemm(a, b, svl=512)
    counts = plan.count()
    assert np.array_equal(plan.c, exact)
    assert counts.tiles == {f"za{tile}.s": 65_536 // 4 for tile in range(4)}
    assert counts.loads_per_multiply == 0.25 and counts.totals["mode_switches"] == 2
    assert sum(counts.executed[i.number] for i in counts.main_loop() if i.is_outer_product) == 65_536


@pytest.mark.parametrize(
    ("dtype", "kernel", "published"),
    [(np.float32, "one-tile", 500), (np.float32, "sme2", 2000), (np.float16, None, 2000), (np.int8, None, 4000)],
)
def test_the_model_gives_the_published_peaks(dtype, kernel, published):
    plan = sme.plan_gemm(*integers(32, 32, 32, dtype)[:2], svl=512, kernel=kernel)
    assert sme.modelled_m4_rate(plan.count(), plan.flops) == pytest.approx(published * 1e9, rel=0.01)


def test_the_model_is_for_an_m4s_length_only():
    with pytest.raises(ValueError, match="SVL 512"):
        sme.modelled_m4_rate(sme.plan_gemm(*integers(1, 1, 1)[:2], svl=256).count(), 2)


def test_a_run_says_where_and_has_no_speed():
    a, b, exact = integers(4, 4, 4)
    with wb.watch() as runs:
        kernels.sme_gemm(a, b, 256, cpu="sme")
    assert runs[0].simulated and "QEMU" in runs[0].where and "SVL 256" in runs[0].where
    with pytest.raises(profiling.SimulatedTime, match="QEMU"):
        profiling.measure(lambda: kernels.sme_gemm(a, b, cpu="sme"), expect=exact, flops=128)


@pytest.mark.parametrize("system", ["linux", "macos"])
def test_only_the_sve_kernel_has_sve_outside_streaming_mode(system):
    library = sme.library()
    listing = library.listing(system)
    outside = {i.function for name in library.names for i in arm.sve_outside_streaming(listing, name)}
    assert outside == {"gemm_sve"}
    assert sum(i.unit == "SVE" for i in listing.instructions if i.function == "gemm_sme2") > 10


def test_the_macos_library_and_programs_are_built():
    arm64 = (0xFEEDFACF, 0x0100000C, 0)
    for kind, file_type in {"library": 6, "none": 2, "count": 2, "step": 2}.items():
        binary = sme.library().binary("macos", kind)
        assert struct.unpack_from("<4I", binary) == (*arm64, file_type)
        assert b"/usr/lib/libSystem.B.dylib" in binary and b"_wb_call_gemm\0" in binary


def test_the_linux_library_needs_only_getauxval(tmp_path):
    (tmp_path / "sme.so").write_bytes(sme.library().binary("linux", "library"))
    table = subprocess.run(["readelf", "-W", "--dyn-syms", tmp_path / "sme.so"], capture_output=True, text=True).stdout
    rows = [row for row in map(str.split, table.splitlines()) if len(row) >= 8]
    assert [row[-1] for row in rows if "UND" in row] == ["getauxval"]
    assert {f"wb_call_{name}" for name in sme.library().names} <= {row[-1] for row in rows}
