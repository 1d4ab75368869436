"""What a run that ends with Codex shows: how well the model predicts the held-out files, and writes their functions."""

import shlex
import textwrap
from pathlib import Path

from codexlab.eval.scores import read_scores
from codexlab.io.errors import printable
from codexlab.io.files import StrPath
from codexlab.models.loading import model_fingerprint
from codexlab.outputs.corpus_files import Corpus
from codexlab.outputs.folder import Output, Result
from codexlab.recipes.finding import ScoredSet
from codexlab.recipes.heldout_functions import UnseenFunctions
from codexlab.report.arms import finding_table
from codexlab.report.page import REPORT
from codexlab.report.stages import HELDOUT_FILES, heldout_files_table
from codexlab.settings.identity import arguments_as_config
from codexlab.train.command import describe_preview
from codexlab.train.measuring import measure_loss

FOLDER = "heldout-files"
_MAX_FILES = 200
_FEW_PROBLEMS = 30
_WIDTH = 100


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


def function_notes(scored: ScoredSet, functions: UnseenFunctions, was_traced: bool) -> list[str]:
    """Return what a reader must know about the scores on the held-out functions."""
    before, after = map(read_scores, scored.folders_for(1).values())
    problems = after["problems"]
    notes = [
        f"Problems were made of {problems:,} of the {len(functions.names):,} documented functions that were tried."
    ]
    if functions.given_away:
        notes.append(f"{functions.given_away:,} more are left out, since a trained file has a copy or a namesake.")
    if not was_traced:
        notes.append("The repository's tests were not run, so only functions that need nothing installed were tried.")
    if problems < _FEW_PROBLEMS:
        notes.append("So few problems can show only a large difference between two models.")
    if too_long := after["failures"].get("prompt_too_long"):
        notes.append(f"{too_long:,} of {after['samples']:,} samples fail because the prompt is too long for the model.")
    if one_process := after.get("one_process_problems"):
        notes.append(f"In {one_process:,} of the problems the tests share a process with the sample.")
    if before["protocol"]["chat"] and not after["protocol"]["chat"]:
        notes.append("The base model was asked through its chat template, and Codex was given bare prompts.")
    return notes


def describe_repository_run(result: Result) -> str:
    stages = result.counts["stages"]
    blocks = [heldout_files_table(stages[FOLDER]).as_text()]
    sentences = result.counts.get("notes", [])
    if finding := result.counts["finding"]:
        blocks.append(finding_table(finding).as_text())
        sentences = [*finding["sentences"], *sentences]
    if sentences:
        blocks.append(textwrap.fill(printable(" ".join(sentences)), _WIDTH, break_long_words=False))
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
