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
from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions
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
    """Return NAME==VERSION. The index is asked only if the requirement pins no version."""
    name = canonicalize_name(wanted.name)
    for specifier in wanted.specifier:
        if specifier.operator == "==" and "*" not in specifier.version:
            return f"{name}=={specifier.version}"
    return f"{name}=={_find_release(str(wanted)).version}"


def release_part(wanted: Requirement, options: ReadOptions) -> Part:
    name = canonicalize_name(wanted.name)
    pinned = pinned_release(wanted)
    read = functools.partial(_read, f"pypi:{pinned}", f"pypi:{name}", options)
    return Part(f"pypi:{pinned}", pinned, options.download_bytes, read)


def url_stamp(url: str) -> str:
    """Return text that changes with the file at the URL, without downloading the file."""
    link = Link(with_login_escaped(url))

    def head() -> Any:
        with _open_session() as session:
            response = session.head(link.normalized)
        if is_transient_status(response.status_code):
            response.raise_for_status()
        return response.headers

    headers = with_retries(head)
    validators = [headers.get(key) for key in ("etag", "last-modified", "content-length")]
    return f"{link.hash} {validators}"


def url_part(url: str, options: ReadOptions) -> Part:
    location = Link(with_login_escaped(url)).redacted.partition("?")[0]
    name = without_url_secrets(location)
    stamp = f"{location} {url_stamp(url)}"
    read = functools.partial(_read, url, ARCHIVE_SUFFIX.sub("", name), options)
    return Part(name, stamp, options.download_bytes, read)


def _read(source: str, repo: str, options: ReadOptions) -> Iterator[Document]:
    with downloaded(source) as archive:
        yield from archive_documents(archive, repo, options)


@contextlib.contextmanager
def downloaded(source: str) -> Iterator[Path]:
    """Download the archive of pypi:REQUIREMENT or of a URL into a temporary folder, and yield its path."""
    if source.startswith("pypi:"):
        link = _find_release(source.removeprefix("pypi:")).link
    else:
        link = Link(with_login_escaped(source))
    require(Path(link.filename).name == link.filename, "the index gives a path for its file's name")
    with scratch_folder() as folder, _open_session() as session:

        def download() -> Path:
            remove(folder / link.filename)  # unearth would take a partial download for the whole file
            return download_link(session, link, folder, link.hash_option)

        yield with_retries(download)


def _find_release(wanted: str) -> Package:
    return with_retries(functools.partial(_ask_indexes, wanted))


def _ask_indexes(wanted: str) -> Package:
    statuses: list[int] = []  # unearth takes an index that fails for one that lacks the project
    with _open_session() as session:
        session.event_hooks["response"].append(lambda response: statuses.append(response.status_code))
        index = _pip_list("index-url")
        finder = PackageFinder(session, index_urls=index, no_binary=[":all:"], ignore_compatibility=True)
        for url in _pip_list("extra-index-url"):
            finder.add_index_url(url)
        best = finder.find_best_match(wanted).best
    if best is not None:
        return best
    for status in statuses:
        if is_transient_status(status):
            raise TransientError(f"the package index answered {status}")
    raise CodexlabError(f"the package index has no source release of {wanted}")


def _open_session() -> Any:
    certificates = _pip_setting("cert")
    session = PyPIClient(
        trusted_hosts=_pip_list("trusted-host"),
        verify=ssl.create_default_context(cafile=certificates) if certificates else True,
        timeout=120,
        follow_redirects=True,
    )
    indexes = [*_pip_list("index-url"), *_pip_list("extra-index-url")]
    session.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
    return session


def _pip_list(name: str) -> list[str]:
    return _pip_setting(name).split()


def _pip_setting(name: str) -> str:
    """Return one of pip's settings, from the environment or else from its configuration files, or ""."""
    values = [os.environ.get(f"PIP_{name.upper().replace('-', '_')}")]
    if name == "index-url":
        values.append(os.environ.get("UV_DEFAULT_INDEX"))
    config = _pip_config(os.environ.get("PIP_CONFIG_FILE"))
    values += [config.get(f"{section}.{name}") for section in ("download", "install", "global")]
    for value in values:
        if value:
            return value
    return ""


@functools.cache
def _pip_config(config_file: str | None) -> dict[str, str]:
    """Ask pip for its settings, since it alone knows which files count. `config_file` is only the cache's key."""
    if not importlib.util.find_spec("pip"):
        return {}
    command = [sys.executable, "-I", "-m", "pip", "config", "list"]
    config = {}
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        key, _, value = line.partition("=")
        if value:
            config[key] = ast.literal_eval(value)
    return config
