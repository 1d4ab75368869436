"""Probes a server before any sampling, to find out what it serves and which requests it takes."""

import contextlib
import dataclasses
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.fingerprints import digest, pretrained_digest
from codexlab.outputs.migrations.inputs import was_sampled_from
from codexlab.sampling.config import SamplingConfig, temperatures
from codexlab.sampling.model_profile import ModelProfile, is_named_as_base, is_named_for_chat, read_profile
from codexlab.sampling.server import ollama
from codexlab.sampling.server.client import Client, StatusError
from codexlab.sampling.server.identity import Identity
from codexlab.sampling.server.replies import Reply
from codexlab.sampling.server.sampler import ServerInfo, ServerSampler, prompt_field
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained

# Servers fill in what a request leaves out from their own defaults, or from the checkpoint's generation config.
_PENALTIES_OFF = {"frequency_penalty": 0.0, "presence_penalty": 0.0}
_VLLM = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0, "include_stop_str_in_output": True}
_LLAMA_CPP = {"samplers": ["temperature", "top_p"], "repeat_penalty": 1.0}
# The optional fields to try, from the most to the fewest.
_DIALECTS: list[Row] = [
    {"logprobs": 1, **_PENALTIES_OFF, **_VLLM, **_LLAMA_CPP},
    {"logprobs": 1, **_PENALTIES_OFF, **_VLLM},
    {"logprobs": 1, **_PENALTIES_OFF},
    {},
]
_PROBE = "def probe():\n    return"
_KINDS = ("vllm", "sglang", "llamacpp")  # as each names itself in its models' owned_by
_TOKENS_TO_SHOW_REASONING = 8
_SCALED_LOGPROBS_WARNING = (
    "this server's log-probabilities are taken after the temperature, so they are stored as null. For SGLang, start "
    "it with SGLANG_RETURN_ORIGINAL_LOGPROB=1."
)


