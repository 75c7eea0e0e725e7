import pytest

from workbench import profiling
from workbench.profiling import recordings


@pytest.mark.parametrize("path", sorted(recordings.FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_recordings_are_small_say_so_and_name_no_place(path):
    text = path.read_text()
    assert len(text) < 100_000
    assert "Recorded on" in repr(profiling.load(path))
    assert not any(place in text for place in ("/home", "/tmp", "/work", "/usr", "/opt", "/root", "PATH="))
