"""Turns an RL policy's raw rollout, which nothing has cut or cleaned, into the program that is graded."""

import re
from collections.abc import Mapping
from typing import Any

from codexlab.io.errors import brief, require
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import last_word_end
from codexlab.verifier.replies.chat import program_from_reply


def program_from_rollout(problem: Problem, prompt: Any, completion: Any, is_reply: bool = False) -> str:
    """Return the program in a rollout.

    Args:
        problem: The problem that was posed.
        prompt: What the policy was given: a text, a list of messages, or None.
        completion: What the policy wrote: a text or a list of messages.
        is_reply: Read a text as a chat reply, whatever it looks like.
    """
    if not isinstance(completion, str):
        return program_from_reply(_last_reply(completion), problem)
    if isinstance(prompt, str) and prompt.rstrip().endswith("<think>"):  # the template has opened the reasoning
        return program_from_reply(f"<think>{completion}", problem)
    if is_reply:
        return program_from_reply(completion, problem)

    if _ends_at_last_word(prompt, problem) or _is_bare_prompt(prompt, problem):
        completion = _after_own_prompt(problem, prompt, completion)
    elif "```" in completion:
        return program_from_reply(completion, problem)
    if completion.lstrip().startswith("```"):
        return program_from_reply(completion, problem)

    # Cut at the first stop, as the sampler would have.
    stop_positions = [completion.index(stop) for stop in (*problem.stops, "\n```") if stop in completion]
    if stop_positions:
        completion = completion[: min(stop_positions)]
    return problem.program(completion)


def has_reached_stop(problem: Problem, prompt: str, completion: str) -> bool:
    """Return whether the rest of an unfinished rollout would be cut off, so that it need not be drawn."""
    if not (_ends_at_last_word(prompt, problem) or _is_bare_prompt(prompt, problem)):
        return False
    completion = _after_own_prompt(problem, prompt, completion)
    is_reply = completion.lstrip().startswith("```")
    return not is_reply and any(stop in completion for stop in problem.stops)


def _after_own_prompt(problem: Problem, prompt: str, completion: str) -> str:
    """Make the completion continue the problem's own prompt, where the policy was given a variant of that prompt."""
    if _ends_at_last_word(prompt, problem):
        prompt = problem.prompt
        completion = _skip_rest_of_prompt(problem, completion)
    return _align_whitespace(problem, prompt, completion)


def _ends_at_last_word(prompt: Any, problem: Problem) -> bool:
    """Return whether the prompt was cut after its last word, as `problems export` cuts one to suit any tokenizer."""
    end = last_word_end(problem.prompt)
    has_text_after_last_word = bool(problem.prompt[end:].strip())
    return has_text_after_last_word and isinstance(prompt, str) and prompt.endswith(problem.prompt[:end])


def _skip_rest_of_prompt(problem: Problem, completion: str) -> str:
    """Drop the start of a completion, in which the policy closes the docstring, or ends the line, in its own words."""
    if problem.body_indent and completion.startswith(problem.body_indent):  # it went straight to the body
        return completion
    rest = problem.prompt[last_word_end(problem.prompt) :].rstrip()
    closing = re.escape(rest[-3:]) if rest.endswith(('"""', "'''")) else "^"
    closing_line = re.search(rf"{closing}[^\n]*\n", completion)
    if not closing_line:
        return completion
    return completion[closing_line.end() :]


def _is_bare_prompt(prompt: Any, problem: Problem) -> bool:
    """Return whether the prompt ends as the problem's does, and not in a chat template."""
    return isinstance(prompt, str) and prompt.rstrip().endswith(problem.prompt.rstrip())


def _align_whitespace(problem: Problem, prompt: str, completion: str) -> str:
    """Return the completion as it would follow the problem's own prompt.

    An exported prompt ends in other whitespace than the problem's, so that it ends between two tokens.
    """
    if problem.body_indent and completion.startswith(problem.body_indent):
        return completion
    problem_whitespace = problem.prompt[len(problem.prompt.rstrip()) :]
    prompt_whitespace = prompt[len(prompt.rstrip()) :]
    return (prompt_whitespace + completion).removeprefix(problem_whitespace)


def _last_reply(messages: Any) -> str:
    """Return the text of the assistant's last message."""
    if isinstance(messages, Mapping):
        messages = [messages]
    is_chat = isinstance(messages, list | tuple) and all(isinstance(message, Mapping) for message in messages)
    require(is_chat, f"A completion must be a text or a list of messages, not {brief(messages)}.")
    content = ""
    for message in messages:
        if message.get("role", "assistant") == "assistant":
            content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content)
