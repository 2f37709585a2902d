"""Which of the base's Python packages one stage keeps. Each solution revises that, until one changes nothing.

A package stays if `keep-wheels` names it, or if it is the base's own build or a part of what that needs.
It gives way where a requirement rules it out, as it does for pip.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from packaging.requirements import Requirement

from cudalock.findings import Finding
from cudalock.model.base_facts import BaseWheel
from cudalock.model.lock import LockedStage
from cudalock.model.manifest import Manifest
from cudalock.model.requirements import project_name
from cudalock.model.specs import wheel_version
from cudalock.resolve.previous import Previous
from cudalock.wheels.graph import Node
from cudalock.wheels.kept import InBase, KeptWheels
from cudalock.wheels.metadata import Metadata
from cudalock.wheels.offers import Offers
from cudalock.wheels.solver import Demand, Versions

BasePackages = Callable[[str, str], Mapping[str, InBase]]  # what a stage's Python has on an architecture


class Keeping:
    def __init__(
        self,
        manifest: Manifest,
        previous: Previous,
        stage: str,
        demand: Demand,
        offers: Offers,
        base_packages: BasePackages,
    ) -> None:
        self._manifest, self._previous, self._stage = manifest, previous, stage
        self._demand, self._offers, self._base_packages = demand, offers, base_packages
        self._arch = offers.platform.arch
        self._patterns = [text for one in manifest.lineage(stage, self._arch) for text in one.keep_wheels]
        self._ruled_out: set[str] = set()
        self._has_given_up = False
        # With no `keep-wheels`, the first solve need not wait for the base image.
        self._wanted = set(filter(self._is_named, self._keepable)) if self._patterns else set()

    @cached_property
    def _base(self) -> Mapping[str, InBase]:
        return self._base_packages(self._stage, self._arch)

    @cached_property
    def _keepable(self) -> dict[str, InBase]:
        """The base's packages, less those that the manifest, an option or an old pin decides on."""
        if not self._base:
            return {}
        refused = [text[1:] for text in self._patterns if text.startswith("!")]
        constraints = [
            one
            for one in map(Requirement, self._demand.constraints)
            if self._offers.platform.meets(one.marker)
        ]
        return {
            name: package
            for name, package in self._base.items()
            if not any(fnmatchcase(name, glob) for glob in refused)
            and all(package.meets(one) for one in constraints if one.name == name)
            and name not in self._offers.direct
            and (name in self._patterns or not self._is_locked(name, package))
        }

    @cached_property
    def _old_versions(self) -> dict[str, str]:
        old = self._previous.stages(self._arch)
        sharing = (
            one for name in self._manifest.sharing_python(self._stage) for one in old if one.name == name
        )
        return {name: version for one in sharing for name, version in one.project_versions.items()}

    def _is_locked(self, name: str, package: InBase) -> bool:
        if self._previous.names_wheel(name):
            return True
        if self._previous.frees_all or name not in self._old_versions:
            return False
        # The first lock of an image pins what came with its base too.
        is_same = wheel_version(self._old_versions[name]) == wheel_version(package.version)
        return not (is_same and self._previous.lock.is_of_an_image)

    def _is_named(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._patterns)

    def _is_own_build(self, name: str) -> bool:
        version = wheel_version(self._keepable[name].version)
        if not (version.local or version.is_prerelease):
            return False
        return version not in map(wheel_version, self._offers.of_any_day(name))

    @property
    def kept(self) -> KeptWheels:
        names = set() if self._has_given_up else self._wanted - self._ruled_out
        return KeptWheels(self._offers.platform, {name: self._base[name] for name in sorted(names)})

    @property
    def demand(self) -> Demand:
        kept = self.kept
        if not kept.by_name:
            return self._demand
        requirements = tuple(sorted({*kept.left_of(self._demand.requirements)}))
        return Demand(requirements, self._demand.constraints, replace(self._demand.overrides, kept=kept))

    def take_own_builds(self, projects: Collection[str]) -> bool:
        """Whether `projects` have own builds that are new to us. What one was built with stays with it."""
        keepable, before = KeptWheels(self._offers.platform, self._keepable), len(self._wanted)
        for name in sorted(self._keepable.keys() - self._wanted):
            if name in projects and self._is_own_build(name):
                needs = (one for _, one in keepable.walk(Requirement(name)) if keepable.meets(one))
                self._wanted.update(project_name(one.name) for one in needs)
        return len(self._wanted) > before

    def give_way(self, locked: Versions) -> bool:
        """Whether a kept package is among the `locked` ones. It goes, with those that can't do without it."""
        kept, platform = self.kept.by_name, self._offers.platform
        moved = {name: InBase(locked[name], ()) for name in kept.keys() & locked.keys()}
        self._ruled_out.update(moved)
        for name, package in kept.items():
            for needed in package.requires:
                successor = moved.get(project_name(needed.name))
                if successor and platform.meets(needed.marker) and not successor.meets(needed):
                    self._ruled_out.add(name)
        return bool(moved)

    def give_up(self) -> bool:
        """Keeps nothing from now on. Whether that is a change."""
        had_some, self._has_given_up = bool(self.kept.by_name), True
        return had_some

    def used(
        self, roots: Collection[str], nodes: Mapping[str, Node], metadata: Callable[[str], Metadata]
    ) -> tuple[BaseWheel, ...]:
        """The kept packages that the stage leans on. `metadata` still has the requirements on them."""
        kept, platform = self.kept, self._offers.platform
        if not kept.by_name:
            return ()
        asked = [("", one) for one in map(Requirement, roots) if platform.meets(one.marker)]
        for name, node in nodes.items():
            for one in () if node.omitted else metadata(name).requires:
                if any(platform.meets(one.marker, extra) for extra in node.extras):
                    asked.append((name, one))
        users: dict[str, set[str]] = {}
        for first, requirement in asked:
            for user, one in kept.walk(requirement):
                if kept.meets(one):
                    users.setdefault(project_name(one.name), set()).add(user or first)
        return tuple(
            BaseWheel(name, kept.by_name[name].version, tuple(sorted(users[name] - {"", name})))
            for name in sorted(users)
        )

    def findings(self, locked: LockedStage) -> Iterator[Finding]:
        for wheel in (wheel for wheel in locked.wheels if wheel.name in self._wanted):
            name, old = wheel.name, self._base[wheel.name].version
            is_asked_for = not all(self._base[name].meets(Requirement(text)) for text in wheel.requested)
            if is_asked_for or wheel_version(old) == wheel_version(wheel.installed_version):
                continue
            message = f"the lock replaces a Python package of the base image: {name} {old} -> {wheel.version}"
            if name in self._ruled_out:
                pin = f'constraints = ["{name}=={old}"]'
                hint = f"a requirement rules it out; to keep it, add {pin} to stage {self._stage}"
                yield Finding("base-wheel-replaced", "warning", message, hint, package=name)
            else:
                hint = (
                    "it fits, but nothing solves beside the base's packages: loosen the stage's `wheels`,"
                    f' or add allow = ["base-wheel-replaced:{name}"] to stage {self._stage}'
                )
                yield Finding("base-wheel-replaced", "error", message, hint, package=name)
