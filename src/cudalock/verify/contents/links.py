"""The link check: will each wheel's libraries load in this stage, and find every symbol?"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cudalock.cuda.sonames import how_to_get, rpm_with_library
from cudalock.elf.binding import Binder, Unbound
from cudalock.elf.loader import Library, Link, Supplier, search_folders
from cudalock.findings import Finding, Severity
from cudalock.plumbing.words import counted
from cudalock.verify.contents.packages import as_details
from cudalock.verify.contents.runs import Run, runs_for
from cudalock.verify.contents.stage_image import ASSUMED, StageImage

_WAYS = {"system": "the system's search path", "unsearched": "load order"}


def check_links(image: StageImage, suppliers: Sequence[Supplier]) -> list[Finding]:
    """The findings on the files of `suppliers`, and on every library that those files load."""
    return _Check(image, suppliers).findings()


class _Check:
    def __init__(self, image: StageImage, suppliers: Sequence[Supplier]) -> None:
        self.image, self.binder = image, Binder()
        self.runs = list(runs_for(image, suppliers, self.binder))

    def findings(self) -> list[Finding]:
        found = [
            *self._missing_libraries(),
            *self._unsearched(),
            *self._fixed_paths(),
            *self._two_suppliers(),
            *self._coverage(),
        ]
        for run in self.runs:
            found += (self._missing_symbols(unbound, run) for unbound in run.unbound(self.binder))
        return list(dict.fromkeys(found))

    def _missing_libraries(self) -> Iterator[Finding]:
        required: defaultdict[tuple[Supplier, str], dict[str, None]] = defaultdict(dict)
        optional: defaultdict[Supplier, dict[str, dict[str, None]]] = defaultdict(dict)
        for run in self.runs:
            for link in (link for link in run.links if not link.found):
                if run.is_required:
                    required[link.needer.supplier, link.name][link.needer.member] = None
                else:
                    optional[link.needer.supplier].setdefault(link.needer.member, {})[link.name] = None
        for (supplier, name), members in required.items():
            subject = next(iter(members)) if supplier.kind == "files" else supplier.title
            problem = "is off its search path" if self.image.named(name) else "nothing in the stage supplies"
            message = f"{subject} needs {name}, which {problem}"
            details = as_details(
                f"needed by {member}" for member in members if (member, len(members)) != (subject, 1)
            )
            hint = self._where_to_get(name)
            yield Finding("missing-library", "error", message, hint, details, supplier.name)
        for supplier, plugins in optional.items():
            message = f"{supplier.title} has {counted(len(plugins), 'optional plug-in')} that won't load"
            details = as_details(
                f"{member} needs {', '.join(map(self._with_rpm, names))}" for member, names in plugins.items()
            )
            yield Finding("optional-library", "note", message, details=details, package=supplier.name)

    def _with_rpm(self, name: str) -> str:
        rpm = rpm_with_library(name, self.image.cuda)
        return f"{name} (in {rpm})" if rpm else name

    def _where_to_get(self, name: str) -> str:
        if copies := self.image.named(name):
            copy = copies[0]
            advice = "add its folder to the RPATH or to ld.so.conf.d"
            return f"{copy.supplier.title} has {copy.member}, where the loader doesn't look: {advice}"
        return how_to_get(name, self.image.cuda)

    def _unsearched(self) -> Iterator[Finding]:
        groups: defaultdict[tuple[Supplier, Supplier], dict[str, None]] = defaultdict(dict)
        for link in (link for run in self.runs if run.is_required for link in run.links):
            if link.found and link.way == "unsearched":
                line = f"{link.needer.member} needs {link.name}, which is {link.found.member}"
                groups[link.needer.supplier, link.found.supplier][line] = None
        for (needer, owner), lines in groups.items():
            whose = "" if owner == needer else f" of {owner.title}"
            problem = f"some files need libraries{whose} that something else must load first"
            is_fault = needer.is_audited and owner.is_audited and (owner == needer or owner.kind != "wheel")
            fix = "unless other code loads them first, add their folder to the RPATH, starting from $ORIGIN"
            severity: Severity = "warning" if is_fault else "note"
            message, hint = f"in {needer.title}, {problem}", fix if is_fault else ""
            yield Finding("load-order", severity, message, hint, as_details(lines), needer.name)

    def _fixed_paths(self) -> Iterator[Finding]:
        """Warn of absolute search paths. They work in the build folder, and fail once the files move."""
        lines = {
            f"{link.needer.member} finds {link.name} through {folder}": None
            for run in self.runs
            for link in run.links
            if (folder := self._fixed_path(link))
        }
        if lines:
            message = "the audited files find each other by absolute paths, and won't load if they are moved"
            hint = "start the RPATH from $ORIGIN, unless the image has them at the same place"
            yield Finding("absolute-rpath", "warning", message, hint, as_details(lines), "files")

    def _fixed_path(self, link: Link) -> str | None:
        elf, real_path = link.needer.elf, self.image.tree.real_path
        if not (elf and link.found and link.found.supplier.kind == "files" and link.way.startswith("DT_")):
            return None
        leading = [
            entry
            for entry in elf.search_path.split(":")
            for folder in search_folders(entry, posixpath.dirname(link.needer.path))
            if real_path(f"{folder}/{link.name}") == real_path(link.found.path)
        ]
        return leading[0] if leading and all(entry.startswith("/") for entry in leading) else None

    def _missing_symbols(self, unbound: Unbound, run: Run) -> Finding:
        needer, owner, names = unbound.needer, unbound.owner, unbound.names
        count, details = counted(len(names), "symbol"), as_details(names)
        if owner and not self._exported_elsewhere(unbound, run):
            message = f"{_described(owner)} lacks {count} that {_described(needer)} imports"
            severity: Severity = "error" if run.is_required else "warning"
            hint = self._newer(owner)
            return Finding("missing-symbol", severity, message, hint, details, owner.supplier.name)
        message = f"{_described(needer)} imports {count} that none of its libraries exports"
        hint = "it loads only into a process that has them already" if run.is_required else ""
        is_program = needer.elf is not None and needer.elf.kind == "program"
        severity = "note" if not run.is_required else "error" if is_program else "warning"
        return Finding("missing-symbol", severity, message, hint, details, needer.supplier.name)

    def _exported_elsewhere(self, unbound: Unbound, run: Run) -> bool:
        """Whether another library of the same package, which isn't loaded, exports all the symbols."""
        linked = {library.soname for library in run.process.scope}
        others = (lib for libs in self.image.libraries.values() for lib in libs if lib.soname not in linked)
        kin = (lib for lib in others if lib.supplier == unbound.needer.supplier)
        return any(self.binder.exports(library).issuperset(unbound.names) for library in kin)

    def _newer(self, owner: Library) -> str:
        supplier = owner.supplier
        for wheel in self.image.omitted:
            if supplier.nevra and wheel.rpm == str(supplier.nevra):
                return f"it replaces {wheel.name} {wheel.version}: lock that version of it, or a newer one"
        if supplier.is_audited:
            return "build the two against each other again"
        return f"lock a newer {supplier.name}, or build against this one"

    def _two_suppliers(self) -> Iterator[Finding]:
        """Report libraries that two packages supply. The first one loaded serves all, so both must do."""
        contests: dict[tuple[Library, Library], tuple[Link, list[Run]]] = {}
        for run in (run for run in self.runs if run.is_required):
            for link in run.links:
                if link.found and link.way != "loaded" and (rival := self._rival(link.found, link.name)):
                    contests.setdefault((link.found, rival), (link, []))[1].append(run)
        notes: defaultdict[tuple[Supplier, Supplier], list[str]] = defaultdict(list)
        for (winner, rival), (link, runs) in contests.items():
            way = _WAYS.get(link.way, link.way)
            verdict = f"{link.needer.member} takes {winner.supplier.title}'s {link.name}, by {way}"
            if lacking := sorted({name for run in runs for name in self._lost_with(rival, link.name, run)}):
                count = counted(len(lacking), "symbol")
                is_serious = rival.supplier.kind != "wheel" and rpm_with_library(link.name, "") is not None
                yield Finding(
                    "two-suppliers",
                    "error" if is_serious else "warning",
                    f"{_described(rival)} lacks {count}, and wins if anything loads it first",
                    f"lock a newer {rival.supplier.name}, or remove it",
                    (verdict, *as_details(lacking)),
                    rival.supplier.name,
                )
            else:
                other = "has every symbol too" if rival.elf else "was not compared"
                notes[winner.supplier, rival.supplier].append(f"{verdict}; the other {other}")
        for (first, second), lines in notes.items():
            count = counted(len(lines), "library", "libraries")
            message = f"{first.title} and {second.title} both supply {count}"
            yield Finding("two-suppliers", "note", message, details=as_details(lines), package=second.name)

    def _rival(self, winner: Library, name: str) -> Library | None:
        if winner.supplier.kind in ("wheel", "files"):
            rival = self.image.system_copy(name)
            return rival if rival is not winner else None
        return next((library for library in self.image.named(name) if library.supplier.kind == "wheel"), None)

    def _lost_with(self, rival: Library, name: str, run: Run) -> set[str]:
        process = self.image.loader.load(run.root, {name: rival})
        swapped = replace(run, process=process, judged=process.scope).unbound(self.binder)
        return {name for item in swapped if item.owner is rival for name in item.names}

    def _coverage(self) -> Iterator[Finding]:
        unseen: defaultdict[str, set[str]] = defaultdict(set)
        for link in (link for run in self.runs for link in run.links):
            if link.found and not link.found.elf:
                unseen[link.found.supplier.title].add(link.name)
        if unseen:
            lines = [f"from {source}: {', '.join(sorted(names))}" for source, names in sorted(unseen.items())]
            if ASSUMED in unseen:
                lines.append("the stage has no C library of its own, so what manylinux promises is assumed")
            message = "symbols were not checked in libraries that come from outside the locked files"
            yield Finding("not-checked", "note", message, details=tuple(lines))


def _described(library: Library) -> str:
    supplier = library.supplier
    if supplier.kind == "files":
        return library.member
    return f"{library.member if supplier.kind == 'wheel' else library.soname} of {supplier.title}"
