"""`probe chains`, which joins the data pipeline's chains to the evaluation's fit."""

import dataclasses
import itertools
from collections.abc import Iterator

from codexlab.eval.probes.chains import chain_figures
from codexlab.eval.samples import Sample
from codexlab.eval.trials import TrialConfig, pass_rates, run_trial
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.problems.chains import STEPS, ChainsConfig, Split, chain_problems
from codexlab.problems.problem import Problem
from codexlab.settings.loading import require_at_least


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChainsProbeConfig(TrialConfig):
    """Which chains are tried.

    Attributes:
        max_steps: The most steps in a chain, up to 13.
        count: The most chains of each length.
        split: test is for a model that was trained on chains, and has none of one step.
    """

    max_steps: int = 6
    count: int = 30
    split: Split = "all"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 1, "count")
        require(2 <= self.max_steps <= len(STEPS), f"max_steps must be from 2 to {len(STEPS)}, not {self.max_steps}.")


def probe_chains(
    model: StrPath, out: StrPath, config: ChainsProbeConfig | None = None, *, overwrite: bool = False
) -> Result:
    """Measure the pass rate by the number of operations in a docstring, and fit the factor that each one costs.

    Args:
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        out: The folder for chains.json, the problems, the samples and their verdicts.
        config: Which chains are tried.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or ChainsProbeConfig()
    by_length = {length: chains for length in range(1, config.max_steps + 1) if (chains := _chains(length, config))}

    def summarise(verdicts: Iterator[Sample]) -> Row:
        rates = pass_rates(verdicts)
        return chain_figures({length: [rates[each.task_id] for each in chains] for length, chains in by_length.items()})

    return run_trial("probe chains", model, [*itertools.chain(*by_length.values())], config, summarise, out, overwrite)


def _chains(length: int, config: ChainsProbeConfig) -> list[Problem]:
    # More than are needed, since a chain that leaves nothing of its input is dropped.
    wanted = ChainsConfig(
        count=10 * config.count, min_steps=length, max_steps=length, split=config.split, seed=config.seed
    )
    return list(itertools.islice((each for each in chain_problems(wanted) if isinstance(each, Problem)), config.count))
