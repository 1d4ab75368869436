"""What a run that ends with Codex shows: how well the model predicts the held-out files, before and after."""

import shlex
from pathlib import Path

from codexlab.io.files import StrPath
from codexlab.models.loading import model_fingerprint
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.folder import Output, Result
from codexlab.report.page import REPORT
from codexlab.report.stages import HELDOUT_FILES, heldout_files_table
from codexlab.settings.identity import arguments_as_config
from codexlab.train.command import describe_preview
from codexlab.train.measuring import measure_loss

FOLDER = "heldout-files"
_MAX_FILES = 200


def measure_heldout_files(
    before: StrPath, after: StrPath, corpus: Path, out: Path, *, context_length: int = 2048, overwrite: bool
) -> Result:
    """Measure the model before and after training on the corpus's held-out files."""
    models = {"before": before, "after": after}
    inputs = {name: model_fingerprint(model) for name, model in models.items()}
    inputs["corpus"] = Corpus(corpus).fingerprint()
    config = arguments_as_config(measure_heldout_files, context_length=context_length)
    with Output(out, HELDOUT_FILES, [], config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        counts = {}
        for name, model in models.items():
            counts[name] = measure_loss(model, data=corpus, context_length=context_length, limit=_MAX_FILES)
        return output.finish(counts)


def describe_repository_run(result: Result) -> str:
    stages = result.counts["stages"]
    blocks = [heldout_files_table(stages[FOLDER]).as_text()]
    if "preview" in stages["codex"]:
        blocks.append(describe_preview(stages["codex"]["preview"]))

    model = shlex.quote(str(result.out / "codex"))
    next_steps = [
        f"The model is in {result.out / 'codex' / 'model'}. Next, open {result.out / REPORT}, or try:",
        f"  codexlab generate {model} 'def '",
        f"  codexlab export {model} --to gguf --out {shlex.quote(str(result.out / 'gguf'))}",
    ]
    blocks.append("\n".join(next_steps))
    return "\n" + "\n\n".join(blocks)
