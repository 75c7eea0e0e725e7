"""Records the lessons' experiments again, on a Hopper GPU: `python tools/record.py [NAME...]`."""

import argparse
import json
from collections.abc import Callable, Mapping

import workbench as wb
from workbench import exercises, profiling, recordings, runtime
from workbench.exercises import debugging
from workbench.exercises.judge.judges import CudaJudge
from workbench.kernels import ordering
from workbench.kernels.teaching import fp8_sums
from workbench.profiling import gemm_configs, stamps

LAUNCHES = 200
WRITTEN = {
    4096: ["k_loop", "ring", "producer_consumers", "persistent", "multicast", "tma_epilogue", "fast_gemm"],
    8192: ["multicast", "tma_epilogue", "fast_gemm"],
}
MAY_HANG = {"tma_sums"}  # A stale parity can wait for ever, so only its mended form is launched.


def broken_kernels() -> Mapping[str, object]:
    """How often each of lesson 05's kernels gives the right answer."""

    def right_answers(judge: CudaJudge, source: str) -> int:
        kernel, trial = judge.kernel(source), next(judge.trials())
        results = (judge.gpu_results(trial, kernel, judge.launch) for _ in range(LAUNCHES))
        return sum(all((got[name] == right).all() for name, right in trial.right.items()) for got in results)

    right = {
        name: {
            "broken": None if name in MAY_HANG else right_answers(judge, str(exercises.get(name).stub)),
            "mended": right_answers(judge, str(exercises.get(name).solution)),
        }
        for name, judge in debugging.BROKEN.items()
    }
    return {"device": wb.chip().name, "launches": LAUNCHES, "right": right}


def written_kernels() -> Mapping[str, object]:
    """The solutions of the GEMM exercises beside cuBLAS, on normally distributed data."""
    import torch

    seconds, speedups = {}, {}
    for side, names in WRITTEN.items():
        arrays = [torch.randn(side, side, dtype=torch.bfloat16, device="cuda") for _ in "cab"]
        contenders = {}
        for name in names:
            found = exercises.get(name)
            call = found.race.contender(found.judge.kernel(found.solution), found.judge.launch)
            sms = [wb.chip().sm_count] * ("sms" in found.race.case)
            contenders[name] = profiling.Contender(call, args=(*arrays, *sms))
        contenders["cuBLAS"] = lambda c, a, b: (torch.matmul(a, b.T, out=c),)
        timings = profiling.measure(contenders, arrays, rounds=9, rest=0.01)
        seconds[side] = {timing.name: timing.seconds for timing in timings}
        speedups[side] = {name: timings.speedup(name, "cuBLAS") for name in names}
    return {"device": wb.chip().name, "how": timings.how, "seconds": seconds, "speedups": speedups}


def fp8_accumulator() -> Mapping[str, object]:
    results = {name: fp8_sums.sums(*arguments).tolist() for name, arguments in fp8_sums.experiments().items()}
    return {"device": wb.chip().name, "sums": results}


def gemm_stamps() -> Mapping[str, object]:
    timelines = {rung: stamps.of_rung(rung) for rung in stamps.RUNGS}
    columns = ["name", "start", "duration", "role", "stage"]
    return {rung: {"where": t.where, "events": t.events[columns].to_dict("list")} for rung, t in timelines.items()}


EXPERIMENTS: dict[str, Callable[[], Mapping[str, object]]] = {
    function.__name__: function
    for function in (broken_kernels, fp8_accumulator, gemm_stamps, written_kernels, ordering.stale_reads)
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
