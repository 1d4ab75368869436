"""Following a dotted name through a project's imports to the sites that define it.

`Names.resolve` wants the one statement that can be copied and run. A prompt may show any, and all that bind the name.
"""

import ast
import builtins

from codexlab.data_pipeline.factory.extract.in_file.sites import Site, globals_of
from codexlab.data_pipeline.factory.extract.in_file.uses import Path, path_of
from codexlab.data_pipeline.factory.extract.modules import Module
from codexlab.data_pipeline.factory.extract.names import Names
from codexlab.problems.candidate import Unsuitable

_MOST_HOPS = 8  # the imports that a name is followed through
_MOST_ANCESTORS = 12


class Lookups:
    """The project as one module sees it."""

    def __init__(self, names: Names, home: Module) -> None:
        self._names = names
        self._home = home
        # `Names` may parse a module again, and one prompt must not hold two copies of it.
        self._modules: dict[str, Module | None] = {home.file.module: home}
        self._sites: dict[tuple[Module, Path], list[Site]] = {}
        self._lineages: dict[Site, list[Site]] = {}

    def sites(self, module: Module, path: Path, hops: int = _MOST_HOPS) -> list[Site]:
        """Return the sites behind a dotted name, with the imports that a reader needs in order to find them."""
        if (module, path) not in self._sites:
            self._sites[module, path] = []  # which ends a circle of imports
            self._sites[module, path] = self._find_sites(module, path, hops)
        return self._sites[module, path]

    def _find_sites(self, module: Module, path: Path, hops: int) -> list[Site]:
        by_name = globals_of(module).by_name
        if path[0] not in by_name:
            return self._through_stars(module, path, hops)
        found = []
        for site in by_name[path[0]]:
            is_plain_export = site.alias and site.alias.asname in (None, site.alias.name) and module is not self._home
            if not is_plain_export:
                found.append(site)
            if site.alias and isinstance(site.statement, ast.Import | ast.ImportFrom):
                found += self.imported(module, site.statement, site.alias, path[1:], hops)
        return found

    def imported(
        self,
        module: Module,
        statement: ast.Import | ast.ImportFrom,
        alias: ast.alias,
        rest: Path,
        hops: int = _MOST_HOPS,
    ) -> list[Site]:
        """Return the sites behind a name that the module imports. `rest` are the attributes that follow the name."""
        if isinstance(statement, ast.ImportFrom):
            return self._in_module(module.absolute_source(statement), (alias.name, *rest), hops - 1)
        return self._in_module(alias.name if alias.asname else alias.name.partition(".")[0], rest, hops - 1)

    def lineage(self, owner: Site) -> list[Site]:
        """Return the class and then its ancestors in the project, each before its own bases."""
        if owner not in self._lineages:
            self._lineages[owner] = [owner]  # a class may have the name of its base
            ancestors: list[Site] = []
            for base in self._bases(owner):
                inherited = self.lineage(base)
                ancestors = [site for site in ancestors if site not in inherited] + inherited
            self._lineages[owner] = [owner, *(site for site in ancestors if site is not owner)][:_MOST_ANCESTORS]
        return self._lineages[owner]

    def _bases(self, owner: Site) -> list[Site]:
        assert isinstance(owner.statement, ast.ClassDef)
        bases = []
        for base in owner.statement.bases:
            if path := path_of(base.value if isinstance(base, ast.Subscript) else base):
                bases += [site for site in self.sites(owner.module, path) if site.is_class and site is not owner]
        return bases

    def _in_module(self, name: str, path: Path, hops: int) -> list[Site]:
        """Return the sites behind `NAME.PATH`. The path may lead through submodules."""
        if not path or hops <= 0:
            return []
        module = self._module(name)
        if module and (found := self.sites(module, path, hops)):
            return found
        return self._in_module(f"{name}.{path[0]}".lstrip("."), path[1:], hops)

    def _through_stars(self, module: Module, path: Path, hops: int) -> list[Site]:
        stars = globals_of(module).by_name.get("*", [])
        for star in reversed(stars):  # the last import wins
            assert isinstance(star.statement, ast.ImportFrom)
            source = module.absolute_source(star.statement)
            if self._names.may_export(source, path[0], hops) and (found := self._in_module(source, path, hops - 1)):
                return [star, *found] if module is self._home else found
        may_be_from_a_library = module is self._home and not hasattr(builtins, path[0])
        return stars if may_be_from_a_library else []

    def _module(self, name: str) -> Module | None:
        """Return the module if it belongs to the project, or to the same library as the function."""
        if name not in self._modules:
            try:
                module = self._names.module(name)
            except Unsuitable:
                self._modules[name] = None
                return None
            is_same_package = module.file.module.partition(".")[0] == self._home.file.module.partition(".")[0]
            is_own = module.file.in_project or is_same_package
            self._modules[name] = self._modules.setdefault(module.file.module, module) if is_own else None
        return self._modules[name]
