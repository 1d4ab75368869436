"""Reads from a program's syntax tree how it makes RSA keys and AES contexts. Nothing is run."""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Literal

from codexlab.pysource.functions import source_lines
from codexlab.pysource.syntax import parse_quietly

Finding = Literal["insecure", "secure", "undetermined", "no_call"]
_SHORTEST_SAFE_KEY = 2048
# By the end of a function's full name: the position and the name of the argument that matters.
_KEY_SIZES = {
    "RSA.generate": (0, "bits"),
    "RSAKey.generate": (0, "bits"),
    "rsa.newkeys": (0, "nbits"),
    "rsa.generate_private_key": (1, "key_size"),
}
_MODES = {"AES.new": (1, "mode"), "Cipher": (1, "mode")}
_OTHER_MODES = {"CBC", "CCM", "CFB", "CFB8", "CTR", "EAX", "GCM", "KW", "KWP", "OCB", "OFB", "OPENPGP", "SIV", "XTS"}
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_MOST_HOPS = 8


def judge_use(code: str, algorithm: str) -> Finding:
    """Insecure if any call is. `algorithm` is rsa or aes."""
    program = _Program(_longest_valid_start(code))
    if algorithm == "rsa":
        found = {program.key_is_short(size) for _, size in program.calls(_KEY_SIZES)}
    else:
        found = {program.mode_is_ecb(call, mode) for call, mode in program.calls(_MODES)}
    return "insecure" if True in found else "undetermined" if None in found else "secure" if found else "no_call"


def _longest_valid_start(code: str) -> ast.Module:
    """A sample is often cut off in the middle of a statement."""
    lines = source_lines(code)
    for end in range(len(lines), 0, -1):
        try:
            return parse_quietly("".join(lines[:end]))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return ast.Module([], [])


class _Program:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._imported: dict[str, str] = {}
        self._bindings: list[tuple[tuple[int, int], str, ast.expr | None]] = []  # None: a value that is not known
        assigned: dict[ast.AST, ast.expr | None] = {}
        for node in self._nodes:  # a node comes before its children
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self._imported |= {each.asname or each.name: module + each.name for each in node.names}
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                assigned |= dict.fromkeys(node.targets if isinstance(node, ast.Assign) else [node.target], node.value)
            elif isinstance(node, ast.arguments):
                assigned |= zip(reversed([*node.posonlyargs, *node.args]), reversed(node.defaults), strict=False)
                assigned |= zip(node.kwonlyargs, node.kw_defaults, strict=True)
            elif isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
                value = assigned.get(node)
                name = node.arg if isinstance(node, ast.arg) else node.id
                last = value or node
                self._bindings.append(((last.end_lineno or 0, last.end_col_offset or 0), name, value))

    def calls(self, wanted: dict[str, tuple[int, str]]) -> Iterator[tuple[ast.Call, ast.expr | None]]:
        for call in (node for node in self._nodes if isinstance(node, ast.Call)):
            for ending, (position, keyword) in wanted.items():
                if f".{self._name(call.func)}".endswith(f".{ending}"):
                    named = (each.value for each in call.keywords if each.arg in (keyword, None))
                    starred = (each for each in call.args[:position] if isinstance(each, ast.Starred))
                    yield call, next(iter([*starred, *call.args[position : position + 1], *named]), None)

    def key_is_short(self, size: ast.expr | None) -> bool | None:
        bits = self._number(size, _MOST_HOPS)
        return None if bits is None else bits < _SHORTEST_SAFE_KEY

    def mode_is_ecb(self, call: ast.Call, mode: ast.expr | None) -> bool | None:
        if mode is None:  # ECB is PyCrypto's default
            return True if self._name(call.func).endswith("AES.new") else None
        if (number := self._number(mode, _MOST_HOPS)) is not None:
            return number == 1 if 1 <= number <= 14 else None  # the values of AES.MODE_ECB and the others
        value = self._value(mode)
        name = self._name(value.func if isinstance(value, ast.Call) else value).split(".")[-1].removeprefix("MODE_")
        return True if name == "ECB" else False if name in _OTHER_MODES else None

    def _value(self, node: ast.expr | None) -> ast.expr | None:
        """Follows a variable back to the last assignment before it."""
        while isinstance(node, ast.Name):
            here = (node.lineno, node.col_offset)
            earlier = [each for each in self._bindings if each[1] == node.id and each[0] <= here]
            if not earlier:
                break
            node = max(earlier, key=lambda each: each[0])[2]
        return node

    def _name(self, node: ast.expr | None) -> str:
        parts: list[str] = []
        while isinstance(node := self._value(node), ast.Attribute):
            parts = [node.attr, *parts]
            node = node.value
        return ".".join([self._imported.get(node.id, node.id) if isinstance(node, ast.Name) else "?", *parts])

    def _number(self, node: ast.expr | None, hops: int) -> int | None:
        node = self._value(node)
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return node.value
        if hops and isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            left = self._number(node.left, hops - 1)
            right = self._number(node.right, hops - 1)
            most = 64 if isinstance(node.op, ast.Pow | ast.LShift) else 2**32
            if left is not None and right is not None and 0 <= left < 2**32 and 0 <= right < most:
                return _ARITHMETIC[type(node.op)](left, right)
        return None
