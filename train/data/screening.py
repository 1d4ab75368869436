"""Problems and examples on their way to the tokenizer: without keys, test problems and held-out projects."""

import dataclasses
from collections.abc import Iterator, Sequence

from codexlab.io.batching import batches_by_size
from codexlab.io.jsonl import Row
from codexlab.problems.dataset import made_with
from codexlab.problems.problem import HELDOUT, Problem
from codexlab.problems.sets import ProblemSet
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.screen import whole_text, without_keys
from codexlab.tokenizer.messages import Conversation
from codexlab.train.data.examples import ExampleSet, Pair
from codexlab.train.data.sources import Source

Item = Problem | Pair | Conversation
TEST_SET = "test_set"
_CHARACTERS_AT_ONCE = 2**20
_TRAINED_ON = ("prompt", "canonical_solution", "signature", "docstring", "suffix")


@dataclasses.dataclass(frozen=True)
class Screened:
    place: str
    item: Item | str  # or why it is left out
    is_redacted: bool = False
    test_set: str = ""  # the one that it is from, if it is kept all the same


class TrainingScreen:
    def __init__(
        self, sources: Sequence[Source] = (), keeps_test_sets: bool = False, changes_data: bool = True
    ) -> None:
        """Without `changes_data` it only tells what it finds, as for a run that an earlier release began."""
        self._keeps_test_sets = keeps_test_sets or not changes_data
        self._changes_data = changes_data
        self._benchmarks = Benchmarks()
        self._heldout_projects: set[str] = set()
        for source in sources:
            if isinstance(source, ProblemSet) and changes_data:
                held = {problem.project for problem in source.problems if problem.split == HELDOUT}
                trained = {problem.project for problem in source.problems if problem.split != HELDOUT}
                self._heldout_projects |= held - trained

    def items(self, source: ProblemSet | ExampleSet) -> Iterator[Screened]:
        given = (("", problem) for problem in source.problems) if isinstance(source, ProblemSet) else iter(source)
        with_texts = ((place, item, _texts(item)) for place, item in given)
        for batch in batches_by_size(with_texts, lambda entry: len(whole_text(entry[2])) + 1, _CHARACTERS_AT_ONCE):
            texts = [entry[2] for entry in batch]
            matches = self._benchmarks.held_by_texts([whole_text(each) for each in texts])
            redacted = without_keys(texts) if self._changes_data else texts
            for position, (place, item, own_texts) in enumerate(batch):
                test_set = matches[position].benchmark if position in matches else self._marked_test_set(item, source)
                if isinstance(item, str):
                    yield Screened(place, item)
                elif test_set and not self._keeps_test_sets:
                    yield Screened(place, TEST_SET)
                elif isinstance(item, Problem) and item.project in self._heldout_projects:
                    yield Screened(place, "heldout_split")
                else:
                    is_redacted = redacted[position] != own_texts
                    yield Screened(place, dataclasses.replace(item, **redacted[position]), is_redacted, test_set)

    def _marked_test_set(self, item: Item | str, source: ProblemSet | ExampleSet) -> str:
        if not (isinstance(item, Problem) and isinstance(source, ProblemSet)):
            return ""
        if match := self._benchmarks.numbered(item.task_id):
            return match.benchmark
        return source.name if item.task_id in source.test_split else ""


def imported_test_sets(source: Source) -> list[str]:
    """Those that `problems import --test_splits` was told to take."""
    counts = made_with(source.path) if isinstance(source, ProblemSet) else None
    return list((counts or {}).get("test_sets", []))


def _texts(item: Item | str) -> Row:
    if isinstance(item, Problem):
        return {name: getattr(item, name) for name in _TRAINED_ON}
    if isinstance(item, Conversation):
        return {"messages": item.messages, "tools": item.tools}
    return vars(item) if isinstance(item, Pair) else {}
