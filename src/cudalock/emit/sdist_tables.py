"""The script's tables for a stage's sdists. `data/script/sdists.sh` reads them."""

import hashlib
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter

from cudalock.errors import InputError
from cudalock.model.lock import Lock, LockedStage, LockedWheel

MARK = "cudalock-origin"  # holds the saved name and the sha256


def sdist_tables(lock: Lock, stage: LockedStage, row: Callable[[LockedWheel], str]) -> dict[str, list[str]]:
    """`row` gives a file's row, as the table of wheels has it."""
    tables = {"sdists": [row(sdist) for sdist in _in_build_order(stage.sdists)]}
    for sdist in stage.sdists:
        tables[f"builds.{sdist.name}.wheels"] = [row(wheel) for wheel in sdist.build_wheels]
        tables[f"builds.{sdist.name}.settings"] = [
            *(f"against {name}" for name in sdist.against),
            *(f"environment {setting}" for setting in _environment(lock, sdist)),
            *([f"subdirectory {sdist.subdirectory}"] if sdist.subdirectory else []),
        ]
    return tables


def saved_name(lock: Lock, stage: LockedStage, wheel: LockedWheel) -> str:
    """What the script calls the downloaded file. A renamed one leaves `MARK` in its dist-info folder."""
    if wheel.is_sdist:
        return f"{_build_id(lock, stage, wheel)}-{wheel.file_name}"
    if wheel.installs_as:  # pip refuses a name that METADATA disagrees with
        project, _, tags = wheel.file_name.split("-", 2)
        return f"{project}-{wheel.installs_as}-{tags}"
    return wheel.file_name


def _build_id(lock: Lock, stage: LockedStage, sdist: LockedWheel) -> str:
    """A hash of all that the lock puts into a build. When it changes, the script builds again."""
    against = (wheel for wheel in lock.installed_wheels(stage) if wheel.name in sdist.against)
    files = (wheel.sha256 for wheel in (sdist, *sdist.build_wheels, *against))
    return hashlib.sha256(
        "\n".join([*files, sdist.subdirectory, *_environment(lock, sdist)]).encode()
    ).hexdigest()[:16]


def _environment(lock: Lock, sdist: LockedWheel) -> tuple[str, ...]:
    build = lock.manifest.builds.get(sdist.name)
    return build.environment if build else ()


def _in_build_order(sdists: Iterable[LockedWheel]) -> list[LockedWheel]:
    """Each sdist after those that it is built against."""
    by_name = {sdist.name: sdist for sdist in sdists}
    try:
        order = TopologicalSorter({name: sdist.against for name, sdist in by_name.items()}).static_order()
        return [by_name[name] for name in order if name in by_name]
    except CycleError as error:
        message = f"these are built against each other: {' -> '.join(error.args[1])}"
        raise InputError(message, hint="take one out of `against` in its [builds] table") from None
