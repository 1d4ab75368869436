"""`export`: a GGUF file, and a Modelfile for Ollama."""

import shlex
from typing import Literal

from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic, atomic_text
from codexlab.models.loading import context_limit, end_tokens, load_model, model_fingerprint, weightless_model
from codexlab.outputs.folder import Output, Result
from codexlab.settings.identity import arguments_as_config
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained

WeightType = Literal["f32", "f16", "bf16", "q8_0"]
GGUF = "model.gguf"
MODELFILE = "Modelfile"


def export_model(
    model: StrPath, out: StrPath, *, to: Literal["gguf"] = "gguf", weights: WeightType = "f32", overwrite: bool = False
) -> Result:
    """Write a model as a GGUF file for llama.cpp, with a Modelfile for Ollama.

    Args:
        model: A model's or an adapter's folder, a training run's folder, or a name on the Hub.
        out: The folder for model.gguf and Modelfile.
        to: The format.
        weights: f32 keeps the weights exactly. f16 and bf16 halve the file, and q8_0 takes about a quarter.
        overwrite: Replace output that was made from other settings or inputs.
    """
    from codexlab.models.export import architectures, modelfile, vocabulary, writing

    require(to == "gguf", f"to must be gguf, not {to!r}.")
    require(weights in writing.WEIGHT_TYPES, f"weights must be one of {', '.join(writing.WEIGHT_TYPES)}.")
    # What cannot be exported is refused before any weight is loaded.
    architecture = architectures.architecture_of(weightless_model(model).config)
    codec = Codec(load_tokenizer(model))
    vocabulary.pre_tokenizer_of(codec)
    config = arguments_as_config(export_model, to=to, weights=weights)
    inputs = {"model": model_fingerprint(model)}
    with Output(out, "export", [GGUF, MODELFILE], config, inputs, overwrite, [locate_pretrained(model)]) as output:
        if output.reused:
            return output.reused
        loaded_model = load_model(model, "auto")
        with atomic(output.path / GGUF) as partial:
            writing.write_gguf(loaded_model, codec, partial, weights)
        with atomic_text(output.path / MODELFILE) as file:
            file.write(modelfile.modelfile(GGUF, codec, end_tokens(loaded_model), context_limit(loaded_model)))
        size = (output.path / GGUF).stat().st_size
        return output.finish({"architecture": architecture, "weights": weights, "bytes": size})


def describe_export(result: Result) -> str:
    counts = result.counts
    lines = [
        f"Wrote {result.out / GGUF}: {counts['architecture']}, {counts['weights']}, {counts['bytes'] / 1e6:,.0f} MB.",
        "To serve it:",
        f"  llama-server -m {shlex.quote(str(result.out / GGUF))}",
        f"  ollama create my-model -f {shlex.quote(str(result.out / MODELFILE))}",
    ]
    return "\n".join(lines)
