"""Telling from a command's program whether it installs anything."""

import posixpath
import re
from dataclasses import replace

from cudalock.dockerfile.actions import Actions, Gap, quoted
from cudalock.dockerfile.dnf_commands import DNF_PROGRAMS, read_dnf, read_rpm
from cudalock.dockerfile.pip_commands import python_version, read_pip
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.words import Word
from cudalock.dockerfile.wrappers import SHELLS

_PIP = re.compile(r"pip[\d.]*")
_PYTHON = re.compile(r"(platform-python|python|pypy)[\d.]*t?")
_OTHER_MANAGERS = (
    *("apt", "apt-get", "apk", "zypper", "conda", "mamba", "micromamba", "pixi"),
    *("pipx", "poetry", "pdm", "pipenv", "micropipenv", "piptools", "setup.py"),
)
_INSTALLING_VERBS = {"install", "add", "create", "sync", "develop"}
_ALWAYS_INSTALLING = ("easy_install", "pip-sync", "uvx", "get-pip.py")
_INSTALL_LINE = re.compile(
    r"\b(dnf|yum|microdnf|pip[\d.]*|uv)(?=[\s'\"]).{0,200}?[\s'\"](install|upgrade|update)(?![\w./-])"
    r"|\b(rpm) (-[vh]*[iU][vh]*|--install|--upgrade)\b",
    re.DOTALL,
)
_SILENT = ("echo", "printf", "grep", "sed", "cat", "ln", "rm")
# Files that are sourced only to set variables.
_SETS_VARIABLES = re.compile(r"/etc/.*|.*/(activate|enable|scl_source|\.bashrc)|scl_source")


def actions_of(step: Step) -> Actions:
    program, *words = step.command.words
    name = posixpath.basename(program.text.strip('"'))
    known_program = program.text if program.known else ""
    if name in DNF_PROGRAMS:
        return read_dnf(name, words, program.place)
    if name in ("rpm", "rpmkeys"):
        return read_rpm(name, words)
    if (_PYTHON.fullmatch(name) or not program.known) and (module := _module_of(words)):
        name, words = module
        if name == "venv":
            return Actions(python=python_version(known_program))
    if name == "uv" or _PIP.fullmatch(name):
        return read_pip("uv" if name == "uv" else "pip", known_program, words, step)
    texts = [word.text for word in words]
    gap = _other_installer(name, program, texts) or _script(name, program, texts, step)
    return Actions(name, gaps=[gap] if gap else [])


def _module_of(words: list[Word]) -> tuple[str, list[Word]] | None:
    """The module that Python's `-m` runs, and its arguments. `-mpip` and `-Im pip` are `-m pip`."""
    rest = iter(words)
    for word in rest:
        if flag := re.fullmatch(r"-[bBdEIOPqsSuv]*m(.*)", word.text):
            module = flag[1] or next(rest, replace(word, text="")).text
            return module.removesuffix(".__main__"), list(rest)
        if word.text in ("-W", "-X"):
            next(rest, None)
        elif not word.text.startswith("-"):
            break
    return None


def _other_installer(name: str, program: Word, texts: list[str]) -> Gap | None:
    """A gap if the command installs with a tool that we don't read. Its arguments may hold a password."""
    if _PYTHON.fullmatch(name):
        name = posixpath.basename(_first_operand(texts))
    if name in _ALWAYS_INSTALLING or (name in _OTHER_MANAGERS and _INSTALLING_VERBS.intersection(texts)):
        hint = "ask for what it installs in the manifest, as RPMs or wheels"
        return Gap("foreign", program.place, f"{name} installs packages that the lock doesn't cover", hint)
    if name == "pyenv" and texts[:1] == ["install"]:
        message = (
            "pyenv compiles a Python outside the lock, and a hold binds its pip only through /etc/pip.conf"
        )
        return Gap("script", program.place, message)
    inner = None if name in _SILENT else _INSTALL_LINE.search(" ".join([program.text, *texts]))
    if inner or (not program.known and "install" in texts):
        verbs = filter(None, inner.groups()) if inner else ["install"]
        parts = dict.fromkeys([*program.text.split()[:1], *verbs])
        message = f"only a build can tell what {quoted(' '.join(parts) + ' ...')} installs"
        return Gap("unknown", program.place, message, "write it as a plain command")
    return None


def _script(name: str, program: Word, texts: list[str], step: Step) -> Gap | None:
    script = program.text
    if name in SHELLS:
        script = next((text for text in texts if text.endswith((".sh", ".run"))), "")
    elif name in (".", "source"):
        if _SETS_VARIABLES.fullmatch(script := _first_operand(texts).strip('"')):
            return None
    elif _PYTHON.fullmatch(name):
        script = _first_operand(texts)
        from_stdin = not texts or texts[0] == "-"
        if not from_stdin and not re.fullmatch(r"\S*(install|deps|bootstrap)[\w-]*\.py", script):
            return None
        script = "" if from_stdin else script
    elif re.fullmatch(r"\$\{?\w+\}?", name):
        message = f"{quoted(name)} runs, and only a build can tell what it is"
        return Gap("script", program.place, message, "make it an ARG, and give --build-arg")
    else:
        is_copied = step.files.find(posixpath.join(step.command.folder, script)) is not None
        is_own = "/" in script and (is_copied or re.search(r".install|install.", posixpath.basename(script)))
        if not is_own and not name.endswith((".sh", ".run")):
            return None
    return Gap("script", program.place, f"{quoted(script) if script else 'a script'} runs, and was not read")


def _first_operand(texts: list[str]) -> str:
    return next((text for text in texts if not text.startswith("-")), "")
