"""The paper's synthetic problems: a docstring that lists string operations, and a body that applies them in turn."""

import dataclasses
import itertools
import math
import random
import textwrap
from collections.abc import Callable, Iterator
from typing import Literal

from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.outputs.fingerprints import unit_hash
from codexlab.outputs.folder import Output, Result
from codexlab.problems.candidate import Dropped
from codexlab.problems.dataset import PROBLEM_FILES, write_problems
from codexlab.problems.problem import Problem
from codexlab.problems.recorded_calls import Call, render_test
from codexlab.settings.checks import require_at_least, require_at_most

Chain = tuple[int, ...]  # indices into STEPS
Split = Literal["train", "test", "all"]


@dataclasses.dataclass(frozen=True)
class Step:
    instruction: str
    code: str
    apply: Callable[[str], str]  # written independently of `code`, so that the tests check the reference


def _removing(letters: str) -> Callable[[str], str]:
    return lambda s: s.translate(dict.fromkeys(map(ord, letters)))


STEPS = (
    Step("remove every letter e", 's.replace("e", "")', _removing("e")),
    Step("replace spaces with exclamation points", 's.replace(" ", "!")', lambda s: "!".join(s.split(" "))),
    Step("lowercase the string", "s.lower()", str.lower),
    Step("remove the first two and the last two characters", "s[2:-2]", lambda s: s[2:][:-2]),
    Step(
        "remove all vowels, of either case",
        '"".join(c for c in s if c not in "aeiouAEIOU")',
        _removing("aeiouAEIOU"),
    ),
    Step(
        "remove every third character, starting with the first",
        '"".join(c for i, c in enumerate(s) if i % 3)',
        lambda s: "".join(s[start + 1 : start + 3] for start in range(0, len(s), 3)),
    ),
    Step("drop the last half of the characters", "s[: len(s) // 2]", lambda s: s[: len(s) >> 1]),
    Step("replace each space with three spaces", 's.replace(" ", "   ")', lambda s: "   ".join(s.split(" "))),
    Step("reverse the order of the words", '" ".join(s.split()[::-1])', lambda s: " ".join(reversed(s.split()))),
    Step(
        "drop the first half of the words",
        '" ".join(s.split()[len(s.split()) // 2 :])',
        lambda s: " ".join(word for index, word in enumerate(s.split()) if index >= len(s.split()) // 2),
    ),
    Step(
        "add the word apples after every word",
        '" ".join(word + " apples" for word in s.split())',
        lambda s: " ".join(part for word in s.split() for part in (word, "apples")),
    ),
    Step(
        "uppercase every other character, starting with the first",
        '"".join(c if i % 2 else c.upper() for i, c in enumerate(s))',
        lambda s: "".join(s[start].upper() + s[start + 1 : start + 2] for start in range(0, len(s), 2)),
    ),
    Step(
        "delete exclamation points, question marks and periods",
        '"".join(c for c in s if c not in "!?.")',
        _removing("!?."),
    ),
)

_INPUTS = (
    "The quick brown Fox jumps over the lazy Dog. Really? Yes! Every evening, under an Old oak.",
    "Hello there! Are We Using EVERY vowel Inside One sentence? I believe so. Indeed we Are",
    "seven Eels. eleven Geese! three Apes? a zebra And an Owl met Us by the Icy river",
    "Is it Easy? No. It needs nine more Unusual steps, or else Everyone gives up! Oh dear",
    "Go! Eat. Why? an Echo of Ten Tiny words",
    "One two",
)
SOURCE = "chains"
_SIGNATURE = "def string_manipulation(s: str):\n"
_TEST_SHARE = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChainsConfig:
    """Which chains to write.

    Attributes:
        count: How many chains, spread evenly over the lengths as far as each length has enough.
        min_steps: The fewest steps in a chain.
        max_steps: The most steps in a chain, up to 13.
        split: train, test or all. A chain is always in the same split, whatever the seed; a tenth are in test.
        seed: The seed of the choice among chains.
    """

    count: int = 200
    min_steps: int = 1
    max_steps: int = 3
    split: Split = "train"
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "count", "min_steps")
        require_at_most(self, 10**7, "count")
        require(self.min_steps <= self.max_steps <= len(STEPS), f"max_steps must be from min_steps to {len(STEPS)}.")


