from pathlib import Path

import pytest

import workbench
from workbench.toolchain import zig

ROOT = Path(workbench.__file__).parent


@pytest.mark.parametrize(
    "name", ["sim/isa/matrix/dot.c", "sim/machine/bursts/lanes.c", "profiling/model/sm/schedulers.c"]
)
def test_the_packages_own_c_links_for_an_arm_mac(name):
    source = ROOT / name
    headers = {path.name: path.read_bytes() for path in source.parent.glob("*.h")}
    flags = ["-target", "aarch64-macos", "-O1", *zig.PLAIN_C, *zig.SHARED, "-g0"]
    assert zig.run_zig(source.read_text(), flags, source.name, headers)["output"][:4] == b"\xcf\xfa\xed\xfe"  # Mach-O
