"""The machine instructions that the assembler usually makes of one PTX instruction."""

from __future__ import annotations

import re
from functools import cache

from workbench.layout import TYPE_BITS

_RECIPROCAL = "FSETP FMUL MUFU FMUL"  # It scales subnormal numbers up and down again.
_DIVISION = "I2F MUFU VIADD F2I IMAD IMAD.HI IMAD.HI IMAD ISETP IADD3 VIADD ISETP IADD3 LOP3"
#: The first pattern that matches the start of an opcode. Each machine instruction needs the result of the one before.
_CHAINS = {
    r"(ld|st)\.param|ld\.const|cvta|mov|(neg|abs)\.(ftz\.)?f|(not|and|or)\.pred|wgmma\.commit": "",
    r"mul\.wide|shl\.b64|cvt\.[us]\d+\.u\d+|cvt\.[us]32\.[us]64|cvt\.[us]16\.[us]32": "",  # part of what follows
    r"bra|brx": "BRA",
    r"ret|exit|trap": "EXIT",
    r"bar\.warp|nanosleep|setmaxnreg|elect|activemask|griddepcontrol\.launch|prefetch\.tensormap": "NOP",
    r"griddepcontrol": "ACQBULK",
    r"barrier\.cluster\.arrive\.relaxed": "UCGABAR_ARV",
    r"barrier\.cluster\.arrive": "MEMBAR.ALL.GPU UCGABAR_ARV",
    r"barrier\.cluster": "UCGABAR_WAIT",
    r"bar.*\.arrive": "BAR.ARV",
    r"bar": "BAR.SYNC",
    r"mbarrier\.arrive.*cluster": "SYNCS.ARRIVE.RED",
    r"mbarrier\.arrive": "SYNCS.ARRIVE",
    r"mbarrier\.(try|test)_wait": "SYNCS.PHASECHK",
    r"mbarrier|fence\.mbarrier_init": "SYNCS.EXCH",
    r"fence\.proxy": "MEMBAR.ALL.CTA FENCE",
    r"(fence|membar).*\.cta": "MEMBAR.ALL.CTA",
    r"fence|membar": "MEMBAR.ALL.GPU",
    r"cp\.async\.commit": "LDGDEPBAR",
    r"cp\.async\.wait_all": "LDGDEPBAR DEPBAR",
    r"cp\.async\.bulk\.commit": "UTMACMDFLUSH",
    r"cp\.async(\.bulk)?\.wait": "DEPBAR",
    r"cp\.async\.mbarrier": "ARRIVES",
    r"cp\.async\.bulk\.prefetch|prefetch": "UTMAPF",
    r"cp\.async\.bulk.*shared.*global": "R2UR UTMALDG",
    r"cp\.(reduce\.)?async\.bulk.*global": "R2UR UTMASTG",
    r"cp\.(reduce\.)?async\.bulk": "R2UR UBLKCP",
    r"(st|red)\.async": "STAS",
    r"wgmma\.wait": "WARPGROUP.DEPBAR",
    r"wgmma\.fence": "WARPGROUP.ARRIVE",
    r"wmma\.load\.[ab].*shared": "LDSM.16.M88.4",
    r"wmma\.load\.[ab]": "LD LD LD LD",
    r"wmma\.load": "LD.64 LD.64 LD.64 LD.64",
    r"wmma\.store": "ST.64 ST.64 ST.64 ST.64",
    r"wmma\.mma": "HMMA.16816 HMMA.16816",
    r"match\.any": "MATCH.ANY",
    r"redux": "REDUX",
    r"shfl|match|movmatrix": "SHFL",
    r"(div|rcp|sqrt|rsqrt)\..*f64": "MUFU" + " DFMA" * 8,
    r"(div|rcp|sqrt)\.r[nzmp]": "MUFU FFMA FFMA FFMA FFMA FFMA FSETP WARPSYNC WARPSYNC WARPSYNC",
    r"(ex2|lg2|rcp|sqrt|rsqrt)\.approx\.(ftz|f16)|tanh": "MUFU",
    r"sin|cos|div\.approx": "FMUL MUFU",
    r"ex2|lg2|rcp|sqrt|rsqrt|div\.full": _RECIPROCAL,
    r"(div|rem)\.[us]64": f"{_DIVISION} {_DIVISION}",
    r"div|rem": _DIVISION,
    r"cvt\..*f64": "F2F.F64",
    r"cvt\.f32\.f16": "HADD2",
    r"cvt\.f32\.bf16": "PRMT",
    r"cvt\.r[nzmp]i": "F2I",
    r"cvt\..*f32\.[us]32": "I2FP",
    r"cvt\..*f(16|32)\.[us]": "I2F",
    r"cvt\.(ftz\.)?sat\.f32": "FADD",
    r"cvt\..*(f16|f32|e\dm\d)": "F2FP",
    r"(add|sub|mul|fma|mad|min|max|set)p?\..*f64": "DFMA",
    r"(add|sub|mul|fma|setp?)\..*f16": "HFMA2",
    r"(add|sub|mul|fma|mad)\..*f32": "FFMA",
    r"(mul|mad)\.hi": "IMAD.HI",
    r"(mul|mad)\.lo\.[us]64": "IMAD.WIDE IMAD IMAD",
    r"mad\.wide": "IMAD.WIDE",
    r"mul|mad|dp[24]a|shl": "IMAD",
    r"(add|sub)\.[us]64": "IADD3 IMAD",
    r"add": "VIADD",
    r"setp\..*64": "ISETP ISETP",
    r"setp": "ISETP",
    r"popc|clz|bfind|brev": "POPC",
    r"(selp|and|or|xor|shr|min|max)\.[bfsu]64": "LOP3 LOP3",
    r"": "LOP3",
}
_SPACES = {"global": "G", "shared": "S", "local": "L"}
#: A result that only the second needs costs nothing, because one machine instruction does both.
_FOLDS = (
    (r"(shl|mul\.lo|add|sub)\.[bsu]32", r"(add|sub)\.[su]32"),
    (r"(and|or|xor|not)\.b32", r"(and|or|xor|not)\.b32"),
    (r"mul(\.ftz)?\.f(32|64)", r"(add|sub)(\.ftz)?\.f(32|64)"),
)


