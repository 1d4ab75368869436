"""Failures of a download that may pass. They are tried again, and never kept as a source's result."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from codexlab.io.errors import CodexlabError

T = TypeVar("T")
PAUSES = (0.5, 1.0, 2.0)  # seconds before each further attempt
_STATUS = r"(408|425|429|50[0234]|52\d)"
# git and pip tell only in words.
_IN_WORDS = re.compile(
    rf"(error:?|HTTP|too many) {_STATUS}\b|\b{_STATUS} (Server|Client) Error|Could not resolve host|Failed to connect"
    r"|Couldn't connect|[Cc]onnection (refused|reset|closed|broken|aborted)|timed out|early EOF|Empty reply"
    r"|hung up unexpectedly|RPC failed|transfer closed|Max retries exceeded|Network is unreachable"
)


class TransientError(CodexlabError):
    """The server may well answer the next time."""


def is_transient_status(status: object) -> bool:
    return bool(re.fullmatch(_STATUS, str(status)))


def tells_of_transient_failure(output: str) -> bool:
    return bool(_IN_WORDS.search(output))


def is_transient(error: BaseException | None) -> bool:
    """The Hub's client and `datasets` wrap the errors of an HTTP library, and not always of ours."""
    while error is not None:
        is_transport = any(
            kind.__name__ in ("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError")
            for kind in type(error).__mro__
        )
        status = getattr(getattr(error, "response", None), "status_code", None)
        if (
            is_transport
            or is_transient_status(status)
            or isinstance(error, TransientError | ConnectionError | TimeoutError)
        ):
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
