"""Reading ld.so.cache, in which ldconfig has put the path of each library that it saw."""

import struct

_OLD_MAGIC, _NEW_MAGIC = b"ld.so-1.7.0\0", b"glibc-ld.so.cache1.1"
_OLD_HEADER, _NEW_HEADER = struct.Struct("<12xI"), struct.Struct("<20xI24x")
_OLD_ENTRY, _NEW_ENTRY = struct.Struct("<III"), struct.Struct("<III4xQ")
_LONGEST_PATH = 4096

ARCH_FLAGS = {"x86_64": 0x303, "aarch64": 0xA03}  # which mark the entries that their loaders take


def cached_paths(cache: bytes, arch: str) -> dict[str, str]:
    """For each name, the one path that the loader tries. To it, a damaged cache lists nothing."""
    paths: dict[str, str] = {}
    entries, strings = _entries(cache)
    # A build for some CPUs comes first in the file, but the plain one is what every host gets.
    for flags, name, path, *_ in sorted(entries, key=lambda entry: any(entry[3:])):
        if flags == ARCH_FLAGS[arch]:
            paths.setdefault(_string(cache, strings + name), _string(cache, strings + path))
    return paths


def _entries(cache: bytes) -> tuple[list[tuple[int, ...]], int]:
    """The entries, and where their offsets start. glibc before 2.32 writes the old format first."""
    is_old = cache.startswith(_OLD_MAGIC)
    header, entry = (_OLD_HEADER, _OLD_ENTRY) if is_old else (_NEW_HEADER, _NEW_ENTRY)
    if not cache.startswith((_OLD_MAGIC, _NEW_MAGIC)) or len(cache) < header.size:
        return [], 0
    end = header.size + header.unpack_from(cache)[0] * entry.size
    if end > len(cache):
        return [], 0
    return list(entry.iter_unpack(cache[header.size : end])), end if is_old else 0


def _string(cache: bytes, offset: int) -> str:
    return cache[offset : offset + _LONGEST_PATH].partition(b"\0")[0].decode(errors="replace")
