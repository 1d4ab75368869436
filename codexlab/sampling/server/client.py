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
_MAY_PASS = (408, 409, 425, 429, 500, 502, 503, 504)
_ADVICE = dict.fromkeys((401, 403), "Set OPENAI_API_KEY to its key.") | {404: "Check --server and the model's name."}
_RESUMES = "The same command continues from what was saved."
_LONGEST_BACKOFF = 120
_LONGEST_SILENCE = 5


class Refused(CodexlabError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _MayPass(Exception):
    def __init__(self, error: CodexlabError, asked_wait: float = 0) -> None:
        self.error = error
        self.asked_wait = asked_wait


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

    def speak_ollama(self, context: int | None = None) -> None:
        """From now on, completions go through its own API."""
        self._is_ollama = True
        self._ollama_context = context

    def ask_ollama(self, path: str, body: Row) -> Row:
        return self._retrying(lambda: self._call("POST", self._ollama_url(path), body), self._retries)

    def _ollama_url(self, path: str) -> str:
        return f"{self.url.removesuffix('/v1')}/api/{path}"

    def _completion(self, body: Row) -> Row:
        if self._is_ollama:
            path, request = ollama.native_request(body, self._ollama_context)
            return ollama.as_completion(self._call("POST", self._ollama_url(path), request))
        return self._call("POST", f"{self.url}/{'chat/completions' if 'messages' in body else 'completions'}", body)

    def close(self) -> None:
        """No thread sends another request."""
        self._closed.set()

    def served_models(self) -> list[Row]:
        try:
            listed = self._retrying(lambda: self._call("GET", f"{self.url}/models", None), self._retries).get("data")
        except Refused as refusal:
            if refusal.status in (404, 405):
                return []
            raise
        return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []

    def complete(self, body: Row, retries: int | None = None) -> list[Reply]:
        def attempt() -> list[Reply]:
            replies = read_replies(self._completion(body))
            for reply in replies:
                if reply.finish_reason in ("abort", "error"):
                    cause = f"{self.url} broke a sample off, with finish_reason '{reply.finish_reason}'"
                    raise _MayPass(CodexlabError(f"{cause}. See the server's log. {_RESUMES}"))
            return replies

        return self._retrying(attempt, self._retries if retries is None else retries)

    def _retrying(self, attempt: Callable[[], T], retries: int) -> T:
        failures = 0
        while not self._closed.is_set():
            try:
                return attempt()
            except _MayPass as fault:
                if failures == retries:
                    raise fault.error from None
                backoff = min(2 ** min(failures, 20) * random.uniform(0.2, 0.3), _LONGEST_BACKOFF)
                self._wait(max(backoff, fault.asked_wait), fault)
            failures += 1
        raise CodexlabError("Sampling was stopped.")

    def _wait(self, seconds: float, fault: _MayPass) -> None:
        require(
            fault.asked_wait <= self._longest_wait,
            f"{fault.error} It asks for a wait of {fault.asked_wait:,.0f} seconds (Retry-After), which is more than "
            f"--request_seconds. Raise that, or come back later. {_RESUMES}",
        )
        now = time.monotonic()
        if seconds > _LONGEST_SILENCE and now > self._announced_until:
            self._announced_until = now + seconds
            warn(f"waiting {seconds:,.0f} seconds to try again: {fault.error}")
        self._closed.wait(seconds)

    def _call(self, method: str, url: str, body: Row | None) -> Row:
        try:
            response = self._pool.request(method, url, json=body)
        except urllib3.exceptions.HTTPError as cause:
            silence = CodexlabError(
                f"No answer from {url} ({first_line(cause.__cause__ or cause)}). Check --server, and that it is "
                f"running. {_RESUMES}"
            )
            # Listing the models is the first contact, so a wrong address is reported at once.
            is_unreachable = method == "GET" and isinstance(cause, urllib3.exceptions.ConnectTimeoutError)
            raise (silence if is_unreachable else _MayPass(silence)) from None
        text = response.data.decode(errors="replace")
        if response.status != 200:
            excerpt = printable(text.replace(self._key, "[hidden]") if self._key else text)[:400]
            advice = _ADVICE.get(response.status, "")
            refusal = Refused(f"{url} answered {response.status}: {excerpt} {advice}".strip(), response.status)
            if response.status in _MAY_PASS:
                raise _MayPass(refusal, _seconds_until(response.headers.get("Retry-After", "0")))
            raise refusal
        try:
            reply: Any = parse_json(text)
        except ValueError:
            reply = None
        require(isinstance(reply, dict), f"{url} did not answer with a JSON object. Check --server.")
        return dict(reply)


def _seconds_until(retry_after: str) -> float:
    """It is a number of seconds or a date. Anything else asks for no wait."""
    try:
        date = email.utils.parsedate_tz(retry_after)
        seconds = email.utils.mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0
    return seconds if math.isfinite(seconds) else 0


def _base_url(given: str) -> str:
    """People give the host, its /v1 or the whole endpoint."""
    try:
        parts = urllib3.util.parse_url(given if "://" in given else f"http://{given}")
    except ValueError:
        raise CodexlabError("server must be a URL such as http://localhost:8000.") from None
    require(parts.scheme in ("http", "https") and parts.host, "server must be a URL such as http://localhost:8000.")
    require(not (parts.auth or parts.query), "server must hold no password or query. Put a key in OPENAI_API_KEY.")
    path = (parts.path or "").rstrip("/").removesuffix("/completions").removesuffix("/chat")
    return parts._replace(path=path or "/v1", fragment=None).url
