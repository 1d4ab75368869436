"""Spending a prompt's budget on what matters most to its function."""

import ast
import dataclasses
from collections.abc import Iterable

from codexlab.data_pipeline.factory.extract.in_file.excerpts import Detail, Excerpt, excerpt_of
from codexlab.data_pipeline.factory.extract.in_file.lookups import Lookups
from codexlab.data_pipeline.factory.extract.in_file.outlines import Outline, path_of_file
from codexlab.data_pipeline.factory.extract.in_file.sites import Site, globals_of
from codexlab.data_pipeline.factory.extract.in_file.source import first_paragraph, laid_out
from codexlab.data_pipeline.factory.extract.in_file.uses import read_uses, token_pairs
from codexlab.data_pipeline.factory.extract.in_file.wishes import Wish, Wishes
from codexlab.data_pipeline.factory.extract.layout import split_program
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Definition, Names
from codexlab.data_pipeline.factory.records import Program
from codexlab.problems.candidate import Unsuitable
from codexlab.pysource.syntax import body_without_docstring

# Small models do better with short prompts, so only what the function uses may take a prompt past these lengths.
_LENGTH_WITH_CONTEXT = 2500
_LENGTH_WITH_UNUSED = 1800
# Even a prompt that is longer gets this much more.
_ROOM_FOR_CLASSES = 400
_ROOM_FOR_NEIGHBOURS = 250
_ROOM_FOR_UNUSED_IMPORTS = 300
_MODULE_DOCSTRING = 300
_COPY_SHARE = 0.7  # code that has this share of the body's token pairs is a near copy


@dataclasses.dataclass(frozen=True)
class InFile:
    """A function in its trimmed file. `modules` are those that any text came from, the function's own first."""

    program: Program
    modules: list[Module]


def program_in_file(
    names: Names, top: Definition, function: ast.FunctionDef | ast.AsyncFunctionDef, most_characters: int
) -> InFile:
    """Return the function at the end of its trimmed file, with a prompt of at most so many characters.

    `top` is the function itself, or the method's class. The program is valid Python, but is not meant to be run.
    """
    if not body_without_docstring(function):
        raise Unsuitable("constant_passes", "it has no body")
    file = globals_of(top.module)
    top_site = file.site_of(top.statement, top.name)
    owner = top_site if top_site.is_class else None
    target = owner.members.site_of(function, function.name) if owner else top_site
    uses = read_uses(function, file.by_name)

    selection = _Selection(target, top_site, uses.variables, most_characters)
    wishes = Wishes(Lookups(names, top.module), target, owner, uses)
    _show_what_is_used(selection, wishes, most_characters)
    _show_context(selection, wishes)
    _show_what_is_unused(selection, wishes)
    return selection.finish()


class _Selection:
    """The excerpts that a prompt has been given so far, and about how long they make it."""

    def __init__(self, target: Site, top: Site, variables: set[str], most_characters: int) -> None:
        assert isinstance(target.statement, ast.FunctionDef | ast.AsyncFunctionDef)
        self.module = target.module
        self._target = target
        self._top = top
        self._most_characters = most_characters
        head, body = laid_out(self.module.lines, target.statement, target.indent)
        self._body_pairs = token_pairs(body, variables)
        self._body = body.strip()

        self._required = {target: head + body}
        self.length = len(target.indent + head) + len("\n\n\n")
        self.shown: dict[Site, Excerpt] = {}
        if top is not target:
            self.shown[top] = Excerpt(f"class {top.names[0]}:")
            self._required[top] = self.shown[top].text
            self.length += _length_of(top, self.shown[top].text, is_comment=False)
        self._module_docstring = ""
        self._steps: list[dict[Site, Excerpt]] = []
        self._paid_for: set[object] = {self.module}  # the files, branches and import statements that are counted

    def show_all(self, wishes: dict[Site, Wish], detail: Detail, limit: int) -> None:
        for site, wish in wishes.items():
            if detail is not Detail.WHOLE or wish.may_be_whole:
                self.show(site, detail, limit, wish.attributes)

    def show_new(self, sites: Iterable[Site], limit: int) -> None:
        """Show an outline of each site that is not shown yet."""
        for site in sites:
            if site not in self.shown:
                self.show(site, Detail.OUTLINE, limit)

    def show(self, site: Site, detail: Detail, limit: int, attributes: frozenset[str] = frozenset()) -> None:
        """Show the site in this detail, unless that takes the prompt past the limit or gives the answer away."""
        excerpt = excerpt_of(site, detail, attributes)
        if excerpt == self.shown.get(site):
            return
        step = {site: excerpt}
        surroundings: dict[object, int] = {site.module: len(f"# {path_of_file(site.module)}\n\n")}
        if isinstance(site.statement, ast.ImportFrom):
            surroundings[site.statement] = len(f"from .{site.statement.module} import \n")
        elif site.alias:
            surroundings[site.statement] = len("import ")
        parent = site.parent
        while parent:
            if parent.clauses:
                surroundings[parent] = sum(len(f"{clause.header}\n    ...\n") for clause in parent.clauses)
            elif parent not in self.shown:
                step[parent] = excerpt_of(parent, Detail.NAME)
            parent = parent.parent

        length = self.length + sum(cost for part, cost in surroundings.items() if part not in self._paid_for)
        is_comment = site.module is not self.module
        for changed, new in step.items():
            length += _length_of(changed, new.text, is_comment)
            if changed in self.shown:
                length -= _length_of(changed, self.shown[changed].text, is_comment)
        if length <= min(limit, self._most_characters) and not self._gives_answer_away(excerpt):
            self.length = length
            self.shown.update(step)
            self._steps.append(step)
            self._paid_for.update(surroundings)

    def show_module_docstring(self, limit: int) -> None:
        docstring = first_paragraph(ast.Module(self.module.body, []), "", _MODULE_DOCSTRING)
        length = self.length + len(docstring + "\n\n")
        if length <= min(limit, self._most_characters) and not self._gives_answer_away(Excerpt(docstring)):
            self._module_docstring = docstring
            self.length = length

    def finish(self) -> InFile:
        """Write the program. The length was an estimate, so the latest steps are undone until the prompt fits."""
        while True:
            texts = dict(self._required)
            for step in self._steps:
                texts.update({site: excerpt.text for site, excerpt in step.items()})
            outline = Outline(texts, self._target, self._top)
            program = _split_unchanged(outline.program(self._module_docstring))
            if len(program.prompt) <= self._most_characters:
                return InFile(program, [self.module, *outline.other_modules()])
            if self._module_docstring:
                self._module_docstring = ""
            elif self._steps:
                self._steps.pop()
            else:
                raise Unsuitable("too_long", f"its signature and docstring have {len(program.prompt):,} characters")

    def _gives_answer_away(self, excerpt: Excerpt) -> bool:
        if not self._body_pairs or self._body == "...":
            return False
        # A body that only passes its arguments on reads like its helper's signature, which has to be shown.
        if self._body in excerpt.text.replace(f"def {self._body}", ""):
            return True
        return len(self._body_pairs & excerpt.token_pairs) >= _COPY_SHARE * len(self._body_pairs)


