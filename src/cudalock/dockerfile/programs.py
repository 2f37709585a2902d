"""Telling from a command's program whether it installs anything."""

import posixpath
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

from cudalock.dockerfile.actions import Actions, Gap, download, quoted
from cudalock.dockerfile.apt_commands import APT_PROGRAMS, read_apt
from cudalock.dockerfile.command import SYSTEM_FOLDERS, Command
from cudalock.dockerfile.dnf_commands import DNF_PROGRAMS, read_dnf, read_rpm
from cudalock.dockerfile.pip_commands import python_version, read_pip, read_pipfile_install
from cudalock.dockerfile.printing import content_of
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.words import Word
from cudalock.dockerfile.wrappers import SHELLS, is_ours

_PIP = re.compile(r"pip[\d.]*")
_PYTHON = re.compile(r"(platform-python|python|pypy)[\d.]*t?")
_OTHER_MANAGERS = (
    *("apk", "zypper", "conda", "mamba", "micromamba", "pixi"),
    *("pipx", "poetry", "pdm", "pipenv", "micropipenv", "piptools", "setup.py"),
)
_INSTALLING_VERBS = {"install", "add", "create", "sync", "develop"}
_ALWAYS_INSTALLING = ("easy_install", "pip-sync", "uvx", "get-pip.py")
_UPGRADERS = ("unattended-upgrade", "unattended-upgrades", "dnf-automatic", "yum-cron")
_UPGRADES_NOTHING = {"--dry-run", "--download-only", "--no-installupdates", "--help", "-h", "--version"}
# With these, a new venv gets its pip from the index, and not the copy that the tool ships.
_FETCHES_PIP = {"venv": "--upgrade-deps", "virtualenv": "--download"}
_INSTALL_LINE = re.compile(
    r"\b(dnf|yum|microdnf|pip[\d.]*|uv)(?=[\s'\"]).{0,200}?[\s'\"](install|upgrade|update)(?![\w./-])"
    r"|\b(apt|apt-get)(?=[\s'\"]).{0,200}?[\s'\"](install|(?:\w+-)?upgrade)(?![\w./-])"
    r"|\b(dpkg) (-i|--install)\b"
    r"|\b(rpm) (-[vh]*[iU][vh]*|--install|--upgrade)\b",
    re.DOTALL,
)
_REMOVAL_LINE = re.compile(
    r"\b(dnf|yum|microdnf|apt|apt-get|pip[\d.]*) (-\S+ )*(remove|erase|purge|uninstall)\b"
    r"|\brpm (--\S+ )*(-[vh]*e[vh]*|--erase)\b"
)
_BUILD_TOOL = re.compile(
    r"g?make|cmake\d?|ninja(-build)?|meson|scons|b2|waf|bazel|install|mkdir|cp|mv|cd|test"
)
_INSTALLER_NAME = re.compile(r"install|\.run$|conda", re.IGNORECASE)
LANGUAGE_MANAGERS = ("npm", "pnpm", "yarn", "cargo", "go", "gem", "rustup", "nvm")
# Programs that fetch files, with the commands that do so if not all do.
_DOWNLOADERS = {
    **dict.fromkeys(("curl", "wget", "wget2", "aria2c", "axel", "ADD"), ()),
    **dict.fromkeys(("aws", "gsutil", "gcloud", "azcopy", "rclone"), ("cp", "copy", "sync", "rsync")),
    **dict.fromkeys(("svn", "hg"), ("checkout", "co", "export", "clone")),
    "git": ("clone", "fetch", "pull", "submodule"),
    **dict.fromkeys(LANGUAGE_MANAGERS, ("install", "ci", "add", "get")),
    **dict.fromkeys(("hf", "huggingface-cli", "gh"), ("download",)),
}
_DOWNLOAD_LINE = re.compile(r"(?<![\w.-])(curl|wget|git clone) [^;&|]*?(https?://[^\s\"'?;&|]+)")
_SILENT = ("echo", "printf", "grep", "sed", "cat", "ln", "rm")
# Programs that run their arguments as a command, in a way that the reader doesn't follow.
_RUNS_A_LINE = ("su", "runuser", "gosu", "su-exec", "setpriv", "chroot", "scl", "flock", "busybox")
# Programs that are given a script without running it.
_HANDLES_FILES = re.compile(
    r"ch(mod|own|grp|con)|ls|stat|file|head|tail|wc|diff|cmp|touch|tee|tar|rsync|git|patch|g?awk|dos2unix"
    r"|shellcheck|\w+sum|dirname|basename|realpath|readlink|which|command|type|pushd|fix-permissions"
)
_MAX_SEARCHED_BYTES = 4 << 20
_MAX_SEARCHED_SCRIPTS = 200
_SHELL_SCRIPT = re.compile(r"(?<![\w./-])[\w./-]+\.sh\b")
# Files that are sourced only to set variables.
_SETS_VARIABLES = re.compile(r"/etc/.*|.*/(activate|enable|scl_source|\.bashrc)|scl_source")


