"""The wheels' half of `verify --image`."""

import hashlib
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_version

from cudalock.errors import CudalockError, InputError
from cudalock.findings import Finding
from cudalock.images.filesystem import Filesystem, Node
from cudalock.images.image import locked_image
from cudalock.images.python import Distribution, distributions, import_folders, prefix_of
from cudalock.lock import Lock, LockedStage, LockedWheel
from cudalock.net.client import Client
from cudalock.net.parallel import parallel_map
from cudalock.progress import counted
from cudalock.wheels.fetch import fetch_wheel

_REBUILD = "rebuild the image from this lock; `hold = true` keeps later pip lines from moving a wheel"
_VENV_SEEDS = ("pip", "setuptools", "wheel")
_DATA_FOLDER = re.compile(r"[^/]+\.data/(\w+)/(.+)")
_REWRITTEN = re.compile(r"[^/]+\.dist-info/(RECORD(\.jws|\.p7s)?|INSTALLER|REQUESTED|direct_url\.json)")
_FILES_SHOWN = 10


def check_wheels(
    client: Client,
    lock: Lock,
    stage: LockedStage,
    files: Filesystem,
    rpm_files: Collection[str],
    *,
    contents: bool,
) -> Iterator[Finding]:
    present, wheels = distributions(files), lock.installed_wheels(stage)
    sites: Sequence[str] = ()
    if wheels:
        sites, finding = _environment(lock, stage, files, present)
        yield finding
    matched: dict[LockedWheel, Distribution] = {}
    accounted: set[Distribution] = set()
    for wheel in wheels:
        copies = [found for found in present if found.name == wheel.name]
        # Python imports from the first folder that has it. Two versions in one folder are a mix of both.
        site = next((site for site in sites if any(found.site == site for found in copies)), None)
        imported = [found for found in copies if found.site == site]
        accounted.update(imported)
        if not imported:
            message = f"the image lacks {wheel.name} {wheel.version}, which the lock has"
            elsewhere = tuple(f"another Python has {_shown(found)}" for found in copies)
            yield Finding("image-wheel-missing", "error", message, _REBUILD, elsewhere, package=wheel.name)
        elif others := [found.version for found in imported if not _is(wheel, found)]:
            message = f"the image has {wheel.name} {' and '.join(others)}, and the lock has {wheel.version}"
            yield Finding("image-wheel-differs", "error", message, _REBUILD, package=wheel.name)
        else:
            matched[wheel] = imported[0]
    of_ancestors = [wheel for link in lock.lineage(stage) for wheel in link.wheels if wheel not in wheels]
    unexplained = [
        found
        for found in present
        if found not in accounted
        and found.metadata not in rpm_files
        and not any(_is(wheel, found) for wheel in of_ancestors)
    ]
    if unexplained:
        yield from _extras(client, lock.lineage(stage)[0], files, unexplained)
    if contents:
        yield from _compare_files(client, files, matched)


def _is(wheel: LockedWheel, found: Distribution) -> bool:
    return wheel.name == found.name and canonicalize_version(wheel.version) == canonicalize_version(
        found.version
    )


def _shown(found: Distribution) -> str:
    return f"{found.name} {found.version} in /{found.site}"


def _environment(
    lock: Lock, stage: LockedStage, files: Filesystem, present: Sequence[Distribution]
) -> tuple[Sequence[str], Finding]:
    """The folders that the stage's Python imports from, and a finding that tells how they were chosen."""
    version = ".".join(lock.manifest.target.python.split(".")[:2])
    named = files.image.config.environment.get("CUDALOCK_PYTHON") or lock.manifest.interpreter(stage.name)
    names = {wheel.name for wheel in lock.installed_wheels(stage)}
    holders = Counter(found.site for found in present if found.name in names)
    for interpreter in [named] if named else ["python3", f"python{version}"]:
        sites = import_folders(files, interpreter, version)
        if sites and (named or not holders or holders.keys() & sites):
            message = f"looked for wheels where {interpreter} imports from"
            return sites, Finding(
                "image-python", "note", message, details=tuple(f"/{site}" for site in sites)
            )
    # A shim, or a venv that isn't on the image's PATH.
    prefix = prefix_of(holders.most_common(1)[0][0]) if holders else None
    guessed = [site for site in holders if prefix_of(site) == prefix and f"/python{version}" in site]
    outcome = "used the environment that has most of them" if guessed else "no environment has any"
    return guessed, Finding(
        "image-python-guessed",
        "warning",
        f"cannot tell that {named or 'python3'} is the image's Python {version} for the wheels; {outcome}",
        f"give its path in `interpreter` of stage {stage.name}",
        tuple(f"/{site}" for site in guessed),
    )


