"""PEP 508 requirements, and pip's files of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cudalock.errors import InputError
from cudalock.plumbing.files import read_text, shown
from cudalock.plumbing.urls import file_name, is_url, problem_with

MAX_NESTING = 32

_PLAIN = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*(==\d+(\.\d+)*)?")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_INCLUDES = {"-r": False, "--requirement": False, "-c": True, "--constraint": True}
_HARMLESS = ("--only-binary", "--prefer-binary", "--require-hashes", "--trusted-host")
INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url")


def project_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def project_of(requirement: str) -> str:
    """The project that a normalised requirement names."""
    return re.split(r"[^a-z0-9-]", requirement, maxsplit=1)[0]


def normal_requirement(text: str) -> str:
    """One spelling for each meaning. Raises ValueError."""
    if _PLAIN.fullmatch(text):  # spares the quick commands an import
        return text
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"{text!r}: {str(error).splitlines()[0]}") from None
    if requirement.url:
        if not file_name(requirement.url.partition("#")[0]).endswith(".whl"):
            raise ValueError(f"the URL of {requirement.name} is not a wheel's, and cudalock builds nothing")
        if problem := problem_with(requirement.url):
            raise ValueError(f"the URL of {requirement.name} {problem}")
    requirement.name = project_name(requirement.name)
    requirement.extras = {project_name(extra) for extra in requirement.extras}
    return str(requirement)


@dataclass(frozen=True, slots=True)
class OptionLine:
    place: str
    option: str
    value: str


@dataclass(slots=True)
class RequirementsFile:
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[OptionLine] = field(default_factory=list)  # those that would change what pip picks


def read_requirements(path: Path) -> RequirementsFile:
    """Read a requirements file, following `-r` and `-c`."""
    found = RequirementsFile()
    _read(path, found, as_constraints=False, depth=0, seen=set())
    return found


def _read(
    path: Path, found: RequirementsFile, *, as_constraints: bool, depth: int, seen: set[tuple[Path, bool]]
) -> None:
    if (path.resolve(), as_constraints) in seen:
        return
    seen.add((path.resolve(), as_constraints))
    if depth > MAX_NESTING:
        raise InputError(f"{shown(path)} is included more than {MAX_NESTING} files deep", code="too-large")
    for number, line in logical_lines(read_text(path)):
        place = f"{shown(path)}:{number}"
        option = _OPTION.fullmatch(line)
        if not option:
            (found.constraints if as_constraints else found.requirements).append(_requirement(line, place))
        elif option[1] in _INCLUDES:
            name = option[2].strip("\"'")
            if is_url(name) or not (path.parent / name).is_file():
                raise InputError(f"{place}: {name} is not a local file", hint="paths start from that file")
            _read(path.parent / name, found, as_constraints=_INCLUDES[option[1]], depth=depth + 1, seen=seen)
        elif option[1] not in _HARMLESS:
            found.options.append(OptionLine(place, option[1], option[2].strip("\"'")))


def _requirement(line: str, place: str) -> str:
    try:
        return normal_requirement(re.sub(r"\s+--hash[=\s]\S+", "", line))
    except ValueError as error:
        raise InputError(f"{place}: {error}", hint="write a requirement such as torch==2.14.0") from None


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    start, pending = 0, ""
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).rstrip()
        start = start or number
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        if joined := (pending + line).strip():
            yield start, joined
        start, pending = 0, ""
