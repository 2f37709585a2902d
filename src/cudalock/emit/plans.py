"""A plan: the text that tells the installer what one step installs. `read_plan` in its frame.sh reads it."""

from collections.abc import Iterable
from dataclasses import dataclass

from cudalock.emit.file_tables import file_tables
from cudalock.emit.formats.repo import dnf_repo
from cudalock.emit.import_tables import import_tables
from cudalock.emit.python_tables import image_wheels, python_tables
from cudalock.emit.request import EmitRequest, Tables
from cudalock.emit.rpm_tables import rpm_tables
from cudalock.errors import InputError
from cudalock.model.lock import Lock, LockedStage
from cudalock.model.places import package_places, snapshot_index, wheel_places
from cudalock.plumbing.urls import is_url


@dataclass(frozen=True, slots=True)
class Plan:
    settings: dict[str, str]
    tables: dict[str, Tables]  # by architecture

    @property
    def text(self) -> str:
        lines = ["# A plan for cudalock's installer. Change the manifest, not this text."]
        lines += [f"{name}={value}" for name, value in self.settings.items() if value]
        for arch, tables in self.tables.items():
            lines.append(f"[{arch}]")
            for name, rows in tables.items():
                if rows or name in ("rpms", "debs"):  # with no rows, it still starts that step
                    lines += [f"{name}:", *(row and f"  {row}" for row in rows)]
        for line in lines:
            if "\n" in line or "\r" in line:
                raise InputError(f"{line!r} has a line break, which a plan can't hold", hint="rename it")
        return "\n".join([*lines, "# end of the plan", ""])


def plan_for(request: EmitRequest, locks_dir: str | None = None) -> Plan:
    """`locks_dir` is where the installer will find the lock's folder, if not where it is now."""
    stages = request.lock.select_arches(request.stage, request.arch)
    manifest, name = request.lock.manifest, stages[0].name
    settings = {
        "title": f"release {request.release}, stage {name}",
        "noun": "deb" if manifest.has_debs else "",
        "releasever": manifest.target.releasever or "0",
        "wanted_python": manifest.target.python_minor,
        "interpreter": manifest.interpreter(name),
        "snapshot": request.snapshot or "",
        "locks_dir": (locks_dir or str(request.folder.absolute())) if uses_local_files(request) else "",
    }
    if _holds(request, stages[0]):
        settings["hold"] = "yes"
        settings["constraints_file"] = constraints_file(request.lock, name)
        settings["snapshot_index"] = snapshot_index(".", request.release).removeprefix("./")
    return Plan(settings, {stage.arch: _tables(request, stage) for stage in stages})


def check_plan(request: EmitRequest) -> Plan | None:
    """The import check alone. None for a stage with nothing to import."""
    stages = request.lock.select_arches(request.stage, request.arch)
    tables = {stage.arch: import_tables(request, stage) for stage in stages}
    if not any(tables.values()):
        return None
    manifest = request.lock.manifest
    settings = {
        "is_check": "yes",
        "wanted_python": manifest.target.python_minor,
        "interpreter": manifest.interpreter(stages[0].name),
    }
    return Plan(settings, tables)


def checked_plan(request: EmitRequest) -> Plan:
    """The whole stage, and then its import check."""
    whole, check = plan_for(request), check_plan(request)
    if not check:
        return whole
    return Plan(whole.settings, {arch: own | check.tables[arch] for arch, own in whole.tables.items()})


def _tables(request: EmitRequest, stage: LockedStage) -> Tables:
    wheels = image_wheels(request, stage)
    tables = _system_tables(request, stage) | python_tables(request, stage, wheels)
    tables |= file_tables(request, stage, request.files(stage))
    kept = request.lock.kept_wheels(stage) if "wheels" in request.kinds else ()
    tables["wheels.kept"] = [wheel.name for wheel in kept]
    if _holds(request, stage):
        tables["constraints"] = [f"{wheel.name}=={wheel.installed_version}" for wheel in wheels]
        tables["constraints"] += (f"{wheel.name}=={wheel.version}" for wheel in kept)
        tables["snapshot-repos"] = list(_snapshot_rows(request, stage)) if "rpms" in tables else []
        tables["snapshot-sources"] = _snapshot_sources(request, stage) if "debs" in tables else []
    return tables


def _system_tables(request: EmitRequest, stage: LockedStage) -> Tables:
    if not request.has_system_packages:
        return {}
    if not request.lock.manifest.has_debs:
        return rpm_tables(request, stage)
    from cudalock.emit.deb_tables import deb_tables

    return deb_tables(request, stage)


def _holds(request: EmitRequest, stage: LockedStage) -> bool:
    return request.lock.is_held(stage) and request.kinds != {"files"}


def constraints_file(lock: Lock, stage: str) -> str:
    """The path of a hold's constraints. Each interpreter has one, named after its first stage."""
    return f"/etc/cudalock/constraints-{lock.manifest.sharing_python(stage)[0]}.txt"


def uses_local_files(request: EmitRequest) -> bool:
    """Whether a file's place is a path from the lock's folder."""
    stages = request.lock.select(request.stage, request.arch)
    # RPMs of one repository and base URL have places of the same kind, so one of them is enough.
    rpms = {(stage.arch, rpm.repo, rpm.baseurl): rpm for stage in stages for rpm in request.packages(stage)}
    places = [package_places(request.lock.repo_of(rpm, arch), rpm) for (arch, _, _), rpm in rpms.items()]
    wheels = [wheel for stage in stages for wheel in image_wheels(request, stage)]
    places += [wheel_places(file) for wheel in wheels for file in (wheel, *wheel.build_wheels)]
    places += [list(file.sources) for stage in stages for file in request.files(stage)]
    return not all(is_url(place) for own in places for place in own)


def _snapshot_sources(request: EmitRequest, stage: LockedStage) -> list[str]:
    """apt's sources for a snapshot that only the build knows, with a word in place of its root."""
    from cudalock.emit.formats.apt import apt_sources

    anywhere = EmitRequest(request.release, request.lock, request.folder, snapshot="file:///.")
    return "\n".join(apt_sources(anywhere, [stage])).replace("file:///.", "SNAPSHOT").splitlines()


def _snapshot_rows(request: EmitRequest, stage: LockedStage) -> Iterable[str]:
    """The release's repositories, with paths from the root of a snapshot that only the build knows."""
    root = "file:///"
    anywhere = EmitRequest(request.release, request.lock, request.folder, snapshot=f"{root}.")
    for locked in anywhere.repos(request.lock.select(arch=stage.arch)):
        repo = dnf_repo(anywhere, locked)
        paths = (url.removeprefix(f"{root}./") for url in (repo.baseurl, *repo.keys))
        yield f"{repo.id} {int(repo.gpgcheck)} {' '.join(paths)}"
