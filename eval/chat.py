"""The program in a chat model's reply."""

import re
import textwrap

from codexlab.problems.problem import Problem

_THINKING = re.compile(r"\A.*</think>", re.DOTALL)
_FENCED = re.compile(r"^([ \t]*)```+ *(\w*)[^\n`]*\n(.*?)(?:```+[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def program_from_reply(reply: str, problem: Problem) -> str:
    """Take the last Python block that defines the function, else the longest, else the whole reply."""
    reply = _THINKING.sub("", reply.replace("\r\n", "\n"))
    blocks = [
        re.sub(f"^{indent}", "", code, flags=re.MULTILINE)
        for indent, language, code in _FENCED.findall(reply)
        if language.lower() in ("", "python", "python3", "py")
    ] or [reply]
    definition = re.compile(rf"^[ \t]*def\s+{problem.entry_point}\s*\(", re.MULTILINE)
    defining = [block for block in blocks if problem.entry_point and definition.search(block)]
    code = defining[-1] if defining else max(blocks, key=len)
    if not definition.search(problem.prompt) or problem.cases is not None:
        return code
    if not defining:
        is_indented = code.lstrip("\n")[:1].isspace()
        return problem.prompt + (code if is_indented else textwrap.indent(code, "    "))
    # The reply may lean on the prompt's imports and helpers, so the prompt stays, and the reply redefines its function.
    header = problem.prompt[: [*definition.finditer(problem.prompt)][-1].start()]
    return "".join(_FUTURE.findall(code)) + header + _FUTURE.sub("", textwrap.dedent(code))
