"""Why a GPU was idle, in traces whose causes are planted. Times are in microseconds."""

import numpy as np
import pandas as pd
import pytest

from workbench import profiling
from workbench.profiling.results.gaps import CAUSES

HOST, GPU = "thread 1", "GPU 0 stream 7"


def trace(*events):
    table = pd.DataFrame(events, columns=["kind", "name", "track", "start", "end", "link"]).assign(detail="")
    table = table.assign(duration=1000 * (table["end"] - table["start"]), start=1000 * table["start"])
    return profiling.Trace.linked(table.drop(columns="end"), "Measured.")


def launch(link, called, start, end, name="k", track=GPU):
    return ("api", "cuLaunchKernel", HOST, called, called + 3, link), ("kernel", name, track, start, end, link)


def call(name, start, end):
    return "api", name, HOST, start, end, -1


@pytest.mark.parametrize(
    ("cause", "events"),
    [
        ("launch-bound", launch(2, 60, 64, 70)),
        ("synchronising", [call("cudaStreamSynchronize", 5, 52), *launch(2, 60, 64, 70)]),
        ("copying", [("copy", "copy device to host", GPU, 52, 300, -1), *launch(2, 302, 306, 310)]),
        ("allocating", [call("cudaMalloc", 40, 400), *launch(2, 402, 406, 410)]),
        ("allocating", [("api", "cuLaunchKernel", HOST, 60, 900, 2), ("kernel", "k", GPU, 902, 910, 2)]),
        ("host work", launch(2, 900, 904, 910)),
        ("host work", [call("cudaStreamSynchronize", 5, 52), *launch(2, 900, 904, 910)]),
        ("queued", launch(2, 5, 52, 60)),
        ("unknown", launch(2, 60, 64, 70)[1:]),
    ],
)
def test_each_cause(cause, events):
    made = trace(*launch(1, 0, 4, 50), *events)
    assert made.gaps()["cause"].tolist() == [cause] and CAUSES[cause][:40] in repr(made)


def test_host_work_names_the_range_that_the_host_was_in():
    made = trace(*launch(1, 0, 4, 50), ("range", "tokenise", HOST, 10, 890, -1), *launch(2, 900, 904, 910))
    assert made.gaps()["ranges"].tolist() == [("tokenise",)]


@pytest.mark.parametrize("seed", range(10))
def test_each_idle_microsecond_has_one_cause(seed):
    rng, events, busy = np.random.default_rng(seed), [], np.zeros((2, 5000), bool)
    for link in range(1, 40):
        called, gpu = rng.integers(4000), link % 2
        start = called + rng.integers(1, 50)
        end = start + rng.integers(1, 150)
        events += launch(link, called, start, end, track=f"GPU {gpu} stream {rng.integers(2)}")
        busy[gpu, start:end] = True
        name = rng.choice(["cudaMalloc", "cudaMemcpy", "cudaDeviceSynchronize"])
        events.append(call(name, at := rng.integers(4000), at + rng.integers(100)))
    made = trace(*events)
    idle = [(~np.trim_zeros(row)).sum() * 1000 for row in busy]
    gaps, parts = made.gaps(), made.gaps()[[*CAUSES]]
    assert made.by_gpu()["idle_ns"].tolist() == gaps.groupby("gpu")["duration_ns"].sum().tolist() == idle
    assert (parts >= 0).all(axis=None) and parts.sum(axis=1).tolist() == gaps["duration_ns"].tolist()


def test_graphs_and_the_time_that_gpus_talk():
    replays = [
        event
        for link, at in ((1, 0), (2, 100))
        for event in (
            ("api", "cudaGraphLaunch", HOST, at, at + 8, link),
            ("kernel", "a", GPU, at + 10, at + 20, link),
            ("kernel", "b", GPU, at + 22, at + 30, link),
        )
    ]
    made = trace(*replays, *launch(3, 200, 204, 304, "ncclDevKernel_AllReduce", "GPU 1 stream 7"))
    columns = ["graph", "kernels", "duration_ns", "kernel_ns", "host_ns"]
    assert made.graphs()[columns].to_numpy().tolist() == [[1, 2, 20_000, 18_000, 8000]] * 2
    assert made.by_gpu()["nccl_ns"].to_dict() == {"GPU 0": 0, "GPU 1": 100_000} and "Time by GPU" in repr(made)
