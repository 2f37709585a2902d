"""The manifest's TOML: parsed and normalised once, and written back as a lock's `[input]`."""

import re
from collections.abc import Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from cudalock.errors import InputError
from cudalock.findings import allowable_codes
from cudalock.model.distros import normal_distro, presets
from cudalock.model.manifest import (
    ARCHES,
    DEFAULT_INDEX,
    VARIABLE,
    VARIABLE_NAMES,
    Index,
    Manifest,
    Repo,
    Stage,
    Target,
    Tls,
    normal_arch,
)
from cudalock.model.requirements import INDEX_OPTIONS, normal_requirement, project_name, read_requirements
from cudalock.plumbing.files import read_text, shown
from cudalock.plumbing.toml_tables import Table, parse_toml
from cudalock.plumbing.words import suggest

MAX_STAGE_DEPTH = 64
MODULE_STREAM = r"\w[\w.+-]*:\w[\w.+-]*"

_TLS_KEYS = tuple(field.name for field in fields(Tls))
_REPO_KEYS = (
    *("baseurl", "metalink", "mirrorlist", "gpgkey", "gpgcheck", "repo_gpgcheck", "enabled", "priority"),
    *("excludepkgs", "includepkgs", "module_hotfixes", "fingerprints", "archives", "koji", "short-lived"),
    *_TLS_KEYS,
)
_ARCH_KEYS = (
    *("image", "rpmdb", "rpms", "wheels", "requirements", "constraints"),
    *("modules", "provided", "omit-wheels", "allow"),
)
_STAGE_KEYS = (*_ARCH_KEYS, "parent", "weak-deps", "allow-erasing", "from", "interpreter", "hold", "arch")
_DNF_SPELLING = ("repo_gpgcheck", "module_hotfixes")


def read_manifest(path: Path) -> Manifest:
    return parse_manifest(Table(parse_toml(read_text(path), shown(path)), shown(path)), path.parent)


def parse_manifest(document: Table, folder: Path | None) -> Manifest:
    """`folder` is where requirements files are; a lock's `[input]` has none."""
    document.allow_only(("target", "repos", "indexes", "stages"))
    target = _target(document.table("target"))
    stages = {name: _stage(name, table, target, folder) for name, table in document.named_tables("stages")}
    if not stages:
        raise document.error("stages", "is missing", 'add [stages.base] with rpms = ["..."] or wheels')
    manifest = Manifest(
        target, _repos(document, target), _indexes(document), _parents_first(stages, document)
    )
    _check_stages(manifest, document)
    return manifest


def manifest_as_table(manifest: Manifest) -> dict[str, Any]:
    """The manifest's meaning: defaults and what a preset gives are left out."""
    preset = _repos(Table({}, "preset"), manifest.target)
    repos = {key: _changed(repo, preset.get(key, Repo(key))) for key, repo in manifest.repos.items()}
    table = {
        "target": _changed(manifest.target, Target(arch=())),
        "repos": {key: repo for key, repo in repos.items() if repo},
        "indexes": {name: _changed(index, Index(name, "")) for name, index in manifest.indexes.items()},
        "stages": {name: _changed(stage, Stage(name)) for name, stage in sorted(manifest.stages.items())},
    }
    return {key: value for key, value in table.items() if value}


def manifest_differences(old: Manifest, new: Manifest) -> list[str]:
    """One line for each key whose meaning differs."""
    before, after = (dict(_flattened(manifest_as_table(manifest))) for manifest in (old, new))
    lines = []
    for key in sorted(before.keys() | after.keys()):
        was, now = before.get(key), after.get(key)
        if was == now:
            continue
        if isinstance(was, list) or isinstance(now, list):
            added = [f"+{item}" for item in now or () if item not in (was or ())]
            removed = [f"-{item}" for item in was or () if item not in (now or ())]
            lines.append(f"{key}: {', '.join(added + removed) or 'in another order'}")
        else:
            lines.append(f"{key}: {'unset' if was is None else was} -> {'unset' if now is None else now}")
    return lines


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, "empty" if value == {} else value


