"""The lock and the options that every format is rendered from."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from cudalock.errors import InputError
from cudalock.findings import TOKEN_MARK
from cudalock.model.artifacts import Artifact
from cudalock.model.kinds import KINDS
from cudalock.model.lock import Lock, LockedRepo, LockedRpm, LockedStage, LockedWheel
from cudalock.model.placed_files import LockedFile
from cudalock.plumbing.urls import absolute, is_url
from cudalock.plumbing.words import suggest

Tables = dict[str, list[str]]  # a plan's rows, by the name of their table


@dataclass(frozen=True, slots=True)
class EmitRequest:
    release: str
    lock: Lock
    folder: Path  # where the lock's relative locations start
    stage: str | None = None
    arch: str | None = None
    kinds: frozenset[str] = frozenset(KINDS)
    snapshot: str | None = None  # with no credentials in it
    others: tuple["EmitRequest", ...] = ()  # more releases, for a format that compares them
    file_names: str | None = None  # a block's `files=`

    def url(self, location: str) -> str:
        """An absolute URL, with no character that a shell, dnf or pip would split at or expand."""
        parts = absolute(location, self.folder).split(TOKEN_MARK)  # a mirror pair must still match that
        return TOKEN_MARK.join(quote(part, safe="%/:?&=+@~![]#") for part in parts)

    def urls(self, artifact: Artifact) -> list[str]:
        """Where to look for the file, the snapshot first."""
        saved = [artifact.in_snapshot(self.snapshot)] if self.snapshot else []
        return list(map(self.url, (*saved, *artifact.places)))

    def places(self, file_name: str, places: Iterable[str]) -> str:
        """For a plan's row: the file's name in a snapshot, then its URLs. `./` is the lock's folder."""
        return " ".join([quote(file_name), *map(self.place, places)])

    def place(self, location: str) -> str:
        return self.url(location) if is_url(location) or location.startswith("/") else f"./{quote(location)}"

    def files(self, stage: LockedStage) -> tuple[LockedFile, ...]:
        if "files" not in self.kinds:
            return ()
        if not self.file_names:
            return stage.files
        known = {file.name for one in self.lock.select(stage.name) for file in one.files}
        names = self.file_names.split(",")
        if unknown := sorted(set(names) - known):
            raise InputError(
                f"stage {stage.name} has no file {unknown[0]!r}", hint=suggest(unknown[0], known)
            )
        return tuple(file for file in stage.files if file.name in names)

    @property
    def has_system_packages(self) -> bool:
        """Whether the kinds include the release's RPMs or debs."""
        return self.lock.manifest.system_kind in self.kinds

    def packages(self, stage: LockedStage) -> tuple[LockedRpm, ...]:
        return stage.packages if self.has_system_packages else ()

    def refuse_debs(self, what: str, hint: str) -> None:
        """For a format that only dnf reads."""
        if self.lock.manifest.has_debs:
            raise InputError(f"{what}, and release {self.release} has debs", hint=hint)

    def wheels(self, stage: LockedStage) -> tuple[LockedWheel, ...]:
        return stage.wheels if "wheels" in self.kinds else ()

    def repos(self, stages: Iterable[LockedStage]) -> list[LockedRepo]:
        """The repositories that those stages take a file from."""
        used = {(rpm.repo, stage.arch) for stage in stages for rpm in self.packages(stage)}
        return [repo for repo in self.lock.repos if (repo.id, repo.arch) in used]
