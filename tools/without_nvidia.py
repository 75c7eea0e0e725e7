"""Makes a Python environment with only those of this one's packages that a Mac would get, linked and not copied.

python tools/without_nvidia.py FOLDER
"""

import importlib.metadata
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
MAC = {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64"}


def packages(wanted: list[str], extras: set[str], found: dict[str, set[str]]) -> dict[str, set[str]]:
    """Adds to `found` those that a Mac needs, with all that they need, and the extras asked of each."""
    for each in map(Requirement, wanted):
        name, asked = canonicalize_name(each.name), {"", *each.extras}
        applies = not each.marker or any(each.marker.evaluate(MAC | {"extra": extra}) for extra in extras)
        if applies and not asked <= found.get(name, set()) and any(importlib.metadata.distributions(name=name)):
            found[name] = found.get(name, set()) | asked
            packages(importlib.metadata.requires(name) or [], asked, found)
    return found


def main(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    ours, theirs = (Path(sysconfig.get_path("purelib", "venv", {"base": base})) for base in (sys.prefix, folder))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    names = packages([*project["dependencies"], *project["optional-dependencies"]["test"]], {""}, {})
    for top in {file.parts[0] for name in names for file in importlib.metadata.files(name) or ()} - {".."}:
        (theirs / top).symlink_to(ours / top)
    (theirs / "workbench.pth").write_text(f"{ROOT.resolve()}\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
