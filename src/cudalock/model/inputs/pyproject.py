"""A pyproject.toml's dependencies, extras and dependency groups, with uv's sources and limits for them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import Requirement

from cudalock.errors import InputError
from cudalock.model.inputs.items import (
    NEVER,
    IndexRole,
    Item,
    Listed,
    LocalProject,
    NamedIndex,
    PythonBound,
    StageKey,
)
from cudalock.model.inputs.pip_files import read_requirements
from cudalock.model.requirements import project_name, project_of
from cudalock.plumbing.toml_tables import Table
from cudalock.plumbing.words import suggest


def read_pyproject(document: Table, folder: Path, selected: tuple[str, ...]) -> Iterator[Item]:
    if "project" not in document and "dependency-groups" not in document:
        hint = "list the dependencies under [project], or export them to a requirements file"
        raise InputError(f"{document.source} has no [project] or [dependency-groups] table", hint=hint)
    reader = _Reader(document, folder, selected)
    if bound := reader.project.text("requires-python", ""):
        yield PythonBound(bound, reader.project.place("requires-python"))
    yield from reader.extra("", None)
    for name in selected:
        if name not in (*reader.extras, *reader.groups):
            known = (*reader.extras, *reader.groups)
            hint = suggest(name, known) if known else "remove the brackets"
            raise InputError(f"{document.source} has no extra or dependency group `{name}`", hint=hint)
        yield from reader.extra(name, None) if name in reader.extras else ()
        yield from reader.group(name) if name in reader.groups else ()
    yield from reader.uv_settings()


class _Reader:
    def __init__(self, document: Table, folder: Path, selected: tuple[str, ...]) -> None:
        self.document, self.folder, self.selected = document, folder, selected
        self.project, self.uv = document.table("project"), document.table("tool").table("uv")
        self.name = project_name(self.project.text("name", ""))
        self.dynamic = document.table("tool").table("setuptools").table("dynamic")
        extras = (
            *self.project.table("optional-dependencies").data,
            *self.dynamic.table("optional-dependencies").data,
        )
        self.extras = {project_name(name): name for name in extras}
        self.groups = tuple(map(project_name, document.table("dependency-groups").data))
        self.seen: set[tuple[str, str]] = set()
        self.overrides = [
            *self._uv_list("overrides", "override-dependencies"),
            *self._uv_list("overrides", "exclude-dependencies", f" ; {NEVER}"),
        ]

    def extra(self, name: str, marker: Marker | None) -> Iterator[Item]:
        """The requirements of one extra, or with no name the project's own. `marker` limits them all."""
        if (name, str(marker)) in self.seen or len(self.seen) > 1000:
            return
        self.seen.add((name, str(marker)))
        field = "optional-dependencies" if name else "dependencies"
        is_dynamic = field in self.project.texts("dynamic")
        table = self.dynamic if is_dynamic else self.project
        table, key = (table.table(field), self.extras[name]) if name else (table, field)
        if not is_dynamic:
            items: list[Item] = [Listed.parse("wheels", text, table.place(key)) for text in table.texts(key)]
        elif files := table.table(key).texts("file"):
            items = [item for file in files for item in read_requirements(self.folder / file)]
        else:
            hint = "only its build can tell them; name the requirements file that they come from"
            raise InputError(f"{self.document.source} has dynamic {field}", hint=hint)
        for item in items:
            yield from self._followed(item, marker) if isinstance(item, Listed) else [item]

    def group(self, name: str) -> Iterator[Item]:
        table = self.document.table("dependency-groups")
        try:
            texts = resolve_dependency_groups(table.data, name)
        except (ExceptionGroup, ValueError, TypeError, LookupError, RecursionError) as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            raise table.error(name, f"is not valid: {cause}") from None
        for text in texts:
            yield from self._followed(Listed.parse("wheels", text, table.place(name)), None)

    def uv_settings(self) -> Iterator[Item]:
        yield from self._uv_list("constraints", "constraint-dependencies")
        yield from self.overrides
        for index in self.uv.tables("index"):
            if not index.flag("explicit"):
                role: IndexRole = "default" if index.flag("default") else "extra"
                yield self._index(index, "flat" if index.text("format", "") == "flat" else role)

    def _uv_list(self, key: StageKey, name: str, ending: str = "") -> list[Listed]:
        return [Listed.parse(key, text + ending, self.uv.place(name)) for text in self.uv.texts(name)]

    def _followed(self, item: Listed, marker: Marker | None) -> Iterator[Item]:
        """A requirement on the project itself stands for its extras. Any other may have a source."""
        requirement = Requirement(item.requirement)
        requirement.marker = _both(marker, requirement.marker)
        if requirement.name == self.name:
            for extra in sorted(requirement.extras & self.extras.keys()):
                yield from self.extra(extra, requirement.marker)
            return
        # uv's overrides replace the project's own requirements too, and a stage's `overrides` don't.
        own = [one.requirement for one in self.overrides if project_of(one.requirement) == requirement.name]
        for wanted in [*map(Requirement, own)] or [requirement]:
            if own:
                wanted.marker = _both(requirement.marker, wanted.marker)
            yield from self._from_sources(replace(item, requirement=str(wanted)))

    def _from_sources(self, item: Listed) -> Iterator[Item]:
        name, is_replaced = project_of(item.requirement), False
        for source in self._sources(name):
            try:
                marker = Marker(source.text("marker")) if "marker" in source else None
            except InvalidMarker:
                raise source.error("marker", "is not a valid marker") from None
            if "index" in source:
                for index in self.uv.tables("index"):
                    if index.text("name", "") == source.text("index"):
                        yield replace(self._index(index, "extra"), project=name, marker=str(marker or ""))
                continue
            if "url" in source or "git" in source:
                requirement = Requirement(item.requirement)
                requirement.url, requirement.specifier = _url_of(source), Requirement(name).specifier
                requirement.marker = _both(requirement.marker, marker)
                yield Listed.parse(
                    item.key, str(requirement), source.place("url" if "url" in source else "git")
                )
            elif marker:
                hint = "give the requirement with its marker in the manifest's `wheels`"
                raise source.error("marker", "is on a local source", hint)
            else:
                yield LocalProject(name, item.place)
            is_replaced |= marker is None
        if not is_replaced:  # where no source's marker holds, it comes from an index
            yield item

    def _sources(self, project: str) -> list[Table]:
        """uv's sources for a project, less those of an extra or group that is not selected."""
        table = self.uv.table("sources")
        key = next((key for key in table.data if project_name(key) == project), None)
        if key is None:
            return []
        sources = list(table.tables(key)) if isinstance(table.data[key], list) else [table.table(key)]
        wanted = ("", *self.selected, *(name for name, _ in self.seen))
        return [
            one for one in sources if project_name(one.text("extra", "") or one.text("group", "")) in wanted
        ]

    def _index(self, table: Table, role: IndexRole) -> NamedIndex:
        return NamedIndex.at(table.text("url"), self.folder, table.place("url"), role)


def _both(first: Marker | None, second: Marker | None) -> Marker | None:
    return first & second if first and second else first or second


def _url_of(source: Table) -> str:
    revision = next((source.text(key) for key in ("rev", "tag", "branch") if key in source), "HEAD")
    url = source.text("url", "") or f"git+{source.text('git')}@{revision}"
    return f"{url}#subdirectory={source.text('subdirectory')}" if "subdirectory" in source else url
