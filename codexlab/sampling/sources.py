"""Where samples come from: a model in this process, or one behind a server."""

from typing import Protocol

from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.models.loading import model_fingerprint, resolve_precision
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Completer
from codexlab.tokenizer.loading import load_tokenizer


class Source(Protocol):
    fingerprint: str

    def protocol(self, config: SamplingConfig) -> Row:
        """What a reader of the scores must know about the model, beside the settings."""

    def sampler(self, config: SamplingConfig) -> Completer: ...


class LocalModel:
    def __init__(self, name: StrPath) -> None:
        self._name = name
        self.fingerprint = model_fingerprint(name)

    def protocol(self, config: SamplingConfig) -> Row:
        protocol = {"model": str(self._name), "precision": resolve_precision(config.precision)}
        return protocol | {"has_chat_template": bool(load_tokenizer(self._name).chat_template)}

    def sampler(self, config: SamplingConfig) -> Completer:
        from codexlab.sampling.sampler import Sampler

        return Sampler.load(self._name, config)


def open_model(name: StrPath, config: SamplingConfig) -> Source:
    if not config.server:
        return LocalModel(name)
    from codexlab.sampling.server.model import ServedModel

    return ServedModel(str(name), config)
