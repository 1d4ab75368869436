"""Keeps secret keys, benchmarks' test problems and held-out projects out of the rows that are trained on."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
TEST_SET = "test_set"  # the reason for dropping a benchmark's test problem
_CHARACTERS_AT_ONCE = 2**20
_PROBLEM_TEXT_FIELDS = ("prompt", "canonical_solution", "signature", "docstring", "suffix")


@dataclasses.dataclass(frozen=True)
class Screened:
    place: str  # the file and line, for messages
    item: Item | str  # a string is the reason why the row is dropped
    is_redacted: bool = False
    test_set: str = ""  # the test set that the item comes from, if it is kept all the same


class _Entry(NamedTuple):
    place: str
    item: Item | str
    texts: Row  # the item's fields that are trained on


class TrainingScreen:
    """Drops or redacts items.

    Args:
        sources: All of a run's sources. A project that one of them holds out is dropped from the others too.
        keeps_test_sets: Keep test problems, and only name their test set.
        changes_data: If False, drop and redact nothing, and only name the test sets.
    """

    def __init__(
        self, sources: Sequence[Source] = (), keeps_test_sets: bool = False, changes_data: bool = True
    ) -> None:
        self._keeps_test_sets = keeps_test_sets or not changes_data
        self._redacts = changes_data
        self._benchmarks = Benchmarks()
        self._heldout_projects = _heldout_projects(sources) if changes_data else set()

    def items(self, source: ProblemSet | ExampleSet) -> Iterator[Screened]:
        # Searching many texts at once is much faster than one by one.
        for batch in batches_by_size(_entries(source), _characters, _CHARACTERS_AT_ONCE):
            texts = [entry.texts for entry in batch]
            matches = self._benchmarks.matches_in_texts([whole_text(fields) for fields in texts])
            clean_texts = without_keys(texts) if self._redacts else texts
            for position, entry in enumerate(batch):
                if position in matches:
                    test_set = matches[position].benchmark
                else:
                    test_set = self._test_set_by_id(entry.item, source)
                yield self._decide(entry, clean_texts[position], test_set)

    def _decide(self, entry: _Entry, clean_texts: Row, test_set: str) -> Screened:
        place, item, texts = entry
        if isinstance(item, str):  # it was dropped before it got here
            return Screened(place, item)
        if test_set and not self._keeps_test_sets:
            return Screened(place, TEST_SET)
        if isinstance(item, Problem) and item.project in self._heldout_projects:
            return Screened(place, "heldout_split")
        clean_item = dataclasses.replace(item, **clean_texts)
        return Screened(place, clean_item, is_redacted=clean_texts != texts, test_set=test_set)

    def _test_set_by_id(self, item: Item | str, source: ProblemSet | ExampleSet) -> str:
        """Return the test set that a problem's task id puts it in, or an empty string."""
        if not (isinstance(item, Problem) and isinstance(source, ProblemSet)):
            return ""
        if match := self._benchmarks.match_by_mbpp_number(item.task_id):
            return match.benchmark
        if item.task_id in source.test_split:
            return source.name
        return ""


def imported_test_sets(source: Source) -> list[str]:
    """Return the test sets that `problems import --test_splits` let into this source."""
    if not isinstance(source, ProblemSet):
        return []
    counts = made_with(source.path) or {}
    return list(counts.get("test_sets", []))


def _heldout_projects(sources: Sequence[Source]) -> set[str]:
    """Return the projects of which some source holds out every problem."""
    projects: set[str] = set()
    for source in sources:
        if isinstance(source, ProblemSet):
            heldout = {problem.project for problem in source.problems if problem.split == HELDOUT}
            trained = {problem.project for problem in source.problems if problem.split != HELDOUT}
            projects |= heldout - trained
    return projects


def _entries(source: ProblemSet | ExampleSet) -> Iterator[_Entry]:
    if isinstance(source, ProblemSet):
        for problem in source.problems:
            yield _Entry("", problem, _text_fields(problem))
    else:
        for place, item in source:
            yield _Entry(place, item, _text_fields(item))


def _text_fields(item: Item | str) -> Row:
    if isinstance(item, Problem):
        return {name: getattr(item, name) for name in _PROBLEM_TEXT_FIELDS}
    if isinstance(item, Conversation):
        return {"messages": item.messages, "tools": item.tools}
    if isinstance(item, Pair):
        return vars(item)
    return {}


def _characters(entry: _Entry) -> int:
    return len(whole_text(entry.texts)) + 1  # an empty entry counts too, so that every batch ends
