"""A block's stamp: the comments that say what the block was made from, and what was written.

`verify` checks stamps alone, so it never reads or renders what another cudalock wrote. Users store stamps:
for the same lock, every later release must compute the same hashes. A new key that a lock lacks changes none.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cudalock.dockerfile.markers import END, Marker
from cudalock.emit.package_rows import DEB_BUILD_CODES, RPM_BUILD_CODES
from cudalock.emit.plans import uses_local_files
from cudalock.emit.python_tables import PYTHON_BUILD_CODES
from cudalock.emit.request import EmitRequest
from cudalock.model.files_format import file_as_table
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.manifest import LOCAL_IMAGES
from cudalock.plumbing.records import as_table

# Raise the first in a release that changes what a block does, and the second if that mends a wrong result.
INSTALLER = 1
OLDEST_SOUND_INSTALLER = 1

_STAMP = re.compile(r"# cudalock:stamp installer=(\d{1,9}) from=(\w+) written=(\w+)")
_FILE = re.compile(r"# cudalock:file (\w[\w./+-]*) (\w+)")

# What a stage's settings ask for is in its locked packages, or only steers checks.
_UNREAD_SETTINGS = (
    "rpms",
    "wheels",
    "constraints",
    "overrides",
    "omit-wheels",
    "keep-wheels",
    "must-load",
    "allow",
)
_UNREAD_TARGET = ("arch", "gpus", "driver", "as-of")
# The installer reads the `allow` entries whose codes have one of these words.
_ALLOWED_IN_BUILDS = (*RPM_BUILD_CODES, *DEB_BUILD_CODES, *PYTHON_BUILD_CODES)


@dataclass(frozen=True, slots=True)
class Stamp:
    installer: int
    made_from: str
    is_edited: bool  # whether the block's own lines have changed since
    files: dict[str, str]  # each file's hash, by its path from the Dockerfile's folder


def stamped(text: str, made_from: str, files: Mapping[str, str]) -> str:
    """A block's lines, then its stamp and its end marker. `files` has the text of each file, by path."""
    text += "".join(f"# cudalock:file {path} {digest(content.encode())}\n" for path, content in files.items())
    text += f"# cudalock:stamp installer={INSTALLER} from={made_from}"
    return f"{text} written={digest(text.encode())}\n{END}\n"


def read_stamp(lines: list[str]) -> Stamp | None:
    """The stamp in a block's lines, which include both markers."""
    stamp = next(filter(None, map(_STAMP.fullmatch, reversed(lines))), None)
    if not stamp:
        return None
    text = "\n".join(lines[:-1]).removesuffix(f" written={stamp[3]}")
    files = {match[1]: match[2] for match in map(_FILE.fullmatch, lines) if match}
    return Stamp(int(stamp[1]), stamp[2], digest(text.encode()) != stamp[3], files)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def source_digest(request: EmitRequest, marker: Marker, folder: Path, escape: str) -> str:
    """The hash of what a block in `folder` is made from: the lock's part for its stage, and its options."""
    request = replace(
        request, stage=marker.stage, arch=marker.arch, kinds=marker.kinds, file_names=marker.files
    )
    lock, context = request.lock, folder / (marker.context or "")
    stages = lock.select_arches(marker.stage, marker.arch)
    source: dict[str, Any] = {"marker": str(marker)}
    if not marker.runs:
        source["starts"] = {stage.arch: [stage.image, stage.digest] for stage in stages}
    else:
        source["escape"] = escape
        source["target"] = _without(as_table(lock.manifest.target), _UNREAD_TARGET)
        source["stages"] = {stage.arch: _content(request, stage) for stage in stages}
        source["folder"] = Path(os.path.relpath(folder, context)).as_posix()
        if uses_local_files(request) or any(stage.image.startswith(LOCAL_IMAGES) for stage in stages):
            source["locks"] = Path(os.path.relpath(request.folder, context)).as_posix()
    return digest(json.dumps(source, sort_keys=True, separators=(",", ":")).encode())


def _content(request: EmitRequest, stage: LockedStage) -> dict[str, Any]:
    lock, lineage = request.lock, request.lock.lineage(stage)
    # Under a hold, the image gets the repositories of the whole release.
    repos = request.repos(lock.select(arch=stage.arch) if lock.is_held(stage) else lineage)
    sdists = {sdist.name for member in lineage for sdist in member.sdists if "wheels" in request.kinds}
    placed = lock.placed_files(stage) if "files" in request.kinds else ()
    files = [[file_as_table(lock.manifest.file(one.name, stage.arch)), as_table(one)] for one in placed]
    return {
        **({"files": files} if files else {}),
        "lineage": [[_settings(lock, member), _packages(request, member)] for member in lineage],
        "repos": {repo.id: as_table(replace(repo, modulemd="")) for repo in repos},
        "builds": {name: as_table(build) for name, build in lock.manifest.builds.items() if name in sdists},
    }


def _settings(lock: Lock, stage: LockedStage) -> dict[str, Any]:
    settings = lock.settings(stage)
    table = _without(as_table(settings), (*_UNREAD_SETTINGS, "files", "arch"))
    codes = {entry: entry.partition(":")[0] for entry in settings.allow}
    read = [entry for entry, code in codes.items() if any(word in code for word in _ALLOWED_IN_BUILDS)]
    return table | {"allow": read}


def _packages(request: EmitRequest, stage: LockedStage) -> dict[str, Any]:
    stage = stage.without_base_facts()  # they follow from the image's digest
    stage = replace(stage, base_driver="")  # it moves with the fleet, which no block reads
    stage = replace(stage, files=())  # they count only for a block that places some
    if "wheels" not in request.kinds:
        return as_table(replace(stage, wheels=(), omitted=(), kept=()))
    # `passed-over` changes with each release that upstream makes, though the locked file stays.
    return as_table(replace(stage, wheels=tuple(replace(wheel, passed_over=()) for wheel in stage.wheels)))


def _without(table: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}
