"""The two ceilings of a machine, bytes a second and operations a second, measured rather than looked up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from workbench.profiling.errors import Unavailable
from workbench.profiling.results import stored, units
from workbench.profiling.timing import operands
from workbench.profiling.timing.measuring import Contender, measure
from workbench.profiling.timing.result_check import difference, widened
from workbench.profiling.timing.timings import Timing, Timings
from workbench.runtime import driver
from workbench.tables import captioned_html

if TYPE_CHECKING:
    from workbench.profiling.model.prediction import Prediction

MEMORY = "memory"
A = TypeVar("A", bound="operands.Array")


@dataclass(frozen=True, repr=False)
class Roofline:
    """A machine's ceilings: its memory's bandwidth, and its arithmetic rate for each type of number.

    `timings` has a copy, named `MEMORY`, and a matrix product for each type of number.
    """

    timings: Timings

    @property
    def bandwidth(self) -> float:
        """Bytes read and written a second."""
        return self.timings[MEMORY].bytes_per_second or 0

    @property
    def peaks(self) -> dict[str, float]:
        """Operations a second, by type. The first type is the default of the methods."""
        return {timing.name: timing.flops / timing.seconds for timing in self.timings if timing.flops}

    def peak(self, dtype: str | None = None) -> float:
        if dtype is not None and dtype not in self.peaks:
            raise ValueError(f"The ceilings were measured for {', '.join(self.peaks)}, not {dtype!r}.")
        return self.peaks[dtype or next(iter(self.peaks))]

    def ridge(self, dtype: str | None = None) -> float:
        """The operations a byte at which the ceilings meet. Below it memory is the limit."""
        return self.peak(dtype) / self.bandwidth

    def floor(self, flops: float, nbytes: float, dtype: str | None = None) -> float:
        """The seconds that this work takes at the ceilings."""
        return max(flops / self.peak(dtype), nbytes / self.bandwidth)

    def place(self, timings: Iterable[Timing] | Mapping[str, Prediction], dtype: str | None = None) -> pd.DataFrame:
        """For each timing: its intensity in operations a byte, its rate, its limit, and the share of it reached.

        Predictions are given by name, and have True under `predicted`. One that was given no `nbytes` stands at the
        traffic to memory that the model expects.
        """
        if isinstance(timings, Mapping):
            return self.place([self._as_timing(*item) for item in timings.items()], dtype).assign(predicted=True)
        if isinstance(timings, Timings) and timings.machine["device"] != self.timings.machine["device"]:
            raise ValueError(
                f"The timings are from {timings.machine['device']}, and the ceilings from "
                f"{self.timings.machine['device']}. Measure both on one."
            )
        rows = {}
        for timing in timings:
            if not timing.nbytes:
                raise ValueError(f"{timing.name!r} has no place on a roofline: time it with `nbytes` and `flops`.")
            flops = timing.flops or 0
            rows[timing.name] = {
                "intensity": flops / timing.nbytes,
                "tflops": flops / timing.seconds / 1e12,
                "limit": MEMORY if flops / timing.nbytes < self.ridge(dtype) else "arithmetic",
                "share": self.floor(flops, timing.nbytes, dtype) / timing.seconds,
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def _as_timing(self, name: str, prediction: Prediction) -> Timing:
        if (device := self.timings.machine["device"]) not in prediction.where:
            raise ValueError(f"The ceilings are from {device}, and {name!r} is for another chip. {prediction.where}")
        nbytes = prediction.nbytes or sum(launch.dram_bytes for launch in prediction.launches)
        return Timing(name, [prediction.seconds], 1, prediction.flops, nbytes)

    def _readable(self) -> pd.DataFrame:
        rows = {MEMORY: (units.scaled(self.bandwidth, "B/s"), "")}
        rows |= {
            t: (units.scaled(rate, "FLOP/s"), f"{self.ridge(t):,.0f} FLOP a byte") for t, rate in self.peaks.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=["ceiling", "meets memory at"])

    def __repr__(self) -> str:
        return f"{self._readable().to_string()}\n{self.timings.where}"

    def _repr_html_(self) -> str:
        return captioned_html(self._readable(), self.timings.where, index=True)

    def save(self, path: stored.PathLike) -> None:
        stored.save(path, "roofline", self.timings.to_dict())

    @classmethod
    def from_dict(cls, data: stored.Fields) -> Roofline:
        return cls(Timings.from_dict(data))


def ceilings(device: str = "cuda") -> Roofline:
    """Measures a large copy and large matrix products on random data: through torch on "cuda", NumPy on "cpu".

    These are what the vendor's libraries reach, not the data sheet's figures, so a kernel can pass them by a little.
    The CPU's copy runs on one core, and its products on as many as the BLAS takes.
    """
    if device == "cpu":
        rng = np.random.default_rng(0)
        x, a = rng.random(1 << 25, np.float32), rng.standard_normal((1024, 1024))
        copy = Contender(
            lambda x, y: np.positive(x, out=y), (x, np.zeros_like(x)), partial(np.array_equal, x), nbytes=2 * x.nbytes
        )
        products = {name: _product(np.matmul, a.astype(name)) for name in ("float32", "float64")}
        return Roofline(measure({MEMORY: copy, **products}, rounds=5))
    if not driver.gpus():
        raise Unavailable("There is no NVIDIA GPU here to measure. `ceilings('cpu')` measures the host.")
    try:
        import torch
    except ImportError:
        raise Unavailable("Measuring a GPU's ceilings needs torch: install the extra cuda12 or cuda13.") from None

    t, square = torch.randn(1 << 26, device=device), torch.randn(8192, 8192, device=device)
    copy = Contender(lambda x, y: torch.add(x, 1, out=y), (t, torch.empty_like(t)), t + 1, nbytes=2 * t.nbytes)
    products = {"bfloat16": _product(torch.matmul, square.bfloat16())}
    if torch.cuda.get_device_capability(device) >= (8, 9):
        one = torch.ones((), device=device)
        products["float8"] = _product(
            lambda a, b: torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=True),
            square.to(torch.float8_e4m3fn),
        )
    single = "float32" if torch.get_float32_matmul_precision() == "highest" else "tf32"
    products[single] = _product(torch.matmul, square[:4096, :4096].contiguous())
    return Roofline(measure({MEMORY: copy, **products}))


def _product(function: Callable[[A, A], object], a: A) -> Contender:
    """A square product, of which a corner is checked against float64: enough to show that it was computed."""
    b = operands.clone(a).T  # not a.T itself, for which a BLAS does half the work
    # It lies off the diagonal: there every term is positive, and FP8's fast sums lose a tenth of the total.
    corner = widened(a[:32], a) @ widened(a[32:64], a).T
    return Contender(function, (a, b), lambda c: not difference(c[:32, 32:64], corner, 0.1), flops=2 * len(a) ** 3)
