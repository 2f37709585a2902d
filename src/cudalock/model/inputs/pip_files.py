"""pip's requirements files, with their hashes and indexes."""

from collections.abc import Iterator
from pathlib import Path

from cudalock.errors import InputError
from cudalock.model.inputs.items import IndexRole, Item, Listed, NamedIndex
from cudalock.model.requirements import HASH_OPTION, INCLUDES, IncludeWalk, open_local, option_of
from cudalock.plumbing.files import TextFile

_INDEX_ROLES: dict[str, IndexRole] = {
    **dict.fromkeys(("-i", "--index-url"), "default"),
    **dict.fromkeys(("-f", "--find-links"), "flat"),
    "--extra-index-url": "extra",
}
_HARMLESS = ("--only-binary", "--prefer-binary", "--require-hashes", "--trusted-host")


def read_requirements(path: Path) -> Iterator[Item]:
    for line in IncludeWalk(open_local).lines(TextFile.read(path), path.as_posix(), is_constraint=False):
        option, value = option_of(line.text)
        if not option:
            text, hashes = HASH_OPTION.sub("", line.text), tuple(HASH_OPTION.findall(line.text))
            yield Listed.parse("constraints" if line.is_constraint else "wheels", text, line.place, hashes)
        elif option in _INDEX_ROLES:
            yield NamedIndex.at(value, Path(line.folder), line.place, _INDEX_ROLES[option])
        elif option in INCLUDES:
            raise InputError(f"{line.place}: {value} is not a local file", hint="paths start from that file")
        elif option in ("-e", "--editable"):
            hint = "remove the line, as `uv export --no-emit-workspace` does, and install it with --no-deps"
            raise InputError(f"{line.place}: {option} can't be locked", hint=hint)
        elif option not in _HARMLESS:
            raise InputError(f"{line.place}: {option} can't be locked", hint="name wheels of an index")
