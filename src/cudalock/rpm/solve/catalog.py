"""Every package that one architecture's repositories offer, in one libsolv pool that all stages share."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import filter as matching
from typing import Any

import solv
from solv import Selection

from cudalock.model.nevra import Nevra
from cudalock.model.solving import INSTALLED, Match, PackageId, PoolPackage, Relation
from cudalock.model.specs import rules_out
from cudalock.net.client import Checksum
from cudalock.net.publications import bad_metadata
from cudalock.rpm.installed import InstalledPackage
from cudalock.rpm.repo.repodata import RepoData
from cudalock.rpm.solve.pool_index import index_pool
from cudalock.rpm.solve.solv_files import solv_file
from cudalock.rpm.solve.specs import match_spec

_KEYS = {
    "provides": solv.SOLVABLE_PROVIDES,
    "requires": solv.SOLVABLE_REQUIRES,
    "conflicts": solv.SOLVABLE_CONFLICTS,
    "obsoletes": solv.SOLVABLE_OBSOLETES,
    "recommends": solv.SOLVABLE_RECOMMENDS,
    "supplements": solv.SOLVABLE_SUPPLEMENTS,
}
_MARKERS = (solv.SOLVABLE_PREREQMARKER, solv.SOLVABLE_FILEMARKER)
_SIGNS = {"<": solv.REL_LT, "=": solv.REL_EQ, ">": solv.REL_GT}
_VERSIONED = re.compile(r"(\S+) (<=|>=|<|>|=) (\S+)")
_LISTED_IN_PRIMARY = re.compile(r"/etc/|.*bin/|/usr/lib/sendmail$")
_INSTALLED_RELATIONS: tuple[Relation, ...] = ("provides", "requires", "conflicts", "obsoletes", "recommends")


class FilelistsNeeded(Exception):
    """An answer depends on a file that primary.xml doesn't list. Start again with filelists loaded."""


@dataclass(frozen=True, slots=True)
class RepoSource:
    name: str  # the repository's id, with a suffix for its archives and its snapshot
    data: RepoData
    ids: range


@dataclass(frozen=True, slots=True)
class PackageFile:
    path: str
    baseurl: str  # empty unless the metadata gives the file a base of its own
    checksum: Checksum | None
    size: int
    sourcerpm: str
    license: str


