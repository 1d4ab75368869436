"""A codebase's functions and methods, each lifted and with the calls that are known of it."""

import ast
import dataclasses
import re
from collections.abc import Iterator

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.header import Form, Header
from codexlab.data_pipeline.factory.extract.known_calls import KnownCalls
from codexlab.data_pipeline.factory.extract.layout import Lifted, split
from codexlab.data_pipeline.factory.extract.names import Definition, Module, Names
from codexlab.data_pipeline.factory.extract.pieces import decorator_name
from codexlab.data_pipeline.factory.extract.screening import is_idle_getter, screened
from codexlab.data_pipeline.factory.record.codebases import Codebase
from codexlab.data_pipeline.factory.record.storage import Arguments
from codexlab.io.jsonl import Row
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import Definition as AnyFunction
from codexlab.pysource.functions import opening_line
from codexlab.screening.licenses import all_of, license_rejection

_NOT_THEIR_OWN = {"overload", "setter", "deleter"}  # what these mark shares another function's name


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
    license: str  # of all the code in it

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
        labels = {"source": codebase.origin_of(file)[0], "is_own": file.in_project, "split": codebase.split}
        try:
            module = drafter.names.module(name)
        except Unsuitable as unsuitable:
            yield labels | {"function": name, "unsuitable": unsuitable.args}
            continue
        for qualified, (top, function) in _functions(module, codebase).items():
            if (file.in_project and mines) or (name, qualified) in called:
                yield labels | {"function": f"{name}.{qualified}"} | drafter.row(top, function, qualified)


def _functions(module: Module, codebase: Codebase) -> dict[str, tuple[Definition, AnyFunction]]:
    """By qualified name. Of several with one name, the one that ran or else the last."""
    found: dict[str, tuple[Definition, AnyFunction]] = {}
    ran = set()
    for name, statements in module.bindings.items():
        for top, function in ((outer, each) for outer in statements for each in _defined_in(outer)):
            qualified = name if function is top else f"{name}.{function.name}"
            if qualified not in ran:
                found[qualified] = Definition(module, top, name), function
            if (module.file.module, qualified, opening_line(function)) in codebase.recordings.functions:
                ran.add(qualified)
    return found


def _defined_in(top: ast.stmt) -> Iterator[AnyFunction]:
    for node in top.body if isinstance(top, ast.ClassDef) else [top]:
        if isinstance(node, AnyFunction) and not _NOT_THEIR_OWN.intersection(map(decorator_name, node.decorator_list)):
            yield node


class _Drafter:
    def __init__(self, codebase: Codebase, config: MineConfig) -> None:
        self.names = Names(codebase.recordings.files)
        self._known = KnownCalls(codebase.recordings, self.names)
        self._config = config
        self._codebase = codebase
        self._licenses: dict[str, str] = {}  # by module

    def row(self, top: Definition, function: AnyFunction, name: str) -> Row:
        try:
            self._allowed_license([top.module])
            drafts = self._drafts(top, screened(function, name, self._config), name)
        except Unsuitable as unsuitable:
            return {"unsuitable": unsuitable.args}
        except Exception as error:  # however odd one function's text is, it must not end the run
            return {"unsuitable": ("unusual_layout", f"{type(error).__name__}: {error}"[:200])}
        return {"drafts": [vars(each) | {"lifted": vars(each.lifted)} for each in drafts]}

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
        recorded = self._known.by_function.get((module, name, opening_line(function)), [])
        calls = self._known.in_header(header, top, recorded)
        objects: list[str] = []
        builders: list[str] = []
        called = [function]
        if isinstance(owner := top.statement, ast.ClassDef):
            objects = self._known.objects(header, top, calls)
            builders = [] if header.constructor else header.members(owner).builders
            methods = (each for each in owner.body if isinstance(each, ast.FunctionDef))
            called += [each for each in methods if each.name in ("__init__", *builders)]
            if not objects and is_idle_getter(function, owner, builders):
                raise Unsuitable("identity_passes", "it gives back an attribute that would be drawn at random")
        if header.constructor and not objects and not header.constructor.can_be_drawn:
            raise Unsuitable("no_valid_input", "no object of its class was recorded")
        texts = [*objects, *(text for call in calls for text in call.values())]
        header.offer_members([*builders, *(step for text in texts for step in re.findall(r"\b_\.(\w+)\(", text))])
        lifted = split(header.program())
        if len(lifted.body) > config.max_solution_characters:
            raise Unsuitable("too_long", f"its body has {len(lifted.body):,} characters")
        if len(lifted.docstring) > config.max_prompt_characters:
            raise Unsuitable("too_long", f"its docstring has {len(lifted.docstring):,} characters")
        parameters = [node.arg for each in called for node in ast.walk(each.args) if isinstance(node, ast.arg)]
        return Draft(
            name=name,
            lifted=lifted,
            is_traced=bool(recorded),
            calls={name: calls},
            objects=objects,
            borrowed={each: self._known.borrowed(module, each) for each in parameters},
            builders=builders,
            docstrings={key: text for key, text in header.docstrings().items() if key != name},
            stored=header.constructor.hints() if header.constructor else None,
            license=self._allowed_license(header.modules()),
        )

    def _allowed_license(self, modules: list[Module]) -> str:
        for file in (module.file for module in modules if module.file.module not in self._licenses):
            self._licenses[file.module] = self._codebase.license_of(file)
        licence = all_of(self._licenses[module.file.module] for module in modules)
        if self._config.licenses and license_rejection("", licence, self._config.licenses):
            raise Unsuitable("license", licence)
        return licence
