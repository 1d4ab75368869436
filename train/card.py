"""The model card: what a model was trained on, how, and what not to expect of it."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.io.markdown import code, table
from codexlab.outputs.token_shards import PackedTokens
from codexlab.outputs.version import VERSION
from codexlab.problems.sets import ProblemSet
from codexlab.settings.identity import result_settings
from codexlab.train.data.sources import Source
from codexlab.train.data.splits import Data
from codexlab.train.objectives import OBJECTIVES
from codexlab.train.plan import Plan

_LIMITS = """\
- What it writes may be wrong or insecure while looking right. Run its code only in a sandbox.
- It may repeat parts of its training data, whose licences then apply. So does the licence of the model it started from.
- It has seen no more than {context_length:,} tokens at once in this training.
- A held-out loss is not a pass rate; `codexlab evaluate` measures that. Nothing here checks the starting model's own
  training data against any benchmark."""


def model_card(plan: Plan, counts: Row) -> str:
    config = plan.config
    objective = OBJECTIVES[config.objective]
    is_from_hub = config.model is not None and not Path(config.model).exists()
    header = ["library_name: transformers", "pipeline_tag: text-generation", f"tags: [code, {config.objective}]"]
    header += [f"base_model: {json.dumps(config.model)}"] if is_from_hub else []
    start = code(config.model if is_from_hub else _short(config.model)) if config.model else "random weights"
    settings = result_settings(config)
    settings["precision"] = counts["precision"]
    figures = [
        ["non-embedding parameters", f"{counts['non_embedding_parameters']:,}"],
        ["steps taken; step kept", f"{counts['steps']:,}; {counts['step_kept']:,}"],
        ["target tokens", f"{counts['tokens']:,}"],
        *(
            [f"held-out {name}, before and after", f"{counts[key + '_before']:.4f}, {counts[key]:.4f}"]
            for name, key in (("loss", "heldout_loss"), ("bits per byte", "bits_per_byte"))
            if counts[key] is not None
        ),
    ]
    sections = [
        "---\n" + "\n".join(header) + "\n---",
        f"# {objective.title}",
        f"Trained from {start} with codexlab {VERSION}, by the recipe of Chen et al. 2021. "
        f"It is not OpenAI's model. {objective.title}: {objective.purpose}"
        + " It is asked through its chat template."
        * plan.start.is_chat,
        *_test_sets_warning(plan.test_sets),
        table(["figure", "value"], figures),
        "## Data",
        *map(_data, config.data_names, plan.sources, plan.data),
        "## Settings",
        f"```json\n{json.dumps(settings, indent=2)}\n```",
        "## Limits",
        _LIMITS.format(**counts),
    ]
    return "\n\n".join(sections) + "\n"


def _test_sets_warning(names: Sequence[str]) -> list[str]:
    listed = ", ".join(map(code, names))
    warning = f"**It was trained on, or chosen by, test problems of {listed}. Its scores on them are too high.**"
    return [warning] if names else []


def _short(path: str) -> str:
    """A card may be published, so it does not give the whole path."""
    return "/".join(Path(path).resolve().parts[1:][-2:])


def _data(name: str, source: Source, data: Data) -> str:
    text = (
        f"{code(_short(name) if Path(name.partition(':')[0]).exists() else name)} "
        f"(fingerprint {source.fingerprint()[:16]}): "
        f"{data.train.size:,} training sequences and {data.heldout.size:,} held out."
    )
    if isinstance(source, PackedTokens):
        return f"Packed source files, {text}"
    text += "".join(f" Left out as {reason.replace('_', ' ')}: {count:,}." for reason, count in data.dropped.items())
    if data.redacted:
        text += f" With a key redacted: {data.redacted:,}."
    if not isinstance(source, ProblemSet):
        return f"Examples, {text}"
    licences = collections.Counter(problem.license or "unknown" for problem in source.problems)
    rows = [[code(licence), f"{count:,}"] for licence, count in licences.most_common()]
    return f"Problems, {text}\n\n{table(['licence', 'problems'], rows)}"
