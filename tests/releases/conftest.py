import json
import shlex
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Enter a copy of the folders that b139464 wrote, and give the command of each, by its name."""
    with tarfile.open(Path(__file__).with_name("b139464.tar.xz")) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    monkeypatch.chdir(tmp_path / "stored")
    commands = json.loads(Path("commands.json").read_text())
    split = map(shlex.split, commands["finished"] + commands["interrupted"])
    return {words[words.index("--out") + 1]: words for words in split}
