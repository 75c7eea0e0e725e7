"""From measured rates to the costs of records.h, in cycles. Each line says which microbenchmarks give which cost."""

from __future__ import annotations

import numpy as np

from workbench.profiling.model.calibration import Calibration
from workbench.profiling.model.sm.engine import SCHEDULERS
from workbench.profiling.model.trace.contention import SLICE_RUN, Contention
from workbench.profiling.model.trace.requests import LINE, SECTOR

_LOOP_INSTRUCTIONS, _LOOP_STALLS = 4, 24  # of the loop that measures branches, as its machine code has them
_INSTRUCTION_BYTES = 16
_CHAIN_STEPS = 3  # between two loads in the chain that measures constant memory
_CARVE_OUTS = 0, 8, 16, 32, 64, 100, 132, 164, 196, 228  # KiB of L1 that can become shared memory
_L1_AND_SHARED = 256  # KiB


def l1_bytes(shared_bytes: int) -> int:
    """What is left for L1 when an SM's blocks have so much shared memory."""
    return _L1_AND_SHARED - next((size for size in _CARVE_OUTS if size << 10 >= shared_bytes), _CARVE_OUTS[-1]) << 10


def l2_bytes(chip: Calibration) -> float:
    """What each half of L2 holds: the largest footprint at which an SM's latency has not yet risen."""
    return max(float(size) for size, cycles in chip.curve("l2.latency").items() if cycles < 1.25 * chip["l2.latency"])


def on_sm(chip: Calibration) -> dict[str, float]:
    """The costs that depend on nothing outside the SM."""
    shared, wake = (
        chip["shared.load_4.latency"],
        chip["mbarrier.handover.latency"] - chip["mbarrier.arrive_wait.latency"],
    )
    barrier = chip.curve("barrier.syncthreads.latency")
    issue, beside = chip.curve("wgmma.bf16.n256_issue.latency"), chip.curve("wgmma.bf16.n64_beside_tma.latency")
    barrier_warp = (barrier[32] - barrier[1]) / 31
    return {
        "branch": chip["branch.loop.latency"] - _LOOP_STALLS,
        "branch_slots": SCHEDULERS / chip["branch.loop.rate"] - _LOOP_INSTRUCTIONS,
        "shared_latency": shared,
        "pass_latency": (chip.at("shared.load_4.latency", 128) - shared) / 31,
        "remote_latency": chip["shared.remote_load_16.latency"],
        "remote_pass": chip["shared.remote_load_16.interval"] / chip["shared.load_16.interval"],
        "constant_pass": chip["constant.load.interval"],
        "constant_turn": (chip.at("constant.load.latency", 32) - chip["constant.load.latency"]) / 31,
        "constant_latency": chip["constant.load.latency"] - _CHAIN_STEPS * chip["pipe.int32_logic.latency"],
        "l1_latency": chip["l1.latency"],
        "l1_request": chip["l1.read.interval"],
        "l1_line": chip.at("l1.read.interval", 132) / 32,
        "read_sector": SECTOR / chip["l2.read.sm"],
        "read_request": 4 / chip.at("l2.read_strided.sm", 128),
        "write_sector": SECTOR / chip["l2.write.sm"],
        "copy_latency": chip["cp_async.l2.latency"] - chip["l2.latency"],
        "tma_latency": chip["tma.load.l2.latency"] - chip["l2.latency"] - wake - shared,
        "tma_read_latency": chip["tma.store.until_read.latency"],
        "tma_row": 16 / chip.at("tma.load_by_box.l2.sm", "128x16"),
        "tma_byte": 1 / chip["tma.load_by_box.l2.sm"],
        "barrier_warp": barrier_warp,
        "barrier_latency": barrier[1] - barrier_warp,
        "mbarrier_wake": wake,
        "remote_arrival": chip["mbarrier.remote_handover.latency"] - chip["mbarrier.handover.latency"],
        "cluster_latency": chip["barrier.cluster_relaxed.latency"],
        "wgmma_queue": round(32 - (issue[32] - issue[1]) / ((issue[32] - issue[16]) / 16)),
        "tma_bank_byte": (beside[64 << 10] - beside[0]) / (64 << 10),
        "mma_slots": chip.at("mma.bf16.among_fp32.interval", 8) - 8,
    }


