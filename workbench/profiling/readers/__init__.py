"""Opens the files of each profiler, and our own. The contents tell the format, not the name."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, cast

from workbench.profiling.bench.results import Result
from workbench.profiling.errors import ProfileError
from workbench.profiling.readers import chrome, ncu_csv, ncu_rep, ncu_tables, ncu_text, nsys, perf_samples, perf_stat
from workbench.profiling.results import stored
from workbench.profiling.results.cpu_reports import EventCounts, Samples
from workbench.profiling.results.kernel_report import KernelReport
from workbench.profiling.results.trace import Trace
from workbench.profiling.sweeps.sweep import Sweep
from workbench.profiling.timing.rooflines import Roofline
from workbench.profiling.timing.timings import Timings
from workbench.tables import Timeline

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_TEXT_BYTES = 2 << 30
MAX_UNPACKED_BYTES = 16 << 30  # of a compressed file that is not text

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
    """Opens a profile, which may be compressed with gzip, zstd, xz, bzip2 or zip.

    Nsight Systems (`.sqlite`, `.nsys-rep`) and torch traces give a `Trace`. Nsight Compute (`.ncu-rep`, `.ncu-repz`,
    CSV, text) gives a `KernelReport`. The output of `perf stat` gives `EventCounts`; `perf.data`, the output of
    `perf script` and folded stacks give `Samples`. What the workbench saved comes back as it was.
    """
    try:
        with stored.refusing_damage():
            return _from_file(Path(path).expanduser())
    except ProfileError as error:
        raise ProfileError(f"Cannot read {path}. {error}") from error.__cause__
    except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, OSError) as error:
        cause = getattr(error, "strerror", None) or "It is cut short or damaged: copy or record it again"
        raise ProfileError(f"Cannot read {path}. {cause}.") from None


def _zip(file: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise ProfileError(f"It is a zip archive of {len(names)} files, or has a password. Unpack it, and open one.")
    return archive.open(names[0])


_PACKED = cast(
    dict[bytes, Callable[[Path], IO[bytes]]],
    {b"\x1f\x8b": gzip.open, b"(\xb5/\xfd": zstd.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open, b"PK\3\4": _zip},
)


def _from_file(file: Path) -> Loaded:
    with file.open("rb") as stream:
        start = stream.read(64)
    unpack = next((unpack for magic, unpack in _PACKED.items() if start.startswith(magic)), None)
    with unpack(file) if unpack else file.open("rb") as stream:
        head = stream.read(64)
        reader = next((reader for magic, reader in _BINARY.items() if head.startswith(magic)), None)
        if not reader:
            data = io.BytesIO()
            _copy(head, stream, data, MAX_TEXT_BYTES if unpack or file.stat().st_size <= MAX_TEXT_BYTES else 0)
            data.seek(0)
            encoding = "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
            return _from_text(io.TextIOWrapper(data, encoding, errors="replace").read())
        if not unpack and file.suffix != ".ncu-repz":  # NVIDIA's tools go by the suffix.
            return reader(file)
        with tempfile.NamedTemporaryFile(suffix=".nsys-rep" * (reader is nsys.read_rep)) as plain:
            _copy(head, stream, plain, MAX_UNPACKED_BYTES)
            plain.flush()
            return reader(Path(plain.name))


def _copy(chunk: bytes, source: IO[bytes], target: IO[bytes], limit: int) -> None:
    while chunk:
        if target.tell() + len(chunk) > limit:
            raise ProfileError(f"It holds more than {limit or MAX_TEXT_BYTES:,} bytes. Record a shorter stretch.")
        target.write(chunk)
        chunk = source.read(1 << 24)


def _from_text(text: str) -> Loaded:
    if not text or text.isspace():
        raise ProfileError("It is empty: the profiler wrote nothing, or the copy failed.")
    if re.match(r'\s*\{.{0,500}?"format": ?"workbench sweep"', text):
        return Sweep.from_text(text)
    if re.match(r'\s*(\[\s*[{\]]|\{\s*("|\}))', text) and not re.match(r'\s*\{.*"counter-value" ?:', text[:999]):
        return _from_json(text)
    if tables := [*ncu_csv.tables(text)] or [*ncu_text.tables(text)]:
        return ncu_tables.report(tables)
    ncu_tables.refuse(text)
    for reader in (perf_stat.read, perf_samples.read):
        if (report := reader(text)) is not None:
            return report
    raise ProfileError(
        "It is none of: an nsys report or its SQLite export, an ncu report or what ncu prints, perf.data or the "
        "output of perf stat or perf script, a torch trace, or a file that the workbench saved."
    )


def _from_json(text: str) -> Loaded:
    data = chrome.parse(text)
    if isinstance(data, dict) and data.get("format") in _OURS:
        return _OURS[data["format"]].from_dict(stored.body(data))
    return chrome.read(data)
