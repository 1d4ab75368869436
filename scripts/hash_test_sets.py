"""Write the hashes by which codexlab finds HumanEval, MBPP's test split and MBPP+ with no download.

    python scripts/hash_test_sets.py --mbpp mbpp.jsonl sanitized-mbpp.json --mbpp_plus EVALPLUS_FILE HUB_FILE

Run it again after any change to `codexlab/screening/index.py` or to `tokenizer/code_tokens.py`.
"""

import argparse
import itertools

from codexlab import load_problems
from codexlab.screening.benchmarks import SHIPPED
from codexlab.screening.index import HashedText, hashed_texts, write_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--mbpp", nargs="+", default=["mbpp", "mbpp-sanitized"], help="each edition, whole or its tests"
    )
    parser.add_argument("--mbpp_plus", nargs="+", default=["mbpp+"])
    arguments = parser.parse_args()
    sources = {
        "HumanEval": ["humaneval"],
        "MBPP": [f"{name}:test" for name in arguments.mbpp],
        "MBPP+": arguments.mbpp_plus,
    }
    texts: dict[tuple[str, bytes], HashedText] = {}  # editions share most of their texts
    for title, names in sources.items():
        for problem in itertools.chain.from_iterable(map(load_problems, names)):
            for text in hashed_texts(title, problem):
                key = (f"{title} {problem.task_id.lower()}", text.ngrams.tobytes())
                texts.setdefault(key, text)
    write_texts(list(texts.values()), SHIPPED)
    problems = {text.match for text in texts.values()}
    print(f"{len(texts):,} texts of {len(problems):,} problems are in {SHIPPED}")


if __name__ == "__main__":
    main()
