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


def modelfile(gguf_name: str, codec: Codec, ends: Sequence[int], context_length: int | None) -> str:
    has_chat = bool(codec.tokenizer.chat_template)
    separators = [token for token, text in codec.special_tokens.items() if UNMISTAKABLE_SEPARATOR.fullmatch(text)]
    stops = {codec.eos, *ends, *separators, *([ChatTemplate(codec).end_of_turn] if has_chat else [])}
    template = _chat_template(codec) if has_chat else "{{ .Prompt }}"
    if sentinels := find_sentinels(codec):
        prefix, suffix, middle = (_text(codec.spell([token])) for token in sentinels.around([], []))
        gap = prefix + "{{ .Prompt }}" + suffix + "{{ .Suffix }}" + middle
        template = "{{ if .Suffix }}" + gap + "{{ else }}" + template + "{{ end }}"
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
    spellings = (codec.special_tokens.get(token, "") for token in sorted(stops))
    lines += [f'PARAMETER stop "{text}"' for text in spellings if re.fullmatch(r'[^\s"]+', text)]
    return "\n".join(lines) + "\n"


def _chat_template(codec: Codec) -> str:
    """It covers a system message and turns of text, but no tools."""
    before_request, before_reply, after_reply, generation_prompt = _between(codec, "user", "assistant", "user")
    try:
        before_system, after_system, _ = _between(codec, "system", "user")
    except (CodexlabError, ValueError):  # the template refuses a system message, or leaves it out
        before_system, after_system = before_request, "\n\n"
    # What follows a message depends on its role, and on whether it is the last.
    return (
        "{{ if .System }}"
        + (_text(before_system) + "{{ .System }}" + _text(after_system))
        + ("{{ else }}" + _text(before_request) + "{{ end }}")
        + "{{ range $i, $message := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        + '{{ if eq $message.Role "user" }}{{ $message.Content }}'
        + ("{{ if $last }}" + _text(generation_prompt) + "{{ else }}" + _text(before_reply) + "{{ end }}")
        + '{{ else if eq $message.Role "assistant" }}{{ $message.Content }}'
        + ("{{ if not $last }}" + _text(after_reply) + "{{ end }}")
        + "{{ end }}{{ end }}"
    )


def _between(codec: Codec, *roles: str) -> list[str]:
    """The prompt's text before, between and after messages of these roles."""
    messages = [{"role": role, "content": MARK} for role in roles]
    prompt = Renderer(codec).prompt(messages, Conversation(messages))
    return prompt.removeprefix(codec.spell(codec.bos)).split(MARK)  # Ollama adds the first token itself


def _text(text: str) -> str:
    """As a quoted string of the template's language, so that nothing in it can end the template or be run."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1].replace('\\"', "\\x22")
    return '{{ "' + escaped + '" }}' if text else ""
