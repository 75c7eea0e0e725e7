"""Python imports this as it starts, in each child process of `workbench check`, which puts this folder on PYTHONPATH.

It imports nothing of the workbench until the child imports a library that has a front end.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class _FirstImport:
    def __init__(self, arch: str, *libraries: str) -> None:
        self._arch, self._libraries = arch, libraries

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._libraries:
            return None
        sys.meta_path.remove(self)
        if not importlib.util.find_spec("workbench"):  # Another environment's Python runs as it always does.
            return None
        from workbench.frontends.scripts.children import simulate_to_the_end

        simulate_to_the_end(self._arch)
        return importlib.util.find_spec(name)


if __name__ == "sitecustomize":
    if words := os.environ.get("WORKBENCH_CHECK_SIMULATES", "").split():
        sys.meta_path.insert(0, _FirstImport(*words))
    # The environment may have a file of this name too, which this one hides.
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (hidden := PathFinder.find_spec(__name__, others)) and hidden.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)
