"""Measures a function over a grid of configurations and shapes, and keeps each result as it arrives."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from numbers import Real
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from workbench.profiling import fingerprints
from workbench.profiling.errors import ProfileError
from workbench.profiling.model.prediction import Prediction
from workbench.profiling.results import stored, units
from workbench.profiling.sweeps import versions
from workbench.profiling.sweeps.grids import OWN_COLUMNS, Grid, Point, key_of, plain, points_of
from workbench.profiling.sweeps.versions import Outcome, Version
from workbench.profiling.timing.timings import Timings
from workbench.tables import captioned_html

Outcomes = Generator[tuple[str, Outcome], None, None]
_RATES = "seconds", "tflops", "bytes_per_second"  # of a prediction


class Sweep:
    """`function(**point)` for each point of `grid`: a dict from parameter to values, or a list of points.

        sweep = Sweep(time_gemm, {"tile": [(64, 64), (128, 128)], "stages": range(2, 6)}, path="tiles.jsonl")
        sweep.run().table

    The function returns `Timings`, a `Prediction`, a dict of numbers or a number. If it raises a ValueError, as an
    impossible configuration does, the point is "skipped" with that reason; after any other error it has "failed".
    `prepare(**point)` is the part that may run in parallel, such as compiling into the cache.

    Each result is added to the file `path` at once. `run` does only what is missing or has failed, so after an
    interruption call it again; in a new process, make the same `Sweep` first. The grid may have grown meanwhile.

    Results count only while the function, and all that it reads, is as it was. After a change they are measured again,
    unless `unchanged=True` vouches that it makes no difference. The file keeps the results of every version.
    """

    def __init__(
        self,
        function: Callable[..., object],
        grid: Grid,
        *,
        prepare: Callable[..., object] | None = None,
        path: stored.PathLike | None = None,
        unchanged: bool = False,
    ) -> None:
        self.function, self.prepare, self.path = function, prepare, Path(path).expanduser() if path else None
        self.name = getattr(function, "__name__", type(function).__name__)
        self.points, self.unchanged = points_of(grid), unchanged
        self._versions = [Version(None)]  # the last is the one that shows
        if self.path and _has_content(self.path):
            try:
                earlier = Sweep.from_text(self.path.read_text(encoding="utf-8-sig", errors="replace"))
            except ProfileError as error:
                raise ProfileError(f"Cannot resume from {self.path}. {error}") from None
            if earlier.name != self.name:
                raise ProfileError(f"{self.path} holds a sweep of {earlier.name}, not {self.name}. Name another file.")
            self._versions = earlier._versions
            if self._versions[-1].reads is not None:  # Those of the first release show until `run`.
                self._choose_version()

    @classmethod
    def from_text(cls, text: str) -> Sweep:
        """The results in a sweep's file. A line that an interruption cut short is left out: its point runs again."""
        records = []
        for line in text.split("\n"):
            try:
                records.append(json.loads(line))
            except json.JSONDecodeError:
                continue
        if not records or not isinstance(records[0], dict) or records[0].get("format") != "workbench sweep":
            raise ProfileError("It is not a sweep's file, and has been left as it is.")
        with stored.refusing_damage():
            sweep = cls._of_file(stored.body(records[0])["function"], versions.read(records[1:]) or [Version(None)])
            for version in sweep, *sweep.earlier:
                _ = version.table  # A damaged record fails now, and not at its first use.
        return sweep

    @classmethod
    def _of_file(cls, name: str, found: list[Version]) -> Sweep:
        sweep = cls(_unknown_function, [])
        sweep.name, sweep._versions, sweep.points = name, found, found[-1].points
        return sweep

    @property
    def outcomes(self) -> dict[str, Outcome]:
        return {key: outcome for key, outcome in self._versions[-1].outcomes.items() if key in self.points}

    @property
    def earlier(self) -> list[Sweep]:
        """The results of the function's other versions, the oldest first."""
        return [Sweep._of_file(self.name, [version]) for version in self._versions[:-1] if version.outcomes]

    @property
    def recorded(self) -> list[bool]:
        """For each row of `table`, whether it comes from a file and was not measured just now."""
        version = self._versions[-1]
        return [key in version.from_file or version.outcomes.get(key, {}).get("recorded", False) for key in self.points]

    @property
    def predicted(self) -> list[bool]:
        """For each row of `table`, whether the timing model gave its figures. The file keeps this."""
        return ["predicted" in self._versions[-1].outcomes.get(key, {}) for key in self.points]

    def _fingerprint(self) -> fingerprints.Fingerprint:
        return fingerprints.of({self.name: self.function})

    def _choose_version(self) -> None:
        now = self._fingerprint()
        same = [version for version in self._versions if version.is_of(now) or (self.unchanged and version.outcomes)]
        chosen = same[-1] if same else Version(now)
        self._versions = [*(version for version in self._versions if version is not chosen), chosen]
        if not chosen.is_of(now):
            chosen.set_reads(now)
        chosen.forget_other_values(self.points, keep=self.unchanged)

    def _why_again(self) -> str:
        """A sentence on results that are left out, if there are any."""
        *others, current = self._versions
        before = next((version for version in reversed(others) if version.outcomes), None)
        if before is None:
            return ""
        changed = fingerprints.changes(before.reads or {}, current.reads or {})
        why = f"with another {', '.join(changed[:5])}" if changed else "by code that the file does not describe"
        return f"{len(before.outcomes):,} results that were made {why} are left out; `earlier` has them."

    def run(self, executor: Executor | None = None, progress: Callable[[int, int], object] | None = None) -> Sweep:
        """Runs the points that have no result yet, with a progress bar, or calls of `progress(done, total)`.

        By default, points are prepared in batches on all cores and then run one at a time, so that nothing disturbs a
        measurement. With an `executor`, such as Dask's `client.get_executor()`, each worker prepares and runs whole
        points: give it one worker for each GPU.
        """
        if self.function is _unknown_function:
            raise ProfileError("A file holds results, not code. To resume, make `Sweep(function, grid, path=...)`.")
        self._choose_version()
        version = self._versions[-1]
        if not version.outcomes and (why := self._why_again()):
            print(f"{why} To go on from them, pass `unchanged=True`.")
        pending = [key for key in self.points if _is_pending(version.outcomes.get(key))]
        earlier = len(self.points) - len(pending)
        if self.path and not _has_content(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.save(self.path)
        bar = tqdm(
            total=len(self.points),
            initial=earlier,
            unit="point",
            file=sys.stdout,
            leave=False,
            delay=0.5,
            disable=bool(progress),
        )
        try:
            with bar, closing(self._spread(pending, executor) if executor else self._in_turn(pending)) as outcomes:
                for done, (key, outcome) in enumerate(outcomes, earlier + 1):
                    self._keep(key, outcome)
                    bar.update()
                    if progress:
                        progress(done, len(self.points))
        finally:
            if pending:
                version.drop_state(self._fingerprint, now=True)
            if version.outcomes and not version.written:
                self._append(next(reversed(version.outcomes)))
        return self

    def _in_turn(self, pending: list[str]) -> Outcomes:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        for first in range(0, len(pending), 4 * cores):
            batch = pending[first : first + 4 * cores]
            pool = ThreadPoolExecutor(cores)
            try:
                prepared = list(pool.map(lambda key: _attempt(self.points[key], self.prepare, None), batch))
            finally:
                pool.shutdown(cancel_futures=True)
            for key, refusal in zip(batch, prepared, strict=True):
                yield key, refusal or _attempt(self.points[key], None, self.function)

    def _spread(self, pending: list[str], executor: Executor) -> Outcomes:
        futures: dict[Future[Outcome], str] = {}
        try:
            for key in pending:
                futures[executor.submit(_attempt, self.points[key], self.prepare, self.function)] = key
            for future in as_completed(futures):
                error = future.exception()  # a worker died, or the function could not be sent to it
                yield futures.pop(future), _failure(error) if error else future.result()
        finally:
            for future, key in futures.items():
                if not future.cancel() and future.done() and not future.exception():
                    self._keep(key, future.result())

    def _keep(self, key: str, outcome: Outcome) -> None:
        version = self._versions[-1]
        version.add(key, self.points[key], outcome)
        version.drop_state(self._fingerprint)
        self._append(key)

    def _append(self, key: str) -> None:
        if self.path:
            version = self._versions[-1]
            with self.path.open("a", encoding="utf-8") as file:
                file.write(version.line(key, described=not version.written))
            version.written = True

    def save(self, path: stored.PathLike) -> None:
        """Writes the results so far to a file that `profiling.load` opens, and that a sweep can resume from."""
        if self.path and _has_content(self.path) and self.path.resolve() == Path(path).expanduser().resolve():
            return  # It has them already, and perhaps those of other grids too.
        records = "".join(self._versions[-1].line(key, described=not n) for n, key in enumerate(self.outcomes))
        stored.save(path, "sweep", {"function": self.name}, records)

    @property
    def parameters(self) -> list[str]:
        return list(dict.fromkeys(name for point in self.points.values() for name in point))

    def timings(self, **point: object) -> Timings:
        """All that was measured at one point."""
        key = key_of(point)
        outcome = self.outcomes.get(key, {})
        if "timings" not in outcome:
            raise KeyError(f"The sweep has no timings at {key}. Its table shows each point, and what became of it.")
        return Timings.from_dict(outcome["timings"], recorded=self.recorded[list(self.points).index(key)])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each point: its parameters, its figures, `status` and `reason`.

        Of `Timings`, the figures are the first contender's, with its speedup over the last. A `Prediction` adds
        `limit`, and True under `predicted`. A figure whose name is taken, as by a parameter with another value, has
        " (result)" added to it.
        """
        rows, results, outcomes = [], [], self.outcomes
        for key, point in self.points.items():
            outcome = outcomes.get(key, {"status": "waiting"})
            figures = outcome.get("values", {})
            if "timings" in outcome:
                timings = Timings.from_dict(outcome["timings"])
                figures = {**timings.figures(timings.timings[0].name), "device": timings.machine["device"]}
            elif "predicted" in outcome:
                figures = figures | {"predicted": True}
            rows.append({**point, "status": outcome["status"], "reason": outcome.get("reason", "")})
            results.append(figures)
        pairs = zip(rows, results, strict=True)
        taken = {
            name for row, figures in pairs for name in figures if name in row and plain(row[name]) != figures[name]
        }
        for row, figures in zip(rows, results, strict=True):
            for name, value in figures.items():
                row.setdefault(f"{name} (result)" if name in taken else name, value)
        table, parameters = pd.DataFrame(rows, columns=None if rows else OWN_COLUMNS), self.parameters
        return table[[*parameters, *(name for name in table if name not in (*parameters, *OWN_COLUMNS)), *OWN_COLUMNS]]

    @property
    def where(self) -> str:
        outcomes, version = self.outcomes, self._versions[-1]
        recorded = dict(zip(self.points, self.recorded, strict=True))
        timed = [Timings.from_dict(o["timings"], recorded[key]) for key, o in outcomes.items() if "timings" in o]
        counts = pd.Series([outcomes.get(key, {}).get("status", "waiting") for key in self.points]).value_counts()
        sentences = [*dict.fromkeys(timings.where for timings in timed)]
        sentences += dict.fromkeys(o["predicted"] for o in outcomes.values() if "predicted" in o)
        sentences += dict.fromkeys(
            f"Times are those of {t.simulated}, not a kernel's." for ts in timed for t in ts if t.simulated
        )
        earlier = f"; {sum(recorded.values())} read from a file" * any(recorded.values())
        sentences.append(f"Points: {', '.join(f'{n} {status}' for status, n in counts.items())}{earlier}.")
        if outcomes and version.reads is None and self.function is not _unknown_function and not self.unchanged:
            sentences.append("The file does not describe the code that made them, so `run` measures them again.")
        return " ".join(filter(None, [*sentences, self._why_again()]))

    def _readable(self) -> pd.DataFrame:
        table, predicted = self.table, pd.Series(self.predicted, dtype=bool)
        status = table["status"].mask(pd.Series(self.recorded, dtype=bool), table["status"] + " (recorded)")
        for name in {*_RATES} & {*table} - {*self.parameters} if predicted.any() else ():
            table[name] = table[name].astype(object).mask(predicted, table[name].map(units.roughly, "ignore"))
        return table.assign(status=status.mask(predicted, table["status"] + " (predicted)"))

    def __repr__(self) -> str:
        return f"{self._readable().to_string(max_rows=60, index=False, na_rep='')}\n{self.where}"

    def _repr_html_(self) -> str:
        return captioned_html(self._readable(), self.where)


def _is_pending(outcome: Outcome | None) -> bool:
    """A point that `prepare` refused is offered to it again, since it may have changed."""
    return outcome is None or outcome["status"] == "failed" or "unprepared" in outcome


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _unknown_function() -> None:
    """Stands for the function of a sweep that was read from its file."""


def _attempt(point: Point, prepare: Callable[..., object] | None, function: Callable[..., object] | None) -> Outcome:
    """The outcome of one point. Without `function` it is empty, unless `prepare` raises."""
    stage = {"unprepared": True}
    try:
        if prepare:
            prepare(**point)
        stage = {}
        if not function:
            return {}
        result = function(**point)
    except ValueError as error:
        return {"status": "skipped", "reason": str(error), **stage}
    except Exception as error:
        return _failure(error)
    if isinstance(result, Timings):
        return {"status": "done", "timings": result.to_dict()} | ({"recorded": True} if result.recorded else {})
    if isinstance(result, Prediction):
        rates = zip(_RATES, (result.seconds, result.tflops, (result.nbytes or 0) / result.seconds), strict=True)
        figures = {name: float(rate) for name, rate in rates if rate} | {"limit": result.limit}
        return {"status": "done", "values": figures, "predicted": result.where, "reason": " ".join(result.notes)}
    if isinstance(result, Mapping | Real) or stored.is_scalar(result):
        values = dict(result) if isinstance(result, Mapping) else {"value": result}
        return {"status": "done", "values": json.loads(stored.encode(values))}
    kinds = "Timings, a Prediction, a dict or a number"
    return _failure(TypeError(f"The function returned {type(result).__name__}, not {kinds}."))


def _failure(error: BaseException) -> Outcome:
    return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}
