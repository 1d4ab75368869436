"""A copy of the project to work in, since builds and tests write beside themselves."""

import contextlib
import os
import pathlib
import re
import shutil
import site
import stat
import sys

_STANDARD_PATH = [path for path in sys.path if not path.endswith(("site-packages", "dist-packages"))]
_CREDENTIALS = (".netrc", ".pypirc", ".npmrc", ".git-credentials", ".aws", ".ssh", ".gnupg")
NOT_COPIED = (".git", ".hg", ".tox", ".nox", "node_modules", "__pycache__", *_CREDENTIALS)
DOTENV = re.compile(r"\.envrc|.*\.env|\.env\..*")
_NOT_THE_APPLICATION = re.compile(r"^\.|^docs?$|^test|example|demo|sample|sandbox")
# A variable is secret by its name, or if its value is a long word with a digit, or holds an address or a login.
_SECRET_VALUE = re.compile(
    r"(?im)^(\s*(?:export +)?(?:\w*(?:key|secret|token|pass|pwd|credential)\w* *=|\w+ *=(?=.*@|.*(?=\w{16})\w*\d))).+"
)


def enter_copy(source: str) -> str:
    """Copy the project without its credentials, make the copy the current folder, and return its path."""
    root = os.path.join(os.getcwd(), "project", os.path.basename(source))
    with contextlib.suppress(shutil.Error):  # raised at the end, for dangling links and files that could not be read
        shutil.copytree(source, root, ignore=_names_to_leave_out, copy_function=_copy)
    for folder, _, _ in os.walk(root):
        if not os.stat(folder).st_mode & stat.S_IWUSR:  # the copy of a read-only folder
            os.chmod(folder, 0o755)
    os.chdir(root)
    return root


def _names_to_leave_out(folder: str, names: list[str]) -> list[str]:
    left_out = []
    for name in names:
        path = os.path.join(folder, name)
        if name in NOT_COPIED or is_generated(path) or _is_link_loop(path):
            left_out.append(name)
    return left_out


def _copy(source: str, target: str) -> None:
    """The tests never see a secret of `.env`, so nothing that they make of it can be recorded."""
    if DOTENV.fullmatch(os.path.basename(source)) and os.path.isfile(source):
        settings = pathlib.Path(source).read_text(errors="replace")
        pathlib.Path(target).write_text(without_dotenv_secrets(settings))
    else:
        shutil.copyfile(source, target)


def without_dotenv_secrets(settings: str) -> str:
    return _SECRET_VALUE.sub(r"\1redacted", settings)


def _is_link_loop(path: str) -> bool:
    """Return whether the path is a link to a folder that it lies in."""
    if not os.path.islink(path):
        return False
    target = os.path.realpath(path)
    return any(parent.resolve().is_relative_to(target) for parent in pathlib.Path(path).parents)


def is_generated(path: str) -> bool:
    """Return whether the folder is a virtual environment, or codexlab's own output."""
    with contextlib.suppress(OSError), open(os.path.join(path, "manifest.json"), "rb") as manifest:
        opening = manifest.read(100)
        if b'"format_version"' in opening and b'"stage"' in opening:
            return True
    return any(os.path.exists(os.path.join(path, name)) for name in ("pyvenv.cfg", ".started.json"))


def own_import_path(root: str, is_built: bool) -> list[str]:
    """Return the folders from which the project's own modules are imported."""
    django_folders = [os.path.dirname(script) for script in inner_manage_scripts(root)]
    if is_built:
        return [os.path.join(root, "src"), root, *django_folders]
    if os.path.exists(os.path.join(root, "__init__.py")):  # the project is itself a package
        return [os.path.dirname(root)]
    folders = [os.path.join(root, "src"), root]
    for name in ("lib", "python"):
        folder = os.path.join(root, name)
        if os.path.isdir(folder) and not os.path.exists(os.path.join(folder, "__init__.py")):
            folders.append(folder)
    return folders + django_folders


def inner_manage_scripts(root: str) -> list[str]:
    """Return Django's manage.py where it lies one folder down, as in backend/, but not in a library's example."""
    scripts = list(pathlib.Path(root).glob("*/manage.py"))
    # In a package, it is some other module of that name.
    scripts = [script for script in scripts if not os.path.exists(script.with_name("__init__.py"))]
    return sorted(str(script) for script in scripts if not _NOT_THE_APPLICATION.search(script.parent.name))


def use_only(first: list[str], installed: list[str]) -> None:
    """Hide the packages of codexlab's own environment."""
    sys.path[:] = [*first, *_STANDARD_PATH]
    for folder in installed:
        site.addsitedir(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([*first, *installed])


def overlay(built: str, root: str) -> None:
    """Put what the build made, such as a version file or an extension, where the tests will import it."""
    for entry in os.scandir(built):
        if entry.name.endswith((".dist-info", ".data")):
            continue
        target = os.path.join(root, "src", entry.name)
        if not os.path.exists(target):
            target = os.path.join(root, entry.name)
        with contextlib.suppress(OSError):
            if entry.is_dir():
                shutil.copytree(entry.path, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(entry.path, target)
