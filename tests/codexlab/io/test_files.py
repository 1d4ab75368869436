"""Atomic writes and progress."""

import pytest

from codexlab.io import progress
from codexlab.io.files import atomic_text


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(RuntimeError), atomic_text(tmp_path / "file") as file:
        file.write("new")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_progress_in_a_log_shows_the_time_left(monkeypatch, capsys):
    clock = iter([0, 40])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with progress.Progress("sampling", 30, "samples", done=10) as bar:
        bar.advance(5)
    assert capsys.readouterr().err == "  sampling: 15 of 30 samples, 02:00 left\n"
