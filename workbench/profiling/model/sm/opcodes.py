"""What each machine instruction does, which unit it takes, and which measured rate says for how long."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.sm.engine import ACTIONS, INSTRUCTION, SCHEDULERS, UNITS
from workbench.profiling.model.trace.machine_code import Instruction
from workbench.sim.machine.threads import Array

_PASS = 128  # bytes that the banks deliver in a cycle

#: The first pattern that matches the start of an opcode gives its unit, and the microbenchmark of its rate.
_PIPES = {
    r"FFMA|FMUL|FADD|FSWZADD": ("FP32", "fp32_fma"),
    r"IMAD\.(WIDE|HI)": ("INTEGER_MULTIPLY", "int32_mul_high"),
    r"IMAD|IMUL|IDP|VIADD\b": ("INTEGER_MULTIPLY", "int32_mad"),
    r"H(FMA|ADD|MUL)2\.MMA": ("FP64", "fp64_fma"),
    r"H(FMA|ADD|MUL|SET|SETP)2": ("INTEGER_MULTIPLY", "f16_to_fp32"),
    r"D(FMA|ADD|MUL|SETP|MNMX)": ("FP64", "fp64_fma"),
    r"(F2F|F2I|I2F|FRND)\b.*64": ("SPECIAL", "fp64_to_int64"),
    r"MUFU|(F2F|F2I|I2F|I2I|FRND|POPC|FLO|BREV|FCHK)\b": ("SPECIAL", "exp2"),
    r"IADD|LOP|SHF\b|SH[LR]|LEA|[IF]SETP|F?SEL|FSET|[FH]MNMX|V?IMNMX|VIADDMNMX|IABS|PRMT|MOV\b|PLOP3|[PR]2[PR]\b|BMSK|SGXT|F2FP|I2FP"
    r"|F2IP|I2IP|VABSDIFF|VOTE\b|CS2R": ("INTEGER", "int32_logic"),
}  # fmt: skip
#: These take an issue slot and no pipe that is modelled. Some answer later, as a load from a cache on the SM does.
_ISSUE_ONLY = re.compile(
    r"U[A-Z2]|BRA|BRX|JMP|CALL|RET|BSSY|BSYNC|BREAK|BMOV|WARPSYNC|YIELD|NOP|ELECT|VOTEU|R2UR|S2UR|WARPGROUP|CCTL|ERRBAR"
    r"|CGAERRBAR|ACQBULK|PREEXIT|ENDCOLLECTIVE|LEPC|B2R|QSPC|SYNCS|BPT"
)
_UNMODELLED = re.compile(r"UTMAPF|UBLKPF|CCTL.*PF|CALL\.ABS")  # prefetches, and calls such as printf
_ACTIONS = {
    r"(LDGDEPBAR)": "COPY_COMMIT",
    r"LDGSTS": "COPY",
    r"ARRIVES": "COPY_ARRIVE",
    r"(LDG|LDS|LDSM|LD)\b": "ACCESS",
    r"(STG|STS|STSM|ST)\b": "STORE",
    r"(ATOM[GS]?|REDG?)\b": "ATOMIC",
    r"LDL": "LOCAL_LOAD",
    r"STL": "LOCAL_STORE",
    r"LDC|MATCH": "CONSTANT",
    r"SHFL|REDUX|MOVM": "SHUFFLE",
    r"S2R": "IDENTITY",  # such as threadIdx, which takes a pass of the banks
    r"DEPBAR": "COUNT_WAIT",
    r"WARPGROUP\.DEPBAR": "WGMMA_WAIT",
    r"UTMALDG|UBLKCP\.S\.G": "TMA_LOAD",
    r"UTMASTG|UTMAREDG|UBLK(CP|RED)\.G": "TMA_STORE",
    r"UBLK(CP|RED)|STAS|REDAS": "REMOTE_COPY",
    r"UTMACMDFLUSH": "TMA_COMMIT",
    r"SYNCS\.ARRIVE": "ARRIVE",
    r"SYNCS\.PHASECHK": "WAIT",
    r"BAR\.ARV": "BARRIER_ARRIVE",
    r"BAR\b": "BARRIER",
    r"UCGABAR_ARV": "CLUSTER_ARRIVE",
    r"UCGABAR_WAIT": "CLUSTER_WAIT",
    r"MEMBAR|FENCE": "FENCE",
    r"EXIT": "EXIT",
}
_THROUGH_LOAD_STORE = "COPY", "ACCESS", "STORE", "ATOMIC", "LOCAL_LOAD", "LOCAL_STORE", "SHUFFLE"


@dataclass(frozen=True)
class Cost:
    """As `Instruction` in records.h."""

    action: str = "PLAIN"
    unit: str = "ISSUE"
    number: int = 0
    pending: int = 0
    interval: float = 1
    latency: float = 1
    passes: float = 1
    fp32_cycles: float = 0


def table(instructions: Sequence[Instruction], chip: Calibration) -> tuple[Array, list[int]]:
    """The instructions as schedulers.c takes them, and the numbers of those that the model does not know."""
    rows, unknown, known = [], [], dict[tuple[str, str], Cost | None]()
    # A prefetch before `griddepcontrol.wait` overlaps the launch before, and can save only the first trip to memory.
    wait = max((each.ptx_line for each in instructions if each.name == "ACQBULK"), default=0)
    early = {index for index, each in enumerate(instructions) if "PF" in each.opcode and each.ptx_line < wait}
    for index, each in enumerate(instructions):
        key = each.opcode, each.operands if re.search("DEPBAR|GMMA|^(LD|ST)L", each.opcode) else ""
        if key not in known:
            known[key] = _product(each, chip) or _action(each, chip) or _arithmetic(each, chip)
        unknown += [index] * (known[key] is None and index not in early)
        action, unit, *rest = vars(known[key] or Cost()).values()
        in_pipe = action == "PLAIN" and unit not in ("ISSUE", "SPECIAL")
        reads = _register_reads(each, instructions[index - 1]) if in_pipe else (0, 0, 0, 0)
        rows.append((ACTIONS[action], UNITS[unit], each.stall, each.sets, each.frees, each.waits, *rest, *reads))
    return np.array(rows, INSTRUCTION), unknown


def _register_reads(instruction: Instruction, before: Instruction) -> tuple[int, int, int, int]:
    """The even and odd registers that it reads, and those of them that the instruction before has kept at hand."""
    counts, kept = [0, 0, 0, 0], before.sources
    for register, (slot, count) in {
        first: (slot, count) for slot, (first, count, _) in instruction.sources.items()
    }.items():
        for number in range(register, register + count):
            counts[number % 2] += 1
            counts[2 + number % 2] += kept.get(slot) == (register, count, True)
    return counts[0], counts[1], counts[2], counts[3]


def _arithmetic(instruction: Instruction, chip: Calibration) -> Cost | None:
    for pattern, (unit, probe) in _PIPES.items():
        if re.match(pattern, instruction.opcode):
            interval = round(SCHEDULERS / chip[f"pipe.{probe}.rate"])
            cost = Cost(unit=unit, interval=interval, latency=chip[f"pipe.{probe}.latency"])
            if probe == "int32_mul_high":  # Nothing runs on the FP32 pipe beside it.
                return replace(cost, fp32_cycles=2 * SCHEDULERS / chip["mix.fp32_fma+int32_mul_high.rate"] - 1)
            return cost
    if _ISSUE_ONLY.match(instruction.opcode) and not _UNMODELLED.match(instruction.opcode):
        return Cost(latency=chip["shared.load_4.latency"])
    return None


def _action(instruction: Instruction, chip: Calibration) -> Cost | None:
    opcode = instruction.opcode
    action = next((action for pattern, action in _ACTIONS.items() if re.match(pattern, opcode)), None)
    if action is None:
        return None
    cost = Cost(
        action, "LOAD_STORE" if action in _THROUGH_LOAD_STORE else "ISSUE", latency=chip["shared.load_4.latency"]
    )
    match action:
        case "ACCESS" | "COPY":  # whether L1 keeps it
            return replace(cost, number=not re.search(r"BYPASS|STRONG\.(GPU|SYS)", opcode))
        case "ATOMIC" if "CAST" in opcode:  # a loop, which lanes that share an address go round one by one
            turn = 2 * cost.latency + chip["branch.loop.latency"]
            return replace(cost, number=-1, latency=turn, passes=chip["shared.atomic_add_fp32.interval"])
        case "ATOMIC" if opcode.startswith("ATOMS.CAS"):
            return replace(cost, passes=chip["shared.atomic_cas.interval"])
        case "LOCAL_LOAD" | "LOCAL_STORE":
            fixed = re.search(r"\[R1(?:\+(0x\w+))?\]", instruction.operands)  # R1 points to the stack.
            word = int(fixed[1] or "0", 16) // 4 if fixed else -1
            return replace(cost, number=word, passes=max(instruction.width // 4, 1))
        case "SHUFFLE":
            probe = "pipe.warp_sum" if instruction.name == "REDUX" else "pipe.shuffle"
            return replace(cost, latency=chip[f"{probe}.latency"], passes=round(1 / chip[f"{probe}.rate"]))
        case "COUNT_WAIT" | "WGMMA_WAIT":
            scoreboard, pending = re.findall(r"(?i)SB(\d), (0x\w+)", instruction.operands)[0]
            return replace(cost, number=int(scoreboard), pending=int(pending, 16))
        case "ARRIVE":  # whether it may be another block's
            return replace(cost, number=".RED" in opcode)
        case "FENCE" if re.search(r"\.(GPU|SYS)", opcode):
            return replace(cost, number=1, latency=chip["fence.store_threadfence.latency"])
        case "FENCE":
            return replace(cost, latency=chip["fence.store_proxy_async.latency"] / 2)  # that is two instructions
    return cost


def _product(instruction: Instruction, chip: Calibration) -> Cost | None:
    opcode, sparse = instruction.opcode, ".SP" in instruction.opcode
    if shape := re.match(r"([HQIB])GMMA\..*?64x(\d+)x(\d+)", opcode):
        columns, depth = int(shape[2]), int(shape[3])
        kind = "tf32" if "TF32" in opcode else "bf16" if shape[1] == "H" else "e4m3"
        flops = 2 * 64 * columns * (32 if shape[1] == "B" else depth) / (1 + sparse)
        interval = flops / chip[f"wgmma.{kind}.a_in_shared.rate_of_2"]
        a_in_shared = bool(re.match(r"R\w+, gdesc", instruction.operands))
        passes = (64 * 32 * a_in_shared + columns * 32 * (1 + sparse)) / _PASS / SCHEDULERS
        alone = f"wgmma.bf16.a_in_{'shared' if a_in_shared else 'registers'}"
        latency = (
            chip[f"{alone}.latency"] - 2 * 64 * 256 * 16 / chip[f"{alone}.rate_of_1"] - chip["branch.loop.latency"]
        )
        return Cost("WGMMA", "TENSOR", "gsb" in instruction.operands, 0, interval, latency, passes)
    if shape := re.match(r"([HIBD])MMA\.(?:SP\.)?(16|8)x?8x?(\d+)", opcode):
        depth = int(shape[3]) // (8 if shape[1] == "B" else 1)
        kind = {"I": "int8", "B": "int8", "D": "fp64"}.get(shape[1]) or ("tf32" if "TF32" in opcode else "bf16")
        kind = "f16_k8" if kind == "bf16" and depth == 8 else kind
        rate = chip[f"mma.{kind}.rate"] * (chip["mma.sparse_bf16.rate"] / chip["mma.bf16.rate"] if sparse else 1)
        interval = 2 * int(shape[2]) * 8 * depth * SCHEDULERS / rate
        return Cost(unit="TENSOR", interval=interval, latency=chip[f"mma.{kind}.latency"])
    return None
