"""Kernels that apply single instructions, in all their forms, to awkward values."""

from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from tests.sim.silicon.case import FLOATS, Case, entry, floats, seeded, words

THREADS = 256
PER_KERNEL = 10
MODES = ("rn", "rz", "rm", "rp")
WIDE = ("s16", "u16", "s32", "u32", "s64", "u64")
INTEGERS = ("s8", "u8", *WIDE)
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")
FLOAT_RELATIONS = (*RELATIONS, "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan")


@dataclass(frozen=True)
class Row:
    """Some PTX that computes d from a, b, c and e. A source of kind "count" is a small integer."""

    text: str
    result: str
    sources: tuple

    @property
    def approximate(self):
        return ".approx" in self.text or ".full" in self.text


def op(opcode, result, *sources):
    return Row(f"{opcode} {', '.join('dabce'[: len(sources) + 1])};", result, sources)


def integer_rows():
    for t in WIDE:
        for name in ("add", "sub", "mul.lo", "mul.hi", "min", "max"):
            yield op(f"{name}.{t}", t, t, t)
        for name in ("div", "rem"):
            yield Row(f"setp.eq.{t} p, b, 0; selp.{t} b, 3, b, p; {name}.{t} d, a, b;", t, (t, t))
        for name in ("mad.lo", "mad.hi", "sad"):
            yield op(f"{name}.{t}", t, t, t, t)
        if t[1:] != "64":
            wide = f"{t[0]}{2 * int(t[1:])}"
            yield from (op(f"mul.wide.{t}", wide, t, t), op(f"mad.wide.{t}", wide, t, t, wide))
        if t[0] == "s":
            yield from (op(f"abs.{t}", t, t), op(f"neg.{t}", t, t))
        yield op(f"shr.{t}", t, t, "count")
        yield from (op(f"setp.{relation}.{t}", "pred", t, t) for relation in RELATIONS)
    yield from (
        op(name, "s32", "s32", "s32") for name in ("add.sat.s32", "sub.sat.s32", "min.relu.s32", "max.relu.s32")
    )
    yield op("mad.hi.sat.s32", *["s32"] * 4)
    for name, t in product(("add", "min", "max"), ("s16x2", "u16x2")):
        yield op(f"{name}.{t}", "b32", "b32", "b32")
    for t, half in product(("s32", "u32"), ("lo", "hi")):
        yield from (op(f"mul24.{half}.{t}", t, t, t), op(f"mad24.{half}.{t}", t, t, t, t))
    for name, a, b in product(("dp4a", "dp2a.lo", "dp2a.hi"), ("s32", "u32"), ("s32", "u32")):
        yield op(f"{name}.{a}.{b}", *["b32"] * 4)
    for t in ("u32", "s32", "u64"):
        for name in ("add", "sub"):
            yield Row(f"{name}.cc.{t} d, a, b; {name}c.cc.{t} d, c, e; {name}c.{t} d, d, a;", t, (t,) * 4)
        yield Row(f"mad.lo.cc.{t} d, a, b, c; madc.hi.cc.{t} d, a, b, e; addc.{t} d, d, c;", t, (t,) * 4)
    yield Row("sub.cc.u32 d, a, b; addc.u32 d, c, 0;", "u32", ("u32",) * 3)
    yield Row("add.cc.u32 d, a, b; subc.u32 d, c, 0;", "u32", ("u32",) * 3)


