"""Whether a lock's NVIDIA RPMs and wheels belong together, judged by names and versions alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cudalock.cuda.driver import driver_for
from cudalock.cuda.inventory import AnyWheel, CudaUser, InstalledNvidiaRpm, Inventory
from cudalock.cuda.naming import (
    TORCH_COMPANIONS,
    CudaBuild,
    classify,
    is_placeholder,
    is_runtime,
    parse_cuda,
    replaces_wheel,
    wheel_library,
)
from cudalock.cuda.rules import Build, is_newer_minor, reaches, wheel_version_for_rpms
from cudalock.findings import Finding, apply_allow, is_allowed
from cudalock.lock import Lock, LockedStage, LockedWheel, OmittedWheel
from cudalock.nevra import Nevra, version_key

_SHOWN = 8


def check_coherence(lock: Lock, offered: Mapping[str, Sequence[Nevra]] | None = None) -> list[Finding]:
    """`offered` is each architecture's NVIDIA RPMs, where repodata is at hand to make hints exact."""
    by_stage = {
        (stage.name, stage.arch): _StageCheck.of(lock, stage, (offered or {}).get(stage.arch, ())).findings()
        for stage in lock.stages
    }
    return [
        replace(finding, stage=stage.name, arch=stage.arch)
        for stage in lock.stages
        for finding in by_stage[stage.name, stage.arch]
        if finding not in by_stage.get((stage.parent, stage.arch), ())
    ]


