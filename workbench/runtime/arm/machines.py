"""The processors that a call can run on: this one, or one that QEMU emulates."""

import ctypes
import functools
import platform
import sys
from dataclasses import dataclass

from workbench.runtime.arm import qemu
from workbench.runtime.errors import LaunchError, ToolMissing

LENGTHS = (128, 256, 512, 1024, 2048)
"""Every streaming vector length, in bits."""

# Each emulated processor: QEMU's name for it, and its features. QEMU's own default has FA64, which hides illegal NEON.
_EMULATED = {
    "sme": ("max,sme_fa64=off", {"sve", "sme", "sme2"}),
    "sme+fa64": ("max,sme_fa64=on", {"sve", "sme", "sme2", "fa64"}),
    "sve": ("max,sme=off", {"sve"}),
    "neon": ("cortex-a53", set()),
}
_AT_HWCAP, _AT_HWCAP2, _PR_SME_GET_VL = 16, 26, 64
_HWCAPS = {"sve": (_AT_HWCAP, 22), "sme": (_AT_HWCAP2, 23), "fa64": (_AT_HWCAP2, 30), "sme2": (_AT_HWCAP2, 37)}


@dataclass(frozen=True)
class Machine:
    """Where an Arm call runs: this processor or QEMU, with its features and its vector length."""

    where: str
    features: frozenset[str]
    """Of "sve", "sme", "sme2" and "fa64". NEON is always there."""
    svl: int
    """The streaming vector length in bits; 0 without SME."""
    system: str = "linux"
    emulator: tuple[str, ...] = ()
    """The command that runs a program; empty on this processor."""


@functools.cache
def host() -> Machine | None:
    """This processor, if it is a 64-bit Arm under Linux or macOS."""
    if platform.machine() not in ("aarch64", "arm64") or sys.platform not in ("linux", "darwin"):
        return None
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":
        features = {name for name in ("sme", "sme2") if _sysctl(libc, f"hw.optional.arm.FEAT_{name.upper()}")}
        svl_bytes = _sysctl(libc, "hw.optional.arm.sme_max_svl_b") or 64
    else:
        libc.getauxval.restype = ctypes.c_ulong
        features = {name for name, (word, bit) in _HWCAPS.items() if libc.getauxval(word) >> bit & 1}
        svl_bytes = libc.prctl(_PR_SME_GET_VL, 0, 0, 0, 0) & 0xFFFF
    svl = 8 * svl_bytes if "sme" in features else 0
    system = "macos" if sys.platform == "darwin" else "linux"
    return Machine(f"this processor, which has {_describe(features, svl)}", frozenset(features), svl, system)


def _sysctl(libc: ctypes.CDLL, name: str) -> int:
    value, size = ctypes.c_uint64(0), ctypes.c_size_t(8)
    libc.sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value


def _describe(features: set[str], svl: int, vl: int = 0) -> str:
    if "sme" in features:
        return f"{'SME2' if 'sme2' in features else 'SME'} at SVL {svl}{', with FA64' * ('fa64' in features)}"
    return f"{f'{vl}-bit ' * bool(vl)}SVE and no SME" if "sve" in features else "NEON alone"


def machine(svl: int | None = None, cpu: str | None = None, vl: int | None = None) -> Machine:
    """Where a call runs. By default that is this processor if it has SME at `svl`, and otherwise QEMU.

    `svl` is the streaming vector length in bits: by default this processor's, or 512. `cpu` is "native", or one for
    QEMU to emulate: "sme", "sme+fa64", "sve" (no SME) or "neon" (neither). `vl` is the length of emulated SVE outside
    streaming mode, 128 by default.
    """
    for name, bits in (("svl", svl), ("vl", vl)):
        if bits is not None and bits not in LENGTHS:
            raise LaunchError(f"{name} is a length in bits: one of {', '.join(map(str, LENGTHS))}, not {bits!r}.")
    if cpu not in (None, "native", *_EMULATED):
        raise LaunchError(f"cpu is one of {', '.join(map(repr, ['native', *_EMULATED]))}, not {cpu!r}.")
    here = host()
    fits = here and svl in (None, here.svl) and vl is None
    if here and fits and (cpu == "native" or (cpu is None and here.svl)):
        return here
    if cpu == "native":
        reason = f"It is {here.where}; QEMU can emulate other lengths" if here else "This is not a 64-bit Arm processor"
        raise LaunchError(f"The call cannot run natively. {reason}. Leave out `cpu`.")

    try:
        emulator = qemu.get()
    except ToolMissing as error:
        without = f" Without QEMU, cpu='native' runs on {here.where}." if here else ""
        raise ToolMissing(f"{error}{without}") from None
    model, features = _EMULATED[cpu or "sme"]
    svl, vl = int(svl or 512) if "sme" in features else 0, int(vl or 128)
    model += f",sme-default-vector-length={svl // 8}" * ("sme" in features)
    model += f",sve-default-vector-length={vl // 8}" * ("sve" in features)
    where = f"{emulator}, emulating {_describe(features, svl, vl)}"
    return Machine(where, frozenset(features), svl, "linux", (emulator.path, "-cpu", model))
