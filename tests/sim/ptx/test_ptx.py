"""Reading PTX: the forms that compilers and people write, and text that is not PTX."""

import contextlib
import random
import re

import numpy as np
import pytest

import workbench as wb
from tests.sim.silicon import cases
from workbench import sim
from workbench.sim import ptx
from workbench.sim.ptx import flow, names, operands

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"


def module(body):
    return f"""{HEADER}.visible .entry k(.param .u64 .ptr .global .align 16 p) {{
.reg .b32 %r<4>, x; .reg .b64 %out; .reg .pred %p;
ld.param.u64 %out, [p];
{body}
st.global.b32 [%out], x;
}}
"""


def result(text):
    out = np.zeros(1, np.uint32)
    sim.run(text, "k", (1,), (1,), [out], budget=2000)
    return int(out[0])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("mov.b32 x, 0x10; add.u32 x, x, 010; add.u32 x, x, 0b11; add.s32 x, x, -1U;", 26),
        ("mov.b32 %r1, p; ld.param.b32 %r2, [%r1+4]; ld.param.b32 x, [p+4]; sub.u32 x, x, %r2; add.u32 x, x, 4;", 4),
        ("mov.f32 x, 0f7FA00001;", 0x7FA00001),
        ("mov.f32 x, -1.5e0;", 0xBFC00000),
        ("mov.f32 x, 25e-2; add.f32 x, x, .5; add.f32 x, x, +1.0/4.0; mul.f32 x, x, 1E0;", 0x3F800000),
        (".reg .b64 a; add.u64 a, %out, 16; st.b32 [a+0xFFFFFFFFFFFFFFF0], 9; ld.b32 x, [%out];", 9),
        ("mov.u32 %r1, 3; mov.u32 x, %r1+4; add.s32 x, x+-1, %ntid.x+2*8;", 23),
        (".shared .b32 s[9]; mov.u32 %r1, s; st.shared.b32 [%r1+4*(1+1)], 7; ld.shared.b32 x, [s+(1<<4)-8];", 7),
        ("/* a ; comment\n} */ mov.u32 x,\n   WARP_SZ; // and ; another", 32),
        (
            "mov.b32 x, 0; { .reg .b32 x; mov.b32 x, 9; } { again: add.u32 x, x, 1; setp.lt.u32 %p, x, 3; "
            "@%p bra again; } { bra again; trap; again: }",
            3,
        ),
        ("mov.b32 x, 1; list: .branchtargets a, b; brx.idx x, list; a: mov.b32 x, 5; b: add.u32 x, x, 2;", 3),
        (
            ".local .align 4 .b8 own[8]; .reg .b64 a; mov.u64 a, own; add.u64 a, a, 8; st.local.b32 [a+-4], 7; "
            "ld.local.b32 x, [own+4];",
            7,
        ),
    ],
)
@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["as emitted", "from Windows"]
)
def test_forms(body, expected, saved):
    assert result(saved(module(body))) == expected


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("txq.width.b32 x, [x];", "no such instruction"),
        ("add.u32.fancy x, x, 1;", "qualifier .fancy"),
        ("add.u32 x, x, 1, 2;", "too many operands"),
        ("add.u32 x, %r4, 1;", "name %r4"),
        ("mov.u32 x, %envreg9;", "name %envreg9"),
        ("bra nowhere;", "no label nowhere"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32.fancy x, x, x, x;", "fancy"),
    ],
)
def test_nothing_unknown_is_skipped_even_if_it_would_never_run(statement, reason):
    with pytest.raises(sim.KernelFault, match=re.escape(reason)) as caught:
        result(module(f"ret; {statement}"))
    assert (caught.value.kind, caught.value.line) == ("unsupported", 7) and statement[:-1] in str(caught.value)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (module("add.u32 x, x 1;"), "line 7: expected ','"),
        (module("mov.b32 x, 1;")[:-3], "ends inside k"),
        (module("{" * 100), "nest more than 64"),
        (module("mov.b32 x, " + "{" * 100 + ";"), "nest more than 64"),
        (module("mov.b32 x, " + "(" * 100 + ";"), "nest more than 64"),
        (module("mov.b32 x, " + "-" * 2000 + "1;"), "nest more than 64"),
        (module("mov.b32 x, 1 / 0;"), "does not work out 1 / 0"),
        (module("mov.b32 x, 1 << 99999999999;"), "does not work out"),
        (module("mov.b32 x, ~1 >> 1;"), "does not work out -2 >> 1"),
        (module("mov.b32 x, 4 + x;"), "x is not a constant"),
        (module("mov.f32 x, " + "9" * 400 + ";"), "at most 64 bits"),
        (module(".global .b8 g[2] = {1, 1.5};"), "cannot initialise g"),
        (module(".global .u64 g = nowhere;"), "cannot initialise g"),
        (module(".global .u8 g = k;"), "cannot initialise g"),
        (module(".local .b8 big[99999999999];"), "larger than"),
        ("__global__ void k() {}", "line 1"),
        (HEADER, "no kernel named 'k'"),
    ],
)
def test_text_that_is_not_ptx(text, reason):
    with pytest.raises(sim.PTXError, match=re.escape(reason)):
        result(text)


