"""The settings of sampling."""

import dataclasses
from typing import Any

from codexlab.io.errors import require
from codexlab.models.settings import SamplingPrecision
from codexlab.settings.checks import MOST_WORKERS, require_at_least, require_at_most, require_positive
from codexlab.settings.identity import ignored_on_reuse

FUNCTION_TOKENS = 300  # the default budget for a function's body


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplingConfig:
    """How samples are drawn. A checkpoint's own generation settings, such as top_k, are never applied.

    Attributes:
        n: Samples for each problem. Raising it later keeps those already drawn.
        temperature: 0 is greedy. With several, such as 0.2,0.8, each has its own folder under --out.
        top_p: The nucleus: the most likely tokens that together hold this much probability.
        max_new_tokens: The most tokens in a sample, not counting the prompt. By default 300 for a function as in
            HumanEval, 768 for MBPP's programs and projects' functions, and 2,048 for a contest; 768 more in a chat; and
            16,384 for a model that reasons.
        stops: A sample is cut before the first of these. By default the problem's own: for a function, the paper's.
        one_shot: Repeat one of the statement's examples at the end of the prompt, as the paper does for APPS.
        chat: Ask through the model's chat template, or a server's /chat/completions, and take the code from the reply.
            By default, as the model was trained.
        chat_template_kwargs: Arguments for the chat template, such as '{enable_thinking: false}'. By default those
            that the model was trained with.
        seed: With the task's id and the sample's number, it fixes each sample's random draws.
        precision: auto is bf16 on a GPU that has it, else fp32. int8 is faster on a CPU, and less exact.
        memory_gb: Memory for the batch, beside the model's. By default 4 on a CPU, and 60% of what a GPU has free.
        server: The URL of an OpenAI-compatible completions server that serves the model. OPENAI_API_KEY is its key.
        tokenizer: The served model's tokenizer, as a folder or a name on the Hub, if the model's name finds none.
        concurrency: Requests to the server at one time. By default enough for 512 samples on vLLM and SGLang, 64 on
            llama.cpp and Ollama, and 256 on others.
        samples_per_request: Ask the server for this many samples in one request (its n). They then lack seeds of
            their own.
        retries: How many times to retry a request after a transient error.
        request_seconds: How long to wait for the server's answer.
    """

    n: int = 100
    temperature: float | tuple[float, ...] = 0.8
    top_p: float = 0.95
    max_new_tokens: int | None = None
    stops: tuple[str, ...] | None = None
    one_shot: bool = False
    chat: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    seed: int = 0
    precision: SamplingPrecision = "auto"
    memory_gb: float | None = ignored_on_reuse(None)
    # The model and the tokenizer that these two lead to are part of the model's fingerprint.
    server: str | None = ignored_on_reuse(None)
    tokenizer: str | None = ignored_on_reuse(None)
    concurrency: int | None = ignored_on_reuse(None)
    samples_per_request: int = ignored_on_reuse(1)
    retries: int = ignored_on_reuse(8)
    request_seconds: float = ignored_on_reuse(600.0)

    def __post_init__(self) -> None:
        require_at_least(self, 1, "n", "max_new_tokens", "concurrency", "samples_per_request")
        require_at_least(self, 0, "retries")
        require_at_most(self, 10**6, "n", "memory_gb", "request_seconds")
        require_at_most(self, 10**9, "max_new_tokens")
        require_at_most(self, MOST_WORKERS, "concurrency")
        require(min(temperatures(self), default=-1) >= 0, f"temperature must be at least 0, not {self.temperature}.")
        require_positive(self, "top_p", "memory_gb", "request_seconds")
        require(self.top_p <= 1, f"top_p must be at most 1, not {self.top_p}.")
        require(all(self.stops or ()), "stops cannot hold an empty string.")
        require(self.chat is not False or not self.chat_template_kwargs, "chat_template_kwargs needs --chat.")
        require(self.server or not self.tokenizer, "tokenizer is for a served model. Pass --server, or leave it out.")
        require(self.server or self.samples_per_request == 1, "samples_per_request is for a served model.")
        require(not self.server or self.precision == "auto", "precision is the server's choice. Leave it out.")

    @property
    def new_tokens(self) -> int:
        return self.max_new_tokens or FUNCTION_TOKENS


def require_one_temperature(config: SamplingConfig) -> None:
    require(isinstance(config.temperature, int | float), "temperature must be one number here.")


def temperatures(config: SamplingConfig) -> list[float]:
    """Return the config's distinct temperatures, in order."""
    if isinstance(config.temperature, int | float):
        return [float(config.temperature)]
    return list(dict.fromkeys(map(float, config.temperature)))