def of_code(chip: Calibration) -> dict[str, float]:
    """The lines that the SM's two caches of code hold, and the cycles that a line takes from beyond each.

    A cache holds the longest loop that is nearly as fast as the shortest that misses the cache before it.
    """
    rates = {float(size) / LINE: rate for size, rate in chip.curve("instruction_cache.rate").items()}
    found: dict[str, float] = {}
    for cache in "near", "far":
        found[f"{cache}_code"] = max(lines for lines, rate in rates.items() if rate > 0.75 * max(rates.values()))
        rates = {lines: rate for lines, rate in rates.items() if lines > found[f"{cache}_code"]} or rates
        found[f"{cache}_fetch"] = LINE / _INSTRUCTION_BYTES * SCHEDULERS / max(rates.values())
    return found


def _harmonic(count: int) -> float:
    """The longest of so many random (exponential) waits, over the mean of one."""
    return sum(1 / n for n in range(1, count + 1))


def _waits_under_load(chip: Calibration, name: str, passes: int) -> tuple[float, float]:
    """The seconds that a load on memory adds to a line's latency, by Little's law, and that load: the last below 80%.

    Each line's wait is random, and a warp of that microbenchmark waits for the longest of four.
    """
    curve = [
        (float(flight) * passes * chip.card["sm_count"] / rate, rate / chip[name])
        for flight, rate in chip.curve(name).items()
    ]
    seconds, load = max(point for point in curve if point[1] < 0.8)
    return (seconds - curve[0][0]) / _harmonic(4), load


def memory_seconds(chip: Calibration, read: float, written: float) -> float:
    """For so many bytes. Turning between reads and writes costs time."""
    mixed = 2 * min(read, written) / (read + written or 1)
    return (read + written) / (chip["dram.read.chip"] + (chip["dram.copy.chip"] - chip["dram.read.chip"]) * mixed**2)


def patch_bytes(chip: Calibration) -> float:
    """What it costs if a sector that L2 lacks is written in parts, in the bytes of an even stream."""
    cold, cached = (chip.at(f"{level}.write_strided.chip", LINE) for level in ("dram", "l2"))
    return 4 * (1 / cold - 1 / cached) * chip["dram.read.chip"]


def collision_bytes(chip: Calibration) -> float:
    """What it costs memory if warps that are out of step update one line, in the bytes of an even stream."""
    shared = [1 / rate for offset, rate in chip.curve("dram.update.chip").items() if offset]
    return 2 * LINE * (sum(shared) / len(shared) - 1 / chip["dram.copy.chip"]) * chip["dram.read.chip"]


def of_memory(chip: Calibration, hertz: float, share: float, written: float, one_wave: bool) -> dict[str, float]:
    """For an SM with `share` of the chip's traffic, of which `written` is writes.

    L2 and memory have clocks of their own, so their costs in the SM's cycles follow the SM's clock.
    """
    slower = hertz / chip["clock.dram"]
    mixed, byte = 1 - abs(1 - 2 * written), memory_seconds(chip, 1 - written, written) * hertz / share
    waits, load = _waits_under_load(chip, "dram.read.chip", 1)
    queueing = waits * (1 - load) / load
    waits, load = _waits_under_load(chip, "dram.copy.chip", 2)
    turning = waits / load - queueing / (1 - load)
    # A warp that waits for eight lines waits for the slowest, and each takes a cycle to ask for.
    near, far = (chip.curve(f"{level}.latency_of_median_sm") for level in ("l2", "dram"))
    spread = (far[8] - far[1] - 7) / (_harmonic(8) - 1)
    # The spread has an end, which shows in how much longer the slowest of a large box's lines takes than one line.
    boxes, cached = (chip.curve(f"tma.load.{level}.latency") for level in ("dram", "l2"))
    longest = boxes["128x128"] - cached["128x128"] - (boxes["1x128"] - cached["1x128"])
    # Some SMs lie further from L2. If they cannot be given fewer blocks, the launch ends with them.
    latency = chip["l2.latency"] + one_wave * (chip["l2.latency_of_slowest_sm"] - near[1])
    return {
        "l2_latency": latency * slower,
        "l2_far": (chip.at("l2.latency", 1.5 * l2_bytes(chip)) - chip["l2.latency"]) * slower,
        "dram_latency": (latency + far[1] - near[1]) * slower,
        "dram_spread": spread * slower,
        "dram_longest": longest * slower,
        "dram_queueing": queueing * hertz,
        "dram_turning": turning * mixed * hertz,
        "l2_request": 4 * hertz / share / chip.at("l2.read_strided.chip", 128),
        "l2_read_sector": SECTOR * hertz / share / chip["l2.read.chip"],
        # L2 delivers more when blocks read the same lines. They seldom keep step, so the least such rate counts.
        "l2_shared_sector": SECTOR
        * chip["clock.l2"]
        / share
        / min(list(chip.curve("l2.read_shared.chip").values())[1:]),
        # Of a line that two SMs read, three times in four one of them is not in its half.
        "l2_link_sector": SECTOR * hertz / share / (0.75 * chip["dram.read_together.chip"]),
        "l2_write_sector": SECTOR * hertz / share / chip["l2.write.chip"],
        "l2_write_request": SECTOR * hertz / share / chip.at("l2.write_in_pieces.chip", SECTOR),
        "l2_partial_request": 4 * hertz / share / chip.at("l2.write_in_pieces.chip", 4),
        "l2_atomic": hertz / share / chip["atomic.add_fp32.along_l2"],
        "dram_atomic": hertz / share / chip["atomic.add_fp32.along_dram"],
        "l2_atomic_request": hertz / share / chip["atomic.add_fp32.a_line_apart"],
        # A write waits in L2 until a new line pushes it out, so reads and writes both pay for their part of that.
        "dram_read_byte": byte * (1 + written),
        "dram_write_byte": byte * written,
    }


