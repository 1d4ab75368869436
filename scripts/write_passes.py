"""Write each model's passes on each problem as a table, from the folder of `study arms`.

A hash of each problem's prompt and tests shows whether another run had the same problem under that name.
"""

import argparse
import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path

from codexlab.eval.runs import Run
from codexlab.eval.scores import read_scores


def rows_of(folder: Path, models: list[str]) -> Iterator[list[object]]:
    """Yield a row for each problem of the set whose evaluations are in `folder`."""
    tallies = [read_scores(folder / model)["per_problem"] for model in models]
    for problem in Run(folder / models[0]).problems.problems:
        digest = hashlib.sha256((problem.prompt + problem.test).encode()).hexdigest()[:6]
        yield [problem.task_id, digest, *(tally[problem.task_id]["passed"] for tally in tallies)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", type=Path, help="the folder of `study arms`")
    parser.add_argument("csv", type=Path, help="the file to write")
    args = parser.parse_args()

    sets = sorted((args.arms / "scores").iterdir())
    models = sorted(folder.name for folder in sets[0].iterdir())
    with args.csv.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["task_id", "sha256", *models])
        for folder in sets:
            table.writerows(rows_of(folder, models))


if __name__ == "__main__":
    main()
