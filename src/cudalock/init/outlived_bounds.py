"""Bounds that end with their line in a Dockerfile, and bind the whole stage in a manifest."""

from collections.abc import Iterator, Sequence

from cudalock.dockerfile.actions import Actions
from cudalock.dockerfile.stages import Step
from cudalock.dockerfile.upgrades import upgrades_of, versions_passed
from cudalock.init.draft import Draft
from cudalock.model.requirements import project_of
from cudalock.model.specs import bounds_wheel

_Line = tuple[Step, Actions]
_HINT = "remove that bound from the manifest; or use `cudalock adopt`, which follows the lines in order"


def report_outlived_bounds(draft: Draft, inherited: Sequence[_Line], own: Sequence[_Line]) -> None:
    """Only an index can tell the bounds that packages set, so these are the Dockerfile's own."""
    earlier = [actions for step, actions in inherited if step.command.certain]
    for step, actions in own:
        if not step.command.certain:
            continue
        find = _of_wheels if actions.wheels else _of_packages
        for name, bound, place in find(step, actions, earlier):
            message = f"this may take a newer {name}, but the stage keeps to {bound} of {place}"
            draft.warn("import-conflict", f"{step.command.words[0].place}: {message}", _HINT)
        earlier.append(actions)


def _of_wheels(step: Step, actions: Actions, earlier: Sequence[Actions]) -> Iterator[tuple[str, str, str]]:
    named = {project_of(one.requirement) for one in actions.wheels}
    freed = upgrades_of(step.command, actions.tool).freed(named, named)
    repeated = {one.requirement for one in (*actions.wheels, *actions.constraints)}
    same_python = [one for one in earlier if one.interpreter == actions.interpreter]
    requests = [request for one in same_python for request in one.wheels]
    fresh = named - {project_of(request.requirement) for request in requests}
    constraints = [request for one in same_python for request in one.constraints]
    for bounds, names in ((requests, freed), (constraints, freed | fresh)):
        for bound in bounds:
            name = project_of(bound.requirement)
            if name in names and bound.requirement not in repeated and bounds_wheel(bound.requirement, name):
                yield name, bound.requirement, bound.place


def _of_packages(step: Step, actions: Actions, earlier: Sequence[Actions]) -> Iterator[tuple[str, str, str]]:
    return ((name, spec.text, spec.place) for name, spec in versions_passed(step, actions, earlier))
