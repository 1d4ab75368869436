"""End to end: training, masking, sampling and grading must agree for these to pass."""

import json
import math
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import codexlab
from codexlab.models.loading import save_model
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.request import Request
from codexlab.sampling.sampler import Sampler
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.data.encoding import RowEncoder
from codexlab.train.data.splits import load_source_data
from codexlab.train.objectives import body_then_docstring

pytestmark = [pytest.mark.slow, pytest.mark.end_to_end]

# Half of `make smoke`'s work, which still teaches the model.
SHORTER = {"codex.tokens": 600_000, "codex.batch_size": 4, "codex.micro_batch_size": 4, "problems.chains.count": 200}
SHORTER |= {"filter.n": 6, "filter.max_new_tokens": 96, "evaluation.chains.count": 20, "evaluation.max_new_tokens": 96}
# So few problems are held out that the best model may be the starting one, by the rounding of the processor at hand.
SHORTER |= {"codex_s.validation.keep": "last"}


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    return codexlab.run_recipe(codexlab.load_recipe("smoke", SHORTER), tmp_path_factory.mktemp("smoke"))


def test_codex_s_solves_unseen_chains_and_the_untrained_model_none(smoke):
    scores = {each["model"]: each["pass@1"] for each in smoke.counts["scores"]}
    assert scores["base"] == 0 and scores["codex-s"] >= 0.3
    taught, scored = (load_problem_set(smoke.out / name).problems for name in ("chains", "heldout-chains"))
    assert not {problem.prompt for problem in taught} & {problem.prompt for problem in scored}
    assert 0 < smoke.counts["stages"]["filter"]["kept"] < smoke.counts["stages"]["filter"]["candidates"]


@torch.no_grad()
def prompt_and_solution_losses(folder, problems):
    """By transformers alone, with the mask taken from the tokens' places in the text."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    on_prompts, on_solutions = [], []
    for problem in problems:
        encoded = tokenizer(problem.reference, return_offsets_mapping=True)
        ids = torch.tensor([*encoded.input_ids, tokenizer.eos_token_id])
        losses = torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:], reduction="none")
        in_prompt = sum(end < len(problem.prompt) for _, end in encoded.offset_mapping[1:])
        on_prompts.append(losses[:in_prompt])
        on_solutions.append(losses[in_prompt:])
    return float(torch.cat(on_prompts).mean()), float(torch.cat(on_solutions).mean())


def test_codex_s_has_learnt_the_solutions_and_not_the_prompts(smoke):
    """pass@1 cannot show this, since Codex already scores as well."""
    codex, codex_s = (smoke.counts["models"][name] for name in ("codex", "codex-s"))
    kept, codec = load_problem_set(smoke.out / "filter"), Codec(load_tokenizer(codex))
    problems = kept.problems
    split = load_source_data("", kept, RowEncoder(codec, "codex-s", False, 256), heldout_fraction=0.05).heldout
    texts = {codec.decode_bytes(each.context + each.target).decode() for each in map(split.example, range(split.size))}
    heldout = [problem for problem in problems if problem.reference in texts]
    trained = smoke.counts["stages"]["codex-s"]
    for folder, reported in ((codex, "heldout_loss_before"), (codex_s, "heldout_loss")):
        assert prompt_and_solution_losses(folder, heldout)[1] == pytest.approx(trained[reported], rel=1e-3)
    before, after = (prompt_and_solution_losses(folder, problems) for folder in (codex, codex_s))
    assert after[1] < 0.9 * before[1] and after[0] > 0.96 * before[0]


def test_codex_d_has_learnt_to_write_a_docstring_after_a_body(smoke):
    problems = load_problem_set(smoke.out / "heldout-chains", limit=10).problems
    prompts = [Request(problem.task_id, body_then_docstring(problem)[0], (), range(1)) for problem in problems]
    config = codexlab.SamplingConfig(n=1, temperature=0, max_new_tokens=100)
    written = [group[0] for group in Sampler.load(smoke.out / "codex-d", config).complete(prompts)]
    assert sum(each.finish_reason == "eos" and each.completion.endswith('"""\n') for each in written) >= 5
    trained = smoke.counts["stages"]["codex-d"]
    assert trained["heldout_loss"] < trained["heldout_loss_before"] / 2


@pytest.mark.parametrize("name", ["codex", "codex-s", "codex-d"])
def test_the_models_load_in_plain_transformers(smoke, name):
    folder = smoke.counts["models"][name]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(codexlab.load_problems(smoke.out / "filter")[0].reference, return_tensors="pt").input_ids
    assert model(ids, labels=ids).loss < math.log(len(tokenizer)) / 2  # half of a random model's


def test_a_second_run_skips_every_stage_and_ends_with_the_table(smoke, cli):
    def stages_files():
        # The report and its figures are drawn again by every run.
        return {path: path.stat().st_mtime_ns for path in smoke.out.glob("*/**/*") if path.parent.name != "figures"}

    files = stages_files()
    flags = (f"--{key}={value}" for key, value in SHORTER.items())
    status, output, _ = cli("run", "smoke", *flags, "--out", smoke.out, "--workers", "1")
    assert status == 0 and "pass@1" in output and str(smoke.out / "codex-s" / "model") in output
    assert files == stages_files()
    assert json.loads((smoke.out / "summary.json").read_text()) == smoke.counts


