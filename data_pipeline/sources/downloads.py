"""Source releases from the index that pip is set to use, and archives by URL. Nothing in them is built or run."""

import ast
import contextlib
import functools
import importlib.util
import logging
import os
import ssl
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from unearth import Link, Package, PackageFinder
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient
from unearth.preparer import download_link

from codexlab.data_pipeline.sources.archives import ARCHIVE_SUFFIX, archive_documents
from codexlab.data_pipeline.sources.documents import Document, Part, Reading
from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import remove
from codexlab.io.retries import TransientError, is_transient_status, with_retries
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import with_login_escaped, without_url_secrets

logging.getLogger("unearth").setLevel(logging.ERROR)  # it warns of each index that lacks a project


def requirement(text: str) -> Requirement:
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        raise CodexlabError(f"Cannot read 'pypi:{text}'. Write pypi:NAME or pypi:NAME==VERSION.") from None
    require(not parsed.url, f"'pypi:{text}' holds a URL. Give the URL by itself.")
    return parsed


def pinned_release(wanted: Requirement) -> str:
    exact = [each.version for each in wanted.specifier if each.operator == "==" and "*" not in each.version]
    return f"{canonicalize_name(wanted.name)}=={exact[0] if exact else _find(str(wanted)).version}"


def release_part(wanted: Requirement, reading: Reading) -> Part:
    name = canonicalize_name(wanted.name)
    pinned = pinned_release(wanted)
    read = functools.partial(_read, f"pypi:{pinned}", f"pypi:{name}", reading)
    return Part(f"pypi:{pinned}", pinned, reading.part_bytes // 4, read)


def url_stamp(url: str) -> str:
    link = Link(with_login_escaped(url))

    def head() -> Any:
        with _session() as session:
            response = session.head(link.normalized)
        if is_transient_status(response.status_code):
            response.raise_for_status()
        return response.headers

    headers = with_retries(head)
    return f"{link.hash} {[headers.get(key) for key in ('etag', 'last-modified', 'content-length')]}"


def url_part(url: str, reading: Reading) -> Part:
    location = Link(with_login_escaped(url)).redacted.partition("?")[0]
    name = without_url_secrets(location)
    stamp = f"{location} {url_stamp(url)}"
    return Part(
        name, stamp, reading.part_bytes // 4, functools.partial(_read, url, ARCHIVE_SUFFIX.sub("", name), reading)
    )


def _read(source: str, repo: str, reading: Reading) -> Iterator[Document]:
    with downloaded(source) as archive:
        yield from archive_documents(archive, repo, reading)


@contextlib.contextmanager
def downloaded(source: str) -> Iterator[Path]:
    """The archive of pypi:REQUIREMENT or of a URL."""
    link = _find(source.removeprefix("pypi:")).link if source.startswith("pypi:") else Link(with_login_escaped(source))
    require(Path(link.filename).name == link.filename, "the index gives a path for its file's name")
    with scratch_folder() as folder, _session() as session:

        def download() -> Path:
            remove(folder / link.filename)  # unearth would take a part for the whole
            return download_link(session, link, folder, link.hash_option)

        yield with_retries(download)


def _find(wanted: str) -> Package:
    return with_retries(functools.partial(_ask_indexes, wanted))


def _ask_indexes(wanted: str) -> Package:
    statuses: list[int] = []  # unearth takes an index that fails for one that lacks the project
    with _session() as session:
        session.event_hooks["response"].append(lambda response: statuses.append(response.status_code))
        index = _pip_setting("index-url")
        finder = PackageFinder(session, index_urls=index, no_binary=[":all:"], ignore_compatibility=True)
        for url in _pip_setting("extra-index-url"):
            finder.add_index_url(url)
        best = finder.find_best_match(wanted).best
    if best is not None:
        return best
    if failure := next(filter(is_transient_status, statuses), None):
        raise TransientError(f"the package index answered {failure}")
    raise CodexlabError(f"the package index has no source release of {wanted}")


def _session() -> Any:
    certificates = "".join(_pip_setting("cert"))
    session = PyPIClient(
        trusted_hosts=_pip_setting("trusted-host"),
        verify=ssl.create_default_context(cafile=certificates) if certificates else True,
        timeout=120,
        follow_redirects=True,
    )
    indexes = [*_pip_setting("index-url"), *_pip_setting("extra-index-url")]
    session.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
    return session


def _pip_setting(name: str) -> list[str]:
    variables = [f"PIP_{name.upper().replace('-', '_')}", *(["UV_DEFAULT_INDEX"] if name == "index-url" else [])]
    files = _pip_files(os.environ.get("PIP_CONFIG_FILE"))
    values = [
        *map(os.environ.get, variables),
        *(files.get(f"{each}.{name}") for each in ("download", "install", "global")),
    ]
    value = next(filter(None, values), "")
    return value.split() if name != "cert" else [value]


@functools.cache
def _pip_files(named_file: str | None) -> dict[str, str]:
    """pip alone knows which of its configuration files count."""
    if not importlib.util.find_spec("pip"):
        return {}
    listed = subprocess.run(
        [sys.executable, "-I", "-m", "pip", "config", "list"], capture_output=True, text=True
    ).stdout
    return {
        key: ast.literal_eval(value) for key, _, value in (line.partition("=") for line in listed.splitlines()) if value
    }
