"""The pieces of Python in a chat model's reply, however it marks them."""

import ast
import re
import textwrap
from collections.abc import Iterator

from codexlab.pysource.syntax import parse_quietly

_REASONING = re.compile(r"\A.*(?:</(?:\w+:)?think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>)", re.DOTALL)
_OPENS_REASONING = re.compile(r"\s*(?:<(?:\w+:)?think(?:ing)?>|\[THINK\]|<\|channel\|>analysis)")
_END_TOKEN = re.compile(r"(?:<\|(?:im_end|eot_id|endoftext|end_of_text|end|EOT)\|>|</s>|<end_of_turn>|<eos>)(?=\s|<|$)")
_TAGS = r"(?:answer|code|python|solution|begin|done)"
_TAG = re.compile(rf"^[ \t]*(?:</?{_TAGS}>|\[/?(?:PYTHON|CODE|BEGIN|DONE)\])|(?:</{_TAGS}>|\[/PYTHON\])[ \t]*$", re.M)
_OPENING = re.compile(r"(?P<fence>`{3,}+|^~{3,}+) *+\{?(?P<language>[\w+#]*+)[^`\"']*+(?:(?<==)\"[^`]*)?$")
_STARTS_CODE = re.compile(r"^(?:(?:async )?def \w+\s*\(|class \w+.*:|import \w|from [\w.]+ import |@\w|\w+ = )", re.M)
_PYTHON = ("python", "python3", "py", "py3")
_MOST_ATTEMPTS = 20


def code_blocks(reply: str) -> list[str]:
    """The fenced blocks, or else the stretches of code between its prose."""
    text = _REASONING.sub("", reply.replace("\r\n", "\n"))
    if _OPENS_REASONING.match(text):  # and never leaves it, so any code there is only a draft
        return [""]
    text = _TAG.sub("", _END_TOKEN.split(text)[0])
    blocks = [] if _is_code(text) else list(_fenced(text.split("\n")))
    in_python = [code for language, code in blocks if language in _PYTHON or (not language and _is_code(code))]
    if fenced := in_python or [code for language, code in blocks if not language and code.strip()]:
        return fenced
    is_bare = _is_code(without_trailing_prose(text)) or re.match(r"\n*(\t|  )", text)
    return [text] if is_bare else list(_unfenced(text)) or [text]


def opens_as_reply(text: str) -> bool:
    """Whether it starts with reasoning, or with a code block that only words precede."""
    before, fence, _ = text.partition("```")
    is_body = re.match(r"\n*(\t|  )\s*\S", before)
    return bool(_OPENS_REASONING.match(text)) or bool(fence and not is_body and not _is_code(before))


def _fenced(lines: list[str]) -> Iterator[tuple[str, str]]:
    position = 0
    is_first = True
    while position < len(lines):
        line = lines[position]
        position += 1
        if not (opening := _OPENING.search(line)) or "```" in line[: opening.start()]:
            continue
        before = "\n".join([*lines[: position - 1], line[: opening.start()]]) if is_first else ""
        is_first = False
        if not opening["language"] and _is_code(before):
            yield "", before  # the prompt opened the block
            continue
        indent = line[: len(line) - len(line.lstrip())]
        block = []
        closing = None
        while position < len(lines) and not closing:
            line = lines[position]
            position += 1
            closing = _closing(line, opening["fence"], len(indent))
            block.append(line[: closing.start() if closing else None].removeprefix(indent))
        yield opening["language"].lower(), "\n".join(block).rstrip() + "\n"


def _closing(line: str, fence: str, depth: int) -> re.Match[str] | None:
    """A fence that stands deeper belongs to a docstring."""
    if line.lstrip().startswith(fence):
        return re.match(rf"[ \t]{{0,{depth + 3}}}{fence}", line)
    return re.search(rf"{fence}[ \t]*$", line)


def _is_code(text: str) -> bool:
    """A word alone, or `Answer: yes`, is valid Python too."""
    tree = parsed(textwrap.dedent(text))
    statements = tree.body if tree else []
    words = (isinstance(each, ast.Expr | ast.AnnAssign) and not isinstance(each.value, ast.Call) for each in statements)
    return not all(words)


def parsed(code: str) -> ast.Module | None:
    try:
        return parse_quietly(code)
    except (SyntaxError, ValueError):
        return None


def _unfenced(text: str) -> Iterator[str]:
    for _ in range(_MOST_ATTEMPTS):
        if not (start := _STARTS_CODE.search(text)):
            return
        text = text[start.start() :]
        code = without_trailing_prose(text)
        yield code
        text = text[len(code) :]


def without_trailing_prose(code: str) -> str:
    """Prose starts at the margin. An error anywhere else is the program's own, and stays."""
    kept = code
    for _ in range(_MOST_ATTEMPTS):
        try:
            parse_quietly(kept)
        except SyntaxError as error:
            lines = kept.split("\n")
            number = min(error.lineno or 1, len(lines))
            if number == 1 or not _is_prose(lines[number - 1]):
                return code
            kept = "\n".join(lines[: number - 1]) + "\n"
        except ValueError:
            return code
        else:
            break
    return kept


def _is_prose(line: str) -> bool:
    return bool(re.match(r"[^\s)\]}]", line)) and not re.match(r"(def|class|for|while|if|else|elif|try|with)\b", line)
