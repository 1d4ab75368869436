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
        split: For a model that was trained on chains, test gives only those that training never uses. That split
            has no chains of one step.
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
    """Measure the pass rate by the number of operations in a docstring, and fit the factor that each operation costs.

    Args:
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        out: The folder for chains.json, the problems, the samples and their verdicts.
        config: Which chains are tried.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or ChainsProbeConfig()
    chains_by_length = {}
    for length in range(1, config.max_steps + 1):
        if chains := _chains_of_length(length, config):
            chains_by_length[length] = chains

    def summarise(verdicts: Iterator[Sample]) -> Row:
        pass_rate_by_task = pass_rates(verdicts)
        pass_rates_by_length = {}
        for length, chains in chains_by_length.items():
            pass_rates_by_length[length] = [pass_rate_by_task[chain.task_id] for chain in chains]
        return chain_figures(pass_rates_by_length)

    all_chains = list(itertools.chain.from_iterable(chains_by_length.values()))
    return run_trial("probe chains", model, all_chains, config, summarise, out, overwrite)


def _chains_of_length(length: int, config: ChainsProbeConfig) -> list[Problem]:
    # More are asked for than are needed, since a chain that leaves nothing of its input is dropped.
    chains_config = ChainsConfig(
        count=10 * config.count, min_steps=length, max_steps=length, split=config.split, seed=config.seed
    )
    kept = (chain for chain in chain_problems(chains_config) if isinstance(chain, Problem))
    return list(itertools.islice(kept, config.count))


def chain_figures(pass_rates_by_length: Mapping[int, Sequence[float]]) -> Row:
    """Return the contents of chains.json, given each chain's pass rate."""
    by_length = dict(sorted(pass_rates_by_length.items()))
    points = [{"steps": length, "problems": len(values), **estimate(values)} for length, values in by_length.items()]
    fit = _fit_decay(by_length)
    notes = []
    if fit is None:
        notes.append("No factor can be fitted, since samples pass at no length, or only at the shortest or longest.")
    return {"points": points, "factor": fit, "notes": notes}


def _fit_decay(by_length: dict[int, Sequence[float]]) -> Row | None:
    """Fit a pass rate that each step divides by one factor. Return the factor, its interval and the fitted curve."""
    lengths = np.array(list(by_length))
    num_chains = np.array([len(values) for values in by_length.values()])
    passes = np.array([[sum(values) for values in by_length.values()]])
    factor = float(_fit_factors(lengths, num_chains, passes)[0])
    if len(lengths) < 2 or not 0 < factor < math.inf:
        return None

    # For the interval, chains are resampled within their length. A resample without a pass has no factor.
    resampled = np.stack([resampled_sums(values, seed=length) for length, values in by_length.items()], axis=1)
    resampled_factors = _fit_factors(lengths, num_chains, resampled[resampled.any(axis=1)])
    interval = [bound if bound < math.inf else None for bound in percentile_interval(resampled_factors)]

    decay = factor ** -(lengths - lengths[0])
    fitted_pass_rates = decay * passes.sum() / (num_chains @ decay)
    return {"value": factor, "interval": interval, "rates": fitted_pass_rates.tolist()}


def _fit_factors(
    lengths: NDArray[np.int64], num_chains: NDArray[np.int64], passes: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return a factor for each row of `passes`, which has the sum of the pass rates at each length.

    This is Poisson regression on the length. Unlike a line through logarithms, it counts the lengths at which nothing
    passes. Its solution makes the expected mean length of a pass equal the observed one, and bisection finds that.
    """
    observed_mean_length = passes @ lengths / np.maximum(passes.sum(axis=1), np.finfo(float).tiny)
    log_factors = np.zeros(len(passes))
    step = _WIDEST_LOG_FACTOR / 2
    while step > 1e-12:
        expected_passes = num_chains * np.exp(-np.outer(log_factors, lengths - lengths[0]))
        expected_mean_length = expected_passes @ lengths / expected_passes.sum(axis=1)
        log_factors += np.where(expected_mean_length > observed_mean_length, step, -step)
        step /= 2
    factors = np.exp(log_factors)
    factors[~passes[:, :-1].any(axis=1)] = 0.0  # only the longest chains pass
    factors[~passes[:, 1:].any(axis=1)] = np.inf  # only the shortest do, or none
    return factors
