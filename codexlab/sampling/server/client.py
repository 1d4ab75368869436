"""HTTP to a completions server: retries, and errors that say what to do."""

import email.utils
import math
import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import urllib3

from codexlab.io.errors import CodexlabError, first_line, printable, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.server import ollama
from codexlab.sampling.server.replies import Reply, read_replies
from codexlab.settings.checks import MOST_WORKERS

T = TypeVar("T")
_TRANSIENT_STATUSES = (408, 409, 425, 429, 500, 502, 503, 504)
_ADVICE_BY_STATUS = {
    401: "Set OPENAI_API_KEY to its key.",
    403: "Set OPENAI_API_KEY to its key.",
    404: "Check --server and the model's name.",
}
_RESUME_HINT = "The same command continues from what was saved."
_MAX_BACKOFF_SECONDS = 120
_MAX_SILENT_WAIT_SECONDS = 5


class StatusError(CodexlabError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _TransientError(Exception):
    """An error that is worth a retry. `error` is raised once the retries run out."""

    def __init__(self, error: CodexlabError, retry_after: float = 0) -> None:
        self.error = error
        self.retry_after = retry_after


class Client:
    def __init__(self, config: SamplingConfig) -> None:
        self.url = _base_url(config.server or "")
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        require(
            key.isascii() and key.isprintable(),
            "OPENAI_API_KEY holds a character that no key has, such as a curly quote or a line break. Set it again.",
        )
        self._key = key
        self._pool = urllib3.PoolManager(
            maxsize=config.concurrency or MOST_WORKERS,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=urllib3.Timeout(connect=10, read=config.request_seconds),
            retries=False,  # nor redirects: the key and the prompts go to the address that the user gave
        )
        self._retries = config.retries
        self._longest_wait = config.request_seconds
        self._announced_until = 0.0
        self._closed = threading.Event()
        self._is_ollama = False
        self._ollama_context: int | None = None

    def close(self) -> None:
        """Stop all threads from sending further requests."""
        self._closed.set()

    def served_models(self) -> list[Row]:
        """Return the entries of /models, or [] if the server has no such list."""
        try:
            listing = self._with_retries(lambda: self._request("GET", f"{self.url}/models", None), self._retries)
        except StatusError as refusal:
            if refusal.status in (404, 405):
                return []
            raise
        entries = listing.get("data")
        if not isinstance(entries, list):
            return []
        return [entry for entry in entries if isinstance(entry, dict)]

    def complete(self, body: Row, retries: int | None = None) -> list[Reply]:
        if retries is None:
            retries = self._retries
        return self._with_retries(lambda: self._complete_once(body), retries)

    def use_ollama_api(self, context: int | None = None) -> None:
        """Send completions through Ollama's own API from now on."""
        self._is_ollama = True
        self._ollama_context = context

    def post_to_ollama(self, path: str, body: Row) -> Row:
        return self._with_retries(lambda: self._request("POST", self._ollama_url(path), body), self._retries)

    def _ollama_url(self, path: str) -> str:
        return f"{self.url.removesuffix('/v1')}/api/{path}"

    def _complete_once(self, body: Row) -> list[Reply]:
        if self._is_ollama:
            path, request = ollama.native_request(body, self._ollama_context)
            response = ollama.as_completion(self._request("POST", self._ollama_url(path), request))
        else:
            path = "chat/completions" if "messages" in body else "completions"
            response = self._request("POST", f"{self.url}/{path}", body)
        replies = read_replies(response)
        for reply in replies:
            if reply.finish_reason in ("abort", "error"):
                cause = f"{self.url} broke a sample off, with finish_reason '{reply.finish_reason}'"
                raise _TransientError(CodexlabError(f"{cause}. See the server's log. {_RESUME_HINT}"))
        return replies

    def _with_retries(self, attempt: Callable[[], T], retries: int) -> T:
        """Call `attempt`, and after a transient error call it again, with exponential backoff and jitter."""
        failures = 0
        while not self._closed.is_set():
            try:
                return attempt()
            except _TransientError as transient:
                if failures == retries:
                    raise transient.error from None
                backoff = min(2 ** min(failures, 20) * random.uniform(0.2, 0.3), _MAX_BACKOFF_SECONDS)
                self._wait(max(backoff, transient.retry_after), transient)
            failures += 1
        raise CodexlabError("Sampling was stopped.")

    def _wait(self, seconds: float, transient: _TransientError) -> None:
        require(
            transient.retry_after <= self._longest_wait,
            f"{transient.error} It asks for a wait of {transient.retry_after:,.0f} seconds (Retry-After), which is "
            f"more than --request_seconds. Raise that, or come back later. {_RESUME_HINT}",
        )
        # Many threads wait at the same time, and one warning covers them all.
        now = time.monotonic()
        if seconds > _MAX_SILENT_WAIT_SECONDS and now > self._announced_until:
            self._announced_until = now + seconds
            warn(f"waiting {seconds:,.0f} seconds to try again: {transient.error}")
        self._closed.wait(seconds)

    def _request(self, method: str, url: str, body: Row | None) -> Row:
        try:
            response = self._pool.request(method, url, json=body)
        except urllib3.exceptions.HTTPError as cause:
            no_answer = CodexlabError(
                f"No answer from {url} ({first_line(cause.__cause__ or cause)}). Check --server, and that it is "
                f"running. {_RESUME_HINT}"
            )
            # Listing the models is the first contact, so a wrong address is reported at once.
            if method == "GET" and isinstance(cause, urllib3.exceptions.ConnectTimeoutError):
                raise no_answer from None
            raise _TransientError(no_answer) from None

        text = response.data.decode(errors="replace")
        if response.status != 200:
            refusal = self._refusal(url, response.status, text)
            if response.status in _TRANSIENT_STATUSES:
                raise _TransientError(refusal, _seconds_until(response.headers.get("Retry-After", "0")))
            raise refusal
        try:
            parsed: Any = parse_json(text)
        except ValueError:
            parsed = None
        require(isinstance(parsed, dict), f"{url} did not answer with a JSON object. Check --server.")
        return dict(parsed)

    def _refusal(self, url: str, status: int, text: str) -> StatusError:
        if self._key:
            text = text.replace(self._key, "[hidden]")
        excerpt = printable(text)[:400]
        advice = _ADVICE_BY_STATUS.get(status, "")
        return StatusError(f"{url} answered {status}: {excerpt} {advice}".strip(), status)


def _seconds_until(retry_after: str) -> float:
    """Read a Retry-After header, which is a number of seconds or a date. Anything else asks for no wait."""
    try:
        date = email.utils.parsedate_tz(retry_after)
        seconds = email.utils.mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0
    return seconds if math.isfinite(seconds) else 0


def _base_url(server: str) -> str:
    """Return the API's base URL, given the host, its /v1 or a whole endpoint."""
    if "://" not in server:
        server = f"http://{server}"
    try:
        parts = urllib3.util.parse_url(server)
    except ValueError:
        raise CodexlabError("server must be a URL such as http://localhost:8000.") from None
    require(parts.scheme in ("http", "https") and parts.host, "server must be a URL such as http://localhost:8000.")
    require(not (parts.auth or parts.query), "server must hold no password or query. Put a key in OPENAI_API_KEY.")
    path = (parts.path or "").rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return parts._replace(path=path or "/v1", fragment=None).url
