"""Gathers a kernel's source and the headers that it includes, under names that hold no path of this machine."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.runtime.compile import standard_headers
from workbench.runtime.errors import CompileError

INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)(["<])([^">\n]+)[">]', re.MULTILINE)
OTHER_INPUT = re.compile(r"[^-].*\.(?:[acosS]|cc|cpp|cxx)")
"""An option that is a further file to compile or link."""
_INCLUDE_BY_MACRO = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path=?)\s*(.*)")
_OTHER_FILE_OPTIONS = ("-include", "--include", "--pre-include", "-imacros", "-isystem", "-iquote", "-idirafter")


def name_of(source: str | Path, default: str) -> str:
    return default if isinstance(source, str) else source.name


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def cleaned(text: str) -> str:
    """Without the invisible characters that editors and web pages add."""
    if "\0" in text:
        raise CompileError("The source has NUL characters. If it came from a file, save that as UTF-8.")
    return text.replace("\r\n", "\n").replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ")


@dataclass(frozen=True)
class Unit:
    """What a compiler is given: the user's files and options."""

    main: str
    written: dict[str, str]
    """Each file's text as its author wrote it."""
    linked: dict[str, str]
    """The same, with each `#include` of another of these files turned into its name here."""
    options: list[str]
    """Without the `-I` folders, whose headers are among the files."""
    complete: bool
    """False if a macro or an option may bring in further files. A cache would miss a change to them."""

    def after(self, prelude: str, text: str) -> str:
        """The main file's text behind a prelude. `#line` gives both the file's name, and keeps the text's numbers."""
        start = f"#line 1 {json.dumps(f'/{self.main}', ensure_ascii=False)}\n"
        return f"{start}{prelude}{start}{text}"


def gather(
    source: str | Path,
    filename: str,
    options: Sequence[str],
    include_dirs: Sequence[str | Path] = (),
    headers: Mapping[str, str] | None = None,
    *,
    flat: bool = False,
) -> Unit:
    """Follow the `#include` lines from `source` through `headers`, the including file's folder and the other folders.

    Files are linked as `"/name"`, for CUDA. If `flat`, they have names without spaces, to lie in one folder.
    """
    options, folders = _split_folders(options)
    if isinstance(include_dirs, str | Path):
        raise TypeError(f"`include_dirs` is a list of folders, such as {[str(include_dirs)]}.")
    roots, headers = [Path(folder).resolve() for folder in (*include_dirs, *folders)], headers or {}
    text, folder = (source, None) if isinstance(source, str) else (read_text(source), source.resolve().parent)
    main, top = (_flattened(filename), "") if flat else (filename, "/")
    written = {main: text}
    linked: dict[str, str] = {}
    names: dict[Path, str] = {}
    pending = [(main, folder)]

    def link(match: re.Match[str]) -> str:
        directive, quote, name = match.groups()
        if name in headers:
            if name not in written:
                written[name] = headers[name]
                pending.append((name, None))
            return f'{directive}"{top}{name}"'
        places = [Path("/")] if name.startswith("/") else [folder, *roots] if folder and quote == '"' else roots
        path = next(((place / name).resolve() for place in places if (place / name).is_file()), None)
        if path is None:
            return match[0]
        if path not in names:
            names[path] = _short_name(path, roots, {*written, *headers}, flat)
            written[names[path]] = read_text(path)
            pending.append((names[path], path.parent))
        return f'{directive}"{top}{names[path]}"'

    while pending:
        name, folder = pending.pop()
        written[name] = cleaned(written[name])
        linked[name] = INCLUDE.sub(link, written[name])
    by_option = any(option.startswith(_OTHER_FILE_OPTIONS) or OTHER_INPUT.fullmatch(option) for option in options)
    by_macro = any(map(_INCLUDE_BY_MACRO.search, written.values()))
    return Unit(main, written, linked, options, complete=not (by_option or by_macro))


def _split_folders(options: Sequence[str]) -> tuple[list[str], list[str]]:
    if isinstance(options, str):
        raise TypeError(f"`options` is a list of strings, such as {options.split()}.")
    others, folders = [], []
    remaining = iter(options)
    for option in remaining:
        if match := _FOLDER_OPTION.fullmatch(option):
            folders.append(match[1] or next(remaining, ""))
        else:
            others.append(option)
    return others, folders


def _flattened(name: str) -> str:
    return re.sub(r"[\s/]", "_", name)


def _short_name(path: Path, roots: Sequence[Path], taken: set[str], flat: bool) -> str:
    """The path below its root, or the file's name, with as many folders before that as set it apart."""
    least = next((len(path.relative_to(root).parts) for root in roots if path.is_relative_to(root)), 1)
    tails = ("/".join(path.parts[-kept:]) for kept in range(least, len(path.parts) + 1))
    return next(name for name in (map(_flattened, tails) if flat else tails) if name not in taken)


class Sources(Mapping[str, str]):
    """The text of each file that a kernel's PTX names. Each of the `others` is read from `folders` on demand."""

    def __init__(self, written: Mapping[str, str], others: Sequence[str] = (), folders: Sequence[Path] = ()) -> None:
        self._texts: dict[str, str | None] = {name: written.get(name) for name in (*written, *others)}
        self._folders = folders

    def __getitem__(self, name: str) -> str:
        text = self._texts[name]
        if text is None:
            paths = (folder / name for folder in self._folders)
            stand_in = standard_headers.HEADERS.get(name, "")
            text = self._texts[name] = next((read_text(path) for path in paths if path.is_file()), stand_in)
        return text

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)
