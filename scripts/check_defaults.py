"""Compare a fine-tune's defaults with a small grid, on pretrained models and real examples.

    python scripts/check_defaults.py --out runs/defaults

The examples are short documented functions from the installed packages: the signature and the docstring's first line
are the prompt, and the body is the completion. Every run is scored on the same test examples, which come from other
files and which no run trains on or chooses by.

The grid has a third of the default learning rate and three times it. For the smaller sets it extends outwards for as
long as an end of it is best, and also has other numbers of passes. Finished runs are kept in results.jsonl, so the same
command resumes after an interruption.
"""

import argparse
import ast
import concurrent.futures
import dataclasses
import json
import multiprocessing
import os
import random
import re
import sysconfig
import tempfile
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import codexlab
from codexlab.io.progress import silenced
from codexlab.settings.identity import with_settings
from codexlab.settings.loading import load_config

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
PYTHIA = "EleutherAI/pythia-70m"
DISTILGPT2 = "distilbert/distilgpt2"
LONGEST_EXAMPLE = 130  # characters
TEST_EXAMPLES = 150
SEED = 2  # the rules were chosen on other data, and on the sets of 60 of seeds 0 and 1
OTHER_LENGTHS = {60: (0.5, 2), 600: (0.5,), 3000: ()}  # by the number of examples, as multiples of the default
LEARNING_RATE_STEP = 3
MAX_EXAMPLES_TO_EXTEND_GRID = 600


@dataclasses.dataclass(frozen=True)
class Cell:
    model: str
    examples: int
    lora: bool


# Thinned out where runs are long. Each size meets both ways of training.
CELLS = [
    Cell(SMOLLM, 3000, lora=True),
    *(Cell(model, 60, lora) for model in (SMOLLM, PYTHIA, DISTILGPT2) for lora in (False, True)),
    Cell(DISTILGPT2, 600, lora=False),
    Cell(PYTHIA, 600, lora=True),
    Cell(PYTHIA, 3000, lora=False),
]


def short_functions(path: Path) -> Iterator[dict[str, str]]:
    source = path.read_text(encoding="utf-8", errors="replace")
    lines = source.splitlines(keepends=True)
    try:
        statements = ast.parse(source).body if '"""' in source else []
    except SyntaxError:  # written for a later Python
        return
    members = [member for node in statements if isinstance(node, ast.ClassDef) for member in node.body]
    for node in statements + members:
        if not (isinstance(node, ast.FunctionDef) and len(node.body) > 1 and (docstring := ast.get_docstring(node))):
            continue
        prompt = f'def {node.name}({ast.unparse(node.args)}):\n    """{docstring.splitlines()[0]}"""\n'
        body = textwrap.dedent("".join(lines[node.body[1].lineno - 1 : node.end_lineno]))
        completion = textwrap.indent(body, "    ")
        if len(prompt + completion) <= LONGEST_EXAMPLE and re.match(r"\S", body):
            yield {"prompt": prompt, "completion": completion}


def write_examples(out: Path) -> None:
    """One example for each function name and each body, so that the test examples have no copies in training."""
    site = Path(sysconfig.get_path("purelib"))
    files = sorted(path for path in site.rglob("*.py") if "tests" not in path.parts and "modeling" not in path.name)
    random.Random(SEED).shuffle(files)
    test: list[dict[str, str]] = []
    train: list[dict[str, str]] = []
    seen: set[str] = set()
    for path in files:
        is_for_test = len(test) < TEST_EXAMPLES
        examples = list(short_functions(path))
        for example in examples[:2] if is_for_test else examples:
            keys = {example["prompt"].partition("(")[0], example["completion"]}
            if seen.isdisjoint(keys):
                seen |= keys
                (test if is_for_test else train).append(example)
    random.Random(SEED).shuffle(train)
    print(f"{len(train):,} examples to train on, and {len(test)} to test on")
    sets = {"test": test} | {str(cell.examples): train[: cell.examples] for cell in CELLS}
    if len(train) < max(cell.examples for cell in CELLS):
        raise SystemExit(f"The installed packages hold only {len(train)} such functions.")
    for name, examples in sets.items():
        (out / f"{name}.jsonl").write_text("".join(json.dumps(example) + "\n" for example in examples))


