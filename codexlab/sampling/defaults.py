"""Defaults for sampling that depend on the model and on the problems: the prompt's form and the token budget."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from codexlab.io.files import StrPath
from codexlab.io.jsonl import read_jsonl
from codexlab.io.progress import say
from codexlab.outputs.folder import Output
from codexlab.outputs.migrations.fixes import may_run_past_separators
from codexlab.problems.problem import SYNTHESIZED, Problem
from codexlab.problems.sample import SAMPLES
from codexlab.problems.sets import function_form
from codexlab.sampling.config import FUNCTION_TOKENS, SamplingConfig
from codexlab.sampling.model_profile import ModelProfile, writes_function_bodies
from codexlab.tokenizer.codec import UNMISTAKABLE_SEPARATOR

Config = TypeVar("Config", bound=SamplingConfig)
_PROGRAM_TOKENS = 768  # for a whole program that is tested as a function, or a function from a project
_CONTEST_TOKENS = 2048
EXTRA_CHAT_TOKENS = 768  # for the signature again, and the words around the code
REASONING_TOKENS = 16384


def choose_problem_form(problems: StrPath, models: Iterable[StrPath], config: SamplingConfig) -> StrPath:
    """Return the problems to load: MBPP's function form if any model is a Codex-S, so that all can be compared."""
    if config.chat:
        return problems
    as_functions = function_form(problems)
    if as_functions and any(writes_function_bodies(os.fspath(model)) for model in models):
        say("  a Codex-S model continues a signature, so these problems are prompted as functions")
        return as_functions
    return problems


def disable_chat_for_infilling(config: Config, problems: Sequence[Problem]) -> Config:
    """Return the config with an unset `chat` turned off for infilling problems, since a chat cannot fill a gap."""
    has_gaps = any(problem.suffix is not None for problem in problems)
    if has_gaps and config.chat is None:
        return dataclasses.replace(config, chat=False)
    return config


def default_new_tokens(problems: Sequence[Problem], is_chat: bool, is_reasoning_model: bool = False) -> int:
    if is_chat and is_reasoning_model:
        return REASONING_TOKENS
    tokens = max(map(_solution_tokens, problems))
    if is_chat:
        tokens += EXTRA_CHAT_TOKENS
    return tokens


def _solution_tokens(problem: Problem) -> int:
    if problem.cases is not None:
        return _CONTEST_TOKENS
    is_gap = problem.suffix is not None
    is_short_function = problem.body_indent and problem.origin in ("", SYNTHESIZED)
    return FUNCTION_TOKENS if is_gap or is_short_function else _PROGRAM_TOKENS


def resolve_defaults(config: Config, profile: ModelProfile, problems: Sequence[Problem], output: Output) -> Config:
    """Return the config with `chat` and `max_new_tokens` set.

    Each is the user's value; or else the value that the output folder was started with; or else the model's default.
    """
    resolved = output.resolved
    is_chat = config.chat
    if is_chat is None:
        is_chat = resolved.setdefault("chat", profile.uses_chat(disable_chat_for_infilling(config, problems)))
    new_tokens = config.max_new_tokens
    if new_tokens is None:
        default = default_new_tokens(problems, is_chat, profile.is_reasoning_model)
        new_tokens = resolved.setdefault("max_new_tokens", default)
    output.pin(resolved)
    if is_chat and config.chat is None:
        say(
            "  this model was trained on chats, so it is asked through its template; --chat false gives it bare prompts"
        )
    return dataclasses.replace(config, chat=is_chat, max_new_tokens=new_tokens)


def redraw_if_outdated(
    config: SamplingConfig, profile: ModelProfile, problems: Sequence[Problem], output: Output
) -> None:
    """Discard finished samples from a release whose defaults did not suit this model and these problems."""
    if not output.reused:
        return
    stored = output.resolved
    is_chat = profile.uses_chat(disable_chat_for_infilling(config, problems))
    new_tokens = default_new_tokens(problems, is_chat, profile.is_reasoning_model)
    was_cut_off = output.reused.counts["finish_reasons"].get("length")

    if config.chat is None and is_chat and stored.get("chat") is False:
        output.supersede("gave an instruction-tuned model bare prompts")
    elif may_run_past_separators(output.revision) and _runs_past_a_separator(output.path / SAMPLES):
        output.supersede("let samples go on after a separator of files")
    elif config.max_new_tokens is None and was_cut_off and stored.get("max_new_tokens", new_tokens) < new_tokens:
        output.supersede(f"cut samples off at {stored['max_new_tokens']} tokens")


def _runs_past_a_separator(samples: Path) -> bool:
    return any(UNMISTAKABLE_SEPARATOR.search(row["completion"]) for _, row in read_jsonl(samples))
