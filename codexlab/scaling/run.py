"""`scaling run`: from source files to a fitted power law."""

import dataclasses
import os
from pathlib import Path

from codexlab.data_pipeline.corpus.build import build_corpus
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.pack import PackConfig, pack_corpus
from codexlab.data_pipeline.sources.planning import local_sources
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.progress import say, warn
from codexlab.outputs.folder import Output, Result, require_outside
from codexlab.outputs.manifest import read_manifest, written_in
from codexlab.outputs.token_shards import PackedTokens
from codexlab.scaling.branches import trunks
from codexlab.scaling.fit import fit_scaling
from codexlab.scaling.ladder import LadderConfig, rungs
from codexlab.scaling.placement import gpus_here
from codexlab.scaling.sweep import climb
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most
from codexlab.settings.identity import ignored_on_reuse, shared_settings
from codexlab.settings.loading import load_config
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained
from codexlab.tokenizer.training import VocabularyConfig, train_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScalingConfig(LadderConfig):
    """A ladder and its corpus.

    Attributes:
        data: Packed tokens to train on. Without them, they are made from sources.
        sources: The corpus's sources, as `corpus build` takes them.
        corpus: What is dropped, redacted and held out.
        tokenizer: A tokenizer to add whitespace runs to. By default a new vocabulary is trained.
        vocabulary: The size of that new vocabulary.
        processes: On a CPU, models that train at once: by default one a core. With GPUs, how many to use.
    """

    data: str | None = None
    sources: tuple[str, ...] = ()
    corpus: CorpusConfig = CorpusConfig()
    tokenizer: str | None = None
    vocabulary: VocabularyConfig = VocabularyConfig()
    processes: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data or self.sources, "This ladder needs a corpus. Pass --sources SOURCE or --data PACKED_TOKENS.")
        require_at_least(self, 1, "processes")
        require_at_most(self, MOST_WORKERS, "processes")


def run_scaling(
    config: ScalingConfig | StrPath,
    out: StrPath | None = None,
    *,
    dry_run: bool = False,
    devices: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Train a ladder of model sizes on one corpus, and fit the power law.

    Finished runs are kept, also when sizes, budgets, seeds or rates are added, and an interrupted one goes on.

    Args:
        config: A ladder, its YAML file, or the name of a packaged one.
        out: The folder for the corpus, runs/ and fit/. By default runs/scaling.
        dry_run: Only list the rungs, with their cost and expected time. No corpus is fetched and nothing is written.
        devices: The number of H100s that a dry run plans for. By default it plans for this machine.
        overwrite: Redo the runs whose settings or inputs have changed.
    """
    require(devices is None or (dry_run and devices >= 1), "devices is for --dry_run, and must be at least 1.")
    ladder = config if isinstance(config, ScalingConfig) else load_config(ScalingConfig, config, "scaling")
    folder = Path("runs", "scaling") if out is None else Path(out)
    if dry_run:
        from codexlab.scaling.forecast import H100, forecast

        gpus = dataclasses.replace(H100, count=devices) if devices else gpus_here(ladder.processes)
        vocabulary = _expected_vocabulary(ladder, folder)
        planned = trunks(_runs(ladder, folder, "tokens", vocabulary))
        return Result(folder, forecast(planned, vocabulary, gpus, ladder.processes))
    gpus = gpus_here(ladder.processes)
    # The corpus and each run guard their own folders; the fit is quick to redo.
    with Output(folder, "scaling run", [], ladder, {}, overwrite=True) as output:
        data = Path(ladder.data) if ladder.data else _make_tokens(ladder, output.path, overwrite)
        tokens = PackedTokens(data)
        require(len(tokens.split("heldout")) > 1, f"{data} has no held-out tokens. Raise --corpus.heldout_fraction.")
        vocabulary = _vocabulary_of(tokens.tokenizer)
        runs = _runs(ladder, folder, os.fspath(data), vocabulary)
        if (available := len(tokens.split("train"))) < max(each.tokens or 0 for each in runs.values()):
            warn(f"the corpus has only {available:,} tokens, so the longest runs see them more than once.")
        climb(trunks(runs), vocabulary, gpus, ladder.processes, overwrite)
        fit = fit_scaling(list(runs), folder / "fit", embeddings=ladder.embeddings, overwrite=True)
        return output.finish(fit.counts)


def _runs(ladder: ScalingConfig, out: Path, data: str, vocabulary: int) -> dict[Path, TrainConfig]:
    return {out / "runs" / name: each for name, each in rungs(ladder, data, vocabulary).items()}


def _vocabulary_of(tokenizer: StrPath) -> int:
    return len(Codec(load_tokenizer(tokenizer)).token_bytes)


def _expected_vocabulary(ladder: ScalingConfig, out: Path) -> int:
    """Before the tokens are made, that of a given tokenizer is short by its whitespace runs."""
    if ladder.data or read_manifest(out / "tokens"):
        return _vocabulary_of(PackedTokens(ladder.data or out / "tokens").tokenizer)
    return _vocabulary_of(ladder.tokenizer) if ladder.tokenizer else ladder.vocabulary.vocab_size


def _make_tokens(ladder: ScalingConfig, out: Path, overwrite: bool) -> Path:
    reads: list[StrPath] = [*local_sources(ladder.sources)]
    if ladder.tokenizer:
        load_tokenizer(ladder.tokenizer)  # fails now rather than after the corpus has been replaced
        reads.append(Path(locate_pretrained(ladder.tokenizer), "tokenizer.json"))
    require_outside(reads, written_in([out / "corpus", out / "tokens", out / "fit", *out.glob("runs/*/")]), out)
    say("Corpus")
    corpus = build_corpus(ladder.sources, out / "corpus", ladder.corpus, overwrite=overwrite).out
    say("Tokenizer")
    if ladder.tokenizer:
        tokenizer = extend_tokenizer(ladder.tokenizer, out / "tokenizer", overwrite=overwrite)
    else:
        tokenizer = train_tokenizer(corpus, out / "vocabulary", ladder.vocabulary, overwrite=overwrite)
    packing = PackConfig(**shared_settings(ladder.corpus, ExecutorConfig))
    return pack_corpus(corpus, out / "tokens", packing, tokenizer=tokenizer.out, overwrite=overwrite).out
