import contextlib
import functools
import http.server
import os
import threading

import pytest

from codexlab.io import retries


@pytest.fixture
def serve_index(monkeypatch):
    """Serves a folder on loopback and gives its URL, with no index or proxy variable of the machine's set."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if status := serve.fault(self.command, self.path):
                return self.send_error(status)
            return super().send_head()

        def log_message(self, *_):
            pass

    def serve(root):
        handler = functools.partial(Handler, directory=root)
        server = cleanup.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    serve.fault = lambda method, path: None  # a test may put here what status a request fails with
    monkeypatch.setattr(retries, "PAUSES", (0, 0))
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    with contextlib.ExitStack() as cleanup:
        yield serve
