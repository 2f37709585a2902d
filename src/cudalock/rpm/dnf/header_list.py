"""An installed set as the header list that `rpmdb --importdb` reads, so that dnf can be given it."""

import hashlib
import struct
from collections.abc import Iterable, Sequence

from cudalock.rpm.file.header import HEADER_MAGIC, RELATION_TAGS, SIGN_FLAGS, Tag
from cudalock.rpm.installed import InstalledPackage

_INT32, _STRING, _BINARY, _STRINGS = 4, 6, 7, 8

_Value = str | Sequence[str] | Sequence[int]


def header_list(packages: Iterable[InstalledPackage]) -> bytes:
    return b"".join(_sealed(_tags(package)) for package in packages)


def _tags(package: InstalledPackage) -> dict[int, _Value]:
    nevra = package.nevra
    tags: dict[int, _Value] = {
        Tag.NAME: nevra.name,
        Tag.VERSION: nevra.version,
        Tag.RELEASE: nevra.release,
        Tag.EPOCH: [nevra.epoch] if nevra.epoch else [],
        Tag.OS: "linux",
        Tag.ARCH: nevra.arch,
        Tag.SOURCE_RPM: package.sourcerpm or "none",  # without one, rpm takes it for a source package
    }
    for relation, (name_tag, flags_tag, version_tag) in RELATION_TAGS.items():
        itself = [f"{nevra.name} = {nevra.evr}"] if relation == "provides" else []
        split = [_split(dependency) for dependency in (*itself, *getattr(package, relation))]
        tags[name_tag] = [name for name, _, _ in split]
        tags[flags_tag] = [flags for _, flags, _ in split]
        tags[version_tag] = [version for _, _, version in split]
    folders: dict[str, int] = {}
    paths = [path.rpartition("/") for path in package.files]
    tags[Tag.DIR_INDEXES] = [folders.setdefault(f"{folder}/", len(folders)) for folder, _, _ in paths]
    tags[Tag.BASE_NAMES] = [name for _, _, name in paths]
    tags[Tag.DIR_NAMES] = list(folders)
    return {tag: value for tag, value in tags.items() if value}


def _split(dependency: str) -> tuple[str, int, str]:
    words = dependency.split()
    if dependency.startswith("(") or len(words) != 3 or not set(words[1]) <= set(SIGN_FLAGS):
        return dependency, 0, ""
    return words[0], sum(SIGN_FLAGS[sign] for sign in set(words[1])), words[2]


def _sealed(tags: dict[int, _Value]) -> bytes:
    """A header with the tags in an immutable region and that region's digest, as rpm 6 requires."""
    entries, data = [], bytearray()
    for tag, value in sorted(tags.items()):
        items = [value] if isinstance(value, str) else value
        if isinstance(items[0], int):
            data += bytes(-len(data) % 4)
            kind, packed = _INT32, struct.pack(f">{len(items)}I", *items)
        else:
            kind = _STRING if isinstance(value, str) else _STRINGS
            packed = "".join(f"{item}\0" for item in items).encode(errors="surrogateescape")
        entries.append(_entry(tag, kind, len(data), len(items)))
        data += packed
    entries.insert(0, _entry(Tag.IMMUTABLE, _BINARY, len(data), 16))
    data += _entry(Tag.IMMUTABLE, _BINARY, -16 * len(entries), 16)
    digest = hashlib.sha256(_header(entries, data)).hexdigest()
    return _header([*entries, _entry(Tag.SHA256, _STRING, len(data), 1)], data + f"{digest}\0".encode())


def _entry(tag: int, kind: int, offset: int, count: int) -> bytes:
    return struct.pack(">IIiI", tag, kind, offset, count)


def _header(entries: list[bytes], data: bytearray) -> bytes:
    return HEADER_MAGIC + struct.pack(">II", len(entries), len(data)) + b"".join(entries) + data
