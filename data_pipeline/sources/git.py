"""One commit of a git repository, read from its objects: nothing is checked out, so no hook or link is followed."""

import contextlib
import errno
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator

from codexlab.data_pipeline.sources.documents import Document, Part, Reading
from codexlab.data_pipeline.sources.trees import Member, tree_documents
from codexlab.io.errors import CodexlabError, require, tells_of_full_disk
from codexlab.io.retries import TransientError, tells_of_transient_failure, with_retries
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import with_login_escaped, without_login_or_query, without_url_secrets

_LONGEST_SECONDS = 3600


def is_git_url(name: str) -> bool:
    return bool(re.match(r"(git\+)?(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:", name))


def url_and_ref(source: str) -> tuple[str, str]:
    """`source` is a URL, and #BRANCH, #TAG or #COMMIT may follow."""
    require(shutil.which("git"), "Reading a repository by its URL needs git. Install it.")
    url, _, ref = with_login_escaped(source).removeprefix("git+").partition("#")
    return url, ref or "HEAD"


def commit_of(url: str, ref: str) -> str:
    is_commit = re.fullmatch("[0-9a-f]{40}", ref)
    if is_commit:
        return ref
    return with_retries(lambda: _git("ls-remote", "--", url, ref, seconds=120)).decode(errors="replace")


def git_part(source: str, reading: Reading) -> Part:
    url, ref = url_and_ref(source)
    location = without_login_or_query(url).rstrip("/").removesuffix(".git")
    repo = without_url_secrets(location)
    stamp = f"{location} {commit_of(url, ref)}"
    return Part(repo, stamp, reading.part_bytes // 4, functools.partial(_read, url, ref, repo, reading))


def _environment() -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
    return inherited | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}


def _git(*arguments: str, seconds: int = _LONGEST_SECONDS) -> bytes:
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
        raise (TransientError if tells_of_transient_failure(complaint) else CodexlabError)(complaint)
    return finished.stdout


def _read(url: str, ref: str, repo: str, reading: Reading) -> Iterator[Document]:
    with fetched(url, ref) as members:
        yield from tree_documents(repo, members, reading)


@contextlib.contextmanager
def fetched(url: str, ref: str) -> Iterator[Callable[..., Iterator[Member]]]:
    with scratch_folder() as scratch:
        folder = str(scratch)
        _git("init", "--bare", "--quiet", "--template=", folder)
        with_retries(lambda: _git("-C", folder, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, ref))
        yield functools.partial(_members, folder)


def _members(folder: str, with_links: bool = False) -> Iterator[Member]:
    command = ["git", "-C", folder, "cat-file", "--batch"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=_environment(), stdin=pipe, stdout=pipe) as objects:

        def read(name: bytes, limit: int) -> bytes:
            assert objects.stdin and objects.stdout
            objects.stdin.write(name + b"\n")
            objects.stdin.flush()
            size = int(objects.stdout.readline().split()[2])
            data = objects.stdout.read(min(size, limit))
            for start in range(len(data), size + 1, 2**20):  # the rest, and the newline after it
                objects.stdout.read(min(2**20, size + 1 - start))
            return data

        for entry in _git("-C", folder, "ls-tree", "-r", "-l", "-z", "FETCH_HEAD").split(b"\0")[:-1]:
            fields, _, path = entry.partition(b"\t")
            mode, _, name, size = fields.split()
            is_link = mode == b"120000"
            if mode.startswith(b"100") or (is_link and with_links):  # never a submodule
                yield Member(os.fsdecode(path), int(size), functools.partial(read, name), is_link)
