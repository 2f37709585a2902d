"""BuildKit builds a Dockerfile before and after `adopt`, and the two images are the same."""

import re
import shutil
from pathlib import Path

import pytest

from support.base_images import python
from support.builders import BuildKit
from support.deb_images import real_apt_base, sources_of
from support.debs import deb
from support.files import GitRepo, archive, publish
from support.judges import program, run
from support.repos import rpm, wheel

pytestmark = pytest.mark.parametrize("builder", [BuildKit], indirect=True)

EPOCH = 1_700_000_000
# The base is Debian with dnf, so dnf needs a release and a repository, and a venv borrows the system's pip.
START = r"""
    FROM BASE AS base
    COPY own.repo /etc/yum.repos.d/
    ENV PIP_INDEX_URL=WHEELS PIP_NO_CACHE_DIR=1
"""
PIP = "/usr/lib/python3/dist-packages/pip"
VENV = f"python3 -m venv --without-pip {{0}} && ln -s {PIP} {{0}}/lib/python3.11/site-packages"
PACKAGES = rf"""{START}
    RUN set -e; useradd -u 1234 app && mkdir /srv/app && chown app /srv/app && \
        cd /srv && export MODE=fast && \
        dnf install -y --releasever=9 tool && dnf clean all && \
        cat /opt/tool > "$MODE.txt"
    USER app
    WORKDIR /srv/app
    RUN {VENV.format("venv")} && \
        . venv/bin/activate && python -m pip install torch && \
        chmod g+w venv/lib/*/site-packages/torch.py && python -B -c 'import torch; print(torch.x)' > imported
"""
SOURCES = rf"""{START}
    RUN dnf install -y --releasever=9 tool
    WORKDIR /srv
    RUN curl -fsSL ORIGIN/sdk-1.2.tar.gz | tar xz --strip-components=1
    RUN cd /tmp && curl -fsSLO ORIGIN/sdk-1.2.tar.gz && tar xf sdk-1.2.tar.gz && \
        cp sdk/include/sdk.h /srv/copied.h && rm -r sdk sdk-1.2.tar.gz
    ARG FLAVOUR=cuda
    RUN if [ "$FLAVOUR" = cuda ]; then mkdir own && cd own && \
        curl -fsSL -o setup ORIGIN/setup.sh && chmod +x setup; fi
    RUN curl -fsSL ORIGIN/setup.sh | tr a-z A-Z > loud.txt
    FROM base AS app
    RUN git clone --branch v1 ORIGIN/project /srv/project && \
        cd project && git describe --tags > /srv/version && rm -r .git
"""
# Python's and pip's own records differ with the installer.
LISTING = (
    "cd /srv; find . /tmp -name __pycache__ -prune -o -name '*.dist-info' -prune"
    " -o -printf '%p %u %m %y %l\\n' -type f -exec sha256sum {} + | sort"
)


def prepare(adopt, builder, text, **base):
    adopt.base = builder.publish_base(adopt.server, name="real", **base)
    (adopt.project.locks / "r.in.toml").unlink()
    adopt.options.remove("--distro=none")
    adopt.repo.add(rpm("tool-2-1", requires=["lib"], files={"/opt/tool": b"2"}))
    adopt.index.add(wheel("torch", "2.15.0", requires=["dep"], files={"torch.py": b"x = 15"}))
    adopt.write(f"[own]\nbaseurl={adopt.repo.url}\ngpgkey={adopt.repo.url}/RPM-GPG-KEY\n", "own.repo")
    adopt.write(text.replace("WHEELS", adopt.index.url))
    builder.build(adopt.project.folder, "original")


def compare(adopt, builder, serve):
    project = adopt.project
    builder.build(project.folder, "adopted")
    images = builder.export("original"), builder.export("adopted")
    assert not project.run("diff", *images, "--json").json["differs"]
    files = builder.run("original", "sh", "-c", LISTING).stdout
    assert builder.run("adopted", "sh", "-c", LISTING).stdout.splitlines() == files.splitlines()

    saved = serve(project.folder.parent / "saved")
    project.run("snapshot", "r", saved.root, "--images", *adopt.options)
    adopt.server.stop()
    (layout,) = (saved.root / "images").iterdir()
    pinned = f"{adopt.base}@sha256:{layout.name}"
    context = ("--build-context", f"{pinned}=oci-layout://{layout}@sha256:{layout.name}")
    for tag in ("first", "second"):
        builder.build(project.folder, tag, *context, args={"CUDALOCK_SNAPSHOT": saved.url}, epoch=EPOCH)
    assert builder.digest("first") == builder.digest("second")
    for large in (saved.root, project.folder.parent / "cache"):
        shutil.rmtree(large)
    return files


