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
_MOST_COLUMNS = 3
_PROMPT_LINES = 8
_SAMPLE_LINES = 4


def summarise(recipe: Recipe, counts: dict[str, Row], models: Mapping[str, str]) -> Row:
    scores = [
        {"model": folder.removeprefix("eval/").rpartition("-t")[0], "folder": folder, **each}
        for folder, each in counts.items()
        if folder.startswith("eval/")
    ]
    return {
        "description": recipe.description.strip(),
        "models": dict(models),
        "scores": scores,
        "sizes": [{"size": size, "here": here, "paper": paper} for size, here, paper in _sizes(recipe, counts, scores)],
        "stages": {folder: each for folder, each in counts.items() if not folder.startswith("eval")},
    }


def _sizes(recipe: Recipe, counts: dict[str, Row], scores: list[Row]) -> Iterator[tuple[str, str, str]]:
    trained = counts["codex" if recipe.ends_with_codex else "codex-s"]
    yield "non-embedding parameters", f"{trained['non_embedding_parameters']:,}", "12M to 12B"
    if codex := counts.get("codex"):
        corpus = counts["corpus"]
        yield "corpus", f"{(corpus['train_bytes'] + corpus['heldout_bytes']) / 1e6:,.1f} MB", "159 GB"
        yield "Codex's training tokens", f"{codex['tokens']:,}", "100 billion"
        yield "context, in tokens", f"{codex['context_length']:,}", "2,048 (GPT-3's)"
        yield "warm-up steps", f"{codex.get('warmup_steps', recipe.codex.optim.warmup_steps):,}", "175"
    if first := counts.get("filter") or counts.get("round-2/filter"):
        yield "problems given to the filter", f"{first['candidates']:,}", "about 50,000"
        yield "filter's samples a problem", f"{recipe.filter.n:,}", "100"
    if scores:
        yield "problems scored", f"{scores[0]['problems']:,} ({scores[0]['benchmark']})", "164 (HumanEval)"
        yield "scored samples a problem", f"{recipe.evaluation.n:,}", "200"


def describe_run(result: Result) -> str:
    if not result.counts["rounds"]:
        return describe_repository_run(result)
    finding = result.counts["finding"]
    blocks = []
    if finding:
        blocks.append("\n".join(textwrap.fill(printable(each), _WIDTH) for each in finding["sentences"]))
        blocks.append(finding_table(finding, _MOST_COLUMNS).as_text())
    blocks.append(textwrap.fill(" ".join(_stages(result.counts)), _WIDTH))
    if finding and finding["example"]:
        blocks.append("\n".join(_example(finding["example"])))
    return "\n" + "\n\n".join([*blocks, "\n".join(_next_steps(result))])


def _stages(summary: Row) -> Iterator[str]:
    stages = summary["stages"]
    for name, title in {"codex": "Codex's", "codex-d": "Codex-D's"}.items():
        if name in stages and stages[name]["heldout_loss"] is not None:
            before, after = (stages[name][key] for key in ("heldout_loss_before", "heldout_loss"))
            yield f"{title} held-out loss went from {before:.3f} to {after:.3f}."
    for each in summary["rounds"]:
        if each["sampled"] is None:
            yield f"Codex-S first trained on all {each['references']:,} problems."
            continue
        counts = stages["filter" if each["round"] == 1 else f"{each['model']}/filter"]
        kept = f"filter kept {counts['kept']:,} of {counts['candidates']:,}"
        if each["round"] > 1:
            yield f"Round {each['round']}'s {kept}, and the data holds {each['own_solutions']:,} passing samples."
        else:
            yield f"The {kept} problems" + (", too few: see --unfiltered." if kept_too_few(counts) else ".")


def _example(example: Row) -> Iterator[str]:
    def code(text: str, most: int, from_end: bool = False) -> Iterator[str]:
        lines = [printable(line.expandtabs(4))[:_WIDTH] for line in text.split("\n") if line.strip()] or ["(nothing)"]
        if len(lines) > most:
            lines = ["...", *lines[1 - most :]] if from_end else [*lines[: most - 1], "    ..."]
        return (f"    {line}" for line in lines)

    before, after = example["models"]
    yield f"{printable(example['task_id'])}, one of the problems that gained most:"
    yield from code(example["prompt"], _PROMPT_LINES, from_end=True)
    yield f"  {before}, which never passes:"
    yield from code(example["before"], _SAMPLE_LINES)
    yield f"  {after}, which passes {example['passed']} of {example['samples']} times:"
    yield from code(example["after"], _SAMPLE_LINES)


def _next_steps(result: Result) -> Iterator[str]:
    summary = result.counts
    model = summary["models"][summary["rounds"][-1]["model"]]
    yield f"Next, open {result.out / REPORT}, add --rounds {len(summary['rounds']) + 1} to this command, or try:"
    yield f"  codexlab generate {shlex.quote(model)} 'def is_prime(n):'"
    scores = shlex.quote(str(result.out / "humaneval"))
    yield f"  codexlab evaluate {shlex.quote(model)} -n 10 -k 1 --temperature 0.2 --out {scores}"
