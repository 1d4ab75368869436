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

# Made by scripts/hash_test_sets.py. It holds no text of theirs.
SHIPPED = Path(__file__).with_name("test_sets.npz")
TEST_SETS = ("HumanEval", "MBPP", "MBPP+")
# The shipped hashes stand for these, which would otherwise be downloaded.
_COVERED = {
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
        benchmarks: Drop whatever holds a problem of these, named as for --problems, or of HumanEval, MBPP's test split
            or MBPP+. [] drops nothing.
        contamination_share: The share of a problem's statement or solution that counts as holding it.
    """

    benchmarks: tuple[str, ...] = ("humaneval",)
    contamination_share: float = 0.7

    def __post_init__(self) -> None:
        require_positive(self, "contamination_share")
        require_fraction(self, "contamination_share")


class Benchmarks:
    """The sets that are `named`, and those of the shipped ones that are `always` screened for."""

    def __init__(self, named: Sequence[str] = (), share: float = 0.7, always: Sequence[str] = TEST_SETS) -> None:
        covering = {name: _covering(name) for name in named}
        sets = [load_problem_set(name) for name in named if not covering[name]]
        shipped = [title for title in TEST_SETS if title in (*always, *covering.values())]
        self.names = list(dict.fromkeys([*shipped, *(chosen.name for chosen in sets)]))
        self.paths = [chosen.path for chosen in sets]
        self.fingerprint = digest([chosen.fingerprint() for chosen in sets])
        self._share = share
        self._texts = [text for text in read_texts(SHIPPED) if text.match.benchmark in shipped]
        self._by_number = {mbpp_number(text.match.task_id): text.match for text in reversed(self._texts)}
        for chosen in sets:
            self.add(chosen.name, chosen.problems)
        self._index: BenchmarkIndex | None = None

    @classmethod
    def of(cls, config: DecontaminationConfig, keeps_test_splits: bool = False) -> "Benchmarks":
        always = TEST_SETS[:1] if keeps_test_splits else TEST_SETS
        return cls(config.benchmarks, config.contamination_share, always if config.benchmarks else ())

    def add(self, title: str, problems: Iterable[Problem]) -> None:
        self._index = None
        for problem in problems:
            self._texts += hashed_texts(title, problem)
            self._by_number.setdefault(mbpp_number(problem.task_id), Match(title, problem.task_id))

    def index(self) -> BenchmarkIndex:
        self._index = self._index or BenchmarkIndex.of(self._texts)
        return self._index

    def held_by_texts(self, texts: Sequence[str]) -> dict[int, Match]:
        """By the text's position."""
        return self.index().found_in(tokenize([text.encode(errors="replace") for text in texts]), self._share)

    def held_by_problem(self, problem: Problem) -> Match | None:
        text = f"{problem.prompt}\n{problem.canonical_solution}{problem.suffix or ''}"
        return self.numbered(problem.task_id) or self.held_by_texts([text]).get(0)

    def numbered(self, task_id: str) -> Match | None:
        """MBPP's editions reword their tasks, and share their numbers."""
        number = mbpp_number(task_id)
        return None if number is None else self._by_number.get(number)


def _covering(name: str) -> str | None:
    benchmark = benchmark_named(name.removesuffix(":test"))
    return _COVERED.get(benchmark.title) if benchmark else None
