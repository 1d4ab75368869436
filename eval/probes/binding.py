"""`probe binding`: each variable has an operation of its own, and the model must not mix them up."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator

from codexlab.eval.pass_at_k import estimate
from codexlab.eval.trials import TrialConfig, pass_rates, run_trial
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Sample
from codexlab.settings.checks import require_at_least, require_at_most

_NAMES = "xyzwuvpq"
_AMOUNTS = range(2, 20)
_TESTS_PER_PROBLEM = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class BindingProbeConfig(TrialConfig):
    """Which problems are tried.

    Attributes:
        max_variables: The most variables in a problem, up to 8.
        count: The most problems for each number of variables.
    """

    max_variables: int = 5
    count: int = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "count")
        require_at_most(self, 10**5, "count")
        require(1 <= self.max_variables <= len(_NAMES), f"max_variables must be from 1 to {len(_NAMES)}.")


def probe_binding(
    model: StrPath, out: StrPath, config: BindingProbeConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Measure the pass rate by the number of variables that a docstring binds operations to.

    Args:
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        out: The folder for binding.json, the problems, the samples and their verdicts.
        config: Which problems are tried.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or BindingProbeConfig()
    problems_by_size = {}
    for size in range(1, config.max_variables + 1):
        problems_by_size[size] = binding_problems(size, config.count, config.seed)

    def summarise(verdicts: Iterator[Sample]) -> Row:
        pass_rate_by_task = pass_rates(verdicts)
        points = []
        for size, problems in problems_by_size.items():
            values = [pass_rate_by_task[problem.task_id] for problem in problems]
            points.append({"variables": size, "problems": len(problems), **estimate(values)})
        return {"points": points, "notes": []}

    all_problems = list(itertools.chain.from_iterable(problems_by_size.values()))
    return run_trial("probe binding", model, all_problems, config, summarise, out, overwrite)


def binding_problems(num_variables: int, count: int, seed: int) -> list[Problem]:
    """Return `count` distinct problems with this many variables, or all of them if there are fewer."""
    generator = random.Random(f"{seed} {num_variables}")
    names = _NAMES[:num_variables]
    # The orders of the sentences, times the choices of amounts, times the choices of signs.
    num_possible = math.factorial(num_variables) * math.perm(len(_AMOUNTS), num_variables) * 2**num_variables
    problems: dict[str, Problem] = {}
    while len(problems) < min(count, num_possible):
        # The amounts differ, so that any mix-up shows, and the order is not the signature's.
        amounts = generator.sample(_AMOUNTS, num_variables)
        shuffled_names = generator.sample(names, num_variables)
        changes = {}
        for name, amount in zip(shuffled_names, amounts, strict=True):
            changes[name] = amount * generator.choice([1, -1])
        problem = _binding_problem(names, changes, generator)
        problems.setdefault(problem.task_id, problem)
    return list(problems.values())


def _binding_problem(names: str, changes: dict[str, int], generator: random.Random) -> Problem:
    """Return a problem such as: Add 3 to y. Subtract 5 from x. Return the product of x and y."""
    docstring = ""
    body = ""
    for name, change in changes.items():
        if change > 0:
            docstring += f"Add {change} to {name}. "
            body += f"    {name} += {change}\n"
        else:
            docstring += f"Subtract {-change} from {name}. "
            body += f"    {name} -= {-change}\n"
    if len(names) == 1:
        docstring += f"Return {names}."
    else:
        docstring += f"Return the product of {', '.join(names[:-1])} and {names[-1]}."
    body += f"    return {' * '.join(names)}\n"

    test = "def check(candidate):\n"
    for _ in range(_TESTS_PER_PROBLEM):
        values = generator.sample(range(100, 1000), len(names))
        product = math.prod(value + changes[name] for name, value in zip(names, values, strict=True))
        test += f"    assert candidate({', '.join(map(str, values))}) == {product}\n"
    return Problem(
        task_id="binding/" + ",".join(f"{name}{change:+}" for name, change in changes.items()),
        prompt=f'def compute({", ".join(names)}):\n    """{docstring}"""\n',
        canonical_solution=body,
        test=test,
        entry_point="compute",
        source="binding",
        license="MIT",
    )
