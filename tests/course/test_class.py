"""A class on one machine: many processes at once, an installation that they cannot write, a full disk, and kills."""

import contextlib
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import workbench
from workbench import cli, files, viz
from workbench.course import lessons
from workbench.profiling import recordings
from workbench.toolchain import cache

# What a student does first, through both compilers.
STUDENT = """
import sys
import numpy as np
from workbench import cli, kernels
from workbench.runtime.host import HostFunction

assert cli.main(["lab", "--copy-only", sys.argv[1]]) == 0
a, b = np.random.default_rng(0).integers(-4, 5, (2, 64, 64)).astype(np.float16)
config = kernels.GemmConfig("mma", tile=(64, 64, 64), stages=2)
print("compiling", flush=True)
assert (kernels.gemm(a, b, config=config) == a @ b).all()
assert "HMMA" in kernels.plan_gemm(a, b, config=config).kernel.sass
x = np.ones(1, np.float32)
HostFunction("void twice(float* x) { *x *= 2; }", "twice")(x)
assert x == 2
"""


def start(folder, *, before=(), cwd=None):
    command = [*before, sys.executable, "-c", STUDENT, folder]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    said, _ = process.communicate()
    assert process.returncode == 0, said


def assert_whole(cache_folder, *folders):
    assert all(cache._read(path) for path in cache_folder.glob("*.zip"))
    for folder in folders:
        assert all((folder / path.name).read_bytes() == path.read_bytes() for path in lessons.shipped_notebooks())


@pytest.fixture
def cold(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("students", [2, pytest.param(30, marks=pytest.mark.long)])
def test_all_start_at_once_on_a_read_only_installation(tmp_path, cold, students):
    package = tmp_path / "site packages" / "workbench"
    shutil.copytree(Path(workbench.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(lessons.shipped_folder(), package / "notebooks", dirs_exist_ok=True)
    contents = [package.parent, *package.parent.rglob("*")]
    for path in contents:
        path.chmod(0o555)
    # Root ignores permissions until it gives up the right to.
    before = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    folders = [tmp_path / f"student {number // 2}" for number in range(students)]  # Some start twice.
    try:
        assert subprocess.run([*before, "touch", package / "new"], capture_output=True).returncode
        for process in [start(folder, before=before, cwd=package.parent) for folder in folders]:
            finish(process)
    finally:
        for path in contents:
            path.chmod(0o755)
    assert sorted([package.parent, *package.parent.rglob("*")]) == sorted(contents)
    assert_whole(cold, *folders)
    assert sorted(path.suffix for path in cold.iterdir()) == [".so"] * 2 + [".zip"] * 5


@pytest.mark.parametrize("delays", [[0.2], pytest.param([n / 10 for n in range(20)], marks=pytest.mark.long)], ids=len)
def test_a_process_killed_in_mid_compile_harms_nobody(tmp_path, cold, monkeypatch, delays):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for delay in delays:
        shutil.rmtree(cold, ignore_errors=True)
        with start(tmp_path / "mine") as victim:
            assert "compiling\n" in victim.stdout
            time.sleep(delay)
            victim.kill()
        assert_whole(cold, tmp_path / "mine")
        finish(start(tmp_path / "mine"))


def test_a_process_killed_in_mid_write_leaves_no_entry(cold):
    script = """
import os, signal
from workbench.toolchain import cache
class Entry(dict):
    def items(self):
        yield "first", os.urandom(100_000)
        os.kill(os.getpid(), signal.SIGKILL)
cache.cached("key", Entry)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    (draft,) = cold.iterdir()
    os.utime(draft, (0, 0))
    assert cache.cached("key", lambda: {"whole": b"1"}) == {"whole": b"1"}
    assert not draft.exists()


@contextlib.contextmanager
def no_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def recorded(name):
    return recordings.recorded(name)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: viz.show("(8,8):(1,8)").save(path),
        lambda path: recorded("sweep").save(path),
        lambda path: recorded("gemm").save(path),
        lambda path: recorded("trace").save(path),
        lambda path: recorded("trace").to_perfetto(path),
    ],
    ids=["picture", "sweep", "timings", "profile", "perfetto"],
)
def test_a_full_disk_leaves_the_older_file_whole(tmp_path, save):
    path = tmp_path / "mine.svg"
    save(path)
    older = path.read_bytes()
    with pytest.raises(OSError, match=r"mine\.svg'"), no_room():
        save(path)
    assert path.read_bytes() == older and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("command", [["lab", "--copy-only"], ["export"]], ids=lambda command: command[0])
def test_a_command_on_a_full_disk_says_so_and_leaves_no_half_file(tmp_path, capsys, command):
    with no_room():
        assert cli.main([*command, str(tmp_path)]) == 1
    assert "File too large" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    files.replace(tmp_path / "link", b"new")
    assert (tmp_path / "private").read_bytes() == b"new" and (tmp_path / "private").stat().st_mode & 0o777 == 0o600


@pytest.mark.long
@pytest.mark.parametrize("full", ["WORKBENCH_CACHE", "TMPDIR"])
@pytest.mark.parametrize("kilobytes", [4, 16, 48, 96, 200])
def test_a_disk_that_really_fills_corrupts_nothing(tmp_path, cold, full, kilobytes):
    """A full cache only costs time. Without room for temporary files a run may fail, but then it names the cause."""
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs user namespaces")
    (tmp_path / "small").mkdir()
    small, copy = shlex.quote(str(tmp_path / "small")), shlex.quote(str(tmp_path / "copy"))
    script = (
        f'mount -t tmpfs -o size={kilobytes}k none {small} && {full}={small} "$@"; s=$?; cp -r {small} {copy}; exit $s'
    )
    process = start(tmp_path / "mine", before=["unshare", "-rm", "sh", "-c", script, "sh"])
    said, _ = process.communicate()
    assert process.returncode == 0 or (full == "TMPDIR" and "No space left" in said.splitlines()[-1]), said
    assert_whole(tmp_path / "copy", tmp_path / "mine")
    finish(start(tmp_path / "mine"))


@pytest.mark.long
def test_arm_arrays_that_outgrow_the_temporary_folder_are_an_error_and_not_a_crash(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs user namespaces")
    call = """import numpy as np
from workbench.runtime import arm
arm.Library("void first(char* x) { *x = 1; }")["first"](np.ones(30_000_000, np.int8))"""
    script = 'mount -t tmpfs -o size=20m none "$0" && TMPDIR="$0" "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, tmp_path, sys.executable, "-c", call]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr.splitlines()[-1], done.stderr
