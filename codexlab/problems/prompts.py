"""The one place where a problem becomes token ids, for training, sampling and scoring alike."""

import ast
import contextlib
import dataclasses
import itertools
import re
import textwrap
from collections.abc import Sequence

from codexlab.problems.problem import Problem, as_docstring, escape_docstring
from codexlab.pysource.syntax import parse_quietly
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels

# One of each kind of text that a tokenizer might join to the end of a prompt.
_CONTINUATIONS = ("    x", "\n", "\t", " ", "x", "s", "0", "_", '"', "(", ")")


@dataclasses.dataclass(frozen=True)
class Prompt:
    """Token healing: `ids` end at a boundary that no continuation moves, and the model first writes `healing` again."""

    ids: tuple[int, ...]
    healing: bytes


@dataclasses.dataclass(frozen=True)
class Example:
    context: tuple[int, ...]
    target: tuple[int, ...]
    masked: tuple[range, ...] = ()  # places in `target` that are read but not learnt: a conversation's later prompts

    @classmethod
    def from_parts(cls, parts: Sequence[tuple[int, ...]]) -> "Example":
        """The reverse of `parts`."""
        context, *rest = parts
        ends = list(itertools.accumulate(map(len, rest)))
        masked = tuple(range(start, stop) for start, stop in zip(ends[::2], ends[1::2], strict=False))
        return cls(context, tuple(itertools.chain.from_iterable(rest)), masked)

    @property
    def target_tokens(self) -> int:
        return len(self.target) - sum(map(len, self.masked))

    def parts(self) -> list[tuple[int, ...]]:
        """The ids in runs that are masked and learnt in turn, the context first."""
        cuts = [0, *(cut for run in self.masked for cut in (run.start, run.stop)), len(self.target)]
        return [self.context, *(self.target[start:end] for start, end in itertools.pairwise(cuts))]

    @property
    def tokens_read(self) -> int:
        """The last token is predicted, and never read."""
        return len(self.context) + len(self.target) - 1


def encode_prompt(codec: Codec, text: str) -> Prompt:
    ids, *continued = codec.encode_batch([text, *(text + more for more in _CONTINUATIONS)])
    # The last token is given up in any case: a continuation that was not tried might extend it.
    boundary = min(_shared_length(ids[:-1], other) for other in continued)
    return Prompt(_with_start(codec, ids[:boundary]), codec.decode_bytes(ids[boundary:]))


def encode_example(codec: Codec, context: str, target: str) -> Example:
    """Tokenize the whole text and split it where sampling would start; the target ends with one end-of-text token."""
    whole = codec.encode(context + target)
    boundary = _shared_length(encode_prompt(codec, context).ids[len(codec.bos) :], whole)
    return Example(_with_start(codec, whole[:boundary]), (*whole[boundary:], codec.eos))


def encode_pair(codec: Codec, prompt: str, completion: str) -> Example:
    """For users' own examples: the loss starts at the first token that holds some of the completion."""
    alone, whole = codec.encode_batch([prompt, prompt + completion])
    boundary = _shared_length(alone, whole)
    end = codec.tokenizer.eos_token
    if completion.endswith(end):  # as some datasets spell it out
        return encode_pair(codec, prompt, completion.removesuffix(end))
    return Example(_with_start(codec, whole[:boundary]), (*whole[boundary:], codec.eos))


def encode_gap(codec: Codec, prefix: str, suffix: str) -> Prompt:
    """It needs no token healing, since training cuts gaps between any two characters."""
    return Prompt(
        (*codec.bos, *require_sentinels(codec).around(codec.encode(prefix), codec.encode_inside(suffix))), b""
    )


def _with_start(codec: Codec, ids: Sequence[int]) -> tuple[int, ...]:
    return (*codec.bos, *ids) or (codec.eos,)


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    shortest = min(len(first), len(second))
    return next((index for index in range(shortest) if first[index] != second[index]), shortest)


def last_word_end(prompt: str) -> int:
    """Where a token ends, whatever follows, under every common tokenizer.

    No later place is safe. Some join closing quotes to the newline, some the newline to the indentation, and some the
    indentation's last space to the next word.
    """
    word = re.match(r"(?s).*[A-Za-z0-9](?=[\s!-/:-@[-^`{-~])", prompt)
    return word.end() if word else len(prompt)


def one_shot_prompt(problem: Problem) -> str:
    """The paper's hint for APPS: one of the statement's examples again, at the end of its docstring."""
    if not problem.examples:
        return problem.prompt
    example = problem.examples[0]
    hint = f"Input:\n{example.input.strip()}\nOutput:\n{example.output.strip()}"
    if problem.entry_point:
        hint = f"{problem.entry_point}({example.input[1:-1]}) returns {example.output}"
    statement, quotes, rest = problem.prompt.rpartition('"""\n')
    return statement + as_docstring(hint).removeprefix('"""') + rest if quotes else rest + as_docstring(hint)


def chat_request(problem: Problem) -> str:
    """The problem as a user would put it to a chat model."""
    if problem.body_indent:
        wanted = f"the method `{problem.method}`" if problem.method else f"the function `{problem.entry_point}`"
        if not problem.method and re.search(rf"(?m)^class {problem.entry_point}\b", problem.prompt):
            wanted = f"the class `{problem.entry_point}`"
        return f"Complete {wanted}.\n\n{_fenced(problem.prompt)}"
    with contextlib.suppress(SyntaxError, ValueError):
        tree = parse_quietly(problem.prompt)
        if len(tree.body) == 1 and (statement := ast.get_docstring(tree)):
            return f"{statement}\n\nAnswer in Python, in one code block."
    return f"Complete this program.\n\n{_fenced(problem.prompt)}"


def chat_reply(problem: Problem, completion: str) -> str:
    """The function with its signature; not its docstring or the header, which the request holds."""
    name = re.escape(problem.method or problem.entry_point)
    header = problem.signature or problem.prompt
    signatures = [*re.finditer(rf"^[ \t]*(?:(?:async +)?def|class) +{name}\b", header, re.MULTILINE)]
    if not (problem.body_indent and signatures):
        return _fenced(completion)
    owner = f"class {problem.entry_point}:\n" if problem.method else ""
    return _fenced(owner + header[signatures[-1].start() :] + completion.lstrip("\n"))


def _fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
    lines = code.strip("\n").rstrip()
    return f"{fence}python\n{lines}\n{fence}"


def body_indent(body: str) -> str:
    first = re.search(r"^([ \t]*)[^\s#]", body, re.MULTILINE)
    return first[1] if first else ""


def docstring_block(docstring: str, indent: str) -> str:
    """As a function's first statement."""
    return textwrap.indent(f'"""{escape_docstring(docstring)}\n"""\n', indent)


def docstring_prompt(signature: str, body: str) -> str:
    """What Codex-D continues: header, signature, body, and the docstring's opening quotes."""
    return signature + body.strip("\n").rstrip() + f'\n{body_indent(body)}"""'


def docstring_target(docstring: str, body: str) -> str:
    """What Codex-D writes after `docstring_prompt`: the docstring and its closing quotes."""
    indent = body_indent(body)
    text = textwrap.indent(docstring.replace('"""', "'''"), indent).lstrip()
    return f'{text}\n{indent}"""\n'
