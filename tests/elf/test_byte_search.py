import random

import pytest

from cudalock.demo.fat_binaries import fat_binary
from cudalock.elf.byte_search import find, find_word
from cudalock.elf.fat_binaries import MAGIC, FatBinaryFinder


def test_the_searches_agree_with_pythons_own():
    chance = random.Random(1)
    for _ in range(200):
        place, start = chance.randrange(0, 60_000, 4), chance.randrange(70_000)
        data = bytes(place) + MAGIC + bytes(chance.choice([0, 1, 30_000]))
        stop = chance.choice([place + 3, place + 4, 200_000])
        assert find(data, MAGIC, start, stop) == data.find(MAGIC, start, stop)
        assert find_word(data, MAGIC, start - start % 4) == data.find(MAGIC, start - start % 4)
        assert find_word(data, MAGIC, start) == data.find(MAGIC, start)


@pytest.mark.parametrize("chunk_size", [7, 20_001, 1 << 20])
def test_names_are_sought_in_all_that_lies_between_fat_binaries(chunk_size):
    host, code = b"\1" * 20_004 + MAGIC + b"\1" * 20_000, fat_binary("80 90")
    data = host + code + code + host + code + host
    finder, offered = FatBinaryFinder(len(data)), b""
    for offset in range(0, len(data), chunk_size):
        chunk = data[offset : offset + chunk_size]
        offered += b"".join(chunk[start:stop] for start, stop in finder.feed(chunk))
    assert [one.copies for one in finder.facts()["gpu"].fat_binaries] == [3]
    assert offered.count(host) == 3
    assert b"stand-in" not in offered  # the payload
