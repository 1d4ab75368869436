"""Plant edited copies among a corpus's files, build again, and count the removed copies by their Jaccard similarity.

python scripts/check_near_duplicates.py CORPUS

Build CORPUS with --near_duplicate_jaccard null, so that it still holds whatever a build would remove wrongly.
"""

import collections
import itertools
import random
import re
import sys
import tempfile
from pathlib import Path

import codexlab
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import read_jsonl
from codexlab.outputs.corpus_files import Corpus

TOKEN = re.compile(r"(?m)^[ \t]+(?=\S)|\w+|\S")
FILES = 3000
UNRELATED_BELOW = 0.5


def shingles(text: str) -> set[int]:
    """Return the hashes of the text's runs of five tokens."""
    tokens = TOKEN.findall(text)
    hashes = {hash(tuple(tokens[start : start + 5])) for start in range(len(tokens) - 4)}
    return hashes or {hash(text)}


def jaccard(first: set[int], second: set[int]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def edit(text: str, rng: random.Random) -> str:
    """Rename some words and delete some lines, at random."""
    share = rng.choice([0.005, 0.01, 0.02, 0.04, 0.08])

    def maybe_rename(word: re.Match[str]) -> str:
        return f"n{rng.getrandbits(20)}" if rng.random() < share else word[0]

    text = re.sub(r"\b[a-z]\w+", maybe_rename, text)
    return "".join(line for line in text.splitlines(keepends=True) if rng.random() >= share)


def drop_reasons(texts: list[str]) -> dict[int, str]:
    """Build a corpus of the texts, and return why each dropped text was dropped, by its index."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.jsonl")
        write_jsonl(source, ({"path": str(index), "content": text} for index, text in enumerate(texts)))
        out = codexlab.build_corpus(source, Path(folder, "out")).out
        return {int(row["path"]): row["reason"] for _, row in read_jsonl(out / "dropped.jsonl")}


def report_copies(shingle_sets: list[set[int]], reasons: dict[int, str]) -> None:
    """Print how many copies were removed, for each tenth of similarity to their originals."""
    planted: collections.Counter[int] = collections.Counter()
    removed: collections.Counter[int] = collections.Counter()
    for original in range(FILES):
        copy = FILES + original
        reason = reasons.get(copy)
        if reason not in (None, "near_duplicate"):  # an exact copy, or filtered out
            continue
        tenth = min(9, int(10 * jaccard(shingle_sets[copy], shingle_sets[original])))
        planted[tenth] += 1
        if reason:
            removed[tenth] += 1
    for tenth in sorted(planted, reverse=True):
        print(f"copies at Jaccard {tenth / 10} to {(tenth + 1) / 10}: {removed[tenth]} of {planted[tenth]} removed")


def report_originals(shingle_sets: list[set[int]], reasons: dict[int, str]) -> None:
    """Print how many originals were removed, and how many of those resemble no other original."""
    removed = [index for index in range(FILES) if reasons.get(index) == "near_duplicate"]
    wrong = 0
    for index in removed:
        others = shingle_sets[:index] + shingle_sets[index + 1 : FILES]
        if all(jaccard(shingle_sets[index], other) < UNRELATED_BELOW for other in others):
            wrong += 1
    print(f"originals: {len(removed)} of {FILES} removed, {wrong} with no other original at {UNRELATED_BELOW} or more")


def main(corpus: str) -> None:
    rng = random.Random(0)
    all_texts = list(itertools.chain.from_iterable(Corpus(corpus).batches("train")))
    originals = rng.sample(all_texts, FILES)
    texts = originals + [edit(text, rng) for text in originals]
    reasons = drop_reasons(texts)
    shingle_sets = [shingles(text) for text in texts]
    report_copies(shingle_sets, reasons)
    report_originals(shingle_sets, reasons)


if __name__ == "__main__":
    main(*sys.argv[1:])
