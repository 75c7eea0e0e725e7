"""Every way into and out of ZA, with a constant slice. Clang 22 loses the index of small ones, so each is in a function
of its own, where no other instruction has put a zero in a register."""

import itertools
import re

import numpy as np
import pytest

import workbench as wb
from workbench.runtime import arm

SIDE = 32  # Bytes, at SVL 256.
HARNESS = """
__attribute__((noinline)) static void case_{n}(const uint8_t* x, uint8_t* y) __arm_streaming __arm_inout("za") {{
  svbool_t all = svptrue_b8();
  svcount_t every = svptrue_c8();
  {body};
}}"""
RUN = """
__arm_locally_streaming __arm_new("za") void run(const uint8_t* start, const uint8_t* x, uint8_t* y, uint8_t* za) {{
  static __typeof__(case_0)* const cases[] = {{{names}}};
  for (int n = 0; n < sizeof cases / sizeof *cases; n++) {{
    for (int row = 0; row < 32; row++) svldr_za(row, start + 32 * row);
    cases[n](x, y + 128 * n);
    for (int row = 0; row < 32; row++) svstr_za(row, za + 32 * (32 * n + row));
  }}
}}"""


def hold_to_numpy(cases, options=()):
    """Each case is C, the bytes of ZA that it moves, and whether it "reads" them, or else what it makes of them."""
    source = "".join(HARNESS.format(n=n, body=body) for n, (body, *_) in enumerate(cases))
    source += RUN.format(names=", ".join(f"case_{n}" for n in range(len(cases))))
    library = arm.Library(f"#include <arm_sme.h>{source}", options)
    start, x = (np.random.default_rng(size).integers(1, 256, size, np.uint8) for size in (SIDE**2, 128))
    y, za = np.zeros((len(cases), 128), np.uint8), np.zeros((len(cases), SIDE**2), np.uint8)
    library["run"](start, x, y, za, svl=8 * SIDE)
    for (body, places, effect), got_y, got_za in zip(cases, y, za, strict=True):
        right_y, right_za, places = np.zeros(128, np.uint8), start.copy(), places.ravel()
        if effect == "reads":
            right_y[: places.size] = start[places]
        else:
            right_za[places] = effect(start[places], x[: places.size])
        assert np.array_equal(got_y, right_y) and np.array_equal(got_za, right_za), body
    return library


def tile_slices(bits, way, first, count=1):
    size = bits // 8
    tile = np.arange(SIDE**2).reshape(SIDE, -1, size)[size - 1 :: size]
    return (tile if way == "hor" else tile.swapaxes(0, 1))[(first + np.arange(count)) % len(tile)]


def copied(old, new):
    return new


@pytest.mark.parametrize("options", [[], ["-O0"]], ids=["O2", "O0"])
def test_slices_of_tiles(options):
    cases = []
    for bits, way in itertools.product((8, 16, 32, 64, 128), ("hor", "ver")):
        u, name, tile = min(bits, 64), f"{way}_za{bits}", bits // 8 - 1
        x, y = f"(const uint{u}_t*)x", f"(uint{u}_t*)y"
        for s in (0, 1, 2, 3, 7, 15, 17):
            one, after = tile_slices(bits, way, s), tile_slices(bits, way, s + 1)
            cases += [
                (f"svst1_{name}({tile}, {s}, all, y)", one, "reads"),
                (f"svld1_{name}({tile}, {s}, all, x)", one, copied),
                (f"svst1_{way}_vnum_za{bits}({tile}, {s}, all, y - 32, 1)", after, "reads"),
                (f"svld1_{way}_vnum_za{bits}({tile}, {s}, all, x - 32, 1)", after, copied),
                (f"svst1(all, {y}, svread_{name}_u{u}_m(svdup_u{u}(0), all, {tile}, {s}))", one, "reads"),
                (f"svwrite_{name}_u{u}_m({tile}, {s}, all, svld1(all, {x}))", one, copied),
            ]
        for count, s in itertools.product((2, 4) * (bits < 128), (0, 1, 2, 3)):
            several = tile_slices(bits, way, s * count, count)
            cases += [
                (f"svst1(every, {y}, svread_{name}_u{u}_vg{count}({tile}, {s * count}))", several, "reads"),
                (f"svwrite_{name}_u{u}_vg{count}({tile}, {s * count}, svld1_x{count}(every, {x}))", several, copied),
            ]
    hold_to_numpy(cases, options)


