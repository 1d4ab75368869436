"""What a run ends with: summary.json, and the same as text."""

from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.recipes.config import Recipe
from codexlab.report.page import REPORT
from codexlab.report.tables import Table, scale_table, scores_table, training_table

_TRAINED = ("codex", "codex-s", "codex-d")


def summarise(recipe: Recipe, out: Path, counts: dict[str, Row], base: str) -> Row:
    scores = [
        {"model": folder.removeprefix("eval/").rpartition("-t")[0], "folder": folder, **each}
        for folder, each in counts.items()
        if folder.startswith("eval/")
    ]
    return {
        "description": recipe.description.strip(),
        "models": {"base": base, **{name: str(out / name / "model") for name in _TRAINED}},
        "scores": scores,
        "sizes": _sizes(recipe, counts, scores),
        "stages": {folder: each for folder, each in counts.items() if not folder.startswith("eval/")},
    }


def _sizes(recipe: Recipe, counts: dict[str, Row], scores: list[Row]) -> list[Row]:
    codex = counts["codex"]
    corpus = counts["corpus"]
    sizes = [
        ("non-embedding parameters", f"{codex['non_embedding_parameters']:,}", "12M to 12B"),
        ("corpus", f"{(corpus['train_bytes'] + corpus['heldout_bytes']) / 1e6:,.1f} MB", "159 GB"),
        ("Codex's training tokens", f"{codex['tokens']:,}", "100 billion"),
        ("context, in tokens", f"{codex['context_length']:,}", "2,048 (GPT-3's)"),
        ("warm-up steps", f"{recipe.codex.optim.warmup_steps:,}", "175"),
        ("problems given to the filter", f"{counts['filter']['candidates']:,}", "about 50,000"),
        ("filter's samples a problem", f"{recipe.filter.n:,}", "100"),
    ]
    if scores:
        first = scores[0]
        sizes += [
            ("problems scored", f"{first['problems']:,} ({first['benchmark']})", "164 (HumanEval)"),
            ("scored samples a problem", f"{recipe.evaluation.n:,}", "200"),
        ]
    return [{"size": size, "here": here, "paper": paper} for size, here, paper in sizes]


def describe_run(result: Result) -> str:
    summary = result.counts
    stages = summary["stages"]
    scores = summary["scores"]
    kept = f"The filter kept {stages['filter']['kept']:,} of {stages['filter']['candidates']:,} problems."
    places = [[name, path] for name, path in summary["models"].items() if name != "base"]
    tables = [
        scale_table(summary["sizes"]),
        training_table({name: stages[name] for name in _TRAINED}, notes=[kept]),
        *([scores_table([(each["model"], each) for each in scores])] if scores else []),
        Table(["output", "where"], [*places, ["report", str(result.out / REPORT)]]),
    ]
    return "\n" + "\n\n".join(table.as_text() for table in tables)
