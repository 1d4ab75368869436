"""What a run ends with: summary.json, and its finding on one screen."""

import shlex
import textwrap
from collections.abc import Iterator, Mapping

from codexlab.eval.pass_rate_filter import kept_too_few
from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.recipes.config import Recipe
from codexlab.recipes.repository import describe_repository_run
from codexlab.report.arms import finding_table
from codexlab.report.page import REPORT

_WIDTH = 100
_MAX_SCORE_COLUMNS = 3
_PROMPT_LINES = 8
_SAMPLE_LINES = 4


def summarise(recipe: Recipe, counts: dict[str, Row], models: Mapping[str, str]) -> Row:
    """Gather the counts of a run's stages, which are given by folder, into its summary."""
    scores = []
    for folder, stage_counts in counts.items():
        if folder.startswith("eval/"):  # such as eval/codex-s-t0.2
            model = folder.removeprefix("eval/").rpartition("-t")[0]
            scores.append({"model": model, "folder": folder, **stage_counts})
    sizes = _sizes_beside_the_papers(recipe, counts, scores)
    return {
        "description": recipe.description.strip(),
        "models": dict(models),
        "scores": scores,
        "sizes": [{"size": size, "here": here, "paper": paper} for size, here, paper in sizes],
        "stages": {folder: stage_counts for folder, stage_counts in counts.items() if not folder.startswith("eval")},
    }


def _sizes_beside_the_papers(
    recipe: Recipe, counts: dict[str, Row], scores: list[Row]
) -> Iterator[tuple[str, str, str]]:
    """Yield each size's name, its value in this run, and its value in the paper."""
    trained = counts["codex" if recipe.ends_with_codex else "codex-s"]
    yield "non-embedding parameters", f"{trained['non_embedding_parameters']:,}", "12M to 12B"

    codex = counts.get("codex")
    if codex:
        corpus_bytes = counts["corpus"]["train_bytes"] + counts["corpus"]["heldout_bytes"]
        warmup_steps = codex.get("warmup_steps", recipe.codex.optim.warmup_steps)  # an earlier release stored none
        yield "corpus", f"{corpus_bytes / 1e6:,.1f} MB", "159 GB"
        yield "Codex's training tokens", f"{codex['tokens']:,}", "100 billion"
        yield "context, in tokens", f"{codex['context_length']:,}", "2,048 (GPT-3's)"
        yield "warm-up steps", f"{warmup_steps:,}", "175"

    first_filter = counts.get("filter") or counts.get("round-2/filter")
    if first_filter:
        yield "problems given to the filter", f"{first_filter['candidates']:,}", "about 50,000"
        yield "filter's samples a problem", f"{recipe.filter.n:,}", "100"
    if scores:
        yield "problems scored", f"{scores[0]['problems']:,} ({scores[0]['benchmark']})", "164 (HumanEval)"
        yield "scored samples a problem", f"{recipe.evaluation.n:,}", "200"


def describe_run(result: Result) -> str:
    """Return the screen that a run ends with: its finding, its stages, an example, and what to try next."""
    summary = result.counts
    if not summary["rounds"]:
        return describe_repository_run(result)

    finding = summary["finding"]
    blocks = []
    if finding:
        blocks.append("\n".join(textwrap.fill(printable(sentence), _WIDTH) for sentence in finding["sentences"]))
        blocks.append(finding_table(finding, _MAX_SCORE_COLUMNS).as_text())
    blocks.append(textwrap.fill(" ".join(_stage_sentences(summary)), _WIDTH))
    if finding and finding["example"]:
        blocks.append("\n".join(_example_lines(finding["example"])))
    blocks.append("\n".join(_next_steps(result)))
    return "\n" + "\n\n".join(blocks)


def _stage_sentences(summary: Row) -> Iterator[str]:
    stages = summary["stages"]
    for folder, title in (("codex", "Codex"), ("codex-d", "Codex-D")):
        counts = stages.get(folder)
        if counts and counts["heldout_loss"] is not None:
            before, after = counts["heldout_loss_before"], counts["heldout_loss"]
            yield f"{title}'s held-out loss went from {before:.3f} to {after:.3f}."
    for round_counts in summary["rounds"]:
        yield _round_sentence(round_counts, stages)
    if rl := stages.get("rl"):
        yield f"RL drew {rl['groups']:,} groups of samples, and trained on {rl['trained_groups']:,}."


def _round_sentence(round_counts: Row, stages: Row) -> str:
    if round_counts["sampled"] is None:
        return f"Round 1 trained Codex-S on all {round_counts['references']:,} problems, with no filter."
    if round_counts["round"] == 1:
        counts = stages["filter"]
        ending = ", too few: see --unfiltered." if kept_too_few(counts) else "."
        return f"The filter kept {counts['kept']:,} of {counts['candidates']:,} problems{ending}"
    counts = stages[f"{round_counts['model']}/filter"]
    return (
        f"Round {round_counts['round']}'s filter kept {counts['kept']:,} of {counts['candidates']:,}, "
        f"and the data holds {round_counts['own_solutions']:,} passing samples."
    )


def _example_lines(example: Row) -> Iterator[str]:
    before, after = example["models"]
    yield f"{printable(example['task_id'])}, one of the problems that gained most:"
    yield from _excerpt(example["prompt"], _PROMPT_LINES, from_end=True)
    yield f"  {before}, which never passes:"
    yield from _excerpt(example["before"], _SAMPLE_LINES)
    yield f"  {after}, which passes {example['passed']} of {example['samples']} times:"
    yield from _excerpt(example["after"], _SAMPLE_LINES)


def _excerpt(code: str, max_lines: int, from_end: bool = False) -> list[str]:
    """Return the first or last lines of the code, indented, with `...` in place of the rest."""
    lines = [printable(line.expandtabs(4))[:_WIDTH] for line in code.split("\n") if line.strip()]
    room = max_lines - 1
    if not lines:
        lines = ["(nothing)"]
    elif len(lines) > max_lines and from_end:
        lines = ["...", *lines[-room:]]
    elif len(lines) > max_lines:
        lines = [*lines[:room], "    ..."]
    return [f"    {line}" for line in lines]


def _next_steps(result: Result) -> Iterator[str]:
    rounds = result.counts["rounds"]
    model = shlex.quote(result.counts["models"].get("rl") or result.counts["models"][rounds[-1]["model"]])
    scores_folder = shlex.quote(str(result.out / "humaneval"))
    yield f"Next, open {result.out / REPORT}, add --rounds {len(rounds) + 1} to this command, or try:"
    yield f"  codexlab generate {model} 'def is_prime(n):'"
    yield f"  codexlab evaluate {model} -n 10 -k 1 --temperature 0.2 --out {scores_folder}"
