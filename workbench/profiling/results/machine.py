"""What a measurement ran on: the processor or card, and the versions that matter. Never a host name or a path."""

import platform
import re
import sys
from pathlib import Path

from workbench.runtime import driver


def describe(device: int | None) -> dict[str, str]:
    """ "device", then the version of each library in use. `device` is a GPU's number, or None for the host."""
    if device is None:
        cpuinfo = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
        facts = {"device": model[1] if model else f"{platform.machine()} CPU", "Python": platform.python_version()}
    else:
        facts = {"device": driver.gpus()[device].name, "CUDA driver": ".".join(map(str, driver.version()))}
        if nvrtc := sys.modules.get("cuda.bindings.nvrtc"):
            _, major, minor = nvrtc.nvrtcVersion()
            facts["NVRTC"] = f"{major}.{minor}"
    for module in ("numpy", "numba", "torch") if device is None else ("torch", "cupy", "triton"):
        if module in sys.modules:
            facts[module] = str(sys.modules[module].__version__)
    return facts
