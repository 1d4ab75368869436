"""The fresh model that a recipe can start from."""

from pathlib import Path

from codexlab.io.files import atomic
from codexlab.models.loading import MODEL_FILES, fresh_model, save_model
from codexlab.models.settings import FreshModelConfig
from codexlab.outputs.fingerprints import pretrained_digest
from codexlab.outputs.folder import Output, Result
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer


def save_fresh_model(tokenizer: Path, out: Path, config: FreshModelConfig, *, overwrite: bool) -> Result:
    """Saved, so that the untrained model can be scored like any other."""
    inputs = {"tokenizer": pretrained_digest(str(tokenizer))}
    with Output(out, "fresh model", MODEL_FILES, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        codec = Codec(load_tokenizer(tokenizer))
        model = fresh_model(config, codec)
        with atomic(out / "model") as partial:
            save_model(model, codec, partial)
        return output.finish({"parameters": model.num_parameters()})
