"""The rates of an SM's arithmetic pipes and tensor cores: pipes.cu, mma.cu and wgmma.cu."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from .probes import KIB, MIB, Loop, Rate

ISSUE, FLOPS = "warp instructions/cycle/SM", "FLOP/cycle/SM"
HALVES = "{ .reg .b16 low, high; mov.b32 {low, high}, %1;"

INSTRUCTIONS = {
    "fp32_fma": "fma.rn.f32 %0, %1, %1, %2;",  # x * x - 1.9 wanders for ever, so the bits stay random.
    "fp32_add": "add.rn.f32 %0, %0, %1;",
    "fp32_max": "max.f32 %0, %0, %1;",
    "fp32_compare_select": "{ .reg .pred p; setp.lt.f32 p, %1, %0; selp.b32 %0, %2, %1, p; }",
    "int32_add": "add.u32 %0, %0, %1;",
    "int32_logic": "lop3.b32 %0, %0, %1, %2, 0x6a;",
    "int32_shift": "shf.l.wrap.b32 %0, %0, %1, 7;",
    "int32_permute": "prmt.b32 %0, %0, %1, %2;",
    "int32_mad": "mad.lo.u32 %0, %1, %0, %2;",
    "int32_mul_high": "mul.hi.u32 %0, %0, %1;",
    "int32_popcount": "popc.b32 %0, %1;",
    "int32_divide": "div.u32 %0, %2, %1;",
    "int64_add": "add.u64 %0, %0, %1;",
    "int64_mul_wide": "{ .reg .b32 low, high; mov.b64 {low, high}, %1; mul.wide.u32 %0, low, high; }",
    "fp64_fma": "fma.rn.f64 %0, %1, %1, %2;",
    "fp64_divide": "div.rn.f64 %0, %2, %1;",
    "f16x2_fma": "fma.rn.f16x2 %0, %1, %1, %2;",
    "bf16x2_fma": "fma.rn.bf16x2 %0, %1, %1, %2;",
    "fp32_to_int32": "cvt.rzi.s32.f32 %0, %1;",
    "int32_to_fp32": "cvt.rn.f32.s32 %0, %1;",
    "fp32_to_bf16x2": "cvt.rn.bf16x2.f32 %0, %0, %1;",
    "f16_to_fp32": f"{HALVES} cvt.f32.f16 %0, high; }}",
    "fp32_to_e4m3x2": "{ .reg .b16 pair; cvt.rn.satfinite.e4m3x2.f32 pair, %0, %1; cvt.u32.u16 %0, pair; }",
    "e4m3x2_to_f16x2": f"{HALVES} cvt.rn.f16x2.e4m3x2 %0, low; }}",
    "fp64_to_int64": "cvt.rzi.s64.f64 %0, %1;",
    "exp2": "ex2.approx.ftz.f32 %0, %1;",
    "log2": "lg2.approx.ftz.f32 %0, %1;",
    "rsqrt": "rsqrt.approx.ftz.f32 %0, %1;",
    "tanh": "tanh.approx.f32 %0, %1;",
    "sine": "sin.approx.ftz.f32 %0, %1;",
    "fp32_divide": "div.rn.f32 %0, %2, %1;",
    "fp32_sqrt": "sqrt.rn.f32 %0, %1;",
    "shuffle": "shfl.sync.bfly.b32 %0, %1, 1, 31, -1;",
    "warp_sum": "redux.sync.add.u32 %0, %1, -1;",
    "vote": "{ .reg .pred p; setp.lt.u32 p, %1, %0; vote.sync.ballot.b32 %0, p, -1; }",
}
MIXES = [
    *(("fp32_fma", other) for other in ("int32_logic", "int32_mad", "int32_mul_high", "f16x2_fma")),
    ("int32_mad", "f16_to_fp32"),
    *(("int32_logic", other) for other in ("int32_mad", "fp32_max", "fp32_to_bf16x2", "int32_to_fp32")),
    *(("exp2", other) for other in ("fp32_to_int32", "fp32_to_bf16x2", "shuffle")),
]

# The instruction's shape and types, its FLOPs (as if dense), the registers of D, A and B, and the inputs' type.
# FP8 is missing because Hopper has no such instruction: the assembler converts the inputs and uses the one for f16.
MMAS = {
    "bf16": ("m16n8k16.row.col.f32.bf16.bf16.f32", 4096, 4, 4, 2, torch.bfloat16),
    "f16": ("m16n8k16.row.col.f32.f16.f16.f32", 4096, 4, 4, 2, torch.float16),
    "f16_k8": ("m16n8k8.row.col.f32.f16.f16.f32", 2048, 4, 2, 1, torch.float16),
    "f16_f16_sums": ("m16n8k16.row.col.f16.f16.f16.f16", 4096, 2, 4, 2, torch.float16),
    "tf32": ("m16n8k8.row.col.f32.tf32.tf32.f32", 2048, 4, 4, 2, torch.float32),
    "int8": ("m16n8k32.row.col.s32.s8.s8.s32", 8192, 4, 4, 2, torch.int8),
    "fp64": ("m8n8k4.row.col.f64.f64.f64.f64", 512, 2, 1, 1, torch.float64),
    "sparse_bf16": ("m16n8k32.row.col.f32.bf16.bf16.f32", 8192, 4, 4, 4, torch.bfloat16),
}
WGMMAS = {"bf16": torch.bfloat16, "f16": torch.float16, "tf32": torch.float32}
WGMMAS |= {"e4m3": torch.float8_e4m3fn, "s8": torch.int8}
WIDTHS = 8, 16, 32, 64, 96, 128, 192, 256


def _values(wide: bool) -> dict[str, object]:
    return {"Value": "u64", "REGISTER": '"l"'} if wide else {"Value": "u32", "REGISTER": '"r"'}


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _with(loop: Loop, **defines: object) -> Loop:
    return replace(loop, defines={**loop.defines, **defines})


def pipe(name: str, other: str | None = None, warps: int = 0, length: int = 256) -> Loop:
    """One chain in one warp, or with `warps` eight chains in each."""
    wide = "64" in name
    constant = np.array(-1.9, "f8" if wide else "f4").view("u8" if wide else "u4").item()
    length //= 8 if name.endswith(("_divide", "_sqrt")) else 1  # Each is many machine instructions.
    texts = {"INSTRUCTION": f'"{INSTRUCTIONS[name]}"', "OTHER": f'"{INSTRUCTIONS[other or name]}"'}
    loop = Loop(
        "pipes.cu",
        "pipe",
        {**_values(wide), **texts, "CHAINS": 8 if warps else 1, "LENGTH": length},
        work=length,
        args=(constant,),
        dtype=torch.float64 if wide else torch.float32,
        positive=True,
        arch="sm_89" if "e4m3" in name else "sm_80" if name == "warp_sum" else None,
    )
    return replace(loop, threads=32 * warps, work=length * warps, scale="per cycle") if warps else loop


def mma(name: str, warps: int = 0) -> Loop:
    form, flops, d, a, b, dtype = MMAS[name]
    operands = ", ".join([_registers(0, d), _registers(4, a), _registers(8, b), _registers(0, d)])
    text = f"mma.sync.aligned.{form} {operands};"
    if "sparse" in name:
        text = f"mma.sp::ordered_metadata.sync.aligned.{form} {operands}, %12, 0;"
    defines = {**_values(name == "fp64"), "INSTRUCTION": f'"{text}"', "CHAINS": 8 if warps else 1, "BETWEEN": 0}
    loop = Loop("mma.cu", "mma", defines, work=64, dtype=dtype)
    return replace(loop, threads=32 * warps, work=64 * warps * flops, scale="per cycle") if warps else loop


def wgmma(kind: str, n: int, a: str = "shared", groups: int = 0, sparse: bool = False, swizzle: int = 128) -> Loop:
    """One instruction at a time, or with `groups` that many warpgroups which keep theirs in flight."""
    count, k, steps = n // 2, 32 * (1 + sparse) // WGMMAS[kind].itemsize, 16 if groups else 1
    operands = [_registers(0, count), f"%{count}" if a == "shared" else _registers(count + 2, 4), f"%{count + 1}"]
    operands += [f"%{count + 6}, 0"] * sparse + ["1"] + ["1, 1"] * (kind != "s8")  # accumulate; negate neither
    operands += ["0"] * (1 + (a == "shared")) * ("16" in kind)  # transpose neither
    form = f"m64n{n}k{k}.{'s32' if kind == 's8' else 'f32'}.{kind}.{kind}"
    defines = {
        "INSTRUCTION": f'"wgmma.mma_async{".sp" * sparse}.sync.aligned.{form} {", ".join(operands)};"',
        "SUMS": ", ".join(f'"+r"(sums[{i}])' for i in range(count)),
        **{"N": n, "STEPS": steps, "PENDING": min(groups, 1), "B_STEP": 32 * (1 + sparse), "SWIZZLE": swizzle},
        **{"COPY_BYTES": 0, "COPY_SOURCES": 1, "ISSUE_ONLY": 0},
    }
    loop = Loop("wgmma.cu", "wgmma", defines, threads=128, shared=56 * KIB, dtype=WGMMAS[kind], arch="sm_90a")
    work = groups * steps * 2 * 64 * n * k
    return replace(loop, threads=128 * groups, work=work, scale="per cycle") if groups else loop


def fed_wgmma(arriving: int) -> Loop:
    """The tensor cores at their full rate, while TMA brings so many bytes a cycle from all over L2."""
    loop, size = replace(wgmma("bf16", 256, groups=2), shared=160 * KIB, footprint=16 * MIB), 2048 * arriving
    return _with(loop, STEPS=8, COPY_BYTES=size, COPY_SOURCES=loop.footprint // (size or loop.footprint))


def rates() -> Iterator[Rate]:
    for name in INSTRUCTIONS:
        yield Rate.single(f"pipe.{name}.latency", "cycles", pipe(name))
        yield Rate(f"pipe.{name}.rate", ISSUE, {w: pipe(name, warps=w) for w in (1, 4, 8, 16)}, "warps")
    for name, other in MIXES:
        yield Rate.single(f"mix.{name}+{other}.rate", ISSUE, pipe(name, other, 16))
    yield Rate.single("registers.fp32_fma.rate", ISSUE, replace(pipe("fp32_fma", warps=16), name="three_registers"))

    for name in MMAS:
        yield Rate.single(f"mma.{name}.latency", "cycles", mma(name))
        yield Rate(f"mma.{name}.rate", FLOPS, {w: mma(name, w) for w in (1, 4, 8, 16)}, "warps")
    crowded = replace(mma("bf16", 16), work=64 * 4, scale="cycles")
    points = {count: _with(crowded, BETWEEN=count) for count in (0, 2, 4, 6, 8)}
    yield Rate(
        "mma.bf16.among_fp32.interval", "cycles/instruction/scheduler", points, "FP32 instructions after each", 0
    )

    forms = [(kind, a, False) for kind in ("bf16", "e4m3") for a in ("shared", "registers")]
    forms += [(kind, "shared", False) for kind in ("f16", "tf32", "s8")]
    forms += [("bf16", a, True) for a in ("shared", "registers")]
    for kind, a, sparse in forms:
        name, widths = f"wgmma.{'sparse_' * sparse}{kind}.a_in_{a}", WIDTHS if kind == "bf16" else (16, 64, 128, 256)
        yield Rate(f"{name}.latency", "cycles", {n: wgmma(kind, n, a, 0, sparse) for n in widths}, "N")
        for groups in 1, 2:
            yield Rate(f"{name}.rate_of_{groups}", FLOPS, {n: wgmma(kind, n, a, groups, sparse) for n in widths}, "N")
    swizzled = {width: wgmma("bf16", 64, groups=2, swizzle=width) for width in (0, 32, 64, 128)}
    yield Rate("wgmma.bf16.n64_by_swizzle.rate_of_2", FLOPS, swizzled, "bytes of swizzle")
    for n in 64, 256:
        issued = {steps: _with(wgmma("bf16", n), STEPS=steps, ISSUE_ONLY=1) for steps in (1, 2, 4, 8, 16, 32)}
        yield Rate(f"wgmma.bf16.n{n}_issue.latency", "cycles", issued, "instructions")
        busy = replace(wgmma("bf16", n, groups=2), shared=128 * KIB, work=1, scale="cycles")
        beside = {size * KIB: _with(busy, COPY_BYTES=size * KIB) for size in (0, 16, 32, 64)}
        yield Rate(f"wgmma.bf16.n{n}_beside_tma.latency", "cycles", beside, "bytes that arrive during 32", 0)
