"""`probe chains`: the pass rate by the number of steps, and the factor by which each step divides it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.eval.pass_at_k import estimate, percentile_interval, resampled_sums
from codexlab.eval.trials import TrialConfig, pass_rates, run_trial
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.problems.chains import STEPS, ChainsConfig, Split, chain_problems
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Sample
from codexlab.settings.checks import require_at_least, require_at_most

_WIDEST_LOG_FACTOR = 30.0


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
        require_at_most(self, 10**5, "count")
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


def chain_figures(rates_by_length: Mapping[int, Sequence[float]]) -> Row:
    """From each chain's pass rate. Chains are resampled within their length."""
    by_length = dict(sorted(rates_by_length.items()))
    lengths = np.array(list(by_length))
    chains = np.array([len(rates) for rates in by_length.values()])
    passes = np.array([[sum(rates) for rates in by_length.values()]])
    factor = float(_factors(lengths, chains, passes)[0])
    fit = None
    notes = []
    if len(lengths) < 2 or not 0 < factor < math.inf:
        notes.append("No factor can be fitted, since samples pass at no length, or only at the shortest or longest.")
    else:
        resampled = np.stack([resampled_sums(rates, seed=length) for length, rates in by_length.items()], axis=1)
        factors = _factors(lengths, chains, resampled[resampled.any(axis=1)])
        decay = factor ** -(lengths - lengths[0])
        fit = {
            "value": factor,
            "interval": [each if each < math.inf else None for each in percentile_interval(factors)],
            "rates": (decay * passes.sum() / (chains @ decay)).tolist(),
        }
    points = [{"steps": length, "problems": len(rates), **estimate(rates)} for length, rates in by_length.items()]
    return {"points": points, "factor": fit, "notes": notes}


def _factors(lengths: NDArray[np.int64], chains: NDArray[np.int64], passes: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row of passes, the Poisson regression on the length, which unlike a line through logarithms counts the
    lengths that nothing passes. It makes the mean length of a pass what was seen, and bisection finds it."""
    seen = passes @ lengths / np.maximum(passes.sum(axis=1), np.finfo(float).tiny)
    log_factors = np.zeros(len(passes))
    step = _WIDEST_LOG_FACTOR
    while (step := step / 2) > 1e-12:
        expected = chains * np.exp(-np.outer(log_factors, lengths - lengths[0]))
        log_factors += np.where(expected @ lengths / expected.sum(axis=1) > seen, step, -step)
    finite = np.where(passes[:, :-1].any(axis=1), np.exp(log_factors), 0.0)
    return np.where(passes[:, 1:].any(axis=1), finite, np.inf)
