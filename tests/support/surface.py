"""Everything that programs may rely on, as lines. To record additions:

python -m support.surface >> stored/surface-added.txt    (in tests/; it prints only what is new)
"""

import dataclasses
import inspect
import shutil
import tempfile
from pathlib import Path

import cudalock
from cudalock.cli import COMMANDS, program
from cudalock.emit import FORMATS
from support.judges import CHECKOUT
from support.manual import documented_codes
from support.project import Project

JSON_RUNS = (
    "resolve demo",
    "emit dnf demo --stage base",
    "emit dnf demo --stage base -o line",
    "verify demo",
    "snapshot demo saved",
    "audit locks/demo-stand-ins/simple/torch --target rocky-9",
    "init new",
    "diff stored demo",
    "why demo libnccl",
    "outdated demo",
    "cache",
    "cache prune",
)

# CHANGELOG.md has the step for each that a release had.
RETIRED = {"finding older-block", "python ResolveOptions.installed"}


def recorded():
    files = (CHECKOUT / "tests/stored").glob("surface*.txt")
    return {line for file in files for line in file.read_text().splitlines()} - RETIRED


def surface(project):
    shutil.copytree(CHECKOUT / "tests/stored/version-1", project.locks, dirs_exist_ok=True)
    lines = {f"format {name}" for name in FORMATS} | {f"finding {code}" for code in documented_codes()}
    for name in COMMANDS:
        for parameter in program.get_command(None, name).params:
            lines.update(f"command {name} {flag}" for flag in parameter.opts if flag.startswith("-"))
            lines.update(
                f"command {name} {parameter.opts[-1]} {c}" for c in getattr(parameter.type, "choices", ())
            )
    for command in JSON_RUNS:
        answer = project.run(*command.split(), "--json", "--cache-dir", "cache").json
        lines.update(f"json {command.split()[0]} {path}" for path in _key_paths(answer, ""))
    for name in cudalock.__all__:
        lines.update(f"python {name}{part}" for part in ("", *_parts(getattr(cudalock, name))))
    return lines


def _key_paths(value, prefix):
    for item in value if isinstance(value, list) else ():
        yield from _key_paths(item, prefix)
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}.{key}"
        yield from _key_paths(item, f"{prefix}.{key}")


def _parts(value):
    if dataclasses.is_dataclass(value):
        return [f".{field.name}" for field in dataclasses.fields(value)]
    if inspect.isfunction(value):
        return [f"({place}: {name})" for place, name in enumerate(inspect.signature(value).parameters)]
    return [f".exit_status = {value.exit_status}"] if hasattr(value, "exit_status") else []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for line in sorted(surface(Project(Path(folder))) - recorded()):
            print(line)
