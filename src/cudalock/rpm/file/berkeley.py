"""Reading a Berkeley DB hash file, in which rpm kept its packages up to EL8."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

from cudalock.rpm.file.header import MAX_HEADER_BYTES

_BYTE_ORDERS = {b"\x61\x15\x06\x00": "<", b"\x00\x06\x15\x61": ">"}
_META_SIZE = 224
_PAGE_HEADER_SIZE = 26
_UNUSED_PAGE, _OVERFLOW_PAGE, _HASH_PAGES = 0, 7, (2, 13)
_INLINE_ITEM, _OVERFLOW_ITEM = b"\x01", b"\x03"


def is_berkeley(start: bytes) -> bool:
    return start[12:16] in _BYTE_ORDERS


def berkeley_records(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each key with its value. Raises ValueError where the file is damaged."""
    try:
        yield from _HashFile(file).records()
    except struct.error:
        raise ValueError("a page is damaged") from None


class _HashFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._meta = file, file.read(_META_SIZE)
        if not is_berkeley(self._meta):
            raise ValueError("it is not a Berkeley DB hash file")
        self._order = _BYTE_ORDERS[self._meta[12:16]]
        self._page_size, encrypted, _, flags = self._unpack("IBBB", self._meta, 20)
        if encrypted or flags & 1 or not 512 <= self._page_size <= 1 << 16:
            raise ValueError("its pages are not of a kind that rpm writes")
        self._seen = {0}

    def records(self) -> Iterator[tuple[bytes, bytes]]:
        # Follow the buckets. A scan of all pages could find erased packages on freed ones.
        (last_bucket,) = self._unpack("I", self._meta, 72)
        spares = self._unpack("32I", self._meta, 96)
        for bucket in range(min(last_bucket + 1, 1 << 31)):
            for page, count, _ in self._chain(
                bucket + spares[bucket.bit_length()], _UNUSED_PAGE, *_HASH_PAGES
            ):
                offsets = (self._page_size, *self._unpack(f"{count}H", page, _PAGE_HEADER_SIZE))
                if count % 2 or any(start >= end for end, start in pairwise(offsets)):
                    raise ValueError("a page is damaged")
                items = (self._item(page[start:end]) for end, start in pairwise(offsets))
                yield from zip(items, items, strict=True)

    def _item(self, item: bytes) -> bytes:
        if item.startswith(_INLINE_ITEM):
            return item[1:]
        if not item.startswith(_OVERFLOW_ITEM):
            raise ValueError("a record is not of a kind that rpm writes")
        first, length = self._unpack("II", item, 4)
        value = bytearray()
        for page, _, used in self._chain(first, _OVERFLOW_PAGE):
            value += page[_PAGE_HEADER_SIZE : _PAGE_HEADER_SIZE + used]
            if len(value) > MAX_HEADER_BYTES:
                raise ValueError("a record is larger than rpm allows")
        if len(value) != length:
            raise ValueError("a record is cut off")
        return bytes(value)

    def _chain(self, number: int, *kinds: int) -> Iterator[tuple[bytes, int, int]]:
        """Linked pages, each with its count of items and of bytes used."""
        while number:
            if number in self._seen:
                raise ValueError("its pages link in a loop")
            self._seen.add(number)
            self._file.seek(number * self._page_size)
            if len(page := self._file.read(self._page_size)) < self._page_size:
                raise ValueError("it is cut off")
            number, count, used, _, kind = self._unpack("IHHBB", page, 16)
            if kind not in kinds:
                raise ValueError("a page is damaged")
            yield page, count, used

    def _unpack(self, layout: str, data: bytes, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self._order + layout, data, offset)
