"""The manifest's keys for sdists: a stage's `sdists`, and the `[builds.PROJECT]` tables."""

import re

from cudalock.model.requirements import REQUIREMENT_HINT, normal_requirement, project_name
from cudalock.model.sdists import Build
from cudalock.plumbing.records import keys_of
from cudalock.plumbing.toml_tables import Table


def sdist_pattern(text: str) -> str:
    if not re.fullmatch(r"[\w.*?-]+", text, re.ASCII):
        raise ValueError(f"{text!r} is not a project's name or a glob; versions and URLs go in `wheels`")
    return project_name(text)


def read_builds(document: Table) -> dict[str, Build]:
    builds: dict[str, Build] = {}
    for key, table in document.named_tables("builds"):
        table.allow_only(keys_of(Build).keys() - {"name"})
        if (name := project_name(key)) in builds:
            raise document.error(f"builds.{key}", f"is a second table for {name}", "keep one")
        try:
            version = table.version("version", r"\S+", "1.0") and _normal_version(table.text("version"))
        except ValueError:
            raise table.error("version", "is not a version", 'write it like version = "1.0"') from None
        builds[name] = Build(
            name,
            version,
            dependencies=_requirements(table, "dependencies") if "dependencies" in table else None,
            build_requires=_requirements(table, "build-requires"),
            against=tuple(sorted({*table.each("against", lambda n: project_name(n, validate=True))})),
            environment=_environment(table),
        )
    return dict(sorted(builds.items()))


def _requirements(table: Table, key: str) -> tuple[str, ...]:
    from packaging.requirements import Requirement

    def parse(text: str) -> str:
        if Requirement(normal := normal_requirement(text)).url:
            raise ValueError("it has a URL; name the project here, and put the URL in a stage's `wheels`")
        return normal

    return tuple(sorted({*table.each(key, parse, REQUIREMENT_HINT)}))


def _environment(table: Table) -> tuple[str, ...]:
    def parse(text: str) -> tuple[str, str]:
        if not (match := re.fullmatch(r"([A-Za-z_]\w*)=.*", text, re.ASCII)):
            raise ValueError("it is not NAME=value")
        return match[1], text

    settings = table.each("environment", parse, 'write it like environment = ["MAX_JOBS=4"]')
    if len(dict(settings)) < len({*settings}):
        raise table.error("environment", "gives one variable two values", "keep one")
    return tuple(sorted(dict(settings).values()))


def _normal_version(text: str) -> str:
    from packaging.version import Version

    return str(Version(text))
