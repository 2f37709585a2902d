"""Which of the locked wheels Python lacks, and installing them.

Each installed wheel gets a mark with its sha256, and that decides, not the version. A copy with no mark is
kept if it has the wheel's bytes. Any other copy is replaced, except the distribution's below /usr/lib: the
wheel goes in front of that. A copy that comes first anyway, as on PYTHONPATH, is an error.
"""

import sys
from typing import List, Sequence

from cudalock.installer.python.environment import Environment
from cudalock.installer.python.plan import Row, StepError, lines, rows, say
from cudalock.installer.python.side_by_side import install_side_by_side
from cudalock.installer.python.tools import Installer, check_permission, find_tool


def missing(environment: Environment, table: str) -> List[Row]:
    return [row for row in rows(table) if not environment.has(row)]


def check_parent(environment: Environment) -> None:
    """Fails if the image doesn't start from the parent stage, whose wheels this stage only expects."""
    expected, problems = lines("wheels.expected"), []
    for row in rows("wheels") + rows("sdists"):
        versions = [copy.version for copy in environment.copies.get(row.name, [])]
        copy = environment.in_use(row.name)
        # An sdist's build may add a local part to the version.
        is_there = copy and (copy.is_version(row.version) or copy.is_marked_as(row))
        if row.name in expected and not is_there:
            problems.append(f"{row.name} {row.version}, where it has {' and '.join(versions) or 'none'}")
    if problems:
        raise StepError(
            1,
            f"{sys.executable} lacks wheels that the lock expects from the parent stage",
            *problems[:10],
            "hint: install the parent stage of this lock first, into the same Python",
        )


def check_base(environment: Environment) -> None:
    """Fails if Python lacks a package that the lock has no file for, since the base image has it."""
    lacking = [name for name in lines("wheels.kept") if not environment.copies.get(name)]
    if lacking:
        raise StepError(
            1,
            f"{sys.executable} lacks what the lock keeps from the base image: {', '.join(lacking[:10])}",
            "hint: if the wheels go to a venv, name its Python in the stage's `interpreter`;"
            f' to lock a file in its place, add keep-wheels = ["!{lacking[0]}"]',
        )


def install_wheels(root: str) -> None:
    environment = Environment(root)
    check_base(environment)  # again, since a system package that left may have taken one along
    wanted = [row for row in missing(environment, "wheels") if not _adopt(environment, row)]
    if not wanted:
        return
    check_permission(root)
    installer = Installer(find_tool(root), root)
    # pip goes last, so that one version installs everything, and it must remove itself.
    pip = [row for row in wanted if row.name == "pip" and installer.tool == "pip" and not root]
    others = [row for row in wanted if row not in pip]
    environment.remove(row.name for row in others)
    install_side_by_side(installer, others)
    is_replaced = any(map(environment.owns, environment.copies.get("pip", [])))
    installer.install(pip, "--upgrade" if is_replaced else "--ignore-installed")
    mark_installed(environment, wanted, wanted)


def mark_installed(before: Environment, wheels: Sequence[Row], origins: Sequence[Row]) -> None:
    """Marks each wheel with the locked file that it came from, or fails if Python would use another copy."""
    environment, problems = Environment(before.root), []
    # The copies that stayed in place may hide a new one, and may have its version.
    others = {copy.metadata for copies in before.copies.values() for copy in copies if not before.owns(copy)}
    for wheel, origin in zip(wheels, origins):
        copy = environment.in_use(wheel.name)
        if (
            copy
            and copy.is_version(wheel.version)
            and (copy.metadata not in others or copy.has_files_of(wheel.file))
        ):
            copy.mark_as(origin)
        else:
            copies = environment.copies.get(wheel.name, [])
            first = environment.hidden_by(copies[0]) if copies else ""
            found = first or ", ".join(str(one.metadata) for one in copies)
            problems.append(f"{wheel.name} {wheel.version}: it finds {found or 'none'}")
    if problems:
        hint = "hint: remove the other copy, or the PYTHONPATH or PIP_ setting that leads there"
        raise StepError(1, f"{sys.executable} would not use these wheels", *problems, hint)


def _adopt(environment: Environment, row: Row) -> bool:
    """Keeps a copy that has the locked bytes already, since a second one would double a layer's size."""
    copy = environment.in_use(row.name)
    if not copy or not copy.is_version(row.version):
        return False
    if copy.has_files_of(row.file):
        if environment.owns(copy):
            copy.mark_as(row)
        return True
    say(f"installing {row.name} {row.version} again, since the image's copy doesn't match the locked file")
    return False