def bit_rows():
    for t in ("pred", "b16", "b32", "b64"):
        yield from (op(f"{name}.{t}", t, t, t) for name in ("and", "or", "xor"))
        yield op(f"not.{t}", t, t)
        if t != "pred":
            yield from (op(f"shl.{t}", t, t, "count"), op(f"cnot.{t}", t, t), op(f"selp.{t}", t, t, t, "pred"))
    for t in ("b32", "b64"):
        yield from (op(f"popc.{t}", "u32", t), op(f"clz.{t}", "u32", t), op(f"brev.{t}", t, t))
        yield op(f"bfi.{t}", t, t, t, "count", "count")
    for t in WIDE[2:]:
        yield from (
            op(f"bfind.{t}", "u32", t),
            op(f"bfind.shiftamt.{t}", "u32", t),
            op(f"bfe.{t}", t, t, "count", "count"),
        )
    for mode in ("wrap", "clamp"):
        yield from (op(f"shf.{way}.{mode}.b32", "b32", "b32", "b32", "count") for way in "lr")
        yield from (op(f"szext.{mode}.{t}", t, t, "count") for t in ("s32", "u32"))
        yield op(f"bmsk.{mode}.b32", "b32", "count", "count")
    yield from (op(f"prmt.b32{mode}", *["b32"] * 4) for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"))
    yield from (Row(f"lop3.b32 d, a, b, c, {table};", "b32", ("b32",) * 3) for table in (0x1A, 0x96, 0xE8, 0x01))
    yield Row("and.b32 b, b, 31; and.b32 c, c, 15; sub.s32 c, c, 7; fns.b32 d, a, b, c;", "b32", ("b32",) * 3)
    yield Row("{ .reg .b16 x, y; mov.b32 {x, y}, a; mov.b64 d, {y, x, b, y}; }", "b64", ("b32", "b16"))
    yield from (op(f"slct{t}", "b32", "b32", "b32", t[-3:]) for t in (".b32.s32", ".b32.f32", ".ftz.b32.f32"))


def float_rows():
    flags = {"f64": [""], "f32": ["", ".ftz", ".sat"], "f16": ["", ".ftz", ".sat"], "bf16": [""]}
    for t in ("f32", "f64", *HALVES):
        scalar = t.removesuffix("x2")
        modes, flushes = MODES if t in ("f32", "f64") else ("rn",), flags[scalar][:2]
        for name, mode, flag in product(("add", "sub", "mul", "fma"), modes, flags[scalar]):
            yield op(f"{name}.{mode}{flag}.{t}", *[t] * (4 if name == "fma" else 3))
        for name, flag in product(("abs", "neg"), flushes):
            yield op(f"{name}{flag}.{t}", t, t)
        for name, flag in product(("min", "max"), flushes + [".NaN", ".xorsign.abs"] * (t != "f64")):
            yield op(f"{name}{flag}.{t}", t, t, t)
        if t in HALVES:
            yield op(f"fma.rn.relu.{t}", t, t, t, t)
            yield op(f"ex2.approx{'.ftz' * (scalar == 'bf16')}.{t}", t, t)
            yield from (op(f"tanh.approx.{t}", t, t), op(f"set.gtu.u32.{t}", "u32", t, t))
        else:
            for name, mode, flag in product(("div", "rcp", "sqrt"), modes, flushes):
                yield op(f"{name}.{mode}{flag}.{t}", *[t] * (3 if name == "div" else 2))
            for test in ("finite", "infinite", "number", "notanumber", "normal", "subnormal"):
                yield op(f"testp.{test}.{t}", "pred", t)
            yield from (
                op(f"copysign.{t}", t, t, t),
                op(f"set.le.f32.{t}", "f32", t, t),
                op(f"set.ne.s32.{t}", "s32", t, t),
            )
        if t == scalar:
            yield from (op(f"setp.{relation}.{t}", "pred", t, t) for relation in FLOAT_RELATIONS)
        else:
            yield Row(f"setp.lt.{t} d|p, a, b; xor.pred d, d, p;", "pred", (t, t))
            yield op(f"set.eq.{t}.{t}", t, t, t)
    yield op("setp.eq.ftz.f32", "pred", "f32", "f32")
    yield from (op(f"setp.lt.{logic}.f32", "pred", "f32", "f32", "pred") for logic in ("and", "or", "xor"))
    yield Row("setp.ge.or.s32 p|d, a, b, !c;", "pred", ("s32", "s32", "pred"))
    for flag in ("", ".ftz"):
        yield from (op(f"{name}.approx{flag}.f32", "f32", "f32") for name in ("rcp", "sqrt", "rsqrt", "ex2", "lg2"))
        yield from (op(f"{name}.approx{flag}.f32", "f32", "angle") for name in ("sin", "cos"))
        yield from (op(f"div.{form}{flag}.f32", "f32", "f32", "f32") for form in ("approx", "full"))
    yield op("tanh.approx.f32", "f32", "f32")
    yield from (op(f"{name}.f64", "f64", "f64") for name in ("rcp.approx.ftz", "rsqrt.approx.ftz", "rsqrt.approx"))


def conversion_rows():
    real = ("f16", "bf16", "f32", "f64")
    for to, of in product(INTEGERS, INTEGERS):
        yield op(f"cvt.{to}.{of}", to, of)
        wider = int(to[1:]) > int(of[1:]) and (to[0] == "s" or of[0] == "u")
        if to != of and not wider:
            yield op(f"cvt.sat.{to}.{of}", to, of)
    for number, integer, mode in product(real, INTEGERS, MODES):
        if (mode in ("rn", "rz") or integer in ("s32", "u64")) and not (number == "bf16" and integer[1:] == "8"):
            yield op(f"cvt.{mode}.{number}.{integer}", number, integer)
            yield op(f"cvt.{mode}i.{integer}.{number}", integer, number)
    for to, of in product(real, real):
        if to == of:
            yield from (op(f"cvt.{mode}i.{to}.{of}", to, of) for mode in MODES)
        elif int(to[-2:]) > int(of[-2:]):
            yield op(f"cvt.{to}.{of}", to, of)
        else:
            yield from (op(f"cvt.{mode}.{to}.{of}", to, of) for mode in MODES)
    for form in ("ftz.f32.f32", "sat.f32.f32", "rpi.ftz.s32.f32", "rn.ftz.f32.f64", "ftz.f64.f32", "rn.sat.f16.f32"):
        yield op(f"cvt.{form}", *form.split(".")[-2:])
    for to, mode, flag in product(HALVES, ("rn", "rz"), ("", ".relu", ".satfinite")):
        if flag or to.endswith("x2"):
            yield op(f"cvt.{mode}{flag}.{to}.f32", to, *["f32"] * (1 + to.endswith("x2")))
    yield from (op(f"cvt.{form}.tf32.f32", "b32", "f32") for form in ("rna", "rna.satfinite", "rn", "rz", "rn.relu"))
    for narrow, flag in product(("e4m3x2", "e5m2x2"), ("", ".relu")):
        yield op(f"cvt.rn.satfinite{flag}.{narrow}.f32", "b16", "f32", "f32")
        yield op(f"cvt.rn.satfinite{flag}.{narrow}.f16x2", "b16", "f16x2")
        yield op(f"cvt.rn{flag}.f16x2.{narrow}", "f16x2", narrow)
    yield from (op(f"cvt.pack.sat.{t}.s32", "b32", "s32", "s32") for t in ("s16", "u16"))
    yield from (
        op(f"cvt.pack.sat.{t}.s32.b32", "b32", "s32", "s32", "b32") for t in ("s8", "u8", "s4", "u4", "s2", "u2")
    )


def warp_rows():
    half = "{ .reg .b32 mask; and.b32 mask, %t, 16; shl.b32 mask, 0xffff, mask; TEXT }"
    for mode in ("up", "down", "bfly", "idx"):
        yield Row(f"shfl.sync.{mode}.b32 d, a, b, c, -1;", "b32", ("b32", "count", "b32"))
        yield Row(f"shfl.sync.{mode}.b32 a|d, a, b, c, -1;", "pred", ("b32", "count", "b32"))
        text = f"shfl.sync.{mode}.b32 d, a, 3, {0x1000 if mode == 'up' else 0x101F}, mask;"
        yield Row(half.replace("TEXT", text), "b32", ("b32",))
    for mode in ("all", "any", "uni"):
        yield Row(half.replace("TEXT", f"setp.gt.u32 p, a, 1; vote.sync.{mode}.pred d, p, mask;"), "pred", ("count",))
    yield Row(half.replace("TEXT", "vote.sync.ballot.b32 d, !a, mask;"), "b32", ("pred",))
    yield from (Row(f"match.any.sync.{t} d, a, -1;", "b32", (t,)) for t in ("b32", "b64"))
    yield Row(half.replace("TEXT", "min.u32 a, a, 2; match.all.sync.b32 d|p, a, mask;"), "b32", ("count",))
    for form in ("add.s32", "min.s32", "max.s32", "min.u32", "max.u32", "and.b32", "or.b32", "xor.b32"):
        yield Row(half.replace("TEXT", f"redux.sync.{form} d, a, mask;"), "b32", ("b32",))
    yield Row("elect.sync d|p, -1; @p add.u32 d, d, a;", "b32", ("b32",))
    yield op("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "b32")
    yield from (Row(f"mov.u32 d, %lanemask_{relation};", "b32", ()) for relation in ("eq", "lt", "le", "gt", "ge"))
    yield Row("bar.red.popc.u32 d, 1, a;", "u32", ("pred",))
    yield Row("bar.red.and.pred d, 1, a; bar.red.or.pred p, 2, a; xor.pred d, d, p;", "pred", ("pred",))


def atomic_rows():
    forms = [f"{name}.{t}" for name in ("min", "max") for t in WIDE[2:]] + ["add.u32", "add.u64", "inc.u32", "dec.u32"]
    forms += [f"{name}.{t}" for name in ("and", "or", "xor", "exch", "cas") for t in ("b32", "b64")]
    forms += ["cas.b16", "add.f32", "add.f64", *(f"add.noftz.{t}" for t in HALVES)]
    for form, (space, pointer) in product(forms, (("global", "%own"), ("shared", "%cell"))):
        t = form.rpartition(".")[2]
        bits, operands = _register(t), "b, c" if "cas" in form else "b"
        text = f"st.{space}.{bits} [{pointer}], a; atom.{space}.{form} a, [{pointer}], {operands}; "
        yield Row(f"{text}ld.{space}.{bits} d, [{pointer}];", t, (t,) * (3 if "cas" in form else 2))
    for t in ("s8", "u8", "s16", "u16", "s32", "u32"):
        yield Row(f"st.shared.b64 [%cell], a; ld.shared.{t} d, [%cell+4];", "b64", ("b64",))


def video_rows():
    """Forms drawn at random, since there are millions."""
    rng, parts = seeded("video"), ("", "", "", ".b0", ".b1", ".b2", ".b3", ".h0", ".h1")

    def pick(*choices):
        return choices[rng.randint(len(choices))]

    def opcode(name, lanes=""):
        types = [pick(".u32", ".s32") for _ in range(2 if name == "vset" else 3)]
        types[-1] = ".u32" if name in ("vshl", "vshr") else types[-1]
        return f"{name}{lanes}{''.join(types)}" + f".{pick(*RELATIONS)}" * (name == "vset")

    shared, rows = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset"), []
    for name, (lanes, letter), tail, selects in product(
        (*shared, "vavrg"), ((2, ".h"), (4, ".b")), ("", ".sat", ".add"), (False, True)
    ):
        a, b = (letter + "".join(map(str, rng.randint(0, 2 * lanes, lanes))) for _ in range(2))
        chosen = rng.randint(1, 1 << lanes)
        mask = letter + "".join(str(i) for i in reversed(range(lanes)) if chosen >> i & 1)
        operands = f"d{mask}, a{a}, b{b}, c" if selects else "d, a, b, c"
        rows += [f"{opcode(name, lanes)}{tail} {operands};"] * ((name, tail) != ("vset", ".sat"))
    for name, sat, tail, _ in product(
        (*shared, "vshl", "vshr"), ("", ".sat"), ("", ".add", ".min", ".max", "merge"), range(2)
    ):
        head = opcode(name) + sat * (name != "vset") + pick(".clamp", ".wrap") * name.startswith("vsh")
        result = f" d{pick(*parts[3:])}" if tail == "merge" else f"{tail} d"
        rows.append(f"{head}{result}, a{pick(*parts)}, b{pick(*parts)}{', c' * bool(tail)};")
    for sat, scale, change in product(("", ".sat"), ("", ".shr7", ".shr15"), ("", "", "po", "a", "b", "c")):
        a, b, c = ("-" * (change == name) + name for name in "abc")
        rows.append(
            f"{opcode('vmad')}{'.po' * (change == 'po')}{sat}{scale} d, {a}{pick(*parts)}, {b}{pick(*parts)}, {c};"
        )
    yield from (Row(text, "b32", ("b32",) * 3) for text in rows)


def assorted_rows():
    wide = "{ .reg .b128 q, r, s; .reg .b64 x, y; .reg .b32 w<4>; TEXT }"
    for text in (
        "mov.b128 q, {a, b}; mov.b128 r, q; mov.b128 {x, y}, r; sub.u64 d, x, y;",
        "mov.b128 q, {a, b}; mov.b128 {w0, w1, w2, w3}, q; mov.b128 r, {w3, w0, w2, w1}; "
        "mov.b128 {x, y}, r; sub.u64 d, x, y;",
    ):
        yield Row(wide.replace("TEXT", text), "b64", ("b64", "b64"))
    for logic in ("or", "and"):
        yield Row(f"lop3.{logic}.b32 d|p, a, b, c, 0x80, e; @p not.b32 d, d;", "b32", ("b32", "b32", "b32", "pred"))
    for t, flag, operand in product(HALVES, ("", ".relu"), "abc"):
        bits = _register(t)
        filled = f"selp.{bits} {operand}, {'0x7ff7' if bits == 'b16' else '0x7ff73c00'}, {operand}, e;"
        yield Row(f"{filled} fma.rn.oob{flag}.{t} d, a, b, c;", t, (t, t, t, "pred"))
    for t in ("f16", "bf16"):  # which NaNs count
        yield Row(f"or.b16 a, a, 0x7fe0; fma.rn.oob.{t} d, a, b, c;", t, ("b16", t, t))
    for name in ("arrive", "arrive_drop"):
        arrive = f"mbarrier.{name}.noComplete.shared.b64 word, [%cell]"
        text = f"add.u32 a, a, 80; add.u32 b, b, 1; mbarrier.init.shared.b64 [%cell], a; {arrive}, b; {arrive}, 2; "
        text += "mbarrier.pending_count.b64 d, word; mbarrier.inval.shared.b64 [%cell];"
        yield Row(text, "u32", ("count", "count"))
    yield op("mad24.hi.sat.s32", *["s32"] * 4)


def _register(kind):
    sizes = {"pred": "pred", "count": "b32", "angle": "b32", "e4m3x2": "b16", "e5m2x2": "b16"}
    return sizes.get(kind) or ("b32" if kind.endswith("x2") else f"b{max(16, int(kind.lstrip('bfsu')))}")


def _values(rng, kind):
    if kind in ("count", "pred"):
        return rng.randint(0, 70 if kind == "count" else 2, THREADS)
    if kind == "angle":
        return floats(rng, "f32", (THREADS,), spread=3, center=-2)
    if kind.removesuffix("x2") in FLOATS:
        shape, scalar = (THREADS * (1 + kind.endswith("x2")),), kind.removesuffix("x2")
        near, far = (floats(rng, scalar, shape, 0.4, spread) for spread in (4, rng.choice([18, 70, 160])))
        values = np.where(rng.rand(*shape) < 0.5, near, far)
        return values.view(f"u{2 * values.itemsize}") if kind.endswith("x2") else values
    bits = int(kind[1:])
    edges = [0, 1, 2, 3, (1 << bits - 1) - 1, 1 << bits - 1, (1 << bits) - 1, (1 << bits) - 2, 1 << bits // 2]
    values = words(rng, THREADS) >> rng.randint(0, 64, THREADS).astype(np.uint64) * (rng.rand(THREADS) < 0.5)
    values = np.where(rng.rand(THREADS) < 0.3, -values, values)
    return np.where(rng.rand(THREADS) < 0.3, rng.choice(np.array(edges, np.uint64), THREADS), values)


def inputs(row):
    rng, values = seeded(row.text), np.zeros((4, THREADS), np.uint64)
    for i, kind in enumerate(row.sources):
        values[i] = _values(rng, kind)
    if len(row.sources) > 1 and row.sources[0] == row.sources[1]:
        values[1, :16] = values[0, :16]
    return values


def _text(index, row):
    lines = ["{", f".reg .{_register(row.result)} d; .reg .pred p; .reg .b64 word, %own;"]
    lines.append(f"add.u64 %own, %out, {index * THREADS * 8};")
    for i, (name, kind) in enumerate(zip("abce", row.sources, strict=False)):
        source = f"[%in+{(4 * index + i) * THREADS * 8}]"
        load = f"ld.global.{_register(kind)} {name}, {source};"
        lines.append(f".reg .{_register(kind)} {name};")
        lines.append(f"ld.global.b64 word, {source}; setp.ne.b64 {name}, word, 0;" if kind == "pred" else load)
    stored = "b8" if row.result in ("s8", "u8") else _register(row.result)
    store = (
        "selp.b64 word, 1, 0, d; st.global.b64 [%own], word;" if stored == "pred" else f"st.global.{stored} [%own], d;"
    )
    return "\n".join([*lines, row.text, store, "}"])


def cases():
    start = """.reg .b32 %cell; .shared .align 8 .b8 cells[2048];
        mov.u32 %cell, cells; mad.lo.u32 %cell, %t, 8, %cell;
        mad.wide.u32 %out, %t, 8, %out; mad.wide.u32 %in, %t, 8, %in;"""
    families = integer_rows, bit_rows, float_rows, conversion_rows, warp_rows, atomic_rows, video_rows, assorted_rows
    for family in families:
        for number, numbered in groupby(enumerate(family()), key=lambda pair: pair[0] // PER_KERNEL):
            rows = [row for _, row in numbered]

            def arguments(place, rows=rows):
                return place(np.zeros((len(rows), THREADS), np.uint64)), place(np.stack([inputs(row) for row in rows]))

            source = entry("\n".join([start, *(_text(i, row) for i, row in enumerate(rows))]))
            yield Case(f"{family.__name__.removesuffix('_rows')}-{number}", source, arguments, THREADS, rows=rows)
