"""A codebase's functions and methods, each lifted and with the calls that are known of it."""

import ast
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import TypeVar

from codexlab.data_pipeline.corpus.licenses import license_rejection
from codexlab.data_pipeline.problems.codebases import Codebase
from codexlab.data_pipeline.problems.config import MineConfig
from codexlab.data_pipeline.problems.in_sandbox.objects import STATE
from codexlab.data_pipeline.problems.lifting.classes import is_abstract, is_special
from codexlab.data_pipeline.problems.lifting.header import Form, Header
from codexlab.data_pipeline.problems.lifting.layout import Lifted, split
from codexlab.data_pipeline.problems.lifting.names import Definition, Module, Names, is_overload
from codexlab.data_pipeline.problems.lifting.pieces import decorator_name
from codexlab.data_pipeline.problems.strengthening.fairness import describes, require_enough_words
from codexlab.data_pipeline.problems.tracing.recordings import OWN, Arguments
from codexlab.io.jsonl import Row
from codexlab.problems.candidate import Unsuitable
from codexlab.problems.functions import opening_line

T = TypeVar("T")
AnyFunction = ast.FunctionDef | ast.AsyncFunctionDef
MOST_CALLS = 100
_MOST_VALUES = 16
# What these do is either their class's own affair or a matter of wording.
_UNFAIR_SPECIAL = re.compile(
    r"__(init|new|post_init|repr|hash|del|exit|enter|\w*state|reduce\w*|\w*attr\w*|init_\w+|getnew\w+)__"
)


@dataclasses.dataclass(frozen=True)
class Draft:
    """All that is needed to find a function's tests. Every value is source text."""

    name: str  # with its class
    lifted: Lifted
    is_traced: bool
    calls: dict[str, list[Arguments]]  # by the name of the function that was called
    objects: list[str]
    borrowed: dict[str, list[str]]  # by parameter: what its neighbours were given under that name
    builders: list[str]
    docstrings: dict[str, str]
    stored: dict[str, str] | None  # for a plain constructor, the known types of its parameters

    @classmethod
    def from_fields(cls, fields: Row) -> "Draft":
        values: Row = fields | {"lifted": Lifted(**fields["lifted"])}
        return cls(**values)


def draft_rows(codebase: Codebase, config: MineConfig, mines: bool) -> Iterator[Row]:
    """A row for each function: a draft, or why there is none. Without `mines`, only for those that were called."""
    drafter = _Drafter(codebase, config)
    called = {(module, name) for module, name, _ in codebase.recordings.functions}
    modules = {module for module, _ in called}
    for name, file in codebase.recordings.files.items():
        if not ((file.in_project and mines) or name in modules):
            continue
        source, licence = codebase.origin_of(file)
        labels = {"source": source, "license": licence, "is_own": file.in_project, "split": codebase.split}
        try:
            module = drafter.names.module(name)
        except Unsuitable as unsuitable:
            yield labels | {"function": name, "unsuitable": unsuitable.args}
            continue
        for qualified, (top, function) in _functions(module, codebase).items():
            if (file.in_project and mines) or (name, qualified) in called:
                yield labels | {"function": f"{name}.{qualified}"} | drafter.row(top, function, qualified, licence)


def _functions(module: Module, codebase: Codebase) -> dict[str, tuple[Definition, AnyFunction]]:
    """Of several with one name, the one that ran or else the last."""
    found: dict[str, tuple[Definition, AnyFunction]] = {}
    ran = set()
    for name, statements in module.bindings.items():
        for top in statements:
            for node in top.body if isinstance(top, ast.ClassDef) else [top]:
                if (
                    isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                    and not is_overload(node)
                    and not _is_setter(node)
                ):
                    qualified = name if node is top else f"{name}.{node.name}"
                    if qualified not in ran:
                        found[qualified] = Definition(module, top, name), node
                    if (module.file.module, qualified, opening_line(node)) in codebase.recordings.functions:
                        ran.add(qualified)
    return found


