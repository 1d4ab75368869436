"""Running some of a project's own tests with pytest, in this process."""

import contextlib
import io
import os
from collections.abc import Sequence
from typing import Any

# A project's own settings serve coverage, reports and parallel runs, whose plugins are not installed.
_OPTIONS = ["--tb=no", "--assert=plain", "--capture=sys", "-p", "no:cacheprovider"]
_OPTIONS += [f"--override-ini={name}=" for name in ("addopts", "filterwarnings", "required_plugins")]
_SETTINGS_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


def run_pytest(root: str, arguments: Sequence[str], plugin: object) -> str:
    """Run pytest on the project in `root`. Return why it could not run the tests, or "" if it did."""
    import pytest

    options = [f"--rootdir={root}", f"--confcutdir={root}", *_OPTIONS]
    if not any(map(os.path.exists, _SETTINGS_FILES)):  # or pytest would look for one in the folders above
        options += ["-c", os.devnull]
    with contextlib.redirect_stderr(io.StringIO()) as complaints:
        status = pytest.main([*options, *arguments], plugins=[plugin])
    if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return ""
    last_words = complaints.getvalue().strip().splitlines()[-1:]
    return ": ".join([f"pytest ended with {getattr(status, 'name', status)}", *last_words])


class OnlyTheseTests:
    """The base of a plugin that runs the tests with these ids, and no others."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    @property
    def files(self) -> list[str]:
        """What to collect. pytest would refuse the whole run for one id that it cannot find."""
        return list(dict.fromkeys(os.path.join(os.curdir, test.partition("::")[0]) for test in self.ids))

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        wanted = set(self.ids)
        items[:] = [item for item in items if item.nodeid in wanted]
