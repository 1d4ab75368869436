"""Reading a finished run's measures from its counts. The command, the model card and the report share this."""

from codexlab.io.jsonl import Row


def pass_at_k_names(counts: Row) -> list[str]:
    """Return the name of each pass@k that the run measured, such as "pass@1"."""
    return [name for name in counts if name.startswith("pass@") and not name.endswith("_before")]


def pass_at_k_changes(counts: Row) -> list[tuple[str, float, float]]:
    """Return each pass@k's name, and its value before and after training, if the kept model was measured."""
    names = [name for name in pass_at_k_names(counts) if counts[name] is not None]
    return [(name, counts[f"{name}_before"], counts[name]) for name in names]
