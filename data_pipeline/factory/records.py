"""What the factory's steps hand to each other. `pipeline.py` shows the steps.

Every value of the code under test is kept as source text, so nothing here is evaluated outside the sandbox. The code
inside the sandbox uses these records too, and so they need only the standard library and `pysource`.
"""

import dataclasses
import enum
import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypedDict

from ...pysource.cases import CallCase
from ...pysource.functions import Definition
from ...pysource.syntax import last_function, parse_quietly

Json = dict[str, Any]

# A call's arguments, as source text by parameter: {"items": "[1, 2]", "key": "len"}. *args is a tuple, and **kwargs a
# dictionary. Three forms go beyond literals:
#   own('shop.cart', 'Cart')   one of the project's classes or functions, which PROJECT_NAME matches
#   built(Cart(), _.add(3))    an object, and then the calls that changed it
#   "self__state"              a key that ends with STATE holds the attributes of that parameter's value
Arguments = dict[str, str]
PROJECT_NAME = re.compile(r"\bown\('([\w.]+)', '(\w+)'\)")
STATE = "__state"

UNREADABLE = "\0"  # in place of the text of a file that is too large, or cannot be decoded
UNKNOWN = "unknown"  # in place of a licence
# Who wrote a docstring. Any other origin is a model's name.
BY_AUTHOR = "author"
BY_EXAMPLES = "examples"


# Step 1, record, gives a Recording.


class SuiteRequest(TypedDict):
    """One test command, for the sandbox to run under the recorder."""

    command: list[str]  # the arguments of `python`
    source: str  # the project's folder, or empty if `module` is given
    module: str  # an installed module to test
    built: str  # the folder of the project's unpacked wheel, if it has one
    installed: list[str]  # the folders that the tests may import from
    records: bool  # off only to measure what recording costs


class Origin(NamedTuple):
    source: str  # "NAME VERSION"
    license: str


class FunctionKey(NamedTuple):
    module: str
    name: str  # with its class
    first_line: int


@dataclasses.dataclass(frozen=True)
class Fact:
    """What a global name was when the tests ran: a module, something defined in a module, or a short value."""

    module: str = ""
    name: str = ""
    line: int = 0
    value: str = ""


@dataclasses.dataclass(frozen=True)
class SourceFile:
    module: str
    package: str
    text: str
    facts: dict[str, Fact]  # by global name; empty if no test imported the file
    in_project: bool  # or else it belongs to a library that the project calls
    path: str = ""  # from the project's root, if it is the project's


class ReachingTest(NamedTuple):
    """One of a project's tests that runs a function."""

    test_id: str  # as pytest names it
    has_passed: bool
    breadth: int  # how many documented functions it runs in all


@dataclasses.dataclass(frozen=True)
class Recording:
    """A project's source files, and the calls that its tests made. A project that is only mined has no calls."""

    files: dict[str, SourceFile]  # by module
    calls: dict[FunctionKey, list[Arguments]] = dataclasses.field(default_factory=dict)
    origin: Origin | None = None  # an installed module has none of its own, and is among the libraries
    libraries: dict[str, Origin] = dataclasses.field(default_factory=dict)  # by top-level module
    folder_licenses: dict[str, str] = dataclasses.field(default_factory=dict)  # by module, where a subfolder has one
    split: str = ""  # set if a corpus has already held the project out
    tests: dict[str, list[ReachingTest]] = dataclasses.field(default_factory=dict)  # by PATH:NAME of the function
    environment: str = ""  # as in Problem, if the project's source was stored
    archive: str = ""

    def origin_of(self, file: SourceFile) -> Origin:
        if file.in_project and self.origin:
            return self.origin
        package = file.module.partition(".")[0]
        return self.libraries.get(package) or Origin(package, UNKNOWN)


# Step 2, extract, gives a Function with its Drafts.


@dataclasses.dataclass(frozen=True)
class Program:
    """Code that ends with one function or method, cut into prompt and solution."""

    signature: str  # with the imports and helpers before it
    docstring: str  # its lines as they stand, quotes and all; empty if there is none
    body: str
    margin: str  # the indentation of the `def`, which only a method has

    @property
    def prompt(self) -> str:
        return self.signature + self.docstring

    @property
    def text(self) -> str:
        return self.prompt + self.body

    @property
    def is_method(self) -> bool:
        return bool(self.margin)

    def function(self) -> Definition:
        function = last_function(parse_quietly(self.text))
        assert function
        return function


@dataclasses.dataclass(frozen=True)
class Home:
    """The place in its project where a function runs.

    Attributes:
        environment: As in `Problem`, as are `archive` and `path`.
        line: The line of the file on which its definition opens.
        imports: The module of each class or function of the project that the recorded values name.
        tests: The ids of the project's tests that run the function and pass, the most focused first.
    """

    environment: str
    archive: str
    path: str
    module: str
    line: int
    imports: dict[str, str]
    tests: list[str]


