"""python -m tools.sweep.choose CHECKOUTS

Prints the held-out programs. Of each source's programs that need nothing out of scope, and that are not among the
other cases, it takes those whose paths have the lowest SHA-256.
"""

import hashlib
import re
import sys
from pathlib import Path

from tools.sweep import programs

#: How many to take, and where to look. A sample is a folder, and any other program a file.
SOURCES = [
    (14, ["cuda-samples/Samples/[02356]_*/*/"]),
    (
        5,
        [
            "cutlass/examples/[0-6][0-9]_*/*.cu",
            "cutlass/examples/cute/tutorial/*.cu",
            "cutlass/examples/cute/*/hopper/*.cu",
        ],
    ),
    (5, ["code-samples/posts/*/*.cu", "code-samples/series/cuda-cpp/*/*.cu"]),
    (3, ["cccl/thrust/examples/*.cu"]),
    (3, ["llm.c/dev/cuda/*.cu"]),
]
#: Graphics, textures, several GPUs or processes, code loaded at run time, launches from kernels, and other libraries.
OUT_OF_SCOPE = re.compile(
    r"cudaGraphics|cudaImportExternal|\bEGL|cuda(Texture|Surface)Object|[Pp]eer|Ipc|Shareable|mpi\.h|nccl|[Mm]ulti_?GPU"
    r"|nvrtc|cuModule|cuMemMap|\bcdp|cufft|cusparse|cusolver|cudnn|nvml|Dynamic Parallelism"
)


def main(checkouts: Path) -> None:
    taken = [case.folder for case in programs.CASES]
    for count, patterns in SOURCES:
        found, fitting = 0, []
        for path in (path for pattern in patterns for path in checkouts.glob(pattern)):
            files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
            text = "".join(
                file.read_text(errors="replace") for file in files if re.fullmatch(r"\.(cuh?|cpp|h)", file.suffix)
            )
            name = str(path.relative_to(checkouts))
            if re.search(r"\bmain\s*\(", text) and ".cu" in {file.suffix for file in files}:
                found += 1
                if not OUT_OF_SCOPE.search(text) and not any(f"{name}/".startswith(f"{each}/") for each in taken):
                    fitting.append(name)
        print(f"{count} of {len(fitting)} that fit, of {found}:")
        print(*sorted(fitting, key=lambda name: hashlib.sha256(name.encode()).digest())[:count], sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
