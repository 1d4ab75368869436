"""Which sites a function's prompt should show, in groups by how much they matter."""

import bisect
import dataclasses
from collections.abc import Iterable

from codexlab.data_pipeline.factory.extract.classes import CONSTRUCTORS
from codexlab.data_pipeline.factory.extract.in_file.excerpts import Detail, excerpt_of
from codexlab.data_pipeline.factory.extract.in_file.lookups import Lookups
from codexlab.data_pipeline.factory.extract.in_file.sites import Site, globals_of
from codexlab.data_pipeline.factory.extract.in_file.uses import Path, Uses

_MOST_SITES = 4  # of one name, which a file may fill in a hundred statements
_MOST_FIELDS = 16  # of one class, besides those that the function uses
_MOST_CLASSES_SEARCHED = 24  # for the attributes of objects whose class the function does not name
_MOST_NEIGHBOURS = 4


@dataclasses.dataclass
class Wish:
    """How to show one site.

    Attributes:
        attributes: For a method, the attributes that it should be seen to set.
        may_be_whole: Whether it is in the function's file and certainly used, so that its code may be shown.
    """

    attributes: frozenset[str] = frozenset()
    may_be_whole: bool = False


class Wishes:
    """The sites that bear on one function.

    Attributes:
        used: What the function mentions. Without these the problem is unfair.
        classes: The classes that it names, its own first.
    """

    def __init__(self, lookups: Lookups, target: Site, owner: Site | None, uses: Uses) -> None:
        self._lookups = lookups
        self._target = target
        self._owner = owner
        self._uses = uses
        self._globals = globals_of(target.module)
        self._namespace = owner.members if owner else self._globals
        self._unexplained = dict.fromkeys(uses.attributes)  # the attributes that no site accounts for yet
        self.used: dict[Site, Wish] = {}
        self.classes: list[Site] = []

        # Whatever else has the function's name, or its class's, is a twin that could give the answer away.
        self._twins = set(self._namespace.by_name[target.names[0]])
        if owner:
            namesakes = self._globals.by_name[owner.names[0]]
            self._twins.update(site for site in namesakes if site.is_class and site is not owner)
            self._use_own_class(owner)
        for path in uses.paths:
            self._use_global(path)
        for named_class in self.classes:
            self._use_members(named_class, uses.attributes)
        if owner:
            self._use_subclasses(owner)
        self._use_classes_of_values()

    def is_built(self, owner: Site) -> bool:
        """Return whether the function belongs to the class or calls it, and so needs to see all its parts."""
        return owner is self._owner or owner.names[0] in self._uses.callees

    def parts_of(self, owner: Site) -> dict[Site, Wish]:
        """Return what tells how a class's instances are made and what they hold: its fields and its constructor."""
        fields = []
        overridden: set[str] = set()
        for ancestor in self._lookups.lineage(owner):
            for field in ancestor.members.fields:
                is_public = not any(name.startswith("_") for name in field.names)
                if ancestor is self._owner or (is_public and overridden.isdisjoint(field.names)):
                    fields.append(field)
            overridden.update(ancestor.members.by_name)
        passed = [field for field in fields if field.names[0] in self._uses.keywords]
        parts = {field: Wish() for field in passed + fields[:_MOST_FIELDS]}

        for constructor in self._member_sites(owner, "__init__") or self._member_sites(owner, "__new__"):
            public = [attribute for attribute in constructor.settings if not attribute.startswith("_")]
            used = self.used.get(constructor, Wish()).attributes
            is_own = self._owner is not None and constructor.parent is self._owner
            parts[constructor] = Wish(used if is_own else used.union(public[:_MOST_FIELDS]), may_be_whole=is_own)
        return {site: wish for site, wish in parts.items() if site not in self._twins}

    def behind(self, site: Site, paths: Iterable[Path]) -> list[Site]:
        """Return the sites behind the names in a site's excerpt."""
        by_name = globals_of(site.module).by_name
        found = []
        for path in paths:
            # These names were read off the text, so most that the file does not bind are not globals at all.
            if path[0] in by_name and path[0] not in site.names:
                found += self._allowed(self._lookups.sites(site.module, path))
        return found

    def neighbours(self) -> list[Site]:
        """Return the nearest functions, or methods, that the function does not use."""
        functions = self._namespace.functions
        index = bisect.bisect_left(functions, self._target.position, key=lambda site: site.position)
        nearby = functions[max(0, index - 2 * _MOST_NEIGHBOURS) : index + 2 * _MOST_NEIGHBOURS]
        nearest_first = sorted(nearby, key=lambda site: abs(site.position[0] - self._target.position[0]))
        neighbours = []
        for site in nearest_first:
            is_first_of_its_name = site is self._namespace.by_name[site.names[0]][0]  # and so not a setter
            if is_first_of_its_name and site not in self.used and site not in self._twins:
                neighbours.append(site)
        return neighbours[:_MOST_NEIGHBOURS]

    def imports(self) -> list[Site]:
        return [site for site in self._globals.imports if site not in self._twins]

    def _use(self, site: Site, is_certain: bool) -> Wish:
        wish = self.used.setdefault(site, Wish())
        has_targets_name = site.is_function and site.names == self._target.names
        wish.may_be_whole |= is_certain and site.module is self._target.module and not has_targets_name
        return wish

    def _use_own_class(self, owner: Site) -> None:
        self._use(owner, is_certain=True)
        self.classes.append(owner)
        header_members = [name for name in self._uses.header_names if name in owner.members.by_name]
        self._use_members(owner, [*self._uses.own_attributes, *header_members], is_certain=True)

    def _use_global(self, path: Path) -> None:
        module = self._target.module
        if path[0] in self._uses.imports:
            sites = self._lookups.imported(module, *self._uses.imports[path[0]], path[1:])
        else:
            sites = self._lookups.sites(module, path)
        for site in self._allowed(sites):
            self._use(site, is_certain=True)
            if site.is_class:
                self._use_members(site, path[-1:] if len(path) > 1 else (), is_certain=True)
                if site not in self.classes:
                    self.classes.append(site)

    def _use_members(self, owner: Site, attributes: Iterable[str], is_certain: bool = False) -> None:
        """Use what the class has of these attributes, be it a member or something that a method sets."""
        for attribute in attributes:
            members = self._member_sites(owner, attribute)
            for member in members:
                self._use(member, is_certain)
                if member.is_class and member not in self.classes:
                    self.classes.append(member)
            setter = None if any(member.is_function for member in members) else self._setter(owner, attribute)
            if setter and (not members or setter.names[0] in CONSTRUCTORS):
                self._use(setter, is_certain=False).attributes |= {attribute}
            if members or setter:
                self._unexplained.pop(attribute, None)

    def _use_subclasses(self, owner: Site) -> None:
        """A mixin or an abstract class may use attributes that only the classes which inherit from it have."""
        for subclass in self._globals.subclasses.get(owner.names[0], [])[:_MOST_CLASSES_SEARCHED]:
            if subclass not in self._twins:
                self._use_members(subclass, [name for name in self._uses.own_attributes if name in self._unexplained])

    def _use_classes_of_values(self) -> None:
        """Explain `self.client.fetch()` by the class that the field, the constructor or a return type names."""
        searched = set(self.classes)
        pending = list(self.used)
        for site in pending:  # the list grows as more is used
            if not self._unexplained or len(searched) > _MOST_CLASSES_SEARCHED:
                return
            if site.alias:
                continue
            for named in self.behind(site, excerpt_of(site, Detail.OUTLINE, self.used[site].attributes).paths):
                if named.is_class and named not in searched:
                    searched.add(named)
                    known = len(self.used)
                    self._use_members(named, list(self._unexplained))
                    pending += list(self.used)[known:]

    def _member_sites(self, owner: Site, name: str) -> list[Site]:
        """Return the definition of a member in the first class of the lineage that has one."""
        for ancestor in self._lookups.lineage(owner):
            if sites := self._allowed(ancestor.members.by_name.get(name, [])):
                return sites[:1] if sites[0].is_function else sites  # the others are a property's setter and the like
        return []

    def _setter(self, owner: Site, attribute: str) -> Site | None:
        """Return the method that sets the attribute: a constructor, if any does."""
        setters = []
        for ancestor in self._lookups.lineage(owner):
            setters += self._allowed(ancestor.members.setters.get(attribute, []))
        return min(setters, key=lambda site: site.names[0] not in CONSTRUCTORS, default=None)

    def _allowed(self, sites: list[Site]) -> list[Site]:
        """Leave out the function's twins, and the later statements of a name that has many."""
        allowed = [site for site in sites if site not in self._twins]
        definitions = [site for site in allowed if not site.alias]
        return [site for site in allowed if site.alias] + definitions[:_MOST_SITES]
