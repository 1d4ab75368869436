"""HTTP to a completions server: retries, and errors that say what to do."""

import os
from typing import Any

import urllib3

from codexlab.io.errors import CodexlabError, first_line, printable, require
from codexlab.io.json_limits import parse_json
from codexlab.io.jsonl import Row
from codexlab.sampling.config import SamplingConfig

_MAY_PASS = (408, 409, 425, 429, 500, 502, 503, 504)
_ADVICE = dict.fromkeys((401, 403), "Set OPENAI_API_KEY to its key.") | {404: "Check --server and the model's name."}


class Refused(CodexlabError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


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
            maxsize=config.concurrency,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=urllib3.Timeout(connect=10, read=config.request_seconds),
        )
        self._retries = config.retries

    def served_models(self) -> list[Row]:
        """Also the first contact, so a wrong address is reported at once rather than retried."""
        try:
            listed = self._call("GET", "models", None, self._retry(self._retries, connect=0)).get("data")
        except Refused as refusal:
            if refusal.status in (404, 405):
                return []
            raise
        return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []

    def complete(self, body: Row, retries: int | None = None) -> Row:
        path = "chat/completions" if "messages" in body else "completions"
        return self._call("POST", path, body, self._retry(self._retries if retries is None else retries))

    def _retry(self, total: int, connect: int | None = None) -> urllib3.Retry:
        return urllib3.Retry(
            total,
            connect=connect,
            allowed_methods=None,  # a seeded completion can safely be asked for twice
            status_forcelist=_MAY_PASS,
            backoff_factor=0.25,
            backoff_jitter=0.25,
            raise_on_status=False,
        )

    def _call(self, method: str, path: str, body: Row | None, retry: urllib3.Retry) -> Row:
        url = f"{self.url}/{path}"
        try:
            # No redirects: the key and the prompts go to the address that the user gave, and nowhere else.
            response = self._pool.request(method, url, json=body, retries=retry, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            raise CodexlabError(
                f"No answer from {url} ({first_line(cause.__cause__ or cause)}). Check --server, and that it is "
                "running. The same command continues from what was saved."
            ) from None
        text = response.data.decode(errors="replace")
        if response.status != 200:
            excerpt = printable(text.replace(self._key, "[hidden]") if self._key else text)[:400]
            advice = _ADVICE.get(response.status, "")
            raise Refused(f"{url} answered {response.status}: {excerpt} {advice}".strip(), response.status)
        try:
            reply: Any = parse_json(text)
        except ValueError:
            reply = None
        require(isinstance(reply, dict), f"{url} did not answer with a JSON object. Check --server.")
        return dict(reply)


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
