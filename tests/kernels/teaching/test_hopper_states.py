"""Every pipeline state, held to a separate replay of the barriers and to the stamps that it was read from."""

import bisect
import itertools
import random
from collections import Counter

import numpy as np
import pytest

import workbench as wb
from workbench import kernels
from workbench.kernels import GemmConfig, hopper
from workbench.kernels.teaching.hopper.states import WAITS, Event, Ring, replay
from workbench.profiling import stamps


def drawn(seed):
    """Each cluster with each way of sharing tiles, and the rest by chance. Then two kernels that are not persistent."""
    rng = random.Random(seed)
    cluster, pingpong = [(1, 1), (2, 1), (1, 2), (2, 2)][seed % 4], seed // 4 % 2 == 1
    config = GemmConfig(tile=(128, 64, 64), stages=rng.randint(2, 5))
    if seed == 8:
        return config.but(cluster=(2, 1)), rng
    if seed == 9:
        return config.but(form="wgmma_simple", stages=rng.randint(1, 3)), rng
    store = rng.choice(["direct", "tma"] if pingpong else ["direct", "tma", "deferred"])
    options = {"cluster": cluster, "pingpong": pingpong, "store": store, "max_blocks": cluster[0] * cluster[1]}
    return config.but(persistent=True, **options), rng


def operands(config, steps, tiles):
    rows, columns = 128 * config.cluster[0] * tiles, 64 * config.cluster[1]
    return np.ones((rows, 64 * steps), np.float16), np.ones((columns, 64 * steps), np.float16).T


def barriers_by_hand(rows, config, block):
    """After each step of a trace: the barriers' phases, the loads begun, who is blocked where, and who has exited.

    It counts arrivals and bytes itself. It takes from the trace only what each warp does, and when bytes land.
    """
    rows = [row for row in rows if row.target == block]
    counts = {row.barrier: row.pending for row in rows if row.name == "init"}
    order = [f"{kind}[{stage}]" for kind in ("full", "empty") for stage in range(config.stages)]
    names = dict(zip(sorted(counts), order, strict=True))
    phases, arrivals, lacking, begun = dict.fromkeys(order, 0), Counter(), Counter(), set()
    blocked, exited = {}, set()

    def end_phase(name):
        phases[name] = phases.get(name, 0) + 1
        arrivals[name] = 0
        for warp in [warp for warp, (barrier, _) in blocked.items() if barrier == name]:
            del blocked[warp]

    for time, step in itertools.groupby(rows, lambda row: row.start):
        for row in step:
            name = f"named barrier {row.barrier:.0f}" if row.kind == "barrier" else names.get(row.barrier)
            match row.kind, row.name:
                case "mbarrier", "expect":
                    lacking[name] += row.bytes
                    begun.add((name, phases[name]))
                case "tma", "load":
                    lacking[name] -= row.bytes
                    begun.add((name, phases[name]))
                case "mbarrier", "arrive":
                    arrivals[name] += 1
                    if name.startswith("empty") and arrivals[name] == counts[row.barrier]:
                        end_phase(name)
                case "mbarrier", "complete" if name.startswith("full"):
                    assert (arrivals[name], lacking[name]) == (1, 0)
                    end_phase(name)
                case "mbarrier", "block":
                    blocked[row.warp] = name, phases[name] % 2
                case "barrier", "block" | "arrive" if row.barrier:
                    arrivals[name] += 1
                    if row.name == "block":
                        blocked[row.warp] = name, None
                    if arrivals[name] == 8:
                        end_phase(name)
                case "barrier", "pass" if row.barrier:
                    assert row.warp not in blocked
                    arrivals[name] = 0  # If it came last, it never blocked.
                case "warp", "exit":
                    exited.add(row.warp)
        yield time, {name: phases[name] for name in order}, set(begun), dict(blocked), set(exited)


def check_each_state_by_itself(history, steps):
    """What must hold whatever the states were read from."""
    count = len(history.moments[0].stages)
    for state in history.moments:
        for role, waits in state.waits.items():
            assert state.doing[role] == ("ready" if waits[0].over else waits[0].activity)
            for wait in (wait for wait in waits if wait.stage >= 0):
                stage, on_full = state.stages[wait.stage], wait.activity == "wait for full"
                assert wait.barrier == f"{'full' if on_full else 'empty'}[{wait.stage}]"
                assert wait.over == ((stage.full_phase if on_full else stage.empty_phase) % 2 != wait.parity)
                assert wait.over or (stage.state != "full" if on_full else stage.state != "empty")
        assert {role for role, doing in state.doing.items() if doing in (*WAITS, "ready")} == {*state.waits}
        if state.action in WAITS and state.stage >= 0:
            assert any(str(wait) in state.sentence and "parity" in str(wait) for wait in state.waits[state.actors[0]])
        if state.action in ("load", "multiply"):
            load = state.stages[state.stage].load
            assert load % count == state.stage and f"(tile {load // steps}, step {load % steps})" in state.sentence
        if state.action == "multiply":
            assert f"parity {load // count % 2}" in state.sentence
    assert not history.moments[-1].doing


