"""A copy of the project to work in, since builds and tests write beside themselves."""

import contextlib
import os
import pathlib
import re
import shutil
import site
import sys

_STANDARD = [path for path in sys.path if not path.endswith(("site-packages", "dist-packages"))]
_CREDENTIALS = (".netrc", ".pypirc", ".npmrc", ".git-credentials", ".aws", ".ssh", ".gnupg")
_DOTENV = re.compile(r"\.envrc|.*\.env|\.env\..*")
# By its name; or a long word with a digit, or one with an address or a login in it.
_SECRET_VALUE = re.compile(
    r"(?im)^(\s*(?:export +)?(?:\w*(?:key|secret|token|pass|pwd|credential)\w* *=|\w+ *=(?=.*@|.*(?=\w{16})\w*\d))).+"
)


def enter_copy(source: str) -> str:
    def ignored(folder: str, names: list[str]) -> list[str]:
        left_out = (".git", ".hg", ".tox", ".nox", "node_modules", "__pycache__", *_CREDENTIALS)
        paths = {name: os.path.join(folder, name) for name in names}
        return [name for name, path in paths.items() if name in left_out or _is_not_source(path) or _is_loop(path)]

    root = os.path.join(os.getcwd(), "project", os.path.basename(source))
    with contextlib.suppress(shutil.Error):  # raised at the end, for dangling links and files that could not be read
        shutil.copytree(source, root, ignore=ignored, copy_function=_copy)
    os.chdir(root)
    return root


def _copy(source: str, target: str) -> None:
    """The tests never see a secret of `.env`, so nothing that they make of it can be recorded."""
    if _DOTENV.fullmatch(os.path.basename(source)) and os.path.isfile(source):
        settings = pathlib.Path(source).read_text(errors="replace")
        pathlib.Path(target).write_text(_SECRET_VALUE.sub(r"\1redacted", settings))
    else:
        shutil.copyfile(source, target)


def _is_loop(path: str) -> bool:
    """A link to a folder that it lies in."""
    above = pathlib.Path(path).parents
    return os.path.islink(path) and any(each.resolve().is_relative_to(os.path.realpath(path)) for each in above)


def _is_not_source(path: str) -> bool:
    """A virtual environment, or codexlab's own output."""
    with contextlib.suppress(OSError), open(os.path.join(path, "manifest.json"), "rb") as manifest:
        if b'"format_version"' in (start := manifest.read(100)) and b'"stage"' in start:
            return True
    return any(os.path.exists(os.path.join(path, name)) for name in ("pyvenv.cfg", ".started.json"))


def use_only(first: list[str], installed: list[str]) -> None:
    """Hide the packages of codexlab's own environment."""
    sys.path[:] = [*first, *_STANDARD]
    for folder in installed:
        site.addsitedir(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([*first, *installed])


def overlay(built: str, root: str) -> None:
    """Put what the build made, such as a version file or an extension, where the tests will import it."""
    for entry in os.scandir(built):
        if not entry.name.endswith((".dist-info", ".data")):
            places = [os.path.join(root, parent, entry.name) for parent in ("src", "")]
            target = next(filter(os.path.exists, places), places[-1])
            with contextlib.suppress(OSError):
                if entry.is_dir():
                    shutil.copytree(entry.path, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
                else:
                    shutil.copyfile(entry.path, target)
