"""The model card: what a model was trained on, how, and what not to expect of it."""

import collections
import json
from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.io.markdown import code, table
from codexlab.outputs.token_shards import PackedTokens
from codexlab.outputs.version import VERSION
from codexlab.problems.sets import ProblemSet
from codexlab.settings.identity import result_settings
from codexlab.train.data.sources import Source
from codexlab.train.data.splits import SourceData
from codexlab.train.measures import pass_at_k_changes
from codexlab.train.plan import Plan

_LIMITS = """\
- What it writes may be wrong or insecure while looking right. Run its code only in a sandbox.
- It may repeat parts of its training data, whose licences then apply. So does the licence of the model it started from.
- It has seen no more than {context_length:,} tokens at once in this training.
- A held-out loss is not a pass rate; `codexlab evaluate` measures that. Nothing here checks the starting model's own
  training data against any benchmark."""


def model_card(plan: Plan, counts: Row) -> str:
    config = plan.config
    hub_name = config.model if config.model and not Path(config.model).exists() else None

    sections = [_front_matter(config.objective, hub_name), f"# {plan.objective.title}", _introduction(plan, hub_name)]
    if plan.test_sets:
        names = ", ".join(map(code, plan.test_sets))
        sections.append(
            f"**It was trained on, or chosen by, test problems of {names}. Its scores on them are too high.**"
        )
    sections.append(_figures_table(counts))

    sections.append("## Data")
    for name, source, data in zip(config.data_names, plan.sources, plan.data, strict=True):
        sections.append(_describe_source(name, source, data))

    settings = result_settings(config)
    settings["precision"] = counts["precision"]
    sections += ["## Settings", f"```json\n{json.dumps(settings, indent=2)}\n```"]
    sections += ["## Limits", _LIMITS.format(**counts)]
    return "\n\n".join(sections) + "\n"


def _front_matter(objective: str, hub_name: str | None) -> str:
    """Return the YAML header that the Hub reads."""
    lines = ["library_name: transformers", "pipeline_tag: text-generation", f"tags: [code, {objective}]"]
    if hub_name:
        lines.append(f"base_model: {json.dumps(hub_name)}")
    return "\n".join(["---", *lines, "---"])


def _introduction(plan: Plan, hub_name: str | None) -> str:
    origin = "random weights"
    if plan.config.model:
        origin = code(hub_name or _shorten_path(plan.config.model))
    text = (
        f"Trained from {origin} with codexlab {VERSION}, by the recipe of Chen et al. 2021. "
        f"It is not OpenAI's model. {plan.objective.title}: {plan.objective.purpose}"
    )
    if plan.start.is_chat:
        text += " It is asked through its chat template."
    return text


def _figures_table(counts: Row) -> str:
    rows = [
        ["non-embedding parameters", f"{counts['non_embedding_parameters']:,}"],
        ["steps taken; step kept", f"{counts['steps']:,}; {counts['step_kept']:,}"],
        ["target tokens", f"{counts['tokens']:,}"],
    ]
    for key, name in {"heldout_loss": "loss", "bits_per_byte": "bits per byte"}.items():
        before, after = counts[f"{key}_before"], counts[key]
        if after is not None:
            rows.append([f"held-out {name}, before and after", f"{before:.4f}, {after:.4f}"])
    for name, before, after in pass_at_k_changes(counts):
        rows.append([f"{name} in validation, before and after", f"{before:.1%}, {after:.1%}"])
    return table(["figure", "value"], rows)


def _describe_source(name: str, source: Source, data: SourceData) -> str:
    is_local = Path(name.partition(":")[0]).exists()
    shown_name = _shorten_path(name) if is_local else name
    text = (
        f"{code(shown_name)} (fingerprint {source.fingerprint()[:16]}): "
        f"{data.train.size:,} training sequences and {data.heldout.size:,} held out."
    )
    if isinstance(source, PackedTokens):
        return f"Packed source files, {text}"

    for reason, count in data.dropped.items():
        text += f" Left out as {reason.replace('_', ' ')}: {count:,}."
    if data.redacted:
        text += f" With a key redacted: {data.redacted:,}."
    if not isinstance(source, ProblemSet):
        return f"Examples, {text}"

    licences = collections.Counter(problem.license or "unknown" for problem in source.problems)
    rows = [[code(licence), f"{count:,}"] for licence, count in licences.most_common()]
    return f"Problems, {text}\n\n{table(['licence', 'problems'], rows)}"


def _shorten_path(path: str) -> str:
    """Return a path's last two names. A card may be published, so it does not give the whole path."""
    _root, *names = Path(path).resolve().parts
    return "/".join(names[-2:])
