"""The security advisories that a lock's packages lack, and what would bring each fix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cudalock.cuda.rules import reaches
from cudalock.findings import Finding
from cudalock.model.lock import Lock
from cudalock.model.severity import is_at_least
from cudalock.plumbing.words import abridged, counted, listed
from cudalock.resolve.fixes import is_accepted
from cudalock.rpm.repo.updateinfo import Advisories
from cudalock.rpm.solve.catalog import Catalog
from cudalock.rpm.solve.modules import Modules

_SHOWN = 10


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
    fixed_by_upgrade: bool = False
    fixed_by_security: bool = False
    fixable: bool = False  # a repository has a build with the fix, though a pin may hold it back

    def is_fixed_in(self, lock: Lock | None) -> bool:
        stage = lock.find_stage(self.stage, self.arch) if lock else None
        if lock is None or stage is None:
            return False
        return all(n.reaches(self.fixed_in) for n in lock.installed_nevras(stage) if n.name == self.package)


@dataclass(frozen=True, slots=True)
class Secured:
    """What `resolve --security` would do."""

    lock: Lock | None = None
    options: str = ""  # with which it takes the fixes
    findings: Sequence[Finding] = ()  # if it writes no lock, the errors that stop it

    @property
    def is_refused(self) -> bool:
        return self.lock is None and bool(self.findings)


def open_advisories(lock: Lock, catalog: Catalog, advisories: Advisories) -> Iterator[OpenAdvisory]:
    """The advisories that each stage's own RPMs, and its base image's, lack a fix for."""
    modules = Modules(catalog)
    for stage in lock.select(arch=catalog.arch):
        streams = {*stage.modules, *(rpm.module for rpm in stage.rpms)}
        hidden = modules.state(stage.modules).hidden
        own = lock.installed_nevras(stage).intersection([*stage.base, *(rpm.nevra for rpm in stage.rpms)])
        for nevra in sorted(own):
            for advisory in advisories.get(nevra.name, ()):
                if not (fix := advisory.fix_for(nevra, streams)):
                    continue
                offered = (p.nevra for p in catalog.named(nevra.name) if p.id not in hidden)
                yield OpenAdvisory(
                    stage=stage.name,
                    arch=stage.arch,
                    id=advisory.id,
                    severity=advisory.severity,
                    title=advisory.title,
                    cves=advisory.cves,
                    package=nevra.name,
                    installed=nevra.evr,
                    fixed_in=fix.evr,
                    origin="base" if nevra in stage.base else "lock",
                    fixable=any(reaches(build.evr, fix.evr) for build in offered),
                )


def gate(
    release: str, secured: Secured, lock: Lock, advisories: Sequence[OpenAdvisory], level: str
) -> Iterator[Finding]:
    """The error for advisories of `level` or higher that no `allow` excuses."""
    failing = [one for one in advisories if is_at_least(one.severity, level)]
    failing = [one for one in failing if not _is_excused(lock, one)]
    if not failing:
        return
    hints = []
    if any(one.fixed_by_security for one in failing):
        hints.append(f"run `cudalock resolve {release} {secured.options} --severity {level}`")
    if held := next((one for one in failing if not one.fixed_by_security), None):
        allow = f'allow = ["open-advisory:{held.id}"]'
        stages = {one.stage for one in failing if one.id == held.id and not one.fixed_by_security}
        where = listed([f"stages.{name}" for name in sorted(stages)], _SHOWN)
        hints.append(f"{_remedy(release, secured, held)}, or add {allow} to {where}, and resolve")
    lines = dict.fromkeys(
        f"{one.id} ({one.severity or 'unrated'}): {one.package} {one.installed}" for one in failing
    )
    count = counted(len({one.id for one in failing}), "advisory", "advisories")
    message = f"the images lack the published fixes for {count}"
    yield Finding("open-advisory", "error", message, "; ".join(hints), abridged(list(lines), _SHOWN))


def _remedy(release: str, secured: Secured, held: OpenAdvisory) -> str:
    """Why `--security` doesn't bring the fix, in its own words."""
    if not held.fixable:
        return f"{held.package} has no fixed build: add its repository"
    command = f"`cudalock resolve {release} --security`"
    if secured.is_refused:
        return f"{command} fails, since {secured.findings[0].message}: mend what it reports"
    for one in secured.findings:
        if (one.code, one.package, one.stage) == ("open-advisory", held.package, held.stage) and one.hint:
            advice = one.hint.partition(", or add allow")[0]  # the gate's own line names every stage
            return f"{one.message}; {advice}"
    return (
        f"{command} leaves {held.package} below {held.fixed_in}: ask for that version in stages.{held.stage}"
    )


def _is_excused(lock: Lock, advisory: OpenAdvisory) -> bool:
    allowed = lock.manifest.allowed(advisory.stage, advisory.arch)
    return is_accepted(advisory.id, advisory.package, allowed)
