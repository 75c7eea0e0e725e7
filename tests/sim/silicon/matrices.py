"""Kernels that run one tensor-core instruction on random registers and shared memory.

They assume nothing about fragments or descriptors: the inputs are plain words, and the output is the raw registers.
"""

from itertools import product

import numpy as np

from tests.sim.silicon.case import FLOATS, Case, entry, floats, seeded, words

BITS = {
    "f64": 64,
    "f32": 32,
    "s32": 32,
    "tf32": 32,
    "f16": 16,
    "bf16": 16,
    "s4": 4,
    "u4": 4,
    "b1": 1,
}  # the rest have 8
TILE_WORDS = 8192
# How the values are drawn: the share of special ones, and where the exponents of A, B and C lie.
DATA = {
    "plain": (0.0, 0, 0, 0),
    "special": (0.03, 0, 0, 0),
    "tiny": (0.0, -1.0, 0, -1.0),
    "underflow": (0.0, -0.55, -0.55, -1.05),
    "overflow": (0.0, 0.48, 0.48, 0.98),
}


def _words(rng, kind, count, special=0.0, center=0.0):
    """`count` 32-bit words of elements. `center` is the typical exponent, as a share of the largest."""
    if kind not in FLOATS:
        return words(rng, count).astype(np.uint32)
    elements, largest = count * 32 // BITS.get(kind, 8), (1 << FLOATS[kind][0] - 1) - 1
    values = floats(rng, kind, (elements,), special, 3, round(center * largest))
    return (
        np.where(values == values | 0x7F, values ^ 1, values).view(np.uint32)
        if kind == "e4m3" and not special
        else values.view(np.uint32)
    )


def _metadata(rng, kind, count):
    codes = rng.choice([0x4, 0xE] if kind == "tf32" else [0x4, 0x8, 0x9, 0xC, 0xD, 0xE], (count, 8))
    return (codes << 4 * np.arange(8)).sum(axis=1).astype(np.uint32)


def _list(name, count):
    return "{" + ", ".join(f"%{name}{i}" for i in range(count)) + "}"


def _loads(counts, size):
    """Each thread loads its own run of words into the named registers."""
    names = [f"%{name}{i}" for name, count in counts.items() for i in range(count)]
    lines = [f".reg .b{8 * size} %{name}<{count + 1}>;" for name, count in counts.items()]
    lines.append(f".reg .b64 %mine; mad.wide.u32 %mine, %t, {size * len(names)}, %in;")
    return lines + [f"ld.global.b{8 * size} {name}, [%mine+{size * i}];" for i, name in enumerate(names)]


def _stores(count, size):
    return [f"mad.wide.u32 %out, %t, {size * count}, %out;"] + [
        f"st.global.b{8 * size} [%out+{size * i}], %c{i};" for i in range(count)
    ]


def _registers(rng, counts, types, data, threads, per_register=1):
    special, *centers = DATA[data]
    columns = [
        _words(rng, kind, threads * counts[name] * per_register, special, center).reshape(threads, -1)
        for name, kind, center in zip("abc", types, centers, strict=True)
        if counts.get(name)
    ]
    return np.hstack([*columns, *([_metadata(rng, types[0], threads)[:, None]] if counts.get("e") else [])])