def actions_of(step: Step) -> Actions:
    program, *words = step.command.words
    name = step.command.name
    known_program = program.text if program.known else ""
    if name in DNF_PROGRAMS:
        return read_dnf(name, words, program.place)
    if name in APT_PROGRAMS:
        return read_apt(name, words, program.place)
    if name in ("rpm", "rpmkeys"):
        return read_rpm(name, words, program.place)
    if (_PYTHON.fullmatch(name) or not program.known) and (module := _module_of(words)):
        name, words = module
        if name == "venv":
            gap = _newest_pip(name, program, [word.text for word in words])
            return Actions(python=python_version(known_program), gaps=[gap] if gap else [])
    if name == "uv" or _PIP.fullmatch(name):
        return read_pip("uv" if name == "uv" else "pip", known_program, words, step)
    if name in ("pipenv", "micropipenv") and (locked := read_pipfile_install(name, words, step)):
        return locked
    texts = [word.text for word in words]
    gap = (
        _failure(step.command)
        or _newest_pip(name, program, texts)
        or _upgrader(name, program, texts)
        or _other_installer(name, program, texts)
        or _piped_removal(name, program, texts)
        or _download(name, program, texts)
        or _script(name, texts, step.command)
        or _handed_script(name, texts, step.command)
    )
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


def _failure(command: Command) -> Gap | None:
    """A gap for an `exit 1` that is sure to run: a real build has other ARGs, and takes other branches."""
    text = " ".join(word.text for word in command.words)
    if not (command.certain and command.chosen) or not re.fullmatch(r"exit [1-9]\d*", text):
        return None
    message = (
        f"the build reaches this {quoted(text)}, so the lines for other values of its ARGs were not read"
    )
    return Gap("unknown", command.words[0].place, message, "if an ARG decides this, give --build-arg")


def _newest_pip(name: str, program: Word, texts: list[str]) -> Gap | None:
    option = _FETCHES_PIP.get(name)
    if option not in texts:
        return None
    message = f"`{name} {option}` installs the newest pip from outside the lock"
    hint = f"drop {option}, and name pip in the stage's `wheels`"
    return Gap("foreign", program.place, message, hint, name)


def _upgrader(name: str, program: Word, texts: list[str]) -> Gap | None:
    if name not in _UPGRADERS or _UPGRADES_NOTHING.intersection(texts):
        return None
    hint = "take the fixes with `cudalock resolve --security`"
    return Gap("other-upgrade", program.place, f"`{name}` moves packages to whatever is newest", hint)


def _other_installer(name: str, program: Word, texts: list[str]) -> Gap | None:
    """A gap if the command installs with a tool that we don't read. Its arguments may hold a password."""
    if _PYTHON.fullmatch(name):
        name = posixpath.basename(_first_operand(texts))
    if name in _ALWAYS_INSTALLING or (name in _OTHER_MANAGERS and _INSTALLING_VERBS.intersection(texts)):
        hint = "ask for what it installs in the manifest, as RPMs, debs or wheels"
        return Gap(
            "foreign", program.place, f"{name} installs packages that the lock doesn't cover", hint, name
        )
    if name == "pyenv" and texts[:1] == ["install"]:
        message = (
            "pyenv compiles a Python outside the lock, and a hold binds its pip only through /etc/pip.conf"
        )
        return Gap("script", program.place, message)
    inner = None if name in _SILENT else _INSTALL_LINE.search(" ".join([program.text, *texts]))
    # `X install NAME` is how every installer is spelled, whatever wraps it.
    is_other = name in (*_SILENT, *_DOWNLOADERS, *SHELLS) or _BUILD_TOOL.fullmatch(name)
    is_spelled_so = _first_operand(texts) == "install" and texts[-1] != "install" and not is_other
    if inner or is_spelled_so or (not program.known and "install" in texts):
        verbs = filter(None, inner.groups()) if inner else ["install"]
        parts = dict.fromkeys([*program.text.split()[:1], *verbs])
        message = f"only a build can tell what {quoted(' '.join(parts) + ' ...')} installs"
        return Gap("unknown", program.place, message, "write it as a plain command")
    return None


def _piped_removal(name: str, program: Word, texts: list[str]) -> Gap | None:
    removal = _REMOVAL_LINE.search(" ".join(texts)) if name == "xargs" else None
    if not removal:
        return None
    message = f"only a build can tell what `xargs {removal[1] or 'rpm'}` removes"
    return Gap("unknown", program.place, message, "name the packages")


def _download(name: str, program: Word, texts: list[str]) -> Gap | None:
    verbs = _DOWNLOADERS.get(name)
    if name in _RUNS_A_LINE and (inner := _DOWNLOAD_LINE.search(" ".join(texts))):
        return download(program.place, name, quoted(inner[2]))
    if source := _remote_source(name, texts):
        return download(program.place, name, quoted(source))
    if verbs is None or (verbs and not set(verbs).intersection(texts)) or "--version" in texts:
        return None
    # Only the URL is shown, and not its query: other arguments may hold a password.
    url = next(
        (text.strip('"').partition("?")[0] for text in texts if re.match(r'"?(\w+://|git@)', text)), ""
    )
    return None if url.endswith(".repo") else download(program.place, name, quoted(url) if url else "files")


