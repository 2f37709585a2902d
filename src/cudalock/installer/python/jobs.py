"""What the shell asks of Python. A job's first argument is the install root, which is empty for `/`."""

import signal
import sys
from typing import Callable, Dict

from cudalock.installer.python import tools
from cudalock.installer.python.dnf_history import settle_history
from cudalock.installer.python.environment import Environment
from cudalock.installer.python.hold import hold
from cudalock.installer.python.imports import check_imports, skip_imports
from cudalock.installer.python.owner import give_to_owner
from cudalock.installer.python.plan import StepError, rows, say
from cudalock.installer.python.wheels import check_base, check_parent, install_wheels, missing


def print_wanted(root: str, has_its_tool: str) -> None:
    """Prints the rows to download, unless something already rules the install out."""
    environment = Environment(root)
    check_parent(environment)
    check_base(environment)
    wanted = missing(environment, "wheels")
    for sdist in missing(environment, "sdists"):
        wanted += [sdist, *rows(f"builds.{sdist.name}.wheels")]
    if not all(environment.in_use(row.name) for row in wanted):
        tools.check_permission(root)
        if has_its_tool:
            tools.find_tool(root)
    sys.stdout.writelines(f"{row.text}\n" for row in wanted)


def build_sdists(root: str) -> None:
    # Only here, since a minimal Python may lack ctypes or venv.
    from cudalock.installer.python.sdists import install_sdists

    install_sdists(root)


JOBS: Dict[str, Callable[..., None]] = {
    "wanted": print_wanted,
    "wheels": install_wheels,
    "sdists": build_sdists,
    "owner": give_to_owner,
    "hold": hold,
    "imports": check_imports,
    "no-imports": skip_imports,
    "history": settle_history,
}


def main(root: str, job: str, *arguments: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        JOBS[job](root, *arguments)
    except (StepError, OSError) as error:
        say(f"error: {error}")
        sys.exit(getattr(error, "status", 3))
    finally:
        for child in tools.running:
            child.terminate()
            child.wait()