def _show_what_is_used(selection: _Selection, wishes: Wishes, limit: int) -> None:
    """Every name comes before any detail, so that one long helper does not crowd out the others."""
    for site in wishes.imports():
        if isinstance(site.statement, ast.ImportFrom) and site.statement.module == "__future__":
            selection.show(site, Detail.NAME, limit)
    own_file_first = dict(sorted(wishes.used.items(), key=lambda item: item[0].module is not selection.module))
    selection.show_all(own_file_first, Detail.NAME, limit)
    selection.show_all(own_file_first, Detail.OUTLINE, limit)

    whole = dict(wishes.used)
    for named_class in filter(wishes.is_built, wishes.classes):
        parts = wishes.parts_of(named_class)
        selection.show_all(parts, Detail.OUTLINE, limit)
        whole.update({site: wish for site, wish in parts.items() if wish.may_be_whole})
    selection.show_all(whole, Detail.WHOLE, limit)
    _show_needed_imports(selection, wishes, limit)


def _show_context(selection: _Selection, wishes: Wishes) -> None:
    """Show the rest of the classes, and what the excerpts mention in turn, such as a helper's constant."""
    limit = max(_LENGTH_WITH_CONTEXT, selection.length + _ROOM_FOR_CLASSES)
    for named_class in wishes.classes:
        if not wishes.is_built(named_class):
            selection.show_all(wishes.parts_of(named_class), Detail.OUTLINE, limit)

    for site, excerpt in list(selection.shown.items()):
        if site.alias:
            continue
        is_own = site.module is selection.module
        is_field = site.is_assignment and site.parent is not None and site.parent.is_class
        for named in wishes.behind(site, excerpt.paths):
            is_type_of_field = is_field and named.is_class
            if named not in selection.shown and (is_type_of_field or (is_own and named.module is site.module)):
                selection.show_new([named], _LENGTH_WITH_CONTEXT)
                if is_type_of_field:
                    selection.show_new(wishes.parts_of(named), _LENGTH_WITH_CONTEXT)
    selection.show_module_docstring(_LENGTH_WITH_CONTEXT)


def _show_what_is_unused(selection: _Selection, wishes: Wishes) -> None:
    """Without these, the prompt would spell out which helpers and imports the answer takes."""
    selection.show_new(wishes.neighbours(), max(_LENGTH_WITH_UNUSED, selection.length + _ROOM_FOR_NEIGHBOURS))
    _show_needed_imports(selection, wishes, selection.length + _ROOM_FOR_UNUSED_IMPORTS)
    limit = min(_LENGTH_WITH_UNUSED, selection.length + _ROOM_FOR_UNUSED_IMPORTS)
    for site in wishes.imports():
        if selection.length + len(site.names[0]) >= limit:
            break
        selection.show_new([site], limit)


def _show_needed_imports(selection: _Selection, wishes: Wishes, limit: int) -> None:
    """Show the imports of the names that the file's excerpts, and the conditions around them, mention."""
    mentioned: set[str] = set()
    for site, excerpt in selection.shown.items():
        if site.module is selection.module and not site.alias:
            mentioned.update(path[0] for path in excerpt.paths)
    for site in [*selection.shown, *(site for site in wishes.imports() if site.names[0] in mentioned)]:
        if site.module is selection.module:
            mentioned.update(site.condition_names)
    selection.show_new([site for site in wishes.imports() if site.names[0] in mentioned], limit)


def _length_of(site: Site, text: str, is_comment: bool) -> int:
    """Return about how many characters the text adds to a prompt, with the line breaks and the `#` around it."""
    if site.alias:
        return len(text + ", ")
    length = len(site.indent + text + "\n")
    if is_comment:
        return length + len("# ") * (text.count("\n") + 1)
    return length + (len("\n\n") if site.is_class or site.is_function else 0)


def _split_unchanged(text: str) -> Program:
    """`split_program` indents what looks like a comment at the margin, which must not happen inside a string."""
    program = split_program(text)
    if not text.endswith(program.body):
        original = dataclasses.replace(program, signature=text, docstring="", body="")
        if ast.dump(program.function()) != ast.dump(original.function()):
            raise Unsuitable("unusual_layout", "a string in its body holds the stop sequence '\\n#'")
    return program
