import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import workbench as wb
from workbench import runtime
from workbench.cli import doctor
from workbench.runtime import arm
from workbench.runtime.arm import machines, qemu


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """No QEMU on the PATH or in the cache. Gives a function that puts a pretended one on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "my cache"))

    def pretend(version):
        path = tmp_path / "qemu-aarch64"
        path.write_text(f"#!/bin/sh\necho 'qemu-aarch64 version {version} (Debian 1:{version})'\n")
        path.chmod(0o755)
        return str(path)

    return pretend


def test_first_runs_at_once_install_it_once(bare, tmp_path):
    bare("7.2.13")
    (tmp_path / "my cache" / "qemu-10-draft-killed").mkdir(parents=True)
    command = [sys.executable, "-c", "from workbench.runtime.arm import qemu; print(qemu.get().path)"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    paths, progress = zip(*(racer.communicate() for racer in racers), strict=True)
    assert set(paths) == {f"{qemu.find().path}\n"}, progress
    assert sum("packages, " in text for text in progress) == 1
    assert qemu.find().version >= (10, 1)
    assert sorted(os.listdir(tmp_path / "my cache")) in (["qemu-10"], ["qemu-10", "qemu-10.lock"])


def test_one_on_the_path_is_taken_if_it_is_new_enough(bare):
    path = bare("10.1.0")
    assert qemu.find().path == path and doctor.examine("qemu").text == "QEMU 10.1.0"
    bare("10.0.3")
    assert qemu.find() is None and "10.1 or later" in doctor.examine("qemu").advice


def test_a_failed_download_says_what_to_install(bare, tmp_path, monkeypatch):
    bare("7.2.13")
    monkeypatch.setenv("WORKBENCH_CONDA_CHANNEL", (tmp_path / "no-channel").as_uri())
    with pytest.raises(runtime.ToolMissing, match=r"offline.*QEMU 7\.2\.13, which is too old.*qemu-user"):
        qemu.install()
    assert not list((tmp_path / "my cache").glob("qemu-10-*"))


def test_the_downloader_ends_with_its_own_status_on_a_busy_machine(tmp_path):
    """A crash on the way out would turn a finished download into a failed one."""
    script = Path(qemu.__file__).with_name("fetch_qemu.py")
    command = [sys.executable, "-P", script, (tmp_path / "no-channel").as_uri(), tmp_path, tmp_path / "prefix"]
    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda _: subprocess.run(command, capture_output=True).returncode, range(24))
    assert set(statuses) == {1}


def test_a_channel_without_a_build_says_so(bare, tmp_path, monkeypatch):
    (tmp_path / "channel" / "noarch").mkdir(parents=True)
    (tmp_path / "channel" / "noarch" / "repodata.json").write_text('{"packages": {}, "packages.conda": {}}')
    monkeypatch.setenv("WORKBENCH_CONDA_CHANNEL", (tmp_path / "channel").as_uri())
    with pytest.raises(runtime.ToolMissing, match=r"no build for this platform.*qemu-user"):
        qemu.install()


def test_a_cache_that_cannot_be_made(bare, tmp_path):
    (tmp_path / "my cache").write_text("a file")
    with pytest.raises(runtime.ToolMissing, match="WORKBENCH_CACHE"):
        qemu.install()


def test_a_mac_is_told_of_linux_and_of_its_own_processor(bare, monkeypatch):
    m1 = arm.Machine("this processor, which has NEON alone", frozenset(), 0, "macos")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(machines, "host", lambda: m1)
    monkeypatch.setattr(qemu, "get", qemu.install)
    with pytest.raises(runtime.ToolMissing, match=r"Linux virtual machine.*cpu='native'"):
        arm.machine()
    assert arm.machine(cpu="native") is m1


def test_a_processor_with_sme_is_used_where_it_fits(monkeypatch):
    here = arm.Machine("here", frozenset({"sme", "sme2"}), 256)
    monkeypatch.setattr(machines, "host", lambda: here)
    assert arm.machine() is arm.machine(256) is here
    assert all(other.emulator for other in (arm.machine(512), arm.machine(cpu="sme"), arm.machine(vl=256)))
    with pytest.raises(wb.LaunchError, match="cannot run natively"):
        arm.machine(512, "native")


def test_the_hwcap_bits_are_linuxs():
    source = """#include <asm/hwcap.h>
    #include <linux/prctl.h>
    #include <sys/auxv.h>
    """
    names = {"sve": "HWCAP_SVE", "sme": "HWCAP2_SME", "sme2": "HWCAP2_SME2", "fa64": "HWCAP2_SME_FA64"}
    for feature, (word, bit) in machines._HWCAPS.items():
        source += (
            f'_Static_assert({names[feature]} == 1UL << {bit} && AT_{names[feature].split("_")[0]} == {word}, "");'
        )
    source += "long request(void) { return PR_SME_GET_VL; }"
    assert arm.Library(source)["request"]().value == machines._PR_SME_GET_VL
