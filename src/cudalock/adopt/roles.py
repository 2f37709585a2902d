"""What a step is to `adopt`: an install that a block can make, a chore of one, or the user's own work."""

import re
from typing import Literal

from cudalock.dockerfile.actions import Actions
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.dnf_commands import DNF_PROGRAMS
from cudalock.dockerfile.stages import Instruction, Step

Kind = Literal["system", "files", "wheels"]
Chore = Literal["refresh", "repository", "switch", "clean-up"]

KINDS: tuple[Kind, ...] = ("system", "files", "wheels")  # in the order of one block
READ_BY_SCRIPTS = re.compile(r"ACCEPT_\w+")  # the variables that packages' scripts ask for

_MANAGERS = (*DNF_PROGRAMS, "apt", "apt-get")
_CACHE = re.compile(r"/var/(cache/(dnf|yum|apt|libdnf5)|lib/apt/lists)\b.*")
_SYSTEM_PATH = re.compile(r"/(usr|etc|s?bin|lib(64)?|opt|var/lib)(/.*)?")
_MANAGER_SETTINGS = re.compile(r"/etc/(yum|dnf|apt|pki/rpm-gpg|pip\.conf).*|/usr/share/keyrings.*")
_ONLY_LOOKS = re.compile(
    r"echo|printf|true|false|:|test|set|shopt|umask|cd|pushd|popd|pwd|ls|cat|grep|uname|arch|nproc|which"
    r"|command|cut|tr|head|tail|sort|exit|yes|id|date|\.|source|sleep"
)
_LOCAL_PACKAGE = re.compile(r"\.(whl|rpm|deb)\b|\bdist\b|reinstall")
_OWN_REPOSITORY = re.compile(r"(?i)crb|powertools|epel|devel|extras|plus|.*codeready.*")
_CHANGES_SYSTEM = re.compile(r"(update-)?alternatives|(user|group)(add|mod|del)|add(user|group)")
_MAKES_PYTHON = re.compile(r"\b(venv|virtualenv|ensurepip|get-pip|pyenv|conda|mamba|micromamba|altinstall)\b")


def kind_of(step: Step, actions: Actions) -> Kind | None:
    """The kind of package that the step installs, if it is sure to run."""
    if not step.command.certain:
        return None
    if actions.packages or actions.modules or any(gap.kind == "upgrade" for gap in actions.gaps):
        return "system"
    return "wheels" if actions.wheels else None


def is_whole(step: Step, actions: Actions) -> bool:
    """Whether the lock does all that the install did."""
    certain = [one.certain for one in (*actions.packages, *actions.modules)] + [
        w.certain for w in actions.wheels
    ]
    is_plain = not any(word.text == "reinstall" for word in step.command.words)
    has_gaps = any(gap.kind not in ("upgrade", "mistyped") for gap in actions.gaps)
    return all(certain) and is_plain and not (has_gaps or actions.projects or actions.removed)


def unread_kind(step: Step, actions: Actions) -> Kind | None:
    """The kind of a plain install of which only a build can tell what it installs, or whether it runs."""
    text, gaps = " ".join(word.text for word in step.command.words), {gap.kind for gap in actions.gaps}
    if step.on_build or actions.projects or _LOCAL_PACKAGE.search(text):
        return None
    is_doubtful = not step.command.certain or not is_whole(step, actions)
    if not gaps <= {"unknown", "missing"} or not is_doubtful or not re.search(r" \w*install\b", text):
        return None
    if re.search(r"\b(pip[\d.]*|uv) ", text):
        return "wheels"
    return "system" if re.search(r"\b(dnf5?|yum|microdnf|apt|apt-get) ", text) else None


def chore_of(step: Step, actions: Actions) -> Chore | None:
    """What the step does for the system's package manager, if that is all it does."""
    command = step.command
    operands = [word.text for word in command.words[1:] if not word.text.startswith("-")]
    if command.name == "rm" and operands and all(_CACHE.fullmatch(command.path(one)) for one in operands):
        return "clean-up"
    if actions.packages or actions.modules or actions.gaps or not command.certain:
        return None
    if actions.repos or actions.keys or (actions.prepares and "update" not in operands):
        return "repository"
    if actions.enabled_repos and "config-manager" in " ".join([command.name, *operands]):
        return "switch"
    if command.name in _MANAGERS and operands[:1] in (["clean"], ["autoclean"]):
        return "clean-up"
    if command.name in _MANAGERS and operands[:1] in (
        ["update"],
        ["makecache"],
        ["check-update"],
        ["repolist"],
    ):
        return "refresh"
    return None


