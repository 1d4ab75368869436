"""What the code at a mutant says of the inputs that would kill it: `.strip()` asks for a string with spaces around."""

import ast
import contextlib
import inspect
import itertools
import random
import re
import types
import typing
from typing import Any

from .....pysource.mutants import Mutant
from .....pysource.step_kinds import names_in
from .....pysource.steps import StepMutant
from .....pysource.syntax import FUNCTIONS, body_without_docstring, callee, working_nodes
from .hints import resolve_annotation
from .patterns import Pattern, generate_match
from .subject import Subject
from .twists import Clues

# By pattern of a callee's name: the twists that make such a call matter, and the words with which a docstring says so.
_CALLS = {
    r"[lr]?strip|isspace|.*trim.*": (
        ["padded", "gapped", "emptied"],
        r"strip|trim|space|blank|leading|trailing",
    ),
    r"lower|upper|casefold|title|capitalize|swapcase": (["recased"], r"case|lower|upper|capital|title"),
    r"sorted|sort": (["unsorted", "tied"], r"sort|order|ascending|descending|alphabet|rank|median|largest|smallest"),
    r"f?abs": (["negated"], r"abs|magnitude|distance|sign|negative|differen"),
    r"round|floor|ceil|trunc|int|quantize": (["fractional"], ""),
    r"set|frozenset|fromkeys|.*uniq.*|add|setdefault|update": (["repeated", "shared", "gapped"], ""),
    r"min|max|clip|.*clamp.*": (["extreme", "negated"], ""),
    r".*(quote|escape|code|normalize|slug).*|translate|sub": (["symbols", "accented", "affixed"], ""),
    r"split|splitlines|expandtabs|join": (["spaced", "gapped", "longer"], ""),
    r"is(alpha|digit|alnum|upper|lower|numeric|decimal|identifier)": (["symbols", "recased", "numeral"], ""),
    r"get|pop": (["shared", "shared", "emptied"], ""),
    r"replace|sub|search|findall|r?split": (["gapped", "longer"], ""),
    r"isnan|isinf|isfinite": (["infinite"], ""),
    r"decode|.*unicode|to_?(str|string|text)": (["encoded", "retyped"], ""),
    r"str|float|list|tuple": (["retyped"], ""),
    r"isinstance|hasattr|callable|type|iter|.*is_(str|string|dict|list)": (["retyped", "retyped", "nested"], ""),
}
_NESTING_WORDS = re.compile(r"(?i)nest|flat|deep|recurs|depth|tree|hierarch")
_CONTAINER_TYPES = re.compile(r"list|tuple|dict|set|Mapping|Iterable|Sequence|Collection")
_MOST_ITEMS_OF_A_TABLE = 12
_LONGEST_STRING = 40
_ASSIGNMENTS_BACK = 2


def is_stated(mutant: StepMutant, prompt: str) -> bool:
    """Return False if the step strips, changes case, sorts or drops a sign, and the prompt has no word for that."""
    if isinstance(mutant.step, ast.Call):
        for names, (_, words) in _CALLS.items():
            if re.fullmatch(names, callee(mutant.step)):
                return bool(re.search(words, prompt.lower()))
    return True


def _takes_nested_values(subject: Subject) -> bool:
    """Return whether the function calls itself, asks if a value is a container, or is said to work on nested ones."""
    for node in ast.walk(subject.node):
        if isinstance(node, ast.Call):
            asks_for_container = callee(node) == "isinstance" and _CONTAINER_TYPES.search(ast.unparse(node.args[-1]))
            if callee(node) == subject.name or asks_for_container:
                return True
    return bool(_NESTING_WORDS.search(f"{subject.name} {ast.get_docstring(subject.node)}"))


