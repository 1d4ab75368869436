"""A problem's docstring: who wrote it, and the examples that are added to it."""

import dataclasses
import re
import textwrap
from collections.abc import Sequence

from codexlab.data_pipeline.factory.extract.layout import Lifted
from codexlab.data_pipeline.factory.select.cases import Case
from codexlab.problems.problem import escape_docstring
from codexlab.problems.prompts import body_indent

BY_AUTHOR = "author"
BY_EXAMPLES = "examples"


def with_docstring(lifted: Lifted, docstring: str) -> Lifted:
    is_raw = "\\" in docstring and '"""' not in docstring and "\0" not in docstring
    text = f'r"""{docstring}\n"""\n' if is_raw else f'"""{escape_docstring(docstring)}\n"""\n'
    text = re.sub(r'^(r?""")(?=>>>)', r"\1\n", text)
    return dataclasses.replace(lifted, docstring=textwrap.indent(text, body_indent(lifted.body)))


def with_examples(lifted: Lifted, docstring: str, examples: Sequence[Case]) -> Lifted:
    parts = [docstring.rstrip(), "".join(each.example for each in examples).rstrip()]
    return with_docstring(lifted, "\n\n".join(filter(None, parts))) if examples else lifted


def without_own_import(lifted: Lifted, name: str) -> Lifted:
    """The function no longer lives in its package."""
    docstring = re.sub(rf"(?m)^[ \t]*>>> from [\w.]+ import {name}\n", "", lifted.docstring)
    return dataclasses.replace(lifted, docstring=docstring)
