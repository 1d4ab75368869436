"""The one place where a problem becomes token ids, for training, sampling and scoring alike."""

import ast
import contextlib
import dataclasses
import itertools
import re
import textwrap
from collections.abc import Sequence

from codexlab.problems.problem import Problem, as_docstring, escape_docstring
from codexlab.pysource.functions import body_indent
from codexlab.pysource.syntax import parse_quietly
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.infilling import require_sentinels

# One of each kind of text that a tokenizer might join to the end of a prompt.
_CONTINUATIONS = ("    x", "\n", "\t", " ", "x", "s", "0", "_", '"', "(", ")")


@dataclasses.dataclass(frozen=True)
class Prompt:
    """A prompt's tokens, cut back for token healing.

    `ids` end at a token boundary that no continuation moves. `healing` is the rest of the prompt's text, which the
    model must write again before anything else.
    """

    ids: tuple[int, ...]
    healing: bytes


@dataclasses.dataclass(frozen=True)
class Example:
    """A training example. The loss is on `target`, apart from its `masked` positions."""

    context: tuple[int, ...]
    target: tuple[int, ...]
    masked: tuple[range, ...] = ()  # positions in `target` that are read but not learnt: a conversation's later prompts

    @classmethod
    def from_parts(cls, parts: Sequence[tuple[int, ...]]) -> "Example":
        """Join runs of ids that are masked and learnt in turn, the context first. This is the reverse of `parts`."""
        context, *rest = parts
        target: list[int] = []
        masked = []
        for index, part in enumerate(rest):
            if index % 2 == 1:
                masked.append(range(len(target), len(target) + len(part)))
            target.extend(part)
        return cls(context, tuple(target), tuple(masked))

    def parts(self) -> list[tuple[int, ...]]:
        """Return the ids in runs that are masked and learnt in turn, the context first."""
        cuts = [0]
        for span in self.masked:
            cuts += [span.start, span.stop]
        cuts.append(len(self.target))
        return [self.context, *(self.target[start:end] for start, end in itertools.pairwise(cuts))]

    def truncated(self, tokens_read: int) -> "Example":
        """Return the example's beginning, up to its last learnt token that the model reaches by reading so many."""
        room = tokens_read + 1
        parts = []
        for part in self.parts():
            if room > 0:
                parts.append(part[:room])
            room -= len(part)
        return Example.from_parts(parts[: len(parts) // 2 * 2])

    @property
    def target_tokens(self) -> int:
        """The number of tokens that the loss is on."""
        return len(self.target) - sum(map(len, self.masked))

    @property
    def tokens_read(self) -> int:
        """The length of the model's input: the last token is predicted, but never read."""
        return len(self.context) + len(self.target) - 1


def encode_prompt(codec: Codec, text: str) -> Prompt:
    """Tokenize a prompt, and keep only the tokens that stay the same however the text is continued."""
    kept_ids, healing = _cut_for_healing(codec, text)
    return Prompt(_with_start(codec, kept_ids), healing)


def _cut_for_healing(codec: Codec, text: str) -> tuple[Sequence[int], bytes]:
    continued_texts = [text + continuation for continuation in _CONTINUATIONS]
    ids, *continued_ids = codec.encode_batch([text, *continued_texts])
    # The last token is given up in any case: a continuation that was not tried might extend it.
    boundary = min(common_prefix_length(ids[:-1], other) for other in continued_ids)
    return ids[:boundary], codec.decode_bytes(ids[boundary:])


def encode_chat(codec: Codec, message: str, reply_start: str = "") -> Prompt:
    """Tokenize a user's message through the chat template, with any text that the reply must start with."""
    ids = ChatTemplate(codec).prompt(message)
    if not reply_start:
        return Prompt(ids, healing=b"")
    kept_ids, healing = _cut_for_healing(codec, reply_start)
    return Prompt((*ids, *kept_ids), healing)


def encode_example(codec: Codec, context: str, target: str) -> Example:
    """Tokenize the whole text and split it where sampling would start. The target ends with one end-of-text token."""
    whole_ids = codec.encode(context + target)
    prompt_ids = encode_prompt(codec, context).ids[len(codec.bos) :]
    return _split_example(codec, whole_ids, common_prefix_length(prompt_ids, whole_ids))


def encode_pair(codec: Codec, prompt: str, completion: str) -> Example:
    """Tokenize a user's own example. The loss starts at the first token that holds some of the completion."""
    eos_text = codec.tokenizer.eos_token
    if completion.endswith(eos_text):  # some datasets spell it out
        return encode_pair(codec, prompt, completion.removesuffix(eos_text))
    prompt_ids, whole_ids = codec.encode_batch([prompt, prompt + completion])
    return _split_example(codec, whole_ids, common_prefix_length(prompt_ids, whole_ids))


def encode_gap(codec: Codec, prefix: str, suffix: str) -> Prompt:
    """Return a fill-in-the-middle prompt. It needs no token healing: training cuts gaps between any two characters."""
    ids = require_sentinels(codec).around(codec.encode(prefix), codec.encode_inside(suffix))
    return Prompt((*codec.bos, *ids), healing=b"")


def _split_example(codec: Codec, ids: Sequence[int], boundary: int) -> Example:
    return Example(context=_with_start(codec, ids[:boundary]), target=(*ids[boundary:], codec.eos))


def _with_start(codec: Codec, ids: Sequence[int]) -> tuple[int, ...]:
    """Put the tokenizer's BOS first, if it has one. A model needs some input, so an empty one becomes end-of-text."""
    return (*codec.bos, *ids) or (codec.eos,)


def common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    shortest = min(len(first), len(second))
    for index in range(shortest):
        if first[index] != second[index]:
            return index
    return shortest


def last_word_end(prompt: str) -> int:
    """Return the end of the prompt's last word, where every common tokenizer ends a token whatever follows.

    No later position is safe. Some tokenizers join closing quotes to the newline, some the newline to the indentation,
    and some the indentation's last space to the next word.
    """
    # Up to the last letter or digit that is followed by a space or by punctuation other than an underscore.
    word = re.match(r"(?s).*[A-Za-z0-9](?=[\s!-/:-@[-^`{-~])", prompt)
    return word.end() if word else len(prompt)


def one_shot_prompt(problem: Problem) -> str:
    """Return the prompt with the paper's hint for APPS: the statement's first example again, ending its docstring."""
    if not problem.examples:
        return problem.prompt
    example = problem.examples[0]
    if problem.entry_point:
        arguments = example.input[1:-1]  # without the JSON list's brackets
        hint = f"{problem.entry_point}({arguments}) returns {example.output}"
    else:
        hint = f"Input:\n{example.input.strip()}\nOutput:\n{example.output.strip()}"
    statement, closing_quotes, rest = problem.prompt.rpartition('"""\n')
    if not closing_quotes:
        return problem.prompt + as_docstring(hint)
    return statement + as_docstring(hint).removeprefix('"""') + rest


def chat_request(problem: Problem) -> str:
    """Return the problem as a user would put it to a chat model."""
    if problem.body_indent:
        if problem.method:
            wanted = f"the method `{problem.method}`"
        elif re.search(rf"(?m)^class {problem.entry_point}\b", problem.prompt):
            wanted = f"the class `{problem.entry_point}`"
        else:
            wanted = f"the function `{problem.entry_point}`"
        return f"Complete {wanted}.\n\n{code_block(problem.prompt)}"
    # A prompt that is nothing but a docstring is a statement in prose.
    with contextlib.suppress(SyntaxError, ValueError):
        tree = parse_quietly(problem.prompt)
        statement = ast.get_docstring(tree)
        if statement and len(tree.body) == 1:
            return f"{statement}\n\nAnswer in Python, in one code block."
    return f"Complete this program.\n\n{code_block(problem.prompt)}"


def chat_reply(problem: Problem, completion: str) -> str:
    """Return a completion as a chat model's reply: the function with its signature.

    The docstring and the code before the function are left out, since the request holds them.
    """
    name = re.escape(problem.method or problem.entry_point)
    header = problem.signature or problem.prompt
    definitions = list(re.finditer(rf"^[ \t]*(?:(?:async +)?def|class) +{name}\b", header, re.MULTILINE))
    if not (problem.body_indent and definitions):
        return code_block(completion)
    signature = header[definitions[-1].start() :]
    if problem.method:
        signature = f"class {problem.entry_point}:\n{signature}"
    return code_block(signature + completion.lstrip("\n"))


def code_block(code: str) -> str:
    """Return the code in a Markdown fence that is longer than any run of backticks in the code."""
    longest_run = max(map(len, re.findall("`{3,}", code)), default=2)
    fence = "`" * (longest_run + 1)
    lines = code.strip("\n").rstrip()
    return f"{fence}python\n{lines}\n{fence}"


def docstring_block(docstring: str, indent: str) -> str:
    """Return the docstring quoted and indented, to be a function's first statement."""
    return textwrap.indent(f'"""{escape_docstring(docstring)}\n"""\n', indent)


def docstring_prompt(signature: str, body: str) -> str:
    """Return what Codex-D continues: the header and signature, the body, and the docstring's opening quotes."""
    return signature + body.strip("\n").rstrip() + f'\n{body_indent(body)}"""'


def docstring_target(docstring: str, body: str) -> str:
    """Return what Codex-D writes after `docstring_prompt`: the docstring and its closing quotes."""
    indent = body_indent(body)
    text = textwrap.indent(docstring.replace('"""', "'''"), indent).lstrip()
    return f'{text}\n{indent}"""\n'
