"""The power law of a pretrained ladder, before and after its fine-tunes, in loss and in bits per byte."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from codexlab.io.files import atomic_text
from codexlab.io.jsonl import Row
from codexlab.io.spreadsheets import write_csv
from codexlab.outputs.folder import Output, Result
from codexlab.scaling.fit import FIT_FILES, FIT_STAGE, fit_trials, save_fit
from codexlab.scaling.points import Point, Trial, Trials
from codexlab.scaling.power_law import choose_ladder, fit_line

LOSSES = "losses.csv"


@dataclasses.dataclass(frozen=True)
class Measured:
    """A model's result on the held-out text. Before training, it has no run, tokens or learning rate."""

    model: str
    parameters: int
    loss: float
    bits_per_byte: float
    is_random: bool = False
    run: str = ""
    tokens: int = 0
    learning_rate: float = 0

    def point(self, measure: str) -> Point:
        return Point(self.parameters, self.tokens, getattr(self, measure))


def write_losses(results: Sequence[Measured], path: Path) -> None:
    with atomic_text(path) as file:
        write_csv(file, [field.name for field in dataclasses.fields(Measured)], map(dataclasses.astuple, results))


def fit_before_and_after(results: Sequence[Measured], shares_a_tokenizer: bool, embeddings: bool, out: Path) -> Result:
    """Write the usual fit of the fine-tuned models, with the other laws in size under the key `pretrained`."""
    # Losses per token compare only under one tokenizer.
    measures = ["loss", "bits_per_byte"] if shares_a_tokenizer else ["bits_per_byte"]
    main_measure = measures[0]
    before = [result for result in results if not result.run]
    trials, after = _best_runs([result for result in results if result.run and not result.is_random], main_measure)
    ladder = choose_ladder(sorted(result.point(main_measure) for result in after)).points
    on_ladder = [result for result in after if result.point(main_measure) in ladder]

    laws = []
    for measure in measures:
        for when, group in (("before", before), ("after", on_ladder)):
            points = sorted(result.point(measure) for result in group)
            laws.append({"measure": measure, "when": when, **fit_line(points)})
    random_trials, from_random = _best_runs([result for result in results if result.is_random], main_measure)
    trials.warnings += [f"From random weights: {warning}" for warning in random_trials.warnings]

    groups = {"before": before, "after": on_ladder, "fine_tunes": after, "from_random": from_random}
    pretrained: Row = {name: list(map(dataclasses.asdict, group)) for name, group in groups.items()}
    with Output(out, FIT_STAGE, FIT_FILES, None, {}, overwrite=True) as output:
        output.redo()
        fit = fit_trials(trials) | {"embeddings": embeddings, "measure": main_measure}
        return save_fit(fit | {"pretrained": pretrained | {"laws": laws}}, output)


def _best_runs(results: Sequence[Measured], measure: str) -> tuple[Trials, list[Measured]]:
    """Keep each size's best learning rate at each budget."""
    trials = Trials([Trial(result.point(measure), result.run, result.learning_rate) for result in results])
    trials.keep_best_settings()
    by_run = {result.run: result for result in results}
    return trials, [by_run[trial.place] for trial in trials.used]
