"""What a pip or uv command asks for."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath

from packaging.requirements import Requirement

from cudalock.dockerfile.actions import Actions, Gap, installs_elsewhere, quoted
from cudalock.dockerfile.arguments import Arguments
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.pip_requests import WITH_VALUE, Requests
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.words import Word
from cudalock.model.inputs import PIPFILE_LOCK
from cudalock.model.inputs.items import UNKNOWN_URL, NamedIndex

# Options that a variable can set too, such as PIP_INDEX_URL or UV_TORCH_BACKEND.
_FROM_ENVIRONMENT = (
    "index-url",
    "default-index",
    "extra-index-url",
    "index",
    "torch-backend",
    "find-links",
    "constraint",
    "exclude-newer",
    "uploaded-prior-to",
)
_PIPFILE_WORDS = {
    "install",
    "sync",
    "--system",
    "--deploy",
    "--ignore-pipfile",
    "--dev",
    "-d",
    "--clear",
    "-v",
}
_VERSION_IN_NAME = re.compile(r"/cp3(\d+)-cp|(?:^|/)(?:python|pip)3\.(\d+)t?$|^3\.(\d+)(?:\.\d+)?$")
# The second is the venv that pipx keeps in the manylinux images, which Triton's build uses as its Python.
_VENV_PROGRAMS = re.compile(r"/.*(venv|/pipx/shared)/bin/?")


def python_version(name: str) -> str:
    """The version in a path such as /opt/python/cp312-cp312/bin, or a name such as pip3.12."""
    match = _VERSION_IN_NAME.search(name)
    return f"3.{match[match.lastindex or 0]}" if match else ""


def read_pip(tool: str, program: str, words: Sequence[Word], step: Step) -> Actions:
    """What the command does. `words` are the arguments of pip or uv; `program` is the pip or Python."""
    arguments = Arguments.parse(words, WITH_VALUE)
    actions = Actions(tool)
    verbs = [word.text for word in arguments.operands]
    place = step.command.words[0].place
    if arguments.has("--dry-run"):
        return actions
    _interpreter(actions, program, arguments, step)
    match [tool, *verbs]:
        case ["pip", "install", *_] | ["uv", "pip", "install", *_]:
            operands = arguments.operands[verbs.index("install") + 1 :]
        case ["pip", "uninstall", *_] | ["uv", "pip", "uninstall", *_]:
            listed = Requests(Actions(tool), step.command.files.read, sealed=True)
            listed.options(arguments, step.command.folder)
            names = [Word(Requirement(one.requirement).name, one.place) for one in listed.actions.wheels]
            names += arguments.operands[verbs.index("uninstall") + 1 :]
            return Actions(tool, removed=names, gaps=listed.actions.gaps)
        case ["uv", "pip", "sync", *_]:
            files = tuple(("-r", word) for word in arguments.operands[2:])
            arguments, operands = replace(arguments, options=arguments.options + files), ()
        case ["uv", "run" | "add", *_] if (
            arguments.has("--no-sync") and not arguments.has("--with") and "install" not in verbs
        ):
            return Actions(tool)
        case ["uv", "sync" | "add" | "run", *_] | ["uv", "tool", "install" | "run", *_]:
            message = f"`uv {verbs[0]}` installs from outside the lock"
            return Actions(tool, gaps=[Gap("foreign", place, message, "name the wheels in the manifest")])
        case ["pip", "config", "set", key, *_] if key.endswith("index-url"):
            unknown = NamedIndex(UNKNOWN_URL, place, "extra")
            return Actions(tool, bound=[unknown], gaps=[settings_gap(place, "`pip config`")])
        case ["pip", "download" | "wheel", *_] if not arguments.has("--no-index") and not (
            verbs[0] == "wheel" and arguments.has("--no-deps")
        ):
            # A later `pip install --no-index` of these files would pass for the user's own wheels.
            message = f"`pip {verbs[0]}` fetches packages outside the lock"
            hint = "name them in the manifest, and build your own wheel with --no-deps"
            return Actions(tool, gaps=[Gap("foreign", place, message, hint, f"pip-{verbs[0]}")])
        case ["uv", "venv", *_] if arguments.has("--seed"):
            message = "`uv venv --seed` installs the newest pip from outside the lock"
            gap = Gap("foreign", place, message, "drop --seed, and name pip in the stage's `wheels`", "venv")
            return Actions(tool, python=actions.python, gaps=[gap])
        case ["uv", "python", "install", *_]:
            message = "uv downloads a Python, which a lock can't hold"
            hint = "take it from an RPM or the base image"
            return Actions(tool, gaps=[Gap("foreign", place, message, hint, "python")])
        case _ if "install" in verbs:  # an unknown option's value came before `install`
            message = f"only a build can tell what `{tool} ... install` installs"
            return Actions(tool, gaps=[Gap("unknown", place, message, "put the options after `install`")])
        case _:
            return Actions(tool, python=actions.python if "venv" in verbs else "")
    arguments = replace(arguments, options=(*_options_from_environment(actions, step), *arguments.options))
    actions.gaps += map(installs_elsewhere, arguments.values("-t", "--target", "--prefix", "--root"))
    folder = posixpath.join(step.command.folder, *(word.text for word in arguments.values("--directory")))
    sealed = arguments.has("--no-deps", "--no-index")
    reader = Requests(actions, step.command.files.read, sealed=sealed, project_folder=folder)
    reader.options(arguments, folder)
    for word in actions.known(list(operands)):
        reader.requirement(word)
    if actions.wheels and arguments.has("--no-deps"):
        message = "this installs with --no-deps, but a lock has each package's dependencies too"
        actions.gaps.append(Gap("unread", place, message, "name those that you don't want in `omit-wheels`"))
    output = step.command.output
    if output and re.match(r"=?\d+(\.\d+)*$", output.text):
        message = f"the shell takes {quoted('>' + output.text)} for a redirection, so pip never sees it"
        actions.gaps.append(Gap("mistyped", output.place, message, "put the requirement in quotes"))
    return actions


def read_pipfile_install(tool: str, words: Sequence[Word], step: Step) -> Actions | None:
    """What pipenv or micropipenv asks of pip. None unless it puts just Pipfile.lock into the usual Python."""
    texts, place = {word.text for word in words}, step.command.words[0].place
    is_exact = "sync" in texts or ("install" in texts and bool(texts & {"--deploy", "--ignore-pipfile"}))
    takes_lock = "install" in texts if tool == "micropipenv" else is_exact and "--system" in texts
    if (
        not takes_lock
        or texts - _PIPFILE_WORDS
        or not step.command.files.read(step.command.path(PIPFILE_LOCK))
    ):
        return None
    develop = ["--extra", "develop"] if texts & {"--dev", "-d"} else []
    return read_pip(
        "pip", "", [Word(text, place) for text in ("install", "-r", PIPFILE_LOCK, *develop)], step
    )


def settings_gap(place: str, what: str) -> Gap:
    return Gap("unread", place, f"{what} may choose an index, and was not read", "name it under [indexes]")


def _interpreter(actions: Actions, program: str, arguments: Arguments, step: Step) -> None:
    variables = step.command.variables
    given = [word.text for word in arguments.values("-p", "--python") if word.known]
    folder, name = posixpath.split(program)
    chosen = given[-1] if given else variables.get("UV_PYTHON") if actions.tool == "uv" else None
    venv = "" if arguments.has("--system") else variables.get("VIRTUAL_ENV")
    active = posixpath.normpath(f"{venv}/bin") if venv else ""
    active = "" if actions.tool == "pip" and active in step.command.unmade else active
    on_path = python_folder(step.command, venvs=not arguments.has("--system"))
    if actions.tool == "uv" and not arguments.has("--system") and not variables.get("UV_SYSTEM_PYTHON"):
        active = active or _nearest_venv(step.command)
    found = (active or on_path) if actions.tool == "uv" else (on_path or active)  # pip goes by PATH alone
    if chosen and not chosen[0].isdigit():
        is_program = posixpath.basename(chosen).startswith("python")
        actions.interpreter = chosen if is_program else f"{chosen.rstrip('/')}/bin/python"
    elif actions.tool == "pip" and (folder or python_version(name)):
        actions.interpreter = posixpath.join(
            folder and step.command.path(folder), name.replace("pip", "python")
        )
    elif found:
        actions.interpreter = f"{found}/python"
    actions.python = python_version(chosen or "") or python_version(actions.interpreter)


def _nearest_venv(command: Command) -> str:
    """The programs' folder of the `.venv` that uv finds in the current folder or above it."""
    here = command.path(".")
    folders = (
        posixpath.join(folder, ".venv/bin") for folder in (here, *map(str, PurePosixPath(here).parents))
    )
    return next((folder for folder in folders if command.files.find(f"{folder}/python")), "")


