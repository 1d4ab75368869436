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


def with_cases_spilled(problems: Iterable[Problem]) -> Iterator[Problem]:
    """A small set stays in memory."""
    characters = 0
    spill = None
    for problem in problems:
        characters += sum(len(case.input) + len(case.output) + 100 for case in problem.cases or ())
        if problem.cases and characters > _CHARACTERS_IN_MEMORY:
            spill = spill or _Spill()
            problem = dataclasses.replace(problem, cases=spill.keep(problem.cases))
        yield problem


class _Spill:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, cases: Sequence[Case]) -> "_SpilledCases":
        start = self._file.tell()
        size = self._file.write(pickle.dumps([(case.input, case.output) for case in cases]))
        self._file.flush()
        return _SpilledCases(self, start, size, len(cases))

    def read(self, start: int, size: int) -> tuple[Case, ...]:
        return tuple(Case(*pair) for pair in pickle.loads(os.pread(self._file.fileno(), size, start)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _SpilledCases(Sequence[Case]):
    """It equals the tuple that it stands for, and is copied and pickled as that."""

    spill: _Spill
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