def constant(rng, depth):
    if not depth:
        return rng.choice(["0", "1", "3", "017", "0x1e", "40U", "WARP_SZ", "0xFFFFFFFFFFFFFFF0"])
    a, b = constant(rng, depth - 1), constant(rng, rng.randrange(depth))
    symbols = ("+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^")
    return rng.choice([f"{a} {symbol} {b}" for symbol in symbols] + [f"{sign} ({a})" for sign in ("", "-", "~", "!")])


def test_constant_expressions_have_the_values_that_ptxas_gives_them():
    rng, values = random.Random(0), {}
    while len(values) < 300:
        text = constant(rng, 3)
        with contextlib.suppress(ValueError):
            values[text] = f"{operands.read_operands(text)[0].value % 2**64}U"

    def sass(texts):
        stores = (f'asm volatile("st.volatile.b64 [%0], {text.replace("%", "%%")};" :: "l"(p));' for text in texts)
        return wb.Kernel(f"__global__ void k(long* p) {{ {' '.join(stores)} }}", "k").sass

    assert sass(values) == sass(values.values())


def test_a_pointer_in_a_packed_struct_is_initialised_a_byte_at_a_time():
    source = """struct __attribute__((packed)) Tagged { char tag; int* pointer; };
    __device__ int five = 5;
    __device__ Tagged tagged = {1, &five};
    __global__ void k(int* out) { *out = *tagged.pointer; }"""
    kernel, out = wb.Kernel(source, "k"), np.zeros(1, np.int32)
    kernel(1, 1, (out,))
    assert "0xFF00(generic(five))" in kernel.ptx and out == 5


def fuzz(seed):
    """Damage a kernel. It must run, or be refused by one of the simulator's own errors."""
    rng = random.Random(seed)
    case = rng.choice([case for name, case in cases().items() if not name.startswith("program") or name.endswith("-7")])
    tokens = re.findall(r"\.?[\w:$%]+|\s+|.", case.kernel().ptx)
    for _ in range(rng.randint(1, 2)):
        at = rng.choice([i for i, token in enumerate(tokens) if not token.isspace()])
        tokens[at] = rng.choice(
            ["", rng.choice(tokens), rng.choice([t for t in tokens if t[:1] == tokens[at][:1]]), "-7"]
        )
    with contextlib.suppress(sim.PTXError, sim.KernelFault, sim.ArgumentError):
        sim.run(
            "".join(tokens),
            "probe",
            (case.grid,),
            (case.block,),
            case.arguments(np.asarray),
            budget=5000,
            **case.options,
        )


@pytest.mark.filterwarnings("ignore::workbench.sim.KernelWarning")
@pytest.mark.parametrize(
    "seeds", [range(150), pytest.param(range(150, 10_000), marks=pytest.mark.long)], ids=["quick", "long"]
)
def test_damaged_ptx_never_crashes_the_simulator(seeds):
    for seed in seeds:
        fuzz(seed)


def test_a_signature_needs_only_the_heading():
    found = sim.signature(
        module("this is not PTX").replace(") {", ", .param .align 64 .b8 map[128]) .reqntid 32, 4 {"), "k"
    )
    assert [(p.type, p.size, p.align) for p in found.parameters] == [("u64", 8, 8), ("b8", 128, 64)]
    assert found.directives == {"reqntid": (32, 4)}


def test_a_repeated_line_keeps_its_own_chain_of_callers():
    def chain(caller, name):
        outer = f".loc 1 20 1, function_name a, inlined_at 1 {caller} 1\n"
        return f"{outer}.loc 1 30 1, function_name {name}, inlined_at 1 20 1\n"

    again = ".loc 1 30 1, function_name first, inlined_at 1 20 1\n"
    text = module(f"{chain(5, 'first')}ret;\n{chain(6, 'second')}ret;\n{again}ret;") + '.file 1 "k.cu"'
    returns = [i for i in ptx.parse(text).entry("k").body if i.opcode == "ret"]
    assert [[frame.line for frame in i.location.frames] for i in returns] == [[5, 20, 30], [6, 20, 30], [5, 20, 30]]


def test_a_loop_ranks_before_its_exit_wherever_the_text_puts_them():
    # 0 enters the loop 3 -> 4 -> 1 -> 3, whose latch is at the top. 3 leaves it for 2.
    assert np.argsort(flow.ranks([[3], [3], [], [2, 4], [1]])).tolist() == [0, 3, 4, 1, 2]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("tile", "tile"),
        ("_ZZ6kernelPfE4tile", "tile"),
        ("_ZZ1kILi128EEvPfE6tile_2", "tile_2"),
        ("_ZN2ns5tableE", "table"),
        ("_ZN3M104smemE", "smem"),
        ("_ZN2v1L3lutE", "lut"),
        ("_ZN2ns5tableILi3EEE", "table"),
        ("_ZZ1kILi9EEvPfE2sA", "sA"),
        ("_ZZ1kvE6E4M3_x", "E4M3_x"),
        ("_ZZ1kvE4tile_0", "tile"),
    ],
)
def test_names_are_shown_as_written(symbol, name):
    assert names.readable(symbol) == name
