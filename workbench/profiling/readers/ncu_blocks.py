"""The frame of a .ncu-rep file, for what NVIDIA's reader does not do: to tell whether the file is whole, to get at its
cubins, and to add sources to it. Field numbers are those of the .proto files that come with Nsight Compute.

A file is four bytes, a header, and blocks. A block is a header, then its modules, then its launches. Each of these
is a protobuf message behind its length.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from workbench import files

Fields = list[tuple[int, int | bytes]]  # by key, which is eight times the field's number, plus its wire type

_MODULES, _PAYLOAD_SIZE = 1 * 8, 5 * 8  # of BlockHeader
_CUBIN, _FILES = 4 * 8 + 2, 8 * 8 + 2  # of SourceData
_FILE = _NAME = 1 * 8 + 2  # of SourceFiles, and of SourceFile
_CONTENT = 2 * 8 + 2


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            break
    return value, at


def _decoded(message: bytes) -> Fields:
    fields: Fields = []
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        value, at = _varint(message, at) if key % 8 in (0, 2) else (8 if key % 8 == 1 else 4, at)
        fields.append((key, message[at : (at := at + value)] if key % 8 else value))
    return fields


def _encoded(fields: Fields) -> bytes:
    def varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    return b"".join(
        varint(key) + (varint(value) if isinstance(value, int) else varint(len(value)) * (key % 8 == 2) + value)
        for key, value in fields
    )


def _number(fields: Fields, key: int) -> int:
    return next((value for own, value in fields if own == key and isinstance(value, int)), 0)


def _parts(fields: Fields, key: int) -> list[bytes]:
    return [value for own, value in fields if own == key and isinstance(value, bytes)]


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(4, "little") + message


def _blocks(path: Path) -> Iterator[tuple[Fields, list[Fields], Callable[[], bytes]]]:
    """Each block's header, its modules, and what reads the rest of it. Raises `EOFError` if the file is cut short."""
    size = path.stat().st_size

    def read(file: BinaryIO, count: int) -> bytes:
        if not 0 <= count <= size - file.tell():
            raise EOFError
        return file.read(count)

    def message(file: BinaryIO) -> Fields:
        return _decoded(read(file, int.from_bytes(read(file, 4), "little")))

    with path.open("rb") as file:
        read(file, 4)
        message(file)
        while file.tell() < size:
            header = message(file)
            if (end := file.tell() + _number(header, _PAYLOAD_SIZE)) > size:
                raise EOFError
            modules = [message(file) for _ in range(_number(header, _MODULES))]
            yield header, modules, lambda: read(file, end - file.tell())
            file.seek(end)


def cubins(path: Path) -> list[bytes]:
    """Those that have line information. It reads the whole file: NVIDIA's reader silently drops what is missing."""
    found = (cubin for _, modules, _ in _blocks(path) for module in modules for cubin in _parts(module, _CUBIN))
    return list(dict.fromkeys(cubin for cubin in found if b".debug_line\0" in cubin))


def add_sources(path: Path, text_of: Callable[[bytes, str], str]) -> None:
    """Fills in the source files that ncu did not find on disk. `text_of` takes a cubin and a file's name."""

    def filled(module: Fields) -> Fields:
        cubin, entries = b"".join(_parts(module, _CUBIN)), []
        for entry in (entry for listed in _parts(module, _FILES) for entry in _parts(_decoded(listed), _FILE)):
            name, content = (b"".join(_parts(_decoded(entry), key)) for key in (_NAME, _CONTENT))
            content = text_of(cubin, name.decode(errors="replace")).encode() or content
            entries.append((_FILE, _encoded([(_NAME, name), (_CONTENT, content)]) if content else entry))
        return _with(module, {_FILES: _encoded([*entries])}) if entries else module

    with path.open("rb") as old, files.replacing(path) as new:
        start = old.read(8)
        new.write(start + old.read(int.from_bytes(start[4:], "little")))
        for header, modules, rest in _blocks(path):
            payload = b"".join(_framed(_encoded(filled(module))) for module in modules) + rest()
            new.write(_framed(_encoded(_with(header, {_PAYLOAD_SIZE: len(payload)}))) + payload)


def _with(fields: Fields, changes: Mapping[int, int | bytes]) -> Fields:
    return [(key, changes.get(key, value)) for key, value in fields]
