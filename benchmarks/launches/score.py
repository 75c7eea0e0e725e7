"""Compare the timing model, and a plain roofline, with the recorded launches. It needs no GPU."""

import argparse
import functools
import json
import pickle
import time
from pathlib import Path

import pandas as pd

import workbench as wb
from workbench import recordings
from workbench.profiling.model.calibration import Calibration, calibration
from workbench.profiling.model.predicting import tracing
from workbench.profiling.model.prediction import LaunchPrediction, Prediction
from workbench.profiling.model.trace.workload import Workload
from workbench.runtime import toolkit

from .catalog import CASES
from .families import Launch, made

FOLDER = Path(__file__).parent
#: The microbenchmark of each kind of arithmetic, and the operations that one unit of its rate stands for.
PEAKS = {
    "fp32": ("pipe.fp32_fma.rate", 64, "clock.fp32"),
    "fp64": ("pipe.fp64_fma.rate", 64, "clock.fp32"),
    "int32": ("pipe.int32_add.rate", 32, "clock.fp32"),
    "tensor_32": ("wgmma.tf32.a_in_shared.rate_of_2", 1, "clock.wgmma_bf16"),
    "tensor_16": ("wgmma.bf16.a_in_shared.rate_of_2", 1, "clock.wgmma_bf16"),
    "tensor_8": ("wgmma.e4m3.a_in_shared.rate_of_2", 1, "clock.wgmma_e4m3"),
    "tensor_16_sparse": ("wgmma.sparse_bf16.a_in_registers.rate_of_2", 1, "clock.wgmma_sparse"),
}
#: Nsight Compute's throughputs, and the model's limits that mean the same.
THROUGHPUTS = {
    "gpu__dram_throughput": ("memory bandwidth",),
    "lts__throughput": ("L2 bandwidth",),
    "l1tex__data_pipe_lsu_wavefronts": ("shared memory", "L1"),
    "sm__issue_active": ("issue",),
    "sm__pipe_tensor_cycles_active": ("tensor cores",),
    "sm__pipe_fp64_cycles_active": ("FP64 pipe",),
    "sm__pipe_fma_cycles_active": ("FP32 pipe",),
    "sm__pipe_alu_cycles_active": ("integer pipe",),
    "sm__inst_executed_pipe_xu": ("special functions",),
}


_made = functools.lru_cache(maxsize=1)(made)


def arguments(launch: Launch) -> tuple[object, ...]:
    """With values of the recording's kind, since these may decide branches. A problem's configurations share them."""
    arrays = _made(tuple(launch.arrays), "cpu")
    return tuple(launch.prepare(*(array.clone() for array in arrays)) if launch.prepare else arrays)


def traced(name: str, cache: Path | None) -> tuple[list[Workload], float]:
    """A launch's workloads, and the CPU seconds that they took with the kernel already compiled."""
    path = cache / f"{name}.pickle" if cache else None
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    launch, works = CASES[name].launch(), list[Workload]()
    args = arguments(launch)
    with wb.simulate("sm_90a"):
        with wb.watch(intercept=lambda request: True):
            launch.function(*args)
        with tracing(works.append):
            start = time.process_time()
            launch.function(*args)
            found = works, time.process_time() - start
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(found))
    return found


def roofline(entry: dict, chip: Calibration) -> float:
    rate, each, clock = PEAKS[entry["unit"]]
    peak = chip[rate] * each * chip[clock] * chip.card["sm_count"]
    return max(entry["flops"] / peak, entry["bytes"] / chip["dram.read.chip"])


def row(name: str, entry: dict, cache: Path | None) -> dict[str, object]:
    works, seconds = traced(name, cache)
    start = time.process_time()
    prediction = Prediction([LaunchPrediction(work, calibration()) for work in works])
    return {
        "name": name,
        "family": entry["family"],
        "problem": str(entry["problem"]),
        "measured": entry["seconds"],
        "model": prediction.seconds,
        "roofline": roofline(entry, calibration()),
        "limit": prediction.limit,
        "cpu_seconds": seconds + time.process_time() - start,
    }


def regrets(table: pd.DataFrame, column: str) -> pd.Series:
    """For each family, how much slower the predicted best configuration is than the true best, on its swept problems.

    Configurations that are predicted alike count with their mean.
    """
    lost: dict[str, float] = {}
    for (family, _), runs in table.groupby(["family", "problem"]):
        if len(runs) > 2:
            chosen = runs["measured"][runs[column] == runs[column].min()].mean()
            lost[family] = max(lost.get(family, 0), chosen / runs["measured"].min() - 1)
    return pd.Series(lost, dtype=float)


def summary(table: pd.DataFrame, column: str) -> dict[str, float]:
    errors, lost = (table[column] / table["measured"] - 1).abs(), regrets(table, column)
    figures = {"launches": len(table), "median": errors.median(), "ninth_decile": errors.quantile(0.9)}
    figures |= {"within_25%": (errors <= 0.25).mean(), "families": len(lost), "best_within_10%": (lost <= 0.1).sum()}
    return {name: round(float(value), 4) if isinstance(value, float) else int(value) for name, value in figures.items()}


def nsight_limits(counters: dict[str, float]) -> tuple[str, ...]:
    """The busiest unit by Nsight Compute, or latency by its rule: if no unit is at 60% of its peak."""
    shares = {name: counters[f"{name}.avg.pct_of_peak_sustained_elapsed"] for name in THROUGHPUTS}
    busiest = max(shares, key=shares.__getitem__)
    return THROUGHPUTS[busiest] if shares[busiest] >= 60 else ("latency",)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches.score", description=__doc__)
    parser.add_argument("record", choices=["development", "held_out"])
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="of the launches' names")
    parser.add_argument("--cache", type=Path, help="a folder for the traces, which then are made only once")
    parser.add_argument("--csv", type=Path, help="write each launch's figures here")
    parser.add_argument("--publish", action="store_true", help="make these the stated errors; only for a blind test")
    options = parser.parse_args()
    entries = json.loads((FOLDER / f"{options.record}.json").read_text())["launches"]
    table = pd.DataFrame(
        row(*item, options.cache) for item in entries.items() if item[0].startswith(tuple(options.only))
    )
    errors = table["model"] / table["measured"] - 1
    by_family = (
        errors.groupby(table["family"])
        .agg(["size", "min", "median", "max"])
        .join(regrets(table, "model").rename("lost"))
    )
    print(by_family.round(2).to_string(), end="\n\n")
    print(pd.DataFrame({column: summary(table, column) for column in ("model", "roofline")}).T.to_string())
    print(f"CPU seconds a launch: median {table['cpu_seconds'].median():.2f}, most {table['cpu_seconds'].max():.1f}\n")
    profiled = json.loads((FOLDER / "nsight.json").read_text())["launches"]
    for name, limit in table.loc[table["name"].isin(profiled), ["name", "limit"]].to_numpy():
        theirs = nsight_limits(profiled[name])
        print(f"{'agree ' if limit in theirs else 'DIFFER'} {name}: {limit}; Nsight Compute: {' or '.join(theirs)}")
    if options.csv:
        table.to_csv(options.csv, index=False, float_format="%.5g")
    if options.publish:
        of = "kernels that it was built " + ("without" if options.record == "held_out" else "with")
        stated, figures = recordings.read("prediction_errors"), {"of": of, **summary(table, "model")}
        stated |= figures if toolkit.has_program("nvdisasm") else {"estimated": figures}
        recordings.path("prediction_errors").write_text(json.dumps(stated) + "\n")


if __name__ == "__main__":
    main()