class BuiltProject(TypedDict):
    """Where the sandbox finds the built environment of a `Home`."""

    source: str
    own_path: list[str]
    installed: list[str]
    pytest_options: list[str]


@dataclasses.dataclass(frozen=True)
class Draft:
    """One way to run a function, alone or inside its project, with all that is known of its inputs.

    Attributes:
        name: The function's name, with its class.
        program: The function after the code that it needs.
        description: The text of its docstring, which is all that a test may rely on. Empty under BY_EXAMPLES.
        docstring_origin: BY_AUTHOR, a model's name, or BY_EXAMPLES if the function has no docstring worth keeping.
        license: The licence of all the code in the program.
        calls: The recorded calls of the function, less the arguments that the program cannot build.
        is_traced: Whether any call was recorded.
        objects: For a method, the recorded instances of its class.
        builders: For a method, the other methods that change an instance.
        borrowed_values: By parameter, what neighbouring functions were given under the same name.
        other_docstrings: By qualified name, those of the program's other functions and classes.
        constructor_types: If the class's constructor was replaced by one that only stores its arguments, their types.
        home: Set if the function runs inside its project. The program is then only an outline of its file.
    """

    name: str
    program: Program
    description: str = ""
    docstring_origin: str = BY_AUTHOR
    license: str = UNKNOWN
    calls: list[Arguments] = dataclasses.field(default_factory=list)
    is_traced: bool = False
    objects: list[str] = dataclasses.field(default_factory=list)
    builders: list[str] = dataclasses.field(default_factory=list)
    borrowed_values: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    other_docstrings: dict[str, str] = dataclasses.field(default_factory=dict)
    constructor_types: dict[str, str] | None = None
    home: Home | None = None

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        home = Home(**fields["home"]) if fields["home"] else None
        return cls(**{**fields, "program": Program(**fields["program"]), "home": home})

    @property
    def entry_point(self) -> str:
        """The function's name or, for a method, its class's."""
        return self.name.partition(".")[0]


@dataclasses.dataclass(frozen=True)
class Function:
    """A function or a method of a project, with the drafts to try in turn, or with the reason why there is none."""

    task_id: str  # its dotted name, numbered if another project has the same
    source: str  # as in Origin
    in_project: bool
    split: str
    drafts: tuple[Draft, ...] = ()
    reason: str = ""
    detail: str = ""
    is_tested: bool = False  # it has a docstring, and one of the project's tests runs it

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        return cls(**{**fields, "drafts": tuple(map(Draft.from_json, fields["drafts"]))})


# Step 3, fuzz, gives Cases.


class ProjectFuzzRequest(TypedDict):
    project: BuiltProject | None  # set when the job is made
    drafts: list[Json]  # all of one module
    seconds_each: int  # of CPU time


RECORDED, MILD, BOLD = range(3)  # a case's rank: it was recorded, is much like a recorded one, or is far from them


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Case(CallCase):
    """An input with the reference's answer, and what the fuzzer saw when it ran it.

    Attributes:
        answer: Is equal for cases whose outcomes no test could tell apart.
        echoes: The parameters whose value is also the answer.
        rank: RECORDED, MILD or BOLD. A lower rank is more like what a person would pass.
        is_edge: The input is of a kind that the docstring does not speak of, so the answer may be an accident.
        is_shown: The docstring already has it as an example.
        lines: The function's lines that it runs.
        branches: The numbers of the function's branches that it takes.
        members: The program's functions and methods that it runs.
        twist: What it has that a plain input lacks, such as "nested", if it was made to have it.
        steps: The numbers of the steps without which it gets another answer.
        kills: The numbers of the small mutants that give another answer to it.
        held_out_kills: The same for the held-out mutants. They score the tests, so nothing may be chosen by them.
        example: It as a doctest that passes with the module's globals alone. Empty if it cannot be added as one.
    """

    answer: str
    echoes: frozenset[str]
    rank: int
    is_edge: bool
    is_shown: bool
    lines: frozenset[int]
    branches: frozenset[int] = frozenset()
    members: frozenset[str]
    twist: str = ""
    steps: frozenset[int] = frozenset()
    kills: frozenset[int]
    held_out_kills: frozenset[int] = frozenset()
    example: str = ""

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        keys = ("echoes", "lines", "branches", "members", "steps", "kills", "held_out_kills")
        return super().from_json(fields | {key: frozenset(fields[key]) for key in keys})

    @functools.cached_property
    def input_words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", " ".join([*self.setup, self.call])))