class Catalog:
    """Queries see every package, excluded or not. Not for use by two threads."""

    kind, any_arch = "rpms", "noarch"
    rules_out = staticmethod(rules_out)

    def __init__(self, arch: str, repos: Sequence[RepoData], *, filelists: bool = False) -> None:
        self.arch, self.has_filelists, self.cache = arch, filelists, repos[0].client.cache
        self.pool = solv.Pool()
        self.pool.setdisttype(solv.Pool.DISTTYPE_RPM)
        self.pool.setarch(arch)
        self.pool.set_flag(solv.Pool.POOL_FLAG_IMPLICITOBSOLETEUSESCOLORS, 1)
        self.pool.set_flag(solv.Pool.POOL_FLAG_WHATPROVIDESWITHDISABLED, 1)
        # Until this has run once, libsolv scans all file lists for each path. `index_pool` may skip it later.
        self.pool.addfileprovides()
        self.sources: dict[str, RepoSource] = {}
        self.installed: dict[PackageId, InstalledPackage] = {}
        self.guess: PackageId = 0  # see `_guess_unlisted_files`
        self._packages: dict[PackageId, PoolPackage] = {}
        self._dependencies: dict[str, int] = {}
        self._texts: dict[int, str] = {}
        self._needed_files: set[str] = set()
        self._unlisted_files: set[str] = set()
        self._obsoleted_names: set[str] = set()
        self._system = self.pool.add_repo(INSTALLED)
        self.pool.installed = self._system
        for data in sorted(repos, key=lambda data: data.repo.priority):  # as dnf loads them; ids break ties
            self._load(data.repo.id, data)
        self._index()
        self._install(())

    def reuse_for(self, repos: Sequence[RepoData], *, filelists: bool) -> bool:
        """Serve another release, if a new catalog of `repos` would have the same packages and ids."""

        def identity(data: RepoData) -> tuple[str, int, str]:
            return data.repo.id, data.repo.priority, solv_file(data, filelists=filelists).name

        ordered = sorted(repos, key=lambda data: data.repo.priority)
        own = (source.data for source in self.sources.values())
        if filelists != self.has_filelists or list(map(identity, own)) != list(map(identity, ordered)):
            return False
        self.sources = {data.repo.id: replace(self.sources[data.repo.id], data=data) for data in ordered}
        self.set_installed(())
        return True

    def add_source(self, name: str, data: RepoData) -> RepoSource:
        """Load one more repository, such as an archive. This empties the installed set."""
        self._system.empty(True)
        self._load(name, data)
        self._index()
        self._install(())
        return self.sources[name]

    def _load(self, name: str, data: RepoData) -> None:
        repo = self.pool.add_repo(name)
        repo.priority = -data.repo.priority
        file = solv.xfopen(str(solv_file(data, filelists=self.has_filelists)))
        if not repo.add_solv(file):
            raise bad_metadata(data.name("primary"), f"can't be loaded: {self.pool.errstr}")
        file.close()
        first = next(iter(repo.solvables_iter())).id if repo.nsolvables else 0
        self.sources[name] = RepoSource(name, data, range(first, first + repo.nsolvables))

    def cache_key(self, *more: str) -> str:
        """A key for the available packages and their ids, under which to cache what is computed from them."""
        files = (
            f"{s.ids} {solv_file(s.data, filelists=self.has_filelists).name}" for s in self.sources.values()
        )
        return "\n".join([self.arch, *files, *more])

    def _index(self, more_files: Iterable[str] = ()) -> None:
        key = self.cache_key(*sorted(more_files))
        index = index_pool(self.pool, self.cache, key, filelists=self.has_filelists)
        self._needed_files |= index.needed_files
        self._obsoleted_names |= index.obsoleted_names

    def set_installed(self, packages: Sequence[InstalledPackage]) -> None:
        """Replace the installed set. Ids of installed packages don't outlive this call."""
        if packages or self.installed:
            self._install(packages)

    def _install(self, packages: Sequence[InstalledPackage]) -> None:
        self._system.empty(True)
        self._packages = {key: package for key, package in self._packages.items() if not package.is_installed}
        self.installed = {self._add_installed(package): package for package in packages}
        self._obsoleted_names.update(text.partition(" ")[0] for p in packages for text in p.obsoletes)
        wanted = _paths_in(text for p in packages for text in (*p.requires, *p.conflicts, *p.recommends))
        if not wanted <= self._needed_files:
            self._system.internalize()
            self._index(wanted)
        # Only the files that something depends on are worth a place in the pool.
        owned: set[str] = set()
        for package_id, package in self.installed.items():
            for path in sorted(self._needed_files.intersection(package.files)):
                self.pool.id2solvable(package_id).add_deparray(solv.SOLVABLE_PROVIDES, self.pool.str2id(path))
                owned.add(path)
        self._guess_unlisted_files(owned)
        self._system.internalize()
        self.pool.createwhatprovides()

    def _add_installed(self, package: InstalledPackage) -> PackageId:
        solvable = self._system.add_solvable()
        nevra = package.nevra
        solvable.name, solvable.evr, solvable.arch = nevra.name, nevra.evr, nevra.arch
        solvable.add_deparray(solv.SOLVABLE_PROVIDES, self.dependency(f"{nevra.name} = {nevra.evr}"))
        add, known = solvable.add_deparray, self._dependencies
        for relation in _INSTALLED_RELATIONS:
            key = _KEYS[relation]
            for text in getattr(package, relation):
                add(key, known.get(text) or self.dependency(text))
        return int(solvable.id)

    def _guess_unlisted_files(self, owned: set[str]) -> None:
        """Assume that needed files which only filelists could list are installed, so as to skip filelists.

        That is most of a cold run's gain. An answer that relies on this guess raises FilelistsNeeded.
        Any other answer is the same as with filelists.
        """
        unlisted = {path for path in self._needed_files - owned if not _LISTED_IN_PRIMARY.match(path)}
        self._unlisted_files = set() if self.has_filelists else unlisted
        guess = InstalledPackage(
            Nevra("@unlisted-files", 0, "1", "1", "noarch"), tuple(sorted(self._unlisted_files))
        )
        self.guess = self._add_installed(guess)

    def confirm_files(self, dependencies: Iterable[str]) -> None:
        """Raise FilelistsNeeded if one of the dependencies is on a file that is only assumed to exist."""
        if self._unlisted_files and not self._unlisted_files.isdisjoint(_paths_in(dependencies)):
            raise FilelistsNeeded

    def dependency(self, text: str) -> int:
        """libsolv's id for `name`, `name >= 1` or `(a or b)`."""
        if text not in self._dependencies:
            rich = self.pool.parserpmrichdep(text) if text.startswith("(") else None
            if rich:
                found = rich.id
            elif match := _VERSIONED.fullmatch(text):
                flags = sum(_SIGNS[sign] for sign in match[2])
                found = self.pool.rel2id(self.pool.str2id(match[1]), self.pool.str2id(match[3]), flags)
            else:
                found = self.pool.str2id(text)
            self._dependencies[text] = found
        return self._dependencies[text]

    def package(self, package_id: PackageId) -> PoolPackage:
        return self._packages.get(package_id) or self._wrap(self.pool.id2solvable(package_id))

    def _wrap(self, solvable: Any) -> PoolPackage:
        package_id = solvable.id
        if package_id not in self._packages:
            epoch, _, rest = solvable.evr.rpartition(":")
            version, _, release = rest.rpartition("-")
            nevra = Nevra(
                solvable.name, int(epoch) if epoch.isdecimal() else 0, version, release, solvable.arch
            )
            self._packages[package_id] = PoolPackage(nevra, solvable.repo.name, package_id)
        return self._packages[package_id]

    def packages(self, solvables: Iterable[Any]) -> list[PoolPackage]:
        return [
            package for package in map(self._wrap, solvables) if package.id != self.guess and package.id > 1
        ]

    def available_ids(self) -> set[PackageId]:
        return {package_id for source in self.sources.values() for package_id in source.ids}

    def named(self, name: str, *, glob: bool = False) -> list[PoolPackage]:
        flags = Selection.SELECTION_NAME | (Selection.SELECTION_GLOB if glob else 0)
        return [p for p in self.packages(self.pool.select(name, flags).solvables()) if _is_binary(p)]

    def offered(self, name: str, excludes: Container[PackageId]) -> list[PoolPackage]:
        offered = [p for p in self.named(name) if not p.is_installed and p.id not in excludes]
        best_priority = min((self.sources[p.source].data.repo.priority for p in offered), default=0)
        return [p for p in offered if self.sources[p.source].data.repo.priority == best_priority]

    def match(self, spec: str, excludes: Container[PackageId] = ()) -> Match | None:
        return match_spec(self, spec, excludes)

    def searched(self, pattern: str) -> list[str]:
        """The names and other plain capabilities that match a POSIX regular expression."""
        if kept := self.cache.named("searched-1", key := self.cache_key(pattern)):
            return kept.read_text(encoding="utf-8").split()
        # A Dataiterator would compile the expression again for each package that it finds.
        found = self.pool.matchprovidingids(pattern, solv.Dataiterator.SEARCH_REGEX)
        names = [name for name in map(self.pool.id2str, found) if name.isprintable() and "(" not in name]
        self.cache.name("searched-1", key, " ".join(names).encode())
        return names

    def providers(self, dependency: str, *, glob: bool = False) -> list[PoolPackage]:
        if glob:
            flags = Selection.SELECTION_PROVIDES | Selection.SELECTION_GLOB | Selection.SELECTION_REL
            return self.packages(self.pool.select(dependency, flags).solvables())
        return self.packages(self.pool.whatprovides(self.dependency(dependency)))

    def owners(self, pattern: str) -> list[PoolPackage]:
        """The packages with a file that matches a glob."""
        flags = Selection.SELECTION_FILELIST | Selection.SELECTION_GLOB
        found = self.packages(self.pool.select(pattern, flags).solvables())
        found += [
            self.package(key) for key, package in self.installed.items() if matching(package.files, pattern)
        ]
        if not self.has_filelists and not (_LISTED_IN_PRIMARY.match(pattern) and found):
            raise FilelistsNeeded
        return found

    def obsoleters(self, package: PoolPackage) -> list[PoolPackage]:
        if package.name not in self._obsoleted_names:  # the query below reads the whole pool
            return []
        target = self.pool.id2solvable(package.id)
        self_provide = self.pool.rel2id(target.nameid, target.evrid, solv.REL_EQ)
        return self.packages(self.pool.whatmatchesdep(solv.SOLVABLE_OBSOLETES, self_provide))

    def obsoleted_by(self, package: PoolPackage) -> list[PoolPackage]:
        return [
            other
            for text in self.relations(package, "obsoletes")
            for other in self.providers(text)
            if other.name == text.partition(" ")[0] != package.name
        ]

    def relations(self, package: PoolPackage, relation: Relation, *, to_install: bool = True) -> list[str]:
        """With `to_install`, `requires` also has what the package's install scriptlets need."""
        marker = 0 if to_install and relation == "requires" else -1  # libsolv lists those after a marker
        ids = self.pool.id2solvable(package.id).lookup_idarray(_KEYS[relation], marker)
        known = self._texts
        return [text for key in ids if (text := known[key] if key in known else self._text(key))]

    def _text(self, dependency: int) -> str:
        """A dependency as text. Empty for the internal ones of rpm and libsolv."""
        text = str(self.pool.dep2str(dependency))
        self._dependencies[text] = dependency
        self._texts[dependency] = "" if dependency in _MARKERS or text.startswith("rpmlib(") else text
        return self._texts[dependency]

    def build_time(self, package: PoolPackage) -> int:
        """In seconds since 1970. It is 0 if the metadata has none."""
        return int(self.pool.id2solvable(package.id).lookup_num(solv.SOLVABLE_BUILDTIME))

    def file(self, package: PoolPackage) -> PackageFile:
        solvable = self.pool.id2solvable(package.id)
        checksum = solvable.lookup_checksum(solv.SOLVABLE_CHECKSUM)
        return PackageFile(
            path=(solvable.lookup_location()[0] or "").removeprefix("./"),
            baseurl=(solvable.lookup_str(solv.SOLVABLE_MEDIABASE) or "").rstrip("/"),
            checksum=Checksum(checksum.typestr(), checksum.hex()) if checksum else None,
            size=solvable.lookup_num(solv.SOLVABLE_DOWNLOADSIZE),
            sourcerpm=solvable.lookup_sourcepkg() or "",
            license=solvable.lookup_str(solv.SOLVABLE_LICENSE) or "",
        )

    def may_have_hash(self, package: PoolPackage, sha256: str) -> bool:
        checksum = self.file(package).checksum
        return checksum is not None and (checksum.algorithm != "sha256" or checksum.value == sha256)

    def as_installed(self, package: PoolPackage) -> InstalledPackage:
        """The package as a child stage finds it installed, when its install scriptlets have run."""
        if package.is_installed:
            return self.installed[package.id]
        flags = solv.Dataiterator.SEARCH_FILES | solv.Dataiterator.SEARCH_COMPLETE_FILELIST
        files = self.pool.id2solvable(package.id).Dataiterator(solv.SOLVABLE_FILELIST, None, flags)
        provides, requires, conflicts, obsoletes, recommends = (
            tuple(self.relations(package, relation, to_install=False)) for relation in _INSTALLED_RELATIONS
        )
        # libsolv doesn't tell whether a script's requirement is a lasting one too. An exact one mostly is.
        exact = (text for text in self.relations(package, "requires") if " = " in text)
        requires = tuple(dict.fromkeys((*requires, *exact)))
        paths = tuple(match.str for match in files)
        return InstalledPackage(package.nevra, provides, requires, conflicts, obsoletes, recommends, paths)


def _is_binary(package: PoolPackage) -> bool:
    return package.nevra.arch not in ("src", "nosrc")


def _paths_in(dependencies: Iterable[str]) -> set[str]:
    return {
        word.strip("()") if text.startswith("(") else word
        for text in dependencies
        if "/" in text
        for word in text.split()
        if word.lstrip("(").startswith("/")
    }