def make_chains(out: StrPath, config: ChainsConfig | None = None, *, overwrite: bool = False) -> Result:
    """Write the paper's synthetic problems, in which a docstring lists string operations to apply in turn.

    Args:
        out: The folder for problems.jsonl and dropped.jsonl.
        config: Which chains to write.
        overwrite: Replace output that was made from other settings.
    """
    config = config or ChainsConfig()
    with Output(out, "problems chains", PROBLEM_FILES, config, {}, overwrite) as output:
        if output.reused:
            return output.reused
        return output.finish(write_problems(output.path, chain_problems(config)))


def chain_problems(config: ChainsConfig) -> Iterator[Problem | Dropped]:
    return map(chain_problem, itertools.islice(_chains_of_each_length_in_turn(config), config.count))


def _chains_of_each_length_in_turn(config: ChainsConfig) -> Iterator[Chain]:
    by_length = [_shuffled_chains(length, config) for length in range(config.min_steps, config.max_steps + 1)]
    for one_of_each_length in itertools.zip_longest(*by_length):
        for chain in one_of_each_length:
            if chain is not None:  # short chains run out first
                yield chain


def _shuffled_chains(length: int, config: ChainsConfig) -> Iterator[Chain]:
    """Yield every chain of this length in the config's split once, in random order."""
    generator = random.Random(f"{config.seed} {length}")
    combinations = itertools.combinations(range(len(STEPS)), length)
    step_sets = [steps for steps in combinations if config.split in ("all", _split_of(steps))]
    num_chains = len(step_sets) * math.factorial(length)
    seen: set[Chain] = set()
    while len(seen) < num_chains:
        steps = generator.choice(step_sets)
        chain = tuple(generator.sample(steps, length))
        if chain not in seen:
            seen.add(chain)
            yield chain


def _split_of(chain: Chain) -> str:
    if len(chain) == 1:  # single steps are the building blocks, so they are always trained on
        return "train"
    # Steps that commute give one function in any order, so all orders of the same steps share a split.
    return "test" if unit_hash("chain", sorted(chain)) < _TEST_SHARE else "train"


def chain_problem(chain: Chain) -> Problem | Dropped:
    """Return the chain's problem, or drop the chain if a constant or the unchanged input would pass its tests."""
    task_id = "chains/" + "-".join(str(index + 1) for index in chain)
    steps = [STEPS[index] for index in chain]
    calls = []
    for text in _INPUTS:
        result = text
        for step in steps:
            result = step.apply(result)
        calls.append(Call((repr(text),), (), repr(result)))
    if len({call.result for call in calls}) == 1:
        return Dropped(task_id, "constant_passes")
    if all(call.positional == (call.result,) for call in calls):
        return Dropped(task_id, "identity_passes")

    docstring = "Apply these steps to s and return it:"
    body = ""
    for step in steps:
        docstring += f"\n- {step.instruction}"
        body += f"    s = {step.code}\n"
    return Problem(
        task_id=task_id,
        prompt=_SIGNATURE + textwrap.indent(f'"""{docstring}\n"""\n', "    "),
        canonical_solution=body + "    return s\n",
        test=render_test(calls),
        entry_point="string_manipulation",
        source=SOURCE,
        license="MIT",
        signature=_SIGNATURE,
        docstring=docstring,
    )


def training_chain_files() -> Iterator[tuple[str, str]]:
    """Yield every chain of up to three steps in the train split, as a Python file's name and text."""
    for length in (1, 2, 3):
        for chain in _shuffled_chains(length, ChainsConfig()):
            problem = chain_problem(chain)
            if isinstance(problem, Problem):
                yield f"{problem.task_id}.py", problem.prompt + problem.canonical_solution
