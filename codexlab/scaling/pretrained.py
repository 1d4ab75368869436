"""The paper's own ladder: pretrained models of several sizes, each fine-tuned on the same corpus."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from codexlab.data_pipeline.corpus.pack import PackConfig, pack_corpus
from codexlab.io.errors import require
from codexlab.io.files import atomic
from codexlab.models.loading import (
    MODEL_FILES,
    context_limit,
    model_fingerprint,
    reinitialised_model,
    save_model,
    weightless_model,
)
from codexlab.models.weight_files import weight_scale
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output
from codexlab.scaling.ladder import LadderConfig, pretrained_shape, run_name, token_budgets
from codexlab.settings.identity import with_settings
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig
from codexlab.train.schedule import learning_rate_for_size

RANDOM = "random"  # the folder of the random weights, and the end of their runs' names


class Base(NamedTuple):
    """A model that runs start from."""

    name: str  # a folder's name
    model: str  # for random weights, the pretrained model whose architecture they have
    size: int
    is_random: bool = False


class Family(NamedTuple):
    """The bases of a ladder, from the smallest to the largest, and what they have in common."""

    bases: list[Base]
    context_length: int
    vocabularies: dict[str, str]  # for each model, the name of the first base that has its tokenizer

    @classmethod
    def of(cls, ladder: LadderConfig) -> "Family":
        """Read the models' configs and tokenizers, so that a wrong name is found before any work."""
        sizes = {model: pretrained_shape(model).size(ladder.embeddings) for model in ladder.models}
        require(
            len(set(sizes.values())) >= 3,
            f"models must have at least three different sizes, or there is nothing to fit. These have {sizes}.",
        )
        models = sorted(sizes, key=lambda model: sizes[model])
        bases = [Base(_folder_name(model, models), model, sizes[model]) for model in models]

        first_with_tokenizer: dict[str, str] = {}
        vocabularies = {}
        for base in bases:
            specification = Codec(load_tokenizer(base.model)).specification()
            vocabularies[base.model] = first_with_tokenizer.setdefault(digest(specification), base.name)

        if ladder.random_start:
            bases.insert(0, bases[0]._replace(name=f"{bases[0].name}-{RANDOM}", is_random=True))
        limits = [context_limit(weightless_model(model)) for model in models]
        return cls(bases, min([ladder.training.context_length, *filter(None, limits)]), vocabularies)

    @property
    def shares_a_tokenizer(self) -> bool:
        return len(set(self.vocabularies.values())) == 1

    def tokens_folder(self, base: Base, out: Path) -> Path:
        return out / "tokens" / self.vocabularies[base.model]


def _folder_name(model: str, models: Sequence[str]) -> str:
    """Name a model by the end of its path, with a digest if another model's ends alike."""

    def last_part(name: str) -> str:
        return re.sub(r"[^\w.+-]+", "-", Path(name.rstrip("/").removesuffix("/model")).absolute().name)

    namesakes = [other for other in models if last_part(other) == last_part(model)]
    return last_part(model) if len(namesakes) == 1 else f"{last_part(model)}-{digest(model)[:6]}"


def pack_for_family(family: Family, corpus: Path, out: Path, packing: PackConfig, overwrite: bool) -> None:
    """Pack the corpus once for each tokenizer, with the whitespace runs that it lacks."""
    for base in family.bases:
        if family.vocabularies[base.model] == base.name:
            tokenizer = extend_tokenizer(base.model, out / "tokenizers" / base.name, overwrite=overwrite).out
            pack_corpus(corpus, family.tokens_folder(base, out), packing, tokenizer=tokenizer, overwrite=overwrite)


def save_random_weights(base: Base, out: Path, overwrite: bool) -> None:
    inputs = {"model": model_fingerprint(base.model)}
    with Output(out / RANDOM, "fresh model", MODEL_FILES, None, inputs, overwrite) as output:
        if not output.reused:
            model = reinitialised_model(base.model)
            with atomic(output.path / "model") as partial:
                save_model(model, Codec(load_tokenizer(base.model)), partial)
            output.finish({"parameters": model.num_parameters()})


def plan_fine_tunes(ladder: LadderConfig, family: Family, out: Path) -> Iterator[tuple[Base, Path, TrainConfig]]:
    """Yield each run's base, folder and config, from the smallest model to the largest, and then by budget."""
    from codexlab.train import defaults  # it imports torch

    training = dataclasses.replace(ladder.training, context_length=family.context_length)
    if training.validation.keep == "auto":  # a point of the law is the loss after its whole budget
        training = with_settings(training, {"validation.keep": "last"})
    seeds = ladder.seeds or (training.seed,)

    for base in family.bases:
        budgets = token_budgets(ladder, base.size, family.context_length * (training.batch_size or 1))
        # A dry run saves no random weights, so there the pretrained model stands in for them. It has the same shape.
        random_weights = out / RANDOM / "model"
        start = random_weights if base.is_random and random_weights.is_dir() else base.model
        scale = weight_scale(base.model) or defaults.USUAL_WEIGHT_SCALE
        shape = pretrained_shape(base.model)

        for factor, seed, tokens in itertools.product(ladder.rate_factors, seeds, budgets):
            batch_size = training.batch_size or defaults.default_batch_size(tokens, family.context_length, devices=1)
            batch_tokens = batch_size * family.context_length
            warmup_steps = training.optim.warmup_steps
            if warmup_steps is None:
                warmup_steps = defaults.default_warmup_steps(math.ceil(tokens / batch_tokens))
            if base.is_random:
                rate = learning_rate_for_size(shape.non_embedding_parameters)
            else:
                rate = ladder.learning_rate or defaults.fine_tuning_learning_rate(shape, scale, batch_tokens, 0)

            name, learning_rate = run_name(base.name, tokens, factor * rate, seed, ladder)
            optim = dataclasses.replace(training.optim, learning_rate=learning_rate, warmup_steps=warmup_steps)
            settings = dataclasses.replace(training, tokens=tokens, batch_size=batch_size, optim=optim, seed=seed)
            data = str(family.tokens_folder(base, out))
            yield base, out / "runs" / name, TrainConfig(data=data, model=str(start), **vars(settings))
