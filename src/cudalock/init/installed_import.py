"""An image, or a list of its RPMs, as a draft's stages and as a first lock that has seen its packages."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cudalock.dockerfile.actions import Actions, Gap, WheelRequest
from cudalock.dockerfile.words import Word
from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.init.apt_sources import add_sources
from cudalock.init.clues import note_image
from cudalock.init.draft import FIRST_STAGE, Draft, Weight
from cudalock.init.image import Subject
from cudalock.init.indexes import add_wheels
from cudalock.init.installed import Installed
from cudalock.init.installed_packages import added_packages, note_packages, package_specs, seen_packages
from cudalock.init.installed_wheels import PythonImport, import_python
from cudalock.init.pinned_wheels import note_versions
from cudalock.init.repo_file import import_repo_file
from cudalock.model.distros import presets_of_system
from cudalock.model.lock import Lock, LockedStage, SeenPackage
from cudalock.model.manifest import LOCAL_IMAGES, Manifest
from cudalock.model.solving import PROVIDED_PACKAGE
from cudalock.plumbing.words import abridged, counted
from cudalock.system.package import UNPACKAGED
from cudalock.system.system import System

_SHOWN = 20
_GLIBC = re.compile(r"GLIBC_2\.(\d+)")

Seen = dict[tuple[str, str], list[SeenPackage]]  # by stage and architecture


def import_installed(draft: Draft, subjects: Mapping[str, Subject]) -> Seen:
    """If another file has made the stages, that says what to ask for, and the image gives only pins."""
    is_asking, seen = not draft.stages, {}
    for arch, subject in subjects.items():
        image, base = subject.image, subject.base
        draft.last_stage(image.name)
        name = FIRST_STAGE if is_asking else list(draft.stages)[-1]
        note_packages(draft, image)
        _check_base(draft, subject, is_asking=is_asking)
        if is_asking:
            _ask_for_packages(draft, name, arch, subject)
        seen[name, arch] = [*seen_packages(image, base), *_unlockable(subject)]
        if image.system:
            _note_system(draft, image.name, image.system)
            for key, packages in _import_pythons(draft, name, arch, subject, is_asking=is_asking).items():
                seen.setdefault((key, arch), []).extend(packages)
    _report_unlockable(draft, seen)
    return seen


def without_idle_repos(findings: Iterable[Finding]) -> Iterator[Finding]:
    """An image defines dozens of repositories that it never used. `resolve` tells if one is missed."""
    for finding in findings:
        if not finding.message.startswith("/etc/yum.repos.d/"):
            yield finding
        elif finding.severity != "note":
            yield replace(finding, severity="note") if finding.code == "import-unknown" else finding


def first_lock(manifest: Manifest, subjects: Mapping[str, Subject], seen: Seen, folder: Path) -> Lock:
    """It is stale until `resolve` has found the files. The base is pinned, since its tag may move."""
    stages = []
    for arch in manifest.target.arch:
        base = subjects[arch].base
        for name, stage in manifest.stages.items():
            image = stage.for_arch(arch).image
            digest = base.digest if base and image == _in_manifest(base.name, folder) else ""
            packages = tuple(seen.get((name, arch), ()))
            stages.append(
                LockedStage(
                    name, arch, image, digest, parent=stage.parent, cuda=manifest.target.cuda, seen=packages
                )
            )
    return Lock(manifest, (), tuple(stages))


def _in_manifest(image: str, folder: Path) -> str:
    """A manifest's paths start from its own folder."""
    if not image.startswith(LOCAL_IMAGES):
        return image.removeprefix("docker://")
    transport, _, rest = image.partition(":")
    path, colon, tag = rest.partition(":")
    if not Path(path).is_absolute():
        path = posixpath.relpath(Path(path).resolve(), folder.resolve())
    return f"{transport}:{path}{colon}{tag}"


def _check_base(draft: Draft, subject: Subject, *, is_asking: bool) -> None:
    image, base = subject.image, subject.base
    if not base and is_asking:
        message = f"no --base was given, so the stage has no `image`, and asks for all of {image.name}"
        draft.warn("import-default", message, "give the image's FROM as --base")
    if base and image.layers and image.layers[: len(base.layers)] != base.layers:
        message = f"{image.name} doesn't start with the layers of {base.name}"
        draft.warn(
            "import-conflict", message, "if that tag has moved since the build, give the base's old digest"
        )


def _ask_for_packages(draft: Draft, name: str, arch: str, subject: Subject) -> None:
    image, base, stage = subject.image, subject.base, draft.stages[name]
    if base:
        stage.tables[arch]["image"] = _in_manifest(base.name, draft.folder)
        if not image.system:
            note_image(draft, Word(base.name, "--base"))
    for spec in package_specs(image, base):
        stage.add(arch, image.key, spec)
    if base and image.key == "debs":
        known = {(line.url, line.suite) for line in base.apt_sources}
        add_sources(
            draft, [line for line in image.apt_sources if (line.url, line.suite) not in known], image.name
        )
    for stream in image.modules:
        if not base or stream not in base.modules:
            stage.add(arch, "modules", stream)
    for file in image.repo_files if added_packages(image, base) else ():
        try:
            import_repo_file(draft, file)
        except InputError as error:
            draft.gap(Gap("unread", image.name, str(error), "add its repositories under [repos]"))


