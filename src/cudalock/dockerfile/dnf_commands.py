"""What a dnf, yum, microdnf or rpm command asks for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from cudalock.dockerfile.actions import Actions, Gap, download, installs_elsewhere, quoted, removal
from cudalock.dockerfile.arguments import Arguments
from cudalock.dockerfile.words import Word, last_part
from cudalock.model.manifest_format import MODULE_STREAM
from cudalock.model.named_files import is_lockable_url

# Programs that stand for one of dnf's commands.
_SHORTCUTS = {
    "yum-config-manager": "config-manager",
    "yumdownloader": "download",
    "yum-builddep": "builddep",
    "debuginfo-install": "debuginfo-install",
}
DNF_PROGRAMS = ("dnf", "dnf5", "dnf-3", "dnf4", "yum", "microdnf", "tdnf", *_SHORTCUTS)

_WITH_VALUE = (
    *("-c", "-d", "-e", "-x", "-R", "--config", "--setopt", "--installroot", "--releasever", "--forcearch"),
    *("--repo", "--repoid", "--enablerepo", "--disablerepo", "--enable-repo", "--disable-repo", "--color"),
    *("--exclude", "--excludepkgs", "--disableexcludes", "--disableplugin", "--enableplugin", "--advisory"),
    *("--repofrompath", "--add-repo", "--from-repofile", "--from-repo", "--id", "--downloaddir", "--destdir"),
    *("--rpmverbosity", "--errorlevel", "--debuglevel", "--setvar", "--cve", "--sec-severity", "--comment"),
)
_INSTALL = (
    *("install", "in", "localinstall", "install-n", "install-na", "install-nevra", "reinstall", "rei"),
    *("downgrade", "dg", "swap", "groupinstall", "groupupdate", "groupupgrade"),
    *("moduleinstall", "moduleupdate"),
)
_UPGRADE = (
    *("upgrade", "update", "up", "upgrade-to", "update-to", "localupdate"),
    *("upgrade-minimal", "update-minimal", "up-min"),
    *("distro-sync", "distrosync", "dsync", "distribution-synchronization"),
)
_INDIRECT = ("builddep", "build-dep", "debuginfo-install", "shell", "do")
NO_WEAK_DEPS = re.compile(r"install_weak_deps\s*=\s*(0|false|no|off)\b", re.IGNORECASE)
_NO_PLUGINS = re.compile(r"plugins=(0|false|no|off)", re.IGNORECASE)
_RPM_FILE_HINT = "name its URL in `rpms`; if it only adds a repository, give that in [repos]"


def read_dnf(tool: str, words: Sequence[Word], place: str) -> Actions:
    arguments = Arguments.parse(words, _WITH_VALUE)
    actions = Actions(tool, ignores_hold=_ignores_hold(tool, arguments))
    operands = list(arguments.operands)
    if tool in _SHORTCUTS:
        operands.insert(0, Word(_SHORTCUTS[tool], place))
    _added_repos(arguments, actions)
    if not operands or not actions.known(operands[:1]) or arguments.has("--assumeno"):
        return actions
    if operands[0].text == "download" or arguments.has("--downloadonly"):
        actions.gaps.append(download(place, tool, "RPMs"))
        return actions
    verb, names = operands[0].text, operands[1:]
    if verb in ("group", "groups", "module") and names:
        verb, names = verb.removesuffix("s") + names[0].text, names[1:]
    if verb in _UPGRADE and not names:
        actions.gaps.append(_upgrade(tool, verb, arguments, place))
    elif verb in (*_INSTALL, *_UPGRADE):
        _install(verb, names, arguments, actions, place)
    elif verb in ("moduleenable", "moduleswitch-to"):
        _modules(names, actions)
    elif verb == "config-manager":
        actions.enabled_repos += _enabled_for_good(names, arguments)
    elif verb in ("copr", "moduledisable"):
        what = "a Copr repository" if verb == "copr" else "`module disable`"
        hint = "add it under [repos]" if verb == "copr" else "name the stream that you want in `modules`"
        actions.gaps.append(Gap("unread", place, f"{what} was not imported", hint))
    elif verb == "versionlock":
        command = names[0].text if names else "list"
        actions.lifts_hold = command in ("clear", "delete", "del")
        actions.hold = command != "list" and not actions.lifts_hold
    elif verb in ("remove", "erase", "rm", "autoremove") and names:
        actions.removed = names
        actions.gaps.append(removal(place))
    elif verb in _INDIRECT or any(name.text in ("install", "upgrade", "update") for name in names):
        command = tool if tool in _SHORTCUTS else f"{tool} {verb}"
        message = f"only a build can tell what {quoted(command)} installs"
        actions.gaps.append(Gap("unknown", place, message, "name the packages"))
    actions.docs = _wants_docs(arguments)
    return actions


def _wants_docs(arguments: Arguments) -> bool | None:
    """dnf adds the flags of a `tsflags` option to those of dnf.conf, and an empty one drops those."""
    settings = (word.text.replace(" ", "").partition("=") for word in arguments.values("--setopt"))
    flags = [value.split(",") for key, _, value in settings if key == "tsflags"]
    if arguments.has("--nodocs", "--no-docs") or any("nodocs" in own for own in flags):
        return False
    return True if [""] in flags else None


def _ignores_hold(tool: str, arguments: Arguments) -> bool:
    disabled = (name for word in arguments.values("--disableplugin") for name in word.text.split(","))
    is_off = arguments.has("--noplugins") or any(fnmatchcase("versionlock", name) for name in disabled)
    is_off |= any(_NO_PLUGINS.fullmatch(word.text) for word in arguments.values("--setopt"))
    return is_off or tool in ("microdnf", "tdnf")


def _added_repos(arguments: Arguments, actions: Actions) -> None:
    actions.repos += (("", url) for url in actions.known(arguments.values("--add-repo", "--from-repofile")))
    for pair in actions.known(arguments.values("--repofrompath")):
        repo_id, _, url = pair.text.partition(",")
        actions.repos.append((repo_id, replace(pair, text=url)))
    for ids in arguments.values("--enablerepo", "--enable-repo"):
        actions.enabled_repos += (replace(ids, text=text) for text in ids.text.split(","))


def _enabled_for_good(names: list[Word], arguments: Arguments) -> list[Word]:
    """The ids that config-manager enables: `--set-enabled ID` in dnf 4, `setopt ID.enabled=1` in dnf5."""
    if arguments.has("--set-enabled", "--enable"):
        return names
    settings = (*names, *arguments.values("--setopt"))
    return [replace(w, text=m[1]) for w in settings if (m := re.fullmatch(r"(.+)\.enabled=(1|true)", w.text))]


def _modules(names: list[Word], actions: Actions) -> None:
    for name in actions.known(names):
        if not _take_stream(name, actions):
            message = f"the module {quoted(name.text)} names no stream"
            actions.gaps.append(Gap("unread", name.place, message, "add NAME:STREAM to `modules`"))


def _take_stream(name: Word, actions: Actions) -> bool:
    stream = re.fullmatch(MODULE_STREAM, name.text.removeprefix("@").partition("/")[0], re.ASCII)
    if stream:
        actions.modules.append(replace(name, text=stream[0]))
    return bool(stream)


def _upgrade(tool: str, verb: str, arguments: Arguments, place: str) -> Gap:
    message = f"`{tool} {verb}` moves packages to whatever is newest"
    if "min" in verb or arguments.has("--security", "--sec-severity", "--advisory", "--cve"):
        hint = "take the fixes with `cudalock resolve --security`"
    elif "sync" in verb:
        hint = "set upgrade-base = true in the stage; unlike this command, it downgrades nothing"
    elif arguments.has("-x", "--exclude", "--excludepkgs"):
        hint = "set upgrade-base = true in the stage, and excludepkgs in the repositories"
    else:
        return Gap("upgrade", place, message)
    return Gap("other-upgrade", place, message, hint)


def _install(verb: str, names: list[Word], arguments: Arguments, actions: Actions, place: str) -> None:
    settings = [word.text for word in arguments.values("--setopt")]
    actions.weak_deps = not any(map(NO_WEAK_DEPS.fullmatch, settings))
    actions.allow_erasing = arguments.has("--allowerasing") or verb == "swap"
    if verb == "swap" and names:
        actions.removed = names[:1]
        message = f"this removes {quoted(names[0].text)}, which a manifest can't say"
        actions.gaps.append(Gap("unread", place, message, "drop it from `rpms`, if the stage has it there"))
    if not names:
        hint = "if an ARG holds the packages, give --build-arg"
        actions.gaps.append(Gap("unknown", place, f"`{actions.tool} {verb}` names no package", hint))
    actions.gaps += map(installs_elsewhere, arguments.values("--installroot"))
    for pattern in arguments.values("-x", "--exclude", "--excludepkgs"):
        message, hint = f"{quoted(pattern.text)} is excluded here", "set `excludepkgs` on its repository"
        actions.gaps.append(Gap("unread", pattern.place, message, hint))
    for name in actions.known(names[1:] if verb == "swap" else names):
        if verb.startswith("module") or re.match(rf"@{MODULE_STREAM}", name.text):
            _take_stream(name, actions)
            message = f"only the repository can tell which packages the module {quoted(name.text)} installs"
            actions.gaps.append(Gap("unknown", name.place, message, "name the packages"))
        elif name.text.endswith(".rpm") and is_lockable_url(name.text):
            actions.packages.append(name)
        elif name.text.endswith(".rpm") or "://" in name.text:
            _rpm_file(name, actions)
        elif not name.text.strip() or re.search(r"--|[-=:]$", name.text):
            message = f"{quoted(name.text)} is not a whole package spec"
            actions.gaps.append(Gap("unknown", name.place, message, "if an ARG is empty, give --build-arg"))
        elif not name.text.isprintable():
            message = f"{quoted(name.text)} has a character that can't be seen, such as a colour code"
            actions.gaps.append(Gap("unknown", name.place, message, "retype it"))
        else:
            actions.packages.append(replace(name, text=f"@{name.text}") if verb.startswith("group") else name)


def _rpm_file(name: Word, actions: Actions) -> None:
    if last_part(name.text).startswith("epel-release-"):
        actions.packages.append(replace(name, text="epel-release"))  # EPEL serves its own release package
    else:
        message = f"{actions.tool} installs the file {quoted(name.text)}"
        actions.gaps.append(Gap("foreign", name.place, message, _RPM_FILE_HINT, last_part(name.text)))


def read_rpm(tool: str, words: Sequence[Word], place: str) -> Actions:
    arguments = Arguments.parse(words, ("--root", "--dbpath", "--prefix"))
    actions = Actions(tool, ignores_hold=True)
    options = " ".join(name for name, _ in arguments.options)
    installs = re.search(r"(^| )(--install|--reinstall|--upgrade|--freshen|-[vh]*[iUF][vh]*)( |$)", options)
    if arguments.has("--import"):
        actions.keys = [key for key in arguments.operands if key.known]
    elif installs and not re.search(r"(^| )(-q|--query)", options):  # in a query, -i means "info"
        for name in actions.known(list(arguments.operands)):
            _rpm_file(name, actions)
    elif re.search(r"(^| )(--erase|-[vh]*e[vh]*)( |$)", options) and not arguments.has("--test"):
        actions.removed = list(arguments.operands)
        actions.gaps.append(removal(place))
    return actions
