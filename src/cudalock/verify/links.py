"""The link check: will each wheel's libraries load in this stage, and find every symbol?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from cudalock.cuda.sonames import rpm_with_library
from cudalock.elf import known
from cudalock.elf.binding import Binder, Unbound
from cudalock.elf.loader import Library, Link, Process, Supplier
from cudalock.findings import Finding, Severity
from cudalock.progress import counted
from cudalock.verify.packages import abridged
from cudalock.verify.stage_image import ASSUMED, StageImage

_WAYS = {"system": "the system's search path", "unsearched": "load order"}


@dataclass(frozen=True, slots=True)
class _Run:
    """One file loaded in a process of its own, and the libraries that are judged there."""

    process: Process
    judged: tuple[Library, ...]
    is_required: bool

    @property
    def links(self) -> list[Link]:
        return [link for library in self.judged for link in self.process.links.get(library, {}).values()]

    @property
    def in_python(self) -> bool:
        root = self.process.scope[0]
        return (
            root.elf is not None
            and root.elf.kind != "program"
            and (root.supplier.kind == "wheel" or root.elf.is_module)
        )


def check_links(image: StageImage, suppliers: Sequence[Supplier]) -> list[Finding]:
    """Judge what is reachable from the files of `suppliers`."""
    return _Check(image, list(_runs(image, suppliers))).findings()


def _runs(image: StageImage, suppliers: Sequence[Supplier]) -> Iterator[_Run]:
    """Extension modules and programs must load. What they don't reach is opened by name, or never."""
    libraries = [library for supplier in suppliers for library in image.libraries[supplier]]
    needed = {name for library in libraries if library.elf for name in library.elf.needed}
    libraries.sort(key=lambda library: library.soname in needed)  # these may count on their loader's RPATH
    reached: set[Library] = set()

    def start(root: Library, *, is_required: bool) -> _Run:
        process = image.loader.load(root)
        judged = tuple(library for library in process.scope if is_required or library not in reached)
        reached.update(process.scope)
        return _Run(process, judged, is_required)

    essential = [library for library in libraries if not known.is_optional(library.member)]
    for library in essential:
        if library.elf and (library.elf.is_module or library.elf.kind == "program"):
            yield start(library, is_required=True)
    for library in essential:
        if library not in reached and (library.supplier.is_audited or known.is_required(library.member)):
            yield start(library, is_required=True)
    # A wheel that only ctypes opens has no entry point to go by. It needs at least one library that loads.
    used = {library.supplier for library in reached if library.elf and library.elf.kind != "program"}
    rest = [start(library, is_required=False) for library in libraries if library not in reached]
    binder = Binder()
    used |= {
        run.process.scope[0].supplier
        for run in rest
        if run.process.scope[0].supplier not in used and _loads(run, binder)
    }
    for run in rest:
        root = run.process.scope[0]
        yield replace(run, is_required=root.supplier not in used and not known.is_optional(root.member))


def _loads(run: _Run, binder: Binder) -> bool:
    unbound = (
        item for lib in run.judged for item in binder.unbound(lib, run.process, in_python=run.in_python)
    )
    return all(link.found for link in run.links) and not any(item.owner for item in unbound)


