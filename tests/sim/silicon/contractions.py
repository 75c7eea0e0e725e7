"""Products and sums with no rounding mode, which ptxas may fuse, in many arrangements."""

import numpy as np

from tests.sim.silicon.case import Case, entry, floats, seeded

THREADS = 32
# a to e are loaded, and x, y and z are stored. p is true in the odd threads, and q in all. `T` is the type.
PATTERNS = {
    "add": "mul.T m, a, b; add.T x, m, c;",
    "add-second": "mul.T m, a, b; add.T x, c, m;",
    "sub": "mul.T m, a, b; sub.T x, m, c;",
    "sub-second": "mul.T m, a, b; sub.T x, c, m;",
    "two-products": "mul.T m, a, b; mul.T n, c, d; sub.T x, m, n;",
    "two-products-add": "mul.T m, a, b; mul.T n, c, d; add.T x, m, n;",
    "two-products-swapped": "mul.T m, a, b; mul.T n, c, d; sub.T x, n, m;",
    "two-products-swapped-add": "mul.T m, a, b; mul.T n, c, d; add.T x, n, m;",
    "two-uses": "mul.T m, a, b; sub.T x, m, c; add.T y, d, m;",
    "three-uses": "mul.T m, a, b; sub.T x, m, c; add.T y, d, m; sub.T z, e, m;",
    "stored": "mul.T y, a, b; sub.T x, y, c;",
    "also-multiplied": "mul.T m, a, b; sub.T x, m, c; mul.T y, m, d;",
    "also-addend": "mul.T m, a, b; sub.T x, m, c; fma.rn.T y, d, e, m;",
    "first-stored": "mul.T y, a, b; mul.T n, c, d; sub.T x, y, n;",
    "second-stored": "mul.T m, a, b; mul.T y, c, d; sub.T x, m, y;",
    "first-shared": "mul.T m, a, b; mul.T n, c, d; sub.T x, m, n; sub.T y, m, e;",
    "second-shared": "mul.T m, a, b; mul.T n, c, d; sub.T x, m, n; sub.T y, n, e;",
    "butterfly": "mul.T m, a, b; mul.T n, c, d; sub.T x, m, n; add.T y, m, n;",
    "butterfly-crossed": "mul.T m, a, b; mul.T n, c, d; sub.T x, m, n; add.T y, n, m;",
    "butterfly-swapped": "mul.T m, a, b; mul.T n, c, d; sub.T x, n, m; add.T y, m, n;",
    "jump-between": "mul.T m, a, b; bra END; END: sub.T x, m, c;",
    "label-between": "mul.T m, a, b; END: sub.T x, m, c;",
    "return-between": "mul.T m, a, b; @!q ret; sub.T x, m, c;",
    "guarded-store-between": "mul.T m, a, b; @p MARK sub.T x, m, c;",
    "division-between": "mul.T m, a, b; DIVIDE sub.T x, m, c;",
    "shuffle-between": "mul.T m, a, b; shfl.sync.bfly.b32 %turns, %t, 1, 31, -1; MARK sub.T x, m, c;",
    "twice": "mul.T m, a, b; add.T x, m, m;",
    "minus-itself": "mul.T m, a, b; sub.T x, m, m;",
    "same-product": "mul.T m, a, b; mul.T y, a, b; sub.T x, m, c;",
    "same-product-both": "mul.T m, a, b; mul.T n, a, b; sub.T x, m, n;",
    "three-factors": "mul.T m, a, b; mul.T n, m, d; sub.T x, n, c;",
    "chain": "mul.T m, a, b; sub.T n, m, c; mul.T k, d, e; sub.T x, n, k;",
    "negated": "mul.T m, a, b; neg.T n, m; add.T x, n, c;",
    "negated-stored": "mul.T m, a, b; neg.T y, m; add.T x, y, c;",
    "negated-factor": "neg.T n, a; mul.T m, n, b; add.T x, m, c;",
    "negated-two-products": "mul.T m, a, b; mul.T n, c, d; neg.T k, m; add.T x, k, n;",
    "magnitude": "mul.T m, a, b; abs.T n, m; sub.T x, n, c;",
    "moved": "mul.T m, a, b; mov.B n, m; sub.T x, n, c;",
    "dead-use": "mul.T m, a, b; mul.T n, m, d; sub.T x, m, c;",
    "factor-overwritten": "mul.T m, a, b; add.T a, d, e; sub.T x, m, c; mov.B y, a;",
    "in-place": "mul.T a, a, b; sub.T a, a, c; mov.B x, a;",
    "register-reused": "mul.T m, a, b; sub.T x, m, c; mul.T m, d, e; mov.B y, m;",
    "rn-product": "mul.rn.T m, a, b; sub.T x, m, c;",
    "rn-sum": "mul.T m, a, b; sub.rn.T x, m, c;",
    "one-rn-sum": "mul.T m, a, b; sub.rn.T x, m, c; sub.T y, m, d;",
    "guarded-sum": "mul.T m, a, b; @p sub.T x, m, c;",
    "guarded-product": "mov.B m, d; @p mul.T m, a, b; sub.T x, m, c;",
    "guarded-both": "@p mul.T m, a, b; @p sub.T x, m, c;",
    "selected": "mul.T m, a, b; selp.B n, m, d, p; sub.T x, n, c;",
    "barrier-between": "mul.T m, a, b; bar.sync 0; sub.T x, m, c;",
    "store-between": "mul.T m, a, b; MARK sub.T x, m, c;",
    "in-branch": "mul.T m, a, b; @p bra END; sub.T x, m, c; END:",
    "in-long-branch": "mul.T m, a, b; @!q bra END; LOOP sub.T x, m, c; END:",
    "after-branch": "mul.T m, a, b; @p bra END; MARK END: sub.T x, m, c;",
    "after-loop": "mul.T m, a, b; LOOP sub.T x, m, c;",
    "both-branches": "mul.T m, a, b; @p bra ELSE; sub.T x, m, c; bra END; ELSE: sub.T y, m, d; END:",
    "here-and-after-loop": "mul.T m, a, b; sub.T y, m, d; LOOP sub.T x, m, c;",
    "stored-after-loop": "mul.T y, a, b; sub.T x, y, c; LOOP",
    "joined": "mul.T m, a, b; @p bra END; MARK mul.T m, d, e; END: sub.T x, m, c;",
    "invariant": "mul.T m, a, b; mov.B x, c; FOR sub.T x, x, m; NEXT",
    "invariant-inside": "mov.B x, c; FOR mul.T m, a, b; sub.T x, x, m; NEXT",
    "in-loop": "mov.B x, c; FOR mul.T m, x, b; sub.T x, m, a; NEXT",
    "carried": "mov.B x, c; mov.B m, d; FOR sub.T x, x, m; mul.T m, x, b; NEXT",
}
SINGLES = {
    "constant": "mul.T m, a, 0f3FB8AA3B; sub.T x, m, c;",
    "constant-addend": "mul.T m, a, b; sub.T x, m, 0f3FB8AA3B;",
    "constants": "mul.T m, a, 0f3FB8AA3B; sub.T x, m, 0f3F9D70A4;",
    "constant-two-uses": "mul.T m, a, 0f3FB8AA3B; sub.T x, m, c; sub.T y, m, d;",
    "constant-second-product": "mul.T m, a, b; mul.T n, c, 0f3FB8AA3B; sub.T x, m, n;",
    "constant-first-product": "mul.T m, a, 0f3FB8AA3B; mul.T n, c, d; sub.T x, m, n;",
    "constant-stored": "mul.T y, a, 0f3FB8AA3B; sub.T x, y, c;",
    "by-one": "mul.T m, a, b; mul.T n, m, 0f3F800000; sub.T x, n, c;",
    "by-minus-one": "mul.T m, a, b; mul.T n, m, 0fBF800000; sub.T x, n, c;",
    "by-two": "mul.T m, a, b; mul.T n, m, 0f40000000; sub.T x, n, c;",
    "by-two-first": "mul.T m, a, 0f40000000; mul.T n, c, d; sub.T x, m, n;",
    "ftz-negated": "mul.ftz.T m, a, b; neg.ftz.T n, m; add.ftz.T x, n, c;",
    "ftz": "mul.ftz.T m, a, b; sub.ftz.T x, m, c;",
    "ftz-product": "mul.ftz.T m, a, b; sub.T x, m, c;",
    "ftz-sum": "mul.T m, a, b; sub.ftz.T x, m, c;",
    "sat-product": "mul.sat.T m, a, b; sub.T x, m, c;",
    "sat-sum": "mul.T m, a, b; sub.sat.T x, m, c;",
    "rz": "mul.rz.T m, a, b; sub.rz.T x, m, c;",
    "rz-sum": "mul.T m, a, b; sub.rz.T x, m, c;",
    **{f"{n}-uses": "mul.T m, a, b; mov.B x, c; " + "sub.T x, x, m; " * n for n in (2, 3, 4, 5, 6, 8, 16)},
}
WIDTHS = {"f32": 4, "f64": 8, "f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4}


def kernel(pattern, kind):
    width = WIDTHS[kind]
    pattern = pattern.replace("DIVIDE", "cvt.rn.f32.u32 %i, %t; div.rn.f32 %turns, %i, %turns; MARK")
    pattern = pattern.replace("LOOP", "FOR MARK NEXT").replace("MARK", "st.volatile.shared.u32 [marks], %turns;")
    pattern = pattern.replace("FOR", 'mov.u32 %i, 0; TOP: .pragma "nounroll";')
    pattern = pattern.replace("NEXT", "add.u32 %i, %i, 1; setp.lt.u32 again, %i, %turns; @again bra TOP;")
    body = f""".reg .B a, b, c, d, e, m, n, k, x, y, z; .reg .pred p, q, again; .reg .b32 %i, %turns;
.shared .b32 marks;
and.b32 %i, %t, 1; setp.ne.u32 p, %i, 0; mov.u32 %turns, %nctaid.x; add.u32 %turns, %turns, 2;
setp.eq.u32 q, %turns, 3;
mad.wide.u32 %in, %t, {5 * width}, %in; mad.wide.u32 %out, %t, {3 * width}, %out;
{" ".join(f"ld.global.B {name}, [%in+{i * width}];" for i, name in enumerate("abcde"))}
mov.B x, 0; mov.B y, 0; mov.B z, 0;
{pattern}
{" ".join(f"st.global.B [%out+{i * width}], {name};" for i, name in enumerate("xyz"))}"""
    return entry(body.replace(".T ", f".{kind} ").replace(".B ", f".b{8 * width} "))


def contraction(label, pattern, kind):
    name, width, element = f"fuse-{kind}-{label}", WIDTHS[kind], kind.removesuffix("x2")

    def arguments(place):
        values = floats(seeded(name), element, (THREADS, 5 * (1 + (kind != element))), spread=1, center=-1)
        return place(np.zeros((THREADS, 3), f"u{width}")), place(values)

    return Case(name, kernel(pattern, kind), arguments, block=THREADS, options={"checks": False})


def random_pattern(number):
    """Ten products, sums and negations of earlier values. The last three are stored."""
    rng, values, lines = seeded(f"fuse-{number}"), list("abcde"), [".reg .B v<10>;"]
    for i in range(10):
        operation = rng.choice(
            ["mul", "add", "sub", "neg"], p=[0.7, 0.1, 0.1, 0.1] if i < 4 else [0.2, 0.35, 0.4, 0.05]
        )
        pool = values if operation == "mul" or i < 3 else values[4:]
        operands = rng.choice(pool[: 5 + i // 2] if operation == "mul" else pool, 1 + (operation != "neg"), False)
        lines.append(f"{operation}.T v{i}, {', '.join(operands)};")
        values.append(f"v{i}")
    return " ".join(lines) + " mov.B x, v7; mov.B y, v8; mov.B z, v9;"


def cases():
    for number in range(200):
        yield contraction(f"random-{number}", random_pattern(number), "f32")
    for kind in WIDTHS:
        for label, pattern in (PATTERNS | SINGLES if kind == "f32" else PATTERNS).items():
            yield contraction(label, pattern, kind)
