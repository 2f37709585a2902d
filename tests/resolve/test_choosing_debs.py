"""What `resolve` chooses among debs: the CUDA rules, holds, old pins, upgrades, and its explanations."""

import pytest

from support.deb_images import deb_base
from support.debs import deb
from support.host_apt import HostApt
from support.images import write_layout
from support.manifests import PYTHON, stage, target, text_of
from support.nvidia_debs import nvidia_debs, nvidia_repo
from support.repos import wheel

NVIDIA = nvidia_debs()
HELD_NCCL = "libnccl2=2.25.1-1+cuda12.8"


@pytest.fixture
def lock(project, apt_repo):
    """Resolves a stage on the base that `lock.on` last wrote."""

    def resolve(debs, *options, status=0, cuda=None, more="", **keys):
        settings = target(PYTHON, arch="x86_64", **({"cuda": cuda} if cuda else {}))
        project.manifest(settings, stage(image="oci:base", debs=debs.split(), **keys), more)
        return project.resolve("--json", *options, status=status)

    def on(*installed, repos=(), files=None, **marks):
        layer = deb_base(*installed, repos=[apt_repo, *repos], **marks) | (files or {})
        write_layout(project.locks / "base", [layer])
        return layer

    resolve.on = on
    return resolve


@pytest.fixture
def cuda(server):
    return nvidia_repo(server)


def chosen(project, name="main"):
    return [one.nevra.spec for one in project.stage(name).debs]


def test_a_held_nccl_gets_the_headers_that_fit_where_apt_fails(project, lock, cuda, tmp_path):
    layer = lock.on(NVIDIA[HELD_NCCL], repos=[cuda], held=["libnccl2"])
    assert HostApt(tmp_path / "apt", layer).would_install("--yes", "libnccl-dev") is None
    for toolkit in ("12.8", None):
        lock("libnccl-dev", "--upgrade", cuda=toolkit)
        assert chosen(project) == ["libnccl-dev=2.25.1-1+cuda12.8"]


def test_libraries_follow_the_toolkit(project, lock, cuda):
    lock.on(repos=[cuda])
    lock("cuda-libraries-12-8 libnccl-dev libnvinfer10 libcudnn9-dev-cuda-12", cuda="12.8.0")
    assert set(chosen(project)) >= {
        *("cuda-cudart-12-8=12.8.57-1", "libcublas-12-8=12.8.3.14-1", "libcudnn9-cuda-12=9.13.0.50-1"),
        *("libnccl2=2.26.2-1+cuda12.8", "libnvinfer10=10.9.0.34-1+cuda12.8"),
    }
    refused = lock("libcusparselt0-cuda-13", cuda="12.8", status=1).finding("cuda-major")
    assert "libcusparselt0-cuda-12" in text_of(refused)


def test_the_table_of_versions_says_that_a_library_is_from_a_deb(lock, cuda):
    lock.on(repos=[cuda])
    (locked,) = lock("libnccl2", cuda="12.8").json["stages"]
    assert [(row["title"], row["source"]) for row in locked["versions"]] == [("NCCL", "deb")]


def test_a_held_component_keeps_its_headers_and_metas_back(project, lock, cuda):
    held = [
        NVIDIA[spec] for spec in ("libcublas-12-8=12.8.3.14-1", "cuda-toolkit-12-8-config-common=12.8.57-1")
    ]
    lock.on(*held, repos=[cuda], held=["libcublas-12-8"])
    lock("cuda-toolkit-12-8", cuda="12.8")
    assert {"cuda-toolkit-12-8=12.8.0-1", "libcublas-dev-12-8=12.8.3.14-1"} <= set(chosen(project))


