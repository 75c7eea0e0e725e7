"""What an exercise may require of a right kernel. Each takes what was seen, and the case, and raises if it is not so.

A message continues the words "The results are right, but".
"""

from collections.abc import Callable

from workbench.exercises.checker import expect
from workbench.exercises.judge.trials import Trial
from workbench.exercises.judge.watching import Seen

Technique = Callable[[Seen, Trial], None]
Amount = Callable[..., int]
"""Takes the sizes of a case, by name."""


def runs(*parts: str, otherwise: str) -> Technique:
    """Some thread runs an instruction whose opcode has all these parts."""
    return lambda seen, _: expect(seen.ran(*parts), otherwise)


def never_runs(*parts: str, otherwise: str) -> Technique:
    return lambda seen, _: expect(not seen.ran(*parts), otherwise)


def multiplies(kind: str, flops: Amount) -> Technique:
    """Tensor-core instructions of this kind, such as "wgmma bf16", do all the products."""

    def technique(seen: Seen, trial: Trial) -> None:
        done, needed = seen.flops[kind], flops(**trial.case)
        family, inputs = kind.split()
        expect(
            done >= needed, f"`{family}` on {inputs} inputs did {done:,} operations, of the {needed:,} that it takes."
        )

    return technique


def moves_at_most(metric: str, limit: Amount, otherwise: str) -> Technique:
    """`metric` is one of `sim.METRICS`. `otherwise` may name `{count}` and `{limit}`."""

    def technique(seen: Seen, trial: Trial) -> None:
        count, most = seen.count(metric), limit(**trial.case)
        expect(count <= most, otherwise.format(count=f"{count:,}", limit=f"{most:,}"))

    return technique


def _worst(seen: Seen, space: str) -> str:
    patterns = (pattern for run in seen.runs for pattern in run.report.patterns() if pattern.space == space)
    worst = max(patterns, key=lambda pattern: pattern.cost - pattern.ideal)
    line, name = worst.location.outermost.line, next(word for word in worst.instruction.split() if word[0] != "@")
    return f"The worst is a warp's `{name}` at line {line}, which takes {worst.cost} where {worst.ideal} would do."


def coalesced(seen: Seen, _: Trial) -> None:
    taken, ideal = seen.count("global_sectors"), seen.count("ideal_sectors")
    if taken > ideal:
        expect(False, f"its warps touch {taken:,} sectors, and {ideal:,} hold the same bytes. {_worst(seen, 'global')}")


def conflict_free(seen: Seen, _: Trial) -> None:
    taken, ideal = seen.count("shared_wavefronts"), seen.count("ideal_wavefronts")
    expect(taken, "it does not use shared memory.")
    if taken > ideal:
        expect(False, f"shared memory takes {taken:,} wavefronts, and {ideal:,} would do. {_worst(seen, 'shared')}")


def spread(seen: Seen, _: Trial) -> None:
    expect(seen.writers >= 8, f"the threads must share the work, and at most {seen.writers} write at a time.")


def streams(seen: Seen, trial: Trial) -> None:
    """It keeps no copy of `x` in shared or local memory, so it would serve rows of any length."""
    kept = sum(seen.bytes[way] for way in ("shared stores", "local stores", "tma landed"))
    expect(kept < getattr(trial.inputs["x"], "nbytes", 0) / 2, "it keeps a copy of `x`, and a long row would not fit.")


def swizzled_boxes(seen: Seen, _: Trial) -> None:
    for way in ("load", "store"):
        expect((way, 128) in seen.swizzles, f"no TMA {way} has the 128-byte swizzle.")


def loads_by(unit: str) -> Technique:
    """`unit` is "cp.async" or "tma load". Its copies are at least as large as `a` and `b`."""
    name = "TMA" if unit == "tma load" else f"`{unit}`"

    def technique(seen: Seen, trial: Trial) -> None:
        needed = sum(getattr(trial.inputs[operand], "nbytes", 0) for operand in "ab")
        expect(
            seen.bytes[unit] >= needed, f"{name} loads {seen.bytes[unit]:,} bytes, and the operands have {needed:,}."
        )

    return technique


def stores_by_tma(seen: Seen, trial: Trial) -> None:
    stored, needed = seen.bytes["tma store"], sum(right.nbytes for right in trial.right.values())
    expect(stored >= needed, f"TMA stores {stored:,} bytes, and the result has {needed:,}.")
    expect(not seen.ends_before_stores, "a block ends while TMA may still read its buffer. Commit the store, and wait.")


def loads_ahead(least: float) -> Technique:
    """At least this share of the tensor-core instructions run while a load is in flight."""

    def technique(seen: Seen, _: Trial) -> None:
        share = seen.overlapped / seen.products
        expect(
            share >= least,
            f"only {share:.0%} of its tensor-core instructions have a load in flight beside them. "
            "Start a later step's loads before you wait for this step's products, and leave them in flight.",
        )

    return technique


def specialised(seen: Seen, _: Trial) -> None:
    if both := seen.loading_warps & seen.multiplying_warps:
        expect(False, f"warp {min(both)[1]} both loads and multiplies. The producer must be a warp of its own.")


def persistent(seen: Seen, trial: Trial) -> None:
    sms = int(trial.case["sms"])
    expect(seen.blocks <= sms, f"it launches {seen.blocks} blocks on a chip with {sms} SMs.")
    working = len({block for block, _ in seen.multiplying_warps})
    expect(working > 1, f"only one block multiplies, on a chip with {sms} SMs.")


def alternates_accumulators(seen: Seen, _: Trial) -> None:
    blocks = {block for block, _ in seen.accumulators}
    expect(len(seen.accumulators) > len(blocks), "a block sums every tile in one accumulator, and so must wait for it.")


def multicasts(seen: Seen, _: Trial) -> None:
    expect(seen.bytes["tma landed"] > seen.bytes["tma load"], "no load lands in more than one block.")


def splits_k(seen: Seen, _: Trial) -> None:
    expect(len(seen.runs) == 1, f"it takes {len(seen.runs)} launches, and one is enough.")
    expect(len({block for block, _ in seen.multiplying_warps}) > 1, "one block does all the multiplying.")
