"""Finding out, before any work, what a server serves and which requests it takes."""

import contextlib
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import digest, pretrained_digest
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.server.client import Client, Refused
from codexlab.sampling.server.replies import Reply
from codexlab.sampling.server.sampler import ServerSampler, Traits, prompt_field
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained

# Servers fill in what a request leaves out from their own defaults, or from the checkpoint's generation config.
_PENALTIES_OFF = {"frequency_penalty": 0.0, "presence_penalty": 0.0}
_VLLM = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "include_stop_str_in_output": True}
_LLAMA_CPP = {"samplers": ["temperature", "top_p"], "repeat_penalty": 1.0}
_DIALECTS: list[Row] = [
    {"logprobs": 1, **_PENALTIES_OFF, **_VLLM, **_LLAMA_CPP},
    {"logprobs": 1, **_PENALTIES_OFF, **_VLLM},
    {"logprobs": 1, **_PENALTIES_OFF},
    {},
]
_PROBE = "def probe():\n    return"
_KINDS = ("vllm", "sglang", "llamacpp")  # each names itself as its models' owner
_OLLAMA = (
    "Ollama ignores what is asked of top_k (40) and repeat_penalty (1.1), and wraps each prompt in the model's "
    "template. Serve a Modelfile with PARAMETER top_k 0, PARAMETER repeat_penalty 1 and, without --chat, "
    "TEMPLATE {{ .Prompt }}."
)
_TEMPERED = (
    "this server's log-probabilities are taken after the temperature, so they are stored as null. For SGLang, start "
    "it with SGLANG_RETURN_ORIGINAL_LOGPROB=1."
)


class ServedModel:
    def __init__(self, name: str, config: SamplingConfig) -> None:
        self._name = name
        self._client = Client(config)
        listed = self._client.served_models()
        self._fields, reply = self._fullest_request(listed, config.chat)
        if config.chat_template_kwargs:
            self._fields["chat_template_kwargs"] = config.chat_template_kwargs
        served = next((each for each in listed if name in (each.get("id"), *(each.get("aliases") or ()))), None)
        if served is None and len(listed) == 1:
            (served,) = listed
            warn(f"the server calls its one model {served.get('id')!r}; it is taken to be '{name}'")
        self._served = {key: (served or {}).get(key) for key in ("id", "root", "meta")}
        kind = _kind(listed, reply)
        if kind == "ollama":
            warn(_OLLAMA)
        self._has_chat_template = config.chat
        self._codec = None if config.chat else self._matching_codec(config.tokenizer)
        if self._codec:
            self._stop_at_separators(self._codec)
        context = (served or {}).get("max_model_len")
        tempers = bool(set(temperatures(config)) - {0, 1}) and self._tempers_logprobs(kind, config.chat)
        if tempers:
            warn(_TEMPERED)
        self._traits = Traits(kind, self._fields, self._codec, context if isinstance(context, int) else None, tempers)
        weights = pretrained_digest(locate_pretrained(name)) if Path(name).is_dir() else name
        self.fingerprint = digest([weights, self._served, self._codec and self._codec.specification()])

    def protocol(self, config: SamplingConfig) -> Row:
        return {
            "model": self._name,
            "precision": "the server's",
            "server": self._client.url,
            "server_kind": self._traits.kind,
            "served_model": self._served["id"],
            "samples_per_request": config.samples_per_request,
            "prompts": "messages" if config.chat else "token ids" if self._codec else "text",
            "has_chat_template": self._has_chat_template,
        }

    def sampler(self, config: SamplingConfig) -> ServerSampler:
        return ServerSampler(self._traits, config)

    def _fullest_request(self, listed: list[Row], is_chat: bool) -> tuple[Row, Reply]:
        """The fields that every request carries, as many as this server accepts, and its reply to them."""
        for dialect in _DIALECTS:
            fields = {"model": self._name, **dialect}
            if is_chat and dialect:
                fields["logprobs"] = True
            try:
                reply = self._client.complete({**fields, **prompt_field(_PROBE, is_chat), "max_tokens": 1})[0]
            except Refused as refusal:
                if dialect and refusal.status in (400, 422):
                    continue
                names = ", ".join(repr(each.get("id")) for each in listed[:10])
                raise CodexlabError(f"{refusal} It serves: {names}." if names else str(refusal)) from None
            break
        if "top_k" not in fields:
            warn("the server refuses top_k, so a default of its own may narrow the nucleus. Check its settings.")
        return fields, reply

    def _stop_at_separators(self, codec: Codec) -> None:
        """vLLM and SGLang would leave a special token out of the text, and go on after it."""
        separators = sorted(codec.ending_tokens(is_chat=False) - {codec.eos})
        if not separators:
            return
        fields = self._fields | {"stop_token_ids": separators}
        try:
            self._client.complete({**fields, "prompt": _PROBE, "max_tokens": 1}, retries=1)
        except Refused:
            warn("the server refuses stop_token_ids, so a sample may go on after a special token that it hides.")
        else:
            self._fields = fields

    def _tempers_logprobs(self, kind: str | None, is_chat: bool) -> bool:
        """Whether the likeliest token's log-probability moves with the temperature, as it does by default in SGLang."""
        body = {**self._fields, **prompt_field(_PROBE, is_chat), "max_tokens": 1, "top_p": 1e-6}
        with contextlib.suppress(Refused):
            replies = [self._client.complete({**body, "temperature": each}, retries=1)[0] for each in (0.5, 2.0)]
            logprobs = [token.logprob for reply in replies for token in reply.tokens[:1] if token.logprob is not None]
            if len(logprobs) == 2 and replies[0].text == replies[1].text:
                return abs(logprobs[0] - logprobs[1]) > 0.2  # beyond rounding in half precision
        return kind == "sglang"

    def _matching_codec(self, tokenizer: str | None) -> Codec | None:
        """The tokenizer, if the server has the same one and lets it end each prompt as local sampling does."""
        try:
            codec = Codec(load_tokenizer(tokenizer or self._name))
        except CodexlabError:
            if tokenizer:
                raise
            fault = f"no tokenizer was found for '{self._name}' (see --tokenizer)"
        else:
            self._has_chat_template = bool(codec.tokenizer.chat_template)
            if self._writes_on_demand(codec):
                return codec
            fault = f"the server takes no token ids or logit_bias, or '{tokenizer or self._name}' is not its tokenizer"
            require(not tokenizer, f"Cannot use --tokenizer: {fault}. Correct it, or leave it out.")
        warn(f"{fault}, so prompts go as text. Their last tokens may then be unusual ones, which moves scores.")
        return None

    def _writes_on_demand(self, codec: Codec) -> bool:
        # A server may hide a marker such as <tool_call>, or stop at it.
        pieces = enumerate(codec.token_bytes)
        ordinary = [token for token, text in pieces if text and text.isascii() and token not in codec.markers]
        body = {**self._fields, "prompt": [*codec.bos, *codec.encode(_PROBE)], "max_tokens": 1, "temperature": 0}
        try:
            # The last token tells a tokenizer from the one that it extends.
            return all(
                self._client.complete({**body, "logit_bias": {str(token): 100}}, retries=1)[0].text.encode()
                == codec.token_bytes[token]
                for token in (ordinary[len(ordinary) // 2], ordinary[-1])
            )
        except Refused:
            return False


def _kind(listed: list[Row], reply: Reply) -> str | None:
    owners = [each.get("owned_by") for each in listed]
    if reply.system_fingerprint == "fp_ollama" or "library" in owners:  # Ollama's namespace
        return "ollama"
    return next((kind for kind in _KINDS if kind in owners), None)
