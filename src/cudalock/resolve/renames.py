"""An old lock under the names that the manifest uses now, so that a rename moves nothing."""

from collections.abc import Mapping
from dataclasses import replace

from cudalock.model.lock import Lock, LockedStage
from cudalock.model.manifest import Manifest


def with_new_names(old: Lock, manifest: Manifest) -> Lock:
    stages, repos = _renamed_stages(old.manifest, manifest), _renamed_repos(old.manifest, manifest)

    def renamed(stage: LockedStage) -> LockedStage:
        rpms = tuple(replace(rpm, repo=repos.get(rpm.repo, rpm.repo)) for rpm in stage.rpms)
        return replace(
            stage,
            name=stages.get(stage.name, stage.name),
            parent=stages.get(stage.parent, stage.parent),
            rpms=rpms,
        )

    asked = (
        replace(s, name=stages.get(s.name, s.name), parent=stages.get(s.parent, s.parent))
        for s in old.manifest.stages.values()
    )
    sources = (replace(repo, id=repos.get(repo.id, repo.id)) for repo in old.manifest.repos.values())
    return Lock(
        replace(
            old.manifest,
            stages={stage.name: stage for stage in asked},
            repos={repo.id: repo for repo in sources},
        ),
        tuple(replace(repo, id=repos.get(repo.id, repo.id)) for repo in old.repos),
        tuple(map(renamed, old.stages)),
    )


def _renamed_repos(old: Manifest, new: Manifest) -> Mapping[str, str]:
    arrivals = {repo.baseurl: repo.id for repo in new.repos.values() if repo.id not in old.repos}
    gone = [repo for repo in old.repos.values() if repo.id not in new.repos]
    return {repo.id: arrivals.pop(repo.baseurl) for repo in gone if repo.baseurl in arrivals}


def _renamed_stages(old: Manifest, new: Manifest) -> Mapping[str, str]:
    """Each stage that has gone becomes the new one with which it shares the most requests."""
    shared = [
        (-len({*before.rpms, *before.wheels} & {*now.rpms, *now.wheels}), before.name, now.name)
        for before in old.stages.values()
        for now in new.stages.values()
        if before.name not in new.stages and now.name not in old.stages
    ]
    names: dict[str, str] = {}
    for count, before, now in sorted(shared):
        if count and before not in names and now not in names.values():
            names[before] = now
    return names
