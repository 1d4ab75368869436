"""Add the folders of `problems synthesize` to builtin:exercises, and write its card again.

    codexlab problems synthesize --model MODEL --count 500 --seed 7 --distinct_from builtin:exercises \
        --benchmarks '[mbpp.jsonl]' --license Apache-2.0 --out runs/batch
    python scripts/pack_exercises.py runs/batch

Each batch needs a seed of its own, the whole of MBPP among its benchmarks, and the earlier batches in --distinct_from.
"""

import argparse
import collections
import gzip
from pathlib import Path

from codexlab import load_problems
from codexlab.io.errors import require
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.markdown import code, table
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.sets import EXERCISES, EXERCISES_FILE, PROBLEMS
from codexlab.report.reasons import REASONS

BATCHES = EXERCISES_FILE.with_name("exercises-batches.jsonl")
CARD = EXERCISES_FILE.with_name("exercises.md")
_CARD = """\
# builtin:exercises

{count:,} short Python exercises in HumanEval's form, of which {heldout:,} are held out.
**A model wrote them and their solutions: {models}.**
They were made by `codexlab problems synthesize`, and are unedited. Their licence is {licenses}, like the model's.

The solutions that were sampled for an exercise gave the same answers, which its tests hold. They may all be
wrong in the same way. [The manual](../../docs/exercises.md) says how they were made, and how many are right.

No prompt held a benchmark's text. An exercise was dropped if it shared a run of words with a test problem of HumanEval,
MBPP or MBPP+, or if its solution passed the tests of any problem of HumanEval or MBPP.

{funnel}
"""


def add_batch(folder: Path, batches: list[Row]) -> Row:
    """Append the folder's exercises, and return what the card needs to know of it."""
    manifest = read_manifest(folder)
    require(manifest and manifest["stage"] == "problems synthesize", f"{folder} is no finished set of exercises.")
    assert manifest
    config, counts = manifest["config"], manifest["counts"]
    require(config["seed"] not in [batch["seed"] for batch in batches], f"The seed of {folder} has been used.")
    require(any("mbpp" in name.lower() for name in counts["tested_against"]), f"{folder} was not run on MBPP's tests.")

    rows = [row for _, row in read_jsonl(folder / PROBLEMS)]
    packed_ids = {problem.task_id for problem in load_problems(EXERCISES)} if batches else set()
    require(packed_ids.isdisjoint(row["task_id"] for row in rows), f"{folder} repeats exercises. See --distinct_from.")
    # A batch is one more member of the gzip file, so the bytes of the earlier ones stay as they are.
    with EXERCISES_FILE.open("ab") as file:
        file.write(gzip.compress("".join(map(to_line, rows)).encode(), mtime=0))
    batch = {"seed": config["seed"], "model": manifest["inputs"]["model"], "precision": config["precision"]}
    return batch | {key: counts[key] for key in ("questions", "tokens", "candidates", "kept", "dropped")}


def write_card(batches: list[Row]) -> None:
    problems = load_problems(EXERCISES)
    dropped: collections.Counter[str] = collections.Counter()
    for batch in batches:
        dropped.update(batch["dropped"])
    funnel = [["statements", f"{len(problems) + dropped.total():,}", ""]]
    funnel += [[code(reason), f"{count:,}", REASONS[reason].meaning] for reason, count in dropped.most_common()]
    funnel.append(["**kept**", f"**{len(problems):,}**", ""])
    card = _CARD.format(
        count=len(problems),
        heldout=sum(problem.split == "heldout" for problem in problems),
        models=", ".join(sorted({problem.source for problem in problems})),
        licenses=", ".join(sorted({problem.license for problem in problems})),
        funnel=table(["", "count", "why it was dropped"], funnel),
    )
    CARD.write_text(card)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    batches = [row for _, row in read_jsonl(BATCHES)] if BATCHES.exists() else []
    for folder in parser.parse_args().folders:
        batches.append(add_batch(folder, batches))
        write_jsonl(BATCHES, batches)
    write_card(batches)


if __name__ == "__main__":
    main()
