"""Where samples come from: a model in this process, or one behind a server."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.models.loading import model_fingerprint, resolve_precision
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.model_profile import ModelProfile, read_profile
from codexlab.sampling.request import Completer


class Source(Protocol):
    fingerprint: str
    profile: ModelProfile

    def is_same(self, fingerprint: str | None, folder: Path, exactly: bool) -> bool:
        """Return whether a different fingerprint, which `folder` has stored, stands for this model too."""

    def protocol(self, config: SamplingConfig) -> Row:
        """Return what a reader of the scores must know about the model, beside the settings."""

    def sampler(self, config: SamplingConfig) -> Completer: ...


class LocalModel:
    def __init__(self, name: StrPath, config: SamplingConfig) -> None:
        self._name = name
        self.fingerprint = model_fingerprint(name)
        self.profile = read_profile(os.fspath(name), config)

    def is_same(self, fingerprint: str | None, folder: Path, exactly: bool) -> bool:
        return False

    def protocol(self, config: SamplingConfig) -> Row:
        return {"model": str(self._name), "precision": resolve_precision(config.precision), **self.profile.protocol()}

    def sampler(self, config: SamplingConfig) -> Completer:
        from codexlab.sampling.sampler import Sampler

        return Sampler.load(self._name, config)


def open_model(name: StrPath, config: SamplingConfig) -> Source:
    if not config.server:
        return LocalModel(name, config)
    from codexlab.sampling.server.model import ServedModel

    return ServedModel(str(name), config)


def same_model(source: Source, out: StrPath, overwrite: bool) -> dict[str, Callable[[str | None], bool]]:
    """Return an output's `also_valid` check of the model. With `overwrite`, any doubt means sampling again."""
    return {"model": lambda stored: source.is_same(stored, Path(out), exactly=overwrite)}
