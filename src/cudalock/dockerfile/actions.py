"""What a command does that matters to a lock."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cudalock.dockerfile.words import Word
from cudalock.findings import redact
from cudalock.model.inputs.items import LastDay, NamedIndex, PythonBound

MAX_QUOTED_LENGTH = 80

_COMMAND_WITH_VALUES = re.compile(r"((?:[$<]\(|`) ?[^\s=)`]+(?: -\w(?=[ )`]))*+)[ =].*")


@dataclass(frozen=True, slots=True)
class Gap:
    """A part of a command that can't be turned into a manifest's keys, and why."""

    kind: Literal[
        "unknown",  # only a build can tell what it is
        "missing",  # a file that is not there
        "foreign",  # an install that no lock can hold
        "upgrade",  # it moves whatever is installed, as `upgrade-base` does
        "other-upgrade",  # the same, but by other rules
        "script",  # another file runs, and may install anything
        "installer",  # the same, and the file looks like an installer
        "download",  # it fetches something that is not a package to install
        "mistyped",  # it was read, but doesn't do what it seems to
        "unread",  # a choice that a manifest has no key for
    ]
    place: str
    message: str
    hint: str = ""
    name: str = ""  # the file or script that it is about, if it is not about the command's program


@dataclass(frozen=True, slots=True)
class WheelRequest:
    requirement: str  # normalised
    place: str
    hashes: tuple[str, ...] = ()
    file: Path | None = None  # the requirements file that the command names, if a manifest can name it too
    certain: bool = True  # as a word's


@dataclass(slots=True)
class Actions:
    tool: str = ""
    packages: list[Word] = field(default_factory=list)  # RPMs or debs
    modules: list[Word] = field(default_factory=list)
    weak_deps: bool = False
    docs: bool | None = None  # whether RPMs bring their documentation, if the command says
    allow_erasing: bool = False
    hold: bool = False
    lifts_hold: bool = False
    ignores_hold: bool = False  # it doesn't read dnf's versionlock list, or overrides apt's holds
    has_debs: bool = False  # the tool is apt or dpkg
    prepares: bool = False  # it only gives apt indexes, a source or a key, for the installs that follow
    removed: list[Word] = field(default_factory=list)  # packages, or wheels if the tool is pip or uv
    repos: list[tuple[str, Word]] = field(default_factory=list)  # an id, if one is given, and a URL
    enabled_repos: list[Word] = field(default_factory=list)  # by id
    keys: list[Word] = field(default_factory=list)
    wheels: list[WheelRequest] = field(default_factory=list)
    projects: list[Word] = field(default_factory=list)  # folders that it builds; `wheels` has what they need
    constraints: list[WheelRequest] = field(default_factory=list)
    index: Word | None = None
    extra_indexes: list[Word] = field(default_factory=list)
    bound: list[NamedIndex] = field(default_factory=list)  # for one project, flat, or with no known URL
    python_bounds: list[PythonBound] = field(default_factory=list)
    last_days: list[LastDay] = field(default_factory=list)
    interpreter: str = ""
    python: str = ""  # a version
    gaps: list[Gap] = field(default_factory=list)

    @property
    def key(self) -> str:
        """A stage's key for the system packages that it names."""
        return "debs" if self.has_debs else "rpms"

    @property
    def installs_packages(self) -> bool:
        return bool(self.packages) or any(gap.kind == "upgrade" for gap in self.gaps)

    def known(self, words: list[Word]) -> list[Word]:
        """The words that have a value. The others are noted as gaps."""
        self.gaps += (unknown(word) for word in words if not word.known)
        return [word for word in words if word.known]


def quoted(text: str) -> str:
    """`text` in backticks, shortened. A `$(command)` loses its arguments, which may hold a password."""
    line = " ".join(redact(text).split())
    line = _COMMAND_WITH_VALUES.sub(lambda match: f"{match[1]} ...{'`' if match[1][0] == '`' else ')'}", line)
    return f"`{line if len(line) <= MAX_QUOTED_LENGTH else line[: MAX_QUOTED_LENGTH - 3] + '...'}`"


def unknown(word: Word) -> Gap:
    hint = "write the value out, or make it an ARG and give --build-arg"
    return Gap("unknown", word.place, f"only a build can tell what {quoted(word.text)} is", hint)


def installs_elsewhere(folder: Word) -> Gap:
    message = f"this installs under {quoted(folder.text)}, but a manifest's packages go into the image itself"
    return Gap("unread", folder.place, message, "check that the stage should have them")


def removal(place: str) -> Gap:
    hint = "keep the line; if it makes room for another package, set allow-erasing"
    return Gap("unread", place, "a manifest can't remove packages", hint)


def download(place: str, program: str, what: str) -> Gap:
    return Gap("download", place, f"{program} downloads {what} outside the lock")
