"""The test sets that are kept out of training data."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from codexlab.outputs.fingerprints import digest
from codexlab.problems.forms.mbpp import mbpp_number
from codexlab.problems.problem import Problem
from codexlab.problems.registry import benchmark_named
from codexlab.problems.sets import load_problem_set
from codexlab.screening.index import BenchmarkIndex, Match, hashed_texts, read_texts
from codexlab.settings.checks import require_fraction, require_positive
from codexlab.tokenizer.code_tokens import tokenize

# Made by scripts/hash_test_sets.py. It holds only hashes, and none of the benchmarks' text.
SHIPPED = Path(__file__).with_name("test_sets.npz")
TEST_SETS = ("HumanEval", "MBPP", "MBPP+")
# By a benchmark's title, the shipped test set that stands in for it, so that it need not be downloaded.
_SHIPPED_STAND_INS = {
    "HumanEval+": "HumanEval",
    "MBPP": "MBPP",
    "MBPP, as functions": "MBPP",
    "MBPP, sanitized": "MBPP",
    "MBPP+": "MBPP+",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecontaminationConfig:
    """What is kept out of the training data.

    Attributes:
        benchmarks: Drop any text that contains a problem of these benchmarks or files; HumanEval, MBPP's test split and
            MBPP+ are always added to the list, unless it is [].
        contamination_share: The share of a problem's statement or solution that a text must contain to be dropped.
    """

    benchmarks: tuple[str, ...] = ("humaneval",)
    contamination_share: float = 0.7

    def __post_init__(self) -> None:
        require_positive(self, "contamination_share")
        require_fraction(self, "contamination_share")


class Benchmarks:
    """The problems to screen for: the sets that are `named`, and the shipped test sets in `always`.

    A text contains a problem if it has at least `share` of the problem's statement or solution, or else
    `enough_ngrams` of its word n-grams, if that is set.
    """

    def __init__(
        self,
        named: Sequence[str] = (),
        share: float = 0.7,
        always: Sequence[str] = TEST_SETS,
        enough_ngrams: int | None = None,
    ) -> None:
        wanted_titles = set(always)
        problem_sets = []
        for name in named:
            if stand_in := _shipped_stand_in(name):
                wanted_titles.add(stand_in)
            else:
                problem_sets.append(load_problem_set(name))
        shipped_titles = [title for title in TEST_SETS if title in wanted_titles]

        self.names = list(dict.fromkeys(shipped_titles + [problem_set.name for problem_set in problem_sets]))
        self.paths = [problem_set.path for problem_set in problem_sets]
        self.fingerprint = digest([problem_set.fingerprint() for problem_set in problem_sets])
        self._share = share
        self._enough_ngrams = enough_ngrams
        self._index: BenchmarkIndex | None = None
        self._texts = [text for text in read_texts(SHIPPED) if text.match.benchmark in shipped_titles]
        self._by_mbpp_number: dict[int | None, Match] = {}
        for text in self._texts:
            self._by_mbpp_number.setdefault(mbpp_number(text.match.task_id), text.match)
        for problem_set in problem_sets:
            self.add(problem_set.name, problem_set.problems)

    @classmethod
    def of(
        cls, config: DecontaminationConfig, keeps_test_splits: bool = False, enough_ngrams: int | None = None
    ) -> "Benchmarks":
        always: Sequence[str] = TEST_SETS
        if not config.benchmarks:
            always = ()
        elif keeps_test_splits:
            always = ("HumanEval",)
        return cls(config.benchmarks, config.contamination_share, always, enough_ngrams)

    def add(self, title: str, problems: Iterable[Problem]) -> None:
        self._index = None
        for problem in problems:
            self._texts += hashed_texts(title, problem)
            self._by_mbpp_number.setdefault(mbpp_number(problem.task_id), Match(title, problem.task_id))

    def index(self) -> BenchmarkIndex:
        if self._index is None:
            self._index = BenchmarkIndex.of(self._texts)
        return self._index

    def matches_in_texts(self, texts: Sequence[str]) -> dict[int, Match]:
        """Return a test problem for each text that contains one, by the text's position."""
        tokens = tokenize([text.encode(errors="replace") for text in texts])
        return self.index().search(tokens, self._share, self._enough_ngrams)

    def match_in_problem(self, problem: Problem) -> Match | None:
        """Return the test problem that this problem is, or contains."""
        if match := self.match_by_mbpp_number(problem.task_id):
            return match
        text = f"{problem.prompt}\n{problem.canonical_solution}{problem.suffix or ''}"
        return self.matches_in_texts([text]).get(0)

    def match_by_mbpp_number(self, task_id: str) -> Match | None:
        """Return the test problem with this task's MBPP number: MBPP's editions reword tasks, but share numbers."""
        number = mbpp_number(task_id)
        if number is None:
            return None
        return self._by_mbpp_number.get(number)


def _shipped_stand_in(name: str) -> str | None:
    benchmark = benchmark_named(name.removesuffix(":test"))
    return _SHIPPED_STAND_INS.get(benchmark.title) if benchmark else None
