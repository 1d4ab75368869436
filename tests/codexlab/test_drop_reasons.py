"""Every reason for a drop is explained, by `problems show` and in the docs."""

import ast
from pathlib import Path

import codexlab
from codexlab.problems.history import NOT_SELECTED
from codexlab.report.reasons import REASONS, explain

PACKAGE = Path(codexlab.__file__).parent
FOLDERS = ("problems", "screening", "recipes", "eval", "data_pipeline/factory", "data_pipeline/datasets")
# The place of the reason among the arguments of each call that takes one.
REASON_PLACES = {"Unsuitable": 0, "Leak": 0, "Dropped": 1, "Dropped.of": 1}


def texts_of(node):
    if isinstance(node, ast.IfExp):
        return texts_of(node.body) | texts_of(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) else set()


def reasons_in(source):
    """Return the reasons that are written in those calls, or as the values of a table named like `_DROP_REASONS`."""
    reasons = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            place = REASON_PLACES.get(ast.unparse(node.func), len(node.args))
            reasons.update(*map(texts_of, node.args[place : place + 1]))
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").endswith("_REASONS"):
            reasons.update(*map(texts_of, getattr(node.value, "values", ())))
    return reasons


def test_every_reason_in_the_source_has_an_explanation():
    found = {NOT_SELECTED}
    for folder in FOLDERS:
        for path in (PACKAGE / folder).rglob("*.py"):
            source = path.read_text()
            if any(name in source for name in REASON_PLACES):
                found |= reasons_in(source)
    assert {"needs_module_state", "unwritable_values", "near_copy", "too_hard", "no_tests"} <= found
    assert found - REASONS.keys() == set(), "add these to codexlab/report/reasons.py"
    assert explain("from_a_later_release") == ""


def test_every_reason_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "problems.md").read_text()
    assert [reason for reason in REASONS if f"`{reason}`" not in page] == []
