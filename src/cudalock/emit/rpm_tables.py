"""A plan's tables for a stage's RPMs. `installer/shell` reads them."""

import re
from collections.abc import Iterable

from cudalock.cuda.naming import needs_loader_path
from cudalock.emit.layers import PYTHON_PACKAGE
from cudalock.emit.package_rows import RPM_BUILD_CODES, allowed_rows, inherited_rows
from cudalock.emit.request import EmitRequest, Tables
from cudalock.model.lock import LockedRepo, LockedStage
from cudalock.model.places import package_places

_NOT_ARMOUR = re.compile(r"[^A-Za-z0-9+/=:\n -]")


def rpm_tables(request: EmitRequest, stage: LockedStage) -> Tables:
    lock, installed = request.lock, sorted(request.lock.installed_nevras(stage))
    has_work = stage.rpms or stage.modules or (lock.is_held(stage) and installed)
    return {
        **(rpm_files(request, stage) if has_work else {}),
        "rpms.removed": [str(nevra) for nevra in sorted({*stage.replaces, *stage.erases})],
        "rpms.erased": [str(nevra) for nevra in stage.erases],
        "packages.python": [rpm.name for rpm in stage.rpms if PYTHON_PACKAGE.fullmatch(rpm.name)],
        "rpms.inherited": inherited_rows(lock, stage),
        "rpms.provided": [text.split()[0] for text in lock.provided(stage)],
        "allowed": allowed_rows(lock, stage, RPM_BUILD_CODES),
        "streams": list(stage.modules),
        "libraries": [str(nevra) for nevra in installed if has_work and needs_loader_path(nevra)],
    }


def rpm_files(request: EmitRequest, stage: LockedStage) -> Tables:
    """The RPMs to install, and the keys that sign them."""
    keys = {f"keys/{repo.id}": _key_lines(repo) for repo in request.repos([stage]) if repo.gpgcheck}
    docs = request.lock.settings(stage).docs
    choice = [] if docs is None else ["yes" if docs else "no"]
    return {"rpms": list(_rpm_rows(request, stage)), "rpms.docs": choice, **keys}


def _rpm_rows(request: EmitRequest, stage: LockedStage) -> Iterable[str]:
    for rpm in stage.rpms:
        repo = request.lock.repo_of(rpm, stage.arch)
        yield (
            f"{rpm.nevra} {'user' if rpm.requested else 'dependency'} {repo.id if repo.gpgcheck else '-'} "
            f"{rpm.size} {rpm.sha256} {request.places(rpm.nevra.file_name, package_places(repo, rpm))}"
        )


def _key_lines(repo: LockedRepo) -> list[str]:
    # Only an armour header's comment can have other characters, and rpm ignores that comment.
    text = "\n".join(dict.fromkeys(key.text.strip() for key in repo.keys))
    return _NOT_ARMOUR.sub("", text).split("\n")
