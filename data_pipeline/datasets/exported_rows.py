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


@dataclasses.dataclass(frozen=True)
class Rows:
    """Each method gives one kind's own columns.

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
        return {"messages": [*_asking(problem), *_answering(problem, problem.canonical_solution)]}

    def rl(self, problem: Problem) -> Row:
        """TRL passes `task_id` to the reward, and verl `ground_truth`."""
        prompt, _ = self._split(problem, [f"{problem.body_indent}return"])
        truth = {"style": "rule", "ground_truth": json.dumps(problem.to_row())}
        return {"prompt": prompt, "data_source": "codexlab", "reward_model": truth}

    def preference(self, problem: Problem, passing: str, failing: str) -> Row:
        prompt, (chosen, rejected) = self._split(problem, [passing, failing])
        return {"prompt": prompt, "chosen": chosen, "rejected": rejected}

    def _split(self, problem: Problem, completions: Sequence[str]) -> tuple[object, Sequence[object]]:
        if self.as_chat:
            return _asking(problem), [_answering(problem, each) for each in completions]
        texts = [problem.prompt + re.sub(r"\A(?:[ \t]*\n)+", "", each) for each in completions]
        end = self._boundary(problem.prompt, texts)
        return texts[0][:end], [text[end:] for text in texts]

    def _boundary(self, prompt: str, texts: list[str]) -> int:
        """A trainer tokenizes the prompt alone too, so it must end where a token of the whole text does."""
        if not (encode := self.encode):
            return last_word_end(prompt)
        start = len(prompt)
        indent = min((re.match(r"[ \t]*", text[start:])[0] for text in texts), key=len)  # type: ignore[index]
        shared = indent if all(text.startswith(indent, start) for text in texts) else ""
        # Most tokenizers join a word to the space before it.
        usual = start + max(len(shared) - 1, 0)
        wholes = [encode(text) for text in texts]
        for end in (usual, *range(start + len(shared), max(start - _FURTHEST_BACK, 0), -1)):
            ids = encode(texts[0][:end])
            if all(whole[: len(ids)] == ids for whole in wholes):
                return end
        return last_word_end(prompt)


def _asking(problem: Problem) -> list[Row]:
    return [{"role": "user", "content": chat_request(problem)}]


def _answering(problem: Problem, completion: str) -> list[Row]:
    return [{"role": "assistant", "content": chat_reply(problem, completion)}]
