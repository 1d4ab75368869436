"""Each source as examples of (context, target), in a training split and a held-out one."""

import array
import collections
import dataclasses
import functools
import math
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from codexlab.io.errors import CodexlabError, require
from codexlab.io.progress import Progress, warn
from codexlab.outputs.fingerprints import unit_hash
from codexlab.outputs.token_shards import PackedTokens, TokenStream
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.prompts import Example, chat_reply, chat_request, encode_example, encode_gap, encode_pair
from codexlab.problems.sets import ProblemSet
from codexlab.tokenizer.chat import ChatTemplate, Conversation
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels
from codexlab.train.config import TrainConfig
from codexlab.train.examples import ExampleSet, Pair
from codexlab.train.objectives import OBJECTIVES, code_window
from codexlab.train.sources import Source

Encoded = tuple[str, Example] | str  # a prompt with its example, or why there is none


@dataclasses.dataclass(frozen=True)
class Split:
    size: int
    target_tokens: int
    example: Callable[[int], Example]
    mean_length: float = 0  # of the tokens that an example reads

    def spread(self, most: int) -> list[int]:
        """Up to so many indices, evenly spaced."""
        return list(np.linspace(0, self.size, min(self.size, most), endpoint=False, dtype=int).tolist())


@dataclasses.dataclass(frozen=True)
class Data:
    train: Split
    heldout: Split
    dropped: dict[str, int]


def data_of(name: str, source: Source, codec: Codec, config: TrainConfig, context_length: int) -> Data:
    if isinstance(source, PackedTokens):
        return corpus_data(source, context_length)
    encoder = _Encoder(codec, config)
    if isinstance(source, ProblemSet):
        return _supervised_data(name, "problem", map(encoder.problem, source.problems), config, context_length)
    return _supervised_data(name, "example", encoder.examples(source), config, context_length)


def corpus_data(packed: PackedTokens, context_length: int) -> Data:
    def windows(stream: TokenStream) -> Split:
        targets = max(len(stream) - 1, 0)
        window = functools.partial(code_window, stream, length=context_length)
        return Split(math.ceil(targets / context_length), targets, window, context_length)

    return Data(windows(packed.split("train")), windows(packed.split("heldout")), {})


def _supervised_data(
    name: str, noun: str, encoded: Iterable[Encoded], config: TrainConfig, context_length: int
) -> Data:
    dropped: collections.Counter[str] = collections.Counter()
    kept = _ExampleFile()
    hashes = array.array("d")
    with Progress("tokenizing", None, "examples") as progress:
        for each in encoded:
            progress.advance()
            if isinstance(each, str):
                dropped[each] += 1
            elif each[1].tokens_read > context_length:
                dropped["too_long"] += 1
            else:
                hashes.append(unit_hash("validation", each[0]))
                kept.add(each[1])
    require(hashes, f"No {noun} in {name} can train {config.objective}. Dropped: {dict(dropped)}.")
    if dropped:
        warn(f"{dropped.total()} of the {dropped.total() + len(hashes)} in {name} are left out: {dict(dropped)}")
    # By prompt, so that two solutions of one problem never fall on both sides.
    prompts = np.unique(hashes)
    held = min(math.ceil(config.validation.fraction * len(prompts)), len(prompts) - 1)
    heldout, train = np.split(np.argsort(hashes, kind="stable"), [np.count_nonzero(hashes < prompts[held])])
    return Data(kept.split(train), kept.split(heldout), dict(dropped))


class _Encoder:
    def __init__(self, codec: Codec, config: TrainConfig) -> None:
        self._codec = codec
        self._config = config

    def problem(self, problem: Problem) -> Encoded:
        prompt_and_target = OBJECTIVES[self._config.objective].prompt_and_target
        assert prompt_and_target
        if problem.split == HELDOUT:
            return "heldout_split"
        if not problem.canonical_solution.strip():
            return "no_solution"
        if not (texts := prompt_and_target(problem)):
            return "no_docstring"
        if problem.suffix is not None:
            middle = (*self._codec.encode_inside(problem.canonical_solution), require_sentinels(self._codec).end)
            return problem.prompt, Example(encode_gap(self._codec, problem.prompt, problem.suffix).ids, middle)
        if self._config.chat:
            return self._pair(Pair(chat_request(problem), chat_reply(problem, problem.canonical_solution)))
        return problem.prompt, encode_example(self._codec, *texts)

    def examples(self, examples: ExampleSet) -> Iterator[Encoded]:
        for place, example in examples:
            try:
                if example is None:
                    yield "heldout_split"
                else:
                    yield self._pair(example) if isinstance(example, Pair) else self._conversation(example)
            except CodexlabError as error:
                raise CodexlabError(f"{place}: {error}") from None

    def _pair(self, pair: Pair) -> Encoded:
        if self._config.chat:
            turns = {"user": pair.prompt, "assistant": pair.completion}
            return self._conversation(Conversation([{"role": role, "content": text} for role, text in turns.items()]))
        if not pair.completion.strip():
            return "no_completion"
        return pair.prompt or pair.completion, encode_pair(self._codec, pair.prompt, pair.completion)

    def _conversation(self, conversation: Conversation) -> Encoded:
        replies = [each for each in conversation.messages[conversation.first_learnt :] if each["role"] == "assistant"]
        if not any(each["content"].strip() or each.get("tool_calls") for each in replies):
            return "no_reply"
        ids, is_target = self._template.encode(conversation)
        if not any(is_target[1:]):
            return "no_reply"
        example = Example.where(ids, is_target)
        return str(example.context), example

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._codec)


class _ExampleFile:
    """Tokenized examples wait on disk: a large dataset's would not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._ends = array.array("q", [0])
        self._target_tokens = array.array("i")
        self._lengths = array.array("i")

    def add(self, example: Example) -> None:
        self._ends.append(self._ends[-1] + self._file.write(pickle.dumps(example)))
        self._target_tokens.append(example.target_tokens)
        self._lengths.append(example.tokens_read)

    def split(self, numbers: NDArray[np.intp]) -> Split:
        self._file.flush()

        def example(index: int) -> Example:
            start, end = self._ends[numbers[index] : numbers[index] + 2]
            found: Example = pickle.loads(os.pread(self._file.fileno(), end - start, start))
            return found

        targets, length = (int(np.take(each, numbers).sum()) for each in (self._target_tokens, self._lengths))
        return Split(len(numbers), targets, example, length / max(len(numbers), 1))
