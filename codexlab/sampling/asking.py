"""What the unset settings of sampling come to, for one model on one set of problems."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from codexlab.io.files import StrPath
from codexlab.io.jsonl import read_jsonl
from codexlab.io.progress import say
from codexlab.outputs.folder import Output
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES
from codexlab.problems.sets import function_form
from codexlab.sampling.config import FUNCTION_TOKENS, SamplingConfig
from codexlab.sampling.model_profile import Habits, writes_function_bodies
from codexlab.tokenizer.codec import UNMISTAKABLE_SEPARATOR

Config = TypeVar("Config", bound=SamplingConfig)
_PROGRAM_TOKENS = 768  # a whole program with tests of a function, or a function from a project
_CONTEST_TOKENS = 2048
_REPLY_TOKENS = 768  # more, for the signature again and the words around the code
_REASONING_TOKENS = 16384
_ENDS_AT_SEPARATORS = 7  # the first revision whose samples all do


def in_trained_form(problems: StrPath, models: Iterable[StrPath], config: SamplingConfig) -> StrPath:
    """MBPP as functions if one of the models is a Codex-S, so that all can be compared. Other problems as they are."""
    as_functions = None if config.chat else function_form(problems)
    if as_functions and any(writes_function_bodies(os.fspath(model)) for model in models):
        say("  a Codex-S writes after a signature, so these problems are put as functions")
        return as_functions
    return problems


def for_problems(config: Config, problems: Sequence[Problem]) -> Config:
    """A gap is never filled through a chat."""
    has_gaps = any(problem.suffix is not None for problem in problems)
    return dataclasses.replace(config, chat=False) if has_gaps and config.chat is None else config


def default_new_tokens(problems: Sequence[Problem], is_chat: bool, reasons: bool = False) -> int:
    if is_chat and reasons:
        return _REASONING_TOKENS
    return max(map(_solution_tokens, problems)) + (_REPLY_TOKENS if is_chat else 0)


def _solution_tokens(problem: Problem) -> int:
    if problem.cases is not None:
        return _CONTEST_TOKENS
    is_short = problem.suffix is not None or (problem.body_indent and not problem.origin)
    return FUNCTION_TOKENS if is_short else _PROGRAM_TOKENS


def settled(config: Config, habits: Habits, problems: Sequence[Problem], output: Output) -> Config:
    """With `chat` and `max_new_tokens` set: as they were given; else as when the work began; else for this model."""
    resolved = output.resolved
    if (is_chat := config.chat) is None:
        is_chat = resolved.setdefault("chat", _is_chat(config, habits, problems))
    if (new_tokens := config.max_new_tokens) is None:
        new_tokens = resolved.setdefault("max_new_tokens", default_new_tokens(problems, is_chat, habits.reasons))
    output.pin(resolved)
    if is_chat and config.chat is None:
        say(
            "  this model was trained on chats, so it is asked through its template; --chat false gives it bare prompts"
        )
    return dataclasses.replace(config, chat=is_chat, max_new_tokens=new_tokens)


def redraw_if_outdated(config: SamplingConfig, habits: Habits, problems: Sequence[Problem], output: Output) -> None:
    """Finished samples may be from a release whose defaults did not follow the model and the problems."""
    if not output.reused:
        return
    began = output.resolved
    is_chat = _is_chat(config, habits, problems)
    new_tokens = default_new_tokens(problems, is_chat, habits.reasons)
    was_cut_off = output.reused.counts["finish_reasons"].get("length")
    if config.chat is None and is_chat and began.get("chat") is False:
        output.supersede("gave an instruction-tuned model bare prompts")
    elif output.revision < _ENDS_AT_SEPARATORS and _runs_past_a_separator(output.path / SAMPLES):
        output.supersede("let samples go on after a separator of files")
    elif config.max_new_tokens is None and was_cut_off and began.get("max_new_tokens", new_tokens) < new_tokens:
        output.supersede(f"cut samples off at {began['max_new_tokens']} tokens")


def _runs_past_a_separator(samples: Path) -> bool:
    return any(UNMISTAKABLE_SEPARATOR.search(row["completion"]) for _, row in read_jsonl(samples))


def _is_chat(config: SamplingConfig, habits: Habits, problems: Sequence[Problem]) -> bool:
    given = for_problems(config, problems).chat
    return habits.is_chat or bool(config.chat_template_kwargs) if given is None else given
