"""Adopting Dockerfiles: all is worked out in memory, and then written whole or not at all."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cudalock.adopt.attempts import AdoptOptions, Attempts
from cudalock.adopt.context import context_of
from cudalock.adopt.fixing import with_hash_checks
from cudalock.adopt.locking import Locked, lock_manifest, parsed
from cudalock.adopt.manifest import UnknownPythonError
from cudalock.adopt.pins import pin_images
from cudalock.adopt.rewriting import frozen_arguments, rewritten
from cudalock.adopt.source import Source
from cudalock.emit.blocks import with_attributes
from cudalock.emit.into import IntoOptions, renew
from cudalock.emit.request import EmitRequest
from cudalock.errors import CudalockError, InputError
from cudalock.findings import Finding
from cudalock.init.draft import ImportOptions
from cudalock.init.start import chosen_arches
from cudalock.model.distros import normal_distro
from cudalock.model.lock import Lock
from cudalock.model.lock_format import dump_lock, read_merged_lock
from cudalock.net.client import Client
from cudalock.net.settings import Settings
from cudalock.plumbing.files import encoded_like, read_bytes, read_text, shown, write_atomically
from cudalock.plumbing.tokens import refuse_tokens
from cudalock.plumbing.toml_tables import Table, parse_toml
from cudalock.release import Release
from cudalock.verify.bypasses import check_bypasses
from cudalock.verify.subject import Subject, VerifyOptions

# What `init` says about single lines. `verify` says it again of those that stay.
_ABOUT_LINES = (
    "import-unknown",
    "import-left-out",
    "import-missing-file",
    "unlocked-download",
    "import-in-preset",
)


@dataclass(frozen=True, slots=True)
class Adoption:
    old: dict[Path, bytes | None]  # None for a new file
    new: dict[Path, bytes]  # the files that change, in the order of writing
    findings: list[Finding]
    unlocked: list[Finding]


def adopt_release(
    release: Release, paths: Sequence[Path], options: AdoptOptions, settings: Settings
) -> Adoption:
    """Nothing is written."""
    # The manifest's paths start from its folder, and `locks/..` leads nowhere until that is there.
    missing = [folder for folder in (release.folder, *release.folder.parents) if not folder.exists()]
    release.folder.mkdir(parents=True, exist_ok=True)
    try:
        return _adoption(release, paths, options, settings)
    finally:
        for folder in missing:
            with suppress(OSError):
                folder.rmdir()


def _adoption(release: Release, paths: Sequence[Path], options: AdoptOptions, settings: Settings) -> Adoption:
    old = {path: _bytes_of(path) for path in (release.manifest_path, release.lock_path)}
    old |= {path: read_bytes(path) for path in paths}
    if old[release.lock_path] is not None and old[release.manifest_path] is None:
        hint = "choose another name for the release, or bring its manifest back"
        raise InputError(
            f"{shown(release.lock_path)} exists, and has no manifest", hint=hint, code="already-exists"
        )
    own = read_text(release.manifest_path) if old[release.manifest_path] else ""
    arches, distro = _target(release, own, options.imports)
    sources = [Source(path, old[path] or b"", arches, options.imports.build_args, distro) for path in paths]
    client = Client(settings, release.folder)
    checked = [_with_checks(release, one, own, options.target, client) for one in sources]
    sources = [source for source, _ in checked]
    try:
        locked, sources, findings = _locked(release, sources, own, options, settings)
    except UnknownPythonError:
        locked, sources, findings = _locked(release, sources, own, options, settings, takes_wheels=False)
        message = "nothing tells which Python gets the wheels, so pip's lines stay"
        findings.append(Finding("import-default", "warning", message, "start again with --python or --image"))
    findings += (note for _, notes in checked for note in notes)
    lock = locked.resolution.lock
    new: dict[Path, bytes] = {}
    if locked.manifest != own:
        new[release.manifest_path] = _like(old[release.manifest_path], locked.manifest)
    if locked.resolution.changed:
        text = dump_lock(lock)
        refuse_tokens(text)
        new[release.lock_path] = text.encode()
    misplaced: list[Finding] = []
    for source in sources:
        files, found = _with_blocks(release, lock, source, options, settings)
        new |= files
        misplaced += found
    texts = {one.path: replace(one, data=new[one.path]).text for one in sources}
    unlocked = [*misplaced, *_bypasses(release, lock, texts, options, settings)]
    old |= {path: _bytes_of(path) for path in new.keys() - old.keys()}
    return Adoption(
        old,
        {path: data for path, data in new.items() if data != old[path]},
        [*findings, *locked.resolution.findings, *(one for one in unlocked if one.severity != "error")],
        [one for one in dict.fromkeys(unlocked) if one.severity == "error"],
    )


def _bytes_of(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None


def _like(old: bytes | None, text: str) -> bytes:
    return encoded_like(old, text.replace("\n", "\r\n") if b"\r" in old else text) if old else text.encode()


def _target(release: Release, own: str, options: ImportOptions) -> tuple[tuple[str, ...], str]:
    """The architectures and the distribution that the user's manifest gives, or else the options."""
    name = shown(release.manifest_path)
    target = Table(parse_toml(own, name), name).table("target")
    distro = target.text("distro", options.target.get("distro", ""))
    return chosen_arches(tuple(target.texts("arch")), options.arches), normal_distro(distro)


