"""A problem as a row for TRL or verl."""

import dataclasses
import json
import re
from collections.abc import Callable, Sequence

from codexlab.io.jsonl import Row
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import chat_reply, chat_request, last_word_end

Encode = Callable[[str], list[int]]
_FURTHEST_BACK = 64  # characters
_LEADING_BLANK_LINES = re.compile(r"\A(?:[ \t]*\n)+")


@dataclasses.dataclass(frozen=True)
class Rows:
    """Each method returns the columns of the kind of export that it is named for.

    Attributes:
        as_chat: Whether texts become messages.
        encode: The trainer's tokenizer, if it is known.
    """

    as_chat: bool
    encode: Encode | None

    def sft(self, problem: Problem) -> Row:
        prompt, (completion,) = self._split(problem, [problem.canonical_solution])
        return {"prompt": prompt, "completion": completion}

    def chat(self, problem: Problem) -> Row:
        return {"messages": [_user_message(problem), _assistant_message(problem, problem.canonical_solution)]}

    def rl(self, problem: Problem) -> Row:
        """TRL passes `task_id` to the reward, and verl `ground_truth`."""
        prompt, _ = self._split(problem, [f"{problem.body_indent}return"])
        truth = {"style": "rule", "ground_truth": json.dumps(problem.to_row())}
        return {"prompt": prompt, "data_source": "codexlab", "reward_model": truth}

    def preference(self, problem: Problem, passing: str, failing: str) -> Row:
        prompt, (chosen, rejected) = self._split(problem, [passing, failing])
        return {"prompt": prompt, "chosen": chosen, "rejected": rejected}

    def _split(self, problem: Problem, completions: Sequence[str]) -> tuple[object, Sequence[object]]:
        """Return the row's prompt and its completions, as texts or as lists of messages."""
        if self.as_chat:
            replies = [[_assistant_message(problem, completion)] for completion in completions]
            return [_user_message(problem)], replies
        texts = [problem.prompt + _LEADING_BLANK_LINES.sub("", completion) for completion in completions]
        end = self._prompt_end(problem.prompt, texts)
        return texts[0][:end], [text[end:] for text in texts]

    def _prompt_end(self, prompt: str, texts: list[str]) -> int:
        """A trainer tokenizes the prompt alone too, so it must end where a token of each whole text does."""
        if not self.encode:
            return last_word_end(prompt)
        indent = _shared_indent([text[len(prompt) :] for text in texts])
        # Most tokenizers join a word to the space before it. Failing that, go back from the end of the indentation.
        likeliest_end = len(prompt) + max(len(indent) - 1, 0)
        other_ends = range(len(prompt) + len(indent), max(len(prompt) - _FURTHEST_BACK, 0), -1)
        whole_ids = [self.encode(text) for text in texts]
        for end in (likeliest_end, *other_ends):
            prompt_ids = self.encode(texts[0][:end])
            if all(ids[: len(prompt_ids)] == prompt_ids for ids in whole_ids):
                return end
        return last_word_end(prompt)


def _shared_indent(bodies: list[str]) -> str:
    """Return the shortest of the bodies' indentations, if they all start with it."""
    indents = [body.removesuffix(body.lstrip(" \t")) for body in bodies]
    shortest = min(indents, key=len)
    return shortest if all(body.startswith(shortest) for body in bodies) else ""


def _user_message(problem: Problem) -> Row:
    return {"role": "user", "content": chat_request(problem)}


def _assistant_message(problem: Problem, completion: str) -> Row:
    return {"role": "assistant", "content": chat_reply(problem, completion)}
