"""The workbench's own files: JSON that starts with the name of its format and a version."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

from workbench import files
from workbench.profiling.errors import ProfileError

PathLike = str | os.PathLike[str]
Fields = dict[str, Any]  # a JSON object as it was parsed. `refusing_damage` catches a field of the wrong type
VERSIONS = {"workbench ncu report": 2}  # The other formats are at version 1.


def is_scalar(value: object) -> bool:
    """Whether it is a NumPy scalar, or an array or tensor without axes."""
    return getattr(value, "ndim", None) == 0


def _plain(value: object) -> object:
    return value.item() if is_scalar(value) and hasattr(value, "item") else str(value)


def encode(data: object) -> str:
    return json.dumps(data, default=_plain)


def save(path: PathLike, kind: str, data: Fields, then: str = "\n") -> None:
    name = f"workbench {kind}"
    text = encode({"format": name, "version": VERSIONS.get(name, 1), **data}) + then
    files.replace(os.path.expanduser(path), text.encode())


def body(data: Fields) -> Fields:
    """`data` without its header, if this release can read it."""
    newest = VERSIONS.get(str(data.get("format")), 1)
    if data.get("version") not in range(1, newest + 1):
        raise ProfileError(
            f"It is version {data.get('version')!r} of its format, and this release reads up to {newest}. "
            "Upgrade the workbench."
        )
    return {key: value for key, value in data.items() if key not in ("format", "version")}


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """Turns what Python raises over a file's missing or mistyped parts into a `ProfileError`."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise ProfileError(f"It is damaged ({error!r:.200}): record it again.") from error


def frozen(value: object) -> object:
    """`value` as it was before JSON turned its tuples into lists."""
    return tuple(map(frozen, value)) if isinstance(value, list) else value
