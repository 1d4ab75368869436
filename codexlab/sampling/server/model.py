"""Finding out, before any work, what a server serves and which requests it takes."""

import contextlib
import dataclasses
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.fingerprints import digest, pretrained_digest
from codexlab.outputs.manifest import read_manifest
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.model_profile import Habits, habits_of, is_named_as_base, is_named_for_chat
from codexlab.sampling.server import ollama
from codexlab.sampling.server.client import Client, Refused
from codexlab.sampling.server.identity import Identity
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
_TOKENS_TO_SHOW_REASONING = 8
_TEMPERED = (
    "this server's log-probabilities are taken after the temperature, so they are stored as null. For SGLang, start "
    "it with SGLANG_RETURN_ORIGINAL_LOGPROB=1."
)


class ServedModel:
    def __init__(self, name: str, config: SamplingConfig) -> None:
        self._name = name
        self._client = Client(config)
        listed = self._client.served_models()
        served = _entry_of(name, listed)
        self._served = {key: served.get(key) for key in ("id", "root", "meta")}
        kind = _kind(listed)
        shown = self._use_ollamas_own_api(config) if kind == "ollama" else {}
        self.habits = self._habits(config, shown)
        is_chat = (self.habits.is_chat or bool(config.chat_template_kwargs)) if config.chat is None else config.chat
        self._fields, reply = self._fullest_request(listed, is_chat)
        if reply.system_fingerprint == "fp_ollama":  # a model of a user's namespace, which its listing does not tell
            kind = "ollama"
            shown = self._use_ollamas_own_api(config)
        if config.chat_template_kwargs:
            self._fields["chat_template_kwargs"] = config.chat_template_kwargs
        if is_chat and config.max_new_tokens is None and not self.habits.reasons:
            self.habits = dataclasses.replace(self.habits, reasons=self._shows_reasoning())
        self._codec = None if is_chat else self._matching_codec(config.tokenizer, kind)
        if self._codec:
            self._stop_at_separators(self._codec)
        context = served.get("max_model_len") or ollama.longest_context(shown)
        tempers = bool(set(temperatures(config)) - {0, 1}) and self._tempers_logprobs(kind, is_chat)
        if tempers:
            warn(_TEMPERED)
        self._traits = Traits(kind, self._fields, self._codec, context if isinstance(context, int) else None, tempers)
        weights = pretrained_digest(locate_pretrained(name)) if Path(name).is_dir() else name
        listing = digest([weights, self._served, self._codec and self._codec.specification()])
        self._identity = Identity.probed(self._client, self._fields, is_chat, listing)
        self.fingerprint = self._identity.fingerprint()

    def is_same(self, fingerprint: str | None, folder: Path, exactly: bool) -> bool:
        if fingerprint != self._identity.listing:
            return self._identity.is_same(fingerprint or "", exactly)
        # Up to 80d1f2b the listing was all that was stored, beside a finished folder's URL.
        sampling = (read_manifest(folder) or {}).get("counts", {}).get("sampling", {})
        is_same_url = without_url_secrets(sampling.get("server", self._client.url)) == without_url_secrets(
            self._client.url
        )
        return is_same_url and not exactly and self._traits.kind != "ollama"

    def protocol(self, config: SamplingConfig) -> Row:
        return {
            "model": self._served["id"] or self._name,
            "precision": "the server's",
            "server": without_url_secrets(self._client.url),
            "server_kind": self._traits.kind,
            "served_model": self._served["id"],
            "samples_per_request": config.samples_per_request,
            "prompts": "messages" if config.chat else "token ids" if self._codec else "text",
            **self.habits.protocol(),
        }

    def sampler(self, config: SamplingConfig) -> ServerSampler:
        return ServerSampler(self._traits, config)

    def _use_ollamas_own_api(self, config: SamplingConfig) -> Row:
        """Return what it shows of the model."""
        unknown = set(config.chat_template_kwargs or ()) - {"enable_thinking"}
        require(not unknown, f"Of chat_template_kwargs, Ollama takes only enable_thinking, not {', '.join(unknown)}.")
        self._client.speak_ollama()
        try:
            return self._client.ask_ollama("show", {"model": self._name})
        except CodexlabError as error:
            raise CodexlabError(
                "This is Ollama, which applies a top-k and a repeat penalty unless its own API is used, and that "
                f"does not answer: {error}"
            ) from None

    def _habits(self, config: SamplingConfig, shown: Row) -> Habits:
        """From the model's files if they can be found; else from its name, and from Ollama's template."""
        for name in dict.fromkeys(filter(None, [config.tokenizer, self._served["root"], self._name])):
            with contextlib.suppress(CodexlabError):
                # A server has its own template, which may know arguments that this one does not.
                habits = habits_of(name, dataclasses.replace(config, chat_template_kwargs=None))
                is_told_not_to = (config.chat_template_kwargs or {}).get("enable_thinking") is False
                return (
                    dataclasses.replace(habits, reasons=False, starts_in_reasoning=False) if is_told_not_to else habits
                )
        has_turns = ".Messages" in str(shown.get("template")) or "RENDERER" in str(shown.get("modelfile"))
        return Habits(is_chat=is_named_for_chat(self._name) or (has_turns and not is_named_as_base(self._name)))

    def _shows_reasoning(self) -> bool:
        body = {**self._fields, **prompt_field(_PROBE, True), "max_tokens": _TOKENS_TO_SHOW_REASONING, "temperature": 0}
        reply = self._client.complete(body)[0]
        return reply.has_reasoning or "<think" in reply.text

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

    def _matching_codec(self, tokenizer: str | None, kind: str | None) -> Codec | None:
        """The tokenizer, if the server has the same one and lets it end each prompt as local sampling does."""
        if kind == "ollama":
            require(not tokenizer, "Cannot use --tokenizer: Ollama takes no token ids. Leave it out.")
            return None
        try:
            codec = Codec(load_tokenizer(tokenizer or self._name))
        except CodexlabError:
            if tokenizer:
                raise
            fault = f"no tokenizer was found for '{self._name}' (see --tokenizer)"
        else:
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


def _entry_of(name: str, listed: list[Row]) -> Row:
    """Some servers answer to any name, with whatever they have loaded."""
    for entry in listed:
        if {name, f"{name}:latest"} & {entry.get("id"), *(entry.get("aliases") or ())}:
            return entry
    if len(listed) == 1 and Path(name).is_dir():  # as for llama.cpp, which knows a model by its .gguf file
        say(f"  {name} gives the tokenizer, and the samples are from the server's {listed[0].get('id')!r}")
        return listed[0]
    names = ", ".join(repr(entry.get("id")) for entry in listed[:10])
    require(not listed, f"The server has no model '{name}'. It serves: {names}. Give its tokenizer as --tokenizer.")
    return {}


def _kind(listed: list[Row]) -> str | None:
    owners = [each.get("owned_by") for each in listed]
    if "library" in owners:  # Ollama's namespace
        return "ollama"
    return next((kind for kind in _KINDS if kind in owners), None)
