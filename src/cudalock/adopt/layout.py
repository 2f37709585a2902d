"""Which commands of a Dockerfile the lock replaces, and where the blocks go that take their place.

An install joins an earlier block only if nothing in between can mind that. Otherwise it starts a new part,
which is a child stage in the manifest.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from cudalock.adopt import roles
from cudalock.adopt.archived_wheels import ArchivedWheels
from cudalock.adopt.chores import replace_chores
from cudalock.adopt.downloads import by_way_of_tmp, empties_tmp, in_place, name_for
from cudalock.adopt.mismatches import mismatch_of
from cudalock.adopt.parts import Amendment, Download, Layout, Part, Reading, Spot
from cudalock.adopt.roles import KINDS, Kind
from cudalock.adopt.run_text import NOTHING, RunText, runs_of
from cudalock.adopt.source import Source, position
from cudalock.dockerfile.actions import Actions
from cudalock.dockerfile.fetches import fetches_of
from cudalock.dockerfile.programs import actions_of
from cudalock.dockerfile.stages import DockerStage
from cudalock.errors import InputError
from cudalock.findings import Finding
from cudalock.init.indexes import requirements_clash
from cudalock.model.requirements import project_of
from cudalock.plumbing.files import shown

_START: Spot = (0, 0)
_CANNOT_RUN_A_BLOCK = re.compile(r"^scratch$|alpine|busybox|distroless")
_INLINE_SCRIPT = re.compile(r"(sudo +)?\S*sh +-\w*c ")
_BRANCHES_OR_FILES = re.compile(r"\b(if|case|test|source)\b|\|\||\[|\.sh\b")
_INSTALL = re.compile(rb"(?<=\s)install(?=\s)")


def lay_out(
    source: Source,
    target: str,
    file_names: set[str],
    archived: ArchivedWheels,
    amendments: Sequence[Amendment],
    *,
    has_image: bool,
    takes_wheels: bool,
) -> Layout:
    """`file_names` are the names that [files] has so far. With an image, unread installs can go too."""
    layout, numbers, last = (
        Layout(source, file_names, takes_wheels, archived, amendments),
        source.chosen(target),
        source.number_of(target),
    )
    in_image = [position(source.stages, one) for one in source.stages[last].lineage] if has_image else []
    for number in sorted(set(numbers) - _folded(source) - _of_other_kind(source, numbers)):
        if not _CANNOT_RUN_A_BLOCK.search(source.stages[number].lineage[0].base.text):
            _StageWalk(layout, number, has_image=number in in_image).walk()
    if not layout.parts:
        hint = "a block needs an image with RPMs or debs"
        raise InputError(f"{shown(source.path)} has no stage that can be locked", hint=hint)
    final = layout.last_part(last) or layout.parts[-1]
    if not any(part.all_spots for part in layout.parts):
        final.spots["system"] = (source.stages[final.number].lines.start, 1)
    _drop_idle_parts(layout, final if has_image else None)
    for base in (
        stages[part.number].lineage[0].base for stages in source.readings.values() for part in layout.parts
    ):
        if not base.known or base.text.endswith(":"):
            raise InputError(
                f"{base.place}: only a build can tell what {base.text} is", hint="give --build-arg"
            )
    replace_chores(layout)
    return layout


def _folded(source: Source) -> set[int]:
    """The stages that are a parent for only some architectures. A manifest's stage has one parent."""
    folded: set[int] = set()
    for number in range(len(source.stages)):
        readings = source.readings.values()
        lineages = [{position(stages, one) for one in stages[number].lineage} for stages in readings]
        folded |= set.union(*lineages) - set.intersection(*lineages)
    return folded


def _of_other_kind(source: Source, numbers: Sequence[int]) -> set[int]:
    """A release has RPMs or debs: those of the last stage that installs any. These stages have the others."""
    kinds = {}
    for number in numbers:
        steps = (step for stage in source.stages[number].lineage for step in stage.steps)
        actions = (actions_of(step) for step in steps if step.command.certain)
        kinds[number] = next((one.key for one in actions if one.packages), "")
    own = next(filter(None, reversed(kinds.values())), "")
    return {number for number, kind in kinds.items() if kind not in ("", own)}


def _drop_idle_parts(layout: Layout, needed: Part | None) -> None:
    wanted = {id(needed)}
    for part in reversed(layout.parts):
        if part.all_spots or id(part) in wanted:
            wanted |= {id(part), id(part.parent)}
    layout.parts = [part for part in layout.parts if id(part) in wanted]


