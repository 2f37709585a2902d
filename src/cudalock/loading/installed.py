"""The link check of what is installed outside Python packages: programs, libraries and standard modules.

A package manager vouches for its packages, some of whose files need libraries that are only recommended.
So those fail only if something was removed behind its back. Nobody vouches for a file that no package owns.

What an RPM, a deb or a conda package lacks is an error if the library was deleted, or if the package
depends on it; for a program, also a symbol version, or a library that ldconfig has not seen. A file of no
package fails if it is a program, a module, one of NVIDIA's libraries, or has GPU code. Any program fails
without its loader. The rest are notes.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudalock.cuda.sonames import is_driver_library, package_with_library
from cudalock.elf.known import matches
from cudalock.findings import Finding, Severity
from cudalock.loading import hints
from cudalock.loading.binding import Binder
from cudalock.loading.loader import Library, Link, Process
from cudalock.loading.missing_symbols import readable
from cudalock.loading.model import INTERPRETER, Model
from cudalock.loading.project_rules import rules_for
from cudalock.plumbing.data import packaged_table
from cudalock.plumbing.words import counted, listed
from cudalock.system.package import UNPACKAGED, Package, Supplier, as_details

_STANDARD_MODULES = "/lib-dynload"
_TESTS = re.compile(r"(^|/)(_?test\w*|examples?|samples?)/|_tests?\.|(^|/)_?test[^/]*$")


class InstalledCheck:
    def __init__(self, model: Model) -> None:
        self.model, self._binder = model, Binder()
        system, real_path = model.system, model.tree.real_path
        self._deleted = _deleted_names(model)
        self._names = {_name(text) for one in system.packages for text in one.record.provides}
        self._names.update(one.supplier.name for one in system.packages)
        self._searched = set(map(real_path, model.tree.searched_folders))
        self._sites = tuple(f"{site}/" for python in system.pythons for site in python.sites)
        folders = set(map(real_path, system.path_folders))
        named = [*system.command, *(python.program for python in system.pythons)]
        named += (
            path for path in (*model.tree.links, *model.tree.files) if posixpath.dirname(path) in folders
        )
        self._programs = {model.tree.at(path) for path in named if path.startswith("/")}

    def findings(self, explained: Sequence[Finding]) -> list[Finding]:
        """`explained` are the findings on the Python packages, whose causes aren't told again."""
        missing: dict[Link, bool] = {}
        unbound: dict[tuple[Library, Library | None], tuple[str, ...]] = {}
        required: set[Library] = set()
        for root in sorted(self._roots(), key=lambda library: library not in self._programs):
            if root in required:
                continue
            is_required = self._must_load(root)
            rpath = self.model.interpreter_rpath if root.is_entry_point and not root.is_program else ()
            process = self.model.loader.load(root, rpath=rpath)
            judged = [library for library in process.scope if library not in required]
            for link in (link for library in judged for link in process.links.get(library, {}).values()):
                if not link.found or (link.found.supplier.title == INTERPRETER and root.is_program):
                    is_fatal = is_required and self._is_at_fault(root, link)
                    missing[link] = missing.get(link, False) or is_fatal
            if is_required and root.is_entry_point:
                unbound |= dict(self._unbound(judged, process, root))
            if is_required and not any(link.found is None for link in process.links.get(root, {}).values()):
                required.update(process.scope)
        found = [*self._missing_libraries(missing), *_missing_symbols(unbound)]
        errors = (one for one in (*found, *explained) if one.severity == "error")
        told = "\n".join(text for one in errors for text in (one.message, *one.details))
        return [*found, *(f for one in self.model.system.packages for f in self._deletions(one, told))]

    def _roots(self) -> Iterator[Library]:
        for supplier, libraries in self.model.libraries.items():
            if supplier.kind.in_python:
                continue
            for library in libraries:
                if supplier.kind is UNPACKAGED or self._must_load(library):
                    yield library

    def _must_load(self, library: Library) -> bool:
        folder = posixpath.dirname(library.path)
        if library.is_program:
            return library in self._programs and not _is_from_the_driver(library)
        if library.is_entry_point:
            is_imported = folder.endswith(_STANDARD_MODULES) or library.path.startswith(self._sites)
            return is_imported and not matches(library.name, packaged_table("loading")["idle-modules"])
        is_optional = any(rule.role == "optional" for rule in rules_for(library, self.model.is_for_gpus))
        is_in_prefix = folder == f"{self.model.packages[library.supplier].folder}/lib"
        return (folder in self._searched or is_in_prefix) and not (
            is_optional or _is_from_the_driver(library)
        )

    def _is_at_fault(self, root: Library, link: Link) -> bool:
        package = self.model.packages.get(link.needer.supplier)
        if link.is_to_loader or link.name in self._deleted or (package and self._lacks_a_dependency(package)):
            return True
        if root.is_entry_point and self.model.tree.uncached(link.name):
            return True
        if root.supplier.kind is not UNPACKAGED:
            return False
        # A folder that was copied from a build often has libraries that nothing uses.
        is_for_gpus = bool(root.elf and root.elf.gpu) or package_with_library(root.soname, "") is not None
        return root.is_entry_point or is_for_gpus

    def _lacks_a_dependency(self, package: Package) -> bool:
        """Names alone are compared. Files, rich dependencies and conda's virtual packages are left out."""
        plain = (text for text in package.record.requires if not text.startswith(("/", "(", "__")))
        return any(self._names.isdisjoint(map(_name, text.split("|"))) for text in plain)

    def _unbound(
        self, libraries: Sequence[Library], process: Process, root: Library
    ) -> Iterator[tuple[tuple[Library, Library | None], tuple[str, ...]]]:
        """Of a package's files only the symbol versions are checked, which is all that the start needs."""
        for library in libraries:
            links = process.links.get(library, {})
            if library.supplier.kind is UNPACKAGED:
                for item in self._binder.unbound(library, process, in_python=not root.is_program):
                    if item.owner or library.is_program:
                        yield (library, item.owner), item.names
                continue
            lacking: dict[Library, list[str]] = defaultdict(list)
            for need in library.elf.version_needs if library.elf else ():
                owner = links[need.library].found if need.library in links else None
                if owner and owner.elf and owner.elf.versions and need.version not in owner.elf.versions:
                    lacking[owner].append(need.version)
            yield from (((library, owner), tuple(names)) for owner, names in lacking.items())

    def _missing_libraries(self, missing: dict[Link, bool]) -> Iterator[Finding]:
        """One error for each library that is missing, and one note on the files that can do without."""
        needers: dict[str, list[Library]] = defaultdict(list)
        loaders = {link.name for link in missing if link.is_to_loader}
        idle = {}
        for link, is_fatal in missing.items():
            if is_fatal:
                needers[link.name].append(link.needer)
            else:
                idle[f"{link.needer.path} needs {link.name}"] = link.needer
        for name, libraries in needers.items():
            suppliers = list(dict.fromkeys(library.supplier for library in libraries))
            verb = "needs" if len(suppliers) == 1 else "need"
            who = listed([supplier.title for supplier in suppliers], 1)
            problem, hint = self._remedy(name, is_loader=name in loaders)
            details = as_details((f"{name} is needed by {library.path}" for library in libraries), 3)
            message = f"{who} {verb} {name}, which {problem}"
            yield Finding("missing-library", "error", message, hint, details, suppliers[0].name)
        if idle:
            message = f"{counted(len(set(idle.values())), 'file')} that may never be used won't load"
            yield Finding("optional-library", "note", message, details=as_details(idle))

    def _remedy(self, name: str, *, is_loader: bool) -> tuple[str, str]:
        if owner := self._deleted.get(posixpath.basename(name) if is_loader else name):
            return "was deleted", f"install {owner.supplier.title} again"
        if is_loader:
            return "nothing supplies", hints.add_loader(name)
        if uncached := self.model.tree.uncached(name):
            return "is off its search path", hints.run_ldconfig(uncached.path)
        if copies := self.model.named(name):
            advice = "add its folder to the RPATH, or to ld.so.conf.d and run ldconfig"
            return "is off its search path", f"the loader doesn't look at {copies[0].path}: {advice}"
        return "nothing supplies", "install the package that has it"

    def _deletions(self, package: Package, told: str) -> Iterator[Finding]:
        """Libraries that a package's record lists, which are gone and which nothing was seen to link."""
        contents = package.contents
        left = {_stem(path) for path in (*contents.symlinks, *(file.path for file in contents.files))}

        def matters(path: str) -> bool:
            if package.supplier.kind.in_python or ".cpython-" in path:
                return not _TESTS.search(path)
            # Whoever means to delete a library deletes all of its names.
            return _stem(path) in left and not path.endswith(".so")

        gone = [path for path in package.absent if posixpath.basename(_stem(path)) + ".so" not in told]
        if gone:
            severity: Severity = "error" if any(map(matters, gone)) else "note"
            text = f"lacks {counted(len(gone), 'library', 'libraries')} that it installed"
            allow = hints.allow("", "deleted-library", package.supplier.name)
            hint = f"install it again; if nothing opens them, {allow}"
            shown = sorted(gone, key=lambda path: not matters(path))
            yield package.finding("deleted-library", severity, text, hint * (severity == "error"), shown)