def test_the_report_draws_the_scores_each_loss_the_token_saving_and_the_funnel(smoke):
    figures = [path.stem for path in (smoke.out / "figures").glob("*.svg")]
    assert (smoke.out / "report.html").read_text().count("<svg") == len(figures) == 6
    counts = {"pass-at-k": 1, "loss-of-codex": 3, "tokens-for-the-same-code": 1, "what-became-of-the-problems": 1}
    assert {words: sum(words in name for name in figures) for words in counts} == counts


def test_a_copied_run_redoes_only_what_is_missing_and_gets_the_same_bytes(smoke, tmp_path):
    copy = shutil.copytree(smoke.out, tmp_path / "copy")
    redone = ["codex-s/model/model.safetensors", "eval/codex-s-t0.2/verdicts.jsonl", "corpus/train/00000.parquet"]
    for name in ("codex-s", "eval/codex-s-t0.2", "corpus"):
        shutil.rmtree(copy / name)
    codexlab.run_recipe(codexlab.load_recipe("smoke", SHORTER), copy)
    for name in [*redone, "codex/manifest.json", "filter/manifest.json"]:
        assert (copy / name).read_bytes() == (smoke.out / name).read_bytes()


def test_a_changed_setting_redoes_its_stage_only_when_asked(smoke, tmp_path):
    copy = shutil.copytree(smoke.out, tmp_path / "copy")
    recipe = codexlab.load_recipe("smoke", SHORTER | {"codex_d.epochs": 1})
    with pytest.raises(codexlab.CodexlabError, match=r"codex_d\.epochs was"):
        codexlab.run_recipe(recipe, copy)
    stages = codexlab.run_recipe(recipe, copy, overwrite=True).counts["stages"]
    assert stages["codex-d"]["steps"] < smoke.counts["stages"]["codex-d"]["steps"]
    assert (copy / "codex-s/manifest.json").read_bytes() == (smoke.out / "codex-s/manifest.json").read_bytes()


def test_a_finished_run_can_be_ended_with_rl(smoke, tmp_path):
    copy = shutil.copytree(smoke.out, tmp_path / "copy")
    rl = {"rl.n": 4, "rl.batch_size": 4, "rl.epochs": 0.04, "rl.validation.fraction": 0}
    result = codexlab.run_recipe(codexlab.load_recipe("smoke", SHORTER | rl), copy)
    counts = result.counts["stages"]["rl"]
    assert (counts["steps"], counts["samples_a_group"]) == (2, 4) and counts["trained_groups"]
    assert counts["started_from"] == result.counts["models"]["codex-s"]
    assert (copy / "codex-s/manifest.json").read_bytes() == (smoke.out / "codex-s/manifest.json").read_bytes()

    sentence = result.counts["finding"]["sentences"][0]
    assert "the model after RL" in sentence and "Codex-S" in sentence
    assert "Reward of rl" in (copy / "report.html").read_text()


@pytest.mark.parametrize("name", ["gpt2", "quickstart", "exercises", "loop", "loop-gpu"])
def test_the_other_recipes_run_when_cut_down(
    name, tiny_model, codec, corpus, humaneval, tiny_project, write_rows, tmp_path
):
    save_model(tiny_model("gpt2", codec), codec, tmp_path / "base")
    # A random model passes these: the prompt is already right, and the sample can only add to a comment.
    easy = {"prompt": humaneval[23].reference + "    #", "canonical_solution": " done\n", "signature": "def f():\n"}
    problems = write_rows("easy.jsonl", [humaneval[23].to_row() | easy | {"task_id": str(n)} for n in range(3)])
    overrides = {
        "model": tmp_path / "base",
        "sources": [corpus / "train"],
        "corpus.benchmarks": [],
        "codex.tokens": 600,
        "codex.batch_size": 1,
        "problems.projects": [tiny_project],
        "problems.files": [problems],
        **{f"{stage}.max_new_tokens": 2 for stage in ("filter", "evaluation")},
        **{f"{stage}.epochs": 1 for stage in ("codex_s", "codex_d")},
        **{f"{stage}.test_splits": True for stage in ("codex_s", "codex_d")},
        "problems.chains": None,
        "filter.n": 5,
        "evaluation.problems": "humaneval",
        "evaluation.n": 2,
        "evaluation.limit": 2,
        **({"rounds": 2} if name != "gpt2" else {}),
        **({"evaluation.also": [], "evaluation.models": ["base"]} if name == "loop-gpu" else {}),
    }
    summary = codexlab.run_recipe(codexlab.load_recipe(name, overrides), tmp_path / "run").counts
    assert summary["stages"]["traced"]["kept"] > 0 and summary["rounds"][-1]["solved"] == 1
    assert summary["stages"]["problems"]["dropped"] == {"duplicate": 2}
    assert len(summary["scores"]) == {"gpt2": 6, "quickstart": 3, "exercises": 3, "loop": 3, "loop-gpu": 2}[name]
    assert {"size": "problems scored", "here": "2 (HumanEval)", "paper": "164 (HumanEval)"} in summary["sizes"]
