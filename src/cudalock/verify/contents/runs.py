"""Which files the link check loads, each in a process of its own, and which of them must load."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from cudalock.elf import known
from cudalock.elf.binding import Binder, Unbound
from cudalock.elf.loader import Library, Link, Process, Supplier
from cudalock.verify.contents.stage_image import StageImage


@dataclass(frozen=True, slots=True)
class Run:
    """One file, `root`, loaded in a modelled process of its own, and the libraries that are checked there."""

    root: Library
    process: Process
    judged: tuple[Library, ...]
    is_required: bool
    in_python: bool

    @property
    def links(self) -> list[Link]:
        return [link for library in self.judged for link in self.process.links.get(library, {}).values()]

    def unbound(self, binder: Binder) -> list[Unbound]:
        found = (binder.unbound(library, self.process, in_python=self.in_python) for library in self.judged)
        return list(chain.from_iterable(found))

    def loads(self, binder: Binder) -> bool:
        return all(link.found for link in self.links) and not any(item.owner for item in self.unbound(binder))


def runs_for(image: StageImage, suppliers: Sequence[Supplier], binder: Binder) -> Iterator[Run]:
    """The runs for these packages. Modules and programs must load; other libraries may never be opened."""
    libraries = [library for supplier in suppliers for library in image.libraries[supplier]]
    needed = {name for library in libraries if library.elf for name in library.elf.needed}
    libraries.sort(key=lambda library: library.soname in needed)  # needed ones may inherit an RPATH
    reached: set[Library] = set()

    def start(root: Library, *, is_required: bool) -> Run:
        process = image.loader.load(root)
        judged = tuple(library for library in process.scope if is_required or library not in reached)
        reached.update(process.scope)
        return Run(root, process, judged, is_required, _runs_in_python(image, root))

    essential = [library for library in libraries if not known.is_optional(library.member)]
    for library in essential:
        if library.elf and (library.elf.is_module or library.elf.kind == "program"):
            yield start(library, is_required=True)
    for library in essential:
        if library not in reached and (library.supplier.is_audited or known.is_required(library.member)):
            yield start(library, is_required=True)
    # A wheel that only ctypes opens has no module or program. At least one of its libraries must load.
    used = {library.supplier for library in reached if library.elf and library.elf.kind != "program"}
    rest = [start(library, is_required=False) for library in libraries if library not in reached]
    used |= {run.root.supplier for run in rest if run.root.supplier not in used and run.loads(binder)}
    for run in rest:
        is_required = run.root.supplier not in used and not known.is_optional(run.root.member)
        yield replace(run, is_required=is_required)


def _runs_in_python(image: StageImage, root: Library) -> bool:
    """Whether Python loads the file. A copy of a wheel's library counts: Triton copies libtorch_python.so."""
    if root.elf is None or root.elf.kind == "program":
        return False
    return root.elf.is_module or any(
        library.supplier.kind == "wheel" for library in (root, *image.named(root.soname))
    )
