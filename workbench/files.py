"""Writes a file so that a full disk, or a process that is killed, leaves the older one whole."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """An open draft, which takes the place of `path` by a rename if the block ends well."""
    target = Path(path)
    if target.exists() and not target.is_file():  # Such as /dev/stdout.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.draft")
    try:
        with draft.open("wb") as file:
            yield file
        with contextlib.suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def replace(path: str | os.PathLike[str], data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
