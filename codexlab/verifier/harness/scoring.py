"""Counts a sample's tests against those that the reference runs."""

import time

from ...sandbox.inside.report import Report
from . import ASSUMED, BEGUN, CREDIT, PASSED_IN_A_ROW
from .instrumenting import Tests

Site = int | str  # a statement of the tests, or the name of a function of their suite
Counts = dict[Site, list[int]]  # for each site: how often it was reached, its tests that began, and those that passed
_REACHED, _BEGAN, _PASSED = range(3)  # positions in those lists, which are lists so that `marshal` can store them


class MissingTest(Exception):
    """A test that the reference runs was skipped, or never reached."""


class Score:
    """Counts the tests at each site. The credit is in the report at every moment, since the process may be killed."""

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
        if not self._report.has_ending:  # no test has failed yet
            self._counters[PASSED_IN_A_ROW] += 1

    def assume(self, more: Counts) -> None:
        """Count more tests as if they had run."""
        for site, (reached, began, passed) in more.items():
            counts = self.counts[site]
            counts[_REACHED] += reached
            counts[_BEGAN] += began
            counts[_PASSED] += passed
            self._counters[BEGUN] += began
            self._counters[CREDIT] += passed
            self._counters[ASSUMED] += passed

    def _add(self, site: Site, column: int) -> None:
        counts = self.counts.setdefault(site, [0, 0, 0])
        before = self._credit(site, counts)
        counts[column] += 1
        self._counters[CREDIT] += self._credit(site, counts) - before

    def _credit(self, site: Site, counts: list[int]) -> int:
        """Return how many of a site's passes count: never more than the reference has there."""
        if self._reference is None:
            return counts[_PASSED]
        _, reference_began, reference_passed = self._reference.get(site, (0, 0, 0))
        # A result that the tests loop over earns nothing by its length, unless that is the reference's.
        if counts[_BEGAN] > reference_began:
            return 0
        if counts[_BEGAN] < reference_began and site in self._tests.over_results:
            return 0
        return min(counts[_PASSED], reference_passed)

    def require_every_test(self) -> None:
        """Raise MissingTest if the sample has avoided a test that the reference runs."""
        if self._reference is None:
            return
        tests = self._tests
        for site, wanted in self._reference.items():
            got = self.counts.get(site, [0, 0, 0])
            if isinstance(site, str):  # a function of the suite
                if got[_PASSED] < wanted[_PASSED]:
                    raise MissingTest(f"{site} was skipped or did not run, and the reference passes it")
            elif site in tests.unconditional:
                is_assert = tests.unconditional[site]
                holds_tests = is_assert or wanted[_BEGAN] > 0  # a call of a helper that asserts does too
                # Another right answer may have another length, unless each item has its own expected value.
                fewest = wanted[_REACHED] if site in tests.itemwise else 1
                if holds_tests and got[_REACHED] < fewest:
                    line = tests.statements[site][0]
                    times = f"{got[_REACHED]} times, and {wanted[_REACHED]} with the reference"
                    raise MissingTest(f"the test on line {line} ran {times}")


class LoopSkipper:
    """Cuts short the loop that ends a slow reference's tests.

    If each iteration so far has counted the same tests, the iterations after the deadline are counted and not run.
    """

    def __init__(self, score: Score, seconds: float) -> None:
        self._score = score
        self._deadline = time.monotonic() + seconds
        self._before: Counts | None = None  # the counts at the start of the latest iteration
        self._per_iteration: Counts | None = None  # what the latest iteration added
        self._are_alike = True

    def skips_next(self) -> bool:
        counts = self._score.counts
        if self._before is not None:
            added = {site: _difference(now, self._before.get(site, [0, 0, 0])) for site, now in counts.items()}
            if self._per_iteration is not None and added != self._per_iteration:
                self._are_alike = False
            self._per_iteration = added
        self._before = {site: now.copy() for site, now in counts.items()}
        if not (self._per_iteration and self._are_alike and time.monotonic() > self._deadline):
            return False
        self._score.assume(self._per_iteration)
        return True


def _difference(now: list[int], before: list[int]) -> list[int]:
    return [count - earlier for count, earlier in zip(now, before, strict=True)]
