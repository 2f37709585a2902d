"""A Dockerfile's stages, and the commands that each would run."""

import os
import posixpath
import re
import shlex
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from e2b_dockerfile_utils import (
    DockerfileHeredoc,
    DockerfileInstruction,
    DockerfileSyntaxError,
    chomp_heredoc_content,
    parse_dockerfile_ast,
)

from cudalock.dockerfile.command import SYSTEM_FOLDERS, Command
from cudalock.dockerfile.image_files import ImageFiles
from cudalock.dockerfile.known_images import release_files, variables_of, vendor_of
from cudalock.dockerfile.machine import Machine
from cudalock.dockerfile.markers import stated_contexts
from cudalock.dockerfile.shell import commands_of
from cudalock.dockerfile.variables import ShellVariables, StageVariables
from cudalock.dockerfile.words import Word, docker_value, heredoc_value, last_part
from cudalock.dockerfile.wrappers import is_shell_code
from cudalock.errors import InputError
from cudalock.findings import hide_token
from cudalock.model.manifest import DOCKER_ARCHES
from cudalock.plumbing.files import read_text, shown
from cudalock.plumbing.urls import is_url
from cudalock.plumbing.words import pasting_hint

MAX_DOCKERFILE_BYTES = 4 << 20

_ON_BUILD = re.compile(r"^\s*ONBUILD\s+(?=(RUN|ADD)\s)", re.IGNORECASE)
_SECRET_NAME = re.compile(r"(token|secret|password|(api|access|secret)_?key|(^|_)pat)$", re.IGNORECASE)
_SHORTEST_SECRET = 12  # a shorter value may be a switch, or a word that a package's URL has too


@dataclass(frozen=True, slots=True)
class Instruction:
    name: str
    lines: range
    words: tuple[str, ...] = ()  # as written, without the flags
    flags: tuple[str, ...] = ()
    is_json: bool = False
    script: str = ""  # of a RUN: the text that its commands' spans are in


@dataclass(frozen=True, slots=True)
class Step:
    command: Command
    line: int  # where its instruction starts
    on_build: bool = False  # it runs only in an image that is built from this one
    end: int = 0  # the last line of its RUN


@dataclass(frozen=True, slots=True)
class User:
    name: str  # as written after USER
    line: int
    value: str = ""  # the name with its variables expanded, if they are known


@dataclass(frozen=True, slots=True)
class OutsideImage:
    """An image that a stage starts from, copies from or mounts, and that is no stage of the file."""

    name: Word
    written: str  # with its variables
    how: Literal["FROM", "COPY --from", "RUN --mount"]
    lines: range  # of its instruction


@dataclass(slots=True)
class DockerStage:
    name: str  # empty without `AS`
    base: Word
    parent: "DockerStage | None"
    lines: range  # of its FROM instruction
    machine: Machine
    variables: StageVariables
    environment: set[str] = field(default_factory=set)  # what ENV set, which ARG can't change
    folder: str = "/"
    steps: list[Step] = field(default_factory=list)
    users: list[User] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    images: list[OutsideImage] = field(default_factory=list)
    shell: tuple[str, ...] = ()  # the words of the last SHELL

    @property
    def lineage(self) -> list["DockerStage"]:
        """The stage's ancestors, the root first, and then the stage."""
        stages = [self]
        while parent := stages[-1].parent:
            stages.append(parent)
        return stages[::-1]


@dataclass(frozen=True, slots=True)
class Dockerfile:
    stages: tuple[DockerStage, ...]
    unused_args: tuple[str, ...]


def origins_in(flags: Iterable[str]) -> list[str]:
    """The stages and images that an instruction's `from` options name, as written."""
    options = (re.search(r"(?:--|[=,])from=([^,]*)", flag) for flag in flags)
    return [option[1] for option in options if option]


def read_dockerfile(path: Path, arch: str, build_args: Mapping[str, str], distro: str = "") -> Dockerfile:
    dockerfile = parse_dockerfile(
        read_text(path, MAX_DOCKERFILE_BYTES), path, arch, build_args, distro=distro
    )
    if not dockerfile.stages:
        raise InputError(f"{shown(path)} has no FROM line", hint="is it a Dockerfile?")
    return dockerfile


