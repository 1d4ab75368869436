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
_TESTS = 4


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
    by_size = {size: binding_problems(size, config.count, config.seed) for size in range(1, config.max_variables + 1)}

    def summarise(verdicts: Iterator[Sample]) -> Row:
        rates = pass_rates(verdicts)
        points = [
            {"variables": size, "problems": len(problems), **estimate([rates[each.task_id] for each in problems])}
            for size, problems in by_size.items()
        ]
        return {"points": points, "notes": []}

    return run_trial("probe binding", model, [*itertools.chain(*by_size.values())], config, summarise, out, overwrite)


def binding_problems(variables: int, count: int, seed: int) -> list[Problem]:
    generator = random.Random(f"{seed} {variables}")
    names = _NAMES[:variables]
    available = math.factorial(variables) * math.perm(len(_AMOUNTS), variables) * 2**variables
    problems: dict[str, Problem] = {}
    while len(problems) < min(count, available):
        # The amounts differ, so that any mix-up shows, and the order is not the signature's.
        amounts = (each * generator.choice([1, -1]) for each in generator.sample(_AMOUNTS, variables))
        problem = _problem(names, dict(zip(generator.sample(names, variables), amounts, strict=True)), generator)
        problems.setdefault(problem.task_id, problem)
    return list(problems.values())


def _problem(names: str, changes: dict[str, int], generator: random.Random) -> Problem:
    sentences = [f"Add {by} to {name}." if by > 0 else f"Subtract {-by} from {name}." for name, by in changes.items()]
    result = f"the product of {', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names
    prompt = f'def compute({", ".join(names)}):\n    """{" ".join(sentences)} Return {result}."""\n'
    body = "".join(f"    {name} {'+' if by > 0 else '-'}= {abs(by)}\n" for name, by in changes.items())
    test = "def check(candidate):\n"
    for _ in range(_TESTS):
        values = generator.sample(range(100, 1000), len(names))
        product = math.prod(value + changes[name] for name, value in zip(names, values, strict=True))
        test += f"    assert candidate({', '.join(map(str, values))}) == {product}\n"
    task_id = "binding/" + ",".join(f"{name}{by:+}" for name, by in changes.items())
    return Problem(task_id, prompt, f"{body}    return {' * '.join(names)}\n", test, "compute", "binding", "MIT")
