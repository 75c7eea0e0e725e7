"""Brings a notebook or a script that was written for an earlier release up to this one. CHANGELOG.md has each step."""

import json
import re
from pathlib import Path

from workbench import files

STEPS = {
    "from workbench.profiling import races": "from workbench.profiling import gemm_configs as races",
    "from workbench.kernels.host_loops import": "from workbench.kernels.teaching.host_loops import",
    "from workbench.kernels.scaled import sums": "from workbench.kernels import fp8_sums as sums",
    "from workbench.kernels.sm120 import probes": "from workbench.kernels import sm120_probes as probes",
    "from workbench.kernels.attend import mla": "from workbench.kernels.ops.attention import mla",
    "from workbench.kernels.attend.config import": "from workbench.kernels.ops.attention.config import",
    "from workbench.kernels.sparse import metadata, probe": (
        "from workbench.kernels.ops.sparse import metadata; from workbench.kernels import sparse_probe as probe"
    ),
    "metadata.places(": "metadata.positions(",
    "probes.SOURCE.parent": 'kernels.source_file("sm120/stage.cuh").parent',
    'FOLDER / "matmul/wgmma.cu"': 'kernels.source_file("gemm/wgmma.cu")',
    'INCLUDE.parent / "quantized/quantize.cu"': 'source_file("quantize.cu")',
    'viz.source(GEMM, "roles"': 'viz.source(kernels.INCLUDE / "roles.cuh", "roles"',
    ('viz.source(\n    GEMM,\n    "producer",\n    "main-loop",\n    mark=["pipeline.wait_empty", '): (
        'display(viz.source(kernels.INCLUDE / "persistent.cuh", "producer", mark="pipeline.wait_empty"))\n'
        'viz.source(\n    GEMM,\n    "main-loop",\n    mark=['
    ),
    'all(verdict.endswith("is met.") for verdict in forward.verdicts + decode.verdicts)': (
        "(forward.table.speedup > 0.95).all() and (decode.table.share > 0.8).all()"
    ),
    '"move-base"': '"update-max"',
    '"me.weigh<1>"': '"= finish_qk<1>"',
    '"shrink[half] ="': '"row_scale[half] ="',
    '"sums[i] *= shrink[half_of(i)];"': '"acc_o[i] *= row_scale[half_of(i)];"',
}
"""Text that the earlier lessons showed, and what stands for it now."""
_ALIAS = re.compile(r" as \w+$")


def upgraded(code: str) -> str:
    for old, new in STEPS.items():
        code = code.replace(f"{old} as ", f"{_ALIAS.sub('', new)} as ")  # The reader's own name for a module stands.
        code = code.replace(old, new)
    return code


def upgrade(path: Path) -> Path | None:
    """Rewrite what has moved, in a script or in a notebook's code cells. Returns the copy of the file as it was.

    A file that needs nothing is left alone, and gives None. One that cannot be read raises `ValueError`.
    """
    before = path.read_bytes()
    try:
        after = _notebook(before) if path.suffix == ".ipynb" else upgraded(before.decode()).encode()
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{path} is neither a notebook nor a script in UTF-8 ({error!r:.100}).") from None
    if after == before:
        return None
    backup = path
    while backup.exists():
        backup = backup.with_name(f"{backup.name}.old")
    files.replace(backup, before)
    files.replace(path, after)
    return backup


def _notebook(data: bytes) -> bytes:
    notebook, changed = json.loads(data), False
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code" and (code := upgraded("".join(cell["source"]))) != "".join(cell["source"]):
            cell["source"], changed = code.splitlines(keepends=True), True
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode() if changed else data