def parse_dockerfile(
    text: str, path: Path, arch: str, build_args: Mapping[str, str], *, steps: bool = True, distro: str = ""
) -> Dockerfile:
    """Without `steps`, only the stages' names, bases, variables and users are read.

    `distro` is that of the base images whose names don't show theirs.
    """
    for name, value in build_args.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            hide_token(value)
    lines = text.split("\n")
    # The parser reads neither the words nor the heredocs of an ONBUILD RUN or ADD, so it gets a plain one.
    triggers = {number for number, line in enumerate(lines, 1) if _ON_BUILD.match(line)}
    lines = [_ON_BUILD.sub("", line) for line in lines]
    try:
        tree = parse_dockerfile_ast("\n".join(lines))
    except DockerfileSyntaxError as error:
        problem = str(error).partition(": ")[2][:100]
        hint = "its last line is the delimiter alone, with no spaces" if "heredoc" in problem else ""
        hint = hint or pasting_hint("\n".join(lines[: error.line]))
        raise InputError(f"{shown(path)}:{error.line}: {problem}", hint=hint) from None
    reader = _Reader(path, lines, tree.escape_token, arch, build_args, distro)
    for instruction in tree.instructions:
        if (
            steps
            or instruction.name in ("FROM", "ARG")
            or (reader.stages and instruction.name in ("ENV", "USER"))
        ):
            reader.take(instruction, on_build=instruction.start_line in triggers)
        if reader.stages and instruction.start_line not in triggers:
            reader.stages[-1].instructions.append(reader.summary(instruction))
    names = {stage.name for stage in reader.stages}
    for stage in reader.stages:  # a mount may name a later stage
        stage.images = [
            one for one in stage.images if one.how == "FROM" or one.name.text.lower() not in names
        ]
    _mark_unmade_venvs(reader.stages)
    return Dockerfile(tuple(reader.stages), tuple(sorted(build_args.keys() - reader.declared)))


def _mark_unmade_venvs(stages: Sequence[DockerStage]) -> None:
    """PATH may name a venv above the line that makes it. Until then, the shell passes the folder over."""
    for stage in (one for one in stages if one.steps):
        folders = {folder for step in stage.steps for folder in step.command.path_folders} - {*SYSTEM_FOLDERS}
        if not folders:
            continue
        ends = [one.machine.files for one in stages if any(other is stage for other in one.lineage)]
        made = [folder for folder in sorted(folders) if any(end.find(f"{folder}/python") for end in ends)]
        for index, step in enumerate(stage.steps):
            unmade = tuple(folder for folder in made if not step.command.files.find(f"{folder}/python"))
            if unmade:
                stage.steps[index] = replace(step, command=replace(step.command, unmade=unmade))