def _with_checks(
    release: Release, source: Source, own: str, target: str, client: Client
) -> tuple[Source, list[Finding]]:
    """A Dockerfile that has blocks gets none, and nor does a download that the user lets float."""
    if source.stages_with_blocks(release.name):
        return source, []
    stages = parse_toml(own, shown(release.manifest_path)).get("stages", {})
    tables = [one for one in stages.values() if isinstance(one, dict)] if isinstance(stages, dict) else []
    allowed = [entry for one in tables for entry in Table(one, shown(release.manifest_path)).texts("allow")]
    return with_hash_checks(source, target, allowed, client)


def _locked(
    release: Release,
    sources: list[Source],
    own: str,
    options: AdoptOptions,
    settings: Settings,
    *,
    takes_wheels: bool = True,
) -> tuple[Locked, list[Source], list[Finding]]:
    """The manifest and its lock, and the Dockerfiles with empty blocks. One that has blocks gets no more."""
    old = read_merged_lock(release.lock_path) if release.lock_path.exists() else None
    fresh = [source for source in sources if not source.stages_with_blocks(release.name)]
    if len(fresh) < len(sources) and not own:
        release.read_manifest()
    if not fresh:
        return lock_manifest(release, own, old, [], settings), sources, []
    if options.image and (len(fresh) > 1 or old):
        hint = "adopt the Dockerfile that built the image into a new release"
        raise InputError("--image gives the first lock of one Dockerfile", hint=hint, code="bad-usage")
    attempts = Attempts(release, fresh, own, old, options, settings, takes_wheels)
    layouts, locked, findings = attempts.settled()
    findings += (note for layout in layouts for note in (*layout.findings, *frozen_arguments(layout)))
    system_kind = parsed(release, locked.manifest).system_kind
    new = {layout.source.path: rewritten(layout, release.name, system_kind) for layout in layouts}
    findings = [finding for finding in findings if finding.code not in _ABOUT_LINES]
    return locked, [new.get(source.path, source) for source in sources], findings


def _with_blocks(
    release: Release, lock: Lock, source: Source, options: AdoptOptions, settings: Settings
) -> tuple[dict[Path, bytes], list[Finding]]:
    """The Dockerfile with its blocks and pins, after the files that the blocks need."""
    request = EmitRequest(release.name, lock, release.folder)
    is_new = source.data != read_bytes(source.path)
    context, notes = context_of(source, options.context) if is_new or options.context else (None, [])
    into = IntoOptions(context, build_args=source.build_args)
    source = replace(source, data=renew(request, source.path, source.data, into).files[source.path])
    client = Client(settings, release.folder)
    source, findings = pin_images(source, source.chosen(options.target), lock, client)
    renewal = renew(request, source.path, source.data, into)
    return with_attributes(source.path.parent, renewal), [*notes, *findings, *renewal.findings]


def _bypasses(
    release: Release, lock: Lock, texts: Mapping[Path, str], options: AdoptOptions, settings: Settings
) -> list[Finding]:
    asked = VerifyOptions(
        dockerfiles=tuple(texts), build_args=options.imports.build_args, texts=texts, target=options.target
    )
    findings: list[Finding] = []
    for outcome in check_bypasses(Subject(release, lock, lock.select(), lock.manifest, asked, settings)):
        findings += outcome.findings if isinstance(outcome, CudalockError) else [outcome]
    return findings


def write_adoption(adoption: Adoption) -> None:
    """If one file can't be written, those before it get their old bytes back."""
    for path, data in adoption.old.items():
        if _bytes_of(path) != data:
            raise InputError(f"{shown(path)} was changed while this ran", hint="run it again")
    written: list[Path] = []
    new_folders = {folder for path in adoption.new for folder in path.parents if not folder.exists()}
    try:
        for path, data in adoption.new.items():
            written.append(path)
            write_atomically(path, data)
    except BaseException:
        for path in reversed(written):
            before = adoption.old[path]
            with suppress(OSError, CudalockError):
                write_atomically(path, before) if before is not None else path.unlink()
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()
        raise
