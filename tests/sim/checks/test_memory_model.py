"""Races in global memory against the PTX memory model: litmus tests, and random programs judged by its definitions.

A litmus test asks whether a load may miss a store. With weak accesses to the data, it may exactly if the two race. The
shapes are those of Alglave et al., "GPU Concurrency: Weak Behaviours and Programming Assumptions" (ASPLOS 2015), of
NVIDIA's github.com/NVlabs/mixedproxy, and of the PTX manual's chapter 8. The verdicts follow the manual's text.
"""

import itertools
import random

import numpy as np
import pytest

from tests.sim.checks.litmus import SCOPES, Oracle, run
from workbench.sim.checks import shadow
from workbench.sim.checks.ordering import flags
from workbench.sim.machine import grid

NAMES = ("cta", "cluster", "gpu", "sys")
HERE, PLACES = (0, 0), [(0, 32), (1, 0), (2, 0)]  # in its block, in its cluster, and elsewhere


def threads(*programs):
    return [(*place, text) for place, texts in programs for text in texts.split("; ")]


@pytest.fixture(params=[1 << 14, 64], ids=["one batch", "a batch a cluster"])
def batches(request, monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_THREADS", request.param)


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("st.release.{} f 1", "ld.acquire.{} f == 1"),
        ("fence.acq_rel.{}; st.relaxed.gpu f 1", "ld.relaxed.gpu f == 1; fence.acq_rel.{}"),
        ("fence.sc.{}; st.volatile f 1", "ld.volatile f == 1; fence.sc.{}"),
    ],
)
def test_message_passing_with_each_scope(writer, reader):
    for (apart, there), release, acquire in itertools.product(enumerate(PLACES), NAMES, NAMES):
        fault = run(threads((HERE, f"st x 1; {writer.format(release)}"), (there, f"{reader.format(acquire)}; ld x")))
        assert bool(fault) == (min(SCOPES[release], SCOPES[acquire]) < apart), (apart, release, acquire)
        assert not fault or all("scope" in finding.summary for finding in fault.findings), fault


