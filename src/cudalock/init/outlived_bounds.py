"""Bounds that end with their line in a Dockerfile, and bind the whole stage in a manifest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudalock.dockerfile.actions import Actions, WheelRequest
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.upgrades import upgrades_of, versions_passed
from cudalock.init.draft import Draft
from cudalock.model.requirements import project_of
from cudalock.model.specs import bounds_wheel

_Line = tuple[Step, Actions]
_Passed = tuple[str, str, str]  # a package, its earlier bound, and where that stands
_HINT = "remove that bound from the manifest; or use `cudalock adopt`, which follows the lines in order"


def report_outlived_bounds(draft: Draft, inherited: Sequence[_Line], own: Sequence[_Line]) -> None:
    """Only an index can tell the bounds that packages set, so these are the Dockerfile's own."""
    earlier = _Bounds()
    for step, actions in inherited:
        if step.command.certain:
            earlier.add(actions)
    for step, actions in own:
        if not step.command.certain:
            continue
        find = earlier.of_wheels if actions.wheels else earlier.of_packages
        for name, bound, place in find(step, actions):
            message = f"this may take a newer {name}, but the stage keeps to {bound} of {place}"
            draft.warn("import-conflict", f"{step.command.words[0].place}: {message}", _HINT)
        earlier.add(actions)


class _Bounds:
    """What the lines so far have asked for. Requirements are kept by interpreter and project."""

    def __init__(self) -> None:
        self._installs: list[Actions] = []
        self._requests: dict[tuple[str, str], list[WheelRequest]] = defaultdict(list)
        self._constraints: dict[tuple[str, str], list[WheelRequest]] = defaultdict(list)

    def add(self, actions: Actions) -> None:
        if actions.packages:
            self._installs.append(actions)
        for known, requests in ((self._requests, actions.wheels), (self._constraints, actions.constraints)):
            for request in requests:
                known[actions.interpreter, project_of(request.requirement)].append(request)

    def of_wheels(self, step: Step, actions: Actions) -> Iterator[_Passed]:
        named = {project_of(one.requirement) for one in actions.wheels}
        freed = upgrades_of(step.command, actions.tool).freed(named, named)
        fresh = {name for name in named if not self._requests[actions.interpreter, name]}
        repeated = {one.requirement for one in (*actions.wheels, *actions.constraints)}
        for known, names in ((self._requests, freed), (self._constraints, freed | fresh)):
            for name in sorted(names):
                for bound in known[actions.interpreter, name]:
                    if bound.requirement not in repeated and bounds_wheel(bound.requirement, name):
                        yield name, bound.requirement, bound.place

    def of_packages(self, step: Step, actions: Actions) -> Iterator[_Passed]:
        passed = versions_passed(step, actions, self._installs)
        return ((name, spec.text, spec.place) for name, spec in passed)
