"""`generate`: one completion, shown as it is written."""

import dataclasses
import difflib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import brief, require
from codexlab.io.files import StrPath
from codexlab.io.progress import say
from codexlab.io.text import read_limited
from codexlab.models.settings import Precision
from codexlab.sampling.config import FUNCTION_TOKENS, SamplingConfig
from codexlab.sampling.request import Request

_LONGEST_PROMPT = 10**7  # characters
_PATH = re.compile(r"(~|\.{0,2})/[\w./-]+|[\w./-]+\.(py[iw]?|ipynb|txt|md|jsonl?|prompt)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateConfig:
    """How the completion is drawn.

    Attributes:
        temperature: 0 is greedy.
        top_p: The nucleus: the most likely tokens that together hold this much probability.
        max_new_tokens: The most tokens to write.
        stops: End before the first of these texts. By default, only at the end of the text.
        chat: Put the prompt to the model as a user's message, through its chat template.
        chat_template_kwargs: Arguments for that template, such as '{enable_thinking: false}'. By default those that
            the model was trained with.
        seed: Fixes the random draws.
        precision: auto is bf16 on a GPU that has it, else fp32.
    """

    temperature: float = 0.2
    top_p: float = 0.95
    max_new_tokens: int = FUNCTION_TOKENS
    stops: tuple[str, ...] = ()
    chat: bool = False
    chat_template_kwargs: dict[str, Any] | None = None
    seed: int = 0
    precision: Precision = "auto"


def generate(
    model: StrPath,
    prompt: StrPath | None = None,
    config: GenerateConfig | None = None,
    *,
    suffix: StrPath | None = None,
) -> Iterator[str]:
    """Complete a prompt, a file or a gap, and give the text piece by piece as the model writes it.

    Args:
        model: A model's or an adapter's folder, a training run's folder, or a name on the Hub.
        prompt: A text, or a file's path. By default, or as -, standard input.
        config: How the completion is drawn.
        suffix: The text after the gap, or its file. The model must have been trained to fill in the middle.
    """
    sampling = SamplingConfig(n=1, **vars(config or GenerateConfig()))
    require(suffix is None or not sampling.chat, "A gap is filled without --chat. Leave out one of the two.")
    text = _read_prompt(prompt)
    suffix_text = None if suffix is None else _read_text_or_file(suffix)
    request = Request("generate", text, sampling.stops or (), range(1), suffix_text, is_chat=bool(sampling.chat))
    from codexlab.sampling.sampler import Sampler

    sampler = Sampler.load(model, sampling)
    if sampler.codec.tokenizer.chat_template and not sampling.chat and suffix is None:
        say("  this model has a chat template, which only --chat uses")
    return sampler.stream(request)


def _read_prompt(prompt: StrPath | None) -> str:
    require(prompt is not None or not sys.stdin.isatty(), "Give a prompt: a text, a file, or standard input.")
    if prompt is None or prompt == "-":
        return sys.stdin.read(_LONGEST_PROMPT).removeprefix("\ufeff")
    return _read_text_or_file(prompt)


def _read_text_or_file(argument: StrPath) -> str:
    if isinstance(argument, os.PathLike) or os.path.isfile(argument):
        return read_limited(Path(argument), _LONGEST_PROMPT)
    require(
        not _looks_like_a_path(argument),
        f"There is no file at {brief(argument)}. To complete that very text, give it on standard input.",
    )
    return argument


def _looks_like_a_path(text: str) -> bool:
    """Return whether the text is more likely a mistyped path than a prompt."""
    if _PATH.fullmatch(text):
        return True
    folder, name = os.path.split(text)
    if "\n" in text or "." not in name:
        return False
    if folder:
        return os.path.isdir(folder)
    return bool(difflib.get_close_matches(name, os.listdir(), cutoff=0.85))
