"""Keeping passwords and tokens out of all that is printed or stored."""

import hashlib
import os
import re
import urllib.parse
from typing import Any

_KEY_VARIABLES = ("OPENAI_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "WANDB_API_KEY")
_SHORTEST_KEY = 8  # shorter ones, such as EMPTY, are placeholders, and occur in any text

# People paste passwords unescaped, slashes included. A path may hold an @ too, so a likely host decides first.
_LIKELY_HOST = r"(?:\d+(?:\.\d+){3}|localhost|[\w.-]+\.[A-Za-z]+|\[[\w:]+\])(?::\d+)?/"
_UNESCAPED_LOGIN = rf"(?!{_LIKELY_HOST})[^/\s@:\[]*:\S*?@"
_LOGIN = re.compile(
    r"(?<=://)(?:"
    rf"[^/\s]*@(?={_LIKELY_HOST})"  # a valid login before a likely host
    rf"|{_UNESCAPED_LOGIN}(?={_LIKELY_HOST})"  # a password with slashes before a likely host
    r"|[^/\s]*@"  # a valid login before any host
    rf"|(?![^/]*:\d+/){_UNESCAPED_LOGIN}"  # a password with slashes, unless it reads as HOST:PORT/
    r")"
)
_BAD_PORT = re.compile(r"[^/]*://(?:[^/?#]*@)?[^/?#@:\[]*:(?!\d+[/?#])[^/?#@]*[/?#]")

# These two leave out the punctuation that follows a URL in a sentence.
_QUERY = re.compile(r"(?P<location>://[^\s?#]*+)\?(?P<query>[^\s#'\"`]*[^\s#'\"`.,;:)])")
_PATH = re.compile(r"(?P<start>https?://(?P<host>[^\s/]++))/(?P<path>[^\s#'\"`]*[^\s#'\"`.,;:)/])")

_CODE_HOSTS = ("github.com", "gitlab.com", "codeberg.org", "bitbucket.org")
_HARMLESS_SEGMENT = re.compile(r"v\d|api|chat|simple|~[0-9a-f]{6}")  # the last is a digest from `_hide_path`
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)[\w=-]{20,}")


def without_url_secrets(text: str) -> str:
    """Remove from every URL in the text its login, its query, and all of its path but the file's name."""
    if "://" not in text:
        return text
    return _PATH.sub(_hide_path, without_login_or_query(text))


def without_login_or_query(text: str) -> str:
    return _QUERY.sub(r"\g<location>", _LOGIN.sub("", text))


def _hide_path(url: re.Match[str]) -> str:
    """Replace the middle of a URL's path by a short digest, so that two URLs can still be told apart."""
    segments = url["path"].split("/")
    start = 2 if url["host"] in _CODE_HOSTS else 0  # the owner and the repository stay
    end = len(segments)
    if not _LIKE_A_TOKEN.fullmatch(segments[-1]):
        end -= 1  # the file's name stays
    hidden = segments[start:end]
    if all(map(_HARMLESS_SEGMENT.fullmatch, hidden)):
        return url[0]
    digest = hashlib.sha256("/".join(hidden).encode(errors="replace")).hexdigest()[:6]
    return "/".join([url["start"], *segments[:start], f"~{digest}", *segments[end:]])


def without_secrets(text: str, url: str = "") -> str:
    """Hide URLs' secrets, the API keys in the environment, and the secrets of `url` where a server has echoed them."""
    keys = [os.environ.get(name, "") for name in _KEY_VARIABLES] + _secrets_of(url)
    text = without_url_secrets(text)
    for key in " ".join(keys).split():
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, "[hidden]")
    return text


def _secrets_of(url: str) -> list[str]:
    """Return a URL's password, its query's values and its folders with a digit, both as written and unescaped."""
    secrets = []
    if login := _LOGIN.search(url):
        password = login[0].removesuffix("@").split(":", 1)[-1]  # or a token that stands alone
        secrets.append(password)
    if query := _QUERY.search(_LOGIN.sub("", url)):
        for pair in query["query"].rstrip("=").split("&"):
            secrets.append(pair.rpartition("=")[2])
    if path := _PATH.search(without_login_or_query(url)):
        folders = path["path"].split("/")[:-1]
        secrets += [folder for folder in folders if re.search(r"\d", folder)]
    return [*secrets, *map(urllib.parse.unquote, secrets)]


def without_stored_secrets(value: Any) -> Any:
    """Return a copy of a JSON value, without the secrets of any URL in it."""
    if isinstance(value, dict):
        return {key: without_stored_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_stored_secrets(item) for item in value]
    if isinstance(value, str):
        return without_url_secrets(value)
    return value


def with_login_escaped(url: str) -> str:
    """Escape a password with a slash in it. A client would take part of it for the port, and show that in its error.

    A URL that is valid as it stands keeps its meaning, so that nothing is ever sent to another host.
    """
    if not _BAD_PORT.match(url):
        return url

    def escape(login: re.Match[str]) -> str:
        return urllib.parse.quote(login[0].removesuffix("@"), safe="%:") + "@"

    return _LOGIN.sub(escape, url, count=1)
