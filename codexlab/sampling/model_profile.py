"""How a model was trained to be prompted, as far as its files and its name tell."""

import dataclasses
import re
from pathlib import PurePath

from codexlab.io.errors import CodexlabError
from codexlab.io.jsonl import Row
from codexlab.models.provenance import configured_end_tokens, lineage_of
from codexlab.sampling.config import SamplingConfig
from codexlab.tokenizer.chat import ChatTemplate, set_template_defaults
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer

_CHAT_NAME = re.compile(r"instruct|chat|(?<![a-z])it(?![a-z])", re.IGNORECASE)
_BASE_NAME = re.compile(r"(?<![a-z])(base|pt|text)(?![a-z])", re.IGNORECASE)
_END_OF_TEXT_TOKEN = re.compile(r"</s>|<eos>|end.?of.?(text|sentence)", re.IGNORECASE)
_REASONING_TEMPLATE = re.compile(r"</think>|<\|channel|\[THINK\]|reasoning_content|enable_thinking")


@dataclasses.dataclass(frozen=True)
class ModelProfile:
    is_chat: bool = False
    is_reasoning_model: bool = False  # in a chat, it reasons before it answers
    starts_in_reasoning: bool = False  # its chat template ends the prompt with <think>
    test_sets: tuple[str, ...] = ()  # the test sets that it was trained on, or selected by

    def uses_chat(self, config: SamplingConfig) -> bool:
        """Return whether to prompt through the chat template: as the config says, or else as the model was trained."""
        if config.chat is not None:
            return config.chat
        return self.is_chat or bool(config.chat_template_kwargs)

    def protocol(self) -> Row:
        return {"trained_on_test_sets": list(self.test_sets)} if self.test_sets else {}


def read_profile(model: str, config: SamplingConfig) -> ModelProfile:
    """Read the profile of a model's folder, or of a name on the Hub."""
    lineage = lineage_of(model)
    test_sets = tuple(lineage.get("test_sets", ()))
    tokenizer = load_tokenizer(model)
    if not tokenizer.chat_template or config.chat is False:
        return ModelProfile(test_sets=test_sets)

    codec = Codec(tokenizer)
    set_template_defaults(codec, config.chat_template_kwargs)
    template = ChatTemplate(codec)
    try:
        end_of_turn = template.end_of_turn
    except CodexlabError:  # a base model may ship a template that does not even work
        return ModelProfile(is_chat=is_named_for_chat(model), test_sets=test_sets)
    is_chat = lineage["chat"] if lineage else _is_instruction_tuned(model, codec, end_of_turn)

    return ModelProfile(
        is_chat=is_chat,
        is_reasoning_model=can_reason(codec),
        starts_in_reasoning=opens_reasoning(codec),
        test_sets=test_sets,
    )


def opens_reasoning(codec: Codec) -> bool:
    """Return whether the chat template ends a prompt with <think>, so that a reply starts in its reasoning."""
    return _example_prompt(codec).endswith("<think>")


def can_reason(codec: Codec) -> bool:
    """Return whether the chat template has a place for reasoning, and its prompt does not skip that."""
    supports_reasoning = bool(_REASONING_TEMPLATE.search(str(codec.tokenizer.chat_template)))
    return supports_reasoning and not _example_prompt(codec).endswith("</think>")


def _example_prompt(codec: Codec) -> str:
    return codec.spell(ChatTemplate(codec).prompt("Hello")).rstrip()


def writes_function_bodies(model: str) -> bool:
    """Return whether it has learnt, as Codex-S has, to stop at a function's end, even after a bare docstring."""
    try:
        lineage = lineage_of(model)
    except CodexlabError:  # it is a name on a server, or loading it will say what is wrong
        return False
    return lineage.get("objective") in ("codex-s", "rl") and not lineage["chat"]


def is_named_for_chat(model: str) -> bool:
    return bool(_CHAT_NAME.search(PurePath(model).name))


def is_named_as_base(model: str) -> bool:
    return bool(_BASE_NAME.search(PurePath(model).name))


def _is_instruction_tuned(model: str, codec: Codec, end_of_turn: int) -> bool:
    # Many base models ship their family's template, but only the tuned ones are set to stop at the end of a turn.
    stop_tokens = configured_end_tokens(model) or {codec.eos}
    if end_of_turn not in stop_tokens:
        return False
    # If a turn ends with the plain end-of-text token, a base model stops there too, and only the name can tell.
    if _END_OF_TEXT_TOKEN.search(codec.spell([end_of_turn])):
        return not is_named_as_base(model)
    return True
