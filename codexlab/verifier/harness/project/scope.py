"""The sample's process, for a problem whose tests are calls. It has the project, and is told only what to evaluate."""

from typing import Any

from ....environments.inside.project import import_own_module
from ....pysource.cases import CANDIDATE
from ....pysource.literals import NotSerializable
from ....pysource.objects import ResultWriter
from ....sandbox.inside.scripts import seed_generators
from .. import Placement
from .placing import enter_with_sample

_LONGEST_VALUE = 10_000  # in characters, which is far more than any test expects


class ProjectScope:
    """The globals of the function's module, with the sample in place, and with the variables that the tests set."""

    def __init__(self, placement: Placement, prompt: str, code: str, seed: int) -> None:
        project = placement["project"]
        enter_with_sample(placement, prompt, code)
        self._variables = dict(vars(import_own_module(project["module"], project["path"], project["pytest_options"])))
        self._variables[CANDIDATE] = self._variables[project["name"].partition(".")[0]]
        self._writer = ResultWriter(_class_name, skips_unwritable=True)
        seed_generators(seed)

    def run(self, statement: str) -> None:
        exec(statement, self._variables)

    def evaluate(self, expression: str) -> str:
        """Return the expression's value as source text."""
        value = eval(expression, self._variables)
        try:
            return self._writer.write(value, _LONGEST_VALUE)
        except (NotSerializable, RecursionError):
            return f"Unwritable({type(value).__name__!r})"


def _class_name(cls: Any) -> str | None:
    # The state of a built-in object, such as a generator, is not in its attributes.
    return None if cls.__module__ == "builtins" else str(cls.__name__)
