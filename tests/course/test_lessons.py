import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from websocket import create_connection

from workbench import cli
from workbench.course import lessons


def notebook(text, tags=()):
    return json.dumps({"cells": [{"source": text, "metadata": {"tags": list(tags)}}]})


@pytest.fixture
def release(tmp_path, monkeypatch):
    folder = tmp_path / "shipped"
    folder.mkdir()
    (folder / lessons.GLOSSARY).write_text("# Glossary")
    monkeypatch.setattr(lessons, "shipped_folder", lambda: folder)

    def publish(text):
        for name in ("00_a", "01_b", "02_c"):
            (folder / f"{name}.ipynb").write_text(notebook(text))

    publish("first")
    return publish


def test_a_new_release_updates_only_unedited_lessons(release, tmp_path):
    mine = tmp_path / "my lessons"
    assert lessons.lay(mine) == []
    (mine / "00_a.ipynb").write_text("my work")
    (mine / "02_c.ipynb").unlink()
    assert lessons.lay(mine) == []
    for text in ("second", "third"):
        release(text)
        assert lessons.lay(mine) == ["00_a.ipynb"]
        assert [path.read_text() for path in sorted(mine.glob("*.ipynb"))] == [
            "my work",
            notebook(text),
            notebook(text),
        ]


@pytest.mark.parametrize("record", [None, "", "[1]", '{"lessons": 3}'])
def test_without_a_readable_record_nothing_is_overwritten(release, tmp_path, record):
    (tmp_path / "01_b.ipynb").write_text("my work")
    if record is not None:
        (tmp_path / lessons.RECORD).write_text(record)
    assert lessons.lay(tmp_path) == ["01_b.ipynb"]
    assert (tmp_path / "01_b.ipynb").read_text() == "my work"


def test_a_folder_that_cannot_be_made_is_one_line(release, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["lab", str(tmp_path / "file" / "lessons")]) == 1
    assert "Not a directory" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--ip", "localhost"], ["--ip=localhost"]])
def test_an_address_is_not_taken_for_the_folder(release, tmp_path, monkeypatch, words):
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execve", lambda _, command, environment: started.extend(command))
    cli.main(["lab", *words])
    assert [word for word in started if "ip=" in word] == ["--ip=localhost"] and (tmp_path / "my-lessons").is_dir()


def wait_until_listening(address):
    """Jupyter prints its address before it takes connections."""
    for _ in range(600):
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))).close()
        time.sleep(0.1)


COMMANDS = ["workbench", "python", "pip"]


def found_in_a_terminal(root, token):
    """Where a new terminal of the server finds each of `COMMANDS`."""
    post = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    name = json.load(post(f"{root}/api/terminals?token={token}", b"{}"))["name"]
    address = f"{root.replace('http', 'ws')}/terminals/websocket/{name}?token={token}"
    with contextlib.closing(create_connection(address, timeout=60, http_no_proxy=["127.0.0.1"])) as terminal:
        line = f"for c in {' '.join(COMMANDS)}; do printf '<%s>' $(command -v $c); done; printf '%s\\n' the_ end\n"
        terminal.send(json.dumps(["stdin", line]))
        text = ""
        while "the_\r\nend" not in text:
            kind, content = json.loads(terminal.recv())[:2]
            text += content if kind == "stdout" else ""
    return re.findall(r"<(/[^>]*)>", text)


def test_lab_opens_the_first_lesson_on_localhost_behind_a_token(tmp_path):
    homes = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "workbench", "lab", tmp_path / "my lessons", "--no-browser", "--port", "0"]
    with subprocess.Popen(
        command,
        env=os.environ | homes | {"PATH": os.defpath, "HOME": str(tmp_path)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            found = (re.search(r"(http://127\.0\.0\.1:\d+)(\S+)\?token=(\w+)", line) for line in server.stderr)
            root, page, token = next(filter(None, found)).groups()
            wait_until_listening(root)
            first = lessons.shipped()[0].path.name
            assert page == f"/lab/tree/{first}"
            get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert json.load(get(f"{root}/api/contents/{first}?token={token}"))["type"] == "notebook"
            with pytest.raises(urllib.error.HTTPError, match="403"):
                get(f"{root}/api/contents")
            assert found_in_a_terminal(root, token) == [str(Path(sys.executable).with_name(name)) for name in COMMANDS]
            (state,) = (tmp_path / "RUNTIME").glob("jpserver-*.json")
            assert json.loads(state.read_text())["hostname"] == "127.0.0.1"
        finally:
            server.terminate()
