"""Opens the files of each profiler, and our own. The contents tell the format, not the name."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from workbench.profiling.bench.results import Result
from workbench.profiling.errors import ProfileError
from workbench.profiling.readers import chrome, ncu_csv, ncu_rep, nsys, perf_samples, perf_stat
from workbench.profiling.results import stored
from workbench.profiling.results.cpu_reports import EventCounts, Samples
from workbench.profiling.results.kernel_report import KernelReport
from workbench.profiling.results.trace import Trace
from workbench.profiling.sweeps.sweep import Sweep
from workbench.profiling.timing.rooflines import Roofline
from workbench.profiling.timing.timings import Timings
from workbench.tables import Timeline

MAX_TEXT_BYTES = 2 << 30  # after decompression

Loaded = Timeline | KernelReport | EventCounts | Samples | Timings | Sweep | Roofline | Result

_BINARY: dict[bytes, Callable[[Path], Loaded]] = {
    b"SQLite format 3": nsys.read_sqlite,
    b"NVIDIA Tegra Profiler Report": nsys.read_rep,
    b"NVR\0": ncu_rep.read,
    b"PERFILE2": perf_samples.read_data,
}
_OURS: dict[str, type[Trace | KernelReport | EventCounts | Samples | Timings | Roofline | Result]]
_OURS = {f"workbench {kind.FORMAT}": kind for kind in (Trace, KernelReport, EventCounts, Samples)}
_OURS |= {"workbench timings": Timings, "workbench roofline": Roofline, "workbench bench": Result}


def load(path: stored.PathLike) -> Loaded:
    """Opens a profile.

    Nsight Systems (`.sqlite`, `.nsys-rep`) and torch traces (`.json`, `.json.gz`) give a `Trace`. Nsight Compute
    (`.ncu-rep`, CSV) gives a `KernelReport`. The output of `perf stat` gives `EventCounts`; `perf.data`, the output of
    `perf script` and folded stacks give `Samples`. What the workbench saved comes back as it was.
    """
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            head = stream.read(64)
        reader = next((reader for magic, reader in _BINARY.items() if head.startswith(magic)), None)
        with stored.refusing_damage():
            return reader(file) if reader else _from_text(_text(file, compressed=head.startswith(b"\x1f\x8b")))
    except ProfileError as error:
        raise ProfileError(f"Cannot read {path}. {error}") from error.__cause__
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise ProfileError(f"Cannot read {path}. It is cut short or damaged: copy or record it again.") from None
    except OSError as error:
        raise ProfileError(f"Cannot read {path}. {error.strerror}.") from None


def _text(file: Path, compressed: bool) -> str:
    data = io.BytesIO()
    with gzip.open(file) if compressed else file.open("rb") as stream:
        while chunk := stream.read(1 << 24):
            data.write(chunk)
            if max(data.tell(), file.stat().st_size) > MAX_TEXT_BYTES:
                raise ProfileError(f"It holds more than {MAX_TEXT_BYTES:,} bytes of text. Record a shorter stretch.")
    raw = data.getvalue()
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return io.TextIOWrapper(io.BytesIO(raw), encoding, errors="replace").read()


def _from_text(text: str) -> Loaded:
    if not text or text.isspace():
        raise ProfileError("It is empty: the profiler wrote nothing, or the copy failed.")
    if re.match(r'\s*\{.{0,500}?"format": ?"workbench sweep"', text):
        return Sweep.from_text(text)
    if re.match(r'\s*(\[\s*[{\]]|\{\s*("|\}))', text) and not re.match(r'\s*\{.*"counter-value" ?:', text[:999]):
        return _from_json(text)
    for reader in (ncu_csv.read, perf_stat.read, perf_samples.read):
        if (report := reader(text)) is not None:
            return report
    raise ProfileError(
        "It is none of: an nsys report or its SQLite export, an ncu report or its --csv output, perf.data or the "
        "output of perf stat or perf script, a torch trace, or a file that the workbench saved."
    )


def _from_json(text: str) -> Loaded:
    data = chrome.parse(text)
    if isinstance(data, dict) and data.get("format") in _OURS:
        return _OURS[data["format"]].from_dict(stored.body(data))
    return chrome.read(data)
