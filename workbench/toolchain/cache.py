"""A disk cache for compiler output that many processes can share.

An entry is one zip file, written under a temporary name and renamed into place, so a reader sees all of it or none.
Its checksums expose a damaged entry, which counts as a miss. A cache that cannot be written only costs time.

A writer then deletes the entries that have gone longest unused, down to the bounds. That needs no lock: a reader
keeps a file that it has open, and one that comes too late has a miss. Listing a full cache takes as long as compiling a
small kernel, so a process does it after its first write, and then after each hundredth of a bound that it adds.
"""

import contextlib
import hashlib
import json
import os
import re
import time
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import platformdirs

from workbench import files

Entry = dict[str, bytes]

FORMAT = 1
MAX_BYTES = 500_000_000
MAX_ENTRIES = 4000
ABANDONED_SECONDS = 3600  # after which a draft is taken for that of a process that was killed

# The folder may hold other files too. They are neither counted nor deleted.
_ENTRY = re.compile(r"[0-9a-f]{40}\.(zip|\w+\.so)")
_DRAFT = re.compile(r"\.[0-9a-f]{40}\..*\.draft")
_added: dict[Path, list[int]] = {}  # the sizes that this process has written to each folder since it last listed it


def directory() -> Path:
    """The cache's folder: `$WORKBENCH_CACHE`, or the user's cache folder."""
    named = os.environ.get("WORKBENCH_CACHE")
    return Path(named).expanduser() if named else platformdirs.user_cache_path("matrix-unit-workbench")


def cached(inputs: object, build: Callable[[], Entry], complete: bool = True) -> Entry:
    """The named files that `build` makes. They are kept if `inputs`, of JSON's types, are all that they depend on."""
    if not complete:
        return build()
    path = _path(json.dumps([FORMAT, inputs], sort_keys=True).encode(), "zip")
    entry = _read(path)
    if entry is None:
        entry = build()
        _write(path, entry)
    else:
        _mark_used(path)
    return entry


def library(code: bytes, name: str) -> Path:
    """A file that holds a shared library, until it is evicted. Raises `OSError` if the cache cannot be written."""
    path = _path(code, f"{name}.so").absolute()
    if path.exists() and path.read_bytes() == code:
        _mark_used(path)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, code)
        _make_room(len(code))
    return path


def size() -> int:
    """The bytes that count against `MAX_BYTES`."""
    return sum(status.st_size for _, status in _listing(_ENTRY))


def _path(key: bytes, suffix: str) -> Path:
    return directory() / f"{hashlib.sha256(key).hexdigest()[:40]}.{suffix}"


def _read(path: Path) -> Entry | None:
    try:
        with zipfile.ZipFile(path) as archive:
            entry = {name: archive.read(name) for name in archive.namelist()}
            # The checksums cover each file, and this list the set of files.
            return entry if archive.comment == _contents(entry) else None
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return None


def _write(path: Path, entry: Entry) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            files.replacing(path) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.comment = _contents(entry)
            for name, data in entry.items():
                archive.writestr(name, data)
    _make_room(sum(map(len, entry.values())))


def _contents(entry: Entry) -> bytes:
    return json.dumps(sorted(entry)).encode()


def _mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def _listing(names: re.Pattern[str]) -> list[tuple[str, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError), os.scandir(directory()) as listed:
        for file in listed:
            if names.fullmatch(file.name):
                with contextlib.suppress(OSError):  # Another process has just deleted it.
                    found.append((file.path, file.stat()))
    return found


def _make_room(written: int) -> None:
    is_first = directory() not in _added
    sizes = _added.setdefault(directory(), [])
    sizes.append(written)
    if is_first or 100 * len(sizes) >= MAX_ENTRIES or 100 * sum(sizes) >= MAX_BYTES:
        sizes.clear()
        _evict()


def _evict() -> None:
    doomed = [path for path, status in _listing(_DRAFT) if status.st_mtime < time.time() - ABANDONED_SECONDS]
    total = 0
    for count, (path, status) in enumerate(sorted(_listing(_ENTRY), key=lambda found: -found[1].st_mtime_ns), 1):
        total += status.st_size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            doomed.append(path)
    for path in doomed:
        with contextlib.suppress(OSError):
            os.unlink(path)
