"""What libsolv finds by scanning every package, kept in the cache so that a warm run needn't."""

import json
from dataclasses import dataclass
from typing import Any

import solv

from cudalock.net.cache import Cache

_AFTER_THE_MARKER = 1  # where libsolv itself puts the capabilities that are files


@dataclass(frozen=True, slots=True)
class PoolIndex:
    needed_files: frozenset[str]  # the paths that some package depends on
    obsoleted_names: frozenset[str]


def index_pool(pool: Any, cache: Cache, key: str) -> PoolIndex:
    """Make each needed file a capability of the available packages that own it."""
    if path := cache.named("pool-index-1", key):
        owners, obsoleted = json.loads(path.read_bytes())
        for file, ids in owners.items():
            capability = pool.str2id(file)
            for solvable in map(pool.id2solvable, ids):
                solvable.add_deparray(solv.SOLVABLE_PROVIDES, capability, _AFTER_THE_MARKER)
    else:
        files = pool.addfileprovides_queue()
        pool.createwhatprovides()
        owners = {
            pool.id2str(file): [owner.id for owner in pool.whatprovides(file) if not owner.isinstalled()]
            for file in files
        }
        obsoletes = pool.Dataiterator(solv.SOLVABLE_OBSOLETES)
        obsoleted = sorted({match.idstr.partition(" ")[0] for match in obsoletes})
        cache.name("pool-index-1", key, json.dumps([owners, obsoleted]).encode())
    return PoolIndex(frozenset(owners), frozenset(obsoleted))