class ClueFinder:
    def __init__(self, subject: Subject, rng: random.Random) -> None:
        self._subject = subject
        self._rng = rng
        self._may_nest = _takes_nested_values(subject)
        self._helpers = {node.name: node for node in ast.walk(subject.tree) if isinstance(node, FUNCTIONS)}
        self._helpers.pop(subject.name, None)
        self._bindings: list[tuple[set[str], ast.expr]] = []  # variables, and the expression that they are bound from
        for node in ast.walk(subject.node):
            match node:
                case ast.Assign(targets=[target], value=value):
                    self._bindings.append((names_in(target), value))
                case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                    self._bindings.append((names_in(target), value))

    def of_mutant(self, mutant: Mutant) -> Clues:
        """The clues are in the step, the rest of its line, the conditions that lead to it and the values it reads."""
        function = self._subject.node
        step = mutant.step if isinstance(mutant, StepMutant) else None
        lines = {mutant.line}
        if isinstance(step, ast.arg):
            lines = {node.lineno for node in ast.walk(function) if isinstance(node, ast.Name) and node.id == step.arg}

        nodes: list[ast.AST] = [step, step] if isinstance(step, ast.expr | ast.stmt) else []  # it weighs most
        for node in ast.walk(function):
            if isinstance(node, ast.stmt) and node is not function and _spans_any(node, lines):
                nodes += [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
                # What follows a `try` or an `if` tells which inputs its handler or its check is for.
                if isinstance(node, ast.Try) or (isinstance(node, ast.If) and node.test is step):
                    nodes += node.body
        clues = self.of([*nodes, *self._sources_of(nodes)])
        if isinstance(step, ast.arg) and re.search("encoding|charset|errors", step.arg):
            clues.twists += ["encoded", "accented"] * (1 + len(clues.twists))
        if isinstance(mutant.parent, ast.For | ast.AsyncFor | ast.While):
            clues.twists += ["longer"] * (1 + len(clues.twists) // 2)
        if isinstance(step, ast.ExceptHandler):
            clues.twists += ["retyped", "symbols", "emptied", "nulled"]
        return clues

    def _sources_of(self, nodes: list[ast.AST]) -> list[ast.AST]:
        """Return the expressions from which the variables in these nodes get their values, a few assignments back."""
        names = set().union(*map(names_in, nodes))
        sources: list[ast.AST] = []
        for _ in range(_ASSIGNMENTS_BACK):
            found = [value for targets, value in self._bindings if targets & names and value not in sources]
            sources += found
            names = set().union(*map(names_in, found))
        return sources

    def of(self, roots: list[ast.AST]) -> Clues:
        clues = Clues(may_nest=self._may_nest)
        for root in roots:
            for node in working_nodes(root):
                self._note(node, clues)
                if isinstance(node, ast.Call) and (helper := self._helpers.get(callee(node))):
                    for inner in itertools.chain.from_iterable(map(working_nodes, body_without_docstring(helper))):
                        self._note(inner, clues)
        if clues.strings:
            clues.twists += ["affixed"] * (1 + len(clues.twists) // 2)
        if clues.numbers:
            clues.twists.append("extreme")
        return clues

    def _note(self, node: ast.AST, clues: Clues) -> None:
        match node:
            case ast.Constant(value=None):
                clues.twists += ["nulled", "emptied"]
            case ast.Constant(value=value):
                self._note_value(value, clues)
            case ast.Name(id=name):
                clues.names.add(name)
                self._note_value(self._subject.namespace.get(name), clues)
            case ast.Attribute(value=ast.Name(id=owner), attr=attribute):
                holder = self._subject.owner if owner in ("self", "cls") else self._subject.namespace.get(owner)
                if isinstance(holder, type | types.ModuleType):
                    self._note_value(inspect.getattr_static(holder, attribute, None), clues)
            case ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.comprehension(ifs=[_, *_]):
                clues.twists += ["emptied", "emptied", "gapped"]
            case ast.Compare(ops=[ast.In() | ast.NotIn() | ast.Eq() | ast.NotEq(), *_]):
                clues.twists += ["shared", "repeated", "overlapping"]
            case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE(), *_]):
                clues.twists += ["extreme", "negated", "longer", "shorter"]
            case ast.SetComp():
                clues.twists += ["repeated", "gapped"]
            case ast.Call():
                self._note_call(node, clues)

    def _note_call(self, call: ast.Call, clues: Clues) -> None:
        name = callee(call)
        for names, (twists, _) in _CALLS.items():
            if re.fullmatch(names, name):
                clues.twists += twists
        if name == "isinstance":
            self._note_types(call.args[-1], clues)
        if name == self._subject.name:
            clues.twists += ["nested", "nested", "overlapping", "overlapping"]
        if name == "splitlines":
            clues.strings += ["\n", "\n"]
        match call:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[ast.Constant(value=str(text)), *_]):
                self._note_matches(Pattern(text, flags=0), clues)

    def _note_types(self, checked: ast.expr, clues: Clues) -> None:
        for part in getattr(checked, "elts", [checked]):
            hint = resolve_annotation(ast.unparse(part), self._subject.namespace)
            clues.types += [item for item in typing.get_args(hint) or [hint] if isinstance(item, type)]

    def _note_value(self, value: Any, clues: Clues, is_item: bool = False) -> None:
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        if isinstance(value, str) and value:
            # A long string is more likely a set of characters than a word.
            is_alphabet = len(value) > _LONGEST_STRING or (len(value) > 2 and not any(map(str.isalnum, value)))
            clues.strings += self._rng.choices(value, k=3) if is_alphabet else [value]
        elif type(value) in (int, float) and abs(value) < 1e15:
            clues.numbers.append(value)
        elif isinstance(value, re.Pattern) and isinstance(value.pattern, str):
            self._note_matches(Pattern(value.pattern, value.flags), clues)
        elif isinstance(value, dict | set | frozenset | tuple | list) and not is_item:
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
            for item in self._rng.sample(items, min(len(items), _MOST_ITEMS_OF_A_TABLE)):
                self._note_value(item, clues, is_item=True)

    def _note_matches(self, pattern: Pattern, clues: Clues) -> None:
        with contextlib.suppress(re.error, IndexError):
            matches = [generate_match(pattern, self._rng) for _ in range(4)]
            clues.strings += filter(None, matches)


def _spans_any(statement: ast.stmt, lines: set[int]) -> bool:
    return any(statement.lineno <= line <= (statement.end_lineno or 0) for line in lines)
