"""A recording's functions and methods, each lifted and with the calls that are known of it."""

import ast
import dataclasses
import re
from collections.abc import Iterator

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.extract.docstrings import with_authors_description
from codexlab.data_pipeline.factory.extract.header import Form, Header
from codexlab.data_pipeline.factory.extract.known_calls import KnownCalls
from codexlab.data_pipeline.factory.extract.layout import split
from codexlab.data_pipeline.factory.extract.names import Definition, Module, Names
from codexlab.data_pipeline.factory.extract.pieces import decorator_name
from codexlab.data_pipeline.factory.extract.screening import is_idle_getter, screened
from codexlab.data_pipeline.factory.records import Draft, Function, FunctionKey, Recording, SourceFile
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import Definition as AnyFunction
from codexlab.pysource.functions import opening_line
from codexlab.screening.licenses import all_of, license_rejection, stated_license

_NOT_THEIR_OWN = {"overload", "setter", "deleter"}  # what these mark shares another function's name


def extract_functions(recording: Recording, config: MineConfig, includes_uncalled: bool) -> Iterator[Function]:
    """Yield the functions that the tests called and, with `includes_uncalled`, all others of the project's own."""
    drafter = _Drafter(recording, config)
    called = {(key.module, key.name) for key in recording.calls}
    called_modules = {module for module, _ in called}
    for module_name, file in recording.files.items():
        takes_all = file.in_project and includes_uncalled
        if not takes_all and module_name not in called_modules:
            continue
        of_module = Function(module_name, recording.origin_of(file).source, file.in_project, recording.split)
        try:
            module = drafter.names.module(module_name)
        except Unsuitable as unsuitable:
            yield dataclasses.replace(of_module, reason=unsuitable.reason, detail=unsuitable.detail)
            continue
        for name, (top, node) in _functions(module, recording).items():
            if takes_all or (module_name, name) in called:
                function = dataclasses.replace(of_module, task_id=f"{module_name}.{name}")
                yield drafter.with_drafts(function, top, node, name)


def _functions(module: Module, recording: Recording) -> dict[str, tuple[Definition, AnyFunction]]:
    """By qualified name. Of several with one name, the one that ran or else the last."""
    found: dict[str, tuple[Definition, AnyFunction]] = {}
    ran = set()
    for name, statements in module.bindings.items():
        for top, function in ((outer, each) for outer in statements for each in _defined_in(outer)):
            qualified = name if function is top else f"{name}.{function.name}"
            if qualified not in ran:
                found[qualified] = Definition(module, top, name), function
            if (module.file.module, qualified, opening_line(function)) in recording.calls:
                ran.add(qualified)
    return found


def _defined_in(top: ast.stmt) -> Iterator[AnyFunction]:
    for node in top.body if isinstance(top, ast.ClassDef) else [top]:
        if isinstance(node, AnyFunction) and not _NOT_THEIR_OWN.intersection(map(decorator_name, node.decorator_list)):
            yield node


class _Drafter:
    def __init__(self, recording: Recording, config: MineConfig) -> None:
        self.names = Names(recording.files)
        self._known = KnownCalls(recording, self.names)
        self._config = config
        self._recording = recording
        self._licenses: dict[str, str] = {}  # by module

    def with_drafts(self, function: Function, top: Definition, node: AnyFunction, name: str) -> Function:
        """Return the function with its drafts, or with the reason why it has none."""
        try:
            self._allowed_license([top.module])
            drafts = self._drafts(top, screened(node, name, self._config), name)
            return dataclasses.replace(function, drafts=tuple(drafts))
        except Unsuitable as unsuitable:
            failure = unsuitable
        except Exception as error:  # however odd one function's text is, it must not end the run
            failure = Unsuitable.unexpected(error)
        return dataclasses.replace(function, reason=failure.reason, detail=failure.detail)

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
        recorded = self._known.by_function.get(FunctionKey(module, name, opening_line(function)), [])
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
        draft = Draft(
            name=name,
            program=lifted,
            is_traced=bool(recorded),
            calls=calls,
            objects=objects,
            borrowed_values={each: self._known.borrowed(module, each) for each in parameters},
            builders=builders,
            other_docstrings={key: text for key, text in header.docstrings().items() if key != name},
            constructor_types=header.constructor.hints() if header.constructor else None,
            license=self._allowed_license(header.modules()),
        )
        return with_authors_description(draft)

    def _allowed_license(self, modules: list[Module]) -> str:
        for file in (module.file for module in modules if module.file.module not in self._licenses):
            self._licenses[file.module] = self._license_of(file)
        licence = all_of(self._licenses[module.file.module] for module in modules)
        if self._config.licenses and license_rejection("", licence, self._config.licenses):
            raise Unsuitable("license", licence)
        return licence

    def _license_of(self, file: SourceFile) -> str:
        """As for a corpus, take the file's own licence, or else its nearest folder's, or else its project's."""
        recording = self._recording
        return (
            stated_license(file.text) or recording.folder_licenses.get(file.module) or recording.origin_of(file).license
        )
