"""The link check: will each wheel's libraries load in this stage, and find every symbol?"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudalock.cuda.sonames import rpm_with_library
from cudalock.elf.facts import ElfFile
from cudalock.elf.loader import Library, Link, Supplier, search_folders
from cudalock.findings import Finding, Severity
from cudalock.plumbing.words import counted
from cudalock.verify.contents.missing_libraries import missing_libraries
from cudalock.verify.contents.missing_symbols import described, missing_symbols, readable
from cudalock.verify.contents.packages import as_details
from cudalock.verify.contents.project_rules import rules_for
from cudalock.verify.contents.refusals import built_for_numpy_1
from cudalock.verify.contents.runs import Run, Runs, wanted_files
from cudalock.verify.contents.stage_image import ASSUMED, StageImage

_WAYS = {"system": "the system's search path", "unsearched": "load order"}


class LinkCheck:
    """The check of the files of `suppliers`, and of every library that those files load."""

    def __init__(self, image: StageImage, suppliers: Sequence[Supplier]) -> None:
        self.image, self.suppliers = image, suppliers
        is_audit = any(supplier.is_audited for supplier in suppliers)
        self.runs = Runs(image, suppliers, wanted_files(image, suppliers if is_audit else image.libraries))

    def findings(self) -> list[Finding]:
        found = [
            *missing_libraries(self.runs),
            *self._unsearched(),
            *self._fixed_paths(),
            *self._two_suppliers(),
            *self._coverage(),
            *missing_symbols(self.runs),
            *self._numpy(),
        ]
        return list(dict.fromkeys(found))

    def required(self) -> set[ElfFile]:
        return {lib.elf for run in self.runs.all if run.is_required for lib in run.process.scope if lib.elf}

    def _required_links(self) -> Iterator[Link]:
        yield from (link for run in self.runs.all if run.is_required for link in run.links)
        yield from (opening.link for opening in self.runs.openings)

    def _numpy(self) -> Iterator[Finding]:
        numpy = next((s.version for s in self.image.libraries if (s.kind, s.name) == ("wheel", "numpy")), "")
        in_use = self.runs.loadable()
        for supplier in self.suppliers:
            files = (lib.elf for lib in self.image.libraries[supplier] if lib.elf and lib in in_use)
            yield from built_for_numpy_1(self.image.packages[supplier], files, numpy)

    def _unsearched(self) -> Iterator[Finding]:
        groups: defaultdict[tuple[Supplier, Supplier], dict[str, None]] = defaultdict(dict)
        unloaded: defaultdict[Library, dict[str, None]] = defaultdict(dict)
        for link in self._required_links():
            if link.found and link.way == "unsearched":
                line = f"{link.needer.member} needs {link.name}, which is {link.found.member}"
                if any(rule.load_first for rule in rules_for(link.needer, self.image.is_for_gpus)):
                    unloaded[link.needer][line] = None
                else:
                    groups[link.needer.supplier, link.found.supplier][line] = None
        for library, lines in unloaded.items():
            message = f"{described(library)} needs libraries in other wheels, and nothing loads them for it"
            hint = max(rule.load_first for rule in rules_for(library, self.image.is_for_gpus))
            yield Finding("load-order", "warning", message, hint, as_details(lines), library.supplier.name)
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
            for run in self.runs.all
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

    def _two_suppliers(self) -> Iterator[Finding]:
        """Report libraries that two packages supply. The first one loaded serves all, so both must do."""
        contests: dict[tuple[Library, Library], tuple[Link, list[Run]]] = {}
        for run in (run for run in self.runs.all if run.is_required):
            for link in run.links:
                if link.found and link.way != "loaded" and (rival := self._rival(link.found, link.name)):
                    contests.setdefault((link.found, rival), (link, []))[1].append(run)
        notes: defaultdict[tuple[Supplier, Supplier], list[str]] = defaultdict(list)
        for (winner, rival), (link, runs) in contests.items():
            way = _WAYS.get(link.way, link.way)
            verdict = f"{link.needer.member} takes {winner.supplier.title}'s {link.name}, by {way}"
            if lacking := sorted({name for run in runs for name in self._lost_with(rival, link.name, run)}):
                count = counted(len(lacking), "symbol")
                is_serious = rival.supplier.kind == "rpm" and rpm_with_library(link.name, "") is not None
                yield Finding(
                    "two-suppliers",
                    "error" if is_serious else "warning",
                    f"{described(rival)} lacks {count}, and wins if anything loads it first",
                    f"lock a newer {rival.supplier.name}, or remove it"
                    if rival.supplier.kind != "outside"
                    else "start from an image that has a newer copy, or none",
                    (verdict, *readable(lacking)),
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
        if winner.supplier.title == ASSUMED:
            return None
        return next((library for library in self.image.named(name) if library.supplier.kind == "wheel"), None)

    def _lost_with(self, rival: Library, name: str, run: Run) -> set[str]:
        process = self.image.loader.load(run.root, {name: rival})
        swapped = self.runs.unbound(process.scope, process, run.in_python)
        return {name for item in swapped if item.owner is rival for name in item.names}

    def _coverage(self) -> Iterator[Finding]:
        unseen: defaultdict[str, set[str]] = defaultdict(set)
        for link in (link for run in self.runs.all for link in run.links):
            if link.found and not link.found.elf:
                unseen[link.found.supplier.title].add(link.name)
        if unseen:
            lines = [f"from {source}: {', '.join(sorted(names))}" for source, names in sorted(unseen.items())]
            if ASSUMED in unseen:
                lines.append("the stage has no C library of its own, so what manylinux promises is assumed")
            message = "symbols were not checked in libraries that come from outside the locked files"
            yield Finding("not-checked", "note", message, details=tuple(lines))
