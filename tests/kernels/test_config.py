import contextlib
import dataclasses
import itertools
import random
import re

import numpy as np
import pytest

import workbench as wb
from tests.kernels.support import assert_product, pair
from workbench import kernels, layout, runtime, sim
from workbench.kernels import LADDER, ConfigError, GemmConfig, Schedule
from workbench.kernels.common.schedule import divisor
from workbench.kernels.ops.gemm import choice


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tile": (128, 256, 64), "persistent": True, "pingpong": True}, "256 accumulator registers"),
        ({"tile": (256, 192, 64), "store": "deferred"}, "288 registers"),
        ({"tile": (128, 256, 64), "stages": 5}, "245,840 bytes of shared memory"),
        ({"tile": (96, 128, 64)}, "multiple of 64, up to 256, along M: not 96"),
        ({"tile": (128, 128, 32)}, "128-byte swizzle needs a multiple of 64 along K"),
        ({"tile": (128, 8, 64), "cluster": (2, 1)}, "2 blocks cannot share a side of 8"),
        ({"tile": (128, 128)}, "3 integers"),
        ({"tile": (128, 128.0, 64)}, "positive integer"),
        ({"form": "mma", "tile": (256, 256, 32)}, "16 warps"),
        ({"form": "mma", "cluster": (2, 1)}, "belongs to the form 'wgmma'"),
        ({"form": "wmma"}, "`form` is one of"),
        ({"stages": 1}, "at least 2 stages"),
        ({"swizzle": 16}, "0, 32, 64, 128"),
        ({"pingpong": True}, "persistent=True"),
        ({"keep_b": True, "persistent": True, "band": 2}, "leave out `band`"),
        ({"cluster": (4, 4)}, "at most 8 blocks"),
        ({"reduce": "cluster", "split_k": 9}, "`split_k` is at most 8"),
        ({"reduce": "cluster", "split_k": 2, "persistent": True}, "no `cluster` or `persistent`"),
        ({"reduce": "cluster", "split_k": 7, "tile": (128, 256, 64), "stages": 2}, "196,608 bytes of sums"),
        ({"tile": (128, 24, 64), "store": "tma"}, "multiple of 16, up to 256, along N"),
    ],
)
def test_an_impossible_configuration_names_its_limit(options, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        GemmConfig(**options)


def test_lists_and_numpy_integers_give_the_same_configuration():
    config = GemmConfig(tile=[np.int64(128), 128, 64], stages=np.int32(3), swizzle=np.int64(128), persistent=np.False_)
    assert {config} == {GemmConfig()}
    assert config.constants() == GemmConfig().constants()


@pytest.mark.parametrize("name", ["Gemm", "Gemv", "Fp8", "Fp4", "Sparse", "Sm120", "Attention"])
def test_configurations_that_differ_print_differently(name):
    """A sweep keeps its results under these words."""
    default = getattr(kernels, f"{name}Config")()
    configs = {default}
    for field in dataclasses.fields(default):
        for value in True, False, 2, 4, 64, (2, 1), "a", "b", np.arange(2):
            with contextlib.suppress(ConfigError):
                configs.add(default.but(**{field.name: value}))
    assert len({str(config) for config in configs}) == len(configs) > 3


def test_a_2x2_cluster_sends_half_of_what_it_expects():
    config = GemmConfig(tile=(128, 128, 64), cluster=(2, 2))
    assert (config.sent_bytes, config.expected_bytes) == (16384, 32768)


@pytest.mark.parametrize(("major", "swizzle"), list(itertools.product(["K", "MN"], [0, 32, 64, 128])))
def test_a_tiles_descriptor_addresses_its_layout(major, swizzle):
    tile = GemmConfig(tile=(128, 96, 64), swizzle=swizzle).shared_tile("B", major)
    offsets = tile.layout.offsets()
    assert sorted(offsets.ravel()) == list(range(96 * 64))
    assert np.array_equal(tile.descriptor(1024).addresses(96, "bf16", major), 1024 + 2 * offsets[:, :16])


@pytest.mark.parametrize(("form", "major"), [("mma", "K"), ("mma", "MN"), ("wgmma", "K"), ("wgmma", "MN")])
def test_the_layout_is_where_the_kernel_puts_the_tile(form, major):
    config = GemmConfig(form, (128, 16, 64), swizzle=64)
    a, b = pair(128, 16, 64, orders="CF" if major == "K" else "FF")
    lines = config.source.read_text().splitlines()
    line = max(i for i, text in enumerate(lines, 1) if "store_direct<" in text)
    with wb.watch(stop=sim.Stop(line, warp=4 * config.uses_wgmma)) as runs:
        kernels.gemm(a, b, config=config.but(stages=2))
    shared = runs[-1].report.snapshot.array("dynamic_shared_bytes", a.dtype)
    assert np.array_equal(shared[config.shared_tile("A", major).layout.offsets()], a)


def test_the_128_byte_tile_is_cutes():
    assert GemmConfig().shared_tile().layout == layout.parse("Sw<3,4,3> o smem_ptr[16b](unset) o (128,64):(64,1)")


def test_division_by_multiplication_is_exact():
    rng = random.Random(0)
    for value in [1, 2, 3, 7, 2**30 - 1, *(rng.randrange(1, 2 ** rng.randint(1, 30)) for _ in range(300))]:
        _, multiplier, shift = divisor(value)
        assert multiplier < 2**32
        top = (2**31 - 1) // value * value
        for x in (0, value - 1, value, top - 1, top, 2**31 - 1):
            assert x * multiplier >> shift == x // value


@pytest.mark.parametrize("schedule", [Schedule(7, 5, 10, 3, 4, 2), Schedule(4, 3, 1), Schedule(2, 6, 5, 8, 9)], ids=str)
def test_the_kernels_schedule_is_the_one_that_is_drawn(schedule):
    source = """#include "schedule.cuh"
    extern "C" __global__ void works(wb::Schedule schedule, wb::Work* out) {
        out[blockIdx.x] = schedule.at(blockIdx.x);
    }"""
    works = np.zeros((schedule.splits, schedule.batch, schedule.rows * schedule.columns, 6), np.int32)
    wb.Kernel(source, "works", include_dirs=[kernels.INCLUDE])(schedule.count, 1, (schedule.argument(), works))
    assert (schedule.order()[works[..., 0], works[..., 1]] == np.arange(works.shape[2])).all()
    assert (works[..., 5] == np.arange(schedule.batch)[:, None]).all()
    assert [k for first, steps in works[:, 0, 0, 3:5] for k in range(first, first + steps)] == [*range(schedule.steps)]
    assert works[..., 4].min() > 0


@pytest.mark.parametrize("name", LADDER)
def test_each_rung_has_its_instructions_no_spills_and_its_regions(name):
    rung = LADDER[name]
    config = rung.config
    kernel = kernels.plan_gemm(*pair(264, 264, 328), config=config).kernel
    expected = {
        "HMMA": config.form == "mma",
        "HGMMA": config.uses_wgmma,
        "USETMAXREG": config.form == "wgmma",
        "MULTICAST": config.cluster_size > 1,
        "UTMASTG": config.store != "direct",
        "SR_CLOCK": False,
    }
    assert {word: word in kernel.sass for word in expected} == expected
    assert (kernel.resources.spill_store_bytes, kernel.notes) == (0, [])
    for file, region in rung.regions:
        assert f"// region: {region}\n" in (kernels.INCLUDE.parent / file).read_text()


def test_stamps_follow_each_stage_through_both_roles(place):
    config = GemmConfig(tile=(64, 64, 64), stages=2, persistent=True, pingpong=True, max_blocks=1)
    timeline = kernels.stamp_gemm(*place(*pair(128, 64, 192)), config)
    assert timeline.unit == ("cycles" if place.on_gpu else "steps")
    events = timeline.events.sort_values("start")
    loads, multiplies = (events[events["name"] == name] for name in ("load", "multiply"))
    assert list(loads["stage"]) == list(multiplies["stage"]) == [0, 1, 0, 1, 0, 1]
    assert list(multiplies["role"]) == ["consumer 0"] * 3 + ["consumer 1"] * 3
    assert (loads["start"].to_numpy() < multiplies["start"].to_numpy()).all()
    with pytest.raises(ConfigError, match="Only the form 'wgmma'"):
        kernels.stamp_gemm(*pair(8, 8, 8), GemmConfig("mma"))


@pytest.mark.parametrize("capability", [80, 86, 89, 100, 120])
def test_other_cards_get_mma_sync_within_their_shared_memory(capability, monkeypatch):
    target = dataclasses.replace(runtime.H100, capability=capability).target
    card = dataclasses.replace(runtime.H100, capability=capability, shared_per_block=runtime.shared_limit(target))
    for shape in [(1, 4096, 4096), (4096, 4096, 4096), (64, 64, 65536)]:
        config = choice.choose(choice.Task(*shape), dataclasses.replace(card, device=0))
        assert (config.form.removesuffix("_prefetch"), config.shared_bytes <= card.shared_per_block) == ("mma", True)

    monkeypatch.setattr(runtime, "chip", lambda _: card)  # builds for that card, and runs in the simulator
    a, b = pair(40, 24, 72)
    plan = kernels.plan_gemm(a, b, config=config)
    assert f".target {target}" in plan.kernel.ptx
    assert_product(plan.run([a, b, None, None, None]), a, b)
    if card.shared_per_block < 200_000:
        with pytest.raises(ConfigError, match=f"at most {card.shared_per_block:,}"):
            kernels.plan_gemm(a, b, config=GemmConfig("mma", stages=7))
