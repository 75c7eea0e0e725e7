"""The speeds of the GEMM's settings that a reader has tried in a live view."""

from collections.abc import Iterator
from dataclasses import replace

from workbench import runtime
from workbench.kernels import GemmConfig
from workbench.profiling import Prediction, Timings
from workbench.profiling.teaching import gemm_configs
from workbench.viz.charts.speeds import speeds
from workbench.viz.notes import Html, note

PEER = "cuBLAS"
SCALE = 800  # TFLOP/s: about the most that an H100 reaches, so that bars keep their length from setting to setting


class Tried:
    """The last `rows` settings at 4096 cubed: measured on a GPU that can run them, or else predicted for an H100.

    A setting keeps its row while it is among them. With `peer`, cuBLAS has a row too.
    """

    def __init__(self, rows: int, peer: bool = False) -> None:
        self._rows, self._peer = rows, peer
        self._last_use: dict[str, int] = {}
        self._predicted: dict[str, Prediction] = {}
        self._timed: dict[str, list[Timings]] = {}
        self._measures = gemm_configs.can_race()

    def show(self, config: GemmConfig, label: str) -> Html:
        if label not in self._timed:
            self._add(config, label)
        self._last_use[label] = 1 + max(self._last_use.values(), default=0)
        if len(self._last_use) > self._rows:
            del self._last_use[min(self._last_use, key=self._last_use.__getitem__)]
        return self._chart(f"Settings tried, at {gemm_configs.SIZE} cubed", label)

    def above(self, config: GemmConfig, label: str, *parts: object) -> Iterator[list[object]]:
        """For a live view: the chart, and `parts` under it. They do not wait for a new setting's speed."""
        if self._last_use and label not in self._timed:
            yield [self._chart("This setting's speed is coming...", ""), *parts]
        yield [self.show(config, label), *parts]

    def _chart(self, title: str, current: str) -> Html:
        labels = [*self._last_use, *[PEER] * self._peer]
        return speeds(
            {name: self._predicted[name] for name in labels if name in self._predicted},
            *(timings for name in labels for timings in self._timed.get(name, [])),
            title=title,
            current=current,
            labels=labels,
            scale=SCALE if self._predicted else 0,
        )

    def _add(self, config: GemmConfig, label: str) -> None:
        if self._measures and runtime.gpu_for(config.arch):
            both = gemm_configs.against_cublas({label: config}, 0.1)
            self._timed |= {name: [replace(both, timings=[both[name]])] for name in (label, PEER)}
            return
        self._predicted[label] = gemm_configs.predicted(config)
        # Beside another card's measurements, a solid bar of an H100 would pass for one of them.
        self._timed[label] = [] if self._measures else gemm_configs.recorded(config, label)
        if not self._measures:
            self._timed[PEER] = gemm_configs.recorded(None, PEER)


class BySwizzle(Tried):
    """Lesson 00's `mma.sync` kernel, with each swizzle that has been tried."""

    def __init__(self) -> None:
        super().__init__(rows=len(gemm_configs.RACES["swizzles"]))

    def of(self, width: int | None) -> Html:
        """`width` is the swizzle's bytes, or None for a tile or an access that the kernel cannot have."""
        for label, config in gemm_configs.RACES["swizzles"].items():
            if config.swizzle == width:
                return self.show(config, f"mma.sync GEMM, {label}")
        return note(
            "The GEMM cannot have this setting, so there is no speed. It has 64 columns of 16-bit elements, "
            "no padding and `ldmatrix.x4`, with M = 3, S = 3, and B from 0 to 3."
        )
