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
    measured = None if corpus is None else Corpus(corpus)
    old = Codec(load_tokenizer(base))
    inputs = {"base": pretrained_digest(locate_pretrained(base))}
    if measured:
        inputs["corpus"] = measured.fingerprint()
    reads = [Path(base, "tokenizer.json")]
    with Output(out, "tokenizer extend", TOKENIZER_OUTPUT, config, inputs, overwrite, reads) as output:
        if output.reused:
            return output.reused
        specification = old.specification()
        kind = specification["model"]["type"]
        require(kind == "BPE", f"'{base}' is a {kind} tokenizer, which has no merges. Only BPE can be extended.")
        missing = _missing_runs(old, " ", config.max_spaces)
        missing_tabs = _missing_runs(old, "\t", config.max_tabs)
        _add_merges(specification, _symbol(old, " "), missing)
        _add_merges(specification, _symbol(old, "\t"), missing_tabs)
        with saving_tokenizer(output.path) as scratch:
            old.tokenizer.save_pretrained(scratch)
            (scratch / "tokenizer.json").write_text(json.dumps(specification), encoding="utf-8")
            new = Codec(load_tokenizer(scratch))
            require(
                old.tokenizer.get_vocab().items() <= new.tokenizer.get_vocab().items()
                and not _missing_runs(new, " ", config.max_spaces) + _missing_runs(new, "\t", config.max_tabs),
                f"'{base}' cannot be extended: its {type(old.tokenizer).__name__} does not reload the new merges.",
            )
            _check_runs_are_reached(old, new, missing, base)
        runs = config.max_spaces - 1
        if len(missing) < runs:
            say(f"  the tokenizer already has {runs - len(missing)} of the {runs} space runs; added {len(missing)}")
        counts = {
            "added_runs": missing,
            "added_tab_runs": missing_tabs,
            "runs_already_present": runs - len(missing),
            "vocabulary_before": len(old.tokenizer),
            "vocabulary_after": len(new.tokenizer),
        }
        return output.finish(counts | (_saving(old, new, measured) if measured else {}))


def _symbol(codec: Codec, character: str) -> str:
    """How the vocabulary writes a space or a tab."""
    return codec.space if character == " " else "ĉ" if codec.space == BYTE_LEVEL_SPACE else character


def _missing_runs(codec: Codec, character: str, longest: int) -> list[int]:
    """A single tab can be missing too: SentencePiece spells it as a byte, which nothing merges with."""
    added = codec.tokenizer.get_added_vocab()
    symbol = _symbol(codec, character)
    model = codec.tokenizer.backend_tokenizer.model
    lengths = (n for n in range(1, longest + 1) if character * n not in added)
    return [n for n in lengths if [token.value for token in model.tokenize(symbol * n)] != [symbol * n]]


def _check_runs_are_reached(old: Codec, new: Codec, missing: list[int], base: StrPath) -> None:
    text = "".join(f"x{' ' * length}x{' ' * (length + 1)}" for length in missing)
    require(
        not missing or len(new.encode(text)) < len(old.encode(text)),
        f"'{base}' cannot be extended: it splits text at every space, so no token for a run would ever be used.",
    )


def _add_merges(specification: dict[str, Any], symbol: str, missing: list[int]) -> None:
    """Merge every pair that sums to a missing run, shortest result first, as the released Codex vocabulary does.

    `add_tokens` would not do: it splits the text before BPE, so " return" would lose its space and its token.
    """
    vocabulary = specification["model"]["vocab"]
    merges = specification["model"]["merges"]
    # Added tokens outside the vocabulary are numbered after it on loading, so growing it would move them.
    for added in specification["added_tokens"]:
        vocabulary.setdefault(added["content"], added["id"])
    known = {tuple(pair) for pair in merges}
    for length in missing:
        vocabulary.setdefault(symbol * length, max(vocabulary.values()) + 1)
        pairs = [(symbol * left, symbol * (length - left)) for left in range(1, length)]
        merges += [pair for pair in pairs if pair not in known and all(part in vocabulary for part in pair)]


def _saving(old: Codec, new: Codec, corpus: Corpus) -> Row:
    before = after = characters = 0
    for texts in corpus.batches("train"):
        before += sum(map(len, old.encode_batch(texts)))
        after += sum(map(len, new.encode_batch(texts)))
        characters += sum(map(len, texts))
        if characters >= _CHARACTERS_TO_MEASURE:
            break
    return {"characters": characters, "tokens_before": before, "tokens_after": after, "saving": 1 - after / before}
