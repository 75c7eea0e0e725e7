"""What a recording needs around its measurements: processes that can be lost, the card's name, and the file."""

import datetime
import json
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import torch
from cuda.bindings import nvrtc

import workbench as wb

T = TypeVar("T")
R = TypeVar("R")

# A fork costs no imports. It needs a parent that has not touched the GPU, so only workers do.
_FORK = multiprocessing.get_context("fork")


def side_by_side(function: Callable[[T], object], items: Iterable[T], seconds: float) -> None:
    """Call `function` on every core, for the caches that it fills. What fails here will fail again when it is timed."""
    with _FORK.Pool() as pool:
        deadline = time.monotonic() + seconds
        for result in [pool.apply_async(function, (item,)) for item in items]:
            result.wait(max(deadline - time.monotonic(), 0))


def _guarded(function: Callable[[T], R], item: T) -> R | str:
    """An error comes back as text, since not all can be pickled. One that has spoilt the GPU's context is raised."""
    try:
        return function(item)
    except Exception as error:
        torch.cuda.synchronize()
        return f"{type(error).__name__}: {error}"


def one_by_one(function: Callable[[T], R], items: Iterable[T], seconds: float = 30) -> Iterator[tuple[T, R]]:
    """Each item that succeeds, with its result. After a fault or a hang, a new process takes over."""
    pool = _FORK.Pool(1)
    try:
        for item in items:
            try:
                result = pool.apply_async(_guarded, (function, item)).get(seconds)
            except Exception as error:
                result = repr(error)
                pool.terminate()
                pool = _FORK.Pool(1)
            if isinstance(result, str):
                print(f"{item} failed: {result:.400}", file=sys.stderr, flush=True)
            else:
                yield item, result
    finally:
        pool.terminate()


def _card() -> dict[str, object] | None:
    chip = wb.chip()
    if chip.simulated:
        return None
    query = ["nvidia-smi", f"--id={chip.device}", "--query-gpu=driver_version,power.limit", "--format=csv,noheader"]
    driver, power = subprocess.check_output(query, text=True, timeout=30).strip().split(", ")
    facts = {"name": chip.name, "target": chip.target, "sm_count": chip.sm_count, "l2_bytes": chip.l2_bytes}
    facts |= {"shared_per_sm": chip.shared_per_sm, "power_limit": power, "driver": driver}
    return facts | {"nvrtc": ".".join(map(str, nvrtc.nvrtcVersion()[1:])), "date": datetime.date.today().isoformat()}


def card() -> dict[str, object]:
    """The GPU that is present, and the versions that matter."""
    with _FORK.Pool(1) as pool:
        facts = pool.apply_async(_card).get(60)
    if facts is None:
        raise SystemExit("There is no GPU here to measure.")
    return facts


def write(path: Path, card: Mapping[str, object], kind: str, entries: Mapping[str, object]) -> None:
    """One entry a line, so that a new recording's changes can be read."""
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text(f'{{"card": {json.dumps(card)},\n"{kind}": {{\n{lines}\n}}}}\n')


def kept(path: Path, card: Mapping[str, object], kind: str) -> dict[str, object]:
    """The entries of a record that is about to be added to. One record never holds two kinds of card."""
    if not path.exists():
        return {}
    record = json.loads(path.read_text())
    if record["card"]["name"] != card["name"]:
        raise SystemExit(f"{path} is a record of {record['card']['name']}, but this card is {card['name']}.")
    return record[kind]
