"""Building stand-in RPMs, and repositories of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import rpm_rs

from cudalock.demo.signing import ThrowawayKey
from cudalock.model.nevra import Nevra
from cudalock.rpm.repo.createrepo import RepoEntry, write_repodata

SUMMARY = "A stand-in made by cudalock, not the real package"
KEY_FILE = "RPM-GPG-KEY"

_BUILD_TIME = 1_700_000_000
_RELATIONS = ("requires", "provides", "conflicts", "obsoletes", "recommends", "supplements")


@dataclass(frozen=True, slots=True)
class StandInRpm:
    nevra: str
    requires: Sequence[str] = ()
    provides: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    obsoletes: Sequence[str] = ()
    recommends: Sequence[str] = ()
    supplements: Sequence[str] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    symlinks: Mapping[str, str] = field(default_factory=dict)
    docs: Sequence[str] = ()  # those of `files` that are marked as documentation
    source: str = ""  # the source package's name, if it is another
    build_time: int = _BUILD_TIME

    @property
    def file_name(self) -> str:
        return Nevra.parse(self.nevra).file_name

    def build(self, key: ThrowawayKey | None, compression: str = "Gzip") -> bytes:
        nevra = Nevra.parse(self.nevra)
        builder = rpm_rs.PackageBuilder(nevra.name, nevra.version, "MIT", nevra.arch, SUMMARY)
        builder.release(nevra.release)
        if nevra.epoch:
            builder.epoch(nevra.epoch)
        builder.using_config(
            rpm_rs.BuildConfig(
                format=rpm_rs.RpmFormat.V4,
                compression=getattr(rpm_rs.CompressionType, compression),
                compression_level=1,
                source_date=self.build_time,
            )
        )
        for relation in _RELATIONS:
            for dependency in getattr(self, relation):
                getattr(builder, relation)(*_dependency(dependency))
        for path, content in self.files.items():
            options = rpm_rs.FileOptions.new(path, permissions=0o755, doc=path in self.docs)
            builder.with_file_contents(content, options)
        for path, target in self.symlinks.items():
            builder.with_symlink(rpm_rs.FileOptions.symlink(path, target))
        package = builder.build()
        if key:
            package.sign(key.signer)
        return bytes(package.to_bytes())

    def entry(self, folder: Path, href: str) -> RepoEntry:
        nevra = Nevra.parse(self.nevra)
        source = f"{self.source or nevra.name}-{nevra.version}-{nevra.release}.src.rpm"
        return RepoEntry(folder / href, href, source)


def _dependency(text: str) -> tuple[object, ...]:
    if text.startswith("(") or " " not in text:
        return (text,)
    name, operator, version = text.split()
    flags = rpm_rs.DependencyFlags(0)
    for sign in operator:
        flags |= rpm_rs.DependencyFlags[{"<": "LESS", "=": "EQUAL", ">": "GREATER"}[sign]]
    return name, version, flags


def write_repository(
    folder: Path, rpms: Iterable[StandInRpm], key: ThrowawayKey, extra: Mapping[str, str] | None = None
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / KEY_FILE).write_text(key.public, encoding="ascii")
    entries = []
    for rpm in rpms:
        (folder / rpm.file_name).write_bytes(rpm.build(key))
        entries.append(rpm.entry(folder, rpm.file_name))
    write_repodata(folder, entries, extra)