class _StageWalk:
    def __init__(self, layout: Layout, number: int, *, has_image: bool) -> None:
        self.has_image = has_image
        self.layout, self.number, source = layout, number, layout.source
        self.stages = {arch: stages[number] for arch, stages in source.readings.items()}
        self.stage: DockerStage = source.stages[number]
        ancestors = (layout.last_part(position(source.stages, one)) for one in self.stage.lineage[-2::-1])
        self.part = Part(number, next(filter(None, ancestors), None))
        layout.parts.append(self.part)
        # A block must stand below these: the last step that holds its kind back, and the last work.
        self.held_back: dict[Kind, Spot] = dict.fromkeys(KINDS, _START)
        self.last_work = self.system_prepared = self.python_changed = self.tmp_emptied = _START
        self.taken: set[int] = set()  # the ids of the steps that a file stands for

    def walk(self) -> None:
        source, runs = self.layout.source, self.layout.runs
        readings = sorted(self._readings(), key=lambda one: (one.step.line, one.step.command.span.start))
        runs |= runs_of(self.stage, source)
        for instruction in self.stage.instructions:
            line = instruction.lines.start
            own = [one for one in readings if one.step.line == line]
            if instruction.name == "RUN" and line not in runs:
                self._hold_back(KINDS, (line, 0))
            elif line in runs or (own and len(instruction.words) == 2):
                for _, same in groupby(own, key=lambda one: one.step.command.span):
                    self._take(list(same))
            else:
                self._hold_back(roles.kinds_held_back_by(instruction), (line, 0))

    def _readings(self) -> Iterator[Reading]:
        for arch, stage in self.stages.items():
            fetches = {id(step): fetch for fetch in fetches_of(stage) for step in fetch.steps}
            scripts = {one.lines.start: one.script.encode() for one in stage.instructions}
            for step in stage.steps:
                script = scripts.get(step.line, b"")[: step.command.span.stop].decode(errors="replace")
                actions = actions_of(step)
                unread = roles.unread_kind(step, actions) if self.has_image else None
                reading = Reading(arch, step, actions, fetches.get(id(step)), script, unread)
                yield reading.amended(self.layout.amendments)

    def _take(self, readings: list[Reading]) -> None:
        """Takes one command: its steps in each build, and those of the scripts and functions that it runs."""
        step = readings[0].step
        run = self.layout.runs.get(step.line)
        here = (step.line, run.index_of(step.command.span) if run else 0)
        own = [one for one in readings if not one.step.command.is_inner]
        if own and all(id(one.step) in self.taken for one in own):
            return
        if own and all(one.fetch and self._fits_a_block(one) for one in own) and self._take_fetch(here, own):
            self.part.readings += own  # it may be the key of an apt source
            return
        if run and len(own) == len(readings):
            self._take_archived_wheels(here, run, own)
        whole, is_locked = set(), False
        for reading in readings:
            actions, unread = reading.actions, reading.unread
            kind = (reading.kind or unread) if self._fits_a_block(reading) else None
            is_placed = kind is not None and self._place(kind, here, reading)
            if is_placed and (unread or roles.is_whole(reading.step, actions)):
                whole.add(id(reading))
            if is_placed or not (unread or actions.packages or actions.wheels or actions.modules):
                self.part.readings.append(reading)
            if roles.changes_python(reading.step):
                self.python_changed = here
            if roles.prepares_system(reading.step):
                self.system_prepared = here
            is_locked |= is_placed
        if run and is_locked and _can_go(run, readings, whole):
            self.layout.replace(step)
            return
        self.part.hold |= is_locked
        for reading in readings:
            self._keep(here, reading)

    def _take_archived_wheels(self, here: Spot, run: RunText, readings: list[Reading]) -> None:
        """An install of wheels out of a download stays, with --no-deps, below a block with what they need."""
        first, layout = readings[0].step, self.layout
        verb = _INSTALL.search(run.parsed.data, first.command.span.start, first.command.span.stop)
        if (
            not verb
            or run.instruction.is_json
            or not run.statements
            or not any(gap.name.endswith(".whl") for gap in readings[0].actions.gaps)
        ):
            return
        needs = []
        for reading in readings:
            step = layout.archived.install_of_needs(reading.step, reading.actions, self.stages[reading.arch])
            if not step:
                return
            need = Reading(reading.arch, step, actions_of(step), reading.fetch, reading.script, None)
            needs.append(need.amended(layout.amendments))
        if any(one.actions.gaps or (one.actions.wheels and not self._fits_a_block(one)) for one in needs):
            return
        needs = [one for one in needs if one.actions.wheels]
        if not all(self._place("wheels", here, one) for one in needs):
            return
        self.part.readings += needs
        layout.replaced.setdefault(first.line, {})[range(*verb.span())] = "install --no-deps"
        if needs and not first.command.certain:
            names = sorted({project_of(w.requirement) for one in needs for w in one.actions.wheels})
            place = first.command.words[0].place
            message = f"{place}: every build gets {', '.join(names)} for this install, even one that skips it"
            layout.findings.append(Finding("import-default", "note", message))

    def _fits_a_block(self, reading: Reading) -> bool:
        return not mismatch_of(reading, self.stages[reading.arch])

    def _keep(self, here: Spot, reading: Reading) -> None:
        command = reading.step.command
        self.layout.staying.append((self.number, reading))
        is_install = reading.kind and self._fits_a_block(reading)
        if not is_install and not roles.chore_of(reading.step, reading.actions):
            self._hold_back(roles.kinds_held_back(reading.step, reading.actions), here)
        self.last_work = here if command.output else self.last_work
        self.tmp_emptied = here if empties_tmp(command) else self.tmp_emptied

    def _hold_back(self, kinds: Sequence[Kind], spot: Spot) -> None:
        self.held_back |= dict.fromkeys(kinds, spot)
        self.last_work = spot if kinds else self.last_work

    def _new_spot(self, here: Spot) -> Spot:
        """The first place below the RUN's own work so far, or else the nearest above `here` that there is."""
        line, index = here
        run = self.layout.runs.get(line)
        latest = max(self.part.all_spots, default=_START)
        spots = [(line, one) for one in range(index + 1) if not run or run.can_cut(one)]
        return next((one for one in spots if one > self.last_work and one >= latest), spots[-1])

    def _place(self, kind: Kind, here: Spot, reading: Reading) -> bool:
        """Finds the block that makes an install. False if there can be none."""
        part, interpreter = self.part, reading.actions.interpreter if kind == "wheels" else ""
        others = part.all_spots
        # System packages come first in a part, since its wheels and files may need them.
        joined = part.spots.get(kind) or (others and (others[0] if kind == "system" else others[-1])) or None
        has_other_python = kind in part.spots and kind == "wheels" and interpreter != part.interpreter
        checks = (_differs_in_recommends, _differs_in_docs, _replaces_a_wheel)
        if any(check(part, reading.actions) for check in checks) or _overrules(part, reading):
            joined = None
        spot = joined if joined and joined > self.held_back[kind] else self._new_spot(here)
        if kind == "wheels" and (spot <= self.python_changed or not self.layout.takes_wheels):
            return False
        if kind == "system" and spot <= self.system_prepared:
            return False
        # A hold binds only once all of its stage is installed.
        is_fixed = kind in part.spots or (bool(others) and (kind == "system" or part.hold))
        if has_other_python or (is_fixed and spot != joined):
            part = self._next_part()
        part.spots[kind] = spot
        part.interpreter = interpreter or part.interpreter
        return True

    def _next_part(self) -> Part:
        self.part = Part(self.number, self.part)
        self.layout.parts.append(self.part)
        return self.part

    def _take_fetch(self, here: Spot, readings: list[Reading]) -> bool:
        """Whether an entry of [files] takes the command's place."""
        layout = self.layout
        fetches = {one.arch: one.fetch for one in readings if one.fetch and one.step is one.fetch.step}
        if len(fetches) < len(readings) or any(fetch.problem for fetch in fetches.values()):
            return False
        name = name_for(next(iter(fetches.values())), layout.file_names)
        latest = max(self.part.all_spots, default=_START)
        spot = latest if latest > self.held_back["files"] else self._new_spot(here)
        exchange = in_place(fetches, self.stage, layout.runs) if spot > self.held_back["files"] else None
        if not exchange and spot > self.tmp_emptied:
            exchange = by_way_of_tmp(fetches, name, layout.runs)
        if not exchange:
            return False
        layout.file_names.add(name)
        self.part.downloads.append(Download(spot, exchange.fetches, name))
        self.taken.update(id(step) for fetch in exchange.fetches.values() for step in fetch.steps)
        for (line, span), text in exchange.texts.items():
            layout.replaced.setdefault(line, {})[span] = text
            if text != NOTHING:
                self._hold_back(["files"], here)
        return True


