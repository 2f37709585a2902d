"""What differs between two locks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from cudalock.cuda.naming import TORCH_COMPANIONS, classify, wheel_cuda, wheel_row
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.nevra import version_key

Kind = Literal["rpm", "wheel", "image"]
Action = Literal["added", "removed", "upgraded", "downgraded", "rebuilt", "changed"]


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

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class _Entry(NamedTuple):
    version: str
    sha256: str
    size: int
    is_cuda: bool


def lock_changes(old: Lock | None, new: Lock) -> list[Change]:
    """By stage and architecture, with CUDA's packages first in each."""
    before = {(stage.name, stage.arch): stage for stage in (old.stages if old else ())}
    after = {(stage.name, stage.arch): stage for stage in new.stages}
    return [
        change
        for key in sorted(before.keys() | after.keys())
        for change in stage_changes(before.get(key) or LockedStage(*key), after.get(key) or LockedStage(*key))
    ]


def stage_changes(old: LockedStage, new: LockedStage) -> list[Change]:
    changes = [*_compare(new, "rpm", _rpms(old), _rpms(new), version_key)]
    changes += _compare(new, "wheel", _wheels(old), _wheels(new), _wheel_key)
    if (old.image, old.digest) != (new.image, new.digest):
        action: Action = "added" if not old.image else "removed" if not new.image else "changed"
        changes.append(
            Change(new.name, new.arch, "image", new.image or old.image, action, old.digest, new.digest)
        )
    return sorted(changes, key=lambda change: (not change.is_cuda, change.kind, change.name))


def _rpms(stage: LockedStage) -> dict[str, list[_Entry]]:
    entries = defaultdict(list)
    for rpm in stage.rpms:
        name = rpm.name if rpm.nevra.arch in (stage.arch, "noarch") else f"{rpm.name}.{rpm.nevra.arch}"
        entries[name].append(_Entry(rpm.nevra.evr, rpm.sha256, rpm.size, classify(rpm.nevra) is not None))
    return entries


def _wheels(stage: LockedStage) -> dict[str, list[_Entry]]:
    def is_cuda(name: str, version: str) -> bool:
        return (
            name.startswith("nvidia-")
            or wheel_row(name) is not None
            or name in ("torch", *TORCH_COMPANIONS)
            or bool(wheel_cuda(name, version))
        )

    return {w.name: [_Entry(w.version, w.sha256, w.size, is_cuda(w.name, w.version))] for w in stage.wheels}


def _wheel_key(version: str) -> Any:
    from packaging.version import InvalidVersion, Version

    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")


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
