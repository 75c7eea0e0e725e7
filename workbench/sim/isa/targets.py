"""Which targets have an instruction, from sm_75 on. tests/sim/isa/test_targets.py holds this table to ptxas."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from workbench.sim import ptx
from workbench.sim.faults import KernelFault, Site
from workbench.sim.machine.limits import capability


@dataclass(frozen=True)
class Need:
    """Every target from `first` on; or else the `a` and `f` targets of some families, and some targets by name."""

    first: int = 1000
    families: tuple[int, ...] = ()  # 100 stands for sm_100a, sm_100f, sm_103a and sm_103f
    only: tuple[str, ...] = ()

    def met_by(self, target: str) -> bool:
        number = capability(target)
        family = 110 if number == 101 else number // 10 * 10  # CUDA 13 renamed sm_101
        return number >= self.first or target in self.only or (target[-1] in "af" and family in self.families)

    def __str__(self) -> str:
        *names, last = [*self.only, *(f"sm_{family}a" for family in self.families)] or [f"sm_{self.first} or later"]
        return f"{', '.join(names)} or {last}" if names else last


_SCALAR = "add|sub|mul|ex2|tanh|set|setp"
_HALF, _FP8 = "f16|bf16|f16x2|bf16x2", "e4m3|e5m2"

#: A rule is how an opcode starts, then qualifiers that it must all have, or with "!" lack. Each is a regular
#: expression. "#4" asks for that many operands. The first rule that a target fails is reported, so the strictest lead.
_RULES: dict[Need, list[str]] = {
    Need(only=("sm_90a",)): ["wgmma"],
    Need(only=("sm_100a", "sm_103a")): ["cvt rs"],
    Need(only=("sm_120a", "sm_121a")): ["mma sp.* kind::mxf4.*"],
    Need(families=(120,)): ["mma kind::mx.*|e2m1|e2m3|e3m2"],
    Need(families=(100,)): ["redux f32"],
    Need(families=(100, 110)): [
        "tcgen05",
        "cp cta_group::.|tile::scatter4|im2col::w::128",
        "cp shared::cluster|prefetch tile::gather4|im2col::w",
    ],
    Need(families=(100, 110, 120)): [
        "cvt (e2m1|e2m3|e3m2|ue8m0)x2",
        f"cvt bf16x2 ({_FP8})x2",
        "mma kind::f8f6f4",
        "ldmatrix|stmatrix b8|b8x16",
        "clusterlaunchcontrol multicast::cluster::all",
        "tensormap.replace swizzle_atomicity",
    ],
    Need(families=(100, 110, 120), only=("sm_90a",)): ["setmaxnreg", "tensormap.replace"],
    Need(100): [
        "clusterlaunchcontrol",
        "st.bulk",
        "(st|red).async release",
        "cp cp_mask|tile::gather4|im2col::w",
        "add|sub|mul|fma f32x2",
        "add|sub|fma f32 f16|bf16",
        "min|max #4",
        "cvt tf32 rn|rz satfinite",
        "ld|st v8 .32",
        "ld|st v4 .64",
    ],
    Need(90): [
        "cp(.reduce)?.async.bulk|(st|red).async|multimem|tensormap|stmatrix|elect|griddepcontrol|mapa|getctarank",
        ".* cluster|shared::cluster|tensormap",
        "mbarrier try_wait|expect_tx|complete_tx|relaxed",
        "mbarrier.arrive(_drop)? #3 !noComplete",
        "fence.proxy|membar.proxy async.*|tensormap::generic",
        f"{_SCALAR}|atom|red bf16|bf16x2",
        "atom|red v[248]|b128",
        "add|min|max [su]16x2",
        "min|max relu",
        "fma oob",
        "cvt bf16 !f32",
        "cvt tf32 rn|rz",
        "mma f64 m16.*",
    ],
    Need(89): [f"mma {_FP8}", f"cvt ({_FP8})x2"],
    Need(86): ["min|max xorsign"],
    Need(80): [
        "cp.async|mbarrier|redux|createpolicy|applypriority|discard",
        ".* bf16|bf16x2|tf32|L2::cache_hint|L2::256B",
        f"min|max NaN|{_HALF}",
        "fma|cvt relu",
        "cvt f16x2",
        "prefetch L2::evict.*",
        "mma|wmma f64|and",
        "wmma m16n16k8",
        "mma sp.*|m16n8k(16|32|64|128|256)",
    ],
}
_CLUSTER_REGISTER = re.compile(r"%(n?clusterid|cluster_n?cta(id|rank)|is_explicit_cluster|aggr_smem_size)\b")


def _applies(rule: str, opcode: str, operands: int) -> bool:
    start, *conditions = rule.split()
    qualifiers = [*opcode.split(".")[1:], f"#{operands}"]
    return bool(re.match(rf"({start})(\.|$)", opcode)) and all(
        any(re.fullmatch(condition.removeprefix("!"), q) for q in qualifiers) != condition.startswith("!")
        for condition in conditions
    )


@lru_cache(maxsize=4096)
def _lacking(opcode: str, operands: int, target: str) -> Need | None:
    unmet = (need for need in _RULES if not need.met_by(target))
    return next((need for need in unmet if any(_applies(rule, opcode, operands) for rule in _RULES[need])), None)


def lacking(instruction: ptx.Instruction, target: str) -> tuple[str, Need] | None:
    """What in the instruction the target lacks, if anything, and the targets that have it."""
    if need := _lacking(instruction.opcode, len(instruction.operands), target):
        return instruction.opcode, need
    if capability(target) < 90 and (register := _CLUSTER_REGISTER.search(instruction.text)):
        return register[0], Need(90)
    return None


def check(module: ptx.Module) -> None:
    """Refuse a module as ptxas would: for any instruction that its target lacks, whether or not it would run."""
    for function in module.functions.values():
        for instruction in function.body or ():
            if found := lacking(instruction, module.target):
                summary = (
                    f"`{found[0]}` (PTX line {instruction.ptx_line}) needs {found[1]}, "
                    f"but this PTX is for {module.target}."
                )
                raise KernelFault("target", summary, Site(instruction.location, instruction.text))
