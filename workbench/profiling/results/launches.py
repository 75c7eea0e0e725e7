"""What one launch's metrics mean: its main figures, its limit, its traffic, its arithmetic and its occupancy."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from workbench.profiling.results import units

_ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
BUSY = 60  # per cent. As in ncu's own rule, a kernel that loads no unit this much is limited by latency.

# The figures that we explain. Each has the names that it goes by: raw metrics, then labels of the details page.
FIGURES = {
    "duration": ("gpu__time_duration.sum", "Duration"),
    "tensor": (
        "sm__pipe_tensor_cycles_active" + _ELAPSED,
        "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active",
        "SM: Pipe Tensor Cycles Active",
    ),
    "compute": ("sm__throughput" + _ELAPSED, "Compute (SM) Throughput"),
    "dram": ("gpu__dram_throughput" + _ELAPSED, "dram__throughput" + _ELAPSED, "DRAM Throughput"),
    "l2": ("lts__throughput" + _ELAPSED, "L2 Cache Throughput"),
    "l1": ("l1tex__throughput.avg.pct_of_peak_sustained_active", "L1/TEX Cache Throughput"),
    "occupancy": ("sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"),
    "occupancy_limit": ("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"),
    "blocks_by_registers": ("launch__occupancy_limit_registers", "Block Limit Registers"),
    "blocks_by_shared_memory": ("launch__occupancy_limit_shared_mem", "Block Limit Shared Mem"),
    "blocks_by_warps": ("launch__occupancy_limit_warps", "Block Limit Warps"),
    "blocks_by_block_slots": ("launch__occupancy_limit_blocks", "Block Limit SM"),
    "blocks_by_barriers": ("launch__occupancy_limit_barriers", "Block Limit Barriers"),
    "wavefronts": ("memory_l1_wavefronts_shared",),
    "ideal_wavefronts": ("memory_l1_wavefronts_shared_ideal",),
    "conflict_cycles": ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",),
    "sectors": ("memory_l2_theoretical_sectors_global",),
    "ideal_sectors": ("memory_l2_theoretical_sectors_global_ideal",),
    "instructions": ("smsp__inst_executed.sum", "inst_executed", "Executed Instructions"),
    "l1_hits": ("l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate"),
    "l2_hits": ("lts__t_sector_hit_rate.pct", "L2 Hit Rate"),
    "dram_rate": ("dram__bytes.sum.per_second", "Memory Throughput (byte/s)"),
    "blocks": ("launch__grid_size", "Grid Size"),
    "threads": ("launch__block_size", "Block Size"),
    "registers": ("launch__registers_per_thread", "Registers Per Thread"),
    "static_shared": ("launch__shared_mem_per_block_static", "Static Shared Memory Per Block"),
    "dynamic_shared": ("launch__shared_mem_per_block_dynamic", "Dynamic Shared Memory Per Block"),
    "sms": ("launch__sm_count", "device__attribute_multiprocessor_count", "# SMs"),
}
UNITS = {
    "tensor": ("Tensor cores", "The share of cycles in which the tensor cores were at work."),
    "compute": ("Instructions", "The load on the SM's busiest instruction pipeline or scheduler, against its peak."),
    "l1": ("L1 and shared memory", "The load on the unit that serves both, replays for bank conflicts included."),
    "l2": ("L2 cache", "The load on the cache that all SMs share, against its peak."),
    "dram": ("Device memory", "Bytes read and written, against the memory's peak bandwidth."),
}
_LIMITS = {"tensor": "tensor cores", "compute": "instructions", "l1": "L1 and shared memory", "l2": "L2 cache"}
_LIMITS |= {"dram": "device memory"}
_PIPELINES = {
    "sm__pipe_fp64_cycles_active": "FP64 arithmetic",
    "sm__pipe_fma_cycles_active": "FP32 arithmetic",
    "sm__pipe_fmaheavy_cycles_active": "FP32 and integer products",
    "sm__pipe_alu_cycles_active": "integer and logic instructions",
    "sm__inst_executed_pipe_xu": "special functions and conversions",
    "sm__inst_executed_pipe_lsu": "load and store instructions",
    "sm__issue_active": "issuing instructions",
}
_LOOKUPS, _FROM_L2, _TO_L2 = "l1tex__t_sectors_pipe_lsu_mem_", "l1tex__m_xbar2l1tex_read", "l1tex__m_l1tex2xbar_write"
PATHS = {  # Each path's bytes are the sum of these counters.
    "memory to L2": ("dram__bytes_read",),
    "L2 to memory": ("dram__bytes_write",),
    "L2 to SMs": (f"{_FROM_L2}_bytes",),
    "SMs to L2": (f"{_TO_L2}_bytes",),
    "L1 to threads": (f"{_LOOKUPS}global_op_ld", f"{_LOOKUPS}local_op_ld"),
    "threads to L1": (*(f"{_LOOKUPS}global_op_{op}" for op in ("st", "atom", "red")), f"{_LOOKUPS}local_op_st"),
    "cp.async": ("sm__sass_l1tex_m_xbar2l1tex_read_bytes_mem_global_op_ldgsts_cache_bypass",),
    "TMA loads": (f"{_FROM_L2}_bytes_mem_global_op_tma_ld",),
    "TMA stores": (f"{_TO_L2}_bytes_mem_global_op_tma_st", f"{_TO_L2}_bytes_mem_global_op_tma_red"),
}
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio|Stall (.+)")
_TENSOR_PEAK = re.compile(
    r"(sm__ops_path_tensor_(?:op_(\w+?)_)?src_(\w+?)(?:_dst_\w+?)?(_sparsity_o\w+)?)\.sum\.peak_sustained"
)

# After the table of warp stall reasons in NVIDIA's Nsight Compute Profiling Guide.
STALLS = {
    "barrier": "Waiting at a barrier for the block's other warps.",
    "branch_resolving": "Waiting for the target of a branch.",
    "dispatch_stall": "Ready, but held back by the dispatcher.",
    "drain": "Finished, and waiting for its last stores.",
    "gmma": "Waiting on a wgmma fence or wait.",
    "imc_miss": "Waiting for a constant that was not in its cache.",
    "lg_throttle": "The queue of global and local memory instructions is full; fewer, wider accesses help.",
    "long_scoreboard": "Waiting for data from global or local memory.",
    "math_pipe_throttle": "The arithmetic pipeline that it needs, such as the tensor core, is busy.",
    "membar": "Waiting at a memory fence.",
    "mio_throttle": "The queue to shared memory and L1 is full; bank conflicts and scattered accesses fill it.",
    "misc": "Held up for another hardware reason.",
    "no_instruction": "Waiting for its next instruction to be fetched.",
    "not_selected": "Ready, but another warp went first; a large figure means that there are warps to spare.",
    "selected": "Not stalled: issuing an instruction.",
    "short_scoreboard": "Waiting for data from shared memory, or for a special function.",
    "sleeping": "All its threads are asleep or blocked.",
    "tex_throttle": "The queue of texture instructions is full.",
    "wait": "Waiting out the fixed latency of an earlier instruction.",
}


class Figure(NamedTuple):
    name: str
    value: float  # NaN if it was not collected
    text: str
    meaning: str
    noise: float = 0  # a size below which a change of it means little


@dataclass(frozen=True, eq=False)
class Launch:
    metrics: Mapping[str, float]  # those that have a value

    def first(self, *names: str) -> float:
        return next((self.metrics[name] for name in names if name in self.metrics), math.nan)

    @cached_property
    def figures(self) -> dict[str, float]:
        found = {key: self.first(*names) for key, names in FIGURES.items()}
        ratios = {"conflict_ratio": "wavefronts", "sector_ratio": "sectors"}
        return found | {key: found[count] / (found[f"ideal_{count}"] or math.nan) for key, count in ratios.items()}

    @cached_property
    def stalls(self) -> pd.Series:
        matches = ((_STALL.fullmatch(name), value) for name, value in self.metrics.items())
        cycles = {(m[1] or m[2]).lower().replace(" ", "_"): value for m, value in matches if m}
        return pd.Series(cycles, dtype=float, name="cycles").sort_values(ascending=False)

    def main_stalls(self, count: int) -> list[str]:
        return list(self.stalls.drop("selected", errors="ignore").index[:count])

    @property
    def room(self) -> dict[str, float]:
        """The blocks that an SM could hold, by each resource."""
        return {k[10:].replace("_", " "): v for k, v in self.figures.items() if k.startswith("blocks_by_") and v > 0}

    @property
    def scarcest(self) -> str:
        return " and ".join(resource for resource, blocks in self.room.items() if blocks == min(self.room.values()))

    def limit(self) -> tuple[str, str]:
        """The busiest unit, or "latency" if none is `BUSY`; and the evidence. Both are empty if ncu collected none."""
        figures = self.figures
        loads = {unit: figures[unit] for unit in UNITS if not math.isnan(figures[unit])}
        if not loads:
            return "", ""
        # L1's figure leaves out the cycles in which an SM had no block.
        if "l1" in loads:
            active = self.first("sm__cycles_active.avg", "SM Active Cycles")
            share = active / (self.first("gpc__cycles_elapsed.max", "Elapsed Cycles") or math.nan)
            loads["l1"] *= share if share < 0.9 else 1
        unit = max(loads, key=lambda unit: loads[unit] + 2 * (unit != "compute"))  # which counts the others' work too
        name, pipelines = _LIMITS[unit], {self.first(key + _ELAPSED): label for key, label in _PIPELINES.items()}
        if unit == "compute":
            name = next((label for load, label in pipelines.items() if abs(load - loads[unit]) < 0.5), name)
        if loads[unit] >= BUSY:
            evidence = [f"{loads[unit]:.0f}% busy."]
        elif math.isnan(figures["compute"] + figures["dram"] + figures["l1"]):
            return "", ""
        else:
            name, evidence = "latency", [f"No unit is {BUSY}% busy. The busiest is {name}, at {loads[unit]:.0f}%."]
        if figures["blocks"] < figures["sms"]:
            evidence.append(f"The grid has blocks for {figures['blocks']:.0f} of the {figures['sms']:.0f} SMs.")
        elif name == "latency" and figures["occupancy_limit"] <= 50 and self.room:
            evidence.append(f"Occupancy is capped at {figures['occupancy_limit']:.3g}% by {self.scarcest}.")
        return name, " ".join(evidence)

    def explained(self, reasons: list[str]) -> Iterator[Figure]:
        figures = self.figures

        def figure(name: str, value: float, text: str, meaning: str, noise: float = 0) -> Figure:
            return Figure(name, value, "not collected" if math.isnan(value) else text, meaning, noise)

        time = figures["duration"] / 1e9
        yield figure(
            "Duration", time, units.seconds(time), "One launch, alone on the GPU, by default from cold caches."
        )
        for key, (label, sentence) in UNITS.items():
            yield figure(label, figures[key], f"{figures[key]:.1f}%", sentence, 10)

        sentence = "Warps resident on an SM, against the most that it can hold"
        if self.room and figures["occupancy_limit"] < 100:
            sentence += f"; capped at {figures['occupancy_limit']:.3g}% by {self.scarcest}"
        yield figure("Occupancy", figures["occupancy"], f"{figures['occupancy']:.1f}%", sentence + ".", 5)

        ratio = figures["sector_ratio"]
        sentence = (
            "Sectors of global memory touched, over the fewest that would hold the same bytes; 1 means coalesced."
        )
        if figures["ideal_sectors"] == 0:
            yield Figure("Global sectors", 1, "no global loads or stores", sentence)
        else:
            yield figure("Global sectors", ratio, f"{ratio:.2f}x", sentence)

        ratio, cycles = figures["conflict_ratio"], figures["conflict_cycles"]
        sentence = "Shared-memory wavefronts over the fewest that the same accesses could take; 1 means no conflicts."
        if figures["ideal_wavefronts"] == 0:
            yield Figure("Bank conflicts", 1, "no shared loads or stores", sentence)
        elif math.isnan(ratio) and not math.isnan(cycles):
            sentence = "Replays of shared accesses, also those lost to other traffic."
            yield Figure("Bank conflicts", math.nan, f"{cycles:,.0f}", sentence)
        else:
            yield figure("Bank conflicts", ratio, f"{ratio:.2f}x", sentence)

        count, moved = figures["instructions"], figures["dram_rate"] * time
        yield figure("Instructions run", count, units.scaled(count, "").strip(), "Each counts once for a warp.")
        yield figure("Bytes moved", moved, units.scaled(moved, "B"), "To and from device memory.", 1e6)

        if self.stalls.empty:
            yield figure(
                "Stalls", math.nan, "", "Why warps wait. `--page raw` or the .ncu-rep has them, with WarpStateStats."
            )
        for reason in reasons:
            cycles, noise = self.stalls.get(reason, math.nan), self.stalls.sum() / 4
            yield figure(f"Stall: {reason}", cycles, f"{cycles:.2f} cycles/issue", STALLS.get(reason, ""), noise)

    def traffic(self) -> dict[str, float]:
        """Bytes on each path, as "from to". What was not collected is NaN."""
        paths = {"shared and threads": 128 * self.figures["wavefronts"]}
        for path, names in PATHS.items():
            sums = {name: self.first(f"{name}.sum", f"{name.replace('bytes_', 'bytes_op_')}.sum") for name in names}
            found = [value * (32 if "_sectors_" in name else 1) for name, value in sums.items() if value >= 0]
            paths[path] = sum(found) if found else math.nan
        return paths

    @property
    def bandwidth(self) -> float:
        """The most bytes a second that device memory could move."""
        peak = self.first("dram__bytes.sum.peak_sustained") * self.first("dram__cycles_elapsed.avg.per_second")
        return peak if peak > 0 else self.figures["dram_rate"] / (self.figures["dram"] / 100 or math.nan)

    def arithmetic(self) -> dict[str, tuple[float, float]]:
        """For each kind of arithmetic: the operations a second that the launch did, and the most at its clock."""
        hertz, found = self.first("sm__cycles_elapsed.avg.per_second"), {}
        for name, letter in ("fp32", "f"), ("fp64", "d"):
            weights = {"add": 1, "mul": 1, "fma": 2, "add2": 2, "mul2": 2, "fma2": 4}
            done = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum.per_cycle_elapsed"
            rate = sum(weight * self.metrics.get(done.format(letter + op), 0) for op, weight in weights.items())
            peak = 2 * self.first(f"sm__sass_thread_inst_executed_op_{letter}fma_pred_on.sum.peak_sustained")
            found[name] = rate * hertz, peak * hertz
        for match in filter(None, map(_TENSOR_PEAK.fullmatch, self.metrics)):
            key, instruction, source, sparsity = match.groups("")
            unit = {"": "tensor", "hmma": "mma", "imma": "mma"}.get(instruction, instruction)
            name = f"{source.replace('_', '/')} {'wgmma' if 'gmma' in unit else unit}" + " sparse" * sparsity.endswith(
                "on"
            )
            rate = self.metrics.get(f"{key}.sum.per_cycle_elapsed", 0) * hertz
            if rate and (sparsity or f"{key}_sparsity_off.sum.peak_sustained" not in self.metrics):
                found[name] = max(found.get(name, (0, 0)), (rate, self.metrics[match[0]] * hertz))
        # A count that names no instruction repeats those that do, under the peak of sparse products.
        repeats = {name.split()[0] + " tensor" for name in found if "mma" in name}
        return {name: rates for name, rates in found.items() if rates[1] > 0 and name not in repeats}
