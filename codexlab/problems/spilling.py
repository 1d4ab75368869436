"""Keeps a benchmark's cases in a temporary file, and not in memory: APPS's come to over a gigabyte."""

import dataclasses
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from codexlab.problems.problem import Case, Problem

_CHARACTERS_IN_MEMORY = 2**23
_CASE_OVERHEAD = 100  # the memory of a case besides its texts, in characters


def with_cases_spilled(problems: Iterable[Problem]) -> Iterator[Problem]:
    """Yield the problems. Once the cases so far fill the budget, later problems get cases that are read from disk."""
    characters = 0
    spill = None
    for problem in problems:
        if problem.cases:
            characters += sum(len(case.input) + len(case.output) + _CASE_OVERHEAD for case in problem.cases)
            if characters > _CHARACTERS_IN_MEMORY:
                spill = spill or _SpillFile()
                problem = dataclasses.replace(problem, cases=spill.write(problem.cases))
        yield problem


class _SpillFile:
    """A temporary file that lives as long as any of the cases in it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, cases: Sequence[Case]) -> "_SpilledCases":
        start = self._file.tell()
        size = self._file.write(pickle.dumps([(case.input, case.output) for case in cases]))
        self._file.flush()
        return _SpilledCases(self, start, size, len(cases))

    def read(self, start: int, size: int) -> tuple[Case, ...]:
        pairs = pickle.loads(os.pread(self._file.fileno(), size, start))  # pread, since threads share the file
        return tuple(Case(*pair) for pair in pairs)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _SpilledCases(Sequence[Case]):
    """Stands in for a tuple of cases: it equals that tuple, and is copied and pickled as that tuple."""

    spill: _SpillFile
    start: int
    size: int
    length: int

    def _read(self) -> tuple[Case, ...]:
        return self.spill.read(self.start, self.size)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Case]:
        return iter(self._read())

    def __getitem__(self, index: Any) -> Any:
        return self._read()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | _SpilledCases) and self._read() == tuple(other)

    def __hash__(self) -> int:
        return hash(self._read())

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._read(),)

    def __repr__(self) -> str:
        return f"<{self.length} cases>"
