import pytest

from workbench import profiling, recordings


@pytest.mark.parametrize("name", recordings.names("profiles") + recordings.names("bench"))
def test_recordings_are_small_say_so_and_name_no_place(name):
    path = recordings.path(name)
    text = path.read_text()
    assert len(text) < (300_000 if '"sass": ' in text else 100_000)
    assert "Recorded on" in repr(profiling.load(path))
    assert not any(place in text for place in ("/home", "/tmp", "/work", "/usr", "/opt", "/root", "PATH=", "127.0.0.1"))


def test_no_two_recordings_share_a_name():
    assert all(recordings.path(file.stem) == file for file in recordings.FOLDER.rglob("*.json"))
