"""What a pip or uv command, or a requirements file, asks for."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from cudalock.errors import InputError
from cudalock.importers.actions import Actions, Gap, WheelRequest, quoted
from cudalock.importers.arguments import Arguments
from cudalock.importers.dockerfile import Step
from cudalock.importers.image_files import TextFile
from cudalock.importers.words import Word, last_part
from cudalock.requirements import (
    INDEX_OPTIONS,
    MAX_NESTING,
    logical_lines,
    normal_requirement,
    read_requirements,
)
from cudalock.urls import is_url

PYTORCH_INDEXES = "https://download.pytorch.org/whl"

_WITH_VALUE = (
    *("-r", "--requirement", "--requirements", "-c", "--constraint", "--constraints", "-e", "--editable"),
    *("-i", "--index-url", "--default-index", "--extra-index-url", "--index", "-f", "--find-links"),
    *("-p", "--python", "-t", "--target", "--prefix", "--root", "--src", "--cache-dir", "--log", "--report"),
    *("--only-binary", "--no-binary", "--trusted-host", "--proxy", "--cert", "--client-cert", "--retries"),
    *("--timeout", "--default-timeout", "--progress-bar", "--root-user-action", "--upgrade-strategy"),
    *("--platform", "--python-version", "--python-platform", "--implementation", "--abi", "--use-feature"),
    *("-C", "--config-settings", "--config-setting", "--global-option", "--use-deprecated", "--group"),
    *("--index-strategy", "--torch-backend", "--link-mode", "--prerelease", "--resolution", "--extra"),
    *("--override", "--overrides", "--exclude-newer", "-P", "--upgrade-package", "--reinstall-package"),
    *("--no-build-isolation-package", "--refresh-package", "-b", "--build-constraint", "--keyring-provider"),
    *("--allow-insecure-host", "--exists-action", "--resume-retries", "--python-preference"),
)
_VERSION_IN_NAME = re.compile(r"/cp3(\d+)-cp|(?:^|/)(?:python|pip)3\.(\d+)$|^3\.(\d+)(?:\.\d+)?$")

# Given a file's name and the file that names it (None for a command), its text and its own name.
Opener = Callable[[str, str | None], tuple[TextFile, str] | None]


def python_version(name: str) -> str:
    """The version in a path such as /opt/python/cp312-cp312/bin, or a name such as pip3.12."""
    match = _VERSION_IN_NAME.search(name)
    return f"3.{match[match.lastindex or 0]}" if match else ""


def read_pip(tool: str, program: str, words: Sequence[Word], step: Step) -> Actions:
    """`words` follow `pip` or `uv`. `program` is the pip or the Python that runs."""
    arguments = Arguments.parse(words, _WITH_VALUE)
    actions = Actions(tool)
    verbs = [word.text for word in arguments.operands]
    place = step.command.words[0].place
    _interpreter(actions, program, arguments, step)
    match [tool, *verbs]:
        case ["pip", "install", *_] | ["uv", "pip", "install", *_]:
            operands = arguments.operands[verbs.index("install") + 1 :]
        case ["uv", "pip", "sync", *_]:
            files = tuple(("-r", word) for word in arguments.operands[2:])
            arguments, operands = replace(arguments, options=arguments.options + files), ()
        case ["uv", "sync" | "add", *_] | ["uv", "tool", "install", *_]:
            message = f"`uv {verbs[0]}` installs from outside the lock"
            return Actions(tool, gaps=[Gap("foreign", place, message, "name the wheels in the manifest")])
        case ["pip", "config", "set", key, *_] if key.endswith("index-url"):
            return Actions(tool, gaps=[settings_gap(place, "`pip config`")])
        case _:
            return Actions(tool, python=actions.python if "venv" in verbs else "")
    if arguments.has("--dry-run"):
        return Actions(tool)
    _indexes_from_environment(actions, step)

    def opener(name: str, parent: str | None) -> tuple[TextFile, str] | None:
        path = posixpath.join(posixpath.dirname(parent) if parent else step.command.folder, name)
        return (file, path) if (file := step.files.read(path)) else None

    reader = _Requests(actions, opener, sealed=arguments.has("--no-deps", "--no-index"))
    reader.options(arguments, None, reader.wheels)
    for word in actions.known(list(operands)):
        reader.requirement(word, reader.wheels)
    output = step.command.output
    if output and re.match(r"=?\d+(\.\d+)*$", output.text):
        message = f"the shell takes {quoted('>' + output.text)} for a redirection, so pip never sees it"
        actions.gaps.append(Gap("unknown", output.place, message, "put the requirement in quotes"))
    return actions


def settings_gap(place: str, what: str) -> Gap:
    return Gap("unread", place, f"{what} may choose an index, and was not read", "name it under [indexes]")


def read_requirements_file(path: Path) -> Actions:
    def opener(name: str, parent: str | None) -> tuple[TextFile, str] | None:
        file = Path(parent).parent / name if parent else Path(name)
        return (TextFile.read(file), str(file)) if file.is_file() else None

    reader = _Requests(Actions("pip"), opener, sealed=False)
    reader.include(Word(str(path), ""), None, reader.wheels)
    return reader.actions


def _interpreter(actions: Actions, program: str, arguments: Arguments, step: Step) -> None:
    variables = step.command.variables
    given = [word.text for word in arguments.values("-p", "--python") if word.known]
    folder, name = posixpath.split(program)
    chosen = given[-1] if given else variables.get("UV_PYTHON") if actions.tool == "uv" else None
    environment = None if arguments.has("--system") else variables.get("VIRTUAL_ENV")
    on_path = next(filter(python_version, (variables.get("PATH") or "").split(":")), "")
    if chosen and not chosen[0].isdigit():
        is_program = posixpath.basename(chosen).startswith("python")
        actions.interpreter = chosen if is_program else f"{chosen.rstrip('/')}/bin/python"
    elif actions.tool == "pip" and (folder or python_version(name)):
        actions.interpreter = posixpath.join(folder, name.replace("pip", "python"))
    elif environment or on_path:
        actions.interpreter = f"{environment}/bin/python" if environment else f"{on_path}/python"
    actions.python = python_version(chosen or "") or python_version(actions.interpreter)


def _indexes_from_environment(actions: Actions, step: Step) -> None:
    variables, place = step.command.variables, step.command.words[0].place
    prefix = actions.tool.upper()

    def words(*names: str) -> list[Word]:
        found: list[Word] = []
        for name in (name for name in names if name in variables):
            value = variables[name]
            urls = [f"${name}"] if value is None else value.split()
            found += (Word(url, place, value is not None) for url in urls)
        return actions.known(found)

    actions.index = next(iter(words(f"{prefix}_DEFAULT_INDEX", f"{prefix}_INDEX_URL")), None)
    actions.extra_indexes += words(f"{prefix}_EXTRA_INDEX_URL", f"{prefix}_INDEX")


def _manifest_can_name(path: Path) -> bool:
    try:
        return all(line.option in INDEX_OPTIONS for line in read_requirements(path).options)
    except InputError:
        return False


class _Requests:
    def __init__(self, actions: Actions, opener: Opener, *, sealed: bool) -> None:
        self.actions, self.opener, self.wheels = actions, opener, actions.wheels
        self.sealed = sealed  # a local project brings no dependencies from an index
        self.seen: set[tuple[str, bool]] = set()
        self.depth = 0

    def options(self, arguments: Arguments, parent: str | None, into: list[WheelRequest]) -> None:
        actions = self.actions
        for url in actions.known(arguments.values("-i", "--index-url", "--default-index")):
            actions.index = url
        for url in actions.known(arguments.values("--extra-index-url", "--index")):
            actions.extra_indexes.append(replace(url, text=re.sub(r"^[\w-]+=", "", url.text)))
        for backend in actions.known(arguments.values("--torch-backend")):
            if backend.text == "auto":
                actions.known([replace(backend, text="--torch-backend=auto", known=False)])
            else:
                actions.extra_indexes.append(replace(backend, text=f"{PYTORCH_INDEXES}/{backend.text}"))
        for name in actions.known(arguments.values("-r", "--requirement", "--requirements")):
            self.include(name, parent, into)
        for name in actions.known(arguments.values("-c", "--constraint", "--constraints")):
            self.include(name, parent, actions.constraints)
        for project in arguments.values("-e", "--editable"):
            self._not_from_an_index(project)
        for option in ("-f", "--find-links", "--pre", "--override", "--overrides", "--no-binary", "--group"):
            for word in arguments.values(option):
                actions.gaps.append(Gap("unread", word.place, f"a manifest has nothing like {option}"))

    def include(self, name: Word, parent: str | None, into: list[WheelRequest]) -> None:
        opened = None if is_url(name.text) else self.opener(name.text, parent)
        if not opened or name.text.endswith(".toml"):
            problem = "is not a requirements file" if opened else "was not found"
            hint = "run this in the build context's folder, or add the file's wheels to the manifest"
            self.actions.gaps.append(Gap("missing", name.place, f"{quoted(name.text)} {problem}", hint))
            return
        file, path = opened
        if (key := (posixpath.normpath(path), into is self.wheels)) in self.seen:
            return
        self.seen.add(key)
        if self.depth > MAX_NESTING:
            raise InputError(f"{file.name} is included more than {MAX_NESTING} files deep", code="too-large")
        starts = len(self.wheels), len(self.actions.constraints)
        self.depth += 1
        for number, line in logical_lines(file.text):
            if line.startswith("-"):
                words = [Word(text.strip("\"'"), file.place(number)) for text in line.split()]
                self.options(Arguments.parse(words, _WITH_VALUE), path, into)
            else:
                self.requirement(Word(line, file.place(number)), into)
        self.depth -= 1
        if not parent and into is self.wheels and file.path and _manifest_can_name(file.path):
            for requests, start in zip((self.wheels, self.actions.constraints), starts, strict=True):
                requests[start:] = [replace(request, file=file.path) for request in requests[start:]]

    def requirement(self, word: Word, into: list[WheelRequest]) -> None:
        hashes = tuple(re.findall(r"(?:--hash[=\s]+sha256:|#sha256=)(\w+)", word.text))
        text = re.sub(r"\s+--hash[=\s]\s*\S+", "", word.text)
        if is_url(text) and (name := last_part(text)).endswith(".whl"):
            text = f"{name.partition('-')[0]} @ {text}"
        elif re.match(r"[./~]|[^@;]*(/|\.whl$|\.tar\.gz$|\.zip$)|.*@\s*(git|hg|svn)\+", text):
            self._not_from_an_index(word)
            return
        try:
            into.append(WheelRequest(normal_requirement(text), word.place, hashes))
        except ValueError:
            message = f"{quoted(word.text)} is not a requirement that can be locked"
            hint = "write it like torch==2.14.0; if an ARG is empty, give --build-arg"
            self.actions.gaps.append(Gap("unknown", word.place, message, hint))

    def _not_from_an_index(self, word: Word) -> None:
        if self.sealed and "://" not in word.text:
            return
        message = f"{self.actions.tool} installs {quoted(word.text)}, which no index serves"
        hint = "lock what it needs, and install it with --no-deps"
        self.actions.gaps.append(Gap("foreign", word.place, message, hint))
