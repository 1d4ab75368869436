"""Which of a project's files go into its archive. Datasets are shared, so a file in doubt is left out.

This goes by names and places. `packing` then looks at what each file holds.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from codexlab.environments.inside.workspace import DOTENV, NOT_COPIED, is_generated
from codexlab.io.errors import CodexlabError, require

LARGEST_FILE = 2**22
LARGEST_TOTAL = 2**27
_MOST_FILES = 50_000
_GIT_SECONDS = 120
_TEST_FOLDER = re.compile(r"_?(tests?|testing|testdata|tests?[_-].*|.*[_-]tests?)")
_JUNK_FOLDER = re.compile(r"\.(svn|bzr)|CVS|__MACOSX|(site|dist)-packages|__pypackages__|htmlcov|.*\.egg-info")
_OUTPUT_FOLDERS = ("build", "dist", "_build", "site", "target", "wheelhouse")  # but a package may have such a name
_MARKS_OF_JUNK = ("CACHEDIR.TAG", "conda-meta")
_JUNK_FILE = re.compile(r".*(\.py[co]|\.sw[op]|\.orig|\.rej|\.bak|~)|\.DS_Store|\.coverage(\..*)?|coverage\.xml")
_NEEDED_HIDDEN_FILE = re.compile(r"\.(pytest\.(ini|toml)|gitignore|git_archival\.txt|(git)?keep)")
_CREDENTIAL_FILE = re.compile(
    r".*\.(key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|ovpn|tfvars|tfstate(\..*)?|secrets?|token)"
    r"|id_(rsa|dsa|ecdsa|ed25519).*|\.?(htpasswd|pgpass|boto|s3cfg|dockercfg|kubeconfig|vault[_-]pass.*)|_netrc"
    r"|\.?(secrets?|credentials?|client_secret.*|service[_-]?account.*|token|password|api[_-]?key)"
    r"(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv|xml|pickle))?|pip\.conf",
    re.IGNORECASE,
)
_CREDENTIAL_FOLDER = re.compile(r"\.?(secrets|credentials)|\.(kube|docker|azure)")
# Records of real use, unless they are a test's input.
_DUMP = re.compile(r".*\.(ipynb|log(\.\d+)?|db|sqlite3?|duckdb|mdb|rdb|dump|har|pcap|eml|mbox)(-\w+)?", re.IGNORECASE)


def is_for_tests(path: PurePosixPath) -> bool:
    return any(map(_TEST_FOLDER.fullmatch, path.parts[:-1]))


class Contents:
    """The files to pack. A project that has too many raises CodexlabError before any is read.

    Attributes:
        files: Each file's place on disk, by its path in the project.
        private_settings: The `.env` files among them that git ignores.
    """

    def __init__(self, source: Path, asks_git: bool) -> None:
        self._root = source.resolve()
        self._asks_git = asks_git
        self._ignored: set[Path] = set()
        self._links: list[Path] = []
        self._bytes = 0
        self.files: dict[PurePosixPath, Path] = {}
        self.private_settings: set[PurePosixPath] = set()

        if source.is_file():
            self._add(PurePosixPath(source.name), source)
            return
        for file in self._walk():
            self._add(self._relative(file), file)
        self._follow_links()

    def _relative(self, path: Path) -> PurePosixPath:
        return PurePosixPath(path.relative_to(self._root))

    def _add(self, path: PurePosixPath, file: Path) -> None:
        size = file.stat().st_size
        if size > LARGEST_FILE:
            return
        self.files[path] = file
        if file in self._ignored:
            self.private_settings.add(path)
        self._bytes += size
        require(
            self._bytes <= LARGEST_TOTAL and len(self.files) <= _MOST_FILES,
            f"it has over {LARGEST_TOTAL // 2**20} MiB or {_MOST_FILES:,} files to pack; "
            "move its data out of its folder, or have git ignore the data",
        )

    def _walk(self) -> Iterator[Path]:
        """Yield the regular files that are wanted, and set the links aside."""
        for name, subfolders, names in os.walk(self._root):
            folder = Path(name)
            if self._asks_git and (folder == self._root or (folder / ".git").exists()):
                self._ignored |= _ignored_by_git(folder)
            subfolders[:] = [subfolder for subfolder in subfolders if self._wants_folder(folder / subfolder)]
            self._links += [folder / subfolder for subfolder in subfolders if (folder / subfolder).is_symlink()]
            for file in filter(self._wants_file, [folder / name for name in names]):
                if file.is_symlink():
                    self._links.append(file)
                elif file.is_file() and os.access(file, os.R_OK):
                    yield file

    def _wants_folder(self, folder: Path) -> bool:
        name = folder.name
        if folder in self._ignored or name in NOT_COPIED or "\\" in name or _JUNK_FOLDER.fullmatch(name):
            return False
        if is_generated(str(folder)) or any(os.path.exists(folder / mark) for mark in _MARKS_OF_JUNK):
            return False
        if os.path.exists(folder / "__init__.py") and not name.startswith("."):
            return True
        path = self._relative(folder)
        is_at_top = path.parent.as_posix() in (".", "doc", "docs")
        is_output = name in _OUTPUT_FOLDERS and is_at_top
        is_hidden = name.startswith(".") and not is_for_tests(path)
        return not (is_output or is_hidden or _CREDENTIAL_FOLDER.fullmatch(name))

    def _wants_file(self, file: Path) -> bool:
        name = file.name
        if name in NOT_COPIED or "\\" in name or _JUNK_FILE.fullmatch(name):  # unpacking reads a backslash as a slash
            return False
        if DOTENV.fullmatch(name):  # even if git ignores it: many applications cannot be imported without it
            return True
        if file in self._ignored or (_CREDENTIAL_FILE.fullmatch(name) and file.suffix != ".py"):
            return False
        if is_for_tests(self._relative(file)):
            return True
        is_hidden = name.startswith(".") and not _NEEDED_HIDDEN_FILE.fullmatch(name)
        return not (is_hidden or _DUMP.fullmatch(name))

    def _follow_links(self) -> None:
        """A link becomes a copy of what it leads to, but only of files that are packed anyway."""
        regular_files = list(self.files.values())
        for link in self._links:
            target = Path(os.path.realpath(link))
            if link.is_relative_to(target):  # a loop
                continue
            for file in regular_files:
                if file.is_relative_to(target):
                    self._add(self._relative(link) / file.relative_to(target), file)


def _ignored_by_git(folder: Path) -> set[Path]:
    """Return the files and folders that git ignores in a folder, if that is part of a checkout."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return set()
    require(shutil.which("git"), "it is a git checkout, and without git there is no telling which files are private")
    # A folder that is itself ignored only happens to lie in another project's checkout.
    if not (folder / ".git").exists() and _git(folder, "check-ignore", "--quiet", ".").returncode != 1:
        return set()
    listing = _git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    if listing.returncode:
        complaint = listing.stderr.decode(errors="replace").partition("\n")[0]
        if "not a git repository" in complaint:
            return set()
        raise CodexlabError(f"git could not say which of its files are ignored ({complaint})")
    return {folder / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name}


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    # A checkout's settings could make these commands run a program: to watch its files, or to fetch a missing object.
    # With both off, it is also safe to read a checkout that belongs to another user, as in a container.
    command = ["git", "-c", "core.fsmonitor=", "-c", "safe.directory=*", "-C", str(folder), *arguments]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    return subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS)
