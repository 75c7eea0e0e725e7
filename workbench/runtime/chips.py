"""What a kernel's author needs to know of a chip: the GPU that is present, or the simulated H100."""

import re
from dataclasses import dataclass

from workbench.sim import limits


@dataclass(frozen=True)
class Chip:
    """A GPU's name and limits, or those of the chip that the simulator stands for."""

    name: str
    capability: int
    """The compute capability as in a target's name: 90 for an H100."""
    sm_count: int
    shared_per_block: int
    """The most shared memory that one block may have, static and dynamic together, in bytes."""
    shared_per_sm: int
    l2_bytes: int
    device: int | None = None
    """The GPU's number, or None for the simulator."""

    @property
    def target(self) -> str:
        """The target with all of this chip's instructions: `sm_90a` for an H100, `sm_89` for an RTX 4090."""
        return f"sm_{self.capability}{'a' if self.capability >= 90 else ''}"

    @property
    def simulated(self) -> bool:
        return self.device is None

    @property
    def where(self) -> str:
        return "the simulator, on the CPU" if self.device is None else f"{self.name} (GPU {self.device})"

    def can_run(self, arch: str | None) -> bool:
        """Whether this chip runs a kernel written for `arch`; None stands for a portable kernel."""
        if self.simulated:
            return True
        capability, suffix = parse_arch(arch or "sm_80")
        if suffix == "a":
            return self.capability == capability
        if suffix == "f":
            return self.capability // 10 == capability // 10 and self.capability >= capability
        return self.capability >= capability


H100 = Chip("H100", 90, limits.SM_COUNT, limits.shared_limit(90), shared_per_sm=228 << 10, l2_bytes=50 << 20)


def parse_arch(arch: str) -> tuple[int, str]:
    """`"sm_90a"` gives `(90, "a")`."""
    match = re.fullmatch(r"sm_(\d{2,3})([af]?)", arch) if isinstance(arch, str) else None
    if not match:
        raise ValueError(f"A target is written like 'sm_80' or 'sm_90a', not {arch!r}.")
    return int(match[1]), match[2]


def shared_limit(arch: str) -> int:
    """The most shared memory that a block may have on the chip that `arch` names, in bytes."""
    return limits.shared_limit(parse_arch(arch)[0])