@pytest.mark.parametrize("seed", range(10))
def test_every_state_agrees_with_the_trace(seed):
    config, rng = drawn(seed)
    for steps, tiles in [(1, 1), (rng.randint(2, 7), rng.randint(2, 4)), (rng.randint(1, 3), 3)]:
        tiles, block = tiles if config.persistent else 1, rng.randrange(config.cluster_size)
        with wb.watch(trace=True) as runs:
            kernels.gemm(*operands(config, steps, tiles), config=config)
        history = hopper.history(runs[-1], block, steps)
        check_each_state_by_itself(history, steps)
        roles = ["producer", "consumer 0", "consumer 1"] if config.form == "wgmma" else ["warpgroup 0", "warpgroup 1"]
        times, rows = [state.time for state in history.moments], runs[-1].report.events().events.itertuples()
        for time, phases, begun, blocked, exited in barriers_by_hand(rows, config, block):
            state = history.moments[bisect.bisect_right(times, time) - 1]
            for number, stage in enumerate(state.stages):
                full, empty = phases[f"full[{number}]"], phases[f"empty[{number}]"]
                loads = sum(name == f"full[{number}]" for name, _ in begun)
                assert (stage.full_phase, stage.empty_phase) == (full, empty)
                assert stage.state in (
                    ["loading"] if loads > full else ["empty"] if empty == full else ["full", "reading"]
                )
                assert stage.load == (None if stage.state == "empty" else number + (loads - 1) * config.stages)
            shown = {(role, w.barrier, w.parity) for role, waits in state.waits.items() for w in waits if not w.over}
            assert shown == {(roles[warp // 4], *wait) for warp, wait in blocked.items()}
            so_far = history.moments[: bisect.bisect_right(times, time)]
            done = {role for state in so_far if state.action == "done" for role in state.actors}
            gone = {role for group, role in enumerate(roles) if exited >= {*range(4 * group, 4 * group + 4)}}
            assert done == gone & {*history.roles}
            if "producer" in {role for role, *_ in shown}:
                assert (state.doing["producer"] == "drain") == (len(begun) == steps * tiles)

        activities = {doing for state in history.moments for doing in state.doing.values()}
        assert ("drain" in activities) == (config.cluster_size > 1)
        assert ("wait for turn" in activities) == (config.pingpong and tiles > 1)
        sharers = hopper.Cluster(*config.cluster).sharers(block)
        assert history.other_blocks == [f"block {rank}" for rank in sorted({*sharers[0], *sharers[1]} - {block})]
        shares = Counter(state.stages[state.stage].load for state in history.moments if state.action == "multicast")
        assert len(shares) == steps * tiles * (config.cluster_size > 1)


def check_against_stamps(timeline, steps):
    history = hopper.history(timeline)
    check_each_state_by_itself(history, steps)
    times = [state.time for state in history.moments]
    for stamp in timeline.events.itertuples():
        state = history.moments[bisect.bisect_right(times, stamp.start) - 1]
        if stamp.duration and stamp.name in WAITS:
            assert [(wait.activity, wait.stage) for wait in state.waits[stamp.role]] == [(stamp.name, stamp.stage)]
        elif stamp.duration:
            assert state.doing[stamp.role] == stamp.name
    for state in history.moments:  # Nobody waits for a turn while the other consumer stores the tile before.
        waits = [role for role, doing in state.doing.items() if doing == "wait for turn"]
        assert len(waits) < 2 or state.action == "wait for turn"
    return history


@pytest.mark.parametrize("rung", stamps.RUNGS)
def test_every_state_agrees_with_the_recorded_stamps(rung):
    timeline = stamps.recorded(rung)
    history = check_against_stamps(timeline, stamps.PROBLEM[2] // 64)
    for role, track in timeline.events.groupby("role"):
        assert history.cycles(role) == track.groupby("name")["duration"].sum().to_dict()
    drains = any(state.doing.get("producer") == "drain" for state in history.moments)
    assert drains == (kernels.LADDER[rung].config.cluster_size > 1)


@pytest.mark.parametrize("seed", [0, 5])
def test_every_state_agrees_with_simulated_stamps(seed):
    config, _ = drawn(seed)
    check_against_stamps(kernels.stamp_gemm(*operands(config, 3, 4), config), 3)


def test_a_share_may_come_before_this_blocks_empty_barrier_has_ended_its_phase():
    story = [("load", "producer"), ("filled", ""), ("read", "consumer 0"), ("release", "consumer 0")]
    story += [("multicast", "block 1"), ("release", "block 2"), ("emptied", ""), ("load", "producer")]
    events = [Event(time, action, 0, role) for time, (action, role) in enumerate(story)]
    stages = [state.stages[0] for state in replay(Ring(events, 1, ("producer", "consumer 0"), ()))]
    assert stages[4].owner == "block 2"
    assert [(stage.state, stage.load) for stage in stages[5:]] == [("loading", 1)] * 4
