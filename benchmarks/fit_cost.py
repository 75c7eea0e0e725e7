"""Fits the rates of a kernel's cost model.

    python -m benchmarks.fit_cost gemm sweep times.jsonl    # on an H100: time many configurations of random shapes
    python -m benchmarks.fit_cost gemm fit times.jsonl ...  # anywhere: print the rates, and what their choices lose

Paste the rates into the kernel's cost.py. Sweep again with another seed: the sweep tries what the model likes best, so
each round corrects the mistakes that matter.
"""

import argparse
import dataclasses
import functools
import json
import math
import multiprocessing
import random
import time
from pathlib import Path

import numpy as np

from benchmarks.cost_models import MODELS
from workbench import profiling


def compile_some(model, count, product):
    """The product's task and some of its configurations, whose kernels are then in the disk cache.

    Half are the model's favourites, and half are drawn from those that it thinks little worse.
    """
    task = model.task(product)
    liked = model.ranked(task, 8 * count)
    configs = liked[: count // 2] + random.Random(0).sample(liked[count // 2 :], count // 2)
    for config in configs:
        model.plan(product, config)
    return product, task, configs


def time_all(contender, configs, rest):
    """Nanoseconds of each. They run in short bursts with rests between, so that each starts from the same clock."""
    times = []
    for first in range(0, len(configs), 4):
        burst = {
            str(config): dataclasses.replace(
                contender, function=functools.partial(contender.function, config=config), args=None
            )
            for config in configs[first : first + 4]
        }
        times += [min(timing.samples) * 1e9 for timing in profiling.measure(burst, contender.args, rounds=2)]
        time.sleep(rest)
    return times


def sweep(model, path, products, count, seconds):
    deadline = time.monotonic() + seconds
    with multiprocessing.Pool(max(multiprocessing.cpu_count() - 2, 1)) as pool, path.open("a") as file:
        for product, task, configs in pool.imap_unordered(functools.partial(compile_some, model, count), products):
            times = time_all(model.contender(product), configs, rest=0.02 * (math.prod(product[0]) > 1e9))
            record = {"task": task, "configs": list(map(dataclasses.asdict, configs)), "ns": times}
            print(json.dumps(record), file=file, flush=True)
            if time.monotonic() > deadline:
                break


def load(model, paths):
    """For each task: a function from rates to its configurations' estimates, and their times."""
    records = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return [(model.estimator(r["task"], [model.config(**c) for c in r["configs"]]), np.array(r["ns"])) for r in records]


def errors(data, rates):
    """For each task: how far off the estimates are, and how much time the configurations that they favour lose."""
    parts = []
    for estimate, times in data:
        estimates = estimate(rates)
        error, weights = np.log(estimates / times), (times.min() / times) ** 2
        # An error that all of a task's configurations share counts little, since it changes no choice.
        error = (error - 0.5 * np.average(error, weights=weights)) * weights
        loss = np.average(np.log(times / times.min()), weights=(estimates.min() / estimates) ** 100)
        parts += [error / (1 + (error / 0.05) ** 2) ** 0.25, [2 * np.sqrt(loss + 1e-3)]]
    return np.concatenate(parts)


def fit(data, start):
    """Least squares on the rates' logarithms, with a slight pull toward `start`."""
    from scipy.optimize import least_squares

    def rates(x):
        return start._make(np.exp(x) * start)

    def residuals(x):
        return np.concatenate([errors(data, rates(x)), 0.1 * x])

    return rates(least_squares(residuals, np.zeros(len(start)), max_nfev=30).x)


def report(name, data, rates):
    losses = np.array([times[estimate(rates).argmin()] / times.min() - 1 for estimate, times in data])
    print(f"{name}: over {len(data)} tasks, the choice loses {losses.mean():.1%}; at worst {losses.max():.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("action", choices=["sweep", "fit"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=120, help="how long to sweep")
    parser.add_argument("--configs", type=int, default=24, help="for each shape")
    options = parser.parse_args()
    model = MODELS[options.model]
    if options.action == "sweep":
        rng = random.Random(options.seed)
        sweep(model, options.files[0], [model.draw(rng) for _ in range(1000)], options.configs, options.seconds)
        return
    data = load(model, options.files)
    rates = fit(data, model.rates)
    print("".join(f"    {name}: float = {value:.3g}\n" for name, value in rates._asdict().items()))
    report("Present rates", data, model.rates)
    report("Fitted rates", data, rates)


if __name__ == "__main__":
    main()
