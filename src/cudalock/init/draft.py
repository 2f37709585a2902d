"""The draft: what `init` has learned from the imported files so far."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from cudalock.dockerfile.actions import Actions, Gap, WheelRequest
from cudalock.dockerfile.stages import Dockerfile
from cudalock.dockerfile.words import Word
from cudalock.findings import Finding
from cudalock.model.inputs.items import NamedIndex
from cudalock.plumbing.tokens import lacks_token, pair_for
from cudalock.plumbing.urls import problem_with, relative, without_secrets

FIRST_STAGE = "base"
LOGIN_HINT = "put it in ~/.netrc or CUDALOCK_CREDENTIALS"

_GAP_CODES = {"unknown": "import-unknown", "mistyped": "import-unknown", "missing": "import-missing-file"}


@dataclass(frozen=True, slots=True)
class ImportOptions:
    target: Mapping[str, str] = field(default_factory=dict)  # the keys of [target] that options set
    arches: tuple[str, ...] = ()
    build_args: Mapping[str, str] = field(default_factory=dict)
    parents: Mapping[str, str] = field(default_factory=dict)  # a local image, and the stage it is built from
    base: str = ""  # the image that an imported image, or list of RPMs, was built on
    read: Callable[[Path, str], Dockerfile] | None = None  # gives a file's stages, as `adopt` has cut them
    amended: Mapping[int, Actions] = field(default_factory=dict)  # what `adopt` takes from a step, by its id


class Weight(IntEnum):
    """How directly a clue states a target's setting."""

    INDIRECT = 1
    IMAGE = 2
    STATED = 3


@dataclass(frozen=True, slots=True)
class Clue:
    """A value for a key of [target] that a line of an imported file suggests."""

    key: str
    value: str
    weight: Weight
    place: str


@dataclass(slots=True)
class DraftStage:
    origin: str
    tables: dict[str, dict[str, Any]]  # the manifest's keys, for each architecture
    # By architecture, interpreter and project.
    wheels: dict[tuple[str, str, str], list[WheelRequest]] = field(default_factory=dict)

    def add(self, arch: str, key: str, value: str) -> None:
        self.tables[arch].setdefault(key, []).append(value)


@dataclass(frozen=True, slots=True)
class DraftRepo:
    id: str
    place: str
    table: dict[str, Any]  # the manifest's keys


@dataclass(slots=True)
class Draft:
    folder: Path  # the new manifest's folder
    options: ImportOptions
    arches: tuple[str, ...]
    stages: dict[str, DraftStage] = field(default_factory=dict)
    repos: list[DraftRepo] = field(default_factory=list)
    enabled_repos: list[Word] = field(default_factory=list)  # the ids that dnf is told to switch on
    has_every_repo: bool = False  # a file gave the whole list, so no distribution need be assumed
    index_of: dict[str, Word] = field(default_factory=dict)  # the index URL of each bound project
    # For each pip install: its --index-url, if it has one, and the projects that it asks for.
    main_indexes: list[tuple[Word | None, tuple[str, ...]]] = field(default_factory=list)
    unbound_indexes: list[NamedIndex] = field(default_factory=list)  # only they can tell what they serve
    clues: list[Clue] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def new_stage(self, name: str, origin: str) -> DraftStage:
        return self.stages.setdefault(name, DraftStage(origin, {arch: {} for arch in self.arches}))

    def last_stage(self, origin: str) -> DraftStage:
        """The stage that gets the packages of a file with no stages, such as a requirements file."""
        return self.new_stage(next(reversed(self.stages), FIRST_STAGE), origin)

    def location(self, path: Path) -> str:
        return relative(path.resolve().as_uri(), self.folder.resolve())

    def clue(self, key: str, value: str, weight: Weight, place: str) -> None:
        if value:
            self.clues.append(Clue(key, value, weight, place))

    def usable_url(self, url: Word) -> str:
        """The URL without its credentials, or an empty string if a manifest can't hold the URL."""
        text = without_secrets(url.text)
        if text != url.text:
            hint = f"set {pair_for(text)}" if lacks_token(text) else LOGIN_HINT
            self.warn("import-credentials", f"{url.place}: the login in {text} was left out", hint)
        if problem := problem_with(text):
            self.gap(Gap("unknown", url.place, f"a URL {problem}"))
        return "" if problem else text

    def warn(self, code: str, message: str, hint: str, details: tuple[str, ...] = ()) -> None:
        self.findings.append(Finding(code, "warning", message, hint, details))

    def note(self, code: str, message: str) -> None:
        self.findings.append(Finding(code, "note", message))

    def gap(self, *gaps: Gap, details: tuple[str, ...] = ()) -> None:
        for gap in gaps:
            message = f"{gap.place}: {gap.message}"
            if gap.kind == "download":
                self.note("unlocked-download", message)
            else:
                self.warn(_GAP_CODES.get(gap.kind, "import-left-out"), message, gap.hint, details)
