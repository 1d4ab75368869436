"""The commands `grade`, which scores existing samples, and `evaluate`, which first draws them from a model."""

import dataclasses
from pathlib import Path

from codexlab.eval.preparing import prepare_environments
from codexlab.eval.samples import check_samples, has_function_form_samples, read_samples
from codexlab.eval.scores import SCORES, Tally, score
from codexlab.eval.verdicts import GRADING_FILES, RunningConfig, remove_cache, write_verdicts
from codexlab.io.errors import require
from codexlab.io.files import StrPath, write_json
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import file_digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.sample import SAMPLES, VERDICTS
from codexlab.problems.sets import ProblemSet, function_form, load_problem_set, stage_file
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.defaults import (
    choose_problem_form,
    disable_chat_for_infilling,
    redraw_if_outdated,
    resolve_defaults,
)
from codexlab.sampling.sources import open_model, same_model
from codexlab.sampling.stage import DRAWN, write_samples
from codexlab.sampling.temperatures import at_each_temperature
from codexlab.sandbox.selftest import choose_isolation
from codexlab.verifier.answers import Rule


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradeConfig(RunningConfig):
    """How samples are run and scored.

    Attributes:
        k: The k of each pass@k, such as [1, 10, 100].
        rule: How a contest problem's answers are compared. any_case takes YES for Yes. lenient is the rule of APPS's
            own grader, for comparison with published scores.
        extract_code: Treat every sample as a chat reply, and take the code from it. By default, only samples that are
            not valid Python and open a code block are treated so.
        stop_at_first_failure: Run no test after the first that fails. This gives the same scores sooner, but
            tests_passed then counts only the tests before the failure.
    """

    k: tuple[int, ...] = (1, 10, 100)
    rule: Rule = "strict"
    extract_code: bool = False
    stop_at_first_failure: bool = False

    def __post_init__(self) -> None:
        RunningConfig.__post_init__(self)
        require(self.k and min(self.k) >= 1, "k must list numbers of 1 or more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateConfig(GradeConfig, SamplingConfig):
    """The settings of sampling and of grading together."""

    def __post_init__(self) -> None:
        SamplingConfig.__post_init__(self)
        GradeConfig.__post_init__(self)


def grade(
    samples: StrPath,
    out: StrPath,
    config: GradeConfig | None = None,
    *,
    problems: StrPath = "humaneval",
    overwrite: bool = False,
) -> Result:
    """Run samples against their problems' tests in the sandbox, and estimate pass@k.

    Args:
        samples: A file from codexlab, human-eval, EvalPlus, bigcode-evaluation-harness or lm-evaluation-harness,
            plain or gzipped, or a folder with samples.jsonl.
        out: The folder for verdicts.jsonl and scores.json.
        config: How to run and score.
        problems: A benchmark, a file or a folder; :SUBSET may follow. The benchmarks are humaneval, humaneval+,
            humaneval-infill, mbpp, mbpp-function, mbpp-sanitized, mbpp+ and apps.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or GradeConfig()
    samples_path = stage_file(samples, SAMPLES)
    if has_function_form_samples(samples_path):
        problems = function_form(problems) or problems
    problem_set = load_problem_set(problems)
    num_samples = check_samples(samples_path, problem_set.problems)

    inputs = {"samples": file_digest(samples_path), "problems": problem_set.fingerprint()}
    files = [*GRADING_FILES, SCORES]
    reads = [samples_path, problem_set.path]
    with Output(out, "grade", files, config, inputs, overwrite, reads) as output:
        if output.reused:
            return output.reused
        if any(problem.environment for problem in problem_set.problems):  # only those that have samples are needed
            sampled = read_samples(samples_path, problem_set.problems)
            prepare_environments((sample.problem for sample in sampled), config)
        sampling = _recorded_sampling_settings(samples_path)
        scores = _grade_and_score(samples_path, num_samples, problem_set, config, sampling, output.path)
        return output.finish(scores, problems_from=problem_set.origin(output.path))


def evaluate(
    model: StrPath,
    out: StrPath,
    config: EvaluateConfig | None = None,
    *,
    problems: StrPath = "humaneval",
    limit: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Sample from a model, run the samples in the sandbox, and estimate pass@k.

    Args:
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        out: The folder for samples.jsonl, verdicts.jsonl and scores.json.
        config: How to sample, run and score.
        problems: A benchmark, a file or a folder; :SUBSET may follow. The benchmarks are humaneval, humaneval+,
            humaneval-infill, mbpp, mbpp-function, mbpp-sanitized, mbpp+ and apps.
        limit: Take only this many problems, from the start. The scores are labelled as a slice.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or EvaluateConfig()
    problem_set = load_problem_set(choose_problem_form(problems, [model], config), limit)
    source = open_model(model, disable_chat_for_infilling(config, problem_set.problems))
    inputs = {"model": source.fingerprint, "problems": problem_set.fingerprint()}
    files = [*DRAWN.files, *GRADING_FILES, SCORES]
    reads = [problem_set.path]

    def evaluate_at_one_temperature(out: StrPath, config: EvaluateConfig) -> Result:
        also_valid = same_model(source, out, overwrite)
        with Output(out, "evaluate", files, config, inputs, overwrite, reads, [DRAWN], also_valid=also_valid) as output:
            redraw_if_outdated(config, source.profile, problem_set.problems, output)
            if output.reused:
                return output.reused
            config = resolve_defaults(config, source.profile, problem_set.problems, output)
            choose_isolation(config.isolation)  # a broken sandbox fails now rather than after the sampling
            prepare_environments(problem_set.problems, config)
            folder = output.path
            drawn = write_samples(source, problem_set.problems, config, folder)
            scores = _grade_and_score(
                folder / SAMPLES, drawn["samples"], problem_set, config, drawn["sampling"], folder
            )
            return output.finish(drawn | scores, problems_from=problem_set.origin(folder))

    return at_each_temperature(evaluate_at_one_temperature, out, config, "evaluate", inputs)


def _recorded_sampling_settings(samples_path: Path) -> Row:
    """Return the settings that the samples were drawn with, if they lie in a folder that codexlab wrote."""
    if samples_path.name != SAMPLES:
        return {}
    manifest = read_manifest(samples_path.parent)
    if not manifest:
        return {}
    return manifest["counts"].get("sampling") or {}


def _grade_and_score(
    samples_path: Path, num_samples: int, problem_set: ProblemSet, config: GradeConfig, sampling: Row, out: Path
) -> Row:
    """Write verdicts.jsonl and scores.json, and return the scores without the per-problem counts."""
    problems = problem_set.problems
    isolation = choose_isolation(config.isolation)
    write_verdicts(lambda: read_samples(samples_path, problems, config.extract_code), num_samples, config, out)
    remove_cache(out)

    # The protocol records everything that another run must match for the two scores to be comparable.
    protocol = {
        **sampling,
        "isolation": isolation,
        "limits": dataclasses.asdict(config.limits) | {"wall_seconds": config.limits.wall_limit},
        "rule": config.rule,
        "extract_code": config.extract_code or bool(sampling.get("chat")),
        "time_factor": max(problem.time_factor for problem in problems),
    }
    tally = Tally(read_samples(out / VERDICTS, problems))
    scores = score(tally, problem_set, config.k, protocol)
    write_json(out / SCORES, scores)
    return {key: value for key, value in scores.items() if key != "per_problem"}
