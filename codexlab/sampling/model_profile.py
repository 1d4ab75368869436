"""How a model was trained to be asked, as far as its files and its name tell."""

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

_NAMED_FOR_CHAT = re.compile(r"instruct|chat|(?<![a-z])it(?![a-z])", re.IGNORECASE)
_NAMED_AS_BASE = re.compile(r"(?<![a-z])(base|pt|text)(?![a-z])", re.IGNORECASE)
_ENDS_ANY_TEXT = re.compile(r"</s>|<eos>|end.?of.?(text|sentence)", re.IGNORECASE)
_KNOWS_REASONING = re.compile(r"</think>|<\|channel|\[THINK\]|reasoning_content|enable_thinking")


@dataclasses.dataclass(frozen=True)
class Habits:
    is_chat: bool = False
    reasons: bool = False  # in a chat, before it answers
    starts_in_reasoning: bool = False  # its template has already opened the reasoning
    test_sets: tuple[str, ...] = ()  # that it was trained on, or chosen by

    def protocol(self) -> Row:
        return {"trained_on_test_sets": list(self.test_sets)} if self.test_sets else {}


def habits_of(model: str, config: SamplingConfig) -> Habits:
    """`model` is a folder, or a name on the Hub."""
    lineage = lineage_of(model)
    test_sets = tuple(lineage.get("test_sets", ()))
    tokenizer = load_tokenizer(model)
    if not tokenizer.chat_template or config.chat is False:
        return Habits(test_sets=test_sets)
    codec = Codec(tokenizer)
    set_template_defaults(codec, config.chat_template_kwargs)
    template = ChatTemplate(codec)
    try:
        end_of_turn = template.end_of_turn
    except CodexlabError:  # a base model may ship a template that does not even work
        return Habits(is_named_for_chat(model), test_sets=test_sets)
    is_chat = lineage["chat"] if lineage else _is_instruction_tuned(model, codec, end_of_turn)
    opening = codec.spell(template.prompt("Hello")).rstrip()
    reasons = bool(_KNOWS_REASONING.search(str(tokenizer.chat_template))) and not opening.endswith("</think>")
    return Habits(is_chat, reasons, opening.endswith("<think>"), test_sets)


def writes_function_bodies(model: str) -> bool:
    """A Codex-S has learnt to end its text where a function does, so after a bare docstring it writes nothing."""
    try:
        lineage = lineage_of(model)
    except CodexlabError:  # it is a name on a server, or loading it will say what is wrong
        return False
    return lineage.get("objective") == "codex-s" and not lineage["chat"]


def is_named_for_chat(model: str) -> bool:
    return bool(_NAMED_FOR_CHAT.search(PurePath(model).name))


def is_named_as_base(model: str) -> bool:
    return bool(_NAMED_AS_BASE.search(PurePath(model).name))


def _is_instruction_tuned(model: str, codec: Codec, end_of_turn: int) -> bool:
    """Many base models ship their family's template, but only the tuned ones are set to stop at the end of a turn."""
    if end_of_turn not in (configured_end_tokens(model) or {codec.eos}):
        return False
    has_own_end_of_turn = not _ENDS_ANY_TEXT.search(codec.spell([end_of_turn]))
    return has_own_end_of_turn or not is_named_as_base(model)
