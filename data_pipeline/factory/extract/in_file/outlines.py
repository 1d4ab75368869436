"""Writing the chosen excerpts as a program: the other files as comments, then the function's own file."""

import ast
import itertools
import re

from codexlab.data_pipeline.factory.extract.in_file.sites import Site
from codexlab.data_pipeline.factory.extract.in_file.source import INDENT, block_indent, dedented, end_of, start_of
from codexlab.data_pipeline.factory.extract.modules import Module

_WIDEST_IMPORT = 120
_CODING_LINE = re.compile(r"\A(.*\n)??(?=.*coding[:=])")


class Outline:
    """Texts of sites, each written inside the classes and branches in which it stands, in the order of its file.

    `target` and `top`, which is the target or its class, are taken out of that order and come last.
    """

    def __init__(self, texts: dict[Site, str], target: Site, top: Site) -> None:
        self._texts = texts
        self._target = target
        self._top = top
        self._children: dict[Site | Module, list[Site]] = {}
        placed = {target, top}
        for chosen in texts:
            site: Site | None = chosen
            while site and site not in placed:
                placed.add(site)
                self._children.setdefault(site.parent or site.module, []).append(site)
                site = site.parent

    def other_modules(self) -> list[Module]:
        modules = [key for key in self._children if isinstance(key, Module) and key is not self._top.module]
        return sorted(modules, key=path_of_file)

    def program(self, module_docstring: str) -> str:
        parts = [self._as_comment(module) for module in self.other_modules()]
        parts += [module_docstring, self._block(self._children.get(self._top.module, []))]
        above = "\n\n".join(filter(None, parts))
        # A parameter such as `encoding: str` in a comment on the first two lines would declare the file's encoding.
        if above.startswith("#"):
            above = _CODING_LINE.sub(lambda match: match[0] + "#\n" * (2 - match[0].count("\n")), above)

        last = self._top.indent + self._texts[self._top]
        if self._top is not self._target:
            members = self._block(self._children.get(self._top, []))
            if members:
                last += self._gap_after_head(self._top) + members
            last += "\n\n" if members else self._gap_after_head(self._top)
            last += self._target.indent + self._texts[self._target]
        last = dedented(last + "\n", self._top.indent)
        return f"{above}\n\n\n{last}" if above else last

    def _as_comment(self, module: Module) -> str:
        text = f"{path_of_file(module)}\n{self._block(self._children[module])}"
        text = re.sub(r'(?m)(?<=""")\n\s*\.\.\.$', "", text)  # a docstring is body enough
        return "\n".join(f"# {line}" for line in text.splitlines() if line.strip())

    def _block(self, sites: list[Site]) -> str:
        text = ""
        previous = None
        in_order = sorted(sites, key=lambda site: site.position)
        for _, group in itertools.groupby(in_order, key=lambda site: site.statement):
            site, *other_aliases = group
            if previous:
                text += "\n" * (1 + _blank_lines_between(previous, site))
            text += site.indent + (self._import([site, *other_aliases]) if site.alias else self._statement(site))
            previous = site
        return text

    def _import(self, aliases: list[Site]) -> str:
        statement = aliases[0].statement
        indent = aliases[0].indent
        names = [self._texts[site] for site in aliases]
        if not isinstance(statement, ast.ImportFrom):
            return f"import {', '.join(names)}"
        start = f"from {'.' * statement.level}{statement.module or ''} import "
        one_line = start + ", ".join(names)
        if len(indent + one_line) <= _WIDEST_IMPORT or len(names) == 1:
            return one_line
        return start + "(" + "".join(f"\n{indent}{INDENT}{name}," for name in names) + f"\n{indent})"

    def _statement(self, site: Site) -> str:
        if site.clauses:
            return self._branches(site)
        text = self._texts[site]
        if site.is_function and site.module is self._top.module and text.endswith(f"\n{site.inner_indent}..."):
            return _signature_as_comment(text, site.indent)
        if not site.is_class:
            return text
        members = self._block(self._children.get(site, []))
        has_body = self._has_docstring(site) or _has_code(members)
        if members:
            text += self._gap_after_head(site) + members
        return text if has_body else f"{text}\n{site.inner_indent}..."

    def _branches(self, site: Site) -> str:
        """Write an `if` or a `try` as far as its last branch that shows anything."""
        children = self._children[site]
        last = max(child.clause for child in children)
        if not isinstance(site.statement, ast.If):
            last = max(last, 1)  # a `try` cannot stand alone
        branches = []
        for number, (header, body) in enumerate(site.clauses[: last + 1]):
            block = self._block([child for child in children if child.clause == number])
            filler = "" if _has_code(block) else block_indent(site.module.lines, body, site.indent) + "..."
            branches.append("\n".join(filter(None, [header, block, filler])))
        return f"\n{site.indent}".join(branches)

    def _has_docstring(self, owner: Site) -> bool:
        return self._texts[owner].endswith('"""') and f'\n{owner.inner_indent}"""' in self._texts[owner]

    def _gap_after_head(self, owner: Site) -> str:
        return "\n\n" if self._has_docstring(owner) else "\n"


def _signature_as_comment(stub: str, indent: str) -> str:
    """A base model that has just read functions whose bodies are `...` writes one more of them."""
    lines = [line.removeprefix(indent) for line in stub.split("\n")[:-1]]
    return f"\n{indent}".join(f"# {line}" for line in lines if line.strip())


def _has_code(block: str) -> bool:
    return bool(re.search(r"(?m)^\s*[^\s#]", block))


def path_of_file(module: Module) -> str:
    file = module.file
    # A library's file has no path in the project.
    return file.path or file.module.replace(".", "/") + ("/__init__.py" if file.module == file.package else ".py")


def _blank_lines_between(first: Site, second: Site) -> int:
    if first.is_class or first.is_function or second.is_class or second.is_function:
        return 1 if first.indent else 2
    rows = range(end_of(first.statement)[0], start_of(second.statement)[0] - 1)
    return int(any(not first.module.lines[row].strip() for row in rows))
