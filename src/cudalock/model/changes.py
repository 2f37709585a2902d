"""What differs between two locks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from cudalock.model.lock import LockedRpm, LockedStage, LockedWheel
from cudalock.model.nevra import version_key
from cudalock.model.specs import wheel_version

Kind = Literal["rpm", "wheel", "sdist", "build-wheel", "image"]
Action = Literal["added", "removed", "upgraded", "downgraded", "rebuilt", "changed"]
IsCuda = Callable[[LockedRpm | LockedWheel], bool]


@dataclass(frozen=True, slots=True)
class Change:
    """`rebuilt` is the same version with other bytes; `changed` is for images, which have no order."""

    stage: str
    arch: str
    kind: Kind
    name: str
    action: Action
    old: str
    new: str
    old_size: int = 0
    new_size: int = 0
    is_cuda: bool = False


class _Entry(NamedTuple):
    version: str
    sha256: str
    size: int
    is_cuda: bool


def stage_changes(old: LockedStage, new: LockedStage, is_cuda: IsCuda) -> list[Change]:
    """The changes of one stage, with the packages that `is_cuda` picks first."""
    changes = [*_compare(new, "rpm", _rpms(old, is_cuda), _rpms(new, is_cuda), version_key)]
    from_source = {wheel.name: wheel.is_sdist for wheel in (*old.wheels, *new.wheels)}
    for change in _compare(new, "wheel", _wheels(old, is_cuda), _wheels(new, is_cuda), wheel_version):
        changes.append(replace(change, kind="sdist") if from_source[change.name] else change)
    changes += _compare(new, "build-wheel", _build_wheels(old), _build_wheels(new), wheel_version)
    if (old.image, old.digest) != (new.image, new.digest):
        action: Action = "added" if not old.image else "removed" if not new.image else "changed"
        changes.append(
            Change(new.name, new.arch, "image", new.image or old.image, action, old.digest, new.digest)
        )
    return sorted(changes, key=lambda change: (not change.is_cuda, change.kind, change.name))


def _rpms(stage: LockedStage, is_cuda: IsCuda) -> dict[str, list[_Entry]]:
    entries = defaultdict(list)
    for rpm in stage.rpms:
        name = rpm.name if rpm.nevra.arch in (stage.arch, "noarch") else f"{rpm.name}.{rpm.nevra.arch}"
        entries[name].append(_Entry(rpm.nevra.evr, rpm.sha256, rpm.size, is_cuda(rpm)))
    return entries


def _wheels(stage: LockedStage, is_cuda: IsCuda) -> dict[str, list[_Entry]]:
    return {w.name: [_Entry(w.version, w.sha256, w.size, is_cuda(w))] for w in stage.wheels}


def _build_wheels(stage: LockedStage) -> dict[str, list[_Entry]]:
    """By `wheel (sdist)`, since each build has an environment of its own."""
    pairs = ((sdist, wheel) for sdist in stage.sdists for wheel in sdist.build_wheels)
    return {f"{w.name} ({sdist.name})": [_Entry(w.version, w.sha256, w.size, False)] for sdist, w in pairs}


def _compare(
    stage: LockedStage,
    kind: Kind,
    before: dict[str, list[_Entry]],
    after: dict[str, list[_Entry]],
    order: Callable[[str], Any],
) -> Iterator[Change]:
    nothing = _Entry("", "", 0, False)
    for name in before.keys() | after.keys():
        # Kernels are installed side by side, so a name may have several entries.
        gone = [entry for entry in before.get(name, ()) if entry not in after.get(name, ())]
        come = [entry for entry in after.get(name, ()) if entry not in before.get(name, ())]
        for old, new in zip_longest(gone, come, fillvalue=nothing):
            action: Action
            if old is nothing or new is nothing:
                action = "added" if old is nothing else "removed"
            elif old.version == new.version:
                action = "rebuilt"
            else:
                action = "upgraded" if order(new.version) > order(old.version) else "downgraded"
            versions = (old.version, new.version, old.size, new.size)
            yield Change(stage.name, stage.arch, kind, name, action, *versions, old.is_cuda or new.is_cuda)
