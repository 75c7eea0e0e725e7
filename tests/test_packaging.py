import subprocess
from pathlib import Path


def test_git_ignores_no_file_of_the_package(tmp_path):
    """Hatch leaves such a file out of the wheel, even if it is committed."""
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path], check=True)
    command = ["git", f"--git-dir={tmp_path}", "--work-tree=.", "ls-files", "--others", "--ignored"]
    command += ["--exclude-from=.gitignore", "workbench", "labextension"]
    ignored = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).splitlines()
    assert [path for path in ignored if "__pycache__" not in path] == []
