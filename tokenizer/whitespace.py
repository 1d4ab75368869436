"""The Codex tokenizer: a text vocabulary plus one token for each run of spaces, and of tabs if asked."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.fingerprints import pretrained_digest
from codexlab.outputs.folder import Output, Result
from codexlab.settings.checks import require_at_least
from codexlab.tokenizer.codec import BYTE_LEVEL_SPACE, Codec
from codexlab.tokenizer.loading import (
    TOKENIZER_OUTPUT,
    load_tokenizer,
    locate_pretrained,
    saving_tokenizer,
)

_CHARACTERS_TO_MEASURE = 20_000_000
_BYTE_LEVEL_TAB = "ĉ"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtendConfig:
    """Which whitespace runs get a token.

    Attributes:
        max_spaces: The longest run of spaces with a token of its own.
        max_tabs: The same for tabs. The released Codex vocabulary has none.
    """

    max_spaces: int = 25
    max_tabs: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 1, "max_spaces")
        require_at_least(self, 0, "max_tabs")
        require(max(self.max_spaces, self.max_tabs) <= 256, "max_spaces and max_tabs must be at most 256.")


def extend_tokenizer(
    base: StrPath,
    out: StrPath,
    config: ExtendConfig | None = None,
    *,
    corpus: StrPath | None = None,
    overwrite: bool = False,
) -> Result:
    """Add the missing whitespace-run tokens to a tokenizer, as real merges.

    Every existing id keeps its meaning.

    Args:
        base: A tokenizer's or model's folder, or its name on the Hub.
        out: The folder to write, which AutoTokenizer loads.
        config: Which runs to add.
        corpus: A built corpus on which to measure the tokens saved.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or ExtendConfig()
    built_corpus = None if corpus is None else Corpus(corpus)
    old = Codec(load_tokenizer(base))
    inputs = {"base": pretrained_digest(locate_pretrained(base))}
    if built_corpus:
        inputs["corpus"] = built_corpus.fingerprint()
    reads = [Path(base, "tokenizer.json")]
    with Output(out, "tokenizer extend", TOKENIZER_OUTPUT, config, inputs, overwrite, reads) as output:
        if output.reused:
            return output.reused
        kind = old.specification()["model"]["type"]
        require(kind == "BPE", f"'{base}' is a {kind} tokenizer, which has no merges. Only BPE can be extended.")
        space_runs = _missing_runs(old, " ", config.max_spaces)
        tab_runs = _missing_runs(old, "\t", config.max_tabs)
        with saving_tokenizer(output.path) as scratch:
            _save_extended(old, space_runs, tab_runs, scratch)
            new = Codec(load_tokenizer(scratch))
            _check_merges_are_reloaded(old, new, config, base)
            _check_runs_are_used(old, new, space_runs, base)

        wanted = config.max_spaces - 1  # a single space is no run
        present = wanted - len(space_runs)
        if present > 0:
            say(f"  the tokenizer already has {present} of the {wanted} space runs; added {len(space_runs)}")
        counts: Row = {
            "added_runs": space_runs,
            "added_tab_runs": tab_runs,
            "runs_already_present": present,
            "vocabulary_before": len(old.tokenizer),
            "vocabulary_after": len(new.tokenizer),
        }
        if built_corpus:
            counts |= _measure_saving(old, new, built_corpus)
        return output.finish(counts)


def _symbol(codec: Codec, character: str) -> str:
    """Return how the vocabulary writes a space or a tab."""
    if character == " ":
        return codec.space
    if codec.space == BYTE_LEVEL_SPACE:
        return _BYTE_LEVEL_TAB
    return character


def _missing_runs(codec: Codec, character: str, longest: int) -> list[int]:
    """Return the lengths of the runs of `character` that are not one token.

    A single tab can be missing too: SentencePiece spells it as a byte, which nothing merges with.
    """
    added_tokens = codec.tokenizer.get_added_vocab()
    symbol = _symbol(codec, character)
    bpe = codec.tokenizer.backend_tokenizer.model
    missing = []
    for length in range(1, longest + 1):
        if character * length in added_tokens:
            continue
        pieces = [token.value for token in bpe.tokenize(symbol * length)]
        if pieces != [symbol * length]:
            missing.append(length)
    return missing


def _save_extended(codec: Codec, space_runs: list[int], tab_runs: list[int], folder: Path) -> None:
    specification = codec.specification()
    _add_merges(specification, _symbol(codec, " "), space_runs)
    _add_merges(specification, _symbol(codec, "\t"), tab_runs)
    codec.tokenizer.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(json.dumps(specification), encoding="utf-8")


def _add_merges(specification: dict[str, Any], symbol: str, lengths: list[int]) -> None:
    """Merge every pair that sums to a missing run, shortest result first, as the released Codex vocabulary does.

    `add_tokens` would not do: it splits the text before BPE, so " return" would lose its space and its token.
    """
    vocabulary = specification["model"]["vocab"]
    merges = specification["model"]["merges"]
    # Added tokens outside the vocabulary are numbered after it on loading, so growing it would move them.
    for added in specification["added_tokens"]:
        vocabulary.setdefault(added["content"], added["id"])
    existing_merges = {tuple(pair) for pair in merges}
    for length in lengths:
        vocabulary.setdefault(symbol * length, max(vocabulary.values()) + 1)
        for split in range(1, length):
            left = symbol * split
            right = symbol * (length - split)
            if (left, right) not in existing_merges and left in vocabulary and right in vocabulary:
                merges.append((left, right))


def _check_merges_are_reloaded(old: Codec, new: Codec, config: ExtendConfig, base: StrPath) -> None:
    keeps_old_ids = old.tokenizer.get_vocab().items() <= new.tokenizer.get_vocab().items()
    still_missing = _missing_runs(new, " ", config.max_spaces) + _missing_runs(new, "\t", config.max_tabs)
    require(
        keeps_old_ids and not still_missing,
        f"'{base}' cannot be extended: its {type(old.tokenizer).__name__} does not reload the new merges.",
    )


def _check_runs_are_used(old: Codec, new: Codec, space_runs: list[int], base: StrPath) -> None:
    if not space_runs:
        return
    text = "".join(f"x{' ' * length}x{' ' * (length + 1)}" for length in space_runs)
    require(
        len(new.encode(text)) < len(old.encode(text)),
        f"'{base}' cannot be extended: it splits text at every space, so no token for a run would ever be used.",
    )


def _measure_saving(old: Codec, new: Codec, corpus: Corpus) -> Row:
    before = after = characters = 0
    for texts in corpus.batches("train"):
        before += sum(map(len, old.encode_batch(texts)))
        after += sum(map(len, new.encode_batch(texts)))
        characters += sum(map(len, texts))
        if characters >= _CHARACTERS_TO_MEASURE:
            break
    return {"characters": characters, "tokens_before": before, "tokens_after": after, "saving": 1 - after / before}
