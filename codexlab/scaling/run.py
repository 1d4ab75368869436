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
from codexlab.scaling.branches import group_into_trunks
from codexlab.scaling.fit import fit_scaling
from codexlab.scaling.ladder import LadderConfig, plan_runs
from codexlab.scaling.placement import gpus_here
from codexlab.scaling.sweep import run_sweep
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
    """A sweep and its corpus.

    Attributes:
        data: Packed tokens to train on. By default they are made from sources.
        sources: The corpus's sources, as `corpus build` takes them.
        corpus: What is dropped, redacted and held out.
        tokenizer: A tokenizer to add whitespace runs to. By default a new vocabulary is trained.
        vocabulary: The size of that new vocabulary.
        processes: On a CPU, how many models train at once: by default one a core. With GPUs, how many GPUs to use.
    """

    data: str | None = None
    sources: tuple[str, ...] = ()
    corpus: CorpusConfig = CorpusConfig()
    tokenizer: str | None = None
    vocabulary: VocabularyConfig = VocabularyConfig()
    processes: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data or self.sources, "This sweep needs a corpus. Pass --sources SOURCE or --data PACKED_TOKENS.")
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
    """Train a sweep of model sizes on one corpus, and fit the power law.

    Finished runs are kept, also when sizes, budgets, seeds or learning rates are added. An interrupted run resumes.

    Args:
        config: A sweep, its YAML file, or the name of a packaged one.
        out: The folder for the corpus, runs/ and fit/. By default runs/scaling.
        dry_run: Only list the runs, with their cost and expected time. No corpus is fetched and nothing is written.
        devices: The number of H100s that a dry run plans for. By default it plans for this machine.
        overwrite: Redo the runs whose settings or inputs have changed.
    """
    if devices is not None:
        require(dry_run and devices >= 1, "devices is for --dry_run, and must be at least 1.")
    ladder = config if isinstance(config, ScalingConfig) else load_config(ScalingConfig, config, "scaling")
    folder = Path("runs", "scaling") if out is None else Path(out)
    if dry_run:
        return _dry_run(ladder, folder, devices)

    gpus = gpus_here(ladder.processes)
    # The corpus and each run guard their own folders, and the fit is quick to redo, so this folder is never refused.
    with Output(folder, "scaling run", [], ladder, {}, overwrite=True) as output:
        data = Path(ladder.data) if ladder.data else _make_tokens(ladder, output.path, overwrite)
        tokens = PackedTokens(data)
        require(len(tokens.split("heldout")) > 1, f"{data} has no held-out tokens. Raise --corpus.heldout_fraction.")
        vocabulary = _vocabulary_size(tokens.tokenizer)

        runs = _runs_by_folder(ladder, folder, os.fspath(data), vocabulary)
        train_tokens = len(tokens.split("train"))
        if train_tokens < max(run.tokens or 0 for run in runs.values()):
            warn(f"the corpus has only {train_tokens:,} tokens, so the longest runs see them more than once.")
        run_sweep(group_into_trunks(runs), vocabulary, gpus, ladder.processes, overwrite)

        fit = fit_scaling(list(runs), folder / "fit", embeddings=ladder.embeddings, overwrite=True)
        return output.finish(fit.counts)


def _dry_run(ladder: ScalingConfig, out: Path, devices: int | None) -> Result:
    from codexlab.scaling.forecast import H100, forecast  # it imports torch

    gpus = dataclasses.replace(H100, count=devices) if devices else gpus_here(ladder.processes)
    vocabulary = _expected_vocabulary_size(ladder, out)
    trunks = group_into_trunks(_runs_by_folder(ladder, out, "tokens", vocabulary))
    return Result(out, forecast(trunks, vocabulary, gpus, ladder.processes))


def _runs_by_folder(ladder: ScalingConfig, out: Path, data: str, vocabulary: int) -> dict[Path, TrainConfig]:
    return {out / "runs" / name: config for name, config in plan_runs(ladder, data, vocabulary).items()}


def _vocabulary_size(tokenizer: StrPath) -> int:
    return len(Codec(load_tokenizer(tokenizer)).token_bytes)


def _expected_vocabulary_size(ladder: ScalingConfig, out: Path) -> int:
    if ladder.data or read_manifest(out / "tokens"):
        tokens = PackedTokens(ladder.data or out / "tokens")
        return _vocabulary_size(tokens.tokenizer)
    if ladder.tokenizer:
        return _vocabulary_size(ladder.tokenizer)  # a little short: the whitespace runs are not yet added
    return ladder.vocabulary.vocab_size


def _make_tokens(ladder: ScalingConfig, out: Path, overwrite: bool) -> Path:
    """Build the corpus and its tokenizer, and return the folder of the packed tokens."""
    # No input may lie in a folder that would be replaced.
    inputs: list[StrPath] = [*local_sources(ladder.sources)]
    if ladder.tokenizer:
        load_tokenizer(ladder.tokenizer)  # fails now rather than after the corpus has been replaced
        inputs.append(Path(locate_pretrained(ladder.tokenizer), "tokenizer.json"))
    stage_folders = [out / "corpus", out / "tokens", out / "fit", *out.glob("runs/*/")]
    require_outside(inputs, written_in(stage_folders), out)

    say("Corpus")
    corpus = build_corpus(ladder.sources, out / "corpus", ladder.corpus, overwrite=overwrite).out

    say("Tokenizer")
    if ladder.tokenizer:
        tokenizer = extend_tokenizer(ladder.tokenizer, out / "tokenizer", overwrite=overwrite).out
    else:
        tokenizer = train_tokenizer(corpus, out / "vocabulary", ladder.vocabulary, overwrite=overwrite).out
    packing = PackConfig(**shared_settings(ladder.corpus, ExecutorConfig))
    return pack_corpus(corpus, out / "tokens", packing, tokenizer=tokenizer, overwrite=overwrite).out
