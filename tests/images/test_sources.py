import gzip
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudalock.errors import InputError, RefusedError, UnavailableError
from cudalock.images.base import image_exists, read_base
from cudalock.images.documents import Config, parse_manifest
from cudalock.images.reference import Reference
from cudalock.model.manifest import Stage
from cudalock.net.failures import MismatchError
from support.images import (
    DATABASE,
    Link,
    add_blob,
    digest,
    index_of,
    module_state,
    skopeo,
    tar_of,
    write_layout,
)

INDEX = "application/vnd.oci.image.index.v1+json"


@pytest.mark.parametrize("options", [(), ("--format", "v2s2")])
def test_each_architecture_of_an_index_has_the_digest_that_skopeo_sees(registry, read, old, new, options):
    registry.push("both:1", {"x86_64": [{DATABASE: old}], "aarch64": [{DATABASE: new}]}, *options)
    index = skopeo("inspect", "--raw", "--tls-verify=false", f"docker://{registry.host}/both:1").stdout
    expected = {
        entry["platform"]["architecture"]: entry["digest"] for entry in json.loads(index)["manifests"]
    }
    for reference in (f"{registry.host}/both:1", f"{registry.host}/both:gone@{digest(index.encode())}"):
        intel, arm = read(reference), read(reference, "aarch64")
        assert {"amd64": intel.digest, "arm64": arm.digest} == expected
        assert [intel.packages[0].nevra.name, arm.packages[0].nevra.name] == ["old", "new"]
    with pytest.raises(InputError, match="is for aarch64, x86_64, not s390x"):
        read(f"{registry.host}/both:1", "s390x")


def test_a_locked_digest_outlasts_a_moved_tag_until_it_is_deleted(registry, client, names, old, new):
    image = f"{registry.host}/moving:1"
    first = registry.push("moving:1", [{DATABASE: old}])["x86_64"]
    assert names(image) == ["old"]
    registry.push("moving:1", [{DATABASE: new}])
    assert names(image) == ["new"]
    assert names(image, digest=first, cache="empty") == ["old"]
    assert image_exists(client(), Stage("s", image=image), "x86_64", first)

    registry.delete("moving", first)
    assert not image_exists(client(), Stage("s", image=image), "x86_64", first)
    assert names(image, digest=first, offline=True) == ["old"]
    assert names(image, offline=True) == ["new"]
    with pytest.raises(RefusedError, match="no longer has the locked image") as caught:
        names(image, digest=first, cache="another")
    assert f"--upgrade-package {image}" in caught.value.findings[0].hint
    with pytest.raises(UnavailableError, match="not in the cache"):
        names(image, digest=first, cache="another", offline=True)


@pytest.mark.parametrize("origin", ["docker.io", "registry-1.docker.io"])
def test_docker_hub_names_go_through_a_mirror(registry, names, new, origin):
    registry.push("library/stand-in:latest", [{DATABASE: new}])
    assert names("stand-in", mirrors=[registry.mirror(origin)]) == ["new"]
    with pytest.raises(InputError, match="stand-in:other does not exist"):
        names("stand-in:other", mirrors=[registry.mirror(origin)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("almalinux:9", ("docker.io", "library/almalinux", "9")),
        ("nvidia/cuda", ("docker.io", "nvidia/cuda", "latest")),
        ("docker://index.docker.io/almalinux", ("docker.io", "library/almalinux", "latest")),
        ("Quay.IO/pypa/manylinux_2_34_x86_64:1", ("quay.io", "pypa/manylinux_2_34_x86_64", "1")),
        ("localhost/a", ("localhost", "a", "latest")),
        ("[::1]:5000/a/b:V1", ("[::1]:5000", "a/b", "V1")),
    ],
)
def test_references_read_as_in_docker(text, expected):
    assert Reference.parse(text) == Reference(*expected)


@pytest.mark.parametrize(
    "text", ["", "A/B", "a/../b", "a:", "a.io:99999/b", "a@sha256:0", "me:secret@a.io/b"]
)
def test_a_bad_reference_is_refused(text):
    with pytest.raises(InputError, match="is not an image's name") as caught:
        Reference.parse(text)
    assert "secret" not in str(caught.value)