A, B, C = (3, 0), (0, 0), (5, 7)
LITMUS = {
    "MP, relaxed": (
        "release is missing, and the acquire is missing",
        "st x 1; st.relaxed.gpu f 1",
        "ld.relaxed.gpu f == 1; ld x",
    ),
    "MP, no release": ("but the release is missing.", "st x 1; st.relaxed.gpu f 1", "ld.acquire.gpu f == 1; ld x"),
    "MP, no acquire": ("but the acquire is missing.", "st x 1; st.release.gpu f 1", "ld.relaxed.gpu f == 1; ld x"),
    "MP, fence too early": (
        "no release comes between",
        "fence.sc.gpu; st x 1; st.relaxed.gpu f 1",
        "ld.acquire.gpu f == 1; ld x",
    ),
    "MP, acquire too early": (
        "acquire is missing",
        "st x 1; st.release.gpu f 1",
        "fence.sc.gpu; ld.relaxed.gpu f == 1; ld x",
    ),
    "MP, release of another flag": (
        "release",
        "st x 1; st.release.gpu g 1; st.relaxed.gpu f 1",
        "ld.acquire.gpu f == 1; ld x",
    ),
    "MP, a reduction acquires nothing": ("", "st x 1; red.release.gpu.add f 1", "red.add f 1; fence.sc.gpu; ld x"),
    "release, then a strong store": (
        None,
        "st x 1; st.release.gpu f 1; st.relaxed.gpu f 2",
        "ld.acquire.gpu f == 2; ld x",
    ),
    "a strong load, then an acquire": (
        None,
        "st x 1; st.release.gpu f 1",
        "ld.relaxed.gpu f == 1; st.relaxed.gpu f 2; ld.acquire.gpu f; ld x",
    ),
    "release sequence": (
        None,
        "st x 1; st.release.gpu f 1",
        "ld.acquire.gpu f == 2; ld x",
        "ld.relaxed.gpu f == 1; atom.add f 1",
    ),
    "release sequence, cut by a store": (
        "",
        "st x 1; st.release.gpu f 1",
        "ld.relaxed.gpu g == 1; ld.acquire.gpu f == 2; ld x",
        "ld.relaxed.gpu f == 1; st.relaxed.gpu f 2; st.relaxed.gpu g 1",
    ),
    "SB, weak": ("", "st x 1; fence.sc.gpu; ld y", "st y 1; fence.sc.gpu; ld x"),
    "SB, relaxed": (None, "st.relaxed.gpu x 1; ld.relaxed.gpu y", "st.relaxed.gpu y 1; ld.relaxed.gpu x"),
    "SB, out of scope": ("scope", "st.relaxed.cta x 1; ld.relaxed.cta y", "st.relaxed.cta y 1; ld.relaxed.cta x"),
    "WRC": (None, "st.relaxed.gpu x 1", "ld.acquire.gpu f == 1; ld x", "ld.relaxed.gpu x == 1; st.release.gpu f 1"),
    "WRC, no release": (
        "",
        "st.relaxed.gpu x 1",
        "ld.acquire.gpu f == 1; ld x",
        "ld.relaxed.gpu x == 1; st.relaxed.gpu f 1",
    ),
    "CoRR": (None, "st.relaxed.gpu x 1", "ld.relaxed.gpu x == 1; ld x"),
    "ISA2": (
        None,
        "st x 1; st.release.gpu f 1",
        "ld.acquire.gpu g == 1; ld x",
        "ld.acquire.gpu f == 1; st.release.gpu g 1",
    ),
    "ISA2, one fence between": (
        None,
        "st x 1; st.release.gpu f 1",
        "ld.acquire.gpu g == 1; ld x",
        "ld.relaxed.gpu f == 1; fence.acq_rel.gpu; st.relaxed.gpu g 1",
    ),
    "ISA2, no acquire between": (
        "thread 7 of block 5 reads it at line 16, but the acquire is missing",
        "st x 1; st.release.gpu f 1",
        "ld.acquire.gpu g == 1; ld x",
        "ld.relaxed.gpu f == 1; st.release.gpu g 1",
    ),
    "ISA2, no release between": (
        "line 17 and thread 0 of block 0 reads it at line 14, but the release is missing",
        "st x 1; st.release.gpu f 1",
        "ld.acquire.gpu g == 1; ld x",
        "ld.acquire.gpu f == 1; st.relaxed.gpu g 1",
    ),
    "LB": (None, "ld x; st.release.gpu f 1", "ld.acquire.gpu f == 1; st x 1"),
    "LB, no release": ("release is missing", "ld x; st.relaxed.gpu f 1", "ld.acquire.gpu f == 1; st x 1"),
}


@pytest.mark.parametrize("name", LITMUS)
def test_litmus(name, batches):
    phrase, *programs = LITMUS[name]
    fault = run(threads(*zip((A, B, C), programs, strict=False)), blocks=6)
    assert not fault if phrase is None else fault and phrase in fault.summary, fault


@pytest.mark.parametrize("first", NAMES)
def test_isa2_needs_only_the_scope_of_each_hop(first):
    for (apart, middle), second in itertools.product(enumerate(PLACES), NAMES):
        fault = run(
            threads(
                (HERE, f"st x 1; st.release.{first} f 1"),
                (middle, f"ld.acquire.{first} f == 1; st.release.{second} g 1"),
                ((4, 0), f"ld.acquire.{second} g == 1; ld x"),
            ),
            blocks=6,
        )
        assert bool(fault) == (SCOPES[first] < apart or SCOPES[second] < 2)


