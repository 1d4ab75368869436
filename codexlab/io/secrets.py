"""Keeping passwords and tokens out of all that is printed or stored."""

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


def without_url_secrets(text: str) -> str:
    """Every URL in the text loses its login and its query."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text)) if "://" in text else text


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
    return [*secrets, *map(urllib.parse.unquote, secrets)]
