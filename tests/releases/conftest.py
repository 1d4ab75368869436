import json
import shlex
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def release():
    """The one whose folders a test gets, unless it is parametrized with others."""
    return "b139464"


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """Enter a copy of the folders that the release wrote, and give the command of each, by its name."""
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    monkeypatch.chdir(tmp_path / "stored")
    commands = json.loads(Path("commands.json").read_text())
    split = map(shlex.split, commands["finished"] + commands["interrupted"])
    return {words[words.index("--out") + 1]: words for words in split}
