"""Downloading source releases from the index that pip is set to use, and archives by URL."""

import contextlib
import functools
import logging
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unearth import Link, Package, PackageFinder
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient
from unearth.preparer import download_link

from codexlab.environments.pip_settings import pip_list, pip_setting
from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import remove
from codexlab.io.retries import TransientError, is_transient_status, with_retries
from codexlab.io.scratch import scratch_folder
from codexlab.io.secrets import with_login_escaped

logging.getLogger("unearth").setLevel(logging.ERROR)  # it warns of each index that lacks a project


@contextlib.contextmanager
def downloaded(source: str) -> Iterator[Path]:
    """Download the archive of pypi:REQUIREMENT or of a URL into a temporary folder, and yield its path."""
    if source.startswith("pypi:"):
        link = find_release(source.removeprefix("pypi:")).link
    else:
        link = Link(with_login_escaped(source))
    require(Path(link.filename).name == link.filename, "the index gives a path for its file's name")
    with scratch_folder() as folder, open_session() as session:

        def download() -> Path:
            remove(folder / link.filename)  # unearth would take a partial download for the whole file
            return download_link(session, link, folder, link.hash_option)

        yield with_retries(download)


def find_release(wanted: str) -> Package:
    return with_retries(functools.partial(_ask_indexes, wanted))


def _ask_indexes(wanted: str) -> Package:
    statuses: list[int] = []  # unearth takes an index that fails for one that lacks the project
    with open_session() as session:
        session.event_hooks["response"].append(lambda response: statuses.append(response.status_code))
        index = pip_list("index-url")
        finder = PackageFinder(session, index_urls=index, no_binary=[":all:"], ignore_compatibility=True)
        for url in pip_list("extra-index-url"):
            finder.add_index_url(url)
        best = finder.find_best_match(wanted).best
    if best is not None:
        return best
    for status in statuses:
        if is_transient_status(status):
            raise TransientError(f"the package index answered {status}")
    raise CodexlabError(f"the package index has no source release of {wanted}")


def open_session() -> Any:
    certificates = pip_setting("cert")
    session = PyPIClient(
        trusted_hosts=pip_list("trusted-host"),
        verify=ssl.create_default_context(cafile=certificates) if certificates else True,
        timeout=120,
        follow_redirects=True,
    )
    indexes = [*pip_list("index-url"), *pip_list("extra-index-url")]
    session.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
    return session