def test_the_cached_result_is_the_same_and_needs_no_image(tmp_path, read, new):
    write_layout(
        tmp_path / "my imagé", [{DATABASE: new} | module_state("a", "1") | module_state("b", "", "0")]
    )
    system = read("oci:my imagé/")
    shutil.rmtree(tmp_path / "my imagé")
    assert read("oci:my imagé/", digest=system.digest) == system
    with pytest.raises(InputError, match="is for x86_64, not aarch64"):
        read("oci:my imagé/", "aarch64", digest=system.digest)


def test_a_corrupt_cache_is_read_again(tmp_path, read, new):
    write_layout(tmp_path / "image", [{DATABASE: new}])
    system = read("oci:image")
    for path in (tmp_path / "cache/objects").iterdir():
        path.write_bytes(b"damaged")
    assert read("oci:image", digest=system.digest) == system


def test_a_layout_with_several_tags_needs_one(tmp_path, names, old, new):
    write_layout(tmp_path / "image", [{DATABASE: old}], tag="one")
    write_layout(tmp_path / "image", [{DATABASE: new}], tag="two")
    assert names("oci:image:two") == ["new"]
    for reference in ("oci:image", "oci:image:three"):
        with pytest.raises(InputError) as caught:
            names(reference)
        assert ":one, :two" in caught.value.findings[0].hint
    with pytest.raises(InputError, match="is not an OCI layout"):
        names("oci:absent")


def test_nested_indexes_attestations_and_variants(tmp_path, names, old, new):
    folder = tmp_path / "image"

    def entry(layer, **platform):
        write_layout(folder, [layer])
        return json.loads((folder / "index.json").read_text())["manifests"][0] | {"platform": platform}

    entries = [
        entry({"attestation": b""}, os="unknown", architecture="unknown"),
        entry({"windows": b""}, os="windows", architecture="amd64"),
        entry({DATABASE: old}, os="linux", architecture="amd64", variant="v2"),
        entry({DATABASE: new}, os="linux", architecture="amd64"),
    ]
    outer = add_blob(folder, index_of([add_blob(folder, index_of(entries), INDEX)]), INDEX)
    (folder / "index.json").write_text(json.dumps(index_of([outer])))
    assert names("oci:image") == ["new"]


def test_endless_nesting_is_refused(tmp_path, names):
    entries = []
    for _ in range(30):
        entries = [add_blob(tmp_path / "image", index_of(entries), INDEX)] * 2
    (tmp_path / "image/index.json").write_text(json.dumps(index_of(entries)))
    with pytest.raises(InputError, match="nested manifests"):
        names("oci:image")


def test_a_digest_is_never_a_path(tmp_path, names):
    (tmp_path / "index.json").write_text(json.dumps(index_of([{"digest": "sha256:../../secret"}])))
    with pytest.raises(InputError, match="other than a sha256 digest"):
        names("oci:.")


def test_a_changed_layer_in_a_layout_is_noticed(tmp_path, names, old, new):
    write_layout(tmp_path / "image", [{DATABASE: new}], compression="")
    layer = tmp_path / "image/blobs" / digest(tar_of({DATABASE: new})).replace(":", "/")
    layer.write_bytes(tar_of({DATABASE: old}))
    with pytest.raises(MismatchError):
        names("oci:image")


def test_a_docker_archive_from_skopeo_has_one_digest_compressed_or_not(tmp_path, read, client, old, new):
    write_layout(tmp_path / "image", [{DATABASE: old} | module_state("a", "1"), {DATABASE: new}])
    skopeo("copy", f"oci:{tmp_path}/image", f"docker-archive:{tmp_path}/a.tar:base:1")
    (tmp_path / "a.tgz").write_bytes(gzip.compress((tmp_path / "a.tar").read_bytes()))
    system = read("docker-archive:a.tar")
    assert (system.packages[0].nevra.name, system.modules) == ("new", ("a:1",))
    assert read("docker-archive:a.tgz:base:1", cache="second") == system
    assert read("docker-archive:a.tar", digest=system.digest, cache="third") == system
    stage = Stage("s", image="docker-archive:a.tar")
    assert image_exists(client(), stage, "x86_64", system.digest)
    assert not image_exists(client(), stage, "x86_64", digest(b"another"))