def _remote_source(name: str, texts: list[str]) -> str:
    """What rsync takes from another machine, or skopeo by a tag."""
    operands = [text.strip('"') for before, text in pairwise(["", *texts]) if before != "--chown"]
    sources = [text for text in operands if not text.startswith("-")][:-1]
    if name == "rsync":
        return next((text for text in sources if re.match(r"[\w.@${}-]+:", text)), "")
    if name == "skopeo" and "copy" in sources:
        return next((text for text in sources if text.startswith("docker://") and "@sha256:" not in text), "")
    return ""


def _script(name: str, texts: list[str], command: Command) -> Gap | None:
    """A gap for a script that the reader could not follow."""
    program = command.words[0]
    script = program.text
    if name in SHELLS:
        from_stdin = any(re.fullmatch(r"-[a-z]*s[a-z]*|-", text) for text in texts[:2])
        script = "" if from_stdin else _first_operand([text for text in texts if text != "pipefail"])
        if not script and not command.pipe_in and not command.is_inner:  # it has nothing to read
            return None
    elif name in (".", "source"):
        if _SETS_VARIABLES.fullmatch(script := _first_operand(texts).strip('"')):
            return None
    elif _PYTHON.fullmatch(name):
        script = "" if not texts or texts[0] == "-" else _first_operand(texts)
        text = content_of(command.files, command.path(script)) if script else command.stdin
        if text and _INSTALL_LINE.search(text.text):
            return _unread(script, program, "installer")
        if (script or texts[:1] not in ([], ["-"])) and not re.fullmatch(
            r"\S*(install|deps|bootstrap)[\w-]*\.py", script
        ):
            return None
        if text and not script:
            return _unread(script, program, "script")
    elif re.fullmatch(r"\$\{?\w+\}?", name):
        message = f"{quoted(name)} runs, and only a build can tell what it is"
        return Gap("script", program.place, message, "make it an ARG, and give --build-arg")
    else:
        is_own = "install" in name and posixpath.dirname(script) not in ("", *SYSTEM_FOLDERS)
        if not is_own and not command.on_path(script) and not name.endswith((".sh", ".run")):
            return None
    path = script and (command.on_path(command.path(script)) or command.on_path(script))
    if path and is_ours(content_of(command.files, path)):
        return _unread(script, program, "script")
    copied = command.files.find(path) if path else None
    is_lost = isinstance(copied, Word) and not copied.known  # not in the context, or made by the build
    is_piped = not script or script.startswith("<(")
    looks_like_one = is_piped or is_lost or bool(_INSTALLER_NAME.search(posixpath.basename(script)))
    looks_like_one = looks_like_one or command.too_deep or _leads_to_install(script.strip('"'), command)
    return _unread(script, program, "installer" if looks_like_one else "script")


def _handed_script(name: str, texts: list[str], command: Command) -> Gap | None:
    """A gap for a script that installs, and that a program such as `su`, `scl` or `find -exec` is given."""
    if name in _SILENT or _BUILD_TOOL.fullmatch(name) or _HANDLES_FILES.fullmatch(name):
        return None
    paths = [part for text in texts for part in text.split() if not part.startswith("-")]
    if name == "find" and not {*SHELLS}.intersection(texts):
        return None
    if name in ("run-parts", "find"):
        paths = [f"{path}/*" for path in paths]
    for path in (w.text for p in paths for w in command.files.expanded(Word(p, ""), command.folder)):
        content = command.files.find(command.path(path))
        if content and (path.endswith(".sh") or _text_of(content).startswith("#!")) and _installs(content):
            message = f"{quoted(name)} may run {quoted(path)}, which installs packages and was not read"
            return Gap("installer", command.words[0].place, message, "run it with sh or bash", path)
    return None


def _text_of(content: Path | Word) -> str:
    if isinstance(content, Word):
        return content.text
    if not content.is_file():
        return ""
    with content.open(errors="replace") as file:
        return file.read(_MAX_SEARCHED_BYTES)


def _installs(content: Path | Word) -> bool:
    text = _text_of(content)
    return not is_ours(Word(text, "")) and bool(_INSTALL_LINE.search(re.sub(r"(?m)^[ \t]*#.*", "", text)))


def _leads_to_install(script: str, command: Command) -> bool:
    """Whether the script has an install line, or a shell script that it names does, however far down."""
    names = [script]
    for name in names:
        for content in command.files.perhaps_at(name):
            if _installs(content):
                return True
            named = dict.fromkeys(_SHELL_SCRIPT.findall(_text_of(content)))
            names += [other for other in named if other not in names][: _MAX_SEARCHED_SCRIPTS - len(names)]
    return False


def _unread(script: str, program: Word, kind: Literal["script", "installer"]) -> Gap:
    hint = "if it is a shell script of the build context, run this in that folder" if script else ""
    return Gap(
        kind,
        program.place,
        f"{quoted(script) if script else 'a script'} runs, and was not read",
        hint,
        "script" if script.startswith("<(") else script,
    )


def _first_operand(texts: list[str]) -> str:
    return next((text for text in texts if not text.startswith("-")), "")