def _overrules(part: Part, reading: Reading) -> bool:
    earlier = (one.kind for one in part.readings if one.arch == reading.arch)
    return reading.starts_part and reading.kind in earlier


def _replaces_a_wheel(part: Part, actions: Actions) -> bool:
    earlier = [request.requirement for one in part.readings for request in one.actions.wheels]
    later = {project_of(request.requirement): request.requirement for request in actions.wheels}
    return any(requirements_clash(one, later[project_of(one)]) for one in earlier if project_of(one) in later)


def _differs_in_recommends(part: Part, actions: Actions) -> bool:
    """`weak-deps` is for a whole stage, and one line's Recommends would bring hundreds for the others."""
    earlier = [one.actions.weak_deps for one in part.readings if one.actions.packages]
    return bool(actions.packages and earlier) and actions.weak_deps != any(earlier)


def _differs_in_docs(part: Part, actions: Actions) -> bool:
    earlier = (one.actions.docs for one in part.readings if one.actions.installs_packages)
    return actions.installs_packages and any(docs != actions.docs for docs in earlier)


def _can_go(run: RunText, readings: list[Reading], whole: set[int]) -> bool:
    """`whole` has the ids of the readings that the lock stands for."""
    span = readings[0].step.command.span
    own = [one for one in readings if not one.step.command.is_inner]
    if not run.can_replace(span):
        return False
    if own:
        return all(id(one) in whole for one in own)
    # `sh -c '...'` goes if the lock replaces all of it. A function or a file may be used elsewhere.
    text = run.parsed.data[span.start : span.stop].decode()
    rest = (roles.chore_of(one.step, one.actions) for one in readings if id(one) not in whole)
    is_plain = _INLINE_SCRIPT.match(text) and not _BRANCHES_OR_FILES.search(text)
    return bool(is_plain) and all(chore in ("refresh", "clean-up") for chore in rest)
