"""`scaling run`: from source files to a fitted power law."""

import dataclasses
import functools
import os
from pathlib import Path

from codexlab.data_pipeline.corpus.build import build_corpus
from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.corpus.pack import PackConfig, pack_corpus
from codexlab.data_pipeline.corpus.sources.planning import local_sources
from codexlab.distributed.devices import usable_cores, usable_gpus
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.executors.processes import process_pool
from codexlab.distributed.launcher import on_devices
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.progress import Progress, say, silenced, warn
from codexlab.outputs.folder import Output, Result, require_outside
from codexlab.outputs.manifest import written_in
from codexlab.outputs.token_shards import PackedTokens
from codexlab.scaling.fit import fit_scaling
from codexlab.scaling.ladder import LadderConfig, rungs
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most
from codexlab.settings.identity import ignored_on_reuse, shared_settings
from codexlab.settings.loading import load_config
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained
from codexlab.tokenizer.training import VocabularyConfig, train_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig
from codexlab.train.stage import train_model


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScalingConfig(LadderConfig):
    """A ladder and its corpus.

    Attributes:
        data: Packed tokens to train on. Without them, they are made from sources.
        sources: The corpus's sources, as `corpus build` takes them.
        corpus: What is dropped, redacted and held out.
        tokenizer: A tokenizer to add whitespace runs to. By default a new vocabulary is trained.
        vocabulary: The size of that new vocabulary.
        processes: On a CPU, models that train at once: by default one a core. With GPUs, those that share each model.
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


def run_scaling(config: ScalingConfig | StrPath, out: StrPath, *, overwrite: bool = False) -> Result:
    """Train a ladder of model sizes on one corpus, and fit the power law.

    Finished runs are kept, also when sizes, budgets or rates are added, and an interrupted one goes on.

    Args:
        config: A ladder, its YAML file, or the name of a packaged one.
        out: The folder for the corpus, runs/ and fit/.
        overwrite: Redo the runs whose settings or inputs have changed.
    """
    ladder = config if isinstance(config, ScalingConfig) else load_config(ScalingConfig, config, "scaling")
    # The corpus and each run guard their own folders; the fit is quick to redo.
    with Output(out, "scaling run", [], ladder, {}, overwrite=True) as output:
        data = Path(ladder.data) if ladder.data else _make_tokens(ladder, output.path, overwrite)
        tokens = PackedTokens(data)
        require(len(tokens.split("heldout")) > 1, f"{data} has no held-out tokens. Raise --corpus.heldout_fraction.")
        if (available := len(tokens.split("train"))) < max(ladder.token_budgets):
            warn(f"the corpus has only {available:,} tokens, so the longest runs see them more than once.")
        runs = {output.path / "runs" / name: each for name, each in rungs(ladder, os.fspath(data)).items()}
        _train_all(runs, ladder.processes, overwrite)
        return output.finish(fit_scaling(list(runs), output.path / "fit", overwrite=True).counts)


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


def _train_all(runs: dict[Path, TrainConfig], processes: int | None, overwrite: bool) -> None:
    at_once = 1 if usable_gpus() else min(len(runs), processes or usable_cores())
    if at_once == 1:
        for number, (folder, config) in enumerate(runs.items(), start=1):
            say(f"Run {number} of {len(runs)}: {folder.name}")
            on_devices(train_model, processes, on_every_rank=True)(config, out=folder, overwrite=overwrite)
        return
    # A small model's matmuls are too small to share between cores.
    say(f"Training {len(runs)} models, {at_once} at a time, the largest first")
    with process_pool(at_once) as run_all, Progress("ladder", len(runs), "runs") as progress:
        for result in run_all(functools.partial(_train_quietly, *run, overwrite) for run in runs.items()):
            say(f"  {result.out.name}: held-out loss {result.counts['heldout_loss']:.4f}")
            progress.advance()


def _train_quietly(folder: Path, config: TrainConfig, overwrite: bool) -> Result:
    with silenced():
        return train_model(config, folder, overwrite=overwrite)
