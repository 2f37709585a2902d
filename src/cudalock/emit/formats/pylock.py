"""The wheels as a PEP 751 lock."""

from typing import Any

from cudalock.emit.request import EmitRequest
from cudalock.model.lock import LockedWheel
from cudalock.model.places import wheel_places
from cudalock.plumbing.toml_writer import dump_toml
from cudalock.plumbing.urls import is_remote, to_path


def render(request: EmitRequest) -> str:
    stage = request.lock.select_one(request.stage, request.arch)
    python = ".".join(request.lock.manifest.target.python.split(".")[:2])
    return dump_toml(
        {
            "lock-version": "1.0",
            "environments": [f"sys_platform == 'linux' and platform_machine == '{stage.arch}'"],
            **({"requires-python": f"=={python}.*"} if python else {}),
            "created-by": "cudalock",
            "packages": [_package(request, wheel) for wheel in request.wheels(stage)],
        }
    )


def _package(request: EmitRequest, wheel: LockedWheel) -> dict[str, Any]:
    url = request.url(wheel_places(wheel, request.snapshot)[0])
    place = {"url": url} if is_remote(url) else {"path": str(to_path(url))}
    file = {"name": wheel.file_name, **place, "size": wheel.size, "hashes": {"sha256": wheel.sha256}}
    return {"name": wheel.name, "version": wheel.version, "wheels": [file]}
