"""From what a trainer's policy wrote, which nothing has cut or cleaned, to a program."""

from collections.abc import Mapping
from typing import Any

from codexlab.eval.chat import program_from_reply
from codexlab.io.errors import brief, require
from codexlab.problems.problem import Problem


def program_from_rollout(problem: Problem, prompt: Any, completion: Any, is_reply: bool = False) -> str:
    if not isinstance(completion, str):
        return program_from_reply(_last_reply(completion), problem)
    if is_reply or (not _continues(prompt, problem) and "```" in completion):
        return program_from_reply(completion, problem)
    text = _after_prompt(problem, prompt, completion) if _continues(prompt, problem) else completion
    if text.lstrip().startswith("```"):
        return program_from_reply(text, problem)
    ends = [text.index(stop) for stop in (*problem.stops, "\n```") if stop in text]
    return problem.program(text[: min(ends, default=None)])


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
