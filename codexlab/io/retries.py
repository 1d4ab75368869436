"""Transient failures of downloads. They are retried, and never kept as a source's result."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from codexlab.io.errors import CodexlabError

T = TypeVar("T")
PAUSES = (0.5, 1.0, 2.0)  # seconds before each further attempt
_TRANSIENT_STATUS = r"(408|425|429|50[0234]|52\d)"
# git and uv report a failure only as text.
_TRANSIENT_MESSAGE = re.compile(
    rf"(error:?|HTTP|too many) {_TRANSIENT_STATUS}\b|\b{_TRANSIENT_STATUS} (Server|Client) Error"
    r"|Could not resolve host|Failed to connect|Couldn't connect|[Cc]onnection (refused|reset|closed|broken|aborted)"
    r"|timed out|early EOF|Empty reply|hung up unexpectedly|RPC failed|transfer closed|Max retries exceeded"
    r"|Network is unreachable|error sending request|dns error|error decoding response body"
    rf"|HTTP status \w+ error \({_TRANSIENT_STATUS}\b"
)
# Matched by name, since the Hub's client and `datasets` do not always use the HTTP library that we do.
_TRANSPORT_ERRORS = ("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError")


class TransientError(CodexlabError):
    """The server may well answer the next time."""


def is_transient_status(status: object) -> bool:
    return bool(re.fullmatch(_TRANSIENT_STATUS, str(status)))


def tells_of_transient_failure(output: str) -> bool:
    return bool(_TRANSIENT_MESSAGE.search(output))


def is_transient(error: BaseException | None) -> bool:
    """Return whether the error, or any error that it wraps, is worth a retry."""
    while error is not None:
        if isinstance(error, TransientError | ConnectionError | TimeoutError):
            return True
        if any(base.__name__ in _TRANSPORT_ERRORS for base in type(error).__mro__):
            return True
        response = getattr(error, "response", None)
        if is_transient_status(getattr(response, "status_code", None)):
            return True
        error = error.__cause__ or error.__context__
    return False


def with_retries(fetch: Callable[[], T]) -> T:
    for pause in PAUSES:
        try:
            return fetch()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(pause)
    return fetch()