def _deleted_names(model: Model) -> dict[str, Package]:
    """The names of deleted libraries, and of the symbolic links that led to them, with their packages."""
    tree = model.tree
    gone = {tree.place(one.path_of(path)): one for one in model.system.packages for path in one.absent}
    if gone:
        ends = {link: tree.real_path(link) for link in tree.links if ".so" in link}
        gone |= {link: gone[end] for link, end in ends.items() if end in gone}
    return {posixpath.basename(path): package for path, package in gone.items()}


def _missing_symbols(unbound: dict[tuple[Library, Library | None], tuple[str, ...]]) -> Iterator[Finding]:
    groups: dict[Library | Supplier, dict[Library, tuple[str, ...]]] = defaultdict(dict)
    for (needer, owner), names in unbound.items():
        groups[owner or needer.supplier][needer] = names
    for cause, needers in groups.items():
        names = tuple(dict.fromkeys(name for own in needers.values() for name in own))
        who, count = listed([needer.path for needer in needers], 1), counted(len(names), "symbol")
        if isinstance(cause, Library):
            message, package = f"{cause.path} lacks {count} needed by {who}", cause.supplier.name
            hint = "take the library that they were built with, or build them against this one"
        else:
            message, package = f"no library exports {count} needed by {who}", cause.name
            hint = "take the libraries that they were built with"
        yield Finding("missing-symbol", "error", message, hint, readable(names), package)


def _name(relation: str) -> str:
    """The package or capability in a relation of rpm, dpkg or conda."""
    return re.split(r"[ <>=]|:(?:any|native)\b", relation.strip())[0]


def _stem(path: str) -> str:
    return path.rpartition(".so")[0]


def _is_from_the_driver(library: Library) -> bool:
    return is_driver_library(library.soname) or library.name.startswith(("libnvidia-", "nvidia-"))
