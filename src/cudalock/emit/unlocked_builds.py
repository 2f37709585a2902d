"""The warning for formats that can name an sdist, but not what builds it."""

from cudalock.emit.request import EmitRequest
from cudalock.findings import Finding
from cudalock.plumbing.words import listed

_NAMES_SHOWN = 8


def unlocked_builds(request: EmitRequest) -> list[Finding]:
    stage = request.lock.select_one(request.stage, request.arch)
    if not (names := [wheel.name for wheel in request.wheels(stage) if wheel.is_sdist]):
        return []
    message = f"the installer will build {listed(names, _NAMES_SHOWN)} with tools of its own choosing"
    hint = "this format can't hold build requirements; `emit script` builds from the locked ones"
    return [Finding("unlocked-build", "warning", message, hint)]