class _Check:
    def __init__(self, image: StageImage, runs: Sequence[_Run]) -> None:
        self.image, self.runs, self.binder = image, runs, Binder()

    def findings(self) -> list[Finding]:
        found = [*self._missing_libraries(), *self._unsearched(), *self._two_suppliers(), *self._coverage()]
        found += [self._missing_symbols(unbound, run) for run in self.runs for unbound in self._unbound(run)]
        return list(dict.fromkeys(found))

    def _unbound(self, run: _Run) -> list[Unbound]:
        return [
            item
            for lib in run.judged
            for item in self.binder.unbound(lib, run.process, in_python=run.in_python)
        ]

    def _missing_libraries(self) -> Iterator[Finding]:
        required: defaultdict[tuple[Supplier, str], dict[str, None]] = defaultdict(dict)
        optional: defaultdict[Supplier, defaultdict[str, dict[str, None]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for run in self.runs:
            for link in (link for link in run.links if not link.found):
                if run.is_required:
                    required[link.needer.supplier, link.name][link.needer.member] = None
                else:
                    optional[link.needer.supplier][link.needer.member][link.name] = None
        for (supplier, name), members in required.items():
            subject = next(iter(members)) if supplier.kind == "files" else supplier.title
            problem = "is off its search path" if self.image.named(name) else "nothing in the stage supplies"
            message = f"{subject} needs {name}, which {problem}"
            details = abridged(
                f"needed by {member}" for member in members if (member, len(members)) != (subject, 1)
            )
            yield Finding(
                "missing-library", "error", message, self._where_to_get(name), details, supplier.name
            )
        for supplier, plugins in optional.items():
            message = f"{supplier.title} has {counted(len(plugins), 'optional plug-in')} that won't load"
            details = abridged(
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
        rpm = rpm_with_library(name, self.image.cuda) or f"{name}()(64bit)"
        return f"add `{rpm}` to the stage's rpms, or `{name}` to `provided` if the image has it outside rpm"

    def _unsearched(self) -> Iterator[Finding]:
        groups: defaultdict[tuple[Supplier, Supplier], dict[str, None]] = defaultdict(dict)
        for link in (link for run in self.runs if run.is_required for link in run.links):
            if link.found and link.way == "unsearched":
                line = f"{link.needer.member} needs {link.name}, which is {link.found.member}"
                groups[link.needer.supplier, link.found.supplier][line] = None
        for (needer, owner), lines in groups.items():
            whose = "its own" if owner == needer else owner.title
            message = (
                f"{needer.title}: libraries of {whose} are off the search path, and must be loaded first"
            )
            is_fault = needer.is_audited and owner.is_audited and (owner == needer or owner.kind != "wheel")
            hint = (
                "unless other code loads them first, add their folder to the RPATH, starting from $ORIGIN"
                if is_fault
                else ""
            )
            yield Finding(
                "load-order", "warning" if is_fault else "note", message, hint, abridged(lines), needer.name
            )

    def _missing_symbols(self, unbound: Unbound, run: _Run) -> Finding:
        needer, owner, names = unbound.needer, unbound.owner, unbound.names
        count, details = counted(len(names), "symbol"), abridged(names)
        if owner and not self._exported_elsewhere(unbound, run):
            message = f"{_described(owner)} lacks {count} that {_described(needer)} imports"
            severity: Severity = "error" if run.is_required else "warning"
            return Finding(
                "missing-symbol", severity, message, self._newer(owner), details, owner.supplier.name
            )
        message = f"{_described(needer)} imports {count} that none of its libraries exports"
        hint = "it loads only into a process that has them already" if run.is_required else ""
        is_program = needer.elf is not None and needer.elf.kind == "program"
        severity = "note" if not run.is_required else "error" if is_program else "warning"
        return Finding("missing-symbol", severity, message, hint, details, needer.supplier.name)

    def _exported_elsewhere(self, unbound: Unbound, run: _Run) -> bool:
        """Whether a library that isn't linked, and isn't another copy of one that is, has them all."""
        linked = {library.soname for library in run.process.scope}
        others = (lib for libs in self.image.libraries.values() for lib in libs if lib.soname not in linked)
        kin = (lib for lib in others if lib.supplier == unbound.needer.supplier)
        return any(self.binder.exports(library).issuperset(unbound.names) for library in kin)

    def _newer(self, owner: Library) -> str:
        supplier = owner.supplier
        for wheel in self.image.omitted:
            if wheel.rpm == supplier.title:
                return f"it replaces {wheel.name} {wheel.version}: lock that version of it, or a newer one"
        if supplier.is_audited:
            return "build the two against each other again"
        return f"lock a newer {supplier.name}, or build against this one"

    def _two_suppliers(self) -> Iterator[Finding]:
        """Whichever copy a process loads first serves all who come later, so the other must do as well."""
        contests: dict[tuple[Library, Library], tuple[Link, list[_Run]]] = {}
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
                    (verdict, *abridged(lacking)),
                    rival.supplier.name,
                )
            else:
                other = "has every symbol too" if rival.elf else "was not compared"
                notes[winner.supplier, rival.supplier].append(f"{verdict}; the other {other}")
        for (first, second), lines in notes.items():
            message = (
                f"{first.title} and {second.title} both supply {counted(len(lines), 'library', 'libraries')}"
            )
            yield Finding("two-suppliers", "note", message, details=abridged(lines), package=second.name)

    def _rival(self, winner: Library, name: str) -> Library | None:
        if winner.supplier.kind in ("wheel", "files"):
            rival = self.image.system_copy(name)
            return rival if rival is not winner else None
        return next((library for library in self.image.named(name) if library.supplier.kind == "wheel"), None)

    def _lost_with(self, rival: Library, name: str, run: _Run) -> set[str]:
        process = self.image.loader.load(run.process.scope[0], {name: rival})
        swapped = self._unbound(replace(run, process=process, judged=process.scope))
        return {name for item in swapped if item.owner is rival for name in item.names}

    def _coverage(self) -> Iterator[Finding]:
        unseen: defaultdict[str, set[str]] = defaultdict(set)
        for link in (link for run in self.runs for link in run.links):
            if link.found and not link.found.elf:
                unseen[link.found.supplier.title].add(link.name)
        if unseen:
            lines = [f"from {source}: {_listed(names)}" for source, names in sorted(unseen.items())]
            if ASSUMED in unseen:
                lines.append("the stage has no C library of its own, so what manylinux promises is assumed")
            message = "symbols were not compared with libraries whose bytes the lock doesn't hold"
            yield Finding("not-checked", "note", message, details=tuple(lines))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _described(library: Library) -> str:
    supplier = library.supplier
    if supplier.kind == "files":
        return library.member
    return f"{library.member if supplier.kind == 'wheel' else library.soname} of {supplier.title}"
