"""`grade` and `evaluate`."""

import dataclasses
from pathlib import Path

from codexlab.eval.samples import answers_functions, check_samples, read_samples
from codexlab.eval.scores import SCORES, Tally, score
from codexlab.eval.verdicts import GRADING_FILES, RunningConfig, forget_cache, write_verdicts
from codexlab.io.errors import require
from codexlab.io.files import StrPath, write_json
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import file_digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.sample import SAMPLES, VERDICTS
from codexlab.problems.sets import ProblemSet, function_form, load_problem_set, stage_file
from codexlab.sampling.asking import for_problems, in_trained_form, redraw_if_outdated, settled
from codexlab.sampling.config import SamplingConfig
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
        rule: How a contest's answers are compared. any_case takes YES for Yes. lenient is APPS's own grader's rule,
            for comparison with published scores.
        extract_code: Treat every sample as a chat reply. By default, those that are no program and open a code block.
        stop_at_first_failure: Run no test after the first that fails. It gives the same scores sooner, and
            tests_passed then counts only those before it.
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
    path = stage_file(samples, SAMPLES)
    chosen = load_problem_set((answers_functions(path) and function_form(problems)) or problems)
    total = check_samples(path, chosen.problems)
    inputs = {"samples": file_digest(path), "problems": chosen.fingerprint()}
    files = [*GRADING_FILES, SCORES]
    reads = [path, chosen.path]
    with Output(out, "grade", files, config, inputs, overwrite, reads) as output:
        if output.reused:
            return output.reused
        sampled = read_manifest(path.parent) if path.name == SAMPLES else None
        sampling = sampled["counts"].get("sampling") if sampled else None
        scores = _grade(path, total, chosen, config, sampling, output.path)
        return output.finish(scores, problems_from=chosen.origin(output.path))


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
    chosen = load_problem_set(in_trained_form(problems, [model], config), limit)
    source = open_model(model, for_problems(config, chosen.problems))
    inputs = {"model": source.fingerprint, "problems": chosen.fingerprint()}
    files = [*DRAWN.files, *GRADING_FILES, SCORES]
    reads = [chosen.path]

    def at_one_temperature(out: StrPath, config: EvaluateConfig) -> Result:
        same = same_model(source, out, overwrite)
        with Output(out, "evaluate", files, config, inputs, overwrite, reads, [DRAWN], also_valid=same) as output:
            redraw_if_outdated(config, source.habits, chosen.problems, output)
            if output.reused:
                return output.reused
            config = settled(config, source.habits, chosen.problems, output)
            choose_isolation(config.isolation)  # fails now rather than after the sampling
            drawn = write_samples(source, chosen.problems, config, output.path)
            scores = _grade(output.path / SAMPLES, drawn["samples"], chosen, config, drawn["sampling"], output.path)
            return output.finish(drawn | scores, problems_from=chosen.origin(output.path))

    return at_each_temperature(at_one_temperature, out, config, "evaluate", inputs)


def _grade(path: Path, total: int, problems: ProblemSet, config: GradeConfig, sampling: Row | None, out: Path) -> Row:
    isolation = choose_isolation(config.isolation)
    write_verdicts(lambda: read_samples(path, problems.problems, config.extract_code), total, config, out)
    forget_cache(out)
    limits = dataclasses.asdict(config.limits) | {"wall_seconds": config.limits.wall_limit}
    protocol = {**(sampling or {}), "isolation": isolation, "limits": limits}
    protocol |= {"rule": config.rule, "extract_code": config.extract_code or bool(protocol.get("chat"))}
    protocol["time_factor"] = max(problem.time_factor for problem in problems.problems)
    scores = score(Tally(read_samples(out / VERDICTS, problems.problems)), problems, config.k, protocol)
    write_json(out / SCORES, scores)
    return {key: value for key, value in scores.items() if key != "per_problem"}
