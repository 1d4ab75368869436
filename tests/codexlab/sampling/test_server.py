"""Against a mock that behaves as vLLM's protocol says. test_llama_cpp.py uses a real server."""

import email.utils
import http.server
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

import codexlab
from codexlab.tokenizer.loading import load_tokenizer

# The fields of vLLM's CompletionRequest that codexlab may send.
VLLM_FIELDS = {"model", "prompt", "max_tokens", "temperature", "top_p", "seed", "stop", "logprobs", "logit_bias"}
VLLM_FIELDS |= {"frequency_penalty", "presence_penalty", "top_k", "min_p", "repetition_penalty"}
VLLM_FIELDS |= {"include_stop_str_in_output", "n"}
BODY = "    return len(string)\n"


class Mock(http.server.ThreadingHTTPServer):
    """Continues HumanEval/23 with `answer`."""

    daemon_threads = True
    answer, context, known_fields, faults, key = BODY + "\nprint(1)\ndef g(): pass", 4096, VLLM_FIELDS, (), None
    owner, retry_after, most_choices, request_queue_size = "vllm", None, 100, 1024

    def __init__(self, codec, problem):
        super().__init__(("127.0.0.1", 0), Handler)
        self.codec, self.problem, self.bodies = codec, problem, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def alter(self, body, reply):
        pass

    def handle_error(self, *_):
        """A client that has left."""

    def chat(self, body):
        self.bodies.append(body)
        if unknown := set(body) - self.known_fields - {"messages"} or body.get("logprobs") is not True:
            return 400, {"error": f"unknown fields {unknown}"}
        reply = f"Here:\n```python\ndef strlen(string):\n{BODY}```\nprint it."
        logprobs = {"content": [{"token": reply, "logprob": -0.5}]}
        return 200, {"choices": [{"message": {"content": reply}, "logprobs": logprobs, "finish_reason": "stop"}]}

    def ollama(self, body):
        self.bodies.append(body)
        return 200, {"response": self.answer, "done_reason": "stop", "eval_count": 9}

    def complete(self, body):
        self.bodies.append(body)
        if self.faults and (fault := self.faults(len(self.bodies))):
            return fault, {"error": "busy"}
        if unknown := set(body) - self.known_fields:
            return 400, {"error": f"unknown fields {unknown}"}
        if body["model"] != "served":
            return 404, {"error": "no such model"}
        ids = self.codec.encode(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]
        if len(ids) + (body["max_tokens"] or 1) > self.context:
            return 400, {"error": f"This model's maximum context length is {self.context} tokens."}
        whole = self.problem.prompt + self.answer
        rest = self.codec.encode(whole[len(self.codec.decode_bytes(ids)) :])
        if (allowed := [*map(int, body.get("logit_bias", ()))]) and rest[0] not in allowed:
            rest = allowed
        text, tokens, reason, stop = "", [], "stop", None
        for token in rest:
            tokens.append(self.codec.decode_bytes([token]).decode())
            text += tokens[-1]
            if stop := next((each for each in body.get("stop", ()) if each in text), None):
                break
            if len(tokens) == (body["max_tokens"] or self.context - len(ids)):
                reason = "length"
                break
        logprobs = {"tokens": tokens, "token_logprobs": [-0.5] * len(tokens)} if "logprobs" in body else None
        choice = {"text": text, "logprobs": logprobs, "finish_reason": reason, "stop_reason": stop}
        choices = [choice] * min(body.get("n", 1), self.most_choices)
        reply = {"choices": choices, "usage": {"prompt_tokens": len(ids), "completion_tokens": len(tokens)}}
        return self.alter(body, reply) or (200, reply)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": [{"id": "served", "owned_by": self.server.owner}]})

    def do_POST(self):
        answers = {"/v1/completions": self.server.complete, "/v1/chat/completions": self.server.chat}
        answers |= {"/api/generate": self.server.ollama, "/api/show": lambda body: (200, {})}
        status, body = answers[self.path](json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if status != "hang up":
            self.answer(status, body)

    def answer(self, status, body):
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            status, body = 401, {"error": f"bad key: {self.headers['Authorization']}"}
        self.send_response(status)
        if status != 200 and self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(codec, humaneval, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with Mock(codec, humaneval[23]) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def problems(write_rows, humaneval):
    return write_rows("problems.jsonl", [humaneval[23].to_row() | {"task_id": name} for name in "abc"])


@pytest.fixture
def sample(server, problems, code_tokenizer, tmp_path, read_rows):
    def run(model="served", **settings):
        defaults = {"n": 2, "server": server.url, "tokenizer": str(code_tokenizer), "concurrency": 3}
        out = codexlab.sample(
            model, tmp_path / "out", codexlab.SamplingConfig(**defaults | settings), problems=problems
        ).out
        return read_rows(out / "samples.jsonl")

    return run


def test_requests_leave_nothing_to_the_servers_defaults(server, sample):
    rows = sample(temperature=0.3)
    assert {(row["completion"], row["finish_reason"], row["mean_logprob"]) for row in rows} == {(BODY, "stop", -0.5)}
    asked = [body for body in server.bodies if "stop" in body]
    expected = {"temperature": 0.3, "top_p": 0.95, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "logprobs": 1}
    assert all(body.items() >= expected.items() and len(body["stop"]) == 4 for body in asked)
    assert len({body["seed"] for body in asked}) == len(asked) == 6


def test_prompts_end_on_a_true_boundary_and_tokens_after_the_stop_do_not_count(server, sample, codec):
    from codexlab.problems.prompts import encode_prompt

    row, prompt = sample(n=1)[0], server.problem.prompt
    whole = codec.encode(prompt + server.answer)
    assert all(body["prompt"] == whole[: len(body["prompt"])] for body in server.bodies if "stop" in body)
    upto = len(encode_prompt(codec, prompt).ids) + row["num_tokens"]
    assert b"\nprint" in codec.decode_bytes(whole[:upto]) and b"\nprint" not in codec.decode_bytes(whole[: upto - 1])


@pytest.mark.slow
def test_evaluate_and_the_filter_use_the_server(cli, server, problems, code_tokenizer, tmp_path, monkeypatch):
    server.key = "s3cret-key"
    common = ["--server", f"{server.url}/v1/completions", "-n", 2, "--json", "--out"]
    assert "Set OPENAI_API_KEY" in cli("evaluate", "served", "--problems", problems, *common, tmp_path / "e")[2]
    monkeypatch.setenv("OPENAI_API_KEY", server.key)
    _, output, warnings = cli("evaluate", "served", "--problems", problems, *common, tmp_path / "e")
    scores = json.loads(output)
    assert scores["pass@1"] == 1 and "prompts go as text" in warnings and "tokenized the prompts" in scores["notes"][-1]
    output = cli(
        "problems", "filter", problems, "--model=served", "--tokenizer", code_tokenizer, *common, tmp_path / "f"
    )[1]
    assert json.loads(output)["kept"] == 3 and json.loads(output)["sampling"]["prompts"] == "token ids"
    assert not any(server.key in path.read_text() for path in tmp_path.glob("*/*.json*"))


@pytest.mark.parametrize(
    ("key", "message"),
    [("wrong-s3cret", "Set OPENAI_API_KEY"), ("\u201cs3cret\u201d", "curly quote"), ("s3cret\nkey", "line break")],
)
def test_a_bad_key_is_named_and_never_shown(server, sample, monkeypatch, key, message):
    server.key = "right"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(codexlab.CodexlabError, match=message) as caught:
        sample()
    assert "s3cret" not in str(caught.value)


def test_transient_errors_are_retried(server, sample):
    server.faults = lambda number: {8: 429, 10: 503, 13: "hang up"}.get(number)
    assert [row["completion"] for row in sample()] == [BODY] * 6


def test_a_server_that_goes_down_costs_no_finished_problem(server, sample):
    server.faults = lambda number: sum("stop" in body for body in server.bodies) > 4 and 500
    with pytest.raises(codexlab.CodexlabError, match="answered 500"):
        sample(retries=1, concurrency=1)
    earlier = {body["seed"] for body in [body for body in server.bodies if "stop" in body][:4]}
    server.faults, server.bodies = (), []
    assert [row["task_id"] for row in sample()] == list("aabbcc")
    assert not earlier & {body.get("seed") for body in server.bodies}


@pytest.mark.parametrize(("room", "reason"), [(4, "length"), (-5, "prompt_too_long")])
def test_the_context_shortens_the_budget_or_is_reported(server, sample, codec, room, reason):
    server.context = len(codec.encode(server.problem.prompt)) + room
    assert [row["finish_reason"] for row in sample()] == [reason] * 6


def test_a_minimal_server_works_and_what_it_lacks_is_said(server, sample, capsys):
    server.known_fields, server.answer = {"model", "prompt", "max_tokens", "temperature", "top_p", "seed", "stop"}, BODY
    rows = sample(tokenizer=None)
    assert {(row["completion"], row["finish_reason"], row["sum_logprob"]) for row in rows} == {(BODY, "eos", None)}
    warnings = capsys.readouterr().err
    assert "refuses top_k" in warnings and "no log-probabilities for 6" in warnings


def test_mistakes_are_named(sample, text_tokenizer):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for settings, message in [
            ({"model": "other"}, "It serves: 'served'"),
            ({"tokenizer": str(text_tokenizer)}, "is not its tokenizer"),
            ({"server": f"127.0.0.1:{closed.getsockname()[1]}"}, "No answer from .*refused"),
            ({"server": "ftp://127.0.0.1"}, "must be a URL"),
            ({"server": "http://me:secret@127.0.0.1"}, "no password"),
        ]:
            with pytest.raises(codexlab.CodexlabError, match=message):
                sample(**settings)


def test_a_chat_goes_to_the_chat_endpoint_and_its_code_is_graded(server, problems, humaneval, tmp_path):
    config = codexlab.EvaluateConfig(n=1, k=(1,), chat=True, server=server.url)
    scores = codexlab.evaluate("served", tmp_path / "out", config, problems=problems).counts
    assert (scores["pass@1"], scores["notes"]) == (1, [])
    (message,) = server.bodies[-1]["messages"]
    assert humaneval[23].prompt.strip() in message["content"] and "stop" not in server.bodies[-1]


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["abort", "error"])
def test_a_sample_that_was_broken_off_is_asked_for_again_and_never_scored(server, sample, reason):
    broken = []

    def break_off(body, reply):
        if "stop" in body and len(broken) < most:
            broken.append(body["seed"])
            reply["choices"][0] |= {"text": "    ret", "finish_reason": reason}

    server.alter, most = break_off, 100
    with pytest.raises(codexlab.CodexlabError, match=f"finish_reason '{reason}'"):
        sample(retries=1, concurrency=1)
    assert broken[0] == broken[1]
    broken, most = [], 2
    assert [row["completion"] for row in sample()] == [BODY] * 6


@pytest.mark.parametrize("value", [float("nan"), -float("inf"), "-0.5", "NaN", None, True, [], -(10**400)], ids=type)
def test_what_is_no_log_probability_is_stored_as_null(server, sample, value, capsys):
    server.alter = lambda body, reply: reply["choices"][0]["logprobs"]["token_logprobs"].__setitem__(0, value)
    assert {(row["completion"], row["sum_logprob"], row["mean_logprob"]) for row in sample()} == {(BODY, None, None)}
    assert "no log-probabilities for 6" in capsys.readouterr().err


@pytest.mark.slow
def test_enough_requests_are_in_flight_to_fill_vllm(server, sample):
    all_are_out = threading.Barrier(300, timeout=60)
    server.alter = lambda body, reply: "stop" in body and all_are_out.wait() and None
    assert len(sample(n=100, concurrency=None, tokenizer=None, retries=0)) == 300


@pytest.mark.parametrize(("owner", "most_choices", "requests"), [("vllm", 9, 6), ("sglang", 9, 6), ("other", 1, 21)])
def test_several_samples_share_a_request(server, sample, owner, most_choices, requests):
    server.owner, server.most_choices = owner, most_choices
    assert [row["completion"] for row in sample(n=7, samples_per_request=4)] == [BODY] * 21
    asked = [body for body in server.bodies if "stop" in body]
    assert len(asked) == requests
    assert {"seed" in body for body in asked if "n" in body} == {owner == "vllm"}


@pytest.fixture
def sglang(server):
    def alter(body, reply):
        if body["max_tokens"] is None:
            return 400, {"error": "max_tokens: Input should be a valid integer"}
        if reply["usage"]["prompt_tokens"] + body["max_tokens"] >= server.context:
            return 400, {"error": f"Requested token count exceeds the maximum context length of {server.context}."}
        (choice,) = reply["choices"]
        choice["matched_stop"] = choice.pop("stop_reason") or server.codec.eos
        if server.tempers and body.get("temperature"):
            choice["logprobs"]["token_logprobs"] = [-0.5 / body["temperature"]] * len(choice["logprobs"]["tokens"])
        return 200, reply

    server.owner, server.alter, server.tempers = "sglang", alter, True
    return server


@pytest.mark.parametrize("settings", [{}, {"tokenizer": None}])
def test_sglang_is_asked_for_what_is_left_of_the_context(sglang, sample, codec, settings):
    sglang.context = len(codec.encode(sglang.problem.prompt)) + 4
    assert [row["finish_reason"] for row in sample(**settings)] == ["length"] * 6


@pytest.mark.parametrize(
    ("tempers", "temperature", "logprob"), [(True, 0.8, None), (True, 1, -0.5), (False, 0.8, -0.5)]
)
def test_log_probabilities_after_the_temperature_are_not_kept(sglang, sample, capsys, tempers, temperature, logprob):
    sglang.tempers, sglang.answer = tempers, BODY
    assert {(row["mean_logprob"], row["finish_reason"]) for row in sample(temperature=temperature)} == {
        (logprob, "eos")
    }
    assert ("SGLANG_RETURN_ORIGINAL_LOGPROB" in capsys.readouterr().err) == (logprob is None)


def test_ollama_is_asked_through_its_own_api(server, problems, tmp_path):
    server.owner, server.alter = "me", lambda body, reply: reply.update(system_fingerprint="fp_ollama")
    config = codexlab.EvaluateConfig(n=1, k=(1,), server=server.url)
    assert codexlab.evaluate("served", tmp_path / "out", config, problems=problems).counts["pass@1"] == 1
    last = server.bodies[-1]
    assert (last["raw"], last["options"]["top_k"], last["options"]["repeat_penalty"]) == (True, 0, 1)


def test_a_name_that_is_not_listed_is_refused(server, sample):
    with pytest.raises(codexlab.CodexlabError, match=r"no model 'another'\. It serves: 'served'"):
        sample("another")


def test_other_weights_under_the_same_name_are_another_model(server, codec, humaneval, problems, tmp_path):
    def with_logprobs(shift):
        def alter(body, reply):
            logprobs = reply["choices"][0]["logprobs"]
            logprobs["token_logprobs"] = [-len(body["prompt"]) / 10 - shift] * len(logprobs["tokens"])

        return alter

    def evaluate(mock, **options):
        config = codexlab.EvaluateConfig(n=1, server=mock.url)
        return codexlab.evaluate("served", tmp_path / "out", config, problems=problems, **options)

    server.alter = with_logprobs(0)
    assert evaluate(server).counts["pass@1"] == 1
    with Mock(codec, humaneval[23]) as moved:
        threading.Thread(target=moved.serve_forever, args=(0.01,), daemon=True).start()
        moved.alter = with_logprobs(0.01)
        assert evaluate(moved).reused
        moved.alter, moved.answer = with_logprobs(0.2), "    return -1\n"
        with pytest.raises(codexlab.CodexlabError, match="'model' changed"):
            evaluate(moved)
        assert evaluate(moved, overwrite=True).counts["pass@1"] == 0
        moved.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(("retry_after", "least"), [("1.5", 1.5), ("soon", 0), ("-3", 0), ("nan", 0)])
def test_retry_after_is_honoured_and_said(server, sample, capsys, monkeypatch, retry_after, least):
    monkeypatch.setattr("codexlab.sampling.server.client._MAX_SILENT_WAIT_SECONDS", 1)
    times = []
    server.retry_after, server.faults = (
        retry_after,
        lambda number: times.append(time.monotonic()) or {1: 429}.get(number),
    )
    assert len(sample()) == 6 and times[1] - times[0] >= least
    assert ("waiting 2 seconds" in capsys.readouterr().err) == bool(least)


@pytest.mark.parametrize("as_date", [False, True])
def test_a_wait_of_an_hour_is_refused(server, sample, as_date):
    server.retry_after = email.utils.formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    server.faults = lambda number: 429
    with pytest.raises(codexlab.CodexlabError, match=r"wait of 3,[56]\d\d seconds"):
        sample()


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_requests_that_are_out(server, problems, tmp_path):
    is_out, may_answer = threading.Event(), threading.Event()
    server.alter = lambda body, reply: "stop" in body and (is_out.set() or may_answer.wait()) and None
    code = "import signal, codexlab.cli; signal.signal(signal.SIGINT, signal.default_int_handler); codexlab.cli.main()"
    flags = ["--server", server.url, "--problems", problems, "--out", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-c", code, "sample", "served", *flags], stderr=subprocess.PIPE) as process:
        try:
            assert is_out.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"Traceback" not in process.communicate(timeout=20)[1]
        finally:
            may_answer.set()
            process.kill()


def test_a_code_models_separators_are_stops_and_never_the_probes_token(server, sample, code_tokenizer, tmp_path):
    tokenizer = load_tokenizer(code_tokenizer)
    tokenizer.add_tokens(["<|file_sep|>", "<tool_call>"])
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    server.known_fields = VLLM_FIELDS | {"stop_token_ids"}
    assert {row["completion"] for row in sample(tokenizer=str(tmp_path / "tokenizer"))} == {BODY}
    assert server.bodies[-1]["stop_token_ids"] == [tokenizer.convert_tokens_to_ids("<|file_sep|>")]
