"""Which of the tests that run a function are worth trying as its judges."""

import collections

from codexlab.data_pipeline.factory.records import ReachingTest

_MOST_TESTS = 100
_CASES_A_TURN = 8


def most_focused(tests: list[ReachingTest], function_name: str) -> list[str]:
    """Return the ids of the passing tests likeliest to be about the function, and to differ from each other."""
    word = function_name.replace("_", "").lower()
    passing = {test.test_id: test for test in tests if test.has_passed}

    def focus(test: ReachingTest) -> tuple[bool, int]:
        return word not in test.test_id.partition("[")[0].replace("_", "").lower(), test.breadth

    # The cases of one parametrized test take turns with other tests, a few at a time.
    cases_seen: collections.Counter[str] = collections.Counter()
    ranked: list[tuple[int, int, str]] = []
    for test in sorted(passing.values(), key=focus):
        test_function = test.test_id.partition("[")[0]
        ranked.append((cases_seen[test_function] // _CASES_A_TURN, len(ranked), test.test_id))
        cases_seen[test_function] += 1
    return [test_id for _, _, test_id in sorted(ranked)[:_MOST_TESTS]]
