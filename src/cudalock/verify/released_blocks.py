"""Whether a block or script that an earlier release wrote still installs what the lock says.

Each is read back into the plan that it was written from. A line that no release wrote makes it stale, and so
does any change to the installer's code.
"""

import hashlib
import re
from functools import partial
from pathlib import Path

from cudalock.emit.formats.dockerfile import Snippet
from cudalock.emit.formats.script import Plan

# The sha256 of each released installer's code, which is all that follows the tables.
RELEASED_INSTALLERS = ("11e2c778d1e47416298a4b560160c4e231901bdf0ea6d9b921586a6efcd35c39",)

# The first release knew fewer of NVIDIA's libraries. It put these on the loader's path, and set these names.
_RELEASED_LIBRARIES = re.compile(
    r"libnccl|lib(nvinfer|cusparselt|cudnn|nvshmem|cutensor|cudss)\d+|lib(cu|nv)[a-z0-9]*-cuda-\d\d"
)
_RELEASED_VARIABLES = re.compile(r"(CUDA|CUDNN|NCCL|CUSPARSELT|NVSHMEM|TORCH)_VERSION|UV_CONSTRAINT")
_FIRST_URL_COLUMN = {"rpms": 6, "wheels": 6}

_QUOTED = r'"((?:[^\\"$`]|\\.)*)"'
_ASSIGNMENT = re.compile(rf"(\w+)={_QUOTED}")
_TABLE = re.compile(r" +(?:cat >([\w./:-]+) <<'\.END'\n((?:(?!\.END\n).*\n)*)\.END|: >([\w./:-]+))\n")
_BRANCH = re.compile(
    rf" +(?P<arch>\w+)\)\n(?P<flags>(?: +{_ASSIGNMENT.pattern})+)\n(?P<tables>(?:{_TABLE.pattern})*) +;;\n"
)
_SCRIPT = re.compile(
    rf"#!/bin/sh\n(?:#.*\n)*\n(?P<variables>(?:{_ASSIGNMENT.pattern}\n)+)"
    r"snapshot=\$\{CUDALOCK_SNAPSHOT:-\$snapshot\}\ninterpreter=\$\{CUDALOCK_PYTHON:-\$interpreter\}\n"
    r"locks_dir=\$\{CUDALOCK_LOCKS_DIR:-\$locks_dir\}\n\nwrite_tables\(\) \{\n    case \$1 in\n"
    rf"(?P<branches>(?:{re.sub(r'[?]P<[a-z]+>', '?:', _BRANCH.pattern)})+)"
    r' +\*\) fail 1 "this machine is \$1, and the lock is for [\w ]+" ;;\n    esac\n\}\n\n(?P<code>(?s:.*))'
)
_GAP = r" [\\`]\n +"
_BLOCK = re.compile(
    r"(?:#.*\n)*(?P<start>(?:ARG \w+=.*\n|FROM .*\n)*)(?:#.*\n)*"
    r"ARG CUDALOCK_SNAPSHOT\nARG CUDALOCK_MIRRORS\nARG CUDALOCK_PYTHON\n"
    rf"RUN (?:--mount=type=secret,id=(?:netrc|ca|client-cert),mode=0444{_GAP}){{3}}"
    rf"(?P<context>--mount=type=bind,target=/run/cudalock-context{_GAP})?"
    rf"(?:--mount=type=bind,source=(?P<source>[^,\s]+),target=(?P<target>/run/cudalock-install\.sh){_GAP}"
    r"sh (?P=target)|(?:sh )?<<'\.CUDALOCK'\n(?P<inline>(?:(?!\.CUDALOCK\n).*\n)*)\.CUDALOCK)\n"
    rf"(?:#.*\n)*(?:ENV (?P<environment>\w+=\S+(?:{_GAP}\w+=\S+)*)\n)?# cudalock:end"
)


def block_installs(text: str, wanted: Snippet, context: Path) -> bool:
    """Whether a block starts from the same image, and runs the same script, as `wanted` does."""
    if not (wanted.plan and (block := _BLOCK.fullmatch(text))):
        return False
    environment = dict(re.findall(r"(\w+)=(\S+)", block["environment"] or ""))
    if block["source"]:
        runs_script = (context / block["source"]).resolve() in map(Path.resolve, wanted.scripts)
    else:
        runs_script = script_installs(block["inline"], wanted.plan)
    return (
        runs_script
        and tuple(block["start"].splitlines()) == wanted.start
        and bool(block["context"]) == bool(wanted.plan.variables["locks_dir"])
        and environment.items() <= wanted.environment.items()
        and environment.keys() >= _released_variables(wanted.environment, wanted.plan)
    )


def _released_variables(environment: dict[str, str], plan: Plan) -> set[str]:
    names = set(filter(_RELEASED_VARIABLES.fullmatch, environment))
    libraries = (row for tables in plan.tables.values() for row in tables.get("libraries", ()))
    if any(row.startswith("libnvinfer") for row in libraries):  # it didn't know TensorRT's wheels
        names |= environment.keys() & {"TENSORRT_VERSION"}
    return names


def script_installs(text: str, wanted: Plan) -> bool:
    if not (found := _read_plan(text)) or found.tables.keys() != wanted.tables.keys():
        return False
    return _same_values(found.variables, wanted.variables) and all(
        _same_values(found.flags[arch], wanted.flags[arch]) and _same_tables(found.tables[arch], tables)
        for arch, tables in wanted.tables.items()
    )


def _read_plan(text: str) -> Plan | None:
    script = _SCRIPT.fullmatch(text)
    if not script or hashlib.sha256(script["code"].encode()).hexdigest() not in RELEASED_INSTALLERS:
        return None
    branches = list(_BRANCH.finditer(script["branches"]))
    if len({branch["arch"] for branch in branches}) < len(branches):
        return None
    return Plan(
        _values(script["variables"]),
        flags={branch["arch"]: _values(branch["flags"]) for branch in branches},
        tables={branch["arch"]: _tables(branch["tables"]) for branch in branches},
    )


def _values(text: str) -> dict[str, str]:
    return {name: re.sub(r"\\(.)", r"\1", value) for name, value in _ASSIGNMENT.findall(text)}


def _tables(text: str) -> dict[str, list[str]]:
    return {filled or empty: rows.split("\n")[:-1] for filled, rows, empty in _TABLE.findall(text)}


def _same_values(found: dict[str, str], wanted: dict[str, str]) -> bool:
    """Whether the variables agree. One that the old script lacks must be empty, since it can't use it."""
    return found.keys() <= wanted.keys() and all(
        found.get(name, "") == value for name, value in wanted.items()
    )


def _same_tables(found: dict[str, list[str]], wanted: dict[str, list[str]]) -> bool:
    if "libraries" in wanted:
        known = [row for row in wanted["libraries"] if _RELEASED_LIBRARIES.fullmatch(row.rsplit("-", 2)[0])]
        wanted = wanted | {"libraries": known}
    return found.keys() <= wanted.keys() and all(
        len(rows) == len(found.get(name, ())) and all(map(partial(_same_row, name), found[name], rows))
        for name, rows in wanted.items()
        if rows or name in found
    )


def _same_row(table: str, found: str, wanted: str) -> bool:
    """Whether two rows install the same file. A later cudalock may know more places for it."""
    if (column := _FIRST_URL_COLUMN.get(table)) is None:
        return found == wanted
    ours, theirs = wanted.split(" "), found.split(" ")
    return theirs[: column + 1] == ours[: column + 1] and set(theirs[column:]) <= set(ours[column:])
