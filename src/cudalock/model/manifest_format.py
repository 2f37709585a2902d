"""The manifest's TOML: parsed and normalised once, and written back as a lock's `[input]`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cudalock.findings import allowable_codes
from cudalock.model.builds_format import read_builds, sdist_pattern
from cudalock.model.days import read_day
from cudalock.model.debs import normal_deb_spec
from cudalock.model.distros import normal_distro, presets
from cudalock.model.files_format import check_stage_files, file_as_table, read_files
from cudalock.model.gpus import DRIVER_HINT, GPU_HINT, parse_driver, parse_gpus
from cudalock.model.inputs.items import LastDay
from cudalock.model.manifest import (
    ARCHES,
    DEFAULT_INDEX,
    LOCAL_IMAGES,
    STAGE_LISTS,
    VARIABLE_NAMES,
    Index,
    Manifest,
    Repo,
    Stage,
    Target,
    Tls,
    normal_arch,
    variables_in,
)
from cudalock.model.manifest_files import StageFiles, with_extended
from cudalock.model.named_files import checked_file_spec, is_file_spec, named_files
from cudalock.model.requirements import (
    REQUIREMENT_HINT,
    normal_package_override,
    normal_requirement,
    project_name,
)
from cudalock.model.sdists import Build
from cudalock.model.target_variables import with_variables
from cudalock.plumbing.records import Readers, as_table, keys_of, read_record
from cudalock.plumbing.toml_tables import Table, read_table
from cudalock.plumbing.words import suggest

MAX_STAGE_DEPTH = 64
MODULE_STREAM = r"\w[\w.+-]*:\w[\w.+-]*"

_MODULE_HINT = "write it as `import` takes it, such as sklearn for scikit-learn"
_REPO_KEYS = {*keys_of(Repo), *keys_of(Tls)} - {"id", "tls"}
_INDEX_KEYS = {*keys_of(Index), *keys_of(Tls)} - {"name", "tls"}
_STAGE_KEYS = {*keys_of(Stage), "requirements"} - {"name"}
_ARCH_KEYS = {"image", "rpmdb", "requirements", "imports", *(name.replace("_", "-") for name in STAGE_LISTS)}
# Those of a stage, and those of a repository.
_KEYS_FOR_RPMS = (
    ("rpms", "modules", "rpmdb", "docs"),
    ("metalink", "mirrorlist", "module_hotfixes", "koji", "excludepkgs", "includepkgs"),
)
_KEYS_FOR_DEBS = (("debs",), ("suites", "components", "check-valid-until"))


def read_manifest(path: Path) -> Manifest:
    return parse_manifest(read_table(path), path.parent)


def parse_manifest(document: Table, folder: Path | None) -> Manifest:
    """The paths of the files that it names start in `folder`. It is None for a lock's `[input]`."""
    document = with_extended(document, folder) if folder else document
    document.allow_only(("extends", "target", "repos", "indexes", "stages", "builds", "files"))
    target = _target(document.table("target"))
    document = with_variables(document, target) if folder else document
    files = StageFiles(folder)
    stages = {name: _stage(name, table, target, files) for name, table in document.named_tables("stages")}
    if not stages:
        raise document.error("stages", "is missing", 'add [stages.base] with rpms = ["..."] or wheels')
    days = (item.day for items in files.items.values() for item in items if isinstance(item, LastDay))
    target = replace(target, as_of=target.as_of or min(days, default=""))
    repos, indexes = _repos(document, target), _indexes(document)
    manifest = Manifest(target, repos, indexes, _parents_first(stages, document), files.items)
    manifest = replace(manifest, builds=read_builds(document), files=read_files(document, target))
    _check_kinds(manifest, document)
    _check_stages(manifest, document)
    check_stage_files(manifest, document)
    return manifest


def manifest_as_table(manifest: Manifest) -> dict[str, Any]:
    """The manifest as a lock's `[input]`, without defaults and the values that its preset gives."""
    preset = _repos(Table({}, "preset"), manifest.target)
    repos = {key: as_table(repo, preset.get(key, Repo(key))) for key, repo in manifest.repos.items()}
    table = {
        "target": as_table(manifest.target, Target(arch=())),
        "repos": {key: repo for key, repo in repos.items() if repo},
        "indexes": {name: _index_as_table(index) for name, index in manifest.indexes.items()},
        "stages": {name: _stage_as_table(stage) for name, stage in sorted(manifest.stages.items())},
        "builds": {name: as_table(build, Build(name)) for name, build in manifest.builds.items()},
        "files": {name: file_as_table(file) for name, file in manifest.files.items()},
    }
    return {key: value for key, value in table.items() if value}


