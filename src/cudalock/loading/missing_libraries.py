"""Findings on the libraries that a stage lacks: those that files link, and those that they open by name.

No table lists what a file passes to dlopen. data/loading.toml has what is known. Otherwise the whole sonames
of NVIDIA's libraries in its strings count: an error if it has GPU code and all are of another CUDA major.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cudalock.cuda.sonames import holder_of, is_driver_library
from cudalock.elf.known import unvendored
from cudalock.findings import Finding
from cudalock.loading import hints
from cudalock.loading.gpu_table import has_own_kernels
from cudalock.loading.loader import Library, Link
from cudalock.loading.model import COMMON, Model
from cudalock.loading.project_rules import calls_dlopen
from cudalock.loading.remedies import how_to_get, is_for_another_cuda
from cudalock.loading.runs import Runs
from cudalock.plumbing.words import counted, listed
from cudalock.system.package import Supplier, as_details


def missing_libraries(runs: Runs) -> Iterator[Finding]:
    """One error for each package that lacks libraries, and notes on those that it can do without."""
    model = runs.model
    required = [link for _, link in runs.required_links()]
    missing = [link for link in required if not link.found]
    lacking = {link.needer.supplier for link in missing}
    missing += (link for link in _of_idle_gpu_code(runs) if link.needer.supplier not in lacking)
    groups: defaultdict[tuple[Supplier, bool], list[Link]] = defaultdict(list)
    for link in missing:
        groups[link.needer.supplier, bool(model.named(link.name))].append(link)
    yield from (_lacking(runs, links) for links in groups.values())
    yield from _assumed(required)
    failed = {supplier.name for supplier, _ in groups}
    for finding in (*_plug_ins(runs), *_named_in_strings(runs)):
        if finding.severity == "note" or finding.package not in failed:
            yield finding


def _lacking(runs: Runs, links: Sequence[Link]) -> Finding:
    model, first = runs.model, links[0]
    supplier, copies = first.needer.supplier, model.named(first.name)
    needers: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for link in links:
        needers[link.name][link.needer.member] = None
    opened = {link.name for _, link in runs.openings} - {n for k in links for n in _linked(k.needer)}
    subject = first.needer.member if supplier.kind.is_loose else supplier.title
    nothing = "nothing in the stage supplies" if model.expected.stage else "nothing supplies"
    if len(needers) == 1:
        problem = "is off its search path" if copies else nothing
        message = f"{subject} {'opens' if first.name in opened else 'needs'} {first.name}, which {problem}"
    else:
        problem = "are off its search path" if copies else nothing
        message = f"{subject} needs {len(needers)} libraries that {problem}"
    details = [
        f"{name} is {'opened' if name in opened else 'needed'} by {listed(list(members), 1)}"
        for name, members in needers.items()
    ]
    if first.needer in runs.alternatives:
        details.append(f"it has {len(runs.alternatives[first.needer])} builds, and one of them must load")
    if first.is_to_loader:
        hint = hints.add_loader(first.name)
    elif uncached := model.tree.uncached(first.name):
        hint = hints.run_ldconfig(uncached.path)
    elif copies and model.system.is_complete and all(copy.name != first.name for copy in copies):
        hint = f"{copies[0].supplier.title} has {copies[0].member}: link {first.name} to it, as ldconfig does"
    elif copies:
        advice = "add its folder to the RPATH or to ld.so.conf.d"
        if copies[0].supplier.kind.is_placed:
            advice = (
                f"add its folder to `libraries` in {copies[0].supplier.title}, or to an ENV LD_LIBRARY_PATH"
            )
        elif model.system.is_complete:
            advice += ", and run ldconfig"
        hint = f"{copies[0].supplier.title} has {copies[0].member}, where the loader doesn't look: {advice}"
    else:
        hint = how_to_get(model, links)
    return Finding("missing-library", "error", message, hint, as_details(details), supplier.name)


def _linked(library: Library) -> tuple[str, ...]:
    return library.elf.needed if library.elf else ()


def _assumed(links: Iterable[Link]) -> Iterator[Finding]:
    names: defaultdict[Supplier, set[str]] = defaultdict(set)
    for link in links:
        if link.found and link.found.supplier.title == COMMON:
            names[link.needer.supplier].add(link.name)
    for supplier, own in names.items():
        message = (
            f"{supplier.title} needs {listed(sorted(own), 3)} from the system, which the lock doesn't show"
        )
        hint = "name the base in `image`, and it is checked"
        yield Finding("outside-library", "note", message, hint, package=supplier.name)


def _plug_ins(runs: Runs) -> Iterator[Finding]:
    """Report files that need not load, and don't. A plug-in for another CUDA was hardly meant to be idle."""
    model = runs.model
    groups: defaultdict[tuple[Supplier, bool], dict[str, list[str]]] = defaultdict(dict)
    for run in (run for run in runs.all if not run.is_required):
        missing = [link for link in run.links if not link.found]
        may_be_idle = run.root in runs.alternatives or runs.role(run.root) == "optional"
        is_wrong = not may_be_idle and any(is_for_another_cuda(model, link.name) for link in missing)
        for link in missing:
            groups[link.needer.supplier, is_wrong].setdefault(link.needer.member, []).append(link.name)
    for (supplier, is_wrong), plugins in groups.items():
        details = as_details(
            f"{member} needs {', '.join(_with_package(model, name) for name in dict.fromkeys(names))}"
            for member, names in plugins.items()
        )
        if is_wrong:
            text = f"has {counted(len(plugins), 'plug-in')} for another CUDA than {model.cuda}"
            yield _for_another_cuda(model, supplier, text, details)
        else:
            message = f"{supplier.title} has {counted(len(plugins), 'optional plug-in')} that won't load"
            yield Finding("optional-library", "note", message, details=details, package=supplier.name)