def mma(m, k, d, a, b, data, selector=None, flag="", logic=""):
    size, sparse = 8 if a == "f64" else 4, selector is not None
    counts = {
        "a": m * k * BITS.get(a, 8) // (256 * size) // (1 + sparse),
        "b": 8 * k * BITS.get(b, 8) // (256 * size),
        "c": m * 8 * BITS[d] // (256 * size),
        "e": int(sparse),
    }
    opcode = f"mma{'.sp' * sparse}.sync.aligned.m{m}n8k{k}.row.col{flag}.{d}.{a}.{b}.{d}{logic}"
    operands = [_list(name, counts[name]) for name in "cabc"] + [f"%e0, {selector}"] * sparse
    body = [*_loads(counts, size), f"{opcode} {', '.join(operands)};", *_stores(counts["c"], size)]
    name = f"{opcode}-{data}" + f"-{selector}" * sparse

    def arguments(place):
        registers = _registers(seeded(name), counts, (a, b, d), data, 64, size // 4)
        return place(np.zeros((64, counts["c"]), f"u{size}")), place(registers)

    return Case(name, entry("\n".join(body)), arguments, 64)


def wgmma(d, a, b, data="plain", n=8, mode=1, major=(0, 0), in_registers=False, signs=(1, 1), keep=1, selector=None):
    sparse, bits = selector is not None, BITS.get(a, 8)
    counts = {"a": 4 * in_registers, "c": n * BITS[d] // 64, "e": int(sparse)}
    opcode = f"wgmma.mma_async{'.sp' * sparse}.sync.aligned.m64n{n}k{256 // bits * (1 + sparse)}.{d}.{a}.{b}"
    opcode += ".and.popc" * (a == "b1")
    operands = [_list("c", counts["c"]), _list("a", 4) if in_registers else "%left", "%right"]
    operands += [f"%e0, {selector}"] * sparse + ["%keep"] + [*map(str, signs)] * (d != "s32")
    operands += [*map(str, major[in_registers:])] * (bits == 16)
    # Offsets that no real tile would have, so that mixing up the two fields shows.
    # A swizzled K-major operand starts one step of K into its rows.
    fields = mode << 62 | (1024 if mode else 272) >> 4 << 32 | (2048 if mode else 2304) >> 4 << 16
    starts = [16384 * i + 32 * (mode in (1, 2) and not transposed and not sparse) for i, transposed in enumerate(major)]
    body = [
        *_loads(counts, 4),
        f""".reg .b32 %base, %i, %word; .reg .b64 %from, %left, %right; .reg .pred %more, %keep;
        mov.u32 %base, tile; mov.u32 %i, %t; ld.param.b64 %from, [tile_]; cvta.to.global.u64 %from, %from;
        COPY: mad.wide.u32 %mine, %i, 4, %from; ld.global.b32 %word, [%mine];
        {{ .reg .b32 to; mad.lo.u32 to, %i, 4, %base; st.shared.b32 [to], %word; }}
        add.u32 %i, %i, 128; setp.lt.u32 %more, %i, {TILE_WORDS}; @%more bra COPY;
        fence.proxy.async; bar.sync 0;
        cvt.u64.u32 %from, %base; shr.u64 %from, %from, 4;
        add.u64 %left, %from, {fields + (starts[0] >> 4)}; add.u64 %right, %from, {fields + (starts[1] >> 4)};
        setp.ne.u32 %keep, {keep}, 0;
        wgmma.fence.sync.aligned; {opcode} {", ".join(operands)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;""",
        *_stores(counts["c"], 4),
    ]
    name = f"{opcode}-{data}-mode{mode}-major{major[0]}{major[1]}"
    name += f"-{'RS' if in_registers else 'SS'}{signs[0]:+}{signs[1]:+}-{keep}-{selector}"

    def arguments(place):
        rng, (special, *centers) = seeded(name), DATA[data]
        tile = [
            _words(rng, kind, TILE_WORDS // 2, special, center) for kind, center in zip((a, b), centers, strict=False)
        ]
        registers = _registers(rng, counts, (a, b, d), data, 128)
        return place(np.zeros((128, counts["c"]), np.uint32)), place(registers), place(np.concatenate(tile))

    parameters = ".param .b64 out_, .param .b64 in_, .param .b64 tile_"
    source = entry("\n".join(body), parameters, ".extern .shared .align 1024 .b8 tile[];")
    return Case(name, source, arguments, 128, options={"shared_mem": 4 * TILE_WORDS})


def matrix_move(name, count, trans):
    """Rows at scattered addresses. The output is the registers after a load, or shared memory after a store."""
    opcode = f"{name}.sync.aligned.m8n8.x{count}{trans}.shared.b16"
    operands = [_list("c", count), "[%row]"][:: 1 if name == "ldmatrix" else -1]
    body = [
        *_loads({"c": 4}, 4),
        f""".shared .align 16 .b8 rows[512]; .reg .b32 %row, %own, %base; mov.u32 %base, rows;
        mad.lo.u32 %own, %t, 16, %base; mad.lo.u32 %row, %t, 80, 48; and.b32 %row, %row, 511; add.u32 %row, %row, %base;
        st.shared.v4.b32 [%own], {{%c3, %c1, %c0, %c2}}; bar.sync 0; {opcode} {", ".join(operands)}; bar.sync 0;""",
        f"ld.shared.v4.b32 {_list('c', 4)}, [%own];" * (name == "stmatrix"),
        *_stores(4, 4),
    ]
    return Case(
        opcode,
        entry("\n".join(body)),
        lambda place: (place(np.zeros((32, 4), np.uint32)), place(words(seeded(opcode), 64))),
    )


def wmma(shape, a, d, orders, logic=""):
    """Loads A, B and C, and multiplies. The output is the stored result, and then every register as it was loaded."""
    (m, n, k), size, (a_order, b_order) = shape, 8 if a == "f64" else 4, orders.split(".")
    counts = {x: 8 if a == "f16" else side * k * BITS.get(a, 8) // (256 * size) for x, side in (("a", m), ("b", n))}
    counts["c"] = m * n * BITS[d] // (256 * size)
    form, types = f"m{m}n{n}k{k}", f"{d}.{d}" if a == "f16" else f"{d}.{a}.{a}.{d}"
    name, registers = f"wmma.mma{logic}.sync.aligned.{orders}.{form}.{types}", {x: _list(x, counts[x]) for x in "abc"}
    body = [f".reg .b{8 * size} %{x}<8>;" for x in "abc"] + [".reg .b64 %mine; mad.wide.u32 %mine, %t, 96, %out;"]
    for i, (x, order, kind) in enumerate((("a", a_order, a), ("b", b_order, a), ("c", a_order, d))):
        source = f"[%in+{8192 * i}], {48 * max(8 // BITS.get(kind, 8), 1)}"
        body.append(f"wmma.load.{x}.sync.aligned.{order}.{form}.global.{kind} {registers[x]}, {source};")
        body += [f"st.global.b{8 * size} [%mine+{1024 + 32 * i + size * r}], %{x}{r};" for r in range(counts[x])]
    body.append(f"{name} {', '.join(registers[x] for x in 'cabc')};")
    body.append(f"wmma.store.d.sync.aligned.{b_order}.{form}.global.{d} [%out], {registers['c']};")

    def arguments(place):
        rng = seeded(name)
        return place(np.zeros(1024, np.uint32)), place(np.concatenate([_words(rng, x, 2048) for x in (a, a, d)]))

    return Case(name, entry("\n".join(body)), arguments)


def cases():
    for logic in (".and.popc", ".xor.popc"):
        yield from (mma(m, k, "s32", "b1", "b1", "plain", logic=logic) for m, k in ((8, 128), (16, 128), (16, 256)))
        yield wmma((8, 8, 128), "b1", "s32", "row.col", logic)
    yield from (wmma((8, 8, 32), a, "s32", "row.col") for a in ("s4", "u4"))
    dense = [(k, d, a, a) for k in (8, 16) for d, a in (("f32", "f16"), ("f16", "f16"), ("f32", "bf16"))]
    dense += [(k, "f32", "tf32", "tf32") for k in (4, 8)]
    eights = [(32, "f32", a, b) for a, b in product(("e4m3", "e5m2"), repeat=2)]
    for (k, *types), data in product(dense + eights, DATA):
        yield mma(16, k, *types, data)
        yield mma(16, 2 * k, *types, data, selector=int(data == "special" and k < 32))
    yield from (mma(16, 16, "f32", "f16", "f16", "plain", selector) for selector in (2, 3))
    for (m, k), data in product(((8, 4), (16, 4), (16, 8), (16, 16)), ("plain", "special")):
        yield mma(m, k, "f64", "f64", "f64", data)
    for a, b, flag in (("s", "s", ""), ("u", "s", ".satfinite"), ("u", "u", ".satfinite")):
        for bits in (8, 4):
            types, k = ("s32", f"{a}{bits}", f"{b}{bits}", "plain"), 128 // bits
            yield from (mma(m, depth, *types, flag=flag) for m, depth in ((8, k), (16, k), (16, 2 * k)))
            yield from (mma(16, depth, *types, 0, flag) for depth in (2 * k, 4 * k))

    types = [("f32", "f16", "f16"), ("f16", "f16", "f16"), ("f32", "bf16", "bf16"), ("f32", "tf32", "tf32")]
    types += [("f32", "e4m3", "e4m3"), ("f32", "e5m2", "e4m3"), ("f32", "e5m2", "e5m2"), ("f16", "e4m3", "e5m2")]
    for kinds in [*types, ("s32", "s8", "s8"), ("s32", "u8", "s8")]:
        for data in DATA if kinds[0] != "s32" else ["plain"]:
            yield wgmma(*kinds, data)
        yield wgmma(*kinds, n=16, mode=0, in_registers=True, signs=(-1, 1))
        yield wgmma(*kinds, "special", mode=2, signs=(1, -1), keep=0)
        yield wgmma(*kinds, selector=0)
        yield wgmma(*kinds, mode=0, in_registers=True, selector=int(kinds[1] in BITS))
    for mode, major in product(range(4), product((0, 1), repeat=2)):
        yield wgmma("f32", "bf16", "bf16", n=72 if major == (0, 1) else 16, mode=mode, major=major)
    yield from (wgmma("f32", "f16", "f16", n=16, mode=mode, major=(1, 1), selector=1) for mode in range(4))
    yield wgmma("f32", "f16", "f16", n=24, major=(0, 1), in_registers=True)
    yield from (matrix_move(*form) for form in product(("ldmatrix", "stmatrix"), (1, 2, 4), ("", ".trans")))
    for shape, orders in product(((16, 16, 16), (32, 8, 16), (8, 32, 16)), ("row.col", "col.row")):
        yield from (
            wmma(shape, a, d, orders) for a, d in (("f16", "f32"), ("f16", "f16"), ("bf16", "f32"), ("s8", "s32"))
        )
    for orders in ("row.col", "col.row"):
        yield from (wmma((16, 16, 8), "tf32", "f32", orders), wmma((8, 8, 4), "f64", "f64", orders))
