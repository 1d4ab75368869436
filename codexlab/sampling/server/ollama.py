"""Ollama's own API, in the form of OpenAI's.

Its OpenAI-compatible one cannot turn off a top-k of 40, a repeat penalty or the model's template.
"""

from codexlab.io.jsonl import Row

_SAME_NAME = ("temperature", "top_p", "seed")
# Whatever the model's Modelfile says.
_NO_NARROWING = {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


def native_request(body: Row, context: int | None) -> tuple[str, Row]:
    """The path under /api, and the request."""
    options = {key: body[key] for key in _SAME_NAME if key in body} | _NO_NARROWING
    options["num_predict"] = body.get("max_tokens") or -1
    if context:
        options["num_ctx"] = context
    # By default it cuts a long prompt short, and forgets a long sample's start.
    request = {"model": body["model"], "stream": False, "logprobs": True, "truncate": False, "shift": False}
    if "messages" not in body:
        options["stop"] = body.get("stop", [])
        return "generate", request | {"prompt": body["prompt"], "raw": True, "options": options}
    if "stop" in body:
        options["stop"] = body["stop"]
    if "enable_thinking" in (arguments := body.get("chat_template_kwargs", {})):
        request["think"] = bool(arguments["enable_thinking"])
    return "chat", request | {"messages": body["messages"], "options": options}


def as_completion(reply: Row) -> Row:
    choice: Row = {"finish_reason": reply.get("done_reason"), "logprobs": {"content": reply.get("logprobs")}}
    if "message" in reply:
        choice["message"] = reply["message"]
    elif "response" in reply:
        choice["text"] = reply["response"]
    usage = {"completion_tokens": reply.get("eval_count"), "prompt_tokens": reply.get("prompt_eval_count")}
    return {"choices": [choice], "usage": usage}


def longest_context(shown: Row) -> int | None:
    """From /api/show."""
    lengths = (value for key, value in (shown.get("model_info") or {}).items() if key.endswith(".context_length"))
    return next((length for length in lengths if isinstance(length, int)), None)
