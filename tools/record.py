"""Records the lessons' experiments again, on a Hopper GPU: `python tools/record.py [NAME...]`."""

import argparse
import json
from collections.abc import Callable, Mapping

import workbench as wb
from workbench import recordings, runtime
from workbench.exercises import debugging
from workbench.kernels import ordering
from workbench.kernels.teaching import fp8_sums
from workbench.profiling import gemm_configs, stamps

LAUNCHES = 200
MAY_HANG = {"tma_sums"}  # A stale parity can wait for ever, so only its mended form is launched.


def broken_kernels() -> Mapping[str, object]:
    """How often each of lesson 05's kernels gives the right answer."""

    def right_answers(broken: debugging.Broken, source: str) -> int:
        kernel = broken.kernel(source)
        trials = (broken.trial(kernel, broken.sizes[0], wb.to_device) for _ in range(LAUNCHES))
        return sum(bool((wb.to_host(result) == right).all()) for result, right in trials)

    right = {
        name: {
            "broken": None if name in MAY_HANG else right_answers(broken, broken.stub),
            "mended": right_answers(broken, broken.solution),
        }
        for name, broken in debugging.BROKEN.items()
    }
    return {"device": wb.chip().name, "launches": LAUNCHES, "right": right}


def fp8_accumulator() -> Mapping[str, object]:
    results = {name: fp8_sums.sums(*arguments).tolist() for name, arguments in fp8_sums.experiments().items()}
    return {"device": wb.chip().name, "sums": results}


def gemm_stamps() -> Mapping[str, object]:
    timelines = {rung: stamps.of_rung(rung) for rung in stamps.RUNGS}
    columns = ["name", "start", "duration", "role", "stage"]
    return {rung: {"where": t.where, "events": t.events[columns].to_dict("list")} for rung, t in timelines.items()}


EXPERIMENTS: dict[str, Callable[[], Mapping[str, object]]] = {
    function.__name__: function for function in (broken_kernels, fp8_accumulator, gemm_stamps, ordering.stale_reads)
}
TIMINGS = {f"gemm_{name}": configs for name, configs in gemm_configs.RACES.items()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*EXPERIMENTS, *TIMINGS], help=", ".join([*EXPERIMENTS, *TIMINGS]))
    names = parser.parse_args().names
    if not (runtime.gpu_for("sm_90a") and gemm_configs.can_race()):
        raise SystemExit("Recording needs a Hopper GPU, and torch or CuPy.")
    for name in names:
        if name in TIMINGS:
            gemm_configs.against_cublas(TIMINGS[name]).save(recordings.path(name))
        else:
            recordings.path(name).write_text(json.dumps(EXPERIMENTS[name]()) + "\n")
