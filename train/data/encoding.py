"""Problems and examples as the sequences of token ids that an objective trains on."""

import dataclasses
import functools
from collections.abc import Iterator

from codexlab.io.errors import CodexlabError
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.prompts import Example, chat_reply, chat_request, encode_example, encode_gap, encode_pair
from codexlab.problems.sets import ProblemSet
from codexlab.tokenizer.chat import CannotShow, ChatTemplate
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels
from codexlab.tokenizer.messages import Conversation
from codexlab.train.data.chats import text_message
from codexlab.train.data.examples import ExampleSet, Pair
from codexlab.train.data.screening import Item, TrainingScreen
from codexlab.train.objectives import OBJECTIVES, ObjectiveName


@dataclasses.dataclass
class EncodedRow:
    prompt: str = ""  # rows with the same one fall in the same split
    sequences: list[Example] = dataclasses.field(default_factory=list)
    dropped: str = ""  # why the row, or a part of a chat, gives no sequence
    left_out: set[str] = dataclasses.field(default_factory=set)  # the kinds of thing that a chat's sequences lack
    is_redacted: bool = False
    test_set: str = ""  # the one that it is from


@dataclasses.dataclass
class RowEncoder:
    codec: Codec
    objective: ObjectiveName
    as_chat: bool  # problems and texts go through the chat template too
    context_length: int
    screen: TrainingScreen = dataclasses.field(default_factory=TrainingScreen)

    def rows(self, source: ProblemSet | ExampleSet) -> Iterator[EncodedRow]:
        for screened in self.screen.items(source):
            try:
                row = self._row(screened.item)
            except CodexlabError as error:
                raise CodexlabError(f"{screened.place}: {error}".removeprefix(": ")) from None
            if row.sequences:
                row.is_redacted = screened.is_redacted
                row.test_set = screened.test_set
            yield row

    def _row(self, item: Item | str) -> EncodedRow:
        if isinstance(item, str):
            return EncodedRow(dropped=item)
        if isinstance(item, Problem):
            return self._problem(item)
        return self._pair(item) if isinstance(item, Pair) else self._conversation(item)

    def _problem(self, problem: Problem) -> EncodedRow:
        prompt_and_target = OBJECTIVES[self.objective].prompt_and_target
        assert prompt_and_target
        if problem.split == HELDOUT:
            return EncodedRow(dropped="heldout_split")
        if not problem.canonical_solution.strip():
            return EncodedRow(dropped="no_solution")
        if not (texts := prompt_and_target(problem)):
            return EncodedRow(dropped="no_docstring")
        if problem.suffix is not None:
            gap = encode_gap(self.codec, problem.prompt, problem.suffix)
            middle = (*self.codec.encode_inside(problem.canonical_solution), require_sentinels(self.codec).end)
            return self._single(problem.prompt, Example(gap.ids, middle))
        if self.as_chat:
            return self._pair(Pair(chat_request(problem), chat_reply(problem, problem.canonical_solution)))
        return self._single(problem.prompt, encode_example(self.codec, *texts))

    def _pair(self, pair: Pair) -> EncodedRow:
        if self.as_chat:
            messages = [text_message("user", pair.prompt), text_message("assistant", pair.completion)]
            return self._conversation(Conversation(messages))
        if not pair.completion.strip():
            return EncodedRow(dropped="no_completion")
        return self._single(pair.prompt or pair.completion, encode_pair(self.codec, pair.prompt, pair.completion))

    def _single(self, prompt: str, example: Example) -> EncodedRow:
        if example.tokens_read > self.context_length:
            return EncodedRow(dropped="too_long")
        return EncodedRow(prompt, [example])

    def _conversation(self, conversation: Conversation) -> EncodedRow:
        if not conversation.learnt_turns():
            return EncodedRow(dropped="no_reply")
        row = EncodedRow()
        try:
            for sequence in self._template.encode(conversation):
                example = Example.from_parts(sequence.parts)
                row.prompt = row.prompt or str(example.context)
                if example.tokens_read <= self.context_length:
                    row.sequences.append(example)
                    row.left_out |= sequence.left_out
                    continue
                row.dropped = "too_long"
                if len(example.context) > self.context_length:  # as every later reply's is
                    break
        except CannotShow as fault:
            return EncodedRow(dropped=f"template_cannot_show_{fault.kind}")
        return row

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self.codec)
