"""The deb half of a release, for one architecture: each stage in turn, on top of its base or parent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudalock.deb.catalog import DebCatalog
from cudalock.deb.sources import AptFiles
from cudalock.errors import InputError, RefusedError
from cudalock.findings import Finding
from cudalock.model.debs import DEB_ARCHES
from cudalock.model.lock import LockedDeb, LockedStage
from cudalock.model.manifest import Stage
from cudalock.model.named_files import is_file_spec
from cudalock.resolve.choosing.dropped import DroppedPins
from cudalock.resolve.choosing.families import nvidia_packages
from cudalock.resolve.choosing.reasons import held_back
from cudalock.resolve.choosing.stage import Chosen, Inherited
from cudalock.resolve.debs.against_base import overruled, skewed
from cudalock.resolve.debs.as_of import Past, fetch_past
from cudalock.resolve.debs.entries import Entries
from cudalock.resolve.debs.named import identify_deb, in_catalog, index_of, repo_of
from cudalock.resolve.debs.pins import recovered_pins
from cudalock.resolve.debs.pockets import pockets_of
from cudalock.resolve.debs.repositories import AptRepos, fetch_apt_repos
from cudalock.resolve.debs.stage import solve_debs
from cudalock.resolve.named_packages import NamedPackage, fetch_named_packages, unsigned_notes
from cudalock.resolve.previous import PreviousPackages
from cudalock.resolve.system_job import SystemJob, SystemResult
from cudalock.resolve.unchecked import no_security_pocket
from cudalock.resolve.upstream_findings import missing_pins_finding, republished


class _Start(NamedTuple):
    installed: Sequence[Mapping[str, str]]
    inherited: Inherited


def resolve_debs(job: SystemJob) -> SystemResult:
    """A stage that fails doesn't stop the others, so all failures are reported at once."""
    manifest, arch = job.manifest, job.arch
    lineages = [manifest.lineage(name, arch) for name in manifest.stages]
    roots = {own[0].image: own[0].name for own in lineages if _has_work(job, own[-1])}
    bases = [AptFiles.from_stored(image, job.bases[name].apt) for image, name in roots.items()]
    for base in bases:
        _check_base(job, base, [own[-1] for own in lineages if own[0].image == base.image])
    fetched = fetch_apt_repos(job.client, manifest, arch, bases, job.previous)
    past = fetch_past(job.client, fetched, arch, manifest.target.as_of)
    job = replace(job, previous=past.without_late_pins(job.previous, arch))
    named = fetch_named_packages(job.client, manifest, arch, job.previous, identify_deb)
    result = SystemResult(
        findings=fetched.findings, repos=[one.locked(arch) for one in fetched.repos.values()]
    )
    result.repos += (one.locked(repo_of(one).locked(arch)) for one in dict.fromkeys(named.values()))
    result.findings += unsigned_notes(named.values())
    result.pockets = pockets_of(fetched)
    for base in bases:
        stages = [own[-1] for own in lineages if own[0].image == base.image]
        _Base(job, fetched, past, base, named).resolve(stages, result)
        if job.previous.security:
            result.findings += no_security_pocket(manifest, fetched.indexes(base.image))
    result.findings += past.findings([deb for stage in result.stages.values() for deb in stage.debs])
    return result


def _check_base(job: SystemJob, base: AptFiles, stages: Sequence[Stage]) -> None:
    if base.image and not base.files:
        message = f"{base.image} has no dpkg database, so it can't take debs"
        raise InputError(message, hint="start from an image of Ubuntu or Debian", code="bad-image")
    has_repos = any(repo.baseurl for repo in job.manifest.repos_for(job.arch))
    names = [spec for stage in stages for spec in stage.debs if not is_file_spec(spec)]
    if names and not has_repos and not base.sources(DEB_ARCHES[job.arch]):
        message = f"{base.image} has no apt sources for {job.arch}, and the manifest has no repository"
        raise InputError(message, hint="add a [repos.ID] table", code="bad-image")


def _has_work(job: SystemJob, stage: Stage) -> bool:
    base = job.bases[stage.name].packages
    return bool(stage.debs) or stage.upgrade_base or job.previous.may_upgrade(base, job.arch)