def width(opcode: str) -> int:
    """The bytes that a lane loads or stores."""
    lanes = re.search(r"\.v(\d)\b", opcode)
    return TYPE_BITS.get(opcode.rpartition(".")[2], 32) // 8 * (int(lanes[1]) if lanes else 1)


@cache
def folds(first: str, second: str) -> bool:
    return any(re.fullmatch(a, first) and re.fullmatch(b, second) for a, b in _FOLDS)


@cache
def lowered(opcode: str) -> tuple[str, ...]:
    """Opcodes with as many of their qualifiers as the model reads. Empty if it takes no instruction of its own."""
    name, *parts = opcode.replace("::", ".").split(".")
    space = next((letter for each, letter in _SPACES.items() if each in parts), "")
    if name in ("ld", "ldu", "st") and {"param", "const", "async"}.isdisjoint(parts):
        past_l1 = not {"cg", "cv", "volatile", "relaxed", "acquire"}.isdisjoint(parts)
        return (f"{name[:2].upper()}{space}.{8 * width(opcode)}{'.STRONG.GPU' * past_l1}",)
    if name in ("atom", "red") and "async" not in parts:
        fence = ("MEMBAR.ALL.GPU",) * (not {"release", "acq_rel"}.isdisjoint(parts) and "cta" not in parts)
        return *fence, f"ATOM{space}.{8 * width(opcode)}{'.CAST' * (space == 'S' and 'f' in parts[-1])}"
    if name in ("ldmatrix", "stmatrix"):
        return (f"{name[:2].upper()}SM.16.M88.{next(each[1] for each in parts if re.match('x[124]', each))}",)
    if (shape := re.search(r"\.m(\d+)n(\d+)k(\d+)", opcode)) and name != "wmma":
        kind = "I" if "s32" in parts else "D" if "f64" in parts else "Q" if re.search(r"\.e\dm", opcode) else "H"
        sparse, tf32 = ".SP" * ("sp" in parts), ".TF32" * ("tf32" in parts)
        if name == "wgmma":
            return (f"{kind}GMMA{sparse}.{'x'.join(shape.groups())}{tf32}",)
        return (f"{kind.replace('Q', 'H')}MMA{sparse}.{''.join(shape.groups())}{tf32}",)
    return tuple(next(chain for pattern, chain in _CHAINS.items() if re.match(pattern, opcode)).split())
