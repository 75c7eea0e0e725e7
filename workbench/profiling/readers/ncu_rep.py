"""Reads Nsight Compute's own format, through NVIDIA's `ncu-report` package."""

import io
import json
import math
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from workbench.profiling.errors import ProfileError
from workbench.profiling.ranges import CAPTURE
from workbench.profiling.readers import ncu_dump
from workbench.profiling.results.kernel_report import KernelReport
from workbench.profiling.results.report import recorded_with

_PAYLOAD_SIZE = 5  # its field in BlockHeader, of ProfilerReport.proto


def read(path: Path) -> KernelReport:
    if not find_spec("ncu_report"):
        raise ProfileError("Reading .ncu-rep files needs `pip install ncu-report`; or use `ncu --csv`.")
    if not _is_whole(path):
        raise ProfileError("It is cut short: ncu was stopped while writing it, or the copy failed. Record it again.")
    done = subprocess.run([sys.executable, "-P", ncu_dump.__file__, path], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise ProfileError(f"NVIDIA's reader failed on it ({reason}). If it is damaged, record it again.")
    launches = json.loads(done.stdout.splitlines()[-1])
    if not launches:
        raise ProfileError(
            "It holds no kernel that this `ncu-report` can read. If a newer Nsight Compute made it, run "
            "`pip install --upgrade ncu-report`."
        )
    rows = []
    for run, launch in enumerate(launches):
        ranges = tuple(name for name in launch["ranges"] if name != CAPTURE)
        for key, value, unit in launch["metrics"]:
            value = math.nan if value is None else value
            rows.append(
                {"subject": launch["name"], "run": run, "metric": key, "value": value, "unit": unit, "ranges": ranges}
            )
    if not rows:
        raise ProfileError("Its kernels have no metrics: it is damaged, or none was collected. Record it again.")
    return KernelReport(pd.DataFrame(rows), recorded_with("Nsight Compute", (launch["card"] for launch in launches)))


def _is_whole(path: Path) -> bool:
    """Whether the last block ends where the file does. NVIDIA's reader silently drops what is missing."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(4)
        file.seek(int.from_bytes(file.read(4), "little"), io.SEEK_CUR)
        while file.tell() + 4 <= size:
            end, payload = int.from_bytes(file.read(4), "little") + file.tell(), 0
            while file.tell() < end <= size:  # the header's protobuf fields: each is a number, or a length and bytes
                key, value = _varint(file), _varint(file)
                if key % 8 == 2:
                    file.seek(min(value, size), io.SEEK_CUR)
                elif key // 8 == _PAYLOAD_SIZE:
                    payload = min(value, size)
            file.seek(end + payload)
        return file.tell() == size


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            raise EOFError
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            break
    return value
