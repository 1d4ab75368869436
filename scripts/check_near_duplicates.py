"""Plant edited copies among a built corpus's files, build again, and count what goes by its true Jaccard similarity.

python scripts/check_near_duplicates.py CORPUS

Build CORPUS with --near_duplicate_jaccard null, so that it still holds whatever a build would remove wrongly.
"""

import collections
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
FILES, UNRELATED_BELOW = 3000, 0.5


def runs(text: str) -> set[int]:
    tokens = TOKEN.findall(text)
    return set(map(hash, zip(*(tokens[start:] for start in range(5)), strict=False))) or {hash(text)}


def jaccard(first: set[int], second: set[int]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def edited(text: str, chance: random.Random) -> str:
    """Some words are renamed, and some lines deleted."""
    share = chance.choice([0.005, 0.01, 0.02, 0.04, 0.08])
    text = re.sub(
        r"\b[a-z]\w+", lambda word: f"n{chance.getrandbits(20)}" if chance.random() < share else word[0], text
    )
    return "".join(line for line in text.splitlines(keepends=True) if chance.random() >= share)


def main(corpus: str) -> None:
    chance = random.Random(0)
    originals = chance.sample([text for texts in Corpus(corpus).batches("train") for text in texts], FILES)
    texts = originals + [edited(text, chance) for text in originals]
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(Path(folder, "in.jsonl"), ({"path": f"{n}", "content": text} for n, text in enumerate(texts)))
        out = codexlab.build_corpus(Path(folder, "in.jsonl"), Path(folder, "out")).out
        reasons = {int(row["path"]): row["reason"] for _, row in read_jsonl(out / "dropped.jsonl")}
    sets, tenths = [*map(runs, texts)], collections.defaultdict(list)
    for number in range(FILES, 2 * FILES):
        if reasons.get(number, "near_duplicate") == "near_duplicate":  # not an exact copy, nor filtered out
            tenths[min(9, int(10 * jaccard(sets[number], sets[number - FILES])))].append(number in reasons)
    for tenth, removed in sorted(tenths.items(), reverse=True):
        print(f"copies at Jaccard {tenth / 10} to {(tenth + 1) / 10}: {sum(removed)} of {len(removed)} removed")
    gone = [number for number in range(FILES) if reasons.get(number) == "near_duplicate"]
    wrong = sum(all(jaccard(sets[n], sets[m]) < UNRELATED_BELOW for m in range(FILES) if m != n) for n in gone)
    print(f"originals: {len(gone)} of {FILES} removed, {wrong} with no other original at {UNRELATED_BELOW} or more")


if __name__ == "__main__":
    main(*sys.argv[1:])
