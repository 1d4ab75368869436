"""Turns problems and examples into the sequences of token ids that an objective trains on."""

import dataclasses
import functools
from collections.abc import Iterator

from codexlab.io.errors import CodexlabError
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.prompts import Example, chat_reply, chat_request, encode_example, encode_gap, encode_pair
from codexlab.problems.sets import ProblemSet
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.stage import request_for
from codexlab.tokenizer.chat import CannotShow, ChatTemplate
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels
from codexlab.tokenizer.messages import Conversation
from codexlab.train.data.chats import text_message
from codexlab.train.data.examples import ExampleSet, Pair
from codexlab.train.data.screening import Item, TrainingScreen
from codexlab.train.objectives import OBJECTIVES, ObjectiveName

ONE_PROCESS = "one_process"  # the reason for dropping a problem whose tests must share a process with the sample


@dataclasses.dataclass
class EncodedRow:
    """What one row of a source gives. A conversation can give several sequences, and any other row at most one."""

    prompt: str = ""  # rows with the same prompt fall in the same split
    sequences: list[Example] = dataclasses.field(default_factory=list)
    dropped: str = ""  # why the row, or a part of a chat, gives no sequence
    left_out: set[str] = dataclasses.field(default_factory=set)  # what a chat's sequences lack, such as "reasoning"
    is_redacted: bool = False
    is_truncated: bool = False
    test_set: str = ""  # the test set that the row comes from, if any
    problem: Problem | None = None  # for RL, which samples it


@dataclasses.dataclass
class RowEncoder:
    codec: Codec
    objective: ObjectiveName
    as_chat: bool  # whether problems and pairs of texts go through the chat template, as conversations always do
    context_length: int
    screen: TrainingScreen = dataclasses.field(default_factory=TrainingScreen)
    allows_one_process: bool = False  # for RL: keep problems whose tests a sample could rig
    truncates: bool = False

    def rows(self, source: ProblemSet | ExampleSet) -> Iterator[EncodedRow]:
        for screened in self.screen.items(source):
            try:
                row = self._encode(screened.item)
            except CodexlabError as error:
                message = f"{screened.place}: {error}" if screened.place else str(error)
                raise CodexlabError(message) from None
            if row.sequences:
                row.is_redacted = screened.is_redacted
                row.test_set = screened.test_set
            yield row

    def _encode(self, item: Item | str) -> EncodedRow:
        if isinstance(item, str):
            return EncodedRow(dropped=item)
        if isinstance(item, Problem):
            return self._encode_problem(item)
        if isinstance(item, Pair):
            return self._encode_pair(item)
        return self._encode_conversation(item)

    def _encode_problem(self, problem: Problem) -> EncodedRow:
        if problem.split == HELDOUT:
            return EncodedRow(dropped="heldout_split")
        if self.objective == "rl":
            if problem.project_tests and not self.allows_one_process:
                return EncodedRow(dropped=ONE_PROCESS)
            return self._encode_for_sampling(problem)
        if not problem.canonical_solution.strip():
            return EncodedRow(dropped="no_solution")
        prompt_and_target = OBJECTIVES[self.objective].prompt_and_target
        assert prompt_and_target, "this objective reads only corpora"
        texts = prompt_and_target(problem)
        if texts is None:
            return EncodedRow(dropped="no_docstring")

        if problem.suffix is not None:  # the solution fills a gap between the prompt and the suffix
            gap = encode_gap(self.codec, problem.prompt, problem.suffix)
            middle = (*self.codec.encode_inside(problem.canonical_solution), require_sentinels(self.codec).end)
            return self._keep_if_it_fits(problem.prompt, Example(gap.ids, middle))
        if self.as_chat:
            return self._encode_pair(Pair(chat_request(problem), chat_reply(problem, problem.canonical_solution)))
        return self._keep_if_it_fits(problem.prompt, encode_example(self.codec, *texts))

    def _encode_for_sampling(self, problem: Problem) -> EncodedRow:
        """Return the prompt as the sampler encodes it, with any reference as a target whose length alone is used."""
        is_chat = self.as_chat and problem.suffix is None  # a gap is never filled through the chat template
        prompt = request_for(problem, SamplingConfig(chat=is_chat), range(1)).prompt(self.codec)
        if len(prompt.ids) >= self.context_length:
            return EncodedRow(dropped="too_long")
        solution = problem.canonical_solution
        if is_chat and solution:
            reference = chat_reply(problem, solution)
        else:  # a sample first writes again what token healing took off the prompt
            reference = prompt.healing.decode(errors="ignore") + solution
        target = (*self.codec.encode_inside(reference), self.codec.eos)
        return EncodedRow(problem.prompt, [Example(prompt.ids, target)], problem=problem)

    def _encode_pair(self, pair: Pair) -> EncodedRow:
        if self.as_chat:
            messages = [text_message("user", pair.prompt), text_message("assistant", pair.completion)]
            return self._encode_conversation(Conversation(messages))
        if not pair.completion.strip():
            return EncodedRow(dropped="no_completion")
        example = encode_pair(self.codec, pair.prompt, pair.completion)
        return self._keep_if_it_fits(pair.prompt or pair.completion, example)

    def _keep_if_it_fits(self, prompt: str, example: Example) -> EncodedRow:
        row = EncodedRow(prompt)
        self._add_if_it_fits(row, example)
        return row

    def _add_if_it_fits(self, row: EncodedRow, example: Example) -> bool:
        """Add the example to the row, or as much of it as fits if that is allowed. Return whether any was added."""
        if example.tokens_read <= self.context_length:
            row.sequences.append(example)
        elif self.truncates and len(example.context) <= self.context_length:
            row.sequences.append(example.truncated(self.context_length))
            row.is_truncated = True
        else:
            row.dropped = "too_long"
            return False
        return True

    def _encode_conversation(self, conversation: Conversation) -> EncodedRow:
        if not conversation.learnt_turns():
            return EncodedRow(dropped="no_reply")
        row = EncodedRow()
        try:
            for sequence in self._template.encode(conversation):
                example = Example.from_parts(sequence.parts)
                if not row.prompt:
                    row.prompt = str(example.context)
                if self._add_if_it_fits(row, example):
                    row.left_out |= sequence.left_out
                elif len(example.context) > self.context_length:  # every later reply's prompt is too long as well
                    break
        except CannotShow as error:
            return EncodedRow(dropped=f"template_cannot_show_{error.kind}")
        return row

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self.codec)
