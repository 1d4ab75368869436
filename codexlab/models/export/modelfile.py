"""Ollama's Modelfile. Ollama has a template language of its own, so the text around each message is carried over."""

import json
import re
from collections.abc import Sequence

from codexlab.io.errors import CodexlabError
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.codec import UNMISTAKABLE_SEPARATOR, Codec
from codexlab.tokenizer.infilling import find_sentinels
from codexlab.tokenizer.messages import Conversation
from codexlab.tokenizer.rendering import MARK, Renderer

_LONGEST_CONTEXT = 8192  # Ollama sets memory aside for all of it
_QUOTABLE = re.compile(r'[^\s"]+')


def modelfile(gguf_name: str, codec: Codec, end_ids: Sequence[int], context_length: int | None) -> str:
    stops = _stop_strings(codec, end_ids)
    template = _template(codec)
    lines = [
        f"FROM ./{gguf_name}",
        f'TEMPLATE """{template}"""',
        f"PARAMETER num_ctx {min(context_length or _LONGEST_CONTEXT, _LONGEST_CONTEXT)}",
        "# These sample as `codexlab generate` does. Ollama's own defaults penalise repeats, which code is full of.",
        "PARAMETER temperature 0.2",
        "PARAMETER top_p 0.95",
        "PARAMETER top_k 0",
        "PARAMETER repeat_penalty 1",
    ]
    lines += [f'PARAMETER stop "{stop}"' for stop in stops]
    return "\n".join(lines) + "\n"


def _stop_strings(codec: Codec, end_ids: Sequence[int]) -> list[str]:
    tokens = {codec.eos, *end_ids}
    for token, text in codec.special_tokens.items():
        if UNMISTAKABLE_SEPARATOR.fullmatch(text):
            tokens.add(token)
    if codec.tokenizer.chat_template:
        tokens.add(ChatTemplate(codec).end_of_turn)
    spellings = [codec.special_tokens.get(token, "") for token in sorted(tokens)]
    return [text for text in spellings if _QUOTABLE.fullmatch(text)]


def _template(codec: Codec) -> str:
    template = _chat_template(codec) if codec.tokenizer.chat_template else "{{ .Prompt }}"
    sentinels = find_sentinels(codec)
    if not sentinels:
        return template
    prefix = _literal(codec.spell([sentinels.prefix]))
    suffix = _literal(codec.spell([sentinels.suffix]))
    middle = _literal(codec.spell([sentinels.middle]))
    infilling = prefix + "{{ .Prompt }}" + suffix + "{{ .Suffix }}" + middle
    return _if_else(".Suffix", infilling, template)


def _chat_template(codec: Codec) -> str:
    """Translate the chat template, for a system message and turns of text, but no tools."""
    before_request, before_reply, after_reply, generation_prompt = _text_around(codec, "user", "assistant", "user")
    try:
        before_system, after_system, _ = _text_around(codec, "system", "user")
    except (CodexlabError, ValueError):  # the template refuses a system message, or leaves it out
        before_system = before_request
        after_system = "\n\n"
    system = _literal(before_system) + "{{ .System }}" + _literal(after_system)
    # What follows a message depends on its role, and on whether it is the last.
    after_user = _if_else("$last", _literal(generation_prompt), _literal(before_reply))
    after_assistant = "{{ if not $last }}" + _literal(after_reply) + "{{ end }}"
    parts = [
        _if_else(".System", system, _literal(before_request)),
        "{{ range $i, $message := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
        '{{ if eq $message.Role "user" }}{{ $message.Content }}' + after_user,
        '{{ else if eq $message.Role "assistant" }}{{ $message.Content }}' + after_assistant,
        "{{ end }}{{ end }}",
    ]
    return "".join(parts)


def _text_around(codec: Codec, *roles: str) -> list[str]:
    """Return the prompt's text before, between and after messages of these roles."""
    messages = [{"role": role, "content": MARK} for role in roles]
    prompt = Renderer(codec).prompt(messages, Conversation(messages))
    return prompt.removeprefix(codec.spell(codec.bos)).split(MARK)  # Ollama adds the BOS token itself


def _if_else(condition: str, then: str, otherwise: str) -> str:
    return "{{ if " + condition + " }}" + then + "{{ else }}" + otherwise + "{{ end }}"


def _literal(text: str) -> str:
    """Quote text in the template's language, so that nothing in it can end the template or be run."""
    if not text:
        return ""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1].replace('\\"', "\\x22")
    return '{{ "' + escaped + '" }}'