def test_a_docker_archive_with_two_images_links_and_compressed_layers(tmp_path, names, old, new):
    files, images = {"link/layer.tar": Link("../old.layer")}, []
    for name, database, path in (("old", old, "link/layer.tar"), ("new", new, "new.layer")):
        layer = tar_of({DATABASE: database})
        config = {"architecture": "amd64", "rootfs": {"diff_ids": [digest(layer)]}}
        files |= {f"{name}.layer": gzip.compress(layer), f"{name}.json": json.dumps(config).encode()}
        images.append({"Config": f"{name}.json", "Layers": [path], "RepoTags": [f"{name}:latest"]})
    (tmp_path / "a.tar").write_bytes(tar_of(files | {"manifest.json": json.dumps(images).encode()}))
    assert names("docker-archive:a.tar:old") + names("docker-archive:a.tar:new") == ["old", "new"]
    with pytest.raises(InputError, match="several images"):
        names("docker-archive:a.tar")


def test_a_tar_of_files_is_not_an_archive(tmp_path, names, new):
    (tmp_path / "a.tar").write_bytes(tar_of({DATABASE: new}))
    with pytest.raises(InputError, match=r"has no manifest\.json"):
        names("docker-archive:a.tar")
    with pytest.raises(InputError, match="does not exist"):
        names("docker-archive:b.tar")


@pytest.mark.parametrize("path", ["root", "root/var/lib/rpm", f"root/{DATABASE}"])
def test_a_copied_database_by_file_folder_or_root(tmp_path, client, new, path):
    for name, content in ({DATABASE: new} | module_state("nodejs", "18")).items():
        (file := tmp_path / "root" / name).parent.mkdir(parents=True)
        file.write_bytes(
            content if name == DATABASE else content.decode().replace("\n", "\r\n").encode("utf-16")
        )
    system = read_base(client(), Stage("s", rpmdb=path), "x86_64")
    assert [str(package.nevra) for package in system.packages] == ["new-1-1.x86_64"]
    assert system.modules == (("nodejs:18",) if path == "root" else ())
    with pytest.raises(InputError, match="is for x86_64, not aarch64"):
        read_base(client(), Stage("s", rpmdb=path), "aarch64")


def test_a_link_in_a_copied_root_does_not_lead_to_the_host(tmp_path, client, new):
    (tmp_path / "root/var/lib").mkdir(parents=True)
    (tmp_path / "rpmdb.sqlite").write_bytes(new)
    (tmp_path / "root/var/lib/rpm").symlink_to(tmp_path)
    with pytest.raises(InputError, match="holds no rpm database"):
        read_base(client(), Stage("s", rpmdb="root"), "x86_64")


_KEYS = st.sampled_from(["manifests", "config", "layers", "digest", "size", "platform", "history", "os"])
_JSON = st.recursive(
    st.sampled_from([None, True, -1, 1.5, "", digest(b"")]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(_JSON)
def test_any_json_is_a_document_or_a_clear_error(value):
    for parse in (parse_manifest, Config.parse):
        try:
            assert parse(json.dumps(value).encode(), "image") is not None
        except InputError as error:
            assert str(error).startswith("cannot read image: ")


@pytest.mark.parametrize("transport", ["oci", "oci-archive"])
def test_an_oci_archive_is_refused_with_the_way_to_read_it(project, repo, transport):
    project.manifest(repo.add("a-1-1").toml(), '[stages.s]\nrpms = ["a"]').resolve()
    (project.folder / "app.tar").write_bytes(bytes(1024))
    result = project.run("verify", "r", "--stage", "s", "--image", f"{transport}:app.tar", status=2)
    assert "unpack it with tar" in result.err + result.out
