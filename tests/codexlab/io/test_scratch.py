import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from codexlab.io.scratch import scratch_folder

HOLD = """
from codexlab.io.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "file").touch()
    print(flush=True)
    input()
"""


@pytest.fixture
def holder(tmp_path, monkeypatch):
    """A process that has a scratch folder in tmp_path."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with subprocess.Popen([sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.glob("*/file"))) == 1
        yield process
        process.kill()


def test_a_killed_process_leaves_no_folder(holder, tmp_path):
    holder.kill()
    deadline = time.monotonic() + 30
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(tmp_path.iterdir())


def test_a_folder_in_use_stays_and_one_whose_whole_job_was_killed_goes_next_time(holder, tmp_path):
    with scratch_folder():
        assert len(list(tmp_path.iterdir())) == 2
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{holder.pid}\n" in status.read_text():
                os.kill(int(status.parent.name), signal.SIGKILL)
    holder.kill()
    holder.wait()
    assert len(list(tmp_path.iterdir())) == 1
    with pytest.raises(KeyError), scratch_folder():
        raise KeyError
    assert not any(tmp_path.iterdir())
