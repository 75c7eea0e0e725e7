"""The speed table behind `workbench bench`: each kernel's public function beside its peers, in one run.

A family of kernels has a module here with a list `GROUPS`, and a line in `FAMILIES`.
"""

import importlib.util

from workbench.profiling.bench.groups import Group
from workbench.profiling.bench.results import Result
from workbench.profiling.errors import ProfileError
from workbench.profiling.timing.rooflines import Roofline, ceilings
from workbench.runtime import gpu_for

__all__ = ["Result", "can_run", "groups", "recorded", "run"]

FAMILIES = [
    "dense",
    "attention",
    "decode",
    "scaled",
    "quantizing",
    "sparse",
]


def groups() -> dict[str, Group]:
    """Every group of rows, by name."""
    modules = [importlib.import_module(f"{__name__}.{family}") for family in FAMILIES]
    return {group.name: group for module in modules for group in module.GROUPS}


def _group(name: str) -> Group:
    known = groups()
    if name not in known:
        raise ProfileError(f"There is no benchmark {name!r}. There are: {', '.join(known)}.")
    return known[name]


def can_run(name: str) -> bool:
    """Whether this machine has a GPU for the group's kernels, and torch for their peers."""
    return bool(gpu_for(_group(name).arch)) and importlib.util.find_spec("torch") is not None


def run(name: str, roofline: Roofline | None = None) -> Result:
    """Measure one group on this machine's GPU. Pass a `roofline` to save measuring the ceilings again."""
    group = _group(name)
    if not can_run(name):
        raise ProfileError(f"The benchmark {name!r} needs torch and a GPU that runs {group.arch or 'sm_80 or later'}.")
    roofline = roofline or ceilings()
    missing = tuple(f"{peer.name} (`import {peer.module}`)" for peer in group.peers if not peer.installed)
    return Result(name, group.title, group.dtype, dict(group.rows()), roofline, missing)


def recorded(name: str) -> Result:
    """One group as an H100 ran it."""
    from workbench.profiling import recordings  # which opens files through the readers, and they import this package

    result = recordings.recorded(f"bench_{_group(name).name}")
    assert isinstance(result, Result)
    return result