def _index_as_table(index: Index) -> dict[str, Any]:
    table = as_table(index, Index(index.name, ""))
    return table if index.packages or index.name == DEFAULT_INDEX else table | {"packages": []}


def _stage_as_table(stage: Stage) -> dict[str, Any]:
    table = as_table(replace(stage, arch={}), Stage(stage.name))
    if stage.arch:
        table["arch"] = {arch: _stage_as_table(extra) for arch, extra in stage.arch.items()}
    return table


def _as_set(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))


def _set_of(parse: Callable[[str], str], hint: str = "") -> Callable[[Table, str], tuple[str, ...]]:
    """A reader for a list whose order means nothing. `parse` normalises one item, or raises ValueError."""
    return lambda table, key: _as_set(table.each(key, parse, hint))


def _arch(text: str) -> str:
    if (arch := normal_arch(text)) not in ARCHES:
        raise ValueError(f"{text!r} is not one of {', '.join(ARCHES)}")
    return arch


def _target(table: Table) -> Target:
    table.allow_only(keys_of(Target))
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
        gpus=_gpus(table),
        driver=_driver(table),
        as_of=read_day(table, "as-of"),
    )


def _gpus(table: Table) -> tuple[str, ...]:
    named = table.each("gpus", lambda text: parse_gpus([text]), GPU_HINT)
    return _as_set(gpu.model or gpu.capability for gpus in named for gpu in gpus)


def _driver(table: Table) -> str:
    if "driver" not in table:
        return ""
    if isinstance(value := table.data["driver"], float):
        raise table.error("driver", "must be quoted", "without quotes, 570.10 reads as 570.1")
    try:
        return parse_driver(str(value))
    except ValueError as error:
        raise table.error("driver", f"is not valid: {error}", DRIVER_HINT) from None


def _repos(document: Table, target: Target) -> dict[str, Repo]:
    given = {repo_id: table.data for repo_id, table in document.named_tables("repos")}
    preset = dict(presets()[target.distro].repos) if target.distro else {}
    if not target.cuda and "cuda" not in given:
        preset.pop("cuda", None)
    merged = {key: preset.get(key, {}) | given.get(key, {}) for key in preset.keys() | given.keys()}
    tables = replace(document, data={"repos": merged}).named_tables("repos")
    return {repo_id: _repo(repo_id, table, target) for repo_id, table in tables}


def _fingerprint(text: str) -> str:
    digits = text.replace(" ", "").upper().removeprefix("0X")
    if not re.fullmatch(r"[0-9A-F]+", digits) or len(digits) not in (8, 16, 40, 64):
        raise ValueError(f"{text!r} is not a key's fingerprint")
    return digits


def _globs(table: Table, key: str) -> tuple[str, ...]:
    return _as_set(word for text in table.texts(key) for word in text.replace(",", " ").split())


def _repo(repo_id: str, table: Table, target: Target) -> Repo:
    table.allow_only(_REPO_KEYS)
    adjusts = "baseurl" not in table  # the base image's apt source of that name
    baseurl = "" if adjusts else _without_slash(table.location("baseurl"))
    tls = read_record(Tls, table, _READERS)
    repo = read_record(Repo, table, _READERS, id=repo_id, baseurl=baseurl, tls=tls)
    if repo.enabled and not adjusts and not repo.gpgkey and (repo.gpgcheck or repo.repo_gpgcheck):
        hint = "give the signing key's URL, or set gpgcheck = false for a repository that is not signed"
        raise table.error("gpgkey", "is missing", hint)
    if repo.suites and not repo.components and not adjusts:
        raise table.error("components", "is missing", 'add components = ["main"]')
    if repo.components and not repo.suites and not adjusts:
        raise table.error("suites", "is missing", "a flat repository has neither suites nor components")
    for key in ("baseurl", "metalink", "mirrorlist", "gpgkey", "archives"):
        for name in variables_in(" ".join(table.texts(key) if table.data.get(key) else ())):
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
        table.allow_only(_INDEX_KEYS)
        if "packages" not in table and name != DEFAULT_INDEX:
            hint = "list the projects that it serves, or name it [indexes.default] to serve the rest"
            raise table.error("packages", "is missing", hint)
        indexes[name] = read_record(Index, table, _READERS, name=name, tls=read_record(Tls, table, _READERS))
        for package in indexes[name].packages:
            if owners.setdefault(package, name) != name:
                problem = f"lists {package}, and so does indexes.{owners[package]}"
                raise table.error("packages", problem, "bind each project to one index")
    return indexes


