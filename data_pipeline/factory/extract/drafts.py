"""Going through a recording's functions and methods, and making the drafts of each."""

import ast
import dataclasses
import re
from collections.abc import Iterator

from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.extract.arguments import require_standard_arguments
from codexlab.data_pipeline.factory.extract.contents import Form, Target
from codexlab.data_pipeline.factory.extract.decorators import decorator_name
from codexlab.data_pipeline.factory.extract.docstrings import with_authors_description
from codexlab.data_pipeline.factory.extract.header import Header
from codexlab.data_pipeline.factory.extract.known_calls import KnownCalls
from codexlab.data_pipeline.factory.extract.layout import split_program
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.extract.screening import (
    is_trivial_getter,
    require_callable,
    require_standalone,
    screen_function,
)
from codexlab.data_pipeline.factory.records import (
    Arguments,
    Draft,
    Function,
    FunctionKey,
    Program,
    Recording,
    SourceFile,
)
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import opening_line
from codexlab.screening.licenses import all_of, license_rejection, stated_license

_SHARES_A_NAME = {"overload", "setter", "deleter"}  # a function with such a decorator belongs to another
_BUILDING_CALL = re.compile(r"\b_\.(\w+)\(")  # as `_.add(3)` in the recorded value `built(Cart(), _.add(3))`


@dataclasses.dataclass(frozen=True)
class _Located:
    """A function or a method in its module."""

    name: str  # with its class
    node: ast.FunctionDef | ast.AsyncFunctionDef
    top: Definition  # the function itself, or the method's class

    @property
    def key(self) -> FunctionKey:
        return FunctionKey(self.top.module.file.module, self.name, opening_line(self.node))


def extract_functions(recording: Recording, config: MineConfig, includes_uncalled: bool) -> Iterator[Function]:
    """Yield the functions that the tests called and, with `includes_uncalled`, all others of the project's own."""
    names = Names(recording.files)
    drafter = _Drafter(recording, names, config)
    called = {(key.module, key.name) for key in recording.calls}
    called_modules = {key.module for key in recording.calls}
    takes_libraries = isinstance(config, TraceConfig) and config.libraries

    for module_name, file in recording.files.items():
        if not file.in_project and not takes_libraries:
            continue
        takes_all = file.in_project and includes_uncalled
        if not takes_all and module_name not in called_modules:
            continue
        template = Function(module_name, recording.origin_of(file).source, file.in_project, recording.split)
        try:
            module = names.module(module_name)
        except Unsuitable as unsuitable:  # the whole module is dropped, under its own name
            yield dataclasses.replace(template, reason=unsuitable.reason, detail=unsuitable.detail)
            continue
        for located in _locate_functions(module, recording):
            task_id = f"{module_name}.{located.name}"
            if (takes_all or (module_name, located.name) in called) and config.takes_function(task_id):
                function = dataclasses.replace(template, task_id=task_id)
                yield drafter.with_drafts(function, located)


def _locate_functions(module: Module, recording: Recording) -> list[_Located]:
    """Return the module's functions and methods. Of several with one name, take the one that ran, or else the last."""
    by_name: dict[str, _Located] = {}
    for name, statements in module.bindings.items():
        for statement in statements:
            for located in _functions_in(Definition(module, statement, name)):
                earlier = by_name.get(located.name)
                if earlier is None or earlier.key not in recording.calls:
                    by_name[located.name] = located
    return list(by_name.values())


def _functions_in(top: Definition) -> Iterator[_Located]:
    """Yield a class's methods, or the definition itself if it is a function."""
    nodes = top.statement.body if isinstance(top.statement, ast.ClassDef) else [top.statement]
    for node in nodes:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if _SHARES_A_NAME.isdisjoint(map(decorator_name, node.decorator_list)):
            name = top.name if node is top.statement else f"{top.name}.{node.name}"
            yield _Located(name, node, top)