def python_folder(command: Command, *, venvs: bool = True) -> str:
    """The first folder of PATH that has a Python, as its name or an earlier command shows."""
    path, active = command.path_folders, posixpath.normpath(f"{command.variables.get('VIRTUAL_ENV')}/bin")
    before_system = list(takewhile(lambda folder: folder != "/usr/bin", path))
    for folder in (one for one in path if one not in command.unmade):
        is_venv = _VENV_PROGRAMS.fullmatch(folder) or folder == active or command.on_path(f"{folder}/python")
        if python_version(folder) or (venvs and folder in before_system and is_venv):
            return folder
    return ""


def _options_from_environment(actions: Actions, step: Step) -> Iterator[tuple[str, Word]]:
    variables, place = step.command.variables, step.command.words[0].place
    for option in _FROM_ENVIRONMENT:
        name = f"{actions.tool}_{option}".upper().replace("-", "_")
        value = variables.get(name, "")
        for text in [f"${name}"] if value is None else value.split():
            # The base image may have the constraints, as a held stage does.
            if option == "constraint" and not step.command.files.read(step.command.path(text)):
                message = f"the constraints in {name} were not found"
                actions.gaps.append(Gap("unread", place, message, "add them to the stage's `constraints`"))
            else:
                yield f"--{option}", Word(text, place, value is not None)
