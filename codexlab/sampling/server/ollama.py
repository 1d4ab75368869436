"""Translates between OpenAI's API and Ollama's own.

Ollama's OpenAI-compatible API cannot turn off a top-k of 40, a repeat penalty or the model's template.
"""

from codexlab.io.jsonl import Row

_OPTIONS_WITH_THE_SAME_NAME = ("temperature", "top_p", "seed")
# These override the model's Modelfile.
_NEUTRAL_OPTIONS = {"top_k": 0, "min_p": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


def native_request(body: Row, context: int | None) -> tuple[str, Row]:
    """Translate an OpenAI request. Return the path under /api, and the body to post there."""
    options = {key: body[key] for key in _OPTIONS_WITH_THE_SAME_NAME if key in body} | _NEUTRAL_OPTIONS
    options["num_predict"] = body.get("max_tokens") or -1
    if context:
        options["num_ctx"] = context
    # By default Ollama cuts a long prompt short, and forgets a long sample's start.
    request = {"model": body["model"], "stream": False, "logprobs": True, "truncate": False, "shift": False}
    if "messages" not in body:
        options["stop"] = body.get("stop", [])
        return "generate", request | {"prompt": body["prompt"], "raw": True, "options": options}
    if "stop" in body:
        options["stop"] = body["stop"]
    template_kwargs = body.get("chat_template_kwargs", {})
    if "enable_thinking" in template_kwargs:
        request["think"] = bool(template_kwargs["enable_thinking"])
    return "chat", request | {"messages": body["messages"], "options": options}


def as_completion(reply: Row) -> Row:
    """Translate Ollama's response into OpenAI's form."""
    choice: Row = {"finish_reason": reply.get("done_reason"), "logprobs": {"content": reply.get("logprobs")}}
    if "message" in reply:
        choice["message"] = reply["message"]
    elif "response" in reply:
        choice["text"] = reply["response"]
    usage = {"completion_tokens": reply.get("eval_count"), "prompt_tokens": reply.get("prompt_eval_count")}
    return {"choices": [choice], "usage": usage}


def context_length(details: Row) -> int | None:
    """Find the model's context length in the response of /api/show."""
    model_info = details.get("model_info") or {}
    for key, value in model_info.items():
        if key.endswith(".context_length") and isinstance(value, int):
            return value
    return None
