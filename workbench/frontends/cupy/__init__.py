"""CuPy. Its arrays cannot exist without a GPU, so `import cupy` gets a stand-in whose arrays are NumPy's."""

import contextlib
import importlib.abc
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def _is_cupys(name: str) -> bool:
    return name.partition(".")[0] in ("cupy", "cupyx")


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if _is_cupys(name) else None

    def exec_module(self, module: ModuleType) -> None:
        from workbench.frontends.cupy import modules

        modules.fill(module)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in [*filter(_is_cupys, sys.modules)]}

    real, importer = take_out(), _Importer()
    sys.meta_path.insert(0, importer)
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        take_out()
        sys.modules.update(real)
