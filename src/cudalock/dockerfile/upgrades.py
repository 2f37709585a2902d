"""What a command moves although the installed version would do."""

import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from cudalock.dockerfile.actions import Actions
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.words import Word
from cudalock.model.requirements import imported_requirement, project_of

_UPGRADES = re.compile(r" (--upgrade|-[qvI]*U[qvI]*[rce]?) ")
_REINSTALLS = re.compile(r" (--ignore-installed|--force|--(force-)?reinstall|-[qvU]*I[qvU]*[rce]?) ")
_IS_EAGER = re.compile(r" --upgrade-strategy[= ]eager ")
_UV_UPGRADES = re.compile(r" (?:--upgrade-package[= ]|-P ?)(\S+)")
_UV_REINSTALLS = re.compile(r" --reinstall-package[= ](\S+)")
_PIP_SWITCHES = ("upgrade", "force-reinstall", "ignore-installed")


@dataclass(frozen=True, slots=True)
class Upgrades:
    """Of pip or uv. `named` are the projects that the command names, and `needed` adds what they need."""

    upgrades_named: bool
    upgrades_needed: bool
    reinstalls_needed: bool
    to_upgrade: tuple[str, ...]  # the requirements after uv's --upgrade-package
    to_reinstall: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.upgrades_named or self.reinstalls_needed or bool(self.to_upgrade or self.to_reinstall)

    def upgraded(self, named: Set[str], needed: Set[str]) -> set[str]:
        asked = needed if self.upgrades_needed else named if self.upgrades_named else set()
        return {*asked, *map(project_of, self.to_upgrade)}

    def reinstalled(self, needed: Set[str]) -> set[str]:
        return {*(needed if self.reinstalls_needed else ()), *map(project_of, self.to_reinstall)}

    def freed(self, named: Set[str], needed: Set[str]) -> set[str]:
        return self.upgraded(named, needed) | self.reinstalled(needed)


def upgraded_by(step: Step, actions: Actions) -> list[str]:
    """The system packages that the step moves by name, where an install would keep the base image's."""
    upgrades = any(word.text in ("update", "upgrade", "--only-upgrade") for word in step.command.words)
    return [word.text for word in actions.packages] if upgrades else []


def versions_passed(step: Step, actions: Actions, earlier: Iterable[Actions]) -> Iterator[tuple[str, Word]]:
    """Each system package that the step upgrades by name, with an earlier spec that gives its version."""
    names = upgraded_by(step, actions)
    specs = [spec for one in earlier for spec in one.packages] if names else []
    for name in names:
        with_version = re.compile(rf"{re.escape(name)}(-\d+([.:-]|$)|\s*[<=])")
        yield from ((name, spec) for spec in specs if with_version.match(spec.text))


def upgrades_of(command: Command, tool: str) -> Upgrades:
    words = [word.text for word in command.words]
    if tool == "pip":
        words += _options_from_environment(command)
    line = f"{' '.join(words)} "
    upgrades = bool(_UPGRADES.search(line))
    return Upgrades(
        upgrades,
        upgrades and (tool == "uv" or bool(_IS_EAGER.search(line))),
        bool(_REINSTALLS.search(line)),
        _requirements(_UV_UPGRADES.findall(line)),
        _requirements(_UV_REINSTALLS.findall(line)),
    )


def _options_from_environment(command: Command) -> list[str]:
    def value(option: str) -> str:
        return command.variables.get(f"PIP_{option.upper().replace('-', '_')}") or ""

    options = [f"--{one}" for one in _PIP_SWITCHES if value(one).lower() in ("1", "true", "yes", "on")]
    return [*options, f"--upgrade-strategy={value('upgrade-strategy')}"]


def _requirements(texts: Iterable[str]) -> tuple[str, ...]:
    found = []
    for text in texts:
        try:
            found.append(imported_requirement(text))
        except ValueError:  # uv refuses it, or only a build can tell it
            continue
    return tuple(found)