def test_libraries_follow_the_wheels_pins_and_replace_them(project, lock, cuda, index):
    pins = {"nvidia-nccl-cu12": "2.26.2", "nvidia-cudnn-cu12": "9.8.0.87", "nvidia-cusparselt-cu12": "0.8.0"}
    index.add(
        wheel("trainer", "1", list(map("==".join, pins.items()))), *(wheel(*pin) for pin in pins.items())
    )
    lock.on(NVIDIA[HELD_NCCL], repos=[cuda], held=["libnccl2"])
    debs = "libnccl2 libcudnn9-cuda-12 libcusparselt0-cuda-12"
    lock(debs, cuda="12.8", more=index.toml(), wheels=["trainer"], omit_wheels=["nvidia-*"])
    expected = [
        "libcudnn9-cuda-12=9.8.0.87-1",
        "libcusparselt0-cuda-12=0.8.0.4-1",
        "libnccl2=2.26.2-1+cuda12.8",
    ]
    assert chosen(project) == expected
    assert {one.name for one in project.stage().omitted if one.rpm} == set(pins)


def test_the_cuda_rules_choose_among_the_builds_of_the_best_priority(project, lock, cuda, apt_repo):
    apt_repo.add("libnccl2=2.29.0-1")
    pin = b"Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n"
    lock.on(repos=[cuda], files={"etc/apt/preferences.d/cuda-repository-pin-600": pin})
    lock("libnccl2", cuda="12.8")
    assert chosen(project) == ["libnccl2=2.26.2-1+cuda12.8"]


def test_old_pins_hold_and_an_upgrade_moves_the_least(project, lock, apt_repo):
    apt_repo.add(deb("app=1", depends="lib, other"), "lib=1", "other=1", "extra=1")
    lock.on()
    lock("app")
    apt_repo.add(deb("app=2", depends="lib (>= 2), other"), "lib=2", "other=2", suite="noble-updates")
    lock("app extra")
    assert chosen(project) == ["app=1", "extra=1", "lib=1", "other=1"]
    lock("app extra", "--upgrade-package", "app")
    assert chosen(project) == ["app=2", "extra=1", "lib=2", "other=1"]
    lock("app extra", "--upgrade")
    assert "other=2" in chosen(project)


def test_a_relock_keeps_the_alternative_that_it_had(project, lock, apt_repo):
    apt_repo.add(deb("app=1", depends="first | second"), "second=1", "extra=1")
    lock.on()
    lock("app")
    apt_repo.add("first=1")
    lock("app extra")
    assert chosen(project) == ["app=1", "extra=1", "second=1"]


def test_security_takes_what_that_pocket_has_and_no_more(project, lock, apt_repo):
    apt_repo.add("app=1", "ssl=1", "tz=1", "extra=1")
    lock.on("ssl=1", "tz=1")
    lock("app")
    apt_repo.add("app=2", "ssl=1+sec1", suite="noble-security").add(
        "app=3", "ssl=2", "tz=2", suite="noble-updates"
    )
    lock("app", "--security")
    assert chosen(project) == ["app=2", "ssl=1+sec1"]
    lock("app extra")
    assert chosen(project) == ["app=2", "extra=1", "ssl=1+sec1"]


def test_a_hold_stands_until_it_is_named(project, lock, apt_repo):
    apt_repo.add(deb("app=1", depends="ssl (>= 2)"), "tz=2").add("ssl=2", suite="noble-security")
    lock.on("ssl=1", "tz=1", held=["ssl"])
    refused = lock("app", status=1).finding("unsolvable")
    assert "ssl:amd64=2 is kept out by the base image's hold on ssl" in refused["details"]
    assert refused["hint"] == "ask for `ssl=2`, or resolve with --upgrade-package ssl"
    lock("ssl", upgrade_base=True)
    assert chosen(project) == ["tz=2"]
    assert "holds it" in lock("ssl", "--security", status=1).finding("open-advisory")["message"]
    lock("app ssl=2")
    assert {"app=1", "ssl=2"} <= set(chosen(project))
    project.lock_path().unlink()
    lock("app", "--upgrade-package", "ssl")
    lock("app tz")
    assert chosen(project) == ["app=1", "ssl=2", "tz=2"]


