"""A Dockerfile's parts, which are the manifest's stages, and the commands that go."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cudalock.adopt import roles
from cudalock.adopt.archived_wheels import ArchivedWheels
from cudalock.adopt.roles import Kind
from cudalock.adopt.run_text import NOTHING, RunText
from cudalock.adopt.source import Source
from cudalock.dockerfile.actions import Actions, WheelRequest
from cudalock.dockerfile.fetch import Fetch
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.words import Word
from cudalock.findings import Finding

Spot = tuple[int, int]  # an instruction's first line, and the number of a statement in it
LineKey = tuple[str, str, int, tuple[str, ...]]  # a command's architecture, place, offset and words


@dataclass(frozen=True, slots=True)
class Amendment:
    """A change to what the manifest takes from a line, so that a stage ends as its lines do one by one."""

    line: LineKey
    adds: tuple[str, ...] = ()  # requirements or specs
    drops: str = ""  # a constraint or a spec
    starts_part: bool = False  # it replaces what earlier lines ask for, which only a child stage can


@dataclass(frozen=True, slots=True)
class Reading:
    """A step in one architecture's build."""

    arch: str
    step: Step
    actions: Actions
    fetch: Fetch | None  # the download or clone that it belongs to
    script: str  # its RUN's, up to its own end
    unread: Kind | None  # what it installs, if a built image is to tell the packages
    unamended: Actions | None = None
    starts_part: bool = False

    @property
    def as_written(self) -> Actions:
        return self.unamended or self.actions

    @property
    def place(self) -> str:
        return self.step.command.words[0].place

    @property
    def key(self) -> LineKey:
        command = self.step.command
        return self.arch, self.place, command.span.start, tuple(word.text for word in command.words)

    def amended(self, amendments: Sequence[Amendment]) -> "Reading":
        own = [one for one in amendments if one.line == self.key]
        if not own:
            return self
        actions = self.actions
        adds, drops = [text for one in own for text in one.adds], {one.drops for one in own}
        if actions.tool in ("pip", "uv"):
            wheels = [*actions.wheels, *(WheelRequest(text, self.place) for text in adds)]
            constraints = [one for one in actions.constraints if one.requirement not in drops]
            actions = replace(actions, wheels=wheels, constraints=constraints)
        else:
            left = [word for word in actions.packages if word.text not in drops]
            actions = replace(actions, packages=[*left, *(Word(text, self.place) for text in adds)])
        starts_part = any(one.starts_part for one in own)
        return replace(self, actions=actions, unamended=self.actions, starts_part=starts_part)

    @property
    def own_variables(self) -> dict[str, str]:
        """What its RUN has put in its environment, other than pip's own settings."""
        command = self.step.command
        exported = " ".join(re.findall(r"\bexport ([^;&\n]*)", self.script))
        before = re.split(r"\b(?:pip[\d.]*|uv|python[\d.]*) ", self.script[-len(command.span) :])[0]
        names = re.findall(
            r"(?<!\S)(?!PIP_|UV_|PATH=|VIRTUAL_ENV=)([A-Z_][A-Z0-9_]*)=", f"{exported} {before}"
        )
        return {name: value for name in names if (value := command.variables.get(name))}

    @property
    def kind(self) -> Kind | None:
        return roles.kind_of(self.step, self.actions)


@dataclass(slots=True)
class Download:
    """One entry of [files]."""

    spot: Spot
    fetches: dict[str, Fetch]  # by architecture
    name: str


@dataclass(slots=True)
class Part:
    """A stage of the manifest: a Dockerfile's stage, or a stretch of one."""

    number: int  # of the Dockerfile's stage
    parent: "Part | None"
    spots: dict[Kind, Spot] = field(default_factory=dict)  # of its system packages and its wheels
    downloads: list[Download] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)  # what `init` is to take
    interpreter: str = ""
    hold: bool = False  # it locks an install that stays
    name: str = ""

    @property
    def lineage(self) -> list["Part"]:
        return [*(self.parent.lineage if self.parent else ()), self]

    @property
    def all_spots(self) -> list[Spot]:
        return sorted({*self.spots.values(), *(one.spot for one in self.downloads)})


@dataclass(slots=True)
class Layout:
    source: Source
    file_names: set[str]
    takes_wheels: bool
    archived: ArchivedWheels
    amendments: Sequence[Amendment]
    findings: list[Finding] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    runs: dict[int, RunText] = field(default_factory=dict)  # by their first line
    replaced: dict[int, dict[range, str]] = field(default_factory=dict)  # by line, and by a command's span
    staying: list[tuple[int, Reading]] = field(default_factory=list)  # each with the number of its stage

    def last_part(self, number: int | None) -> Part | None:
        return next((part for part in reversed(self.parts) if part.number == number), None)

    def replace(self, step: Step, text: str = NOTHING) -> None:
        self.replaced.setdefault(step.line, {})[step.command.span] = text
