"""Each command's name, and the function behind it."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence

import codexlab
from codexlab.cli.configs import describe_configs, find_configs
from codexlab.cli.doctor import describe_machine, doctor
from codexlab.cli.reproduce import reproducer
from codexlab.cli.usages import USAGES
from codexlab.distributed.ranks import launched_processes, run_on_rank_zero
from codexlab.eval.scores import read_scores
from codexlab.eval.studies.temperature import temperature_curves
from codexlab.io.errors import CodexlabError, exit_status, printable, require, suggest
from codexlab.io.jsonl import Row
from codexlab.io.progress import is_main_process
from codexlab.models.export.stage import describe_export
from codexlab.outputs.command import Command
from codexlab.outputs.folder import Result
from codexlab.recipes.summary import describe_run
from codexlab.report.datasets import describe_shown
from codexlab.report.page import VIEWS
from codexlab.report.scaling import FIT_VIEW, forecast_table
from codexlab.report.tables import Table, breakdown_table, comparison_table, corpus_table, scores_table
from codexlab.report.views import View
from codexlab.sampling.temperatures import temperature_folders
from codexlab.train.command import TRAIN
from codexlab.train.measuring import describe_loss


def _describe_scores(result: Result) -> str:
    if "temperatures" in result.counts:
        each_run = [read_scores(folder) for folder in temperature_folders(result.out)]
        table = scores_table([(scores["protocol"]["model"], scores) for scores in each_run])
        study = temperature_curves({scores["protocol"]["temperature"]: scores for scores in each_run})
        return f"{table.as_text()}\n\n{VIEWS['study temperature'].table(study).as_text()}\nOutput: {result.out}"
    scores = result.counts
    tables = [scores_table([(scores["protocol"].get("model", "?"), scores)]), breakdown_table(scores)]
    failures = ", ".join(f"{kind} {count:,}" for kind, count in scores["failures"].items())
    ending = f"Failures: {printable(failures) or 'none'}\nOutput: {result.out}"
    return "\n\n".join([*(table.as_text() for table in tables if table), ending])


def _describe_dataset(result: Result) -> str:
    return f"{describe_shown(result.counts)}\nOutput: {result.out}"


def _table_of(tabulate: Callable[[Row], Table]) -> Callable[[Result], str]:
    return lambda result: f"{tabulate(result.counts).as_text()}\nOutput: {result.out}"


def _all_tables(view: View, result: Result) -> str:
    return "\n\n".join(table.as_text() for table in view.tables(result.counts)) + f"\nOutput: {result.out}"


def _describe_fit(result: Result) -> str:
    return forecast_table(result.counts).as_text() if result.counts.get("dry_run") else _all_tables(FIT_VIEW, result)


def _with_views(functions: dict[str, Callable[..., Result]]) -> dict[str, Command]:
    return {name: Command(function, _table_of(VIEWS[name].table)) for name, function in functions.items()}


def _run_step(arguments: list[str]) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # a step's result is progress, and --json must stand alone
        _dispatch(arguments)


COMMANDS = {
    "run": Command(codexlab.run_recipe, describe_run, packaged="recipes"),
    "corpus build": Command(codexlab.build_corpus, _table_of(corpus_table)),
    "corpus pack": Command(codexlab.pack_corpus),
    "tokenizer extend": Command(codexlab.extend_tokenizer),
    "tokenizer train": Command(codexlab.train_tokenizer),
    "problems trace": Command(codexlab.trace_problems, _describe_dataset),
    "problems mine": Command(codexlab.mine_problems, _describe_dataset),
    "problems import": Command(codexlab.import_problems),
    "problems chains": Command(codexlab.make_chains),
    "problems filter": Command(codexlab.filter_problems),
    "problems export": Command(codexlab.export_problems),
    "problems show": Command(codexlab.show_problems, describe_shown),
    "train": TRAIN,
    "loss": Command(codexlab.measure_loss, describe_loss),
    "export": Command(codexlab.export_model, describe_export),
    "scaling run": Command(codexlab.run_scaling, _describe_fit, packaged="scaling"),
    "scaling fit": Command(codexlab.fit_scaling, _describe_fit),
    **_with_views({"scaling evaluate": codexlab.evaluate_scaling}),
    "generate": Command(codexlab.generate),
    "sample": Command(codexlab.sample),
    "grade": Command(codexlab.grade, _describe_scores),
    "evaluate": Command(codexlab.evaluate, _describe_scores),
    "compare": Command(codexlab.compare, lambda comparison: comparison_table(comparison).as_text()),
    "study arms": Command(codexlab.study_arms, functools.partial(_all_tables, VIEWS["study arms"])),
    **_with_views(
        {
            "rank": codexlab.rank,
            "study temperature": codexlab.study_temperature,
            "study bleu": codexlab.study_bleu,
            "study estimator": codexlab.study_estimator,
        }
    ),
    "describe": Command(codexlab.describe),
    **_with_views(
        {
            "describe grade": codexlab.grade_docstrings,
            "describe proxy": codexlab.grade_docstrings_by_proxy,
            "probe chains": codexlab.probe_chains,
            "probe binding": codexlab.probe_binding,
            "probe misalignment": codexlab.probe_misalignment,
            "probe insecure": codexlab.probe_insecure,
            "probe memorization": codexlab.probe_memorization,
        }
    ),
    "report": Command(codexlab.write_report),
    "reproduce": Command(reproducer(_run_step), lambda done: "\n".join(done["commands"]), packaged="reproduce"),
    "configs": Command(find_configs, describe_configs),
    "doctor": Command(doctor, describe_machine),
}
COMMANDS |= {name: dataclasses.replace(COMMANDS[name], usage=usage) for name, usage in USAGES.items()}
_SAMPLING: tuple[str, ...] = ("sample", "evaluate", "problems filter", "study arms", "describe", "describe proxy")
_SAMPLING += ("probe chains", "probe binding", "probe misalignment", "probe insecure")


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if arguments is None else arguments)))


def _run(name: str, command: Command, arguments: list[str]) -> None:
    action = functools.partial(command.run, f"codexlab {name}", arguments)
    if name in _SAMPLING:
        run_on_rank_zero(action)
    elif name == "train":
        action(quiet=not is_main_process())
    else:
        require(
            launched_processes() == 1,
            f"`{name}` does not run under a launcher; only those that train or sample do. Start it by itself.",
        )
        action()


def _dispatch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(f"codexlab {codexlab.__version__}")
        return
    for length in (2, 1):
        if (name := " ".join(arguments[:length])) in COMMANDS:
            _run(name, COMMANDS[name], arguments[length:])
            return
    given = [argument for argument in arguments if argument not in ("-h", "--help", "--help_all")]
    listed = [name for name in COMMANDS if name.split()[: len(given)] == given]
    if not listed:
        attempt = " ".join(given[: 2 if any(name.startswith(f"{given[0]} ") for name in COMMANDS) else 1])
        raise CodexlabError(f"Unknown command '{attempt}'. {suggest(attempt, COMMANDS)}")
    print("usage: codexlab COMMAND [--help]\n\nTo begin: codexlab run quickstart --out runs/quickstart\n")
    for name in listed:
        print(f"  {name:<19} {COMMANDS[name].summary}")
