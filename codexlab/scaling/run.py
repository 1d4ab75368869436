"""`scaling run`: from source files to a fitted power law."""

import dataclasses
import os
from collections.abc import Collection, Sequence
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
from codexlab.scaling.before_and_after import LOSSES, Measured, fit_before_and_after, write_losses
from codexlab.scaling.branches import group_into_trunks
from codexlab.scaling.common_text import CommonText
from codexlab.scaling.fit import fit_scaling
from codexlab.scaling.ladder import LadderConfig, plan_runs
from codexlab.scaling.placement import gpus_here
from codexlab.scaling.pretrained import RANDOM, Family, pack_for_family, plan_fine_tunes, save_random_weights
from codexlab.scaling.sweep import run_sweep
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most
from codexlab.settings.identity import ignored_on_reuse, shared_settings
from codexlab.settings.loading import load_config
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained
from codexlab.tokenizer.training import VocabularyConfig, train_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig

_NO_VOCABULARY = 0  # a pretrained model has its own


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScalingConfig(LadderConfig):
    """A sweep and its corpus.

    Attributes:
        data: Packed tokens to train on. By default they are made from sources.
        sources: The corpus's sources, as `corpus build` takes them.
        corpus: What is dropped, redacted and held out.
        tokenizer: A tokenizer to add whitespace runs to. By default a new vocabulary is trained.
        vocabulary: The size of that new vocabulary.
        processes: On a CPU, how many models train at once: by default one a core, or one pretrained model. With
            GPUs, how many GPUs to use.
    """

    data: str | None = None
    sources: tuple[str, ...] = ()
    corpus: CorpusConfig = CorpusConfig()
    tokenizer: str | None = None
    vocabulary: VocabularyConfig = VocabularyConfig()
    processes: int | None = ignored_on_reuse(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.models:
            require(not (self.data or self.tokenizer), "models bring their own tokenizers. Give sources, not data.")
            require(self.sources, "This sweep needs a corpus. Pass --sources SOURCE.")
        require(self.data or self.sources, "This sweep needs a corpus. Pass --sources SOURCE or --data PACKED_TOKENS.")
        require_at_least(self, 1, "processes")
        require_at_most(self, MOST_WORKERS, "processes")


def run_scaling(
    config: ScalingConfig | StrPath | None = None,
    out: StrPath | None = None,
    *,
    dry_run: bool = False,
    devices: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Train a sweep of model sizes, or fine-tune pretrained models, on one corpus, and fit the power law.

    Finished runs are kept, also when sizes, budgets, seeds or learning rates are added. An interrupted run resumes.

    Args:
        config: A sweep, its YAML file, or the name of a packaged one. On the command line, flags alone will do.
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

    # The corpus and each run guard their own folders, and the fit is quick to redo, so this folder is never refused.
    with Output(folder, "scaling run", [LOSSES] if ladder.models else [], ladder, {}, overwrite=True) as output:
        if ladder.models:
            fit = _fine_tune_and_fit(ladder, output, overwrite)
        else:
            fit = _train_and_fit(ladder, folder, overwrite)
        return output.finish(fit.counts)


def _train_and_fit(ladder: ScalingConfig, out: Path, overwrite: bool) -> Result:
    gpus = gpus_here(ladder.processes)
    data = Path(ladder.data) if ladder.data else _make_tokens(ladder, out, overwrite)
    vocabulary = _vocabulary_size(PackedTokens(data).tokenizer)
    runs = _runs_by_folder(ladder, out, os.fspath(data), vocabulary)
    _check_tokens(runs.values())
    run_sweep(group_into_trunks(runs), vocabulary, gpus, ladder.processes, overwrite)
    return fit_scaling(list(runs), out / "fit", embeddings=ladder.embeddings, overwrite=True)


def _fine_tune_and_fit(ladder: ScalingConfig, output: Output, overwrite: bool) -> Result:
    out = output.path
    gpus = gpus_here(ladder.processes)
    family = Family.of(ladder)
    corpus = _build_corpus(ladder, list(map(locate_pretrained, ladder.models)), out, overwrite)
    text = CommonText.of(corpus, ladder.heldout_pieces, family.context_length, ladder.training.precision)
    say("Tokenizers")
    pack_for_family(family, corpus, out, _packing(ladder), overwrite)

    # A model is first measured as it was published, without new tokens. That also fetches its weights.
    results = []
    for base in family.bases:
        if base.is_random:
            save_random_weights(base, out, overwrite)
        else:
            say(f"Measuring {base.model}")
            figures = text.measure(base.model, out / "measured" / base.name)
            results.append(Measured(base.model, base.size, figures["loss"], figures["bits_per_byte"]))

    planned = list(plan_fine_tunes(ladder, family, out))
    runs = {folder: config for _, folder, config in planned}
    _check_tokens(runs.values())
    run_sweep(group_into_trunks(runs), _NO_VOCABULARY, gpus, _processes(ladder), overwrite)

    for base, folder, config in planned:
        say(f"Measuring {folder.name}")
        figures = text.measure(folder / "model", out / "measured" / folder.name)
        run = (folder.name, config.tokens or 0, config.optim.learning_rate or 0)
        results.append(Measured(base.model, base.size, figures["loss"], figures["bits_per_byte"], base.is_random, *run))
    output.redo()
    write_losses(results, out / LOSSES)
    say(f"Every model's result is in {out / LOSSES}")
    return fit_before_and_after(results, family.shares_a_tokenizer, ladder.embeddings, out / "fit")


def _processes(ladder: ScalingConfig) -> int | None:
    """A pretrained model is large enough to use all the cores, and several might not fit in memory."""
    return ladder.processes or (1 if ladder.models else None)


def _check_tokens(runs: Collection[TrainConfig]) -> None:
    longest = max(run.tokens or 0 for run in runs)
    for data in dict.fromkeys(run.data_names[0] for run in runs):
        tokens = PackedTokens(data)
        require(len(tokens.split("heldout")) > 1, f"{data} has no held-out tokens. Raise --corpus.heldout_fraction.")
        train_tokens = len(tokens.split("train"))
        if train_tokens < longest:
            warn(f"the corpus has only {train_tokens:,} tokens, so the longest runs see them more than once.")


def _dry_run(ladder: ScalingConfig, out: Path, devices: int | None) -> Result:
    from codexlab.scaling.forecast import H100, forecast  # it imports torch

    gpus = dataclasses.replace(H100, count=devices) if devices else gpus_here(ladder.processes)
    if ladder.models:
        vocabulary = _NO_VOCABULARY
        runs = {folder: config for _, folder, config in plan_fine_tunes(ladder, Family.of(ladder), out)}
    else:
        vocabulary = _expected_vocabulary_size(ladder, out)
        runs = _runs_by_folder(ladder, out, "tokens", vocabulary)
    return Result(out, forecast(group_into_trunks(runs), vocabulary, gpus, _processes(ladder)))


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


def _build_corpus(ladder: ScalingConfig, other_inputs: Sequence[StrPath], out: Path, overwrite: bool) -> Path:
    # No input may lie in a folder that would be replaced.
    stage_folders = [out / "corpus", out / "tokens", out / "fit", out / RANDOM, *out.glob("runs/*/")]
    require_outside([*local_sources(ladder.sources), *other_inputs], written_in(stage_folders), out)
    say("Corpus")
    return build_corpus(ladder.sources, out / "corpus", ladder.corpus, overwrite=overwrite).out


def _packing(ladder: ScalingConfig) -> PackConfig:
    return PackConfig(**shared_settings(ladder.corpus, ExecutorConfig))


def _make_tokens(ladder: ScalingConfig, out: Path, overwrite: bool) -> Path:
    """Build the corpus and its tokenizer, and return the folder of the packed tokens."""
    inputs = []
    if ladder.tokenizer:
        load_tokenizer(ladder.tokenizer)  # fails now rather than after the corpus has been replaced
        inputs.append(Path(locate_pretrained(ladder.tokenizer), "tokenizer.json"))
    corpus = _build_corpus(ladder, inputs, out, overwrite)

    say("Tokenizer")
    if ladder.tokenizer:
        tokenizer = extend_tokenizer(ladder.tokenizer, out / "tokenizer", overwrite=overwrite).out
    else:
        tokenizer = train_tokenizer(corpus, out / "vocabulary", ladder.vocabulary, overwrite=overwrite).out
    return pack_corpus(corpus, out / "tokens", _packing(ladder), tokenizer=tokenizer, overwrite=overwrite).out