def test_a_child_stands_on_its_parents_debs(project, lock, apt_repo):
    apt_repo.add("lib=1", deb("lib-dev=1", depends="lib (= 1)"))
    apt_repo.add("lib=2", deb("lib-dev=2", depends="lib (= 2)"), suite="noble-updates")
    lock.on()
    lock("lib=1", more=stage("child", parent="main", debs=["lib-dev"]))
    assert chosen(project, "child") == ["lib-dev=1"]


def test_a_package_that_replaces_another_takes_its_place_and_no_more(project, lock, apt_repo):
    apt_repo.add(deb("new=1", conflicts="old", replaces="old", provides="old"), "extra=1")
    apt_repo.add(deb("split=1", breaks="whole (<< 2)", replaces="whole (<< 2)"), "whole=2")
    apt_repo.add(deb("rude=1", conflicts="needed", replaces="needed"))
    lock.on("old=1", "whole=1", "needed=1", deb("user=1", depends="old, needed"))
    for debs in ("new split", "new split extra"):
        lock(debs)
        assert [nevra.name for nevra in project.stage().erases] == ["old"]
        assert "whole=2" in chosen(project)
    assert "allow-erasing = true" in lock("rude", status=1).finding("unsolvable")["hint"]


def test_a_relock_does_not_go_back_from_the_security_pocket(project, lock, apt_repo):
    apt_repo.add("lib=1", deb("old=1", depends="lib (= 1)")).add("lib=1+sec1", suite="noble-security")
    lock.on()
    lock("lib")
    assert "lib 1+sec1 -> 1 loses noble-security/lib" in text_of(
        lock("lib old", status=1).finding("fix-lost")
    )
    lock("lib old", allow=["open-advisory:noble-security/lib"])
    assert chosen(project) == ["lib=1", "old=1"]


@pytest.mark.parametrize("distro", [{"distro": "ubuntu-24.04"}, {}])
@pytest.mark.parametrize("others", [[], ["app"]])
def test_a_stage_that_drops_every_deb_does_not_go_back_either(project, lock, apt_repo, distro, others):
    def resolve(debs, status=0, **keys):
        other = stage("other", image="oci:other", debs=others)
        project.manifest(
            target(PYTHON, arch="x86_64", **distro), stage(image="oci:base", debs=debs, **keys), other
        )
        return project.resolve("--json", status=status)

    apt_repo.add("lib=1", "app=1", deb("new=1", depends="lib (>> 1)")).add(
        "lib=1+sec1", suite="noble-security"
    )
    write_layout(project.locks / "other", [lock.on("lib=1")])
    resolve(["new"])
    assert "lib 1+sec1 -> 1 loses noble-security/lib" in text_of(resolve([], status=1).finding("fix-lost"))
    resolve([], allow=["open-advisory:noble-security/lib"])
    assert chosen(project) == []


@pytest.mark.parametrize("has_history", [False, True])
def test_a_fix_that_the_pocket_has_since_replaced_is_not_lost(project, lock, apt_repo, has_history):
    apt_repo.add("lib=1", deb("old=1", depends="lib (= 1)")).add("lib=1+sec1", suite="noble-security")
    lock.on()
    lock("lib")
    apt_repo.add("lib=1+sec2", suite="noble-security")
    if not has_history:
        apt_repo.remove("lib=1+sec1", keep_file=True)
    assert "lib 1+sec1 -> 1 " in text_of(lock("lib old", status=1).finding("fix-lost"))
    lock("lib old", allow=["open-advisory:noble-security/lib"])
    assert chosen(project) == ["lib=1", "old=1"]


@pytest.mark.parametrize("in_pocket", [[], ["lib=1"], ["lib=1", "lib=3"]])
def test_going_back_from_a_plain_update_loses_no_fix(project, lock, apt_repo, in_pocket):
    apt_repo.add("lib=1").add("lib=2", suite="noble-updates").add(*in_pocket, suite="noble-security")
    lock.on()
    lock("lib=2")
    lock("lib=1")
    assert chosen(project) == ["lib=1"]


