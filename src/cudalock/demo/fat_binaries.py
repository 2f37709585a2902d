"""Writing stand-in fat binaries: true headers around payloads that hold no code."""

import re

from cudalock.elf import fat_binaries as layout

_PLAIN_SIZE = 4096  # as if a cubin with a kernel had been compressed
_PAYLOAD = b"stand-in"
_SUFFIXES = {"": 0, "a": layout.SUFFIX_A, "f": layout.SUFFIX_F}


def fat_binary(entries: str) -> bytes:
    """`entries` is like `80 90a 90:8.7`: cubins for sm_80 and sm_90a, and PTX 8.7 for sm_90."""
    body = b""
    for sm, suffix, major, minor in re.findall(r"(\d+)([af]?)(?::(\d+)\.(\d+))?", entries):
        abi = 8 if int(sm) >= 100 else 7
        kind, version = (layout.PTX, (int(minor), int(major))) if major else (layout.CUBIN, (abi, 1))
        sizes = (layout.ENTRY.size, len(_PAYLOAD), len(_PAYLOAD))
        body += layout.ENTRY.pack(
            kind, layout.ENTRY_MARK, *sizes, *version, int(sm), _SUFFIXES[suffix], _PLAIN_SIZE
        )
        body += _PAYLOAD
    return layout.HEADER.pack(layout.MAGIC, 1, layout.HEADER.size, len(body)) + body
