"""The one timing function. It checks each contender's result, warms up, and then times them in turns."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypedDict

from workbench.profiling.errors import ProfileError, SimulatedTime, WrongResult
from workbench.profiling.results import machine
from workbench.profiling.timing import clocks, operands
from workbench.profiling.timing.result_check import difference
from workbench.profiling.timing.timings import METHODS, Timing, Timings
from workbench.runtime.launch import emulation

MIN_ROUNDS, MAX_ROUNDS = 3, 21


@dataclass(frozen=True)
class Contender:
    """A function that needs its own arguments, answer or work count. What is None comes from `measure`."""

    function: Callable[..., object]
    args: Sequence[object] | None = None
    expect: object = None
    flops: float | None = None
    nbytes: float | None = None
    tolerance: float | None = None


class Options(TypedDict, total=False):
    """Keywords of `measure`, for a function that passes them on."""

    expect: object
    tolerance: float
    rounds: int
    rest: float


Contenders = Mapping[str, Callable[..., object] | Contender] | Callable[..., object]


def measure(
    contenders: Contenders,
    args: Sequence[object] = (),
    *,
    expect: object = None,
    tolerance: float | None = None,
    check: bool = True,
    flops: float | None = None,
    nbytes: float | None = None,
    method: Literal["graph", "events", "wall", "launch", "cpu"] | None = None,
    rotate: bool = True,
    rounds: int | None = None,
    seconds: float = 1.0,
    rest: float = 0.0,
) -> Timings:
    """Times `function(*args)` for each of `contenders`, a dict from name to function (or one function).

        t = measure({"ours": kernels.gemm, "cuBLAS": torch.matmul}, (a, b), flops=2 * m * n * k)
        t["ours"].tflops, t.speedup("ours", "cuBLAS")

    A wrong result has no speed. Each function's return value must match `expect`: an array or other value, or a
    function of the result that raises or returns False. Without `expect`, the contenders must match the last of them.
    Arrays match when every element is within `tolerance`, which by default follows from their type. The functions get
    copies of the arrays in `args`, so the caller's are never written.

    `method` is the clock; `METHODS` describes each. The default is "graph" when CUDA arrays go in or come out
    ("events" for all if one function cannot be captured), and otherwise "wall". With `rotate`, GPU calls take turns on
    enough copies of `args` that each finds its inputs outside L2. `flops` and `nbytes`, the work of one call, give
    rates. There are `rounds` samples of each contender; by default 3 to 21, as many as fit `seconds` a contender.
    `rest` is a pause in seconds before each sample. Without one, a busy GPU soon lowers its clock.

    A kernel that runs in the simulator has no speed either. To time the simulator itself, name a host `method` and
    leave out `flops` and `nbytes`.
    """
    if method is not None and method not in METHODS:
        raise ValueError(f"method is one of {', '.join(map(repr, METHODS))}, not {method!r}.")
    if rounds is not None and rounds < 1:
        raise ValueError(f"rounds must be at least 1, not {rounds}.")
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance is a share of an element's size, such as 0.01, not {tolerance}.")
    entries = _entries(contenders, args, expect=expect, flops=flops, nbytes=nbytes, tolerance=tolerance)
    device, simulated, checked = _first_calls(entries, check, method)
    if device is None and method in ("graph", "events"):
        raise ProfileError(f"method={method!r} times a GPU, but no CUDA array goes in or comes out. Pass them in args.")

    note = ""
    if method in ("wall", "launch", "cpu") or device is None:
        method = method or "wall"
        batches = {name: clocks.host_batch(e.function, _copied_args(e), method) for name, e in entries.items()}
        samples = _interleave(batches, rounds, seconds, rest)
    else:
        with clocks.gpu_clock(device) as clock:
            try:
                batches = _gpu_batches(clock, entries, method != "events", rotate)
                method = method or "graph"
            except clocks.NotCapturable as error:
                if method == "graph":
                    raise
                note, method = str(error), "events"
                batches = _gpu_batches(clock, entries, False, rotate)
            samples = _interleave(batches, rounds, seconds, rest)

    if rest:
        note = ". ".join(filter(None, [note, f"A rest of {rest * 1e3:g} ms before each sample"]))
    timings = [
        Timing(name, samples[name], batches[name].calls, e.flops, e.nbytes, batches[name].cold, simulated[name])
        for name, e in entries.items()
    ]
    return Timings(timings, method, machine.describe(device), checked, note)


def _entries(contenders: Contenders, args: Sequence[object], **shared: object) -> dict[str, Contender]:
    """Every contender with all its settings filled in."""
    if not isinstance(contenders, Mapping):
        contenders = {getattr(contenders, "__name__", "function"): contenders}
    if not contenders:
        raise ValueError("There is nothing to time: pass a function, or a dict from name to function.")
    common, entries = _as_tuple(args), {}
    for name, given in contenders.items():
        entry = given if isinstance(given, Contender) else Contender(given)
        if not callable(entry.function):
            raise TypeError(f"{name!r} is a {type(entry.function).__name__}. Pass the function, not its result.")
        if str(name) in entries:
            raise ValueError(f"Two contenders are named {str(name)!r}.")
        missing = {key: value for key, value in shared.items() if getattr(entry, key) is None}
        own = common if entry.args is None else _as_tuple(entry.args)
        entries[str(name)] = replace(entry, args=own, **missing)  # type: ignore[arg-type]
    return entries


def _as_tuple(args: object) -> tuple[object, ...]:
    return tuple(args) if isinstance(args, tuple | list) else (args,)


def _copied_args(entry: Contender) -> tuple[object, ...]:
    return operands.map_arrays(operands.clone, tuple(entry.args or ()))


def _first_calls(
    entries: dict[str, Contender], check: bool, method: str | None
) -> tuple[int | None, dict[str, str], str]:
    """Calls each contender once. Returns their GPU, what simulated each, and a phrase on how results were checked."""
    devices, simulated, results = set(), {}, {}
    for name, entry in entries.items():
        # Fresh copies, or a function that writes nothing could pass on the output of the one before.
        with emulation.watch() as seen:
            results[name] = entry.function(*_copied_args(entry))
        simulated[name] = " and ".join(sorted(seen))
        if seen and (method not in ("wall", "cpu") or entry.flops or entry.nbytes):
            raise SimulatedTime(
                f"{name!r} ran its kernel in {simulated[name]}, whose time says nothing of the hardware's speed. "
                "Run it on the hardware (for a CUDA kernel, pass CUDA arrays). To time the simulation itself, "
                "pass method='wall' or 'cpu', without flops and nbytes."
            )
        results[name] = operands.map_arrays(operands.clone, results[name])  # the next may write to the same buffer
        devices |= {operands.cuda_device(array) for array in operands.arrays_in((entry.args, results[name]))} - {None}
    if len(devices) > 1 and method not in ("wall", "launch", "cpu"):
        raise ProfileError("The arrays are on several GPUs, and CUDA events time one. Pass method='wall'.")
    return next(iter(devices), None), simulated, _check(entries, results) if check else "Results not checked"


def _check(entries: dict[str, Contender], results: dict[str, object]) -> str:
    unanswered = [name for name, entry in entries.items() if entry.expect is None]
    if unanswered and (len(unanswered) == 1 or results[unanswered[-1]] is None):
        raise ProfileError(
            f"There is nothing to check the result of {unanswered[-1]!r} against. Have it return its result and pass "
            "expect= (the right answer) or a second contender; or pass check=False."
        )
    for name, entry in entries.items():
        if callable(entry.expect):
            problem = None if _approves(entry.expect(results[name])) else "its check returned False"
        elif entry.expect is not None:
            problem = difference(results[name], entry.expect, entry.tolerance)
        elif name != unanswered[-1]:
            problem = difference(results[name], results[unanswered[-1]], entry.tolerance)
        else:
            continue
        if problem:
            against = f"differs from that of {unanswered[-1]!r}" if entry.expect is None else "is wrong"
            raise WrongResult(f"The result of {name!r} {against}: {problem}. It was not timed.")
    return f"Results match those of {unanswered[-1]}" if unanswered else "Results checked"


def _approves(verdict: object) -> bool:
    """Reads what a user's check returned. An error's size is true, and so is a pair of Falses: neither may pass."""
    if (inside := operands.members(verdict)) is not None:
        return all(map(_approves, inside.values()))
    kind = str(getattr(verdict, "dtype", type(verdict).__name__))
    if any(word in kind for word in ("float", "complex", "int", "str")):
        raise TypeError(f"`expect` returned {verdict!r:.80}. A check returns True or False, or raises.")
    return verdict is None or bool(verdict.all() if hasattr(verdict, "all") else verdict)


def _gpu_batches(
    clock: clocks.GpuClock, entries: dict[str, Contender], graph: bool, rotate: bool
) -> dict[str, clocks.Batch]:
    # A graph goes on writing to memory that its calls have freed, so what must last is allocated before any capture.
    for entry in entries.values():
        clock.warm_up(entry.function, entry.args or (), rotate)
    batches = {}
    for name, entry in entries.items():
        try:
            batches[name] = clock.batch(entry.function, entry.args or (), graph, rotate)
        except clocks.NotCapturable as error:
            raise clocks.NotCapturable(f"{name} cannot be captured in a CUDA graph ({error})") from error
        except ProfileError as error:
            raise ProfileError(f"{name!r} was not timed: {str(error).rstrip('.')}.") from error
    return batches


def _interleave(
    batches: dict[str, clocks.Batch], rounds: int | None, seconds: float, rest: float
) -> dict[str, list[float]]:
    """Seconds a call, a sample a round. The first place moves on each round, so heat and noise fall on all alike."""
    samples: dict[str, list[float]] = {name: [] for name in batches}
    names = list(batches)
    deadline = time.perf_counter() + seconds * len(names)
    for turn in range(rounds or MAX_ROUNDS):
        if rounds is None and turn >= MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            if rest:
                time.sleep(rest)
            samples[name].append(batches[name].run() / batches[name].calls)
    return samples
