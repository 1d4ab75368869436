"""What the probes and the docstring proxy share: sample a model on generated problems, grade, and summarise."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from codexlab.eval.preparing import prepare_environments
from codexlab.eval.samples import read_samples
from codexlab.eval.scores import Tally
from codexlab.eval.verdicts import GRADING_FILES, RunningConfig, remove_cache, write_verdicts
from codexlab.io.files import StrPath, write_json, write_jsonl
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.problems.archives import ARCHIVES, archives_of, write_archives
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES, VERDICTS, Sample
from codexlab.problems.sets import PROBLEMS
from codexlab.sampling.config import SamplingConfig, require_one_temperature
from codexlab.sampling.defaults import disable_chat_for_infilling, resolve_defaults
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
    """Sample the problems, and write what `summarise` makes of the samples to a JSON file named after the stage.

    The samples are run only if the config is a TrialConfig. Otherwise `summarise` gets samples without verdicts.
    """
    source = open_model(model, disable_chat_for_infilling(config, problems))
    summary_file = f"{stage.split()[-1]}.json"
    problems_digest = digest([also_depends_on, *(problem.fingerprint() for problem in problems)])
    inputs = {"model": source.fingerprint, "problems": problems_digest}
    files = [PROBLEMS, ARCHIVES, *DRAWN.files, *GRADING_FILES, summary_file]
    also_valid = same_model(source, out, overwrite)
    with Output(out, stage, files, config, inputs, overwrite, reads, [DRAWN], also_valid=also_valid) as output:
        if output.reused:
            return output.reused
        config = resolve_defaults(config, source.profile, problems, output)
        if isinstance(config, TrialConfig):
            choose_isolation(config.isolation)  # a broken sandbox fails now rather than after the sampling
            prepare_environments(problems, config)
        folder = output.path
        drawn = write_samples(source, problems, config, folder)
        write_jsonl(folder / PROBLEMS, (problem.to_row() for problem in problems))
        write_archives(folder, archives_of(problems))

        if isinstance(config, TrialConfig):
            write_verdicts(lambda: read_samples(folder / SAMPLES, problems), drawn["samples"], config, folder)
            remove_cache(folder)
            summary = summarise(read_samples(folder / VERDICTS, problems))
        else:
            summary = summarise(read_samples(folder / SAMPLES, problems))

        sampling = {key: drawn["sampling"][key] for key in ("model", "temperature", "top_p")}
        summary["run"] = sampling | {"problems": len(problems), "samples": drawn["samples"]}
        if too_long := drawn["finish_reasons"].get("prompt_too_long"):
            summary["notes"].append(f"{too_long:,} samples have a prompt that is too long for the model, and fail.")
        write_json(folder / summary_file, summary)
        return output.finish(summary)


def pass_rates(verdicts: Iterator[Sample]) -> dict[str, float]:
    """Return the share of each problem's samples that pass, by task id."""
    return {task_id: counts.passed / counts.samples for task_id, counts in Tally(verdicts).by_task.items()}
