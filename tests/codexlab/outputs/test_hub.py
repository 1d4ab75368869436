"""The real client, against a stand-in for the Hub on loopback."""

import base64
import http.server
import json
import threading
import urllib.parse

import pytest
from huggingface_hub import constants

import codexlab


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        kind, name, action = self.place()
        repository = self.server.repositories[kind, name]
        files = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in repository["files"]]
        self.reply(files if action == "tree" else {"id": name, "private": repository["private"], "sha": "0" * 40})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != "Bearer hf_right":
            return self.reply({"error": "Invalid token"}, 401)
        if self.path == "/api/validate-yaml":
            return self.reply({})
        if self.path == "/api/repos/create":
            return self.create(json.loads(body))
        kind, name, action = self.place()
        if action == "preupload":
            listed = json.loads(body)["files"]
            return self.reply({"files": [each | {"uploadMode": "regular", "shouldIgnore": False} for each in listed]})
        files = self.server.repositories[kind, name]["files"]
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        return self.reply({"commitUrl": f"{constants.ENDPOINT}/{name}/commit/0", "commitOid": "0" * 40})

    def create(self, asked):
        kind = asked.get("type") or "model"
        name = f"{asked['organization'] or 'me'}/{asked['name']}"
        is_private = asked.get("private") or asked.get("visibility") == "private"
        self.server.repositories.setdefault((kind, name), {"private": is_private, "files": {}})
        self.reply({"url": f"{constants.ENDPOINT}/{'datasets/' * (kind == 'dataset')}{name}"})

    def place(self):
        _, _, kinds, owner, name, action, *_ = [*urllib.parse.urlparse(self.path).path.split("/"), ""]
        return kinds.removesuffix("s"), f"{owner}/{name}", action

    def reply(self, value, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories = {}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_TOKEN", "hf_right")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server.repositories
        server.shutdown()


def test_a_dataset_goes_up_only_when_asked_and_privately(hub, chains, cli, tmp_path, monkeypatch):
    command = ["problems", "export", chains, "--out", tmp_path]
    (tmp_path / "notes.txt").write_text("mine")
    assert cli(*command)[0] == 0 and not hub
    assert cli(*command, "--push_to_hub", "chains")[0] == 0
    repository = hub["dataset", "me/chains"]
    assert repository["private"]
    assert repository["files"] == {
        name: (tmp_path / name).read_bytes() for name in ("README.md", "splits/train.parquet")
    }

    assert cli(*command, "--push_to_hub", "us/open", "--public")[0] == 0 and not hub["dataset", "us/open"]["private"]
    status, _, error = cli(*command, "--push_to_hub", "us/open")
    assert status == 2 and "exists and is public" in error
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    status, _, error = cli(*command, "--push_to_hub", "other")
    assert status == 2 and "hf auth login" in error and "hf_wrong" not in error


@pytest.mark.slow
def test_a_model_goes_up_with_its_card_and_a_bad_token_stops_before_the_training(
    hub, model_folder, packed, tmp_path, monkeypatch
):
    config = codexlab.TrainConfig(
        model=str(model_folder), data=str(packed), tokens=128, batch_size=2, context_length=32
    )
    with monkeypatch.context() as patch, pytest.raises(codexlab.CodexlabError, match="Cannot upload"):
        patch.setenv("HF_TOKEN", "hf_wrong")
        codexlab.train_model(config, tmp_path / "run", push_to_hub="codex")
    assert not (tmp_path / "run").exists()
    hub["model", "me/codex"] = {"private": True, "files": {"model-00001-of-00002.safetensors": b"stale"}}
    codexlab.train_model(config, tmp_path / "run", push_to_hub="codex")
    written = {path.name: path.read_bytes() for path in (tmp_path / "run" / "model").iterdir()}
    assert hub["model", "me/codex"]["files"] == written and "README.md" in written