class _Drafter:
    def __init__(self, recording: Recording, names: Names, config: MineConfig) -> None:
        self._recording = recording
        self._names = names
        self._config = config
        self._known_calls = KnownCalls(recording, names)
        self._licenses: dict[str, str] = {}  # by module

    def with_drafts(self, function: Function, located: _Located) -> Function:
        """Return the function with its drafts, or with the reason why it has none."""
        try:
            return dataclasses.replace(function, drafts=self._make_drafts(located))
        except Unsuitable as unsuitable:
            failure = unsuitable
        except Exception as error:  # however odd one function's text is, it must not end the run
            failure = Unsuitable.unexpected(error)
        return dataclasses.replace(function, reason=failure.reason, detail=failure.detail)

    def _make_drafts(self, located: _Located) -> tuple[Draft, ...]:
        """Return a draft for each form that works, or else raise the first form's failure."""
        self._allowed_license([located.top.module])  # a refused licence comes before any other reason
        screen_function(located.node, located.name, self._config)
        require_callable(located.node)
        function = require_standalone(located.node)

        drafts = []
        failures = []
        for form in _forms_to_try(located.top.statement):
            try:
                drafts.append(self._make_draft(Target(function, located.top, form), located.key))
            except Unsuitable as unsuitable:
                failures.append(unsuitable)
        if not drafts:
            raise failures[0]
        return tuple(drafts)

    def _make_draft(self, target: Target, key: FunctionKey) -> Draft:
        most_characters = self._config.max_prompt_characters + self._config.max_solution_characters
        header = Header(self._names, target, most_characters)

        # Find the known inputs. The header takes in the classes and the methods that they are built with.
        recorded = self._recording.calls.get(key, [])
        calls = self._known_calls.adapt_calls(header, recorded)
        require_standard_arguments(self._names, header, recorded, calls)
        objects: list[str] = []
        builders: list[str] = []
        if isinstance(owner := target.top.statement, ast.ClassDef):
            objects = self._known_calls.objects(header, calls)
            if not header.constructor:
                builders = header.members_of(owner).builders
            if not objects:
                _require_random_objects_suffice(header, owner, builders)
        header.add_optional_code([*builders, *_methods_that_build(objects, calls)])

        program = split_program(header.program())
        self._require_short_enough(program)

        borrowed_values = {}
        for parameter in _parameters_to_fill(target, builders):
            borrowed_values[parameter] = self._known_calls.borrowed_values(key.module, parameter)
        other_docstrings = header.class_docstrings()
        other_docstrings.pop(key.name, None)
        draft = Draft(
            name=key.name,
            program=program,
            is_traced=bool(recorded),
            calls=calls,
            objects=objects,
            borrowed_values=borrowed_values,
            builders=builders,
            other_docstrings=other_docstrings,
            constructor_types=header.constructor.parameter_types() if header.constructor else None,
            license=self._allowed_license(header.source_modules()),
        )
        return with_authors_description(draft)

    def _require_short_enough(self, program: Program) -> None:
        """The prompt as a whole is measured only once it has been trimmed."""
        if len(program.body) > self._config.max_solution_characters:
            raise Unsuitable("too_long", f"its body has {len(program.body):,} characters")
        if len(program.docstring) > self._config.max_prompt_characters:
            raise Unsuitable("too_long", f"its docstring has {len(program.docstring):,} characters")

    def _allowed_license(self, modules: list[Module]) -> str:
        """Return the licence of code from all these modules, or raise Unsuitable if the user does not allow it."""
        licence = all_of(self._license_of(module.file) for module in modules)
        if self._config.licenses and license_rejection("", licence, self._config.licenses):
            raise Unsuitable("license", licence)
        return licence

    def _license_of(self, file: SourceFile) -> str:
        """As for a corpus, take the file's own licence, or else its nearest folder's, or else its project's."""
        if file.module not in self._licenses:
            self._licenses[file.module] = (
                stated_license(file.text)
                or self._recording.folder_licenses.get(file.module)
                or self._recording.origin_of(file).license
            )
        return self._licenses[file.module]


def _forms_to_try(top: ast.stmt) -> list[Form]:
    """A method is tried first with its class's own constructor."""
    if not isinstance(top, ast.ClassDef):
        return ["whole"]
    if top.bases and not top.decorator_list:
        return ["whole", "plain", "bare"]
    return ["whole", "bare"]


def _require_random_objects_suffice(header: Header, owner: ast.ClassDef, builders: list[str]) -> None:
    """Where no object of a method's class was recorded, the fuzzer has to make some from random values."""
    if is_trivial_getter(header.target.function, owner, builders):
        raise Unsuitable("identity_passes", "it gives back an attribute that would be drawn at random")
    if header.constructor and not header.constructor.accepts_random_values:
        raise Unsuitable("no_valid_input", "no object of its class was recorded")


def _methods_that_build(objects: list[str], calls: list[Arguments]) -> list[str]:
    """Return the names of the methods that are called in making these recorded values."""
    values = list(objects)
    for call in calls:
        values += call.values()
    names = []
    for value in values:
        names += _BUILDING_CALL.findall(value)
    return names


def _parameters_to_fill(target: Target, builders: list[str]) -> list[str]:
    """Return the parameters of the target and, for a method, of its class's constructor and builders."""
    functions = [target.function]
    if isinstance(target.top.statement, ast.ClassDef):
        for member in target.top.statement.body:
            if isinstance(member, ast.FunctionDef) and member.name in ("__init__", *builders):
                functions.append(member)
    parameters = []
    for function in functions:
        parameters += [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return parameters
