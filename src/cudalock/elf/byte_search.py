"""Searching gigabytes with the C library, which is several times as fast as `bytes.find` at short texts."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_size_t, c_uint32, c_void_p

_WORD_BYTES = 4  # of a wchar_t on Linux
_WORTH_A_CALL_BYTES = 16 << 10

_memmem: Callable[[int, int, bytes, int], int | None] | None = None
_wmemchr: Callable[[int, int, int], int | None] | None = None
if sys.platform == "linux":
    _memmem = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_char_p, c_size_t)(
        ("memmem", ctypes.CDLL(None))
    )
    # This one keeps the GIL: it is over sooner than the wait to get the GIL back.
    _wmemchr = ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_uint32, c_size_t)(("wmemchr", ctypes.PyDLL(None)))


def find(data: bytes, part: bytes, start: int, stop: int) -> int:
    """As `data.find(part, start, stop)` for offsets from 0 up, while other threads run."""
    length = min(stop, len(data)) - start
    if not _memmem or length < _WORTH_A_CALL_BYTES:
        return data.find(part, start, stop)
    address = _address(data)
    found = _memmem(address + start, length, part, len(part))
    return found - address if found else -1


def find_word(data: bytes, word: bytes, start: int) -> int:
    """Where these four bytes are from `start` on, or -1. Only at multiples of 4 are they sure to be seen."""
    length = len(data) - start
    if not _wmemchr or length < _WORTH_A_CALL_BYTES or ((address := _address(data)) + start) % _WORD_BYTES:
        return data.find(word, start)
    found = _wmemchr(address + start, int.from_bytes(word, sys.byteorder), length // _WORD_BYTES)
    return found - address if found else -1


def _address(data: bytes) -> int:
    return c_void_p.from_buffer(c_char_p(data)).value or 0