@dataclass(frozen=True, slots=True)
class _StageCheck:
    lock: Lock
    stage: LockedStage
    inventory: Inventory
    target: CudaBuild | None
    allowed: tuple[str, ...]
    offered: Sequence[Nevra]

    @classmethod
    def of(cls, lock: Lock, stage: LockedStage, offered: Sequence[Nevra]) -> "_StageCheck":
        target = parse_cuda(lock.manifest.target.cuda) if lock.manifest.target.cuda else None
        allowed = lock.manifest.allowed(stage.name, stage.arch)
        return cls(lock, stage, Inventory.of(lock, stage), target, allowed, offered)

    def findings(self) -> list[Finding]:
        checks = (
            *(self._majors, self._minors, self._families, self._unknown_majors),
            *(self._against_wheels, self._against_other_stages, self._torch, self._omitted),
        )
        return apply_allow((finding for check in checks for finding in check()), self.allowed)

    def _majors(self) -> Iterator[Finding]:
        users = list(self.inventory.cuda_users())
        if not users:
            return
        reference = self.target or self.inventory.torch_cuda()
        major = (
            reference.major if reference else Counter(user.cuda.major for user in users).most_common(1)[0][0]
        )
        others = [user for user in users if user.cuda.major != major]
        excused = [user for user in others if is_allowed("cuda-major", user.name, self.allowed)]
        for group in filter(None, (excused, [user for user in others if user not in excused])):
            first = group[0]
            twin = first.name.rpartition("-")[0]
            fitting = sorted(
                (u for u in users if u.cuda.major == major), key=lambda u: not u.name.startswith(twin)
            )
            wanted = f"the target is CUDA {self.target}" if self.target else f"the rest is for CUDA {major}"
            more = [f"and {len(group) - _SHOWN} more"] if len(group) > _SHOWN else []
            yield Finding(
                "cuda-major",
                "error",
                f"{first.label} is for CUDA {first.cuda}, but {wanted}",
                f"take builds for CUDA {major}{'' if self.target else ' by setting target.cuda'}, "
                f'or add allow = ["cuda-major:{first.name}"] to the stage',
                (*map(self._origin, group[:_SHOWN]), *more, *map(self._origin, fitting[:1])),
                first.name,
            )

    def _origin(self, user: CudaUser) -> str:
        if user.kind == "wheel":
            return f"CUDA {user.cuda}: {self.inventory.chain_to(user.name)}"
        locked = next(rpm.locked for rpm in self.inventory.rpms if rpm.label == user.label)
        if locked is None:
            return f"CUDA {user.cuda}: {user.label}, from the base image"
        reason = f"asked for as `{locked.requested[0]}`" if locked.requested else ""
        return f"CUDA {user.cuda}: {user.label}, {reason or 'needed by ' + ', '.join(locked.needed_by)}"

    def _minors(self) -> Iterator[Finding]:
        titles: dict[CudaBuild, set[str]] = defaultdict(set)
        for rpm in self.inventory.rpms:
            cuda, title = rpm.what.cuda, rpm.what.library.title if rpm.what.library else "toolkit"
            if cuda is None or cuda.minor is None:
                continue
            if self.target and is_newer_minor(cuda, self.target) and title not in titles[cuda]:
                yield Finding(
                    "newer-minor",
                    "warning",
                    f"{rpm.label} is built for CUDA {cuda}, which is newer than the target {self.target}",
                    f"it may need that version's driver: {driver_for(cuda).native or 'see its notes'}",
                    package=rpm.nevra.name,
                )
            titles[cuda].add(title)
        if (cuda := self.inventory.torch_cuda()) and cuda.minor is not None:
            titles[cuda].add("torch")
        if len(titles) > 1 and len({cuda.major for cuda in titles}) == 1:
            newest_first = sorted(titles, key=lambda cuda: -(cuda.minor or 0))
            mixture = "; ".join(f"{cuda}: {', '.join(sorted(titles[cuda]))}" for cuda in newest_first)
            yield Finding("mixed-minors", "note", f"CUDA minors are mixed, as is normal: {mixture}")

    def _families(self) -> Iterator[Finding]:
        families: dict[tuple[str, int], list[InstalledNvidiaRpm]] = defaultdict(list)
        for rpm in self.inventory.rpms:
            families[rpm.what.family, rpm.what.cuda.major if rpm.what.cuda else 0].append(rpm)
        for (family, _), members in families.items():
            if len({Build.of(rpm.nevra) for rpm in members}) > 1 and any(rpm.locked for rpm in members):
                names = [rpm.nevra.name for rpm in members]
                name = next(
                    (name for name in names if is_allowed("family-split", name, self.allowed)), names[0]
                )
                yield family_split(family, name, [rpm.label for rpm in members])

    def _unknown_majors(self) -> Iterator[Finding]:
        for rpm in self.inventory.rpms:
            library = rpm.what.library
            if self.target and library and rpm.what.cuda is None and is_runtime(rpm.nevra, library):
                name = f"{rpm.nevra.name}-cuda-{self.target.major}"
                if any(nevra.name == name for nevra in self.offered):
                    hint = f"ask for `{name}` in its place"
                else:
                    hint = (
                        "check it by hand" if self.offered else f"ask for `{name}`, if the repository has it"
                    )
                message = f"{rpm.label} doesn't say which CUDA it is for; it may not be {self.target.major}"
                yield Finding("unknown-cuda-major", "warning", message, hint, package=rpm.nevra.name)

    def _against_wheels(self) -> Iterator[Finding]:
        twice = {}
        for wheel, rpm in self._pairs(self.inventory):
            is_omitted = isinstance(wheel, OmittedWheel)
            if _is_older(rpm, wheel) and rpm.what.library and wheel_library(wheel.name):
                yield self._older(rpm, wheel, self.inventory)
            elif _is_older(rpm, wheel) and is_omitted:  # toolkit minors mix, so this may well work
                yield replace(self._older(rpm, wheel, self.inventory), severity="warning")
            elif rpm.what.library and not is_omitted:
                twice[wheel.name] = f"{rpm.what.library.title}: {rpm.label} and {wheel.name} {wheel.version}"
        if twice:
            message = "some libraries are there twice, as an RPM and as a wheel; the first to load is used"
            hint = "the stage's omit-wheels can leave those wheels out"
            yield Finding("wheel-and-rpm", "note", message, hint, tuple(twice.values()))

    def _against_other_stages(self) -> Iterator[Finding]:
        """Libraries get copied between a release's images, as Triton copies libtorch."""
        covered = {rpm.nevra for _, rpm in self._pairs(self.inventory)}
        for other in self.lock.select(arch=self.stage.arch):
            theirs = Inventory((), other.projects)
            for wheel, rpm in self._pairs(theirs):
                if wheel_library(wheel.name) and rpm.nevra not in covered and _is_older(rpm, wheel):
                    covered.add(rpm.nevra)
                    finding = self._older(rpm, wheel, theirs)
                    yield replace(
                        finding, severity="warning", message=f"{finding.message} in stage {other.name}"
                    )

    def _pairs(self, inventory: Inventory) -> Iterator[tuple[AnyWheel, InstalledNvidiaRpm]]:
        for wheel in inventory.wheels:
            if wheel.name.startswith("nvidia-"):
                yield from (
                    (wheel, rpm) for rpm in self.inventory.rpms if replaces_wheel(rpm.nevra, wheel.name)
                )

    def _older(self, rpm: InstalledNvidiaRpm, wheel: AnyWheel, inventory: Inventory) -> Finding:
        needed = wheel_version_for_rpms(wheel.version)
        asker = (
            inventory.wheel("torch" if "torch" in wheel.needed_by else next(iter(wheel.needed_by), ""))
            or wheel
        )
        title = rpm.what.library.title if rpm.what.library else wheel.name
        enough = [
            nevra
            for nevra in self.offered
            if nevra.name == rpm.nevra.name
            and reaches(nevra.version, needed)
            and _major(nevra) == _major(rpm.nevra)
        ]
        lowest = min(enough, key=lambda nevra: version_key(nevra.evr), default=None)
        if lowest:
            remedy = f"the lowest that would do is {lowest.name}-{lowest.evr}"
        else:
            remedy = f"{'no repository has' if self.offered else 'it takes'} {needed} or newer"
        if rpm.locked is None:
            remedy = f"add `{rpm.nevra.name}` to the stage's rpms to upgrade the base image's; {remedy}"
        elif rpm.locked.rule == "manifest":
            remedy = f"drop the version of {title} from the manifest's rpms; {remedy}"
        message = f"{rpm.label} is older than {asker.name} needs"
        details = (f"{asker.name} {asker.version} pins {title} {wheel.version}",)
        return Finding("older-than-wheels", "error", message, remedy, details, rpm.nevra.name)

    def _torch(self) -> Iterator[Finding]:
        wheels = [wheel for wheel in self.inventory.wheels if isinstance(wheel, LockedWheel)]
        for wheel in wheels:
            if self.target and is_placeholder(wheel.name, wheel.version):
                message = f"{wheel.name} {wheel.version} is a placeholder, not the library"
                hint = f"bind {wheel.name} to NVIDIA's index, https://pypi.nvidia.com, and give a version"
                yield Finding("placeholder", "error", message, hint, package=wheel.name)
        torch = next((wheel for wheel in wheels if wheel.name == "torch"), None)
        if torch is None:
            return
        if self.target and self.inventory.torch_cuda() is None:
            message = f"torch {torch.version} is built without CUDA, but the target is CUDA {self.target}"
            hint = "bind torch to a CUDA index, such as https://download.pytorch.org/whl/cu132"
            yield Finding("cpu-torch", "error", message, hint, package="torch")
        for wheel in (wheel for wheel in wheels if wheel.name in TORCH_COMPANIONS):
            builds = {w.version.partition("+")[2] for w in (torch, wheel)} - {""}
            if wheel.index != torch.index or len(builds) > 1:
                yield Finding(
                    "torch-companion",
                    "error",
                    f"{wheel.name} {wheel.version} is not from the same build as torch {torch.version}",
                    f"list {wheel.name} in the `packages` of the index that serves torch",
                    tuple(
                        f"{w.name} comes from {f'the index {w.index}' if w.index else w.url}"
                        for w in (torch, wheel)
                    ),
                    wheel.name,
                )

    def _omitted(self) -> Iterator[Finding]:
        for wheel in self.stage.omitted:
            if not wheel.rpm:
                yield Finding(
                    "omitted-unreplaced",
                    "error",
                    f"{wheel.name} {wheel.version} is omitted, but no RPM replaces it",
                    f"add {self._supplier(wheel.name)} to `rpms` or `provided`, or narrow omit-wheels",
                    (f"needed through {self.inventory.chain_to(wheel.name)}",),
                    wheel.name,
                )

    def _supplier(self, project: str) -> str:
        def suits(nevra: Nevra) -> bool:
            what = classify(nevra)
            if not (what and what.cuda and self.target):
                return False
            return (
                what.cuda == self.target if what.kind == "component" else what.cuda.major == self.target.major
            )

        names = (
            f"`{nevra.name}`" for nevra in self.offered if replaces_wheel(nevra, project) and suits(nevra)
        )
        return max(names, default="its RPM")


def family_split(family: str, package: str, details: Sequence[str]) -> Finding:
    return Finding(
        "family-split",
        "error",
        f"the packages of {family} must share one version and release",
        f'pin one member only, or add allow = ["family-split:{package}"] to the stage',
        tuple(details),
        package,
    )


def _major(nevra: Nevra) -> int | None:
    what = classify(nevra)
    return what.cuda.major if what and what.cuda else None


def _is_older(rpm: InstalledNvidiaRpm, wheel: AnyWheel) -> bool:
    return not reaches(rpm.nevra.version, wheel_version_for_rpms(wheel.version))
