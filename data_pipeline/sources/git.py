"""One commit of a git repository, read from its objects: nothing is checked out, so no hook or link is followed."""

import contextlib
import errno
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator

from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions
from codexlab.data_pipeline.sources.trees import tree_documents
from codexlab.io.archives import Member
from codexlab.io.errors import CodexlabError, require, tells_of_full_disk
from codexlab.io.retries import TransientError, tells_of_transient_failure, with_retries
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import with_login_escaped, without_login_or_query, without_url_secrets

_TIMEOUT_SECONDS = 3600
_CHUNK = 2**20
_LINK_MODE = b"120000"
_FILE_MODES = b"100"  # 100644 and 100755; a submodule has 160000


def is_git_url(name: str) -> bool:
    return bool(re.match(r"(git\+)?(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:", name))


def url_and_ref(source: str) -> tuple[str, str]:
    """Split a URL from the #BRANCH, #TAG or #COMMIT that may follow it."""
    require(shutil.which("git"), "Reading a repository by its URL needs git. Install it.")
    url, _, ref = with_login_escaped(source).removeprefix("git+").partition("#")
    return url, ref or "HEAD"


def commit_of(url: str, ref: str) -> str:
    """Return text that changes whenever the ref moves: the commit itself, or what `git ls-remote` prints for it."""
    if re.fullmatch("[0-9a-f]{40}", ref):
        return ref
    listing = with_retries(lambda: _git("ls-remote", "--", url, ref, seconds=120))
    return listing.decode(errors="replace")


def git_part(source: str, options: ReadOptions) -> Part:
    url, ref = url_and_ref(source)
    location = without_login_or_query(url).rstrip("/").removesuffix(".git")
    repo = without_url_secrets(location)
    stamp = f"{location} {commit_of(url, ref)}"
    return Part(repo, stamp, options.download_bytes, functools.partial(_read, url, ref, repo, options))


def _environment() -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
    return inherited | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}


def _git(*arguments: str, seconds: int = _TIMEOUT_SECONDS) -> bytes:
    try:
        # A session of its own has no terminal on which ssh could wait for a password.
        finished = subprocess.run(
            ["git", *arguments],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"git did not finish in {seconds} s") from None
    if finished.returncode:
        complaint = finished.stderr.decode(errors="replace")
        if tells_of_full_disk(complaint) and "remote:" not in complaint:
            raise OSError(errno.ENOSPC, "git has no room for the repository")
        if tells_of_transient_failure(complaint):
            raise TransientError(complaint)
        raise CodexlabError(complaint)
    return finished.stdout


def _read(url: str, ref: str, repo: str, options: ReadOptions) -> Iterator[Document]:
    with fetch_commit(url, ref) as members:
        yield from tree_documents(repo, members, options)


@contextlib.contextmanager
def fetch_commit(url: str, ref: str) -> Iterator[Callable[..., Iterator[Member]]]:
    """Fetch one commit into a temporary folder, and yield a function that starts a pass over its files."""
    with scratch_folder() as scratch:
        folder = str(scratch)
        _git("init", "--bare", "--quiet", "--template=", folder)
        with_retries(lambda: _git("-C", folder, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, ref))
        yield functools.partial(_members, folder)


def _members(folder: str, with_links: bool = False) -> Iterator[Member]:
    command = ["git", "-C", folder, "cat-file", "--batch"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=_environment(), stdin=pipe, stdout=pipe) as cat_file:
        listing = _git("-C", folder, "ls-tree", "-r", "-l", "-z", "FETCH_HEAD")
        for entry in listing.split(b"\0")[:-1]:
            fields, _, path = entry.partition(b"\t")
            mode, _, object_id, size = fields.split()
            is_link = mode == _LINK_MODE
            if mode.startswith(_FILE_MODES) or (is_link and with_links):
                read = functools.partial(_read_object, cat_file, object_id)
                yield Member(os.fsdecode(path), int(size), read, is_link)


def _read_object(cat_file: subprocess.Popen[bytes], object_id: bytes, limit: int) -> bytes:
    """Ask a running `git cat-file --batch` for an object, and return at most its first `limit` bytes."""
    assert cat_file.stdin and cat_file.stdout
    cat_file.stdin.write(object_id + b"\n")
    cat_file.stdin.flush()
    size = int(cat_file.stdout.readline().split()[2])
    data = cat_file.stdout.read(min(size, limit))
    # Skip the rest of the object, and the newline after it.
    for start in range(len(data), size + 1, _CHUNK):
        cat_file.stdout.read(min(_CHUNK, size + 1 - start))
    return data
