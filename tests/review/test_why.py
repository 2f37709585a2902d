from support.repos import rpm


def test_each_chain_runs_from_the_manifest_to_the_package_with_no_network(locked, server):
    server.stop()
    assert locked.run("why", "r", "libleaf").out == (
        "libleaf 2:1-1: an RPM from main (stage base, x86_64)\n"
        "  the manifest's `web-server` -> httpd 1-1 -> libleaf 2:1-1\n"
        "  the manifest's `app` -> app 1-1 -> libmid 1-1 -> libleaf 2:1-1\n"
        "  version: the newest that fitted when it was locked\n"
    )
    (nccl,) = locked.run("why", "r", "libnccl", "--json").json["packages"]
    assert (nccl["rule"], nccl["decided_by"]) == ("wheels", "the wheels' pin")
    assert (
        "`torch==2.14.0` -> torch 2.14.0 -> nvidia-nccl-cu13 2.30.7"
        in locked.run("why", "r", "NVIDIA_nccl*").out
    )
    assert "stage base" in locked.run("why", "r", "app", "--stage", "runtime").out
    assert "has no package torch" in locked.run("why", "r", "torch", "--stage", "base", status=1).err
    assert "did you mean `libnccl`?" in locked.run("why", "r", "libncl", status=1).err


def test_a_cycle_of_requirements_still_leads_to_the_manifest(project, repo):
    repo.add(rpm("a-1-1", requires=["b"]), rpm("b-1-1", requires=["c"]), rpm("c-1-1", requires=["b"]))
    project.manifest(repo.toml(), '[stages.s]\nrpms = ["a-1"]').resolve()
    (found,) = project.run("why", "r", "b", "--json").json["packages"]
    assert found["chains"] == [{"spec": "a-1", "packages": ["a 1-1", "b 1-1"]}]
    assert "version: the manifest's pin" in project.run("why", "r", "a").out
