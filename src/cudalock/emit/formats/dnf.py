"""One dnf command that names every locked NEVRA. It is exact in version, not in bytes."""

import shlex

from cudalock.emit.formats.repo import dnf_repo
from cudalock.emit.request import EmitRequest
from cudalock.model.lock import LockedRpm, LockedStage


def render(request: EmitRequest) -> str:
    request.refuse_debs("dnf installs RPMs", hint="use `emit apt`")
    stage = request.lock.select_one(request.stage, request.arch)
    if not (rpms := request.packages(stage)):
        return f"# Stage {stage.name} installs no RPMs.\n"
    options = ["-y", *_snapshot_options(request, stage)] if request.snapshot else ["-y"]
    commands = []
    wanted = {*request.lock.settings(stage).modules, *(rpm.module for rpm in rpms if rpm.module)}
    if streams := sorted(wanted):
        # dnf refuses to enable a stream while another stream of its module is enabled.
        commands.append(["dnf", "module", "reset", *options, *(name.partition(":")[0] for name in streams)])
        commands.append(["dnf", "module", "enable", *options, *streams])
    options += ["--setopt=install_weak_deps=False", *(["--allowerasing"] if stage.erases else [])]
    docs = request.lock.settings(stage).docs
    if docs is not None:
        options.append("--setopt=tsflags=" if docs else "--setopt=tsflags=nodocs")
    commands.append(["dnf", "install", *options, *(_argument(request, stage, rpm) for rpm in rpms)])
    return " && ".join(map(shlex.join, commands)) + "\n"


def _argument(request: EmitRequest, stage: LockedStage, rpm: LockedRpm) -> str:
    url = request.lock.repo_of(rpm, stage.arch).url
    return request.url(url) if url and not request.snapshot else str(rpm.nevra)


def _snapshot_options(request: EmitRequest, stage: LockedStage) -> list[str]:
    options = []
    for locked in request.repos([stage]):
        repo = dnf_repo(request, locked)
        options += [
            f"--repofrompath={repo.id},{repo.baseurl}",
            f"--repo={repo.id}",
            f"--setopt={repo.id}.gpgcheck={int(locked.gpgcheck)}",
            *([f"--setopt={repo.id}.gpgkey={','.join(repo.keys)}"] if repo.keys else []),
        ]
    return options