def _extras(
    client: Client, root: LockedStage, files: Filesystem, unexplained: Sequence[Distribution]
) -> Iterator[Finding]:
    """The lock doesn't list a base image's wheels, but they are in the layers that both images share."""
    base_layers, doubt = 0, ""
    if root.image:
        try:
            diff_ids = locked_image(client, root.image, root.digest, root.arch).config.diff_ids
            if files.image.config.diff_ids[: len(diff_ids)] == diff_ids:
                base_layers = len(diff_ids)
            else:
                doubt = "the image does not start with its layers"
        except CudalockError as error:
            doubt = str(error)
    if extra := [found for found in unexplained if found.layer >= base_layers]:
        remark = [f"some may be the base image's own: {doubt}"] if doubt else []
        yield Finding(
            "image-wheel-extra",
            "note" if all(found.name in _VENV_SEEDS for found in extra) else "warning",
            f"the image has {counted(len(extra), 'Python package')} beyond the lock and its base",
            "to pin one, add it to the stage's `wheels`",
            (*map(_shown, extra), *remark),
        )


def _compare_files(
    client: Client, files: Filesystem, matched: Mapping[LockedWheel, Distribution]
) -> Iterator[Finding]:
    def read(wheel: LockedWheel) -> list[tuple[str, str | None]]:
        try:
            return list(_wheel_files(fetch_wheel(client, wheel), matched[wheel].site, files))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise InputError(f"cannot read the locked file {wheel.file_name}: {error}") from None

    listings = dict(zip(matched, parallel_map(read, matched, 4), strict=True))
    allowed: dict[str, set[str | None]] = defaultdict(set)  # wheels of one namespace overwrite each other
    for listing in listings.values():
        for path, digest in listing:
            allowed[path].add(digest)
    nodes = {path: files.file(path) for path in allowed if path}
    actual = _digests(files, [node for node in nodes.values() if node])
    for wheel, listing in listings.items():
        wrong = [
            f"/{path} {'differs' if node else 'is missing'}"
            for path, _ in listing
            if path and (not (node := nodes[path]) or actual[node] not in allowed[path])
        ]
        if wrong:
            more = [f"and {len(wrong) - _FILES_SHOWN} more"] if len(wrong) > _FILES_SHOWN else []
            yield Finding(
                "image-wheel-contents",
                "error",
                f"the image's {wheel.name} {wheel.version} differs from the locked wheel"
                f" in {counted(len(wrong), 'file')}",
                "rebuild the image with the script from `cudalock emit`, and change no installed file",
                (*wrong[:_FILES_SHOWN], *more),
                package=wheel.name,
            )
    if skipped := [wheel.name for wheel, listing in listings.items() if not all(path for path, _ in listing)]:
        message = "did not compare wheels' scripts and C headers, which installers rewrite or move"
        yield Finding("image-files-skipped", "note", message, details=tuple(skipped))


def _wheel_files(wheel: Path, site: str, files: Filesystem) -> Iterator[tuple[str, str | None]]:
    """Where each member is installed, or "" where that depends on the installer, and its sha256."""
    roots = {"purelib": site, "platlib": site, "data": prefix_of(site)}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            if member.is_dir() or _REWRITTEN.fullmatch(member.filename):
                continue
            path = f"{site}/{member.filename}"
            if data := _DATA_FOLDER.fullmatch(member.filename):
                path = f"{roots[data[1]]}/{data[2]}" if data[1] in roots else ""
            # Comparing sizes first bounds the unpacking by what the image really holds.
            if (node := files.file(path)) and node.size == member.file_size:
                with archive.open(member) as content:
                    yield path, _sha256(iter(lambda: content.read(1 << 20), b""))
            else:
                yield path, None


def _digests(files: Filesystem, nodes: Sequence[Node]) -> dict[Node, str]:
    return {node: _sha256(chunks) for node, chunks in files.contents(nodes)}


def _sha256(chunks: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