def test_a_hold_or_a_forcing_pin_that_gives_way_is_told(lock, cuda, apt_repo):
    apt_repo.add(deb("app=1", depends="lib (= 1)"), "lib=1").add("app=2", "lib=2", suite="noble-updates")
    pin = {"etc/apt/preferences": b"Package: lib\nPin: version 2\nPin-Priority: 1001\n"}
    lock.on(NVIDIA[HELD_NCCL], repos=[cuda], held=["libnccl2"], files=pin)
    debs = "app=1 libnccl-dev=2.26.2-1+cuda12.8"
    told = lock(debs, cuda="12.8").json["findings"]
    assert [one["package"] for one in told if one["code"] == "base-overruled"] == ["lib", "libnccl2"]
    assert lock(f"{debs} lib=1 libnccl2=2.26.2-1+cuda12.8", cuda="12.8").codes("warning") == []


def test_a_package_cannot_leave_its_foreign_twin_behind(lock, apt_repo):
    apt_repo.add(deb("lib=2", multi_arch="same"))
    lock.on(deb("lib=1", multi_arch="same"), deb("lib:i386=1", multi_arch="same"))
    assert '"lib=1"' in lock("lib", status=1).finding("unsolvable")["hint"]
    lock("lib=1")


def test_a_conflict_with_the_base_needs_leave_to_erase(project, lock, apt_repo):
    apt_repo.add(deb("new=1", conflicts="old"), "old=0.9")
    lock.on("old=1")
    refused = lock("new", status=1).finding("unsolvable")
    assert "new:amd64=1 conflicts with old, and so with the installed old:amd64=1" in refused["details"]
    assert "allow-erasing = true" in refused["hint"]
    lock("new", allow_erasing=True)
    assert [nevra.name for nevra in project.stage().erases] == ["old"]


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ("applee", "did you mean `apple`?"),
        ("apple=9", "apple in ubuntu: 1"),
        ("apple/noble-backports", "apple is in noble"),
        ("apple:i386", "only debs for amd64"),
        ("fruit", "ask for one of apple, pear"),
        ("pie", "pie:amd64=1 requires crust\ncrust:amd64=1 requires flour (>= 2), which nothing provides"),
        ("jam", "sugar:amd64=1 is older than the installed 2\n"),
        ("nettle", "`nettle` is passed over for its apt priority, -1"),
    ],
)
def test_a_request_with_no_solution_is_explained(lock, apt_repo, spec, told):
    apt_repo.add(
        *(deb(f"{name}=1", provides="fruit") for name in ("apple", "pear")), "flour=1", "sugar=1", "nettle=1"
    )
    apt_repo.add(
        deb("pie=1", depends="crust"),
        deb("crust=1", depends="flour (>= 2)"),
        deb("jam=1", depends="sugar (= 1)"),
    )
    lock.on("sugar=2", files={"etc/apt/preferences": b"Package: nettle\nPin: version *\nPin-Priority: -1\n"})
    (finding,) = lock(spec, status=1).json["findings"]
    assert told in text_of(finding)


def test_only_an_older_version_in_the_manifest_downgrades_the_base(project, lock, apt_repo):
    apt_repo.add("extra=1", "lib=1", deb("lib-dev=1", depends="lib (= 1)"))
    lock.on("lib=2")
    lock("extra")
    assert "ask for `lib=1`" in lock("extra lib-dev", status=1).finding("unsolvable")["hint"]
    lock("extra lib-dev lib=1")
    lock("lib-dev lib=1")
    assert chosen(project) == ["lib=1", "lib-dev=1"]


def test_what_is_provided_keeps_the_driver_out(project, lock, apt_repo):
    apt_repo.add(
        deb("app=1", depends="libcuda1 (>= 450)"),
        deb("libcuda1=535.1-1", depends="nvidia-smi"),
        "nvidia-smi=1",
    )
    lock.on()
    hint = lock("app", cuda="12.8", status=1).finding("driver-pulled-in")["hint"]
    assert hint.startswith('add provided = ["libcuda1 = 535.1-1"] to the stage')
    lock("", cuda="12.8", provided=["libcuda1 = 535.1-1"], more=stage("child", parent="main", debs=["app"]))
    assert chosen(project, "child") == ["app=1"]
