import http.server
import json
import threading

import pytest


class ChatServer(http.server.ThreadingHTTPServer):
    """Serves the model `mock-instruct`, whose reply to a message is `answer(message)`. It refuses bare prompts."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.messages, self.is_down = answer, [], lambda message: False
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": "mock-instruct", "owned_by": "vllm"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self.send(404, {"error": "only chats"})
        message = body["messages"][-1]["content"]
        if self.server.is_down(message):
            return self.send(401, {"error": "no more"})
        reply = "Hello"
        if body["max_tokens"] > 64:  # the others are probes
            self.server.messages.append(message)
            reply = self.server.answer(message)
        return self.send(200, {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]})

    def send(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def chat_server():
    servers = []

    def start(answer):
        servers.append(ChatServer(answer))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
