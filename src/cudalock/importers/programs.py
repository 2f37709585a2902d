"""Telling from a command's program whether it installs anything."""

import posixpath
import re
from dataclasses import replace

from cudalock.importers.actions import Actions, Gap, quoted
from cudalock.importers.dnf_commands import DNF_PROGRAMS, read_dnf, read_rpm
from cudalock.importers.dockerfile import SHELLS, Step
from cudalock.importers.pip_commands import python_version, read_pip
from cudalock.importers.words import Word

_PIP = re.compile(r"pip[\d.]*")
_PYTHON = re.compile(r"python[\d.]*")
_OTHER_MANAGERS = ("apt", "apt-get", "apk", "zypper", "conda", "mamba", "micromamba", "pipx", "poetry", "pdm")
_INSTALL_LINE = re.compile(
    r"\b(dnf|yum|microdnf|pip[\d.]*|uv)(?=[\s'\"]).{0,200}?[\s'\"](install|upgrade|update)(?![\w./-])",
    re.DOTALL,
)
_SILENT = ("echo", "printf", "grep", "sed", "cat", "ln", "rm", "git")


def actions_of(step: Step) -> Actions:
    program, *words = step.command.words
    name, place = posixpath.basename(program.text.strip('"')), program.place
    texts = [word.text for word in words]
    if name in DNF_PROGRAMS:
        return read_dnf(name, words, place)
    if name in ("rpm", "rpmkeys"):
        return read_rpm(name, words)
    known_program = program.text if program.known else ""
    if name == "uv" or _PIP.fullmatch(name):
        return read_pip("uv" if name == "uv" else "pip", known_program, words, step)
    if "-m" in texts[:3] and (_PYTHON.fullmatch(name) or not program.known):
        module, *rest = words[texts.index("-m") + 1 :] or [replace(program, text="")]
        if module.text in ("pip", "uv"):
            return read_pip(module.text, known_program, rest, step)
        return Actions(python=python_version(known_program) if module.text == "venv" else "")
    gap = _other_program(name, program, texts)
    return Actions(name, gaps=[gap] if gap else [])


def _other_program(name: str, program: Word, texts: list[str]) -> Gap | None:
    """Messages leave the arguments out, since one may be a password."""
    if name in _OTHER_MANAGERS and {"install", "add", "create"} & set(texts):
        return Gap("foreign", program.place, f"{name} installs packages, and a lock holds RPMs and wheels")
    inner = None if name in _SILENT else _INSTALL_LINE.search(" ".join([program.text, *texts]))
    if inner or (not program.known and "install" in texts):
        parts = dict.fromkeys([*program.text.split()[:1], *(inner.groups() if inner else ["install"])])
        message = f"only a build can tell what {quoted(' '.join(parts) + ' ...')} installs"
        return Gap("unknown", program.place, message, "write it as a plain command")
    if name in SHELLS or name.endswith((".sh", ".run")):
        script = next((text for text in (program.text, *texts) if text.endswith((".sh", ".run"))), "")
        return Gap(
            "script", program.place, f"{quoted(script) if script else 'a script'} runs, and was not read"
        )
    return None
