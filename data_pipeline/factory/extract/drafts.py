"""Going through a recording's functions and methods, and making the drafts of each."""

import ast
import contextlib
import dataclasses
import re
from collections.abc import Iterator

from codexlab.data_pipeline.factory.config import MineConfig, TraceConfig
from codexlab.data_pipeline.factory.extract.arguments import require_standard_arguments
from codexlab.data_pipeline.factory.extract.classes import read_members
from codexlab.data_pipeline.factory.extract.contents import Form, Target
from codexlab.data_pipeline.factory.extract.docstrings import with_authors_description
from codexlab.data_pipeline.factory.extract.header import Header
from codexlab.data_pipeline.factory.extract.in_file import program_in_file
from codexlab.data_pipeline.factory.extract.known_calls import KnownCalls
from codexlab.data_pipeline.factory.extract.layout import split_program
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.extract.reaching_tests import most_focused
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
    Home,
    Program,
    ReachingTest,
    Recording,
    SourceFile,
)
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.functions import Definition as FunctionNode
from codexlab.pysource.functions import only_shares_its_name, opening_line
from codexlab.screening.licenses import all_of, license_rejection, stated_license

_SHARE_BEFORE_EXAMPLES = 0.85  # of the longest prompt, for a function in its trimmed file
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
    tested_paths = {function.rpartition(":")[0] for function in recording.tests}
    takes_libraries = isinstance(config, TraceConfig) and config.libraries

    for module_name, file in recording.files.items():
        if not file.in_project and not takes_libraries:
            continue
        takes_all = file.in_project and includes_uncalled
        if not takes_all and module_name not in called_modules and file.path not in tested_paths:
            continue
        template = Function(module_name, recording.origin_of(file).source, file.in_project, recording.split)
        try:
            module = names.module(module_name)
        except Unsuitable as unsuitable:  # the whole module is dropped, under its own name
            yield dataclasses.replace(template, reason=unsuitable.reason, detail=unsuitable.detail)
            continue
        for located in _locate_functions(module, recording):
            task_id = f"{module_name}.{located.name}"
            is_run = (module_name, located.name) in called or drafter.tests_reaching(located)
            if (takes_all or is_run) and config.takes_function(task_id):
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
        if not only_shares_its_name(node):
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
        function = dataclasses.replace(function, is_tested=bool(self.tests_reaching(located)))
        try:
            self._allowed_license([located.top.module])  # a refused licence comes before any other reason
            screen_function(located.node, located.name, self._config)
            return dataclasses.replace(function, drafts=self._make_drafts(located))
        except Unsuitable as unsuitable:
            failure = unsuitable
        except Exception as error:  # however odd one function's text is, it must not end the run
            failure = Unsuitable.unexpected(error)
        return dataclasses.replace(function, reason=failure.reason, detail=failure.detail)

    def tests_reaching(self, located: _Located) -> list[ReachingTest]:
        return self._recording.tests.get(f"{located.top.module.file.path}:{located.name}", [])

    def _make_drafts(self, located: _Located) -> tuple[Draft, ...]:
        """Return the drafts that stand alone, and then the one that stays in its project, if the project is stored."""
        can_stay = self._recording.environment and located.top.module.file.path and not self._config.standalone
        if not can_stay:
            return self._standalone_drafts(located)

        drafts: tuple[Draft, ...] = ()
        with contextlib.suppress(Unsuitable):
            drafts = self._standalone_drafts(located)
        try:
            return (*drafts, self._draft_in_project(located))
        except Unsuitable:
            if drafts:
                return drafts
            raise

    def _standalone_drafts(self, located: _Located) -> tuple[Draft, ...]:
        """Return a draft for each form that works, or else raise the first form's failure."""
        require_callable(located.node)
        function = require_standalone(located.node)
        if re.search(r"\bpandas\.\w+\(", repr(self._recording.calls.get(located.key))):
            raise Unsuitable("needs_other_modules", "pandas")  # it would be tested on lists that merely happen to work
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

    def _draft_in_project(self, located: _Located) -> Draft:
        key = located.key
        module = located.top.module
        if not re.fullmatch(r"\w+(\.\w+)*", key.module):
            raise Unsuitable("cannot_import", f"{module.file.path} has no name that Python can import")
        tests = most_focused(self.tests_reaching(located), located.node.name)
        if not tests:
            require_callable(located.node)
        budget = int(_SHARE_BEFORE_EXAMPLES * self._config.max_prompt_characters)
        in_file = program_in_file(self._names, located.top, located.node, budget)
        self._require_short_enough(in_file.program)
        if not self._config.numpy and re.search(r"\b(np|numpy)\.", in_file.program.body):
            raise Unsuitable("needs_other_modules", "numpy")

        recorded = self._recording.calls.get(key, [])
        inputs = self._known_calls.in_project(key.module, located.top.name, recorded)
        builders: list[str] = []
        other_docstrings = {}
        if isinstance(owner := located.top.statement, ast.ClassDef):
            builders = read_members(owner, module.lines[owner.body[0].lineno - 1]).builders
            other_docstrings[owner.name] = ast.get_docstring(owner) or ""
        recording = self._recording
        home = Home(
            recording.environment,
            recording.archive,
            module.file.path,
            key.module,
            key.first_line,
            inputs.imports,
            tests,
        )
        draft = Draft(
            name=key.name,
            program=in_file.program,
            is_traced=bool(recorded or tests),
            calls=inputs.calls,
            objects=inputs.objects,
            borrowed_values=self._borrowed_values(located.node, located.top, builders),
            builders=builders,
            other_docstrings=other_docstrings,
            license=self._allowed_license(in_file.modules),
            home=home,
        )
        return with_authors_description(draft)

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

        other_docstrings = header.class_docstrings()
        other_docstrings.pop(key.name, None)
        draft = Draft(
            name=key.name,
            program=program,
            is_traced=bool(recorded),
            calls=calls,
            objects=objects,
            borrowed_values=self._borrowed_values(target.function, target.top, builders),
            builders=builders,
            other_docstrings=other_docstrings,
            constructor_types=header.constructor.parameter_types() if header.constructor else None,
            license=self._allowed_license(header.source_modules()),
        )
        return with_authors_description(draft)

    def _borrowed_values(self, function: FunctionNode, top: Definition, builders: list[str]) -> dict[str, list[str]]:
        parameters = _parameters_to_fill(function, top.statement, builders)
        return {name: self._known_calls.borrowed_values(top.module.file.module, name) for name in parameters}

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


def _parameters_to_fill(target: FunctionNode, top: ast.stmt, builders: list[str]) -> list[str]:
    """Return the parameters of the target and, for a method, of its class's constructor and builders."""
    functions = [target]
    if isinstance(top, ast.ClassDef):
        for member in top.body:
            if isinstance(member, ast.FunctionDef) and member.name in ("__init__", *builders):
                functions.append(member)
    parameters = []
    for function in functions:
        parameters += [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return parameters