class _Reader:
    def __init__(
        self, path: Path, lines: list[str], escape: str, arch: str, build_args: Mapping[str, str], distro: str
    ) -> None:
        self.name, self.lines, self.escape, self.build_args = shown(path), lines, escape, build_args
        self.arch, self.distro = arch, distro
        stated = [Path(os.path.normpath(path.parent / way)) for way in stated_contexts(lines)]
        self.contexts = tuple(dict.fromkeys(stated or (path.parent, Path())))
        self.stages: list[DockerStage] = []
        self.declared: set[str] = set()
        self.globals: dict[str, str | None] = {
            "TARGETARCH": DOCKER_ARCHES[arch],
            "TARGETPLATFORM": f"linux/{DOCKER_ARCHES[arch]}",
            "TARGETOS": "linux",
            **dict.fromkeys(("BUILDARCH", "BUILDPLATFORM")),
        }

    def take(self, instruction: DockerfileInstruction, *, on_build: bool) -> None:
        place = f"{self.name}:{instruction.start_line}"
        if not instruction.args:
            return
        if instruction.name == "FROM":
            self._from(instruction.args, place, range(instruction.start_line, instruction.end_line + 1))
        elif instruction.name == "ARG":
            self._arg(instruction.args)
        elif not self.stages:
            raise InputError(f"{place}: {instruction.name} comes before FROM", hint="start with a FROM line")
        elif instruction.name == "ENV":
            pairs = zip(instruction.args[::3], instruction.args[1::3], strict=True)
            values = {name: self._value(source) for name, source in pairs}
            self.stages[-1].variables.update(values)
            self.stages[-1].environment.update(values)
        elif instruction.name == "USER":
            name = instruction.args[0]
            self.stages[-1].users.append(User(name, instruction.start_line, self._value(name) or name))
        elif instruction.name == "SHELL":
            self.stages[-1].shell = tuple(instruction.args)
        elif instruction.name == "WORKDIR":
            folder = self._value(instruction.args[0]) or instruction.args[0]
            self.stages[-1].folder = posixpath.join(self.stages[-1].folder, folder)
            self.stages[-1].machine.add_folder(posixpath.normpath(self.stages[-1].folder))
        elif instruction.name in ("COPY", "ADD"):
            self._copy(instruction, place, on_build)
        elif instruction.name == "RUN":
            self._run(instruction, place, on_build)

    def summary(self, instruction: DockerfileInstruction) -> Instruction:
        return Instruction(
            instruction.name,
            range(instruction.start_line, instruction.end_line + 1),
            tuple(instruction.args),
            tuple(instruction.flags),
            bool(instruction.json),
            self._script(instruction)[0] if instruction.name == "RUN" and instruction.args else "",
        )

    def _value(self, source: str) -> str | None:
        return docker_value(source, self.stages[-1].variables if self.stages else self.globals, self.escape)

    def _from(self, words: list[str], place: str, lines: range) -> None:
        image = docker_value(words[0], self.globals, self.escape)
        base = Word(image or words[0], place, bool(image))
        name = words[2].lower() if len(words) > 2 else ""
        parent = next((stage for stage in self.stages if stage.name == base.text.lower()), None)
        # PATH starts with a value, so that the result of `ENV PATH=/opt/python/bin:$PATH` is known.
        machine = Machine(self.arch, ImageFiles(self.contexts))
        stage = DockerStage(name, base, parent, lines, machine, StageVariables({"PATH": "/usr/bin"}))
        if parent:
            machine.files, stage.folder = parent.machine.files, parent.folder
            machine.folders.update(parent.machine.folders)
            stage.variables, stage.environment = StageVariables(parent.variables), set(parent.environment)
            stage.shell = parent.shell
            machine.release_files, machine.vendor = parent.machine.release_files, parent.machine.vendor
        elif base.text != "scratch":
            machine.release_files = release_files(base.text, self.distro)
            machine.vendor = vendor_of(base.text, self.distro)
            stage.variables.update(variables_of(base.text))
            stage.images.append(OutsideImage(base, words[0], "FROM", lines))
        self.stages.append(stage)

    def _arg(self, words: list[str]) -> None:
        scope = self.stages[-1].variables if self.stages else self.globals
        for name, sign, default in (word.partition("=") for word in words):
            self.declared.add(name)
            if self.stages and name in self.stages[-1].environment:
                continue
            if name in self.build_args:
                scope.update({name: self.build_args[name]})
            else:
                scope.update(
                    {name: self._value(default) if sign else self.globals.get(name, scope.get(name, ""))}
                )

    def _heredocs(self, instruction: DockerfileInstruction) -> Iterator[tuple[DockerfileHeredoc, int]]:
        """Each heredoc, with the line that its text starts on."""
        lengths = [heredoc.content.count("\n") + 1 for heredoc in instruction.heredocs]
        for index, heredoc in enumerate(instruction.heredocs):
            yield heredoc, instruction.end_line + 1 - sum(lengths[index:])

    def _files_of(self, origin: str, instruction: DockerfileInstruction) -> ImageFiles:
        """The files of the stage that a `from` option names. An image has none that we know, and is noted."""
        for number, stage in enumerate(self.stages):
            if origin.lower() in (stage.name, str(number)):
                return stage.machine.files
        names = origins_in(instruction.flags)
        written = next((name for name in names if self._value(name) == origin), origin)
        name = Word(origin, f"{self.name}:{instruction.start_line}", "$" not in origin)
        lines = range(instruction.start_line, instruction.end_line + 1)
        image = OutsideImage(
            name, written, "RUN --mount" if instruction.name == "RUN" else "COPY --from", lines
        )
        if origin != "scratch" and image not in self.stages[-1].images[-1:]:
            self.stages[-1].images.append(image)
        return ImageFiles(())

    def _copy(self, instruction: DockerfileInstruction, place: str, on_build: bool) -> None:
        stage = self.stages[-1]
        *sources, target = (self._value(word) or word for word in instruction.args)
        flags = [self._value(flag) or flag for flag in instruction.flags]
        origin = dict(flag.partition("=")[::2] for flag in flags).get("--from")
        is_add = instruction.name == "ADD"
        copied: list[tuple[str, Path | Word]] = []
        for heredoc, line in self._heredocs(instruction):
            text = chomp_heredoc_content(heredoc.content) if heredoc.chomp else heredoc.content
            value = heredoc_value(text, stage.variables) if heredoc.expand else text
            copied.append((heredoc.name, Word(value or text, f"{self.name}:{line}", value is not None)))
        for source in (source for source in sources if not source.startswith("<<")):
            found: list[tuple[str, Path | Word]] = []
            if origin:
                found += self._files_of(origin, instruction).matching(source)
            elif is_url(source) or source.startswith("git@") or (is_add and source.startswith("$")):
                words = tuple(Word(text, place, "$" not in text) for text in ("ADD", source, target, *flags))
                command = Command(words, ShellVariables({}), stage.folder, stage.machine.files, not on_build)
                stage.steps.append(Step(command, instruction.start_line, on_build, instruction.end_line))
            else:
                found += ((path.name, path) for path in stage.machine.files.in_context(source))
            copied += found or [(last_part(source), Word(source, place, known=False))]
        if not on_build:
            stage.machine.copy(copied, stage.folder, target, place)

    def _mounted(self, instruction: DockerfileInstruction) -> Iterator[tuple[str, Path | Word]]:
        stage = self.stages[-1]
        for flag in (flag for flag in instruction.flags if flag.startswith("--mount=")):
            pairs = (self._value(flag) or flag).removeprefix("--mount=").split(",")
            keys = dict(pair.partition("=")[::2] for pair in pairs)
            target = keys.get("target") or keys.get("dst") or keys.get("destination")
            files = self._files_of(keys["from"], instruction) if "from" in keys else None
            if not target or keys.get("type", "bind") != "bind":
                continue
            source = keys.get("source") or keys.get("src") or "."
            target = posixpath.normpath(posixpath.join(stage.folder, target))
            if files is not None:
                yield from files.moved(source, target)
            else:
                yield from ((target, path) for path in stage.machine.files.in_context(source))

    def _script(self, instruction: DockerfileInstruction) -> tuple[str, Callable[[int], str]]:
        """The script that the shell gets, and a function from an offset in it to the Dockerfile's line."""
        if instruction.json:
            return shlex.join(instruction.args), lambda _: f"{self.name}:{instruction.start_line}"
        heredocs = list(self._heredocs(instruction))
        script = instruction.args[0]
        offsets, numbers = [], []
        offset = len(script.encode()) - len(instruction.original.rstrip().encode())
        for number in range(instruction.start_line, heredocs[0][1] if heredocs else instruction.end_line + 1):
            line = self.lines[number - 1]
            if line.strip() and not line.lstrip().startswith("#"):
                offsets.append(offset)
                numbers.append(number)
                line = line.lstrip() if number == instruction.start_line else line
                offset += len(line.rstrip(" \t").removesuffix(self.escape).encode())
        is_whole_script = len(heredocs) == 1 and len(script.split()) == 1 and script.startswith("<<")
        script = "" if is_whole_script else script + "\n"
        if is_whole_script:
            offsets, numbers = [0], [instruction.start_line]
        offset = len(script.encode())
        for heredoc, first in heredocs:
            text = heredoc.content if is_whole_script else f"{heredoc.content}{heredoc.name}\n"
            text = chomp_heredoc_content(text) if heredoc.chomp else text
            script += text
            for number, line in enumerate(text.split("\n")[:-1], first):
                offsets.append(offset)
                numbers.append(number)
                offset += len(line.encode()) + 1
        return script, lambda at: f"{self.name}:{numbers[max(bisect_right(offsets, at) - 1, 0)]}"

    def _run(self, instruction: DockerfileInstruction, place: str, on_build: bool) -> None:
        stage = self.stages[-1]
        machine = replace(stage.machine, settings_files={}) if on_build else stage.machine
        script, place_of = self._script(instruction)
        before = machine.files.count
        for target, content in list(self._mounted(instruction)):
            machine.files = machine.files.adding(target, content)
        mounts = range(before, machine.files.count)
        if is_shell_code(script):
            commands = commands_of(
                script, place_of, stage.variables.as_now(), stage.folder, machine, stage.shell
            )
        else:
            commands = [
                Command((Word(script, place, known=False),), ShellVariables({}), stage.folder, machine.files)
            ]
        machine.files = machine.files.without(mounts)
        for command in commands:
            certain = command.certain and not on_build
            step = Step(
                replace(command, certain=certain), instruction.start_line, on_build, instruction.end_line
            )
            stage.steps.append(step)
