"""Measurements that a lesson makes on the reader's machine, and their recordings for readers without a GPU or a tool.

`python tools/record_profiles.py NOTEBOOK` runs a lesson and saves what it measured among the recordings.
"""

import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

from workbench import recordings
from workbench.profiling import fingerprints
from workbench.profiling.errors import ProfileError, Unavailable
from workbench.profiling.readers import Loaded, load
from workbench.runtime import gpu_for

CODE = "code_of_profiles"  # For each recording, a fingerprint of each wording of the code that it is of.
T = TypeVar("T")


@dataclass
class Attempt:
    code: fingerprints.Fingerprint
    result: object = None  # None where it could not be measured


attempts: dict[str, Attempt] = {}  # what `live_or` was asked for in this process, by name


def can_measure() -> bool:
    """Whether there is a GPU for our kernels, and torch and CuPy to go with it."""
    return bool(gpu_for(None)) and all(importlib.util.find_spec(library) for library in ("torch", "cupy"))


def recorded(name: str) -> Loaded:
    names = recordings.names("profiles") + recordings.names("bench")
    if name not in names:
        raise ProfileError(
            f"This cannot be measured here, and there is no recording {name!r}. There are: {', '.join(names)}."
        )
    return load(recordings.path(name))


def live_or(name: str, function: Callable[[], T], gpu: bool = True, reads: Mapping[str, object] | None = None) -> T:
    """The result of `function`; or on a machine that cannot measure, the recording `name`, which says that it is one.

    A recording stands in only for the code that it was made of: `function` with all that it reads, or else the
    values in `reads`. An error of the function's own is raised.
    """
    attempt = attempts[name] = Attempt(fingerprints.of(reads or {"the cell": function}, portable=True))
    cause = ""
    if not gpu or can_measure():
        try:
            attempt.result = result = function()
            return result
        except Unavailable as error:
            cause = str(error)
    recording, known = recorded(name), recordings.read(CODE).get(name, [{"the cell": "unknown"}])
    if changed := min((fingerprints.changes(code, attempt.code) for code in known), key=len):
        raise Unavailable(
            f"{cause or 'Measuring this needs a GPU, torch and CuPy.'}\nThe recording {name!r} cannot stand in: it was "
            f"made before {', '.join(changed[:5])} changed. Undo the change, or run this where it can be measured. "
            f"`profiling.recordings.recorded({name!r})` gives the recording as it is."
        )
    if cause:
        print(f"{cause}\nWhat follows is a recording instead.")
    return cast(T, recording)