class Runs:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._log = out / "results.jsonl"

    def before(self, model: str) -> float:
        identity = {"model": model, "before": True}
        row = self._stored(identity) or self._store(identity | {"loss": self._test_loss(model)})
        return float(row["loss"])

    def run(self, cell: Cell, settings: dict[str, Any]) -> dict[str, Any]:
        identity = dataclasses.asdict(cell) | {"settings": settings}
        if row := self._stored(identity):
            return row
        overrides = {"model": cell.model, "data": str(self._out / f"{cell.examples}.jsonl")}
        overrides |= {"lora.rank": "16"} if cell.lora else {}
        config = with_settings(load_config(codexlab.TrainConfig, "codex-s", "train", overrides), settings)
        began = time.monotonic()
        with tempfile.TemporaryDirectory(dir=self._out) as folder, silenced():
            counts = codexlab.train_model(config, folder).counts
            loss = self._test_loss(folder)
        figures = {key: counts[key] for key in ("batch_size", "learning_rate", "steps", "step_kept", "passes_planned")}
        return self._store(identity | figures | {"loss": loss, "seconds": round(time.monotonic() - began)})

    def _test_loss(self, model: str) -> float:
        return float(codexlab.measure_loss(model, self._out / "test.jsonl")["loss"])

    def _stored(self, identity: dict[str, Any]) -> dict[str, Any] | None:
        rows = map(json.loads, self._log.read_text().splitlines()) if self._log.exists() else ()
        return next((row for row in rows if identity.items() <= row.items()), None)

    def _store(self, row: dict[str, Any]) -> dict[str, Any]:
        with self._log.open("a") as log:
            log.write(json.dumps(row) + "\n")
        return row


def compare(cell: Cell, out: Path) -> str:
    """The cell's line of the table."""
    runs = Runs(out)
    default = runs.run(cell, {})
    passes = round(default["passes_planned"])

    def variant(factor: float, epochs: int) -> dict[str, Any]:
        learning_rate = float(f"{default['learning_rate'] * factor:.2g}")
        settings = {"optim.learning_rate": learning_rate, "epochs": epochs}
        return runs.run(cell, settings | {"validation.keep": "last", "validation.every_steps": 10**6})

    by_power = {0: default, -1: variant(1 / LEARNING_RATE_STEP, passes), 1: variant(LEARNING_RATE_STEP, passes)}
    while True:
        best = min(by_power, key=lambda power: by_power[power]["loss"])
        if min(by_power) < best < max(by_power) or cell.examples > MAX_EXAMPLES_TO_EXTEND_GRID:
            break
        further = best + (1 if best > 0 else -1)
        by_power[further] = variant(LEARNING_RATE_STEP**further, passes)
    grid = list(by_power.values())
    grid += [variant(LEARNING_RATE_STEP**best, round(multiple * passes)) for multiple in OTHER_LENGTHS[cell.examples]]

    before = runs.before(cell.model)
    winner = min(grid, key=lambda row: row["loss"])
    share = (before - default["loss"]) / (before - winner["loss"])
    cells = [
        cell.model.partition("/")[2],
        f"{cell.examples:,}",
        "LoRA" if cell.lora else "whole",
        f"{default['batch_size']}, {default['learning_rate']:g}, {passes}",
        f"{before:.3f}",
        f"{default['loss']:.3f}",
        f"{winner['loss']:.3f} ({winner['learning_rate']:g}, {round(winner['passes_planned'])})",
        f"{share:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/defaults"))
    parser.add_argument("--workers", type=int, default=2, help="Cells that run at once, on one thread each.")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if not (options.out / "test.jsonl").exists():
        write_examples(options.out)
    os.environ["OMP_NUM_THREADS"] = "1"
    spawning = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.workers, spawning, max_tasks_per_child=1) as pool:
        lines = dict(zip(CELLS, pool.map(compare, CELLS, [options.out] * len(CELLS)), strict=True))
    print(
        "| model | examples | weights | batch, learning rate, passes | before | defaults "
        "| best (learning rate, passes) | share |"
    )
    print("|---" * 8 + "|")
    for cell in sorted(CELLS, key=dataclasses.astuple):
        print(lines[cell])


if __name__ == "__main__":
    main()