class FailureKind(enum.StrEnum):
    NOT_SERIALIZABLE = enum.auto()  # an argument or the result cannot be written as source text
    SIDE_EFFECT = enum.auto()  # the call reached a clock, a file or the like
    ERROR = enum.auto()  # it raised an exception that the docstring does not promise, or was too slow


class Failure(NamedTuple):
    """Why an input gave no case."""

    kind: FailureKind
    detail: str


class Step(NamedTuple):
    """A step of the function, which one mutant leaves out.

    Attributes:
        description: What that mutant does, such as "leaves out `.strip()` on line 3 of its body".
        is_required: The tests must kill the mutant. Not so if it seems equivalent, or only omits an unpromised error.
        is_stated: False if the prompt is seen not to speak of the step, so that an example should show it.
    """

    description: str
    is_required: bool
    is_stated: bool


@dataclasses.dataclass(frozen=True)
class Cases:
    """What fuzzing one draft found.

    Attributes:
        cases: The cases worth choosing tests from.
        body_lines: The lines of the function's statements.
        commonest_failure: Why most of the other inputs gave no case, if any failed.
        is_repeatable: Whether every case gave the same answer a second time.
        branch_lines: For each of the function's branches, the line that it leads to, or 0 if it leads past a block.
        steps: The function's steps.
        held_out_mutants: The number of mutants that are kept for scoring.
        errors_to_test: The exceptions that the docstring promises and that the function raises.
        imports: Inside a project, the module of each name that the cases may use and the function's module lacks.
    """

    cases: list[Case]
    body_lines: frozenset[int]
    commonest_failure: Failure | None
    is_repeatable: bool
    branch_lines: tuple[int, ...] = ()
    steps: tuple[Step, ...] = ()
    held_out_mutants: int = 0
    errors_to_test: tuple[str, ...] = ()
    imports: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def required_steps(self) -> frozenset[int]:
        return frozenset(number for number, step in enumerate(self.steps) if step.is_required)

    def coverage_of(self, cases: Iterable[Case], without_lines: Iterable[int] = ()) -> float:
        """Return the share of the statements and branches that the cases run, less these lines and their branches."""
        lines = self.body_lines.difference(without_lines)
        branches = {number for number, line in enumerate(self.branch_lines) if line not in self.body_lines - lines}
        total = len(lines) + len(branches)
        for case in cases:
            lines -= case.lines
            branches -= case.branches
        return 1 - (len(lines) + len(branches)) / max(1, total)

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        failure = None
        if fields["commonest_failure"]:
            kind, detail = fields["commonest_failure"]
            failure = Failure(FailureKind(kind), str(detail))
        return cls(
            cases=[Case.from_json(case) for case in fields["cases"]],
            body_lines=frozenset(fields["body_lines"]),
            commonest_failure=failure,
            is_repeatable=bool(fields["is_repeatable"]),
            branch_lines=tuple(map(int, fields["branch_lines"])),
            steps=tuple(Step(*step) for step in fields["steps"]),
            held_out_mutants=int(fields["held_out_mutants"]),
            errors_to_test=tuple(map(str, fields["errors_to_test"])),
            imports=dict(fields["imports"]),
        )


# Step 4, select, gives a Problem. Where calls give none, it asks the sandbox to choose among the project's own tests.


class SuiteChoiceRequest(TypedDict):
    project: BuiltProject | None  # set when the job is made
    module: str
    path: str
    name: str
    line: int
    program: str  # all other lines are this text's
    tests: list[str]
    most_tests: int  # more are chosen if that is what it takes to fail every step mutant
    promised_errors: list[str]
    unpromised_errors: list[tuple[int, str]]  # the line and the exception of each other `raise`
    stops_at_omitted_step: bool
    literals: list[tuple[int, int]]  # the line and the column of each literal that the prompt does not give


@dataclasses.dataclass(frozen=True)
class SuiteChoice:
    """The chosen tests, and how strong they are. There are none if the function is to be dropped.

    Attributes:
        failure: Why no test passes on the reference, if none does.
        omitted_step: What a step mutant leaves out, if it passes all the tests.
        pinned_errors: The exceptions that the tests expect, and that the docstring does not promise.
        pinned_literals: The positions, among the request's literals, of those that the tests depend on.
        patched_names: The attributes that the tests replace, with mocks or the like.
    """

    failure: str = ""
    tests: list[str] = dataclasses.field(default_factory=list)
    passes_empty_body: bool = False
    coverage: float = 0
    omitted_step: str = ""
    pinned_errors: list[str] = dataclasses.field(default_factory=list)
    pinned_literals: list[int] = dataclasses.field(default_factory=list)
    patched_names: list[str] = dataclasses.field(default_factory=list)
    mutants: int = 0
    survived: int = 0
