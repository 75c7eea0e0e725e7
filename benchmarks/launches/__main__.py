"""Time every launch on the GPU that is present, and write development.json and held_out.json."""

import argparse
import contextlib
import functools
from pathlib import Path

import torch
from cuda.bindings import driver
from torch import Tensor

from workbench import profiling
from workbench.profiling.model.rates import recording

from .catalog import CASES, FAMILIES, HELD_OUT
from .families import Function

_ATTRIBUTES = {"registers": "NUM_REGS", "local_bytes": "LOCAL_SIZE_BYTES", "static_shared": "SHARED_SIZE_BYTES"}


def _kernels(function: Function, args: tuple[object, ...]) -> list[dict[str, object]]:
    """What one call launches. A captured graph says that in the same way for CUDA and for Triton."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        function(*args)
        driver.cuStreamBeginCapture(stream.cuda_stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        function(*args)
        _, graph = driver.cuStreamEndCapture(stream.cuda_stream)
    stream.synchronize()
    found = []
    for node in driver.cuGraphGetNodes(graph, driver.cuGraphGetNodes(graph, 0)[-1])[1]:
        if driver.cuGraphNodeGetType(node)[1] != driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL:
            continue
        _, launch = driver.cuGraphKernelNodeGetParams(node)
        facts = {part: [getattr(launch, f"{part}Dim{axis}") for axis in "XYZ"] for part in ("grid", "block")}
        for name, attribute in _ATTRIBUTES.items():
            which = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")
            facts[name] = driver.cuFuncGetAttribute(which, launch.func)[1]
        found.append({**facts, "dynamic_shared": launch.sharedMemBytes})
    driver.cuGraphDestroy(graph)
    return found


def _compile(names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):
            launch = CASES[name].launch()
            launch.function(*launch.arguments("cuda"))
            torch.cuda.synchronize()


def _measure(name: str) -> dict[str, object]:
    launch = CASES[name].launch()
    args = launch.arguments("cuda")
    expected: Tensor = launch.reference(*args)
    check = functools.partial(launch.matches, expected=expected)
    timing = profiling.measure({name: launch.function}, args, expect=check, method="graph")[name]
    times = {"seconds": float(f"{timing.seconds:.5g}"), "spread": round(timing.spread, 4), "calls": timing.calls}
    return {**CASES[name].facts(), "kernels": _kernels(launch.function, args), **times}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=FAMILIES, metavar="FAMILY", help="renew these, and keep the others"
    )
    options = parser.parse_args()
    names = [name for name, case in CASES.items() if case.family in (options.only or FAMILIES)]
    card, done = recording.card(), 0
    paths = [options.folder / "development.json", options.folder / "held_out.json"]
    records = [recording.kept(path, card, "launches") if options.only else {} for path in paths]
    recording.side_by_side(_compile, [names[first::16] for first in range(16)], seconds=600)
    for name, entry in recording.one_by_one(_measure, names):
        done, held = done + 1, CASES[name].family in HELD_OUT
        records[held][name] = entry
        recording.write(
            paths[held], card, "launches", {key: records[held][key] for key in CASES if key in records[held]}
        )
    print(f"{done} of {len(names)} launches succeeded.")
    return int(done < len(names))


if __name__ == "__main__":
    raise SystemExit(main())
