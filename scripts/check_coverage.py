"""How often the 95% intervals of `scaling fit` hold the truth, over simulated tables whose law is known.

    python scripts/check_coverage.py

Each run's loss has 1% of noise of its own. In some designs, the seeds of a size and budget also share 1% more.
"""

import argparse
import collections
import itertools
import json
from collections.abc import Callable

import numpy as np

from codexlab.scaling.chinchilla import fit_chinchilla
from codexlab.scaling.kaplan import fit_kaplan
from codexlab.scaling.points import Point
from codexlab.scaling.power_law import fit_line, fit_with_irreducible_loss

NOISE = 0.01
SIZES = np.logspace(6.5, 9.5, 7)
BUDGETS = np.logspace(8.5, 11, 4)
# Each law's fit, its losses, its true values and its budgets.
LAWS = {
    "size": (fit_line, lambda n, d: (n / 5.92e7) ** -0.13, {"alpha": 0.13, "n_c": 5.92e7}, [0]),
    "irreducible": (fit_with_irreducible_loss, lambda n, d: 1.8 + 480 / n**0.35, {"alpha": 0.35, "e": 1.8}, [0]),
    "kaplan": (
        fit_kaplan,
        lambda n, d: ((6.4e13 / n) ** (0.076 / 0.103) + 1.8e13 / d) ** 0.103,
        {"alpha_n": 0.076, "alpha_d": 0.103},
        BUDGETS,
    ),
    "chinchilla": (
        fit_chinchilla,
        lambda n, d: 1.8 + 480 / n**0.35 + 2100 / d**0.37,
        {"alpha": 0.35, "beta": 0.37, "e": 1.8},
        BUDGETS,
    ),
}


def simulate(law: Callable, budgets: list[float], seeds: int, shared: float, generator: np.random.Generator) -> list:
    return [
        Point(size, tokens, law(size, tokens) * float(np.exp(noise)))
        for size, tokens in itertools.product(SIZES, budgets)
        for noise in generator.normal(0, shared) + generator.normal(0, NOISE, seeds)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--laws", nargs="+", choices=LAWS, default=list(LAWS))
    parser.add_argument("--tables", type=int, default=1000, help="for each design; a tenth as many for chinchilla")
    given = parser.parse_args()
    for name, (seeds, shared) in itertools.product(given.laws, [(1, 0), (3, 0), (3, NOISE)]):
        fit, law, truths, budgets = LAWS[name]
        tables = given.tables // 10 if name == "chinchilla" else given.tables
        generator = np.random.default_rng(0)
        held: collections.Counter[str] = collections.Counter()
        for _ in range(tables):
            intervals = fit(simulate(law, budgets, seeds, shared, generator))["intervals"]
            held.update(key for key, truth in truths.items() if intervals[key][0] <= truth <= intervals[key][1])
        shares = {key: held[key] / tables for key in truths}
        print(json.dumps({"law": name, "seeds": seeds, "shared_noise": shared, "tables": tables, **shares}), flush=True)


if __name__ == "__main__":
    main()
