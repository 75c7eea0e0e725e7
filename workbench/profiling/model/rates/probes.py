"""The ways to take one measurement: time a loop from inside, time a launch from outside, or ask the driver."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, TypeVar

import numpy as np
import torch

import workbench as wb
from workbench import kernels, profiling

KIB, MIB = 1 << 10, 1 << 20
REPEATS = 5
LOOP_SECONDS = 1e-3
ROW = 4096
"""The width of the matrix that tma.cu copies."""

Scale = Literal["cycles", "slowest cycles", "per cycle", "per second"]
X = TypeVar("X", int, float, str)


@dataclass(frozen=True)
class Probe:
    """A kernel of this folder, and the shape of its launch."""

    file: str
    name: str
    defines: Mapping[str, object] = field(default_factory=dict)
    threads: int = 32
    blocks: int = 1
    per_sm: bool = False
    """Whether `blocks` is for each SM, rather than in all."""
    cluster: int = 1
    shared: int = 0
    arch: str | None = None
    """The least that a card must have. The kernel is always built for the card at hand."""

    def kernel(self) -> wb.Kernel:
        source = Path(__file__).with_name(self.file)
        return wb.Kernel(source, self.name, None, self.defines, include_dirs=[kernels.INCLUDE], label=self.name)

    def grid(self, kernel: wb.Kernel) -> int:
        if not self.per_sm:
            return self.blocks
        resident = kernel.resident_blocks(wb.chip(), self.threads, self.shared, self.cluster)
        return min(self.blocks * wb.chip().sm_count, resident) // self.cluster * self.cluster

    def launch(self, kernel: wb.Kernel, grid: int, *args: object, overlap: bool = False) -> None:
        cluster = self.cluster if self.cluster > 1 else None
        kernel(grid, self.threads, args, self.shared, cluster=cluster, overlap=overlap)

    def simulate(self) -> None:
        """Run a tiny launch in the simulator, which raises if the kernel has a fault."""
        self.launch(self.kernel(), self.cluster, torch.zeros(self.cluster * self.threads))

    def samples(self) -> list[float]:
        raise NotImplementedError


@dataclass(frozen=True)
class Resident(Probe):
    """How many clusters the card holds at once, by the driver's account."""

    def samples(self) -> list[float]:
        return [self.kernel().resident_blocks(wb.chip(), self.threads, self.shared, self.cluster) // self.cluster]


@dataclass(frozen=True)
class Timed(Probe):
    """The seconds of a launch as `profiling.measure` takes them."""

    overlap: bool = False

    def seconds(self, grid: int) -> np.ndarray:
        kernel, data = self.kernel(), torch.zeros(MIB // 4, device="cuda")
        timings = profiling.measure(
            {"launch": lambda x: self.launch(kernel, grid, x, overlap=self.overlap)}, (data,), check=False, rounds=9
        )
        return np.array(timings["launch"].samples)

    def samples(self) -> list[float]:
        return list(self.seconds(self.blocks))


@dataclass(frozen=True)
class BlockRate(Timed):
    """The blocks a second that a longer grid adds."""

    def samples(self) -> list[float]:
        return list(self.blocks / (self.seconds(2 * self.blocks) - self.seconds(self.blocks)))


@dataclass(frozen=True)
class Loop(Probe):
    """A kernel that times its own loop. Its arguments are stamps, rounds, an array of `footprint` bytes, and `args`."""

    work: float = 1
    """What one block does in one round: instructions, bytes or FLOPs."""
    scale: Scale = "cycles"
    """The median or slowest block's cycles for a piece of work; an SM's work a cycle; or the grid's work a second."""
    args: tuple[int | Literal["footprint"], ...] = ()
    footprint: int = MIB
    dtype: torch.dtype = torch.float32
    positive: bool = False
    """The array holds values from 0.5 to 1, rather than normal ones."""
    level: str = ""
    """For "dram", L2 is emptied before each launch. For "l2", the footprint is at most two fifths of L2."""
    box: tuple[int, int, int] | None = None
    """Pass the array as a tensor map, with these rows, columns and swizzle."""
    matrix: tuple[int, int] | None = None
    """That matrix's rows and pitch, where it is not simply the whole footprint."""

    def _prepared(self, grid: int | None, footprint: int, device: str) -> tuple[int, Callable[..., None]]:
        kernel, count = self.kernel(), footprint // self.dtype.itemsize
        rows, pitch = self.matrix or (count // ROW, ROW)
        count = max(count, rows * pitch)
        blocks = grid or self.grid(kernel)
        values = torch.rand(count, device=device) / 2 + 0.5 if self.positive else torch.randn(count, device=device)
        array = (values if self.dtype.is_floating_point else 32 * values).to(self.dtype)
        matrix = array.as_strided((rows, ROW), (pitch, 1))
        data = wb.TensorMap(matrix, self.box[:2], self.box[2]) if self.box else array.view(torch.uint8)
        args = [footprint if arg == "footprint" else arg for arg in self.args]
        return blocks, lambda stamps, rounds: self.launch(kernel, blocks, stamps, rounds, data, *args)

    def simulate(self) -> None:
        blocks, launch = self._prepared(self.cluster, min(self.footprint, 32 * MIB), "cpu")
        stamps = torch.zeros(blocks, 5, dtype=torch.int64)
        launch(stamps, 2)
        if not (stamps[:, 1] > stamps[:, 0]).all():
            raise RuntimeError(f"{self.name} left no stamps.")

    def _timer(self) -> tuple[int, Callable[[int, int], np.ndarray]]:
        """The grid, and a function that makes some launches in a row and gives the cycles and seconds of each."""
        l2_bytes = wb.chip().l2_bytes
        footprint = (
            min(self.footprint, max(l2_bytes * 2 // 5 // MIB, 2) * MIB) if self.level == "l2" else self.footprint
        )
        blocks, launch = self._prepared(None, footprint, "cuda")
        other = torch.ones(l2_bytes if self.level == "dram" else 0, device="cuda")

        def run(rounds: int, launches: int) -> np.ndarray:
            stamps = torch.zeros(launches, blocks, 5, dtype=torch.int64, device="cuda")
            for one in stamps:
                other.sum()  # Reading leaves no dirty lines behind.
                launch(one, rounds)
            start, stop, start_time, stop_time, _ = stamps.cpu().numpy().transpose(2, 0, 1)
            pick = np.max if self.scale == "slowest cycles" else np.median
            own = pick(stop - start, axis=1), np.median(stop_time - start_time, axis=1) / 1e9
            return np.array([*own, (stop_time.max(axis=1) - start_time.min(axis=1)) / 1e9])

        return blocks, run

    def _enough_rounds(self, run: Callable[[int, int], np.ndarray]) -> int:
        rounds = 16
        while (seconds := run(rounds, 2)[2, 1]) < LOOP_SECONDS / 4:
            rounds *= 4
        return max(round(rounds * LOOP_SECONDS / seconds), 16)

    def samples(self) -> list[float]:
        """Twice the rounds less once the rounds: what the loop's start and end cost cancels."""
        blocks, run = self._timer()
        rounds = self._enough_rounds(run)
        longer = run(2 * rounds, 1 + REPEATS)[:, 1:]  # The first warms the caches.
        cycles, _, seconds = (longer - run(rounds, REPEATS)) / rounds
        if self.scale == "per second":
            return list(blocks * self.work / seconds)
        return list(cycles / self.work if self.scale.endswith("cycles") else self.work / cycles)

    def hertz(self, after: float) -> float:
        """The SM clock `after` seconds into a run of launches that follows a rest, to the nearest launch."""
        _, run = self._timer()
        rounds = self._enough_rounds(run)
        time.sleep(0.2 + after)
        cycles, seconds, _ = run(rounds, max(round(after / LOOP_SECONDS), 1))
        last = -max(len(cycles) // 4, 1)
        return cycles[last:].sum() / seconds[last:].sum()

    def opcodes(self) -> dict[str, int]:
        """The commonest machine instructions of the loops between the timer's start and its stop."""
        between = "".join(self.kernel().sass.split("SR_CLOCKLO")[1:-1])
        timed = "".join(loop[0] for loop in re.finditer(r"(\.L_x_\d+):.*BRA `\(\1\)", between, re.DOTALL))
        return dict(Counter(re.findall(r"\*/\s+(?:@\S+\s+)?([A-Z][\w.]+)", timed)).most_common(4))


@dataclass(frozen=True)
class Clock:
    """The SM clock under the load of a loop."""

    load: Loop
    after: float

    def kernel(self) -> wb.Kernel:
        return self.load.kernel()

    def simulate(self) -> None:
        self.load.simulate()

    def samples(self) -> list[float]:
        return [self.load.hertz(self.after) for _ in range(1 if self.after > 0.1 else 2)]


@dataclass(frozen=True)
class Rate(Generic[X]):
    """One figure of the chip. With an `axis` it is a curve, and its figure is the point `at`, or else the highest."""

    name: str
    unit: str
    points: Mapping[X, Probe | Clock]
    axis: str = ""
    at: X | None = None

    @staticmethod
    def single(name: str, unit: str, probe: Probe) -> "Rate[str]":
        return Rate(name, unit, {"": probe})

    @property
    def arch(self) -> str | None:
        first = next(iter(self.points.values()))
        return first.load.arch if isinstance(first, Clock) else first.arch

    def opcodes(self) -> dict[str, int]:
        """Those of the loop at the point `at`, or else at the last."""
        probe = list(self.points.values())[-1] if self.at is None else self.points[self.at]
        return probe.opcodes() if isinstance(probe, Loop) else {}

    def measure(self) -> dict[str, object]:
        """Its entry in the record. A spread is the range of the samples over their median."""
        samples = {x: probe.samples() for x, probe in self.points.items()}
        values = {x: float(f"{np.median(taken):.5g}") for x, taken in samples.items()}
        spreads = {x: round(float(np.ptp(taken) / values[x]), 4) for x, taken in samples.items()}
        at = max(values, key=values.__getitem__) if self.at is None else self.at
        entry: dict[str, object] = {"value": values[at], "unit": self.unit, "spread": spreads[at]}
        if self.axis:
            entry |= {"axis": self.axis, "at": at, "curve": [[x, values[x], spreads[x]] for x in values]}
        if opcodes := self.opcodes():
            entry["opcodes"] = opcodes
        return entry