def contended_seconds(chip: Calibration, hot: Contention) -> float:
    """Atomics on one sector take turns, and so do those that one slice of L2 serves. A whole sector is quickest."""
    dense, apart = chip.curve("atomic.add_int32.dense"), chip.curve("atomic.add_int32.a_line_apart")
    whole, part = SECTOR / 4 / dense[32], 32 * LINE / SLICE_RUN / apart[32]
    # The more runs of bytes there are, the more of them share a slice. Both curves show how many slices are at work.
    slices = [
        np.interp(hot.runs, [float(count) * size / SLICE_RUN for count in curve], np.array(list(curve.values())) * turn)
        for curve, size, turn in ((dense, 4, whole * 4 / SECTOR), (apart, LINE, part))
    ]
    few = 1 < hot.runs <= max(map(float, dense)) * 4 / SLICE_RUN  # Beyond the curve, L2's own rate is the limit.
    crowding = max(hot.runs / float(np.mean(slices)), 1) if few else 1
    on_sector = hot.on_sector / chip.at(f"atomic.add_{'fp32' if hot.floats else 'int32'}.dense", 1)
    return max(on_sector, hot.on_slice * crowding * (part + (whole - part) * hot.whole))


def of_dispatch(chip: Calibration, threads: int, cluster: int) -> dict[str, float]:
    cycles = chip.card["sm_count"] * chip["clock.idle"]
    longest, seconds = max(chip.curve("launch.empty").items())
    lead = chip.at("launch.empty", 128) + float(longest) / chip.at("launch.block_rate", 128) - seconds
    return {
        "block_lead": lead * chip["clock.idle"],
        "block_interval": cycles / chip.at("launch.block_rate", threads),
        "block_latency": cycles / chip.at("launch.block_rate_whole_sms", cluster),
    }


def clock(chip: Calibration, tensor_load: float, opcodes: set[str], arriving: float = 0) -> float:
    """Any tensor-core work lowers the clock at once. More of it lowers it further, as do bytes `arriving` a cycle."""
    if not tensor_load:
        return chip["clock.fp32"]
    light = chip["clock.mma_by_warps"]
    heavy = chip[
        "clock.wgmma_e4m3" if "QGMMA" in opcodes else "clock.wgmma_bf16" if "HGMMA" in opcodes else "clock.mma"
    ]
    heavy *= chip.at("clock.wgmma_beside_tma", arriving) / chip.at("clock.wgmma_beside_tma", 0)
    return light + (heavy - light) * max(2 * tensor_load - 1, 0)


def launch_seconds(chip: Calibration, overlaps: bool) -> float:
    """What a launch in a graph takes beyond its blocks' own time."""
    saved = chip.at("launch.touch", 128) - chip.at("launch.touch_dependent", 128)
    return chip.at("launch.empty", 128) - saved * overlaps