class ServedModel:
    """A `Source` of samples behind a server."""

    def __init__(self, name: str, config: SamplingConfig) -> None:
        self._name = name
        self._client = Client(config)

        # What does the server say that it is, and that it serves?
        entries = self._client.served_models()
        entry = _find_entry(name, entries)
        self._served = {key: entry.get(key) for key in ("id", "root", "meta")}
        kind = _server_kind(entries)
        ollama_details = self._switch_to_ollama_api(config) if kind == "ollama" else {}
        self.profile = self._read_profile(config, ollama_details)
        is_chat = self.profile.uses_chat(config)

        # Which requests does it take?
        self._fields, reply = self._negotiate_fields(entries, is_chat)
        if reply.system_fingerprint == "fp_ollama":  # the listing does not show Ollama for a user's own namespace
            kind = "ollama"
            ollama_details = self._switch_to_ollama_api(config)
        if config.chat_template_kwargs:
            self._fields["chat_template_kwargs"] = config.chat_template_kwargs
        if is_chat and config.max_new_tokens is None and not self.profile.is_reasoning_model:
            self.profile = dataclasses.replace(self.profile, is_reasoning_model=self._replies_with_reasoning())
        self._codec = None if is_chat else self._find_matching_codec(config.tokenizer, kind)
        if self._codec:
            self._stop_at_separators(self._codec)

        context_length = entry.get("max_model_len") or ollama.context_length(ollama_details)
        if not isinstance(context_length, int):
            context_length = None
        temperature_matters = any(temperature not in (0, 1) for temperature in temperatures(config))
        scales_logprobs = temperature_matters and self._scales_logprobs(kind, is_chat)
        if scales_logprobs:
            warn(_SCALED_LOGPROBS_WARNING)
        self._server = ServerInfo(kind, self._fields, self._codec, context_length, scales_logprobs)
        self._identity = self._probe_identity(is_chat)
        self.fingerprint = self._identity.fingerprint()

    def is_same(self, fingerprint: str | None, folder: Path, exactly: bool) -> bool:
        if fingerprint != self._identity.listing:
            return self._identity.is_same(fingerprint or "", exactly)
        return was_sampled_from(folder, self._client.url) and not exactly and self._server.kind != "ollama"

    def protocol(self, config: SamplingConfig) -> Row:
        if config.chat:
            prompt_form = "messages"
        elif self._codec:
            prompt_form = "token ids"
        else:
            prompt_form = "text"
        return {
            "model": self._served["id"] or self._name,
            "precision": "the server's",
            "server": without_url_secrets(self._client.url),
            "server_kind": self._server.kind,
            "served_model": self._served["id"],
            "samples_per_request": config.samples_per_request,
            "prompts": prompt_form,
            **self.profile.protocol(),
        }

    def sampler(self, config: SamplingConfig) -> ServerSampler:
        return ServerSampler(self._server, config)

    def _probe_identity(self, is_chat: bool) -> Identity:
        weights = self._name
        if Path(self._name).is_dir():
            weights = pretrained_digest(locate_pretrained(self._name))
        tokenizer = self._codec.specification() if self._codec else None
        listing = digest([weights, self._served, tokenizer])
        return Identity.probe(self._client, self._fields, is_chat, listing)

    def _switch_to_ollama_api(self, config: SamplingConfig) -> Row:
        """Use Ollama's own API from now on, and return the model's details from its /api/show."""
        unknown = set(config.chat_template_kwargs or ()) - {"enable_thinking"}
        require(not unknown, f"Of chat_template_kwargs, Ollama takes only enable_thinking, not {', '.join(unknown)}.")
        self._client.use_ollama_api()
        try:
            return self._client.post_to_ollama("show", {"model": self._name})
        except CodexlabError as error:
            raise CodexlabError(
                "This is Ollama, which applies a top-k and a repeat penalty unless its own API is used, and that "
                f"does not answer: {error}"
            ) from None

    def _read_profile(self, config: SamplingConfig, ollama_details: Row) -> ModelProfile:
        """Read the model's files if they can be found. Otherwise go by its name, and by Ollama's template."""
        names = [name for name in (config.tokenizer, self._served["root"], self._name) if name]
        template_kwargs = config.chat_template_kwargs or {}
        for name in dict.fromkeys(names):
            with contextlib.suppress(CodexlabError):
                # A server has its own template, which may know arguments that the local one does not.
                profile = read_profile(name, dataclasses.replace(config, chat_template_kwargs=None))
                if template_kwargs.get("enable_thinking") is False:
                    return dataclasses.replace(profile, is_reasoning_model=False, starts_in_reasoning=False)
                return profile

        template = str(ollama_details.get("template"))
        modelfile = str(ollama_details.get("modelfile"))
        has_chat_template = ".Messages" in template or "RENDERER" in modelfile
        is_chat = is_named_for_chat(self._name) or (has_chat_template and not is_named_as_base(self._name))
        return ModelProfile(is_chat=is_chat)

    def _replies_with_reasoning(self) -> bool:
        body = {**self._fields, **prompt_field(_PROBE, True), "max_tokens": _TOKENS_TO_SHOW_REASONING, "temperature": 0}
        reply = self._client.complete(body)[0]
        return reply.has_reasoning or "<think" in reply.text

    def _negotiate_fields(self, entries: list[Row], is_chat: bool) -> tuple[Row, Reply]:
        """Return the fields for every request to carry, as many as this server accepts, and its reply to them."""
        for dialect in _DIALECTS:
            fields = {"model": self._name, **dialect}
            if is_chat and dialect:
                fields["logprobs"] = True  # the chat endpoint takes a flag here, not a number
            try:
                reply = self._client.complete({**fields, **prompt_field(_PROBE, is_chat), "max_tokens": 1})[0]
            except StatusError as refusal:
                if dialect and refusal.status in (400, 422):
                    continue
                message = str(refusal)
                if entries:
                    message += f" It serves: {_format_names(entries)}."
                raise CodexlabError(message) from None
            break
        if "top_k" not in fields:
            warn("the server refuses top_k, so a default of its own may narrow the nucleus. Check its settings.")
        return fields, reply

    def _stop_at_separators(self, codec: Codec) -> None:
        """Add the separators as stop tokens. vLLM and SGLang would leave one out of the text, and continue."""
        separators = sorted(codec.ending_tokens(is_chat=False) - {codec.eos})
        if not separators:
            return
        fields = self._fields | {"stop_token_ids": separators}
        try:
            self._client.complete({**fields, "prompt": _PROBE, "max_tokens": 1}, retries=1)
        except StatusError:
            warn("the server refuses stop_token_ids, so a sample may go on after a special token that it hides.")
        else:
            self._fields = fields

    def _scales_logprobs(self, kind: str | None, is_chat: bool) -> bool:
        """Return whether the likeliest token's log-probability moves with the temperature, as by default in SGLang."""
        body = {**self._fields, **prompt_field(_PROBE, is_chat), "max_tokens": 1, "top_p": 1e-6}
        with contextlib.suppress(StatusError):
            cold = self._client.complete({**body, "temperature": 0.5}, retries=1)[0]
            hot = self._client.complete({**body, "temperature": 2.0}, retries=1)[0]
            if cold.first_logprob is not None and hot.first_logprob is not None and cold.text == hot.text:
                return abs(cold.first_logprob - hot.first_logprob) > 0.2  # beyond rounding in half precision
        return kind == "sglang"

    def _find_matching_codec(self, tokenizer: str | None, kind: str | None) -> Codec | None:
        """Return the tokenizer if the server has the same one and allows token healing. Else prompts go as text."""
        if kind == "ollama":
            require(not tokenizer, "Cannot use --tokenizer: Ollama takes no token ids. Leave it out.")
            return None
        try:
            codec = Codec(load_tokenizer(tokenizer or self._name))
        except CodexlabError:
            if tokenizer:
                raise
            cause = f"no tokenizer was found for '{self._name}' (see --tokenizer)"
        else:
            if self._can_force_tokens(codec):
                return codec
            cause = f"the server takes no token ids or logit_bias, or '{tokenizer or self._name}' is not its tokenizer"
            require(not tokenizer, f"Cannot use --tokenizer: {cause}. Correct it, or leave it out.")
        warn(f"{cause}, so prompts go as text. Their last tokens may then be unusual ones, which moves scores.")
        return None

    def _can_force_tokens(self, codec: Codec) -> bool:
        """Return whether a logit bias on an id makes the server write the text that our tokenizer has for that id."""
        plain_tokens = []
        for token, text in enumerate(codec.token_bytes):
            # A server may hide a marker such as <tool_call>, or stop at it.
            if text and text.isascii() and token not in codec.markers:
                plain_tokens.append(token)
        body = {**self._fields, "prompt": [*codec.bos, *codec.encode(_PROBE)], "max_tokens": 1, "temperature": 0}
        # The last token tells an extended tokenizer from the original.
        for token in (plain_tokens[len(plain_tokens) // 2], plain_tokens[-1]):
            try:
                reply = self._client.complete({**body, "logit_bias": {str(token): 100}}, retries=1)[0]
            except StatusError:
                return False
            if reply.text.encode() != codec.token_bytes[token]:
                return False
        return True


def _find_entry(name: str, entries: list[Row]) -> Row:
    """Return the model's entry in /models. Without this check, some servers answer to any name with what they have."""
    for entry in entries:
        entry_names = {entry.get("id"), *(entry.get("aliases") or ())}
        if name in entry_names or f"{name}:latest" in entry_names:
            return entry
    if len(entries) == 1 and Path(name).is_dir():  # as for llama.cpp, which knows a model by its .gguf file
        say(f"  {name} gives the tokenizer, and the samples are from the server's {entries[0].get('id')!r}")
        return entries[0]
    require(
        not entries,
        f"The server has no model '{name}'. It serves: {_format_names(entries)}. Give its tokenizer as --tokenizer.",
    )
    return {}


def _format_names(entries: list[Row]) -> str:
    return ", ".join(repr(entry.get("id")) for entry in entries[:10])


def _server_kind(entries: list[Row]) -> str | None:
    owners = [entry.get("owned_by") for entry in entries]
    if "library" in owners:  # Ollama's namespace
        return "ollama"
    for kind in _KINDS:
        if kind in owners:
            return kind
    return None