def may_switch_an_added_one(actions: Actions) -> bool:
    return not all(_OWN_REPOSITORY.fullmatch(word.text) for word in actions.enabled_repos)


def needs_repositories(step: Step, actions: Actions) -> bool:
    """Whether the step, if it stays, may use the repositories and keys that earlier steps set up."""
    command = step.command
    if actions.tool in ("pip", "uv") or chore_of(step, actions) or (actions.removed and not actions.packages):
        return False
    if command.name in _MANAGERS:
        return not any(word.text in ("--save", "clean", "autoremove") for word in command.words)
    edits = command.name not in ("rm", "mkdir", "echo", "printf", "tee") and any(
        path.startswith("/etc/yum.repos.d/") for path in _paths(command, with_output=False)
    )
    return (
        edits or bool(actions.packages) or any(gap.kind in ("installer", "unknown") for gap in actions.gaps)
    )


def changes_python(step: Step) -> bool:
    """Whether the step may make the Python that a later pip runs, or change which one that is."""
    text = " ".join(word.text for word in step.command.words)
    if _ONLY_LOOKS.fullmatch(step.command.name):
        return False
    links = step.command.name in ("ln", "alternatives", "update-alternatives") and re.search(
        "python|pip", text
    )
    return bool(links or _MAKES_PYTHON.search(text.replace("/venv/", "/")))


def prepares_system(step: Step) -> bool:
    """Whether a later install of system packages has another result if it comes before the step."""
    text = " ".join([step.command.name, *(word.text for word in step.command.words[1:])])
    return bool(re.match(r"debconf-set-selections|dpkg-divert|apt-mark showmanual", text))


def kinds_held_back(step: Step, actions: Actions) -> tuple[Kind, ...]:
    """The kinds that a block must not install above this step, if the Dockerfile had them below it."""
    command = step.command
    paths = [path for path in _paths(command) if not _MANAGER_SETTINGS.fullmatch(path)]
    if _ONLY_LOOKS.fullmatch(command.name):
        paths = [path for path in paths if command.output and path == command.path(command.output.text)]
        if not paths or paths == ["/dev/null"]:
            return ()
    if command.name == "mkdir" and any(word.text in ("-p", "--parents") for word in command.words):
        return ()
    if actions.tool in ("pip", "uv") or changes_python(step):
        return ("files", "wheels")
    removes = bool(actions.removed)
    if removes or _CHANGES_SYSTEM.fullmatch(command.name) or any(map(_SYSTEM_PATH.fullmatch, paths)):
        return KINDS
    # It may build a Python, or what an sdist needs, or look for libraries as `configure` does.
    return ("files",) if command.name in ("rm", "mkdir", "chmod", "chown", "touch") else KINDS


def kinds_held_back_by(instruction: Instruction) -> tuple[Kind, ...]:
    """The same, for an instruction other than RUN."""
    if instruction.name in ("COPY", "ADD") and instruction.words:
        target = instruction.words[-1]
        if _SYSTEM_PATH.fullmatch(target) and not _MANAGER_SETTINGS.fullmatch(target):
            return KINDS
        is_from_stage = any(flag.startswith("--from") for flag in instruction.flags)
        return ("files", "wheels") if is_from_stage else ("files",)
    if instruction.name == "WORKDIR":  # it makes a folder, which belongs to the user of the moment
        return ("files",)
    names = (word.partition("=")[0] for word in instruction.words)
    if instruction.name in ("ARG", "ENV") and any(map(READ_BY_SCRIPTS.fullmatch, names)):
        return KINDS
    return ("wheels",) if instruction.name == "ENV" else ()


def _paths(command: Command, *, with_output: bool = True) -> list[str]:
    words = [*command.words[1:], *([command.output] if command.output and with_output else [])]
    return [command.path(word.text.strip("\"'")) for word in words if not word.text.startswith("-")]