def _changed(value: Target | Repo | Index | Stage, default: object) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for field in fields(value):
        item = getattr(value, field.name)
        if field.compare and item != getattr(default, field.name):
            key = field.name if field.name in _DNF_SPELLING else field.name.rstrip("_").replace("_", "-")
            if isinstance(item, dict):
                item = {arch: _changed(stage, Stage(stage.name)) for arch, stage in item.items()}
            table[key] = list(item) if isinstance(item, tuple) else item
    return table


def _as_set(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


def _arch(text: str) -> str:
    if (arch := normal_arch(text)) not in ARCHES:
        raise ValueError(f"{text!r} is not one of {', '.join(ARCHES)}")
    return arch


def _target(table: Table) -> Target:
    table.allow_only(field.name for field in fields(Target))
    distro = normal_distro(table.text("distro", ""))
    preset = presets().get(distro) if distro else None
    if distro and not preset:
        raise table.error("distro", f"is not a known distribution: {distro!r}", suggest(distro, presets()))
    return Target(
        distro=distro,
        arch=_as_set(table.each("arch", _arch)) or ("x86_64",),
        cuda=table.version("cuda", r"\d{1,3}\.\d{1,3}(\.\d{1,3})?", "13.4.1"),
        python=table.version("python", r"3\.\d{1,2}(\.\d{1,3})?", "3.12"),
        glibc=table.version("glibc", r"2\.\d{1,3}", "2.34") or (preset.glibc if preset else ""),
        releasever=table.version("releasever", r"[\w.-]+", "9") or (preset.releasever if preset else ""),
    )


def _repos(document: Table, target: Target) -> dict[str, Repo]:
    given = dict(document.named_tables("repos"))
    preset = dict(presets()[target.distro].repos) if target.distro else {}
    if not target.cuda and "cuda" not in given:
        preset.pop("cuda", None)
    repos = {}
    for repo_id in sorted(preset.keys() | given.keys()):
        data = preset.get(repo_id, {}) | (given[repo_id].data if repo_id in given else {})
        table = Table(
            data, document.source, f"{document.table('repos').path}.{repo_id}", strict=document.strict
        )
        repos[repo_id] = _repo(repo_id, table, target)
    return repos


def _fingerprint(text: str) -> str:
    digits = text.replace(" ", "").upper().removeprefix("0X")
    if not re.fullmatch(r"[0-9A-F]+", digits) or len(digits) not in (8, 16, 40, 64):
        raise ValueError(f"{text!r} is not a key's fingerprint")
    return digits


def _tls(table: Table) -> Tls:
    return Tls(table.flag("sslverify", True), *(table.text(key, "") for key in _TLS_KEYS[1:]))


def _repo(repo_id: str, table: Table, target: Target) -> Repo:
    table.allow_only(_REPO_KEYS)
    if "baseurl" not in table:
        hint = "the lock records a baseurl; a metalink or mirror list only adds places to fetch from"
        raise table.error("baseurl", "is missing", hint)

    def globs(key: str) -> tuple[str, ...]:
        return _as_set(word for text in table.texts(key) for word in text.replace(",", " ").split())

    repo = Repo(
        id=repo_id,
        baseurl=_without_slash(table.location("baseurl")),
        metalink=table.location("metalink", ""),
        mirrorlist=table.location("mirrorlist", ""),
        gpgkey=_as_set(table.locations("gpgkey")),
        gpgcheck=table.flag("gpgcheck", True),
        repo_gpgcheck=table.flag("repo_gpgcheck", False),
        enabled=table.flag("enabled", True),
        priority=min(table.number("priority", 99), 1 << 20),
        excludepkgs=globs("excludepkgs"),
        includepkgs=globs("includepkgs"),
        module_hotfixes=table.flag("module_hotfixes", False),
        fingerprints=_as_set(table.each("fingerprints", _fingerprint)),
        archives=tuple(map(_without_slash, table.locations("archives"))),
        koji=_without_slash(table.location("koji", "")),
        short_lived=table.flag("short-lived", False),
        tls=_tls(table),
    )
    if repo.enabled and not repo.gpgkey and (repo.gpgcheck or repo.repo_gpgcheck):
        hint = "give the signing key's URL, or set gpgcheck = false for a repository that is not signed"
        raise table.error("gpgkey", "is missing", hint)
    for key in ("baseurl", "metalink", "mirrorlist", "gpgkey", "archives"):
        for match in VARIABLE.finditer(" ".join(table.texts(key) if table.data.get(key) else ())):
            name = match[1] or match[2]
            if name not in VARIABLE_NAMES or (name == "releasever_minor" and key != "archives"):
                raise table.error(key, f"uses ${name}, which has no value", "write the value in its place")
            if name == "releasever" and not target.releasever:
                raise table.error(key, "uses $releasever", 'set target.distro, or target.releasever = "9"')
    return repo


def _without_slash(location: str) -> str:
    return location.rstrip("/").removeprefix("./") or location


def _indexes(document: Table) -> dict[str, Index]:
    indexes: dict[str, Index] = {}
    owners: dict[str, str] = {}
    for name, table in document.named_tables("indexes"):
        table.allow_only(("url", "packages", *_TLS_KEYS))
        packages = _as_set(map(project_name, table.texts("packages")))
        if not packages and name != DEFAULT_INDEX:
            hint = "list the projects that it serves, or name it [indexes.default] to serve the rest"
            raise table.error("packages", "is missing", hint)
        for package in packages:
            if owners.setdefault(package, name) != name:
                problem = f"lists {package}, and so does indexes.{owners[package]}"
                raise table.error("packages", problem, "bind each project to one index")
        indexes[name] = Index(name, _without_slash(table.location("url")), packages, _tls(table))
    return indexes


def _matching(pattern: str, form: str, text: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise ValueError(f"{text!r} is not {form}")
    return text


def _allowance(text: str) -> str:
    code = _matching(r"[a-z-]+:\S+", "code:package", text).partition(":")[0]
    if code not in allowable_codes():
        raise ValueError(f"{code} is not a finding that can be allowed; {suggest(code, allowable_codes())}")
    return text


def _rpm_spec(text: str) -> str:
    if text.startswith("-"):
        raise ValueError(f"{text!r} is an option of dnf, not a package")
    if text.endswith(".rpm") or "://" in text:
        raise ValueError("an RPM file can't be locked on its own; put it in a repository")
    if text.count("(") != text.count(")") and not text.startswith("/"):
        raise ValueError(f"{text!r} has unbalanced parentheses")
    if not text.startswith(("/", "@", "(")):
        text = re.sub(r"\s*(<=|>=|==|<|>|=)\s*(?=[^)]*$)", r" \1 ", text).replace(" == ", " = ")
    return " ".join(text.split())


def _stage(name: str, table: Table, target: Target, folder: Path | None) -> Stage:
    table.allow_only(_STAGE_KEYS)
    adjustments = {}
    for key, adjustment in table.named_tables("arch"):
        adjustment.allow_only(_ARCH_KEYS)
        if (arch := normal_arch(key)) not in target.arch:
            raise table.error(f"arch.{key}", "is not in target.arch", suggest(arch, target.arch))
        if "parent" in table and ("image" in adjustment or "rpmdb" in adjustment):
            raise table.error(f"arch.{key}", "gives a base to a stage that has a parent")
        if (extra := _packages(name, adjustment, folder)) != Stage(name):
            adjustments[arch] = extra
    return replace(
        _packages(name, table, folder),
        parent=table.name("parent", ""),
        weak_deps=table.flag("weak-deps", False),
        allow_erasing=table.flag("allow-erasing", False),
        from_=_image_name(table, "from"),
        interpreter=table.text("interpreter", ""),
        hold=table.flag("hold", False),
        arch=dict(sorted(adjustments.items())),
    )


def _image_name(table: Table, key: str) -> str:
    name = table.text(key, "").strip().removeprefix("docker://")
    local = key == "image" and name.startswith(("oci:", "docker-archive:"))
    if name and not local and not re.fullmatch(r"[\w\[][\w.:/\[\]-]*(@sha256:[0-9a-f]{64})?", name, re.ASCII):
        hint = "write it like quay.io/pypa/manylinux_2_34_x86_64:TAG, with no scheme and no credentials"
        raise table.error(key, "is not an image's name", hint)
    return name


def _packages(name: str, table: Table, folder: Path | None) -> Stage:
    """The keys that a stage and its adjustment for an architecture share."""
    if len(starts := [key for key in ("image", "rpmdb", "parent") if key in table]) > 1:
        raise table.error(starts[1], f"can't be given with `{starts[0]}`", "a stage has one starting point")
    if starts and not table.text(starts[0]).strip():  # such as a template's unset variable
        raise table.error(starts[0], "is empty", "give it a value, or leave the key out")
    hint = "write a requirement such as torch==2.14.0"
    wheels = list(table.each("wheels", normal_requirement, hint))
    constraints = list(table.each("constraints", normal_requirement, hint))
    for file in table.texts("requirements"):
        if folder is None or not (folder / file).is_file():
            raise table.error(
                "requirements", f"names {file}, which is missing", "paths start from the manifest"
            )
        found = read_requirements(folder / file)
        # Index lines are for pip; the manifest binds each project to its index.
        for line in (line for line in found.options if line.option not in INDEX_OPTIONS):
            raise InputError(f"{line.place}: {line.option} can't be locked", hint="name wheels of an index")
        wheels += found.requirements
        constraints += found.constraints
    return Stage(
        name=name,
        image=_image_name(table, "image"),
        rpmdb=_without_slash(table.text("rpmdb", "")),
        rpms=_as_set(table.each("rpms", _rpm_spec)),
        wheels=_as_set(wheels),
        constraints=_as_set(constraints),
        modules=_as_set(table.each("modules", lambda text: _matching(MODULE_STREAM, "name:stream", text))),
        provided=_as_set(table.each("provided", _rpm_spec)),
        omit_wheels=_as_set(map(project_name, table.texts("omit-wheels"))),
        allow=_as_set(table.each("allow", _allowance)),
    )


def _parents_first(stages: dict[str, Stage], document: Table) -> dict[str, Stage]:
    ordered: dict[str, Stage] = {}
    for name in stages:
        chain = [name]
        while parent := stages[chain[-1]].parent:
            key = f"stages.{chain[-1]}.parent"
            if parent not in stages:
                raise document.error(key, f"names no stage: {parent!r}", suggest(parent, stages))
            if parent in chain:
                raise document.error(key, f"makes a loop: {' -> '.join([*chain, parent])}")
            chain.append(parent)
            if len(chain) > MAX_STAGE_DEPTH:
                raise document.error(key, f"makes a chain of more than {MAX_STAGE_DEPTH} stages")
        ordered |= {link: stages[link] for link in reversed(chain)}
    return ordered


def _check_stages(manifest: Manifest, document: Table) -> None:
    target = manifest.target
    for stage in (stage.for_arch(arch) for stage in manifest.stages.values() for arch in target.arch):
        if len({stream.partition(":")[0] for stream in stage.modules}) < len(stage.modules):
            raise document.error(f"stages.{stage.name}.modules", "has two streams of one module", "keep one")
        if stage.wheels and not target.python:
            raise document.error("target.python", "is needed for wheels", 'add python = "3.12"')
        if stage.wheels and not target.glibc:
            raise document.error("target.glibc", "is needed for wheels", 'add glibc = "2.34", or a distro')
        if stage.rpms and not any(repo.enabled for repo in manifest.repos.values()):
            hint = 'set target.distro = "almalinux-9", or add a [repos.ID] table'
            raise document.error(f"stages.{stage.name}.rpms", "has no repository to come from", hint)
