"""Hopper's parts, one at a time: what each should do, and a probe kernel that finds out what it does.

A probe runs on a Hopper GPU if there is one, unless `simulate=True`, and its result's `run` says where it ran.
"""

from pathlib import Path

from workbench.kernels.teaching.hopper.barriers import BarrierState, barrier_states, run_barrier
from workbench.kernels.teaching.hopper.boxes import UNTOUCHED, Box, load_box, store_box
from workbench.kernels.teaching.hopper.budgets import Budget, budget
from workbench.kernels.teaching.hopper.clusters import Cluster, multicast
from workbench.kernels.teaching.hopper.operands import one_tile, read_operand, walk
from workbench.kernels.teaching.hopper.states import History
from workbench.kernels.teaching.hopper.traces import history, trace_gemm

FOLDER = Path(__file__).parent

__all__ = [
    "FOLDER",
    "UNTOUCHED",
    "BarrierState",
    "Box",
    "Budget",
    "Cluster",
    "History",
    "barrier_states",
    "budget",
    "history",
    "load_box",
    "multicast",
    "one_tile",
    "read_operand",
    "run_barrier",
    "store_box",
    "trace_gemm",
    "walk",
]
