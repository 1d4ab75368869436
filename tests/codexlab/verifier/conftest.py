import pytest

from codexlab import Limits, Verifier


@pytest.fixture(scope="module")
def grade():
    """The verdict on a completion."""
    with Verifier(workers=1, limits=Limits(cpu_seconds=10)) as verifier:
        yield lambda problem, completion: verifier.submit(problem, problem.program(completion)).result()
