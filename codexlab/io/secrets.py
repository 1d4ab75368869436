"""Keeping passwords and tokens out of all that is printed or stored."""

import hashlib
import os
import re
import urllib.parse
from typing import Any

_KEY_VARIABLES = ("OPENAI_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "WANDB_API_KEY")
_SHORTEST_KEY = 8  # shorter ones, such as EMPTY, are placeholders, and occur in any text
_HOST = r"(?:\d+(?:\.\d+){3}|localhost|[\w.-]+\.[A-Za-z]+|\[[\w:]+\])(?::\d+)?/"
# People paste passwords as they are, slashes included. A path may hold an @ too, so a likely host decides first.
_RAW_LOGIN = rf"(?!{_HOST})[^/\s@:\[]*:\S*?@"
_LOGIN = re.compile(rf"(?<=://)(?:[^/\s]*@(?={_HOST})|{_RAW_LOGIN}(?={_HOST})|[^/\s]*@|(?![^/]*:\d+/){_RAW_LOGIN})")
_BAD_PORT = re.compile(r"[^/]*://(?:[^/?#]*@)?[^/?#@:\[]*:(?!\d+[/?#])[^/?#@]*[/?#]")
_QUERY = re.compile(r"(://[^\s?#]*+)\?([^\s#'\"`]*[^\s#'\"`.,;:)])")
_PATH = re.compile(r"(?P<start>https?://(?P<host>[^\s/]++))/(?P<path>[^\s#'\"`]*[^\s#'\"`.,;:)/])")
_FORGES = ("github.com", "gitlab.com", "codeberg.org", "bitbucket.org")
_HARMLESS_PART = re.compile(r"v\d|api|chat|simple|~[0-9a-f]{6}")
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)[\w=-]{20,}")


def without_url_secrets(text: str) -> str:
    """Every URL in the text loses its login, its query, and its path but for the file's name."""
    return _PATH.sub(_without_path, without_login_or_query(text)) if "://" in text else text


def without_login_or_query(text: str) -> str:
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


def _without_path(url: re.Match[str]) -> str:
    """A short digest stands for what is left out, so that two URLs stay apart."""
    parts = url["path"].split("/")
    before = 2 if url["host"] in _FORGES else 0  # an owner and a repository
    after = 0 if _LIKE_A_TOKEN.fullmatch(parts[-1]) else 1
    left_out = parts[before : len(parts) - after]
    if all(map(_HARMLESS_PART.fullmatch, left_out)):
        return url[0]
    mark = "~" + hashlib.sha256("/".join(left_out).encode(errors="replace")).hexdigest()[:6]
    return "/".join([url["start"], *parts[:before], mark, *parts[len(parts) - after :]])


def without_secrets(text: str, url: str = "") -> str:
    """Also hides the keys in the environment, and those of `url` where a server has repeated them alone."""
    keys = [os.environ.get(name, "") for name in _KEY_VARIABLES] + _secrets_of(url)
    text = without_url_secrets(text)
    for key in " ".join(keys).split():
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, "[hidden]")
    return text


def without_stored_secrets(value: Any) -> Any:
    """A JSON value without the secrets of any URL in it."""
    if isinstance(value, dict):
        return {key: without_stored_secrets(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_stored_secrets(each) for each in value]
    return without_url_secrets(value) if isinstance(value, str) else value


def with_login_escaped(url: str) -> str:
    """A client would take part of a password with a slash for the port, and show it in its error.

    A URL that is valid as it stands keeps its meaning, so that nothing is ever sent to another host.
    """
    if not _BAD_PORT.match(url):
        return url
    return _LOGIN.sub(lambda login: urllib.parse.quote(login[0][:-1], safe="%:") + "@", url, count=1)


def _secrets_of(url: str) -> list[str]:
    login = _LOGIN.search(url)
    query = _QUERY.search(_LOGIN.sub("", url))
    secrets = login[0][:-1].split(":", 1)[-1:] if login else []
    secrets += [pair.rpartition("=")[2] for pair in query[2].rstrip("=").split("&")] if query else []
    if path := _PATH.search(without_login_or_query(url)):
        secrets += [part for part in path["path"].split("/")[:-1] if re.search(r"\d", part)]
    return [*secrets, *map(urllib.parse.unquote, secrets)]
