"""One line a file: its sha256, and each place to look for it."""

from cudalock.emit.request import EmitRequest
from cudalock.model.places import rpm_places, wheel_places


def render(request: EmitRequest) -> str:
    places: dict[str, list[str]] = {}
    for stage in request.lock.select(request.stage, request.arch):
        for rpm in request.rpms(stage):
            repo = request.lock.repo_of(rpm, stage.arch)
            places.setdefault(rpm.sha256, []).extend(rpm_places(repo, rpm, request.snapshot))
        for wheel in request.python_files(stage):
            places.setdefault(wheel.sha256, []).extend(wheel_places(wheel, request.snapshot))
    return "".join(
        f"{sha256}  {' '.join(dict.fromkeys(map(request.url, found)))}\n" for sha256, found in places.items()
    )