def test_packages_around_a_user_and_a_venv(adopt, builder, serve):
    prepare(adopt, builder, PACKAGES)
    adopt.run("Dockerfile")
    files = compare(adopt, builder, serve)
    assert "./fast.txt root 644" in files
    assert "site-packages/torch.py app 664" in files


def test_the_bases_own_torch_stays_as_it_does_for_pip(adopt, builder, serve):
    own = python(wheel("torch", "2.9.0a0+abcdef", files={"torch.py": b"x = 9"}), version="3.11")
    layer = {path.replace("site-", "dist-"): data for path, data in own.items() if "/bin/" not in path}
    adopt.index.add(wheel("trainer", "1.0", requires=["torch", "other"]))
    text = f"""{START}
    RUN python3 -m pip install --break-system-packages trainer
    RUN python3 -B -c 'import torch; print(torch.x)' > /srv/imported
    """
    prepare(adopt, builder, text, on_top=layer)
    assert adopt.run("Dockerfile", "--python=3.11", "--json").codes("warning") == []
    assert adopt.project.wheels() == {"other": "1.0", "trainer": "1.0"}
    compare(adopt, builder, serve)
    assert builder.run("adopted", "cat", "/srv/imported").stdout == "9\n"


def git_programs():
    """This machine's git and its libraries, as a layer."""
    programs = [Path(program("git")), Path(run("git", "--exec-path").stdout.strip(), "git-remote-http")]
    libraries = re.findall(r"=> /lib/(\S+)", run("ldd", *programs).stdout)
    paths = [*programs, *(Path("/usr/lib", name) for name in libraries if "libc.so" not in name)]
    return {str(path).lstrip("/"): path.read_bytes() for path in paths}


def test_archives_and_a_clone(adopt, builder, serve, server):
    publish(server, "sdk-1.2.tar.gz", archive({"sdk/include/sdk.h": b"int x;", "sdk/bin/run": b"#!/bin/sh"}))
    publish(server, "setup.sh", b"echo set up")
    repository = GitRepo(server, "project")
    repository.commit({"main.c": b"one"})
    repository.git("tag", "v1")
    repository.commit({"main.c": b"two"})
    prepare(adopt, builder, SOURCES, on_top=git_programs())
    adopt.run("Dockerfile")
    assert "ORIGIN" not in adopt.outline().replace(adopt.origin, "ORIGIN")
    files = compare(adopt, builder, serve)
    assert all(f"./{name} " in files for name in ("include/sdk.h", "copied.h", "own/setup", "project/main.c"))


def test_debs(adopt, builder, serve, server, apt_repo):
    apt_repo.add(
        deb("tool=1", depends="lib", recommends="extra", files={"/opt/tool": b"1"}), "lib=1", "extra=1"
    )
    adopt.base = builder.publish_base(server, real_apt_base(), name="real", on_top=sources_of(apt_repo))
    (adopt.project.locks / "r.in.toml").unlink()
    adopt.options.remove("--distro=none")
    adopt.write(r"""
        FROM BASE
        RUN apt-get update && \
            DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends tool && \
            cp /opt/tool /srv && rm -rf /var/lib/apt/lists/*
    """)
    builder.build(adopt.project.folder, "original")
    adopt.run("Dockerfile")
    adopt.expect("FROM BASE@PIN\n[base]\nRUN cp /opt/tool /srv\n")
    assert "./tool root" in compare(adopt, builder, serve)


def test_an_image_gives_the_versions_and_what_only_a_build_can_tell(adopt, builder):
    text = f"""{START}
    RUN dnf install -y --releasever=9 tool
    RUN {VENV.format("/srv/venv")}
    RUN dnf install -y --releasever=9 $(echo artxe | sed -E 's/(.)(.)(.)(.)(.)/\\5\\4\\3\\2\\1/')
    RUN if [ -e /opt/tool ]; then /srv/venv/bin/python -m pip install torch; fi
    """
    prepare(adopt, builder, text)
    image = builder.export("original")
    adopt.repo.add("tool-3-1", "lib-2-1", "extra-2-1")
    adopt.index.add(wheel("torch", "2.16.0", requires=["dep"]), wheel("dep", "2.0"))
    assert len(adopt.run("Dockerfile", "--dry-run", "--json", status=1).json["unlocked"]) == 2
    adopt.run("Dockerfile", "--image", image)
    lock = adopt.project.lock()
    assert sorted(str(one.nevra) for stage in lock.stages for one in stage.rpms) == [
        f"{name}.x86_64" for name in ("extra-1-1", "lib-1-1", "tool-2-1")
    ]
    assert {one.name: one.version for one in lock.stages[-1].wheels} == {"dep": "1.0", "torch": "2.15.0"}
    assert adopt.run("Dockerfile", "--image", image, "--json").json["written"] == []
    builder.build(adopt.project.folder, "adopted")
    assert not adopt.project.run("diff", image, builder.export("adopted"), "--json").json["differs"]
