"""A pyproject.toml's dependencies, extras and dependency groups, with uv's sources and limits for them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker
from packaging.requirements import Requirement

from cudalock.errors import InputError
from cudalock.model.inputs.items import IndexRole, Item, Listed, LocalProject, NamedIndex
from cudalock.model.inputs.pip_files import read_requirements
from cudalock.model.requirements import project_name
from cudalock.plumbing.toml_tables import Table
from cudalock.plumbing.words import suggest


def read_pyproject(document: Table, folder: Path, selected: tuple[str, ...]) -> Iterator[Item]:
    if "project" not in document and "dependency-groups" not in document:
        hint = "list the dependencies under [project], or export them to a requirements file"
        raise InputError(f"{document.source} has no [project] or [dependency-groups] table", hint=hint)
    reader = _Reader(document, folder, selected)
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
        for text in self.uv.texts(key := "constraint-dependencies"):
            yield Listed.parse("constraints", text, self.uv.place(key))
        for text in self.uv.texts(key := "override-dependencies"):
            yield Listed.parse("overrides", text, self.uv.place(key))
        for index in self.uv.tables("index"):
            if not index.flag("explicit"):
                role: IndexRole = "default" if index.flag("default") else "extra"
                yield self._index(index, "flat" if index.text("format", "") == "flat" else role)

    def _followed(self, item: Listed, marker: Marker | None) -> Iterator[Item]:
        """A requirement on the project itself stands for its extras. Any other may have a source."""
        requirement = Requirement(item.requirement)
        if marker:
            requirement.marker = marker & requirement.marker if requirement.marker else marker
        if requirement.name == self.name:
            for extra in sorted(requirement.extras & self.extras.keys()):
                yield from self.extra(extra, requirement.marker)
            return
        item = replace(item, requirement=str(requirement))
        for source in self._sources(requirement.name):
            if "index" in source:
                named = (
                    one for one in self.uv.tables("index") if one.text("name", "") == source.text("index")
                )
                yield from (replace(self._index(one, "extra"), project=requirement.name) for one in named)
            elif "marker" in source:
                hint = "give the requirement with its URL and marker in the manifest's `wheels`"
                raise source.error("marker", "is on a source that is no index", hint)
            elif "url" in source or "git" in source:
                revision = next(
                    (source.text(key) for key in ("rev", "tag", "branch") if key in source), "HEAD"
                )
                requirement.url = source.text("url", "") or f"git+{source.text('git')}@{revision}"
                requirement.specifier = Requirement(requirement.name).specifier
                item = Listed.parse(item.key, str(requirement), source.place("url"))
            else:
                yield LocalProject(requirement.name, item.place)
                return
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
