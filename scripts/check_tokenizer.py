"""Compare GPT-2's tokenizer, as `tokenizer extend` saves it, with the released Codex vocabulary on a built corpus.

python scripts/check_tokenizer.py P50K_BASE_TIKTOKEN CORPUS
"""

import base64
import sys
import tempfile
from pathlib import Path

import tiktoken
from transformers import AutoTokenizer

import codexlab
from codexlab.outputs.corpus_files import Corpus

GPT2_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def main(vocabulary: str, corpus: str) -> None:
    lines = (line.split() for line in Path(vocabulary).read_text().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    released = tiktoken.Encoding("p50k_base", pat_str=GPT2_SPLIT, mergeable_ranks=ranks, special_tokens={})
    with tempfile.TemporaryDirectory() as folder:
        saving = codexlab.extend_tokenizer("openai-community/gpt2", folder, corpus=corpus).counts["saving"]
        ours = AutoTokenizer.from_pretrained(folder, split_special_tokens=True, model_max_length=sys.maxsize)
    files = 0
    identical = 0
    for texts in Corpus(corpus).batches("train"):
        for text, ids in zip(texts, ours(texts).input_ids, strict=True):
            files += 1
            if ids == released.encode_ordinary(text):
                identical += 1
    print(f"{identical} of {files} files get the same ids; {saving:.1%} fewer tokens than GPT-2")


if __name__ == "__main__":
    main(*sys.argv[1:])
