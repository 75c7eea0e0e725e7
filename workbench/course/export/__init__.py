"""`workbench export`: the course as static pages, which need no server or network."""

import argparse
from pathlib import Path

from workbench import files
from workbench.course import lessons
from workbench.course.export.pages import GENERATOR, render


def write(folder: Path) -> list[Path]:
    """Writes the index, each lesson and the glossary, over the pages of an earlier export but over nothing else."""
    rendered = render(lessons.shipped_notebooks(), lessons.shipped_folder() / lessons.GLOSSARY)
    pages = {folder / name: page for name, page in rendered.items()}
    for path in pages:
        if path.exists() and GENERATOR.encode() not in path.read_bytes():
            raise FileExistsError(f"{path} is not from an earlier export. Move it, or name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, page in pages.items():
        files.replace(path, page.encode())
    return list(pages)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("course"), help="default: course")


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.expanduser()
    print(f"Wrote {len(write(folder))} pages. Start at {(folder / 'index.html').resolve().as_uri()}")
    return 0
