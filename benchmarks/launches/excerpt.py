"""Copy the launches that lessons show from development.json into the package, where a reader's copy finds them."""

import json
from pathlib import Path

from workbench import recordings

PREFIXES = (
    "sgemm_naive n=1024 ",
    "gemm_mma m=4096 n=4096 k=4096 ",
    "gemm_wgmma_simple m=4096 n=4096 k=4096 ",
    "list_walk n=67108864 walkers=8192 ",
)
FIELDS = "family", "config", "flops", "bytes", "seconds", "calls"


def excerpt() -> dict[str, object]:
    record = json.loads(Path(__file__).with_name("development.json").read_text())
    chosen = {name: entry for name, entry in record["launches"].items() if name.startswith(PREFIXES)}
    return {
        "card": record["card"],
        "launches": {name: {key: entry[key] for key in FIELDS} for name, entry in chosen.items()},
    }


if __name__ == "__main__":
    (recordings.FOLDER / "model" / "launches.json").write_text(json.dumps(excerpt()) + "\n")
