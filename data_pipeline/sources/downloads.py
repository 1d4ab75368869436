"""Source releases and archives by URL, as parts of a corpus. Nothing in them is built or run."""

import functools
from collections.abc import Iterator
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from unearth import Link

from codexlab.data_pipeline.sources.documents import Document, Part, ReadOptions
from codexlab.data_pipeline.sources.trees import archive_documents
from codexlab.environments.index import downloaded, find_release, open_session
from codexlab.io.archives import ARCHIVE_SUFFIX
from codexlab.io.errors import CodexlabError, require
from codexlab.io.retries import is_transient_status, with_retries
from codexlab.io.secrets import with_login_escaped, without_url_secrets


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
    return f"{name}=={find_release(str(wanted)).version}"


def release_part(wanted: Requirement, options: ReadOptions) -> Part:
    name = canonicalize_name(wanted.name)
    pinned = pinned_release(wanted)
    read = functools.partial(_read, f"pypi:{pinned}", f"pypi:{name}", options)
    return Part(f"pypi:{pinned}", pinned, options.download_bytes, read)


def url_stamp(url: str) -> str:
    """Return text that changes with the file at the URL, without downloading the file."""
    link = Link(with_login_escaped(url))

    def head() -> Any:
        with open_session() as session:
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
