"""Finds the pieces of Python in a chat model's reply, however the model marks them."""

import ast
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from codexlab.pysource.syntax import parse_quietly

# All that comes before the end of a model's reasoning, and the start of such reasoning.
_REASONING = re.compile(r"\A.*(?:</(?:\w+:)?think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>)", re.DOTALL)
_OPENS_REASONING = re.compile(r"\s*(?:<(?:\w+:)?think(?:ing)?>|\[THINK\]|<\|channel\|>analysis)")
_END_TOKEN = re.compile(r"(?:<\|(?:im_end|eot_id|endoftext|end_of_text|end|EOT)\|>|</s>|<end_of_turn>|<eos>)(?=\s|<|$)")
# Tags that some models put around their code, such as <answer> and [PYTHON].
_TAGS = r"(?:answer|code|python|solution|begin|done)"
_TAG = re.compile(rf"^[ \t]*(?:</?{_TAGS}>|\[/?(?:PYTHON|CODE|BEGIN|DONE)\])|(?:</{_TAGS}>|\[/PYTHON\])[ \t]*$", re.M)
# A fence that ends its line, with the language and any attributes, as in ```python title="a.py".
_OPENING = re.compile(r"(?P<fence>`{3,}+|^~{3,}+) *+\{?(?P<language>[\w+#]*+)[^`\"']*+(?:(?<==)\"[^`]*)?$")
_STARTS_CODE = re.compile(r"^(?:(?:async )?def \w+\s*\(|class \w+.*:|import \w|from [\w.]+ import |@\w|\w+ = )", re.M)
_PYTHON = ("python", "python3", "py", "py3")
_MAX_ATTEMPTS = 20


class _Block(NamedTuple):
    language: str  # "" if the fence names none
    code: str


def without_reasoning(reply: str) -> str:
    """Return what follows the model's reasoning. If that never ends, any answer in it is only a draft."""
    text = _REASONING.sub("", reply.replace("\r\n", "\n"))
    return "" if _OPENS_REASONING.match(text) else text


def code_blocks(reply: str) -> list[str]:
    """Return the reply's fenced blocks or, if it has none, the stretches of code between its prose."""
    text = without_reasoning(reply)
    if not text:
        return [""]
    text = _END_TOKEN.split(text)[0]
    text = _TAG.sub("", text)

    # If the whole text is Python, any fence in it belongs to a string or a comment.
    if not _is_code(text):
        blocks = list(_fenced_blocks(text.split("\n")))
        python_blocks = [block.code for block in blocks if _is_python_block(block)]
        if python_blocks:
            return python_blocks
        unlabelled_blocks = [block.code for block in blocks if not block.language and block.code.strip()]
        if unlabelled_blocks:
            return unlabelled_blocks

    is_bare_code = _is_code(strip_trailing_prose(text)) or re.match(r"\n*(\t|  )", text)
    if is_bare_code:
        return [text]
    return list(_unfenced_blocks(text)) or [text]


def opens_as_reply(text: str) -> bool:
    """Return whether the text starts with reasoning, or has a code block with only prose before it."""
    if _OPENS_REASONING.match(text):
        return True
    before, fence, _ = text.partition("```")
    starts_as_function_body = re.match(r"\n*(\t|  )\s*\S", before)
    return bool(fence) and not starts_as_function_body and not _is_code(before)


def _is_python_block(block: _Block) -> bool:
    if block.language:
        return block.language in _PYTHON
    return _is_code(block.code)


def _fenced_blocks(lines: list[str]) -> Iterator[_Block]:
    numbered_lines = enumerate(lines)  # shared with the inner loop, which takes the lines of a block
    is_first_fence = True
    for number, line in numbered_lines:
        opening = _OPENING.search(line)
        if not opening or "```" in line[: opening.start()]:
            continue

        # If code comes before a first, bare fence, then the prompt opened the block, and this fence closes it.
        if is_first_fence:
            is_first_fence = False
            before = "\n".join([*lines[:number], line[: opening.start()]])
            if not opening["language"] and _is_code(before):
                yield _Block("", before)
                continue

        indent = line[: len(line) - len(line.lstrip())]
        code_lines = []
        for _, code_line in numbered_lines:
            closing = _find_closing_fence(code_line, opening["fence"], len(indent))
            if closing:
                code_lines.append(code_line[: closing.start()].removeprefix(indent))
                break
            code_lines.append(code_line.removeprefix(indent))
        yield _Block(opening["language"].lower(), "\n".join(code_lines).rstrip() + "\n")


def _find_closing_fence(line: str, fence: str, opening_indent: int) -> re.Match[str] | None:
    if line.lstrip().startswith(fence):
        # A fence that is indented much deeper than the opening one belongs to a docstring.
        return re.match(rf"[ \t]{{0,{opening_indent + 3}}}{fence}", line)
    return re.search(rf"{fence}[ \t]*$", line)


def _unfenced_blocks(text: str) -> Iterator[str]:
    for _ in range(_MAX_ATTEMPTS):
        start = _STARTS_CODE.search(text)
        if not start:
            return
        text = text[start.start() :]
        code = strip_trailing_prose(text)
        yield code
        text = text[len(code) :]


def _is_code(text: str) -> bool:
    """Return whether the text is Python that does something. A word alone, or `Answer: yes`, is valid Python too."""
    for statement in try_parse_statements(textwrap.dedent(text)):
        is_only_words = isinstance(statement, ast.Expr | ast.AnnAssign) and not isinstance(statement.value, ast.Call)
        if not is_only_words:
            return True
    return False


def try_parse(code: str) -> ast.Module | None:
    try:
        return parse_quietly(code)
    except (SyntaxError, ValueError):
        return None


def try_parse_statements(code: str) -> list[ast.stmt]:
    """Return the top-level statements, or none if the code does not parse."""
    tree = try_parse(code)
    return tree.body if tree else []


def strip_trailing_prose(code: str) -> str:
    """Cut the code at its first syntax error, for as long as that error is on a line of prose.

    Prose starts at the margin. An error anywhere else is the program's own, and the code is then returned whole.
    """
    remaining = code
    for _ in range(_MAX_ATTEMPTS):
        try:
            parse_quietly(remaining)
        except SyntaxError as error:
            lines = remaining.split("\n")
            number = min(error.lineno or 1, len(lines))
            if number == 1 or not _is_prose(lines[number - 1]):
                return code
            remaining = "\n".join(lines[: number - 1]) + "\n"
        except ValueError:
            return code
        else:
            break
    return remaining


def _is_prose(line: str) -> bool:
    starts_at_margin = re.match(r"[^\s)\]}]", line)
    starts_with_keyword = re.match(r"(def|class|for|while|if|else|elif|try|with)\b", line)
    return bool(starts_at_margin) and not starts_with_keyword