def _note_system(draft: Draft, place: str, system: System) -> None:
    for preset in presets_of_system(system.distro):
        draft.clue("distro", preset.name, Weight.STATED, place)
    # What the image runs on is known, so no distribution is assumed for one that has no preset.
    draft.has_every_repo = True
    files = (file for package in system.packages for file in package.files_for(system.arch))
    versions = (name for file in files if file.soname == "libc.so.6" for name in file.versions)
    minors = [int(match[1]) for match in map(_GLIBC.fullmatch, versions) if match]
    if minors and not any(clue.key == "glibc" for clue in draft.clues):
        draft.clue("glibc", f"2.{max(minors)}", Weight.STATED, place)


def _import_pythons(
    draft: Draft, name: str, arch: str, subject: Subject, *, is_asking: bool
) -> dict[str, list[SeenPackage]]:
    """The first Python with packages of its own goes to the stage, and each other one to a child stage."""
    image, system = subject.image, subject.image.system
    assert system
    base = subject.base.system if subject.base else None
    found = [one for python in system.pythons if (one := import_python(system, python, base)).seen]
    version = draft.options.target.get("python") or next((one.python.version for one in found), "")
    seen: dict[str, list[SeenPackage]] = {name: []}
    stage, is_taken = name, False
    for one in found:
        python = one.python
        fits = python.program and f"{version}.".startswith(f"{python.version}.") and "t" not in python.version
        if not fits or (is_taken and not is_asking):
            kind = f"in {python.program or python.sites[0]}, another Python"
            own = (package for package in one.seen if not package.from_base)
            seen[name] += (SeenPackage(kind, package.package.replace("==", " ")) for package in own)
            continue
        draft.clue("python", python.version, Weight.STATED, f"{python.program} in {image.name}")
        if is_taken:
            parent, stage = stage, f"{name}-{len(seen) + 1}"
            draft.new_stage(stage, python.program).tables[arch]["parent"] = parent
        if is_asking:
            _ask_for_wheels(draft, stage, arch, image, one)
        seen.setdefault(stage, []).extend(one.seen)
        is_taken = True
    if is_asking:
        _keep_versions_apart(draft, arch, seen)
    return seen


def _keep_versions_apart(draft: Draft, arch: str, seen: Mapping[str, list[SeenPackage]]) -> None:
    """A release has one version of each project, unless its manifest asks for two."""
    pins = {name: [one.package for one in own if one.kind == "wheel"] for name, own in seen.items()}
    versions = Counter(pin.partition("==")[0] for pin in {pin for own in pins.values() for pin in own})
    for name, own in pins.items():
        for pin in own:
            if versions[pin.partition("==")[0]] > 1:
                draft.stages[name].add(arch, "constraints", pin)


def _ask_for_wheels(draft: Draft, name: str, arch: str, image: Installed, found: PythonImport) -> None:
    stage, program = draft.stages[name], found.python.program
    stage.tables[arch]["interpreter"] = program
    actions = Actions(wheels=[WheelRequest(text, image.name) for text in found.requirements])
    if url := image.pip_settings.get("index-url"):
        actions.index = Word(url, image.name)
    actions.extra_indexes += (
        Word(url, image.name) for url in image.pip_settings.get("extra-index-url", "").split()
    )
    pins = (one.package.partition("==") for one in found.seen if one.kind == "wheel")
    versions = {project: Word(version, image.name) for project, _, version in pins}
    add_wheels(draft, stage, arch, actions)
    # The image's own index may be a mirror of the default one, which has none of PyTorch's builds.
    note_versions(draft, versions, names_an_index=False)


def _unlockable(subject: Subject) -> list[SeenPackage]:
    """The packages of other kinds that the base lacks, and the folders of compiled files with no owner."""
    system, base = subject.image.system, subject.base.system if subject.base else None
    locked = {one.nevra for one in subject.image.packages}
    of_base = (
        {(one.supplier.kind, one.supplier.name, one.supplier.version) for one in base.packages}
        if base
        else set()
    )
    return [
        SeenPackage("files that no package owns" if one.kind is UNPACKAGED else one.kind.name, one.title)
        for one in (package.supplier for package in (system.packages if system else ()))
        if not (one.nevra in locked or one.kind.in_python or (one.kind, one.name, one.version) in of_base)
        and one.name != PROVIDED_PACKAGE
    ]


def _report_unlockable(draft: Draft, seen: Seen) -> None:
    kinds: dict[str, list[str]] = {}
    for package in dict.fromkeys(one for packages in seen.values() for one in packages):
        if not package.is_lockable:
            kinds.setdefault(package.kind, []).append(package.package)
    for kind, titles in kinds.items():
        message = f"a lock can't hold {counted(len(titles), 'package')} of the image ({kind})"
        hint = "keep the Dockerfile's lines that install them"
        draft.warn("import-left-out", message, hint, abridged(titles, _SHOWN))