def _of_idle_gpu_code(runs: Runs) -> Iterator[Link]:
    """What is missing where a wheel has its GPU code in several builds, of which none loads."""
    if not runs.model.is_for_gpus:
        return
    settled = {library.supplier for library in runs.loadable() if _has_gpu_code(library)}
    for library, group in runs.alternatives.items():
        if library.supplier in settled or not _has_gpu_code(library):
            continue
        settled.add(library.supplier)
        yield from (link for link in runs.nearest(map(runs.alone, group)).links if not link.found)


def _named_in_strings(runs: Runs) -> Iterator[Finding]:
    """Report NVIDIA libraries in the strings of a file that calls dlopen, if it would find none of them."""
    model, told = runs.model, {(link.needer, link.name) for _, link in runs.openings}
    groups: defaultdict[tuple[Supplier, bool], dict[str, str]] = defaultdict(dict)
    openers = {lib: run for run in reversed(runs.all) if run.is_required for lib in run.process.scope}
    for opener, run in openers.items():
        families = [] if opener.supplier.is_outside else _named_versions(opener)
        if not families or not calls_dlopen(opener):
            continue
        for names in families:
            if any((opener, n) in told or model.loader.open(run.process, opener, n)[0].found for n in names):
                continue
            fitting = [name for name in names if not is_for_another_cuda(model, name)]
            # A file with kernels was built for that CUDA. Another may only offer to use it.
            is_wrong = not fitting and _has_gpu_code(opener)
            groups[opener.supplier, is_wrong].setdefault((fitting or names)[-1], opener.member)
    for (supplier, is_wrong), members in groups.items():
        details = as_details(
            f"{member} names {_with_package(model, name)}" for name, member in members.items()
        )
        text = f"may open {listed(sorted(members), 3)} by name"
        if is_wrong:
            yield _for_another_cuda(model, supplier, f"{text}, of another CUDA than {model.cuda}", details)
        else:
            message = (
                f"{supplier.title} {text}, which the {'stage' if model.expected.stage else 'system'} lacks"
            )
            yield Finding("optional-library", "note", message, details=details, package=supplier.name)


def _named_versions(library: Library) -> list[list[str]]:
    """For each NVIDIA library in the file's strings, the sonames under which the file may look for it."""
    if not (elf := library.elf):
        return []
    families: defaultdict[str, list[str]] = defaultdict(list)
    for name in elf.mentions:
        if holder_of(name, "") and not is_driver_library(name):
            families[name.partition(".")[0]].append(name)
    # auditwheel leaves the old name of a library that it renames among the strings.
    linked = {unvendored(name).partition(".")[0] for name in (library.soname, *elf.needed)}
    return [names for stem, names in families.items() if stem not in linked]


def _for_another_cuda(model: Model, supplier: Supplier, text: str, details: tuple[str, ...]) -> Finding:
    allow = hints.allow(model.expected.stage, "other-cuda", supplier.name)
    hint = f"take a build of it for CUDA {model.cuda.partition('.')[0]}; if it is only for the CPU, {allow}"
    return Finding("other-cuda", "error", f"{supplier.title} {text}", hint, details, supplier.name)


def _has_gpu_code(library: Library) -> bool:
    return library.elf is not None and has_own_kernels(library.elf, library.supplier)


def _with_package(model: Model, name: str) -> str:
    rpm = model.package_with(name)
    return f"{name} (in {rpm})" if rpm else name
