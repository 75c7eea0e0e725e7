"""Times the decoding kernels with several numbers of shares, for the test of the cost model.

python -m benchmarks.sweep_shares > tests/data/cost/decoding.jsonl    # on an H100
"""

import dataclasses
import json
from functools import partial
from unittest import mock

from workbench import kernels, profiling
from workbench.kernels.ops.attention import share_choice
from workbench.profiling.bench import decode

SEED = 1
FRACTIONS = 1, 0.85, 0.7, 0.5, 0.25
"""Of the SMs. The model's own choice is timed too."""


def sweep(plan, args, answer):
    def planned(shares):
        with mock.patch.object(share_choice, "choose", return_value=shares):
            run = plan().run
        return lambda *arrays: run(list(arrays))

    with mock.patch.object(share_choice, "choose", wraps=share_choice.choose) as choose:
        plan()
    task, chip = choose.call_args.args
    counts = {min(task.line, max(1, int(fraction * chip.sm_count / task.groups))) for fraction in FRACTIONS}
    race = {str(count): planned(count) for count in sorted({*counts, share_choice.choose(task, chip)})}
    timings = profiling.measure(race, args, expect=answer, tolerance=decode.TOLERANCE, rounds=3)
    times = [[{"shares": int(timing.name)}, round(timing.seconds * 1e6, 1)] for timing in timings]
    return json.dumps({"task": dataclasses.asdict(task), "times": times})


def lines():
    for step in decode.steps(16, SEED):
        _, args, answer = decode.few_queries_race(step)
        yield sweep(partial(kernels.plan_attention, *args[:3], True, lengths=args[3]), args, answer)
    for heads, lengths in decode.latent_steps(12, SEED):
        _, args, answer = decode.mla_race(heads, lengths, paged=True)
        yield sweep(partial(kernels.plan_mla_decode, *args[:3], page_table=args[3]), args, answer)


if __name__ == "__main__":
    print(*lines(), sep="\n")