def test_rows_and_groups_of_rows():
    rows, cases, x = np.arange(SIDE**2).reshape(SIDE, SIDE), [], "(const uint32_t*)x"

    def summed(old, new):
        return (old.view("u4") + new.view("u4")).view("u1")

    for s in (0, 1, 2, 3, 7, 9):
        cases += [
            (f"svstr_za({s}, y)", rows[s], "reads"),
            (f"svldr_za({s}, x)", rows[s], copied),
            (f"svstr_vnum_za({s}, y - 64, 2)", rows[s + 2], "reads"),
            (f"svldr_vnum_za({s}, x - 64, 2)", rows[s + 2], copied),
        ]
        for count in (2, 4):
            group, loaded = rows[s % (SIDE // count) :: SIDE // count], f"svld1_x{count}(every, {x})"
            cases += [
                (f"svst1(every, (uint32_t*)y, svread_za32_u32_vg1x{count}({s}))", group, "reads"),
                (f"svwrite_za32_u32_vg1x{count}({s}, {loaded})", group, copied),
                (f"svadd_za32_u32_vg1x{count}({s}, {loaded})", group, summed),
            ]
    cases += [(f"svst1_hor_za32(3, 1, svpsel_lane_b32(all, all, {s}), y)", rows[7], "reads") for s in (1, 3)]
    library = hold_to_numpy(cases)
    assert library.binary("macos") and library.binary("linux", "count")


@pytest.mark.parametrize("attribute", ["noinline", 'target("sme2")', 'target("arch=armv9-a+sme2")'])
def test_the_spare_index_disturbs_no_value_that_is_in_use(attribute):
    names = [f"v{i}" for i in range(24)]
    held = ", ".join(f'"+r"({name})' for name in names[:12]), ", ".join(f'"+r"({name})' for name in names[12:])
    pin = "".join(f'__asm__ volatile("" : {operands});' for operands in held)
    source = f"""#include <arm_sme.h>
    __attribute__(({attribute})) long f(const long* x, float* y) __arm_streaming __arm_inout("za") {{
      long {", ".join(f"{name} = x[{i}]" for i, name in enumerate(names))};
      {pin} svst1_hor_za32(0, 1, svptrue_b8(), y); svst2(svptrue_b8(), y, svread_za32_f32_vg1x2(3)); {pin}
      return {" + ".join(names)};
    }}"""
    f = arm.Library(source)["f"]
    assert f(1 << np.arange(24), np.zeros(32, "f4"), svl=512).value == 2**24 - 1
    assert not re.search(r"\[#", f.assembly)


@pytest.mark.parametrize("way", ["hor", "ver"])
def test_a_load_zeroes_its_inactive_lanes(way):
    cases = []
    for bits in (8, 16, 32, 64, 128):
        for active in sorted({0, 1, SIDE * 8 // bits // 2, SIDE * 8 // bits - 1}):
            size = active * bits // 8
            body = f"svld1_{way}_za{bits}({bits // 8 - 1}, 1, svwhilelt_b8(0, {size}), x)"
            cases.append((body, tile_slices(bits, way, 1), lambda _, new, size=size: new * (np.arange(SIDE) < size)))
    hold_to_numpy(cases)


def test_a_vertical_load_counts_once_and_is_blamed_for_its_fault():
    source = """#include <arm_sme.h>
    void f(const float* x) __arm_streaming __arm_inout("za") { svld1_ver_za32(0, 1, svptrue_b8(), x); }"""
    f = arm.Library(source)["f"]
    counts = f.count(np.zeros(4, "f4"), svl=128)
    assert [counts.executed[i.number] for i in counts.listing.instructions if i.opcode == "ld1w"] == [1]
    with pytest.raises(wb.KernelFault, match=r"line 2: `ld1w \{za0v.s\[w\d+, 1\]\}.*` reached element 3"):
        f(np.zeros(3, "f4"), svl=128)