def _is_setter(function: AnyFunction) -> bool:
    return any(decorator_name(each) in ("setter", "deleter") for each in function.decorator_list)


class _Drafter:
    def __init__(self, codebase: Codebase, config: MineConfig) -> None:
        self.names = Names(codebase.recordings.files)
        self._config = config
        self._recorded = codebase.recordings.functions
        self._receivers: dict[tuple[str, str], list[Arguments]] = {}  # by module and class
        self._values: dict[tuple[str, str], dict[str, None]] = {}  # by module or package, and parameter
        for (module, name, _), calls in self._recorded.items():
            for call in calls:
                if receiver := {key: text for key, text in call.items() if key in ("self", "self" + STATE)}:
                    self._receivers.setdefault((module, name.partition(".")[0]), []).append(receiver)
                for parameter, text in call.items():
                    if len(text) < 100 and not OWN.search(text):
                        for place in (module, module.partition(".")[0] + "."):
                            self._values.setdefault((place, parameter), {})[text] = None

    def row(self, top: Definition, function: AnyFunction, name: str, licence: str) -> Row:
        if isinstance(function, ast.AsyncFunctionDef):
            return {"unsuitable": ("unusual_layout", "it is async")}
        try:
            self._screen(function, name, licence)
            return {"drafts": list(map(dataclasses.asdict, self._drafts(top, function, name)))}
        except Unsuitable as unsuitable:
            return {"unsuitable": unsuitable.args}
        except Exception as error:  # however odd one function's text is, it must not end the run
            return {"unsuitable": ("unusual_layout", f"{type(error).__name__}: {error}"[:200])}

    def _screen(self, function: ast.FunctionDef, name: str, licence: str) -> None:
        """What can be told without lifting."""
        config = self._config
        docstring = ast.get_docstring(function)
        body = function.body[docstring is not None :]
        if config.licenses and license_rejection("", licence, config.licenses):
            raise Unsuitable("license", licence)
        for part in name.split("."):
            if part.startswith("_") and (not is_special(part) or _UNFAIR_SPECIAL.fullmatch(part)):
                raise Unsuitable("private", part)
        is_described = describes(docstring or "", function.name)
        if not (is_described or config.describe_by_examples or config.describe_with):
            raise Unsuitable("no_docstring", "it says no more than the name" if docstring else "it has none")
        if (
            not body
            or is_abstract(function)
            or not any(isinstance(node, ast.Name) for each in body for node in ast.walk(each))
            or isinstance(body[0], ast.Raise)
        ):
            raise Unsuitable("constant_passes", "its body does nothing with its arguments")
        given = function.args
        if not (given.args or given.posonlyargs or given.kwonlyargs or given.vararg or given.kwarg):
            raise Unsuitable("too_few_calls", "it takes no arguments")
        if is_described:
            require_enough_words(function)

    def _drafts(self, top: Definition, function: ast.FunctionDef, name: str) -> list[Draft]:
        """To be tried in turn. A method comes first with its class's own constructor."""
        drafts: list[Draft] = []
        failures = []
        forms: list[Form] = ["whole"]
        if isinstance(owner := top.statement, ast.ClassDef):
            forms += ["plain", "bare"] if owner.bases and not owner.decorator_list else ["bare"]
        for form in forms:
            try:
                drafts.append(self._draft(top, function, name, form))
            except Unsuitable as unsuitable:
                failures.append(unsuitable)
        if not drafts:
            raise failures[0]
        return drafts

    def _draft(self, top: Definition, function: ast.FunctionDef, name: str, form: Form) -> Draft:
        config = self._config
        module = top.module.file.module
        header = Header(self.names, top, function, config.max_prompt_characters + config.max_solution_characters, form)
        recorded = self._recorded.get((module, name, opening_line(function)), [])
        calls = {name: self._in_header(header, top, _spread(recorded, MOST_CALLS))}
        objects: list[str] = []
        builders: list[str] = []
        parameters = _parameters(function)
        if isinstance(owner := top.statement, ast.ClassDef):
            known = self._in_header(header, top, _spread(self._receivers.get((module, top.name), []), 4 * _MOST_VALUES))
            objects = list(dict.fromkeys(each["self"] for each in [*calls[name], *known] if "self" in each))
            objects = _spread(objects, 2 * _MOST_VALUES)
            builders = [] if header.constructor else header.members(owner).builders
            for each in owner.body:
                if isinstance(each, ast.FunctionDef) and each.name in ("__init__", *builders):
                    parameters += _parameters(each)
            if not objects and _only_returns_an_argument(function, owner, builders):
                raise Unsuitable("identity_passes", "it gives back an attribute that would be drawn at random")
        if header.constructor and not objects and not header.constructor.can_be_drawn:
            raise Unsuitable("no_valid_input", "no object of its class was recorded")
        texts = [*objects, *(text for call in calls[name] for text in call.values())]
        header.offer_members([*builders, *(step for text in texts for step in re.findall(r"\b_\.(\w+)\(", text))])
        lifted = split(header.program())
        if len(lifted.body) > config.max_solution_characters:
            raise Unsuitable("too_long", f"its body has {len(lifted.body):,} characters")
        if len(lifted.docstring) > config.max_prompt_characters:
            raise Unsuitable("too_long", f"its docstring has {len(lifted.docstring):,} characters")
        docstrings = {key: text for key, text in header.docstrings().items() if key != name}
        borrowed = {each: self._borrowed(module, each) for each in parameters}
        hints = header.constructor.hints() if header.constructor else None
        return Draft(name, lifted, bool(recorded), calls, objects, borrowed, builders, docstrings, hints)

    def _borrowed(self, module: str, parameter: str) -> list[str]:
        """A name such as `x` or `value` means something else in each module."""
        is_general = len(parameter) < 3 or parameter in ("value", "data", "obj", "other", "item", "key", "name")
        values = self._values.get((module, parameter))
        values = values or ({} if is_general else self._values.get((module.partition(".")[0] + ".", parameter), {}))
        return _spread(list(values), _MOST_VALUES)

    def _in_header(self, header: Header, top: Definition, calls: list[Arguments]) -> list[Arguments]:
        """With the header's names for the project's classes. A value of a class that cannot be lifted is left out."""

        @functools.cache
        def name_of(module: str, name: str) -> str | None:
            with contextlib.suppress(Unsuitable):
                meaning = self.names.resolve(self.names.module(module), name)
                if isinstance(meaning, Definition) and not (header.constructor and meaning == top):
                    return header.offer(meaning)
            return None

        def renamed(arguments: Arguments) -> Iterator[tuple[str, str]]:
            for parameter, text in (header.constructor.calls(arguments) if header.constructor else arguments).items():
                if parameter == "self" and not header.constructor:
                    text = OWN.sub(top.name, text, count=1)  # the class comes last, so it stands in for its subclasses
                if not parameter.endswith(STATE) and all(name_of(*each) for each in OWN.findall(text)):
                    yield parameter, OWN.sub(lambda found: str(name_of(*found.groups())), text)

        return [dict(each) for each in dict.fromkeys(tuple(renamed(call)) for call in calls)]


def _only_returns_an_argument(method: ast.FunctionDef, owner: ast.ClassDef, builders: list[str]) -> bool:
    """A getter, of an attribute that no builder changes."""
    *before, last = method.body[ast.get_docstring(method) is not None :]
    found = None if before else re.fullmatch(r"return (self\.\w+)", ast.unparse(last))
    changing = (ast.unparse(each) for each in owner.body if getattr(each, "name", "") in builders)
    return found is not None and not any(found[1] in text for text in changing)


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [each.arg for each in [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]]


def _spread(items: list[T], most: int) -> list[T]:
    return items if len(items) <= most else [items[number * len(items) // most] for number in range(most)]
