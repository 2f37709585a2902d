"""From a stage's solved versions to its entries in the lock, and the findings on them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from cudalock.findings import Finding, is_allowed
from cudalock.model.lock import LockedStage, LockedWheel, OmittedWheel, PassedOver
from cudalock.model.manifest import Manifest, Stage
from cudalock.model.republished import republished_finding
from cudalock.model.requirements import project_of
from cudalock.net.parallel import Memo, parallel_map
from cudalock.resolve.previous import Previous
from cudalock.resolve.wheels.as_of import (
    late_reason,
    undated_findings,
)
from cudalock.resolve.wheels.builds import BuildLocker
from cudalock.resolve.wheels.demands import sharing_python
from cudalock.resolve.wheels.files import WheelFiles
from cudalock.resolve.wheels.findings import (
    SolvedWheels,
    missing_twin_findings,
    passed_over_findings,
    unknown_extra_findings,
    wheel_findings,
)
from cudalock.resolve.wheels.fit import CudaFit
from cudalock.resolve.wheels.keeping import Keeping
from cudalock.resolve.wheels.passed_over import Obstacles
from cudalock.wheels.graph import Node, closure
from cudalock.wheels.kept import KeptWheels
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.offers import Offers
from cudalock.wheels.overrides import Overrides
from cudalock.wheels.pages import Link
from cudalock.wheels.shadowed import GuardedIndexes
from cudalock.wheels.solver import Versions


@dataclass(frozen=True)
class StageLocker:
    manifest: Manifest
    previous: Previous
    indexes: GuardedIndexes
    files: WheelFiles
    stages: dict[tuple[str, str], LockedStage]  # by name and architecture
    has_same_cuda: bool  # as the old lock

    def lock(
        self,
        stage: Stage,
        versions: Versions,
        offers: Offers,
        pins: Sequence[LockedWheel],
        fit: CudaFit | None,
        keeping: Keeping,
    ) -> list[Finding]:
        """Adds the stage's entries to `stages`. Its ancestors' must be there."""
        arch = offers.platform.arch
        links = {name: offers(name)[str(Version(version))] for name, version in versions.items()}
        overrides = keeping.demand.overrides
        nodes = self._nodes(
            stage,
            versions,
            keeping.kept,
            lambda name: overrides.applied(name, versions[name], self.files.metadata(links[name])),
        )
        if unbound := self.indexes.unbound_findings(nodes - offers.direct.keys()):
            return unbound
        if undated := undated_findings(offers, nodes, versions, f"stages.{stage.name}.constraints"):
            return undated
        before = {wheel.file_name: wheel for old in self.previous.stages(arch) for wheel in old.wheels}
        solved, obstacles = (
            SolvedWheels(stage, nodes, offers),
            Obstacles(offers, Memo(partial(self._without_local, stage.name, arch)), fit, versions),
        )

        def passed_over(name: str, old: LockedWheel | None) -> tuple[PassedOver, ...]:
            # What was published after a kept pin was chosen must not change its entry.
            is_kept = old in pins and self.has_same_cuda
            among = [one.version for one in old.passed_over] if old and is_kept else None
            return obstacles.passed_over(name, solved.all_bounds(name), among)

        def entry(name: str) -> LockedWheel:
            link, node = links[name], nodes[name]
            sha256, size = self.files.measured(link)
            old = before.get(link.file_name)
            # The hash identifies a file, so the locked URL stays if the index links to another host.
            is_kept = old in pins and name not in offers.direct
            url = old.url if old and is_kept and old.sha256 == sha256 else link.url
            index = "" if name in offers.direct else self.indexes.index_of(name).name
            licence = self.files.metadata(link).license
            edges = tuple(sorted(node.requested)), tuple(sorted(node.needed_by))
            wheel = LockedWheel(name, versions[name], url, sha256, size, index, licence, *edges, git=link.git)
            late = late_reason(offers, name, versions[name])
            return replace(wheel, passed_over=passed_over(name, old), past_as_of=late)

        wheels = tuple(parallel_map(entry, [name for name, node in nodes.items() if not node.omitted]))
        present = {name: package.version for name, package in keeping.kept.by_name.items()}
        present |= self._inherited(stage, arch).project_versions | {name: versions[name] for name in nodes}
        builds = BuildLocker(
            self.manifest, self.previous, self.files.sdists, offers, self.files.metadata, self.files.measured
        )
        wheels = tuple(builds.completed(wheel, links[wheel.name], stage, present) for wheel in wheels)
        omitted = tuple(
            OmittedWheel(name, versions[name], needed_by=tuple(sorted(node.needed_by)))
            for name, node in nodes.items()
            if node.omitted
        )
        kept = keeping.used(
            [*stage.wheels, *(name for wheel in wheels for name in wheel.against)],
            nodes,
            lambda name: overrides.stated(name, versions[name], self.files.metadata(links[name])),
        )
        locked = LockedStage(stage.name, arch, wheels=wheels, omitted=omitted, kept=kept)
        self.stages[stage.name, arch] = locked
        findings = [
            *keeping.findings(locked),
            *wheel_findings(solved, locked, pins, self.previous),
            *passed_over_findings(stage, wheels, lambda name: self.files.metadata(links[name])),
        ]
        if fit:
            twins = missing_twin_findings(
                solved, present, lambda n: self.files.metadata(links[n]), fit.target.major
            )
            findings += (one for one in twins if not is_allowed(one.code, one.package, fit.allowed))
        return [
            *self._republished(wheels, before),
            *self.indexes.locked_findings([*wheels, *(one for w in wheels for one in w.build_wheels)]),
            *unknown_extra_findings(solved, versions, self.files.metadata),
            *findings,
        ]

    def _nodes(
        self, stage: Stage, versions: Versions, kept: KeptWheels, metadata: Callable[[str], Metadata]
    ) -> dict[str, Node]:
        """The projects that the stage's requirements need, and those of its ancestors that must change."""
        platform = kept.platform
        *ancestors, _ = sharing = sharing_python(self.manifest, stage, platform.arch)
        omit = [pattern for sharer in sharing for pattern in sharer.omit_wheels]
        nodes = closure(kept.left_of(stage.wheels), versions, metadata, platform, omit)
        inherited = self._inherited(stage, platform.arch)
        there = inherited.project_versions
        for sdist in inherited.wheels:  # it is built again if the stage changes what it was built against
            if any(versions.get(name) != there.get(name) for name in sdist.against):
                there[sdist.name] = ""
        roots = [text for ancestor in ancestors for text in ancestor.wheels if project_of(text) not in nodes]
        for name, node in closure(kept.left_of(roots), versions, metadata, platform, omit).items():
            if name not in nodes and there.get(name) != versions[name]:
                nodes[name] = node
        return dict(sorted(nodes.items()))

    def _inherited(self, stage: Stage, arch: str) -> LockedStage:
        """What the stage's Python has from its ancestors."""
        ancestors = self.manifest.sharing_python(stage.name)[:-1]
        locked = filter(None, (self.stages.get((name, arch)) for name in ancestors))
        last: dict[str, LockedWheel | OmittedWheel] = {}
        for earlier in locked:
            last |= {wheel.name: wheel for wheel in earlier.wheels} | {w.name: w for w in earlier.omitted}
        wheels = tuple(wheel for wheel in last.values() if isinstance(wheel, LockedWheel))
        omitted = tuple(wheel for wheel in last.values() if isinstance(wheel, OmittedWheel))
        return LockedStage(stage.name, arch, wheels=wheels, omitted=omitted)

    def _without_local(self, stage: str, arch: str, link: Link) -> Metadata:
        local = self.manifest.local_projects(stage, arch)
        return Overrides().without(local).applied("", "", self.files.metadata(link))

    def _republished(
        self, wheels: Sequence[LockedWheel], before: Mapping[str, LockedWheel]
    ) -> Iterator[Finding]:
        for wheel in wheels:
            old = before.get(wheel.file_name)
            if not old or old.sha256 == wheel.sha256 or self.previous.names_wheel(wheel.name):
                continue
            if wheel.git:  # the commit is the same, and an upgrade has found new tags on it
                continue
            if old.url == wheel.url or self.previous.has_same_index(old, self.manifest):
                yield republished_finding(wheel.name, wheel.file_name, old.sha256, wheel.sha256)
