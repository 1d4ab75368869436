"""Counts a sample's tests against those that the reference runs."""

import time

from ...sandbox.inside.report import Report
from . import ASSUMED, BEGUN, CREDIT, PASSED_IN_A_ROW
from .instrumenting import Tests

Site = int | str  # a statement of the tests, or the name of a function of their suite
Counts = dict[Site, list[int]]  # for each site: how often it was reached, its tests that began, and those that passed
_REACHED, _BEGAN, _PASSED = range(3)


class MissingTest(Exception):
    """A test that the reference runs was skipped, or never reached."""


class Score:
    """The credit is in the report at every moment, since the process may be killed."""

    def __init__(self, tests: Tests, reference: Counts | None, report: Report) -> None:
        self._tests = tests
        self._reference = reference
        self._report = report
        self._counters = report.counters
        self.has_reference = reference is not None
        self.counts: Counts = {}

    def reach(self, site: int) -> None:
        self.counts.setdefault(site, [0, 0, 0])[_REACHED] += 1

    def begin_test(self, site: Site) -> None:
        self._counters[BEGUN] += 1
        self._add(site, _BEGAN)

    def pass_test(self, site: Site) -> None:
        self._add(site, _PASSED)
        self._counters[PASSED_IN_A_ROW] += not self._report.has_ending

    def assume(self, more: Counts) -> None:
        """Count these as if they had run."""
        for site, (reached, began, passed) in more.items():
            counts = self.counts[site]
            counts[:] = counts[_REACHED] + reached, counts[_BEGAN] + began, counts[_PASSED] + passed
            self._counters[BEGUN] += began
            self._counters[CREDIT] += passed
            self._counters[ASSUMED] += passed

    def _add(self, site: Site, column: int) -> None:
        counts = self.counts.setdefault(site, [0, 0, 0])
        before = self._credit(site, counts)
        counts[column] += 1
        self._counters[CREDIT] += self._credit(site, counts) - before

    def _credit(self, site: Site, counts: list[int]) -> int:
        if self._reference is None:
            return counts[_PASSED]
        _, began, passed = self._reference.get(site, (0, 0, 0))
        # A result that the tests loop over earns nothing by its length, unless that is the reference's.
        if counts[_BEGAN] > began or (counts[_BEGAN] < began and site in self._tests.over_results):
            return 0
        return min(counts[_PASSED], passed)

    def require_every_test(self) -> None:
        tests = self._tests
        for site, wanted in (self._reference or {}).items():
            got = self.counts.get(site, [0, 0, 0])
            if isinstance(site, str):
                if got[_PASSED] < wanted[_PASSED]:
                    raise MissingTest(f"{site} was skipped or did not run, and the reference passes it")
            elif site in tests.unconditional and (tests.unconditional[site] or wanted[_BEGAN]):
                # Another right answer may have another length, unless each item has its own expected value.
                fewest = wanted[_REACHED] if site in tests.pinning else 1
                if got[_REACHED] < fewest:
                    times = f"{got[_REACHED]} times, and {wanted[_REACHED]} with the reference"
                    raise MissingTest(f"the test on line {tests.statements[site][0]} ran {times}")


class Rounds:
    """The loop that ends a slow reference's tests. If each round counts the same tests, the rest need not be run."""

    def __init__(self, score: Score, seconds: float) -> None:
        self._score = score
        self._deadline = time.monotonic() + seconds
        self._before: Counts | None = None
        self._each_round: Counts | None = None
        self._are_alike = True

    def skips_next(self) -> bool:
        counts = self._score.counts
        if self._before is not None:
            added = {site: _difference(now, self._before.get(site, [0, 0, 0])) for site, now in counts.items()}
            self._are_alike &= self._each_round in (None, added)
            self._each_round = added
        self._before = {site: now.copy() for site, now in counts.items()}
        if not (self._each_round and self._are_alike and time.monotonic() > self._deadline):
            return False
        self._score.assume(self._each_round)
        return True


def _difference(now: list[int], before: list[int]) -> list[int]:
    return [count - earlier for count, earlier in zip(now, before, strict=True)]
