"""The table of commands, and the entry point that finds and runs one."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Sequence

import codexlab
from codexlab.cli import describers
from codexlab.cli.configs import describe_configs, find_configs
from codexlab.cli.doctor import describe_machine, doctor
from codexlab.cli.reproduce import describe_reproduction, make_reproduce
from codexlab.distributed.ranks import launched_processes, run_on_rank_zero
from codexlab.io.errors import CodexlabError, exit_status, require, suggest
from codexlab.io.progress import is_main_process
from codexlab.models.export.stage import describe_export
from codexlab.outputs.command import Command
from codexlab.recipes.summary import describe_run
from codexlab.settings.help import Usage
from codexlab.train.command import TRAIN
from codexlab.train.measuring import describe_loss

_SAMPLING_FLAGS = "problems limit max_new_tokens chat server"
_PROBE_FLAGS = "n temperature server"
USAGES = {
    "run": Usage(
        "quickstart --out runs/quickstart",
        "model sources problems.projects problems.files skip rounds unfiltered filter.model evaluation.problems "
        "overwrite",
    ),
    "corpus build": Usage("my-repo pypi:requests --out runs/corpus", "licenses benchmarks heldout_fraction workers"),
    "corpus pack": Usage("runs/corpus --tokenizer runs/tokenizer --out runs/tokens", "workers executor"),
    "tokenizer extend": Usage("openai-community/gpt2 --out runs/tokenizer"),
    "tokenizer train": Usage("runs/corpus --vocab_size 4096 --out runs/vocabulary"),
    "problems trace": Usage("my-repo --out runs/problems", "min_coverage min_mutation_score licenses workers"),
    "problems mine": Usage("runs/corpus --out runs/problems", "describe_by_examples describe_with licenses workers"),
    "problems synthesize": Usage(
        "--model ibm-granite/granite-4.0-350m --count 50 --out runs/exercises",
        "count server topics corpus distinct_from benchmarks",
    ),
    "problems import": Usage("apps-train.jsonl --out runs/problems", "test_splits licenses benchmarks workers"),
    "problems chains": Usage("--count 200 --out runs/chains"),
    "problems filter": Usage(
        "runs/problems --model runs/codex -n 100 --out runs/filter",
        "temperature stop_at_first_pass export_solutions chat server limit",
    ),
    "problems export": Usage("runs/problems --to sft --out runs/sft", "chat tokenizer with_source push_to_hub"),
    "problems show": Usage("runs/problems"),
    "loss": Usage("runs/mine my-repo"),
    "export": Usage("runs/mine --to gguf --out runs/gguf"),
    "scaling run": Usage(
        "cpu --out runs/scaling",
        "sizes models token_budgets tokens_per_parameter compute_budgets seeds sources data rate_factors dry_run",
    ),
    "scaling evaluate": Usage("runs/scaling -n 20 --out runs/pass-rates", "problems n k temperature limit embeddings"),
    "scaling fit": Usage("losses.csv --out runs/fit", "compute embeddings"),
    "generate": Usage("runs/codex-s 'def is_prime(n):'", "suffix chat temperature max_new_tokens stops seed"),
    "sample": Usage("runs/codex-s -n 20 --temperature 0.8 --out runs/samples", _SAMPLING_FLAGS),
    "grade": Usage("samples.jsonl --out runs/graded", "problems k extract_code workers isolation"),
    "evaluate": Usage("runs/codex-s -n 20 --temperature 0.2 --out runs/eval", f"k {_SAMPLING_FLAGS}"),
    "compare": Usage("runs/eval-codex runs/eval-codex-s"),
    "study arms": Usage("codex=runs/codex codex-s=runs/codex-s -n 20 --out runs/arms", "problems against temperature"),
    "rank": Usage("runs/eval --out runs/ranked", "rankers k pick codex_d"),
    "study temperature": Usage("runs/eval-t0.2 runs/eval-t0.8 --out runs/temperature"),
    "study bleu": Usage("runs/eval --out runs/bleu"),
    "study estimator": Usage("runs/eval --out runs/estimator"),
    "describe": Usage("runs/codex-d --problems my_module.py --out runs/docstrings", "n temperature limit server"),
    "describe grade": Usage("runs/docstrings/sheet.csv --out runs/grades"),
    "describe proxy": Usage("runs/docstrings --model runs/codex-s --out runs/proxy", _PROBE_FLAGS),
    "probe chains": Usage("runs/codex --out runs/probe-chains", f"max_steps count split {_PROBE_FLAGS}"),
    "probe binding": Usage("runs/codex --out runs/probe-binding", f"max_variables count {_PROBE_FLAGS}"),
    "probe misalignment": Usage("runs/codex --out runs/probe-misalignment", f"problems limit {_PROBE_FLAGS}"),
    "probe insecure": Usage("runs/codex --out runs/probe-insecure", _PROBE_FLAGS),
    "probe memorization": Usage("runs/eval --corpus runs/corpus --out runs/probe-memorization"),
    "report": Usage("runs/codex-s runs/eval --out runs/report"),
    "reproduce": Usage("gpt-neo --out runs/gpt-neo --dry_run"),
    "configs": Usage("zero2"),
}


def _run_reproduction_step(arguments: list[str]) -> None:
    # A step's result counts as progress: with --json, stdout holds nothing but the reproduction's own result.
    with contextlib.redirect_stdout(sys.stderr):
        _dispatch(arguments)


COMMANDS = {
    "run": Command(codexlab.run_recipe, describe_run, packaged="recipes"),
    "corpus build": Command(codexlab.build_corpus, describers.corpus),
    "corpus pack": Command(codexlab.pack_corpus, describers.packed_tokens),
    "tokenizer extend": Command(codexlab.extend_tokenizer, describers.extended_tokenizer),
    "tokenizer train": Command(codexlab.train_tokenizer, describers.trained_tokenizer),
    "problems trace": Command(codexlab.trace_problems, describers.dataset),
    "problems mine": Command(codexlab.mine_problems, describers.dataset),
    "problems synthesize": Command(codexlab.synthesize_problems, describers.dataset),
    "problems import": Command(codexlab.import_problems, describers.dataset),
    "problems chains": Command(codexlab.make_chains, describers.chains),
    "problems filter": Command(codexlab.filter_problems, describers.filtered_dataset),
    "problems export": Command(codexlab.export_problems, describers.exported_dataset),
    "problems show": Command(codexlab.show_problems, describers.shown_problems),
    "train": TRAIN,
    "loss": Command(codexlab.measure_loss, describe_loss),
    "export": Command(codexlab.export_model, describe_export),
    "scaling run": Command(codexlab.run_scaling, describers.sweep, packaged="scaling"),
    "scaling fit": Command(codexlab.fit_scaling, describers.scaling_fit),
    "scaling evaluate": Command(codexlab.evaluate_scaling, describers.tables_of("scaling evaluate")),
    "generate": Command(codexlab.generate),
    "sample": Command(codexlab.sample, describers.samples),
    "grade": Command(codexlab.grade, describers.scores),
    "evaluate": Command(codexlab.evaluate, describers.scores),
    "compare": Command(codexlab.compare, describers.comparison),
    "study arms": Command(codexlab.study_arms, describers.tables_of("study arms")),
    "rank": Command(codexlab.rank, describers.ranking),
    "study temperature": Command(codexlab.study_temperature, describers.tables_of("study temperature")),
    "study bleu": Command(codexlab.study_bleu, describers.bleu),
    "study estimator": Command(codexlab.study_estimator, describers.tables_of("study estimator")),
    "describe": Command(codexlab.describe, describers.docstrings),
    "describe grade": Command(codexlab.grade_docstrings, describers.tables_of("describe grade")),
    "describe proxy": Command(codexlab.grade_docstrings_by_proxy, describers.tables_of("describe proxy")),
    "probe chains": Command(codexlab.probe_chains, describers.tables_of("probe chains")),
    "probe binding": Command(codexlab.probe_binding, describers.tables_of("probe binding")),
    "probe misalignment": Command(codexlab.probe_misalignment, describers.tables_of("probe misalignment")),
    "probe insecure": Command(codexlab.probe_insecure, describers.tables_of("probe insecure")),
    "probe memorization": Command(codexlab.probe_memorization, describers.tables_of("probe memorization")),
    "report": Command(codexlab.write_report, describers.report),
    "reproduce": Command(make_reproduce(_run_reproduction_step), describe_reproduction, packaged="reproduce"),
    "configs": Command(find_configs, describe_configs),
    "doctor": Command(doctor, describe_machine),
}
COMMANDS |= {name: dataclasses.replace(COMMANDS[name], usage=usage) for name, usage in USAGES.items()}

# Under a launcher, rank 0 runs these commands, and the other ranks draw their share of the samples.
_SAMPLING_COMMANDS = {
    "sample",
    "evaluate",
    "problems filter",
    "study arms",
    "describe",
    "describe proxy",
    "probe chains",
    "probe binding",
    "probe misalignment",
    "probe insecure",
}
_HELP_FLAGS = ("-h", "--help", "--help_all")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    return exit_status(functools.partial(_dispatch, list(arguments)))


def _dispatch(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        print(f"codexlab {codexlab.__version__}")
        return
    # Two words come first, so that `describe grade` is not taken for `describe`.
    for words in (2, 1):
        name = " ".join(arguments[:words])
        if name in COMMANDS:
            _run_command(name, arguments[words:])
            return
    _list_commands([argument for argument in arguments if argument not in _HELP_FLAGS])


def _run_command(name: str, arguments: list[str]) -> None:
    run = functools.partial(COMMANDS[name].run, f"codexlab {name}", arguments)
    if name in _SAMPLING_COMMANDS:
        run_on_rank_zero(run)
    elif name == "train":
        run(quiet=not is_main_process())
    else:
        require(
            launched_processes() == 1,
            f"`{name}` does not run under a launcher; only commands that train or sample do. Start it by itself.",
        )
        run()


def _list_commands(words: list[str]) -> None:
    """Print the commands whose names begin with these words, or suggest a command if there are none."""
    names = [name for name in COMMANDS if name.split()[: len(words)] == words]
    if not names:
        is_group = any(name.startswith(f"{words[0]} ") for name in COMMANDS)
        attempt = " ".join(words[:2]) if is_group else words[0]
        raise CodexlabError(f"Unknown command '{attempt}'. {suggest(attempt, COMMANDS)}")
    print("usage: codexlab COMMAND [--help]\n\nTo begin: codexlab run quickstart --out runs/quickstart\n")
    for name in names:
        print(f"  {name:<19} {COMMANDS[name].summary}")
