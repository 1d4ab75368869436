"""Create a virtual environment with pip in it, also where the distribution has split ensurepip off, without root."""

import os
import subprocess
import sys
import tempfile
import urllib.request
import venv

PIP_ZIPAPP = os.environ.get("PIP_ZIPAPP", "https://bootstrap.pypa.io/pip/pip.pyz")


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def main(folder: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("codexlab needs Python 3.11 or later. Name one: make PYTHON=python3.11 ...")
    python = os.path.join(folder, "bin", "python")
    if not os.path.exists(python):
        venv.create(folder, symlinks=True)
    if (
        succeeds(python, "-m", "pip", "--version")
        or succeeds(python, "-m", "ensurepip")
        or succeeds(sys.executable, "-m", "pip", "--python", python, "install", "pip")
    ):
        return
    print(f"This Python has neither ensurepip nor pip; fetching {PIP_ZIPAPP}", file=sys.stderr)
    with tempfile.NamedTemporaryFile(suffix=".pyz") as zipapp:
        try:
            urllib.request.urlretrieve(PIP_ZIPAPP, zipapp.name)
        except OSError as error:
            sys.exit(f"Cannot fetch pip ({error}). Install your distribution's python3-venv, or set PIP_ZIPAPP.")
        subprocess.run([python, zipapp.name, "install", "--quiet", "pip"], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
