"""What libsolv finds by scanning every package, kept in the cache so that a warm run needn't."""

import json
from dataclasses import dataclass
from typing import Any

import solv

from cudalock.net.cache import Cache

_AFTER_THE_MARKER = 1  # where libsolv itself puts the capabilities that are files
# libsolv compares each listed file with each needed one. From here on, looking each up from Python is faster.
LARGE_POOL = 50_000


@dataclass(frozen=True, slots=True)
class PoolIndex:
    needed_files: frozenset[str]  # the paths that some package depends on
    obsoleted_names: frozenset[str]


def index_pool(pool: Any, cache: Cache, key: str, *, filelists: bool) -> PoolIndex:
    """Make each needed file a capability of the available packages that own it."""
    if path := cache.named("pool-index-1", key):
        owners, obsoleted = json.loads(path.read_bytes())
    else:
        # Most files of filelists lie in folders with no needed file, which libsolv skips at no cost.
        is_large = not filelists and len(pool.solvables) > LARGE_POOL
        owners = _owners_by_lookup(pool) if is_large else _owners_by_libsolv(pool)
        obsoletes = pool.Dataiterator(solv.SOLVABLE_OBSOLETES)
        obsoleted = sorted({match.idstr.partition(" ")[0] for match in obsoletes})
        cache.name("pool-index-1", key, json.dumps([owners, obsoleted]).encode())
    for file, ids in owners.items():
        capability = pool.str2id(file)
        for solvable in map(pool.id2solvable, ids):
            solvable.add_deparray(solv.SOLVABLE_PROVIDES, capability, _AFTER_THE_MARKER)
    return PoolIndex(frozenset(owners), frozenset(obsoleted))


def _owners_by_libsolv(pool: Any) -> dict[str, list[int]]:
    files = pool.addfileprovides_queue()
    pool.createwhatprovides()
    return {
        pool.id2str(file): [owner.id for owner in pool.whatprovides(file) if not owner.isinstalled()]
        for file in files
    }


def _owners_by_lookup(pool: Any) -> dict[str, list[int]]:
    """This counts each path that any relation names as needed, which changes no answer."""
    pool.createwhatprovides()
    paths = pool.matchprovidingids("/", solv.Dataiterator.SEARCH_STRINGSTART)
    owners: dict[str, list[int]] = {pool.id2str(path): [] for path in paths}
    for file in pool.Dataiterator(solv.SOLVABLE_FILELIST, None, solv.Dataiterator.SEARCH_FILES):
        if (found := owners.get(file.str)) is not None:
            found.append(file.solvid)
    return owners