@pytest.mark.parametrize(
    ("writer", "reader", "phrase"),
    [
        ("st.release.cta @f 1", "ld.acquire.cta @f == 1", None),
        ("st.volatile @f 1", "ld.volatile @f == 1; fence.sc.cta", "release is missing"),
        ("fence.sc.cta; st.volatile @f 1", "ld.volatile @f == 1", "acquire is missing"),
    ],
)
def test_shared_memory_follows_the_same_rules(writer, reader, phrase):
    fault = run(threads((HERE, f"st @x 1; {writer}"), (PLACES[0], f"{reader}; ld @x")))
    assert not fault if phrase is None else phrase in fault.summary and "barrier" not in fault.cure


def relay(rng):
    """Threads hand some words on from one to the next, by protocols of which each piece is sometimes wrong."""
    statements, values, everyone = [], itertools.count(1), range(64)
    block, thread = rng.randrange(4), rng.randrange(64)

    def touch():
        for _ in range(rng.randrange(3)):
            word, value = rng.choice("xyz"), next(values)
            forms = [f"ld {word}", f"st {word} {value << 8}"] * 3 + [f"red.add {word} 1", f"ld.relaxed.gpu {word}"]
            statements.append((block, thread, rng.choice(forms)))

    def scope():
        return "gpu" if rng.random() < 0.85 else rng.choice(NAMES)

    def fence():
        if rng.random() < 0.9:
            statements.append(
                (block, rng.choice([thread, everyone]), f"fence.{rng.choice(['sc', 'acq_rel'])}.{scope()}")
            )

    def pass_on():
        nonlocal thread
        if rng.random() < 0.4:
            statements.append((block, everyone, rng.choice(["bar.sync 0"] * 5 + ["bar.warp.sync -1"])))
            thread = rng.randrange(64)

    for flag in "abcd"[: rng.randint(1, 4)]:
        touch(), pass_on()
        if fenced := rng.random() < 0.5:
            fence(), pass_on()
        order = "relaxed.gpu" if fenced else f"release.{scope()}"
        statements.append((block, thread, f"{rng.choice(['st', 'atom.add', 'red.add'])}.{order} {flag} 1"))
        if goal := rng.random() < 0.3:  # a bystander moves the flag on
            place = rng.randrange(4), rng.randrange(64)
            statements += threads(
                (place, f"ld.relaxed.gpu {flag} >= 1; {rng.choice([f'atom.add {flag} 1', f'st.relaxed.gpu {flag} 2'])}")
            )
        block, thread, fenced = rng.randrange(4), rng.randrange(64), rng.random() < 0.5
        statements.append(
            (block, thread, f"ld.{'relaxed.gpu' if fenced else f'acquire.{scope()}'} {flag} >= {1 + goal}")
        )
        if fenced:
            pass_on(), fence()
        pass_on()
    touch()
    return statements


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.long)], ids=["quick", "long"]
)
def test_no_false_alarm_and_no_miss(seeds, monkeypatch):
    verdicts = []
    for seed in seeds:
        monkeypatch.setattr(grid, "_BATCH_THREADS", 64 if seed & 2 else 1 << 14)
        oracle = Oracle(cluster := 1 + seed % 2)
        fault = run(relay(random.Random(seed)), cluster=cluster, subscribers=[oracle])
        assert bool(fault) == oracle.races, (seed, fault)
        verdicts.append(oracle.races)
    assert 0.2 < np.mean(verdicts) < 0.8  # both verdicts are well tried


def test_past_its_limits_it_invents_no_race(monkeypatch):
    for module, name, limit in [
        (flags, "_SEQUENCE", 1),
        (flags, "_TIMELINE", 2),
        (flags, "_BACKLOG", 1),
        (flags, "_RECENT", 1),
        (shadow, "_EXACT", 64),
    ]:
        monkeypatch.setattr(module, name, limit)
    found = 0
    for seed in range(12):
        oracle = Oracle(2)
        fault = run(relay(random.Random(seed)), subscribers=[oracle])
        assert oracle.races or not fault, seed
        found += bool(fault)
    assert found
