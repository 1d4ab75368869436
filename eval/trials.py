"""What the probes and the docstring proxy share: sample a model on problems made for the occasion, and sum up."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from codexlab.eval.samples import read_samples
from codexlab.eval.scores import Tally
from codexlab.eval.verdicts import GRADING_FILES, RunningConfig, forget_cache, write_verdicts
from codexlab.io.files import StrPath, write_json, write_jsonl
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES, VERDICTS, Sample
from codexlab.problems.sets import PROBLEMS
from codexlab.sampling.asking import for_problems, settled
from codexlab.sampling.config import SamplingConfig, require_one_temperature
from codexlab.sampling.sources import open_model, same_model
from codexlab.sampling.stage import DRAWN, write_samples
from codexlab.sandbox.selftest import choose_isolation


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrialConfig(RunningConfig, SamplingConfig):
    """How samples are drawn and run.

    Attributes:
        temperature: 0 is greedy.
    """

    n: int = 10
    temperature: float = 0.2

    def __post_init__(self) -> None:
        SamplingConfig.__post_init__(self)
        RunningConfig.__post_init__(self)
        require_one_temperature(self)


def run_trial(
    stage: str,
    model: StrPath,
    problems: Sequence[Problem],
    config: SamplingConfig,
    summarise: Callable[[Iterator[Sample]], Row],
    out: StrPath,
    overwrite: bool,
    reads: Sequence[StrPath] = (),
    also_depends_on: object = None,
) -> Result:
    """`summarise` gets the verdicts if the config is a TrialConfig, and otherwise samples that have not been run."""
    source = open_model(model, for_problems(config, problems))
    summary = f"{stage.split()[-1]}.json"
    rows = digest([also_depends_on, *(problem.fingerprint() for problem in problems)])
    inputs = {"model": source.fingerprint, "problems": rows}
    files = [PROBLEMS, *DRAWN.files, *GRADING_FILES, summary]
    same = same_model(source, out, overwrite)
    with Output(out, stage, files, config, inputs, overwrite, reads, [DRAWN], also_valid=same) as output:
        if output.reused:
            return output.reused
        config = settled(config, source.habits, problems, output)
        if isinstance(config, TrialConfig):
            choose_isolation(config.isolation)  # fails now rather than after the sampling
        folder = output.path
        drawn = write_samples(source, problems, config, output.path)
        write_jsonl(folder / PROBLEMS, (problem.to_row() for problem in problems))
        if isinstance(config, TrialConfig):
            write_verdicts(lambda: read_samples(folder / SAMPLES, problems), drawn["samples"], config, folder)
            forget_cache(folder)
        figures = summarise(read_samples(folder / (VERDICTS if isinstance(config, TrialConfig) else SAMPLES), problems))
        run = {key: drawn["sampling"][key] for key in ("model", "temperature", "top_p")}
        figures["run"] = run | {"problems": len(problems), "samples": drawn["samples"]}
        if too_long := drawn["finish_reasons"].get("prompt_too_long"):
            figures["notes"].append(f"{too_long:,} samples have a prompt that is too long for the model, and fail.")
        write_json(folder / summary, figures)
        return output.finish(figures)


def pass_rates(verdicts: Iterator[Sample]) -> dict[str, float]:
    return {task_id: counts.passed / counts.samples for task_id, counts in Tally(verdicts).of.items()}