def _matching(pattern: str, form: str, text: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise ValueError(f"{text!r} is not {form}")
    return text


def module_stream(text: str) -> str:
    return _matching(MODULE_STREAM, "name:stream", text)


def _apt_folder(text: str) -> str:
    return _matching(r"\w[\w.+-]*(/\w[\w.+-]*)*", "the name of one suite or component", text)


def _allowance(text: str) -> str:
    code = _matching(r"[a-z-]+:\S+", "code:package", text).partition(":")[0]
    if code not in allowable_codes():
        raise ValueError(f"{code} is not a finding that can be allowed; {suggest(code, allowable_codes())}")
    return text


def _module_name(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f"{text!r} is not a module's name")
    return text


def _or_file(spec: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: checked_file_spec(text) if is_file_spec(text) and text[0] != "-" else spec(text)


def _rpm_spec(text: str) -> str:
    if text.startswith("-"):
        raise ValueError(f"{text!r} is an option of dnf, not a package")
    if is_file_spec(text) or "://" in text:
        raise ValueError("a package's file or URL must be an item of `rpms`, with nothing before it")
    if text.count("(") != text.count(")") and not text.startswith("/"):
        raise ValueError(f"{text!r} has unbalanced parentheses")
    if not text.startswith(("/", "@", "(")):
        text = re.sub(r"\s*(<=|>=|==|<|>|=)\s*(?=[^)]*$)", r" \1 ", text).replace(" == ", " = ")
    return " ".join(text.split())


def _stage(name: str, table: Table, target: Target, files: StageFiles) -> Stage:
    table.allow_only(_STAGE_KEYS)
    adjustments = {}
    for key, adjustment in table.named_tables("arch"):
        adjustment.allow_only(_ARCH_KEYS)
        if (arch := normal_arch(key)) not in target.arch:
            raise table.error(f"arch.{key}", "is not in target.arch", suggest(arch, target.arch))
        if "parent" in table and ("image" in adjustment or "rpmdb" in adjustment):
            raise table.error(f"arch.{key}", "gives a base to a stage that has a parent")
        if (extra := files.added_to(_stage_keys(name, adjustment), adjustment, arch)) != Stage(name):
            adjustments[arch] = extra
    return replace(
        files.added_to(_stage_keys(name, table), table, ""), arch=dict(sorted(adjustments.items()))
    )


def _image_name(table: Table, key: str) -> str:
    name = table.text(key, "").strip().removeprefix("docker://")
    local = key == "image" and name.startswith(LOCAL_IMAGES)
    if name and not local and not re.fullmatch(r"[\w\[][\w.:/\[\]-]*(@sha256:[0-9a-f]{64})?", name, re.ASCII):
        hint = "write it like quay.io/pypa/manylinux_2_34_x86_64:TAG, with no scheme and no credentials"
        raise table.error(key, "is not an image's name", hint)
    return name


# The keys that need more than a check of their type. Any other key is just a field in `manifest.py`.
_READERS: Readers = {
    "metalink": partial(Table.location, default=""),
    "mirrorlist": partial(Table.location, default=""),
    "koji": lambda table, key: _without_slash(table.location(key, "")),
    "archives": lambda table, key: tuple(map(_without_slash, table.locations(key))),
    "gpgkey": lambda table, key: _as_set(table.locations(key)),
    "fingerprints": _set_of(_fingerprint),
    "priority": lambda table, key: min(table.number(key), 1 << 20),
    "excludepkgs": _globs,
    "includepkgs": _globs,
    "url": lambda table, key: _without_slash(table.location(key)),
    "packages": _set_of(project_name),
    "image": _image_name,
    "from": _image_name,
    "rpmdb": lambda table, key: _without_slash(table.text(key)),
    "parent": Table.name,
    "rpms": _set_of(_or_file(_rpm_spec)),
    "debs": _set_of(_or_file(normal_deb_spec)),
    "suites": _set_of(_apt_folder),
    "components": _set_of(_apt_folder),
    "provided": _set_of(_rpm_spec),
    "modules": _set_of(module_stream),
    "wheels": _set_of(normal_requirement, REQUIREMENT_HINT),
    "constraints": _set_of(normal_requirement, REQUIREMENT_HINT),
    "overrides": _set_of(normal_requirement, REQUIREMENT_HINT),
    "package-overrides": _set_of(normal_package_override),
    "omit-wheels": _set_of(project_name),
    "docs": Table.flag,
    "keep-wheels": _set_of(project_name),
    "sdists": _set_of(sdist_pattern),
    "allow": _set_of(_allowance),
    "imports": lambda table, key: tuple(dict.fromkeys(table.each(key, _module_name, _MODULE_HINT))),
    tuple[str, ...]: _set_of(str),
}


def _stage_keys(name: str, table: Table) -> Stage:
    """The stage that one table gives: `[stages.NAME]` less its `arch`, or `[stages.NAME.arch.ARCH]`."""
    if len(starts := [key for key in ("image", "rpmdb", "parent") if key in table]) > 1:
        raise table.error(starts[1], f"can't be given with `{starts[0]}`", "a stage has one starting point")
    if starts and not table.text(starts[0]).strip():  # such as a template's unset variable
        raise table.error(starts[0], "is empty", "give it a value, or leave the key out")
    return read_record(Stage, table, _READERS, name=name, arch={})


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
        ordered |= {member: stages[member] for member in reversed(chain)}
    return ordered


def _check_kinds(manifest: Manifest, document: Table) -> None:
    """Refuse the keys for the other kind of system package, which would have no effect."""
    kind, distro = manifest.system_kind, manifest.target.distro
    problem = f"doesn't apply to {distro}, which has {kind}" if distro else f"doesn't go with {kind}"
    stage_keys, repo_keys = _KEYS_FOR_RPMS if manifest.has_debs else _KEYS_FOR_DEBS
    for stage in (
        stage.for_arch(arch) for stage in manifest.stages.values() for arch in manifest.target.arch
    ):
        for key in filter(as_table(stage).__contains__, stage_keys):
            hint = f"write `{kind}`" if key in ("rpms", "debs") else ""
            raise document.error(f"stages.{stage.name}.{key}", problem, hint)
    for repo in manifest.repos.values():
        if not repo.baseurl and not manifest.has_debs:
            hint = "the lock records a baseurl; a metalink or mirror list only adds places to fetch from"
            raise document.error(f"repos.{repo.id}.baseurl", "is missing", hint)
        for key in filter(as_table(repo).__contains__, repo_keys):
            if distro or manifest.has_debs or any(stage.rpms for stage in manifest.stages.values()):
                raise document.error(f"repos.{repo.id}.{key}", problem)


def _check_stages(manifest: Manifest, document: Table) -> None:
    target = manifest.target
    for stage in (stage.for_arch(arch) for stage in manifest.stages.values() for arch in target.arch):
        if len({stream.partition(":")[0] for stream in stage.modules}) < len(stage.modules):
            raise document.error(f"stages.{stage.name}.modules", "has two streams of one module", "keep one")
        if stage.wheels and not target.python:
            raise document.error("target.python", "is needed for wheels", 'add python = "3.12"')
        if stage.wheels and not target.glibc:
            raise document.error("target.glibc", "is needed for wheels", 'add glibc = "2.34", or a distro')
        has_repos = any(repo.enabled and repo.baseurl for repo in manifest.repos.values())
        if manifest.has_debs:
            has_repos |= all(manifest.lineage(stage.name, arch)[0].image for arch in target.arch)
        for file in named_files(manifest, stage.packages, target.arch[0]):
            if unset := variables_in(file.url):
                key, hint = f"stages.{stage.name}.{manifest.system_kind}", "write the value in its place"
                raise document.error(key, f"uses ${unset[0]}, which has no value", hint)
        if (stage.upgrade_base or not all(map(is_file_spec, stage.packages))) and not has_repos:
            fix = "name an `image`" if manifest.has_debs else 'set target.distro = "almalinux-9"'
            hint = f"{fix}, or add a [repos.ID] table"
            key = manifest.system_kind if stage.packages else "upgrade-base"
            raise document.error(f"stages.{stage.name}.{key}", "has no repository to come from", hint)
