"""Module and group metadata that is incomplete or split over repositories, judged by real dnf."""

import pytest

from cudalock.model.manifest import Repo as Source
from support.dnf_judge import Court, Request, System, disagreements
from support.repos import Repo, default_yaml, module_yaml


def judged(tmp_path, repos, systems, priorities=(99, 99)):
    sources = [
        Source(f"r{n}", str(repo.folder), gpgcheck=False, priority=priority)
        for n, (repo, priority) in enumerate(zip(repos, priorities, strict=False))
    ]
    court = Court(tmp_path, sources)
    ours = [answer for system in systems for answer in court.ours(system)]
    assert not (lines := disagreements(systems, ours, court.plain_dnf(systems))), "\n".join(lines)
    return ours


STATIC = "c0ffee\n  static_context: true"


@pytest.mark.parametrize("contexts", [("c0ffee", "decade"), (STATIC, STATIC), (STATIC, "x" + STATIC)])
@pytest.mark.parametrize("has_older", [False, True])
def test_a_streams_newest_build_needs_a_module_that_is_absent(tmp_path, repo, contexts, has_older):
    repo.add(
        "node-1-1", "node-20-1.module", "node-20-2.module", "node-20-3.module", "npm-1-1", "npm-2-1.module"
    )
    older = module_yaml("node", "20", ["node-0:20-1.module.x86_64"], None, 1, contexts[0])
    older += module_yaml("node", "20", ["node-0:20-2.module.x86_64"], None, 2, contexts[0])
    artifacts = ["node-0:20-3.module.x86_64", "npm-0:2-1.module.x86_64"]
    newest = module_yaml("node", "20", artifacts, {"absent": ["a"]}, 3, contexts[1])
    repo.publish(modules=older * has_older + newest + default_yaml("node", "20"))
    specs = ("node", "node-1", "node-20-1.module", "node-20-3.module", "npm")
    requests = [Request((spec,)) for spec in specs]
    assert any(judged(tmp_path, [repo], [System(requests), System(requests, ("node:20",))]))


def comps(**members):
    kinds = {"mandatory": "", "default": "", "optional": "", "conditional": ' requires="z"'}
    lines = "".join(f'<packagereq type="{k}"{kinds[k]}>{name}</packagereq>' for name, k in members.items())
    group = f"<group><id>tools</id><name>Tools</name><packagelist>{lines}</packagelist></group>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<comps>{group}</comps>\n'


@pytest.mark.parametrize("priorities", [(99, 99), (99, 10), (10, 99)])
def test_a_later_repository_gives_a_groups_member_another_type(tmp_path, server, repo, priorities):
    repo.add(*(f"{name}-1-1" for name in "abcdefz"))
    repo.publish(group=comps(a="mandatory", b="optional", c="default", d="mandatory", f="conditional"))
    later = Repo(server, "later").add("y-1-1")
    later.publish(group=comps(a="optional", b="default", c="conditional", e="default", f="optional"))
    requests = [Request(("@tools",)), Request(("@tools", "z"))]
    assert all(judged(tmp_path, [repo, later], [System(requests)], priorities))
