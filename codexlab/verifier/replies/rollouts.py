"""From what a trainer's policy wrote, which nothing has cut or cleaned, to a program."""

import re
from collections.abc import Mapping
from typing import Any

from codexlab.io.errors import brief, require
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import last_word_end
from codexlab.verifier.replies.chat import program_from_reply


def program_from_rollout(problem: Problem, prompt: Any, completion: Any, is_reply: bool = False) -> str:
    if not isinstance(completion, str):
        return program_from_reply(_last_reply(completion), problem)
    if isinstance(prompt, str) and prompt.rstrip().endswith("<think>"):  # the template has opened the reasoning
        return program_from_reply(f"<think>{completion}", problem)
    if not is_reply and _ends_at_last_word(prompt, problem):
        prompt, completion = problem.prompt, _after_prompts_rest(problem, completion)
    if is_reply or (not _continues(prompt, problem) and "```" in completion):
        return program_from_reply(completion, problem)
    text = _after_prompt(problem, prompt, completion) if _continues(prompt, problem) else completion
    if text.lstrip().startswith("```"):
        return program_from_reply(text, problem)
    ends = [text.index(stop) for stop in (*problem.stops, "\n```") if stop in text]
    return problem.program(text[: min(ends, default=None)])


def _ends_at_last_word(prompt: Any, problem: Problem) -> bool:
    """As `problems export` ends a prompt for any tokenizer."""
    end = last_word_end(problem.prompt)
    is_cut = bool(problem.prompt[end:].strip())
    return is_cut and isinstance(prompt, str) and prompt.endswith(problem.prompt[:end])


def _after_prompts_rest(problem: Problem, completion: str) -> str:
    """The policy first closes the docstring, or ends the line, in its own words."""
    rest = problem.prompt[last_word_end(problem.prompt) :]
    closing = re.escape(rest.rstrip()[-3:]) if rest.rstrip().endswith(('"""', "'''")) else "^"
    is_only_body = bool(problem.body_indent) and completion.startswith(problem.body_indent)
    closed = None if is_only_body else re.search(rf"{closing}[^\n]*\n", completion)
    return completion[closed.end() :] if closed else completion


def _continues(prompt: Any, problem: Problem) -> bool:
    """Whether the prompt ends as the problem's does, and not in a chat template."""
    return isinstance(prompt, str) and prompt.rstrip().endswith(problem.prompt.rstrip())


def _after_prompt(problem: Problem, prompt: str, completion: str) -> str:
    """An exported prompt ends in other whitespace than the problem's, so that it ends between two tokens."""
    own_ending = problem.prompt[len(problem.prompt.rstrip()) :]
    ending = prompt[len(prompt.rstrip()) :]
    indent = problem.body_indent
    if indent and completion.startswith(indent):
        return completion
    return (ending + completion).removeprefix(own_ending)


def _last_reply(messages: Any) -> str:
    messages = [messages] if isinstance(messages, Mapping) else messages
    is_chat = isinstance(messages, list | tuple) and all(isinstance(each, Mapping) for each in messages)
    require(is_chat, f"A completion must be a text or a list of messages, not {brief(messages)}.")
    replies = [each.get("content") or "" for each in messages if each.get("role", "assistant") == "assistant"]
    content = replies[-1] if replies else ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
