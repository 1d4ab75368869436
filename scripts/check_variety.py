"""Measure how varied sets of problems are.

    python scripts/check_variety.py builtin:exercises humaneval

A larger set has more near neighbours, so each set is measured whole and on a sample as large as the smallest set.
"""

import argparse
import itertools
import random
import re
import statistics
from collections.abc import Sequence

from codexlab import load_problems
from codexlab.data_pipeline.datasets.duplicates import body_shape
from codexlab.io.markdown import table
from codexlab.problems.problem import Problem, split_prompt
from codexlab.pysource.doctests import prose
from codexlab.pysource.syntax import last_function, parse_quietly


def word_pairs(problem: Problem) -> set[tuple[str, str]]:
    _, docstring = split_prompt(problem.prompt, problem.entry_point) or ("", "")
    words = re.findall(r"\w+", prose(docstring).lower())
    return set(itertools.pairwise(words))


def nearest_overlaps(statements: Sequence[set[tuple[str, str]]]) -> list[float]:
    """Return each statement's Jaccard similarity to the most similar other one."""
    overlaps = []
    for statement in statements:
        others = (other for other in statements if other is not statement)
        overlaps.append(max(len(statement & other) / max(1, len(statement | other)) for other in others))
    return overlaps


def measure(problems: Sequence[Problem]) -> list[str]:
    shapes = set()
    nodes = []
    for problem in problems:
        function = last_function(parse_quietly(problem.reference))
        assert function
        shape, size = body_shape(function)
        shapes.add(shape)
        nodes.append(size)
    names = {problem.entry_point for problem in problems}
    return [
        f"{len(problems):,}",
        f"{len(names) / len(problems):.0%}",
        f"{len(shapes) / len(problems):.0%}",
        f"{statistics.median(nearest_overlaps(list(map(word_pairs, problems)))):.2f}",
        f"{statistics.median(nodes):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+")
    sets = {source: load_problems(source) for source in parser.parse_args().sources}
    smallest = min(map(len, sets.values()))
    rows = []
    for source, problems in sets.items():
        rows.append([source, *measure(problems)])
        if len(problems) > smallest:
            rows.append([f"a sample of {source}", *measure(random.Random(0).sample(problems, smallest))])
    header = ["", "problems", "distinct names", "distinct solutions", "nearest statement", "nodes in a solution"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
