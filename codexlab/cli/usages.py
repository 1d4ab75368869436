"""What each command's `--help` shows: an example, and the flags that matter."""

from codexlab.settings.help import Usage

_SAMPLING_FLAGS = "problems limit max_new_tokens chat server"
_PROBE_FLAGS = "n temperature server"
USAGES = {
    "run": Usage(
        "quickstart --out runs/quickstart",
        "model sources problems.projects problems.files rounds unfiltered filter.model evaluation.problems overwrite",
    ),
    "corpus build": Usage("my-repo pypi:requests --out runs/corpus", "licenses benchmarks heldout_fraction workers"),
    "corpus pack": Usage("runs/corpus --tokenizer runs/tokenizer --out runs/tokens", "workers executor"),
    "tokenizer extend": Usage("openai-community/gpt2 --out runs/tokenizer"),
    "tokenizer train": Usage("runs/corpus --vocab_size 4096 --out runs/vocabulary"),
    "problems trace": Usage("my-repo --out runs/problems", "min_coverage min_mutation_score licenses workers"),
    "problems mine": Usage("runs/corpus --out runs/problems", "describe_by_examples describe_with licenses workers"),
    "problems import": Usage("apps-train.jsonl --out runs/problems", "test_splits licenses benchmarks workers"),
    "problems chains": Usage("--count 200 --out runs/chains"),
    "problems filter": Usage(
        "runs/problems --model runs/codex -n 100 --out runs/filter",
        "temperature stop_at_first_pass export_solutions chat server limit",
    ),
    "problems export": Usage("runs/problems --to sft --out runs/sft", "chat tokenizer push_to_hub"),
    "problems show": Usage("runs/problems"),
    "loss": Usage("runs/mine my-repo"),
    "export": Usage("runs/mine --to gguf --out runs/gguf"),
    "scaling run": Usage(
        "cpu --out runs/scaling",
        "sizes token_budgets tokens_per_parameter compute_budgets seeds sources data rate_factors dry_run",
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
    "probe chains": Usage("runs/codex --out runs/probe-chains", f"max_steps count {_PROBE_FLAGS}"),
    "probe binding": Usage("runs/codex --out runs/probe-binding", f"max_variables count {_PROBE_FLAGS}"),
    "probe misalignment": Usage("runs/codex --out runs/probe-misalignment", f"problems limit {_PROBE_FLAGS}"),
    "probe insecure": Usage("runs/codex --out runs/probe-insecure", _PROBE_FLAGS),
    "probe memorization": Usage("runs/eval --corpus runs/corpus --out runs/probe-memorization"),
    "report": Usage("runs/codex-s runs/eval --out runs/report"),
    "reproduce": Usage("gpt-neo --out runs/gpt-neo --dry_run"),
    "configs": Usage("zero2"),
}
