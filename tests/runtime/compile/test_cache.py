import os
import random
import resource
import subprocess
import sys
import time

import pytest

import workbench as wb
from workbench.runtime.compile import compiler, nvrtc
from workbench.toolchain import cache

ENTRY = {"ptx": b"text " * 100, "cubin": random.Random(0).randbytes(300), "log": b""}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], nvrtc.run
    monkeypatch.setattr(nvrtc, "run", lambda *args: calls.append(args) or real(*args))
    return calls


def test_a_hit_does_not_build():
    cache.cached("key", lambda: ENTRY)
    assert cache.cached("key", lambda: pytest.fail("built again")) == ENTRY


def test_a_damaged_entry_never_gives_a_wrong_answer(folder):
    cache.cached("key", lambda: ENTRY)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    cut = [whole[:size] for size in range(0, len(whole), 7)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*cut, *flipped, bytes(len(whole))]:
        path.write_bytes(damaged)
        assert cache.cached("key", lambda: ENTRY) == ENTRY
    assert cache.cached("key", lambda: pytest.fail("not repaired")) == ENTRY


def test_a_full_disk_leaves_nothing_behind(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        entry = cache.cached("key", lambda: ENTRY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert entry == ENTRY
    assert list(folder.iterdir()) == []


def test_a_place_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file, so that not even root can write below it")
    assert "st.global" in wb.Kernel("__global__ void k(int* p) { *p = 1; }", "k").ptx


@pytest.mark.parametrize("bound", [60, 3], ids=["roomy", "evicting"])
def test_processes_that_race_on_one_entry_all_get_it_whole(folder, bound):
    script = f"""
from workbench.toolchain import cache
cache.MAX_ENTRIES = {bound}
for key in range(60):
    entry = {{"data": bytes(range(key, 256)) * 2000}}
    assert cache.cached(key, lambda: entry) == entry
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert {path.suffix for path in folder.iterdir()} == {".zip"}
    assert bound - 2 <= len(list(folder.iterdir())) <= bound


def test_the_entries_longest_unused_make_room(folder, monkeypatch):
    built = []

    def use(key):
        cache.cached(key, lambda: built.append(key) or ENTRY)
        time.sleep(0.02)  # A file's time moves in ticks.

    use("a")
    monkeypatch.setattr(cache, "MAX_BYTES", 3 * cache.size())
    for key in "bcadacb":
        use(key)
        assert cache.size() <= cache.MAX_BYTES
    assert "".join(built) == "abcdb"


def test_a_full_cache_is_listed_seldom_and_stays_within_a_hundredth_of_its_bound(folder, monkeypatch):
    evict, listings = cache._evict, []
    monkeypatch.setattr(cache, "_evict", lambda: listings.append(evict()))
    monkeypatch.setattr(cache, "MAX_ENTRIES", 400)
    for key in range(420):
        cache.cached(key, lambda: ENTRY)
        assert key < 400 or 400 <= len(list(folder.iterdir())) <= 404
    assert len(listings) == 420 // 4


def test_eviction_takes_libraries_and_abandoned_drafts_but_no_file_of_the_users(folder, monkeypatch):
    cache.library(b"code", "loop")
    abandoned, fresh = (folder / f".{'a' * 40}.zip.{n}.draft" for n in (1, 2))
    theirs = [folder / "thesis.zip", folder / ".thesis.draft"]
    for path in (abandoned, *theirs):
        path.write_text("old")
        os.utime(path, (0, 0))
    fresh.write_text("being written")
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    assert cache.cached("key", lambda: ENTRY) == ENTRY
    assert set(folder.iterdir()) == {fresh, *theirs}


def test_the_key_holds_everything_that_shapes_the_code(tmp_path, compiles, monkeypatch):
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"')
    (tmp_path / "inner.cuh").write_text("constexpr int value = 1001;")
    source = '#include "outer.cuh"\n__global__ void k(int* p) { *p = value + EXTRA; }'

    def build(source=source, arch="sm_80", extra=0, options=()):
        before = len(compiles)
        kernel = wb.Kernel(source, "k", arch, {"EXTRA": extra}, options=[f"-I{tmp_path}", *options])
        return kernel, len(compiles) > before

    first, second = build(), build()
    assert (first[1], second[1]) == (True, False)
    assert (second[0].ptx, second[0].resources) == (first[0].ptx, first[0].resources)
    for change in [{"source": source + "\n"}, {"arch": "sm_89"}, {"extra": 1}, {"options": ["--use_fast_math"]}]:
        assert build(**change)[1]
    (tmp_path / "inner.cuh").write_text("constexpr int value = 2002;")
    assert "2002" in build()[0].ptx
    monkeypatch.setattr(compiler.toolkit, "nvrtc_identity", lambda: [99])
    assert build()[1]


def test_new_headers_of_the_toolkit_are_seen_by_a_source_that_includes_none(compiles, monkeypatch):
    """`half` brings in cuda_fp16.h."""
    source = "__global__ void k(half* x) { *x = 1; }"
    wb.Kernel(source, "k")
    compiles.clear()
    wb.Kernel(source, "k")
    assert not compiles
    monkeypatch.setattr(compiler.toolkit, "headers_identity", lambda: ["upgraded"])
    wb.Kernel(source, "k")
    assert compiles
