"""Runs a sample against its tests, inside the sandbox: standard library and relative imports only.

Whatever it imports is copied at every fork, so it imports little.
"""

SOLUTION = "solution"  # the name of the sample's module, which tests may import
USED_THE_ORIGINAL = 86  # the exit status of a sample that called the function which it was asked to write
# The counters in the report of the tests' process. ASSUMED counts the tests that a reference was not given time for.
CREDIT, BEGUN, LINE, CHANGED_ARGUMENTS, ASSUMED, PASSED_IN_A_ROW = range(6)
