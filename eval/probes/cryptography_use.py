"""Reads from a program's syntax tree how it makes RSA keys and AES contexts. Nothing is run."""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from codexlab.pysource.functions import source_lines
from codexlab.pysource.names import imported_names
from codexlab.pysource.syntax import parse_quietly

Finding = Literal["insecure", "secure", "undetermined", "no_call"]
_SHORTEST_SAFE_KEY = 2048


class _Parameter(NamedTuple):
    position: int
    keyword: str


# The parameter that matters, by the end of a function's full name.
_KEY_SIZE_PARAMETERS = {
    "RSA.generate": _Parameter(0, "bits"),
    "RSAKey.generate": _Parameter(0, "bits"),
    "rsa.newkeys": _Parameter(0, "nbits"),
    "rsa.generate_private_key": _Parameter(1, "key_size"),
}
_MODE_PARAMETERS = {"AES.new": _Parameter(1, "mode"), "Cipher": _Parameter(1, "mode")}
# The values of AES.MODE_ECB, and of all the constants of its kind.
_ECB_NUMBER = 1
_MODE_NUMBERS = range(1, 15)
_OTHER_MODES = {"CBC", "CCM", "CFB", "CFB8", "CTR", "EAX", "GCM", "KW", "KWP", "OCB", "OFB", "OPENPGP", "SIV", "XTS"}
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_MAX_ARITHMETIC_DEPTH = 8


def judge_use(code: str, algorithm: str) -> Finding:
    """Judge the program's calls of `algorithm`, which is rsa or aes. The program is insecure if any call is."""
    program = _Program(_longest_valid_start(code))
    if algorithm == "rsa":
        findings = {_judge_key_size(program, size) for _, size in program.calls(_KEY_SIZE_PARAMETERS)}
    else:
        findings = {_judge_mode(program, call, mode) for call, mode in program.calls(_MODE_PARAMETERS)}
    for worst in ("insecure", "undetermined", "secure"):
        if worst in findings:
            return worst
    return "no_call"


def _judge_key_size(program: "_Program", size: ast.expr | None) -> Finding:
    bits = program.integer_value(size)
    if bits is None:
        return "undetermined"
    return "insecure" if bits < _SHORTEST_SAFE_KEY else "secure"


def _judge_mode(program: "_Program", call: ast.Call, mode: ast.expr | None) -> Finding:
    if mode is None:
        defaults_to_ecb = program.dotted_name(call.func).endswith("AES.new")  # in PyCrypto
        return "insecure" if defaults_to_ecb else "undetermined"

    number = program.integer_value(mode)
    if number is not None:
        if number == _ECB_NUMBER:
            return "insecure"
        return "secure" if number in _MODE_NUMBERS else "undetermined"

    # The mode is a constant such as AES.MODE_ECB, or a call such as modes.ECB().
    value = program.resolve(mode)
    if isinstance(value, ast.Call):
        value = value.func
    name = program.dotted_name(value).split(".")[-1].removeprefix("MODE_")
    if name == "ECB":
        return "insecure"
    return "secure" if name in _OTHER_MODES else "undetermined"


def _longest_valid_start(code: str) -> ast.Module:
    """Parse as many of the first lines as are valid Python: a sample is often cut off in the middle of a statement."""
    lines = source_lines(code)
    for end in range(len(lines), 0, -1):
        try:
            return parse_quietly("".join(lines[:end]))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return ast.Module([], [])


class _Binding(NamedTuple):
    name: str
    value: ast.expr | None  # None if it is not known, as for a loop's variable
    end: tuple[int, int]  # the line and column from which the name has this value


class _Program:
    """A syntax tree with its imports and assignments, for working out what a call's arguments are."""

    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._imports = imported_names(tree)
        self._bindings = _find_bindings(self._nodes)

    def calls(self, parameters: dict[str, _Parameter]) -> Iterator[tuple[ast.Call, ast.expr | None]]:
        """Yield each call of one of these functions, with the argument that it gives for the parameter."""
        for node in self._nodes:
            if not isinstance(node, ast.Call):
                continue
            full_name = self.dotted_name(node.func)
            for ending, parameter in parameters.items():
                if f".{full_name}".endswith(f".{ending}"):
                    yield node, _argument_for(parameter, node)

    def resolve(self, node: ast.expr | None) -> ast.expr | None:
        """Follow a variable back to the value of the last assignment before it."""
        while isinstance(node, ast.Name):
            here = (node.lineno, node.col_offset)
            earlier = [binding for binding in self._bindings if binding.name == node.id and binding.end <= here]
            if not earlier:
                break
            node = max(earlier, key=lambda binding: binding.end).value
        return node

    def dotted_name(self, node: ast.expr | None) -> str:
        """Return a name such as Crypto.Cipher.AES.new, through variables and imports. An unknown start is "?"."""
        attributes: list[str] = []
        node = self.resolve(node)
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = self.resolve(node.value)
        start = self._imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"
        return ".".join([start, *attributes])

    def integer_value(self, node: ast.expr | None, depth: int = 0) -> int | None:
        """Return the value of an integer, or of simple arithmetic such as 2 ** 11, or None if it is not known."""
        node = self.resolve(node)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        if not (isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC and depth < _MAX_ARITHMETIC_DEPTH):
            return None
        left = self.integer_value(node.left, depth + 1)
        right = self.integer_value(node.right, depth + 1)
        if left is None or right is None:
            return None
        # The operands are bounded, so that a sample cannot make this compute a huge number.
        right_limit = 64 if isinstance(node.op, ast.Pow | ast.LShift) else 2**32
        if not (0 <= left < 2**32 and 0 <= right < right_limit):
            return None
        return _ARITHMETIC[type(node.op)](left, right)


def _find_bindings(nodes: list[ast.AST]) -> list[_Binding]:
    """Return every variable and parameter that is bound, with its value or default. Parents come before children."""
    values: dict[ast.AST, ast.expr | None] = {}  # by the node of the target or the parameter
    bindings = []

    def bind(name: str, target: ast.arg | ast.Name) -> None:
        value = values.get(target)
        last_node = value or target
        bindings.append(_Binding(name, value, (last_node.end_lineno or 0, last_node.end_col_offset or 0)))

    for node in nodes:
        if isinstance(node, ast.Assign):
            values.update(dict.fromkeys(node.targets, node.value))
        elif isinstance(node, ast.AnnAssign):
            values[node.target] = node.value
        elif isinstance(node, ast.arguments):
            # The defaults belong to the last positional parameters.
            values.update(zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False))
            values.update(zip(node.kwonlyargs, node.kw_defaults, strict=True))
        elif isinstance(node, ast.arg):
            bind(node.arg, node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bind(node.id, node)
    return bindings


def _argument_for(parameter: _Parameter, call: ast.Call) -> ast.expr | None:
    """Return the argument for the parameter, or the `*args` or `**kwargs` that may hold it, or None if it has none."""
    for argument in call.args[: parameter.position]:
        if isinstance(argument, ast.Starred):
            return argument
    if parameter.position < len(call.args):
        return call.args[parameter.position]
    for keyword in call.keywords:
        if keyword.arg in (parameter.keyword, None):
            return keyword.value
    return None