class _Base:
    """One base image, whose sources serve all the stages that stand on it."""

    def __init__(
        self,
        job: SystemJob,
        fetched: AptRepos,
        past: Past,
        files: AptFiles,
        named: Mapping[str, NamedPackage],
    ) -> None:
        self._job, self._files, self._repos = job, files, fetched.repos
        indexes = past.indexes(fetched.suites[files.image], job.previous)
        indexes += recovered_pins(job.client, job.previous, job.arch, fetched.repos, indexes)
        alone = dict.fromkeys(named.values())
        indexes += map(index_of, alone)
        self._catalog = DebCatalog(
            job.arch, indexes, files.preferences, files.setting("APT::Default-Release")
        )
        self._named = {spec: in_catalog(self._catalog, package) for spec, package in named.items()}
        repos = fetched.repos | {one.repo.id: repo_of(one) for one in alone}
        self._entries = Entries(job.client, self._catalog, repos, past)

    def resolve(self, stages: Sequence[Stage], result: SystemResult) -> None:
        job, in_base = self._job, self._files.installed()
        foreign = [stanza for stanza in in_base if not self._catalog.is_native(stanza)]
        left_by = {"": _Start(in_base, Inherited())}
        for stage in stages:
            if stage.parent not in left_by:
                continue
            start, previous = left_by[stage.parent], PreviousPackages(job.previous, stage.name, job.arch)
            try:
                with job.client.progress.task(f"solving the debs of {stage.name} for {job.arch}"):
                    chosen = self._choose(stage, start, previous)
                    debs = self._entries.of(chosen, previous)
            except RefusedError as error:
                result.findings += (replace(one, stage=stage.name, arch=job.arch) for one in error.findings)
                continue
            result.stages[stage.name] = _locked(job.arch, chosen, debs)
            findings = [*self._findings(stage, chosen, previous, debs), *skewed(debs, foreign)]
            result.findings += job.manifest.judged(findings, stage.name, job.arch)
            installed = self._catalog.left_installed(chosen.new, chosen.removed)
            left_by[stage.name] = _Start(installed, start.inherited.after(chosen))
        if job.manifest.target.cuda:
            result.nvidia += (package.nevra for package in nvidia_packages(self._catalog))

    def _choose(self, stage: Stage, start: _Start, previous: PreviousPackages) -> Chosen:
        job = self._job
        stage = replace(stage, weak_deps=stage.weak_deps and not self._files.refuses_recommends)
        return solve_debs(
            self._catalog,
            start.installed,
            job.manifest,
            stage,
            start.inherited,
            previous,
            job.wheel_versions,
            arch=job.arch,
            named=self._named,
            security=bool(job.previous.security),
        )

    def _findings(
        self, stage: Stage, chosen: Chosen, previous: PreviousPackages, debs: Sequence[LockedDeb]
    ) -> Iterator[Finding]:
        yield from chosen.findings
        yield from overruled(self._catalog, debs)
        unmoved = [name for name, repo in self._repos.items() if repo.previous]
        yield from republished(debs, previous, unmoved)
        yield from held_back(self._catalog, chosen, previous, debs)
        dropped = DroppedPins(self._catalog, previous, debs, chosen.update, chosen.fixed)
        if moves := dropped.moves(chosen.pins, unmoved):
            yield missing_pins_finding(moves, replaced=self._job.previous.replace_missing)
        if stage.weak_deps and not chosen.stage.weak_deps:
            message = f"{self._files.image} turns APT::Install-Recommends off, so weak-deps adds nothing"
            yield Finding("recommended", "note", message, "name what you need in `debs`")


def _locked(arch: str, chosen: Chosen, debs: tuple[LockedDeb, ...]) -> LockedStage:
    names = {deb.name for deb in debs}
    return LockedStage(
        chosen.stage.name,
        arch,
        cuda=chosen.update,
        replaces=tuple(package.nevra for package in chosen.removed if package.name in names),
        erases=tuple(package.nevra for package in chosen.removed if package.name not in names),
        debs=debs,
    )
