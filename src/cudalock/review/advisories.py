"""The security advisories that a lock's packages lack, and what would bring each fix."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cudalock.model.lock import Lock, LockedStage
from cudalock.model.nevra import Nevra, version_key
from cudalock.rpm.repo.updateinfo import Advisory, Fix

# Red Hat's words, and Fedora's.
_SEVERITIES = (("critical", "urgent"), ("important", "high"), ("moderate", "medium"), ("low",))


@dataclass(frozen=True, slots=True)
class OpenAdvisory:
    stage: str
    arch: str
    id: str
    severity: str
    title: str
    cves: tuple[str, ...]
    package: str
    installed: str
    fixed_in: str
    origin: Literal["lock", "base"]
    fixed_by_upgrade: bool

    @property
    def urgency(self) -> int:
        """0 is the most severe."""
        return next(
            (rank for rank, words in enumerate(_SEVERITIES) if self.severity in words), len(_SEVERITIES)
        )


def open_advisories(
    lock: Lock, upgraded: Lock, stage: LockedStage, advisories: Sequence[Advisory]
) -> Iterator[OpenAdvisory]:
    """The advisories that the stage's own RPMs and its base image's RPMs lack a fix for."""
    present = lock.installed_nevras(stage)
    own: dict[str, list[Nevra]] = defaultdict(list)
    for nevra in present.intersection([*stage.base, *(rpm.nevra for rpm in stage.rpms)]):
        own[nevra.name].append(nevra)
    later = upgraded.find_stage(stage.name, stage.arch)
    afterwards = upgraded.installed_nevras(later) if later else present
    streams = {*stage.modules, *(rpm.module for rpm in stage.rpms)}
    for advisory in advisories:
        for nevra in sorted({nevra for fix in advisory.fixes for nevra in own.get(fix.nevra.name, ())}):
            fixes = [fix for fix in advisory.fixes if _applies(fix, nevra, streams)]
            if not fixes or not all(_lacks(nevra, fix) for fix in fixes):
                continue
            first = min(fixes, key=lambda fix: version_key(fix.nevra.evr))
            yield OpenAdvisory(
                stage=stage.name,
                arch=stage.arch,
                id=advisory.id,
                severity=advisory.severity,
                title=advisory.title,
                cves=advisory.cves,
                package=nevra.name,
                installed=nevra.evr,
                fixed_in=first.nevra.evr,
                origin="base" if nevra in stage.base else "lock",
                fixed_by_upgrade=not any(n.name == nevra.name and _lacks(n, first) for n in afterwards),
            )


def _applies(fix: Fix, nevra: Nevra, streams: set[str]) -> bool:
    """Whether the fix is for this package. A fix for a module stream counts only for that stream."""
    arches = {fix.nevra.arch, nevra.arch}
    if fix.nevra.name != nevra.name or "src" in arches or len(arches - {"noarch"}) > 1:
        return False
    if fix.module:
        return fix.module in streams
    return (".module" in fix.nevra.release) == (".module" in nevra.release)


def _lacks(nevra: Nevra, fix: Fix) -> bool:
    return version_key(nevra.evr) < version_key(fix.nevra.evr)
