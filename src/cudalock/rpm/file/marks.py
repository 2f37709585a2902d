"""What rpm compares when two packages own one path, as one number for each file: its mark."""

import hashlib
import stat
from itertools import chain, repeat, starmap

from cudalock.rpm.file.header import GHOST_FLAG, Header, Tag

NO_MARK = 0  # of a file that conflicts with none

_USERS, _GROUPS, _STATES, _COLORS = 1039, 1040, 1029, 1140
_COLOR_BITS = 3  # 1 for a 32-bit ELF file, 2 for a 64-bit one
_NOT_INSTALLED = (2, 3, 4)  # left out as documentation, on a shared mount, or for its color


def file_marks(header: Header) -> tuple[int, ...]:
    """The marks of a package's files, in the order of its file list."""
    modes = header.numbers(Tag.FILE_MODES)
    texts = (header.texts(tag) for tag in (Tag.FILE_DIGESTS, Tag.FILE_TARGETS, _USERS, _GROUPS))
    numbers = (header.numbers(tag) for tag in (Tag.FILE_FLAGS, _STATES, _COLORS))
    columns = [*(chain(column, repeat("")) for column in texts), *(chain(c, repeat(0)) for c in numbers)]
    return tuple(starmap(_mark, zip(modes, *columns, strict=False)))


def are_in_conflict(first: int, second: int) -> bool:
    """Whether rpm refuses the two at one path. Of a 32-bit and a 64-bit file, it takes the 64-bit one."""
    colors = {first & _COLOR_BITS, second & _COLOR_BITS}
    return NO_MARK not in (first, second) and first >> 2 != second >> 2 and colors != {1, 2}


def _mark(
    mode: int, digest: str, target: str, user: str, group: str, flags: int, state: int, color: int
) -> int:
    if flags & GHOST_FLAG or state in _NOT_INSTALLED:
        return NO_MARK
    content = target if stat.S_ISLNK(mode) else f"{mode} {digest if stat.S_ISREG(mode) else ''}"
    hashed = hashlib.blake2b(f"{stat.S_IFMT(mode)} {user} {group} {content}".encode(), digest_size=6)
    return int.from_bytes(hashed.digest()) << 2 | color & _COLOR_BITS
