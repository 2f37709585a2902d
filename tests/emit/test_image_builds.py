"""Real buildah and real BuildKit build images from the emitted blocks."""

import base64
import re
import shutil

from support.builders import Buildah
from support.images import base_layer, publish_statically, skopeo
from support.repos import rpm, wheel
from support.server import status
from support.tls import self_signed

STAGES = """
[target]
python = "3.11"
glibc = "2.28"
[stages.base]
image = "{image}"
hold = true
rpms = ["tool", "libnccl-2.29.7"]
[stages.app]
parent = "base"
interpreter = "/opt/venv/bin/python"
rpms = ["libnccl-2.30.7"]
wheels = ["torch"]
"""
# What another tool would run on top of the image, and a check that the build can fail on.
LATER = """
FROM app AS later
RUN dnf install -y --releasever=9 --setopt=best=True tool libnccl
RUN /opt/venv/bin/python -m pip install --upgrade torch dep
RUN test "$NCCL_VERSION $TORCH_VERSION" = "2.30.7 2.14.0"
RUN ! ls -d /var/tmp/cudalock* /run/cudalock* /run/secrets/*
"""


def test_two_stages_build_verify_hold_and_outlive_their_origins(builder, project, server, repo, index, serve):
    repo.add("tool-1-1", "libnccl-2.29.7-1+cuda13.0", "libnccl-2.30.7-1+cuda13.0")
    index.add(wheel("torch", "2.14.0", requires=["dep"]), wheel("dep", "1.0"))
    project.manifest(STAGES.format(image=builder.publish_base(server)), repo.toml(), index.toml()).resolve()
    dockerfile = project.folder / "Dockerfile"
    into = ("emit", "dockerfile", "r", "--into", dockerfile)

    def append(text):
        dockerfile.write_text(dockerfile.read_text() + text)

    project.run(*into, "--stage", "base")
    append(
        f"RUN mkdir /etc/yum.repos.d; printf '[live]\\nbaseurl={repo.url}\\nskip_if_unavailable=0\\n' \\\n"
    )
    append(
        f"    >/etc/yum.repos.d/live.repo && printf '[global]\\nindex-url={index.url}\\n' >/etc/pip.conf\n"
    )
    project.run(*into, "--stage", "app", "--only", "rpms")
    append("RUN python3 -m venv --without-pip /opt/venv && cd /opt/venv && \\\n")
    append("    ln -s /usr/lib/python3/dist-packages/pip lib/python3.11/site-packages\n")
    project.run(*into, "--stage", "app", "--only", "wheels")
    append(LATER)
    saved = serve(project.folder / "saved")
    project.run("snapshot", "r", saved.root, "--images")

    def verify(tag, status=0):
        image = builder.export(tag)
        return project.run("verify", "r", "--image", image, "--stage", "app", "--offline", status=status)

    repo.add("tool-2-1", "libnccl-2.32.3-1+cuda13.0")
    index.add(wheel("torch", "2.15.0"), wheel("dep", "2.0"))
    builder.build(project.folder, "live")
    verify("live")

    swap = project.folder.parent / "swap"
    swap.mkdir()
    shutil.copy(repo.file("tool-2-1"), swap / "tool.rpm")
    (swap / "Dockerfile").write_text("FROM live\nCOPY tool.rpm /tmp\nRUN rpm -U /tmp/tool.rpm\n")
    builder.build(swap, "swapped")
    assert "tool-2-1" in verify("swapped", status=1).err

    server.stop()
    (layout,) = (saved.root / "images").iterdir()
    base, options = builder.base_from_layout(project.folder, layout, f"sha256:{layout.name}")
    args = {"CUDALOCK_SNAPSHOT": saved.url, "CUDALOCK_BASE_IMAGE": base}
    builder.build(project.folder, "saved", *options, args=args)
    verify("saved")
    for large in (saved.root, project.folder.parent / "cache"):
        shutil.rmtree(large)


def test_the_plain_snippet_builds_alone_with_a_login_and_an_authority_from_secrets(
    builder, project, server, repo, serve, tmp_path
):
    tls, authority = self_signed(tmp_path)
    mirror = serve(repo.add(rpm("tool-1-1", files={"/opt/tool": b""})).folder, tls=tls)
    login = "Basic " + base64.b64encode(b"me:s3cret").decode()
    mirror.on("", lambda h: h.serve_file() if h.headers.get("Authorization") == login else h.reply(401))
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password s3cret\n")
    # Each architecture has its own base, and only this machine's is there to be pulled.
    project.manifest(
        '[target]\narch = ["x86_64", "aarch64"]',
        repo.add("tool-1-1.aarch64").toml(),
        f'[stages.s]\nimage = "{builder.publish_base(server)}"\nrpms = ["tool"]',
        f'[stages.s.arch.aarch64]\nimage = "{_arm_image(server)}"',
    ).resolve()
    snippet = project.run("emit", "dockerfile", "r").out
    (project.folder / "Dockerfile").write_text(f"{snippet}RUN test -f /opt/tool\n")
    secrets = {"netrc": tmp_path / "netrc", "ca": authority}
    args = {"CUDALOCK_MIRRORS": f"{repo.url}={mirror.url}"}
    builder.build(project.folder, "alone", secrets=secrets, args=args)
    assert mirror.paths() == ["/tool-1-1.x86_64.rpm"]


def test_a_paths_token_comes_from_a_secret_and_is_not_shown(builder, project, server, tmp_path):
    (server.root / "t/HUSH").mkdir(parents=True)
    (server.root / "t/HUSH/model.bin").write_text("weights")
    pair = f"{server.url}/t/***={server.url}/t/HUSH"
    project.manifest(
        f'[files.model]\nurl = "{server.url}/t/***/model.bin"\nto = "/opt/"',
        f'[stages.s]\nimage = "{builder.publish_base(server)}"\nfiles = ["model"]',
    ).resolve(f"--mirror={pair}")
    snippet = project.run("emit", "dockerfile", "r").out
    (project.folder / "Dockerfile").write_text(f"{snippet}RUN test -f /opt/model.bin\n")
    (tmp_path / "mirrors").write_text(f"\ufeff{pair}\r\n")
    secrets = {"mirrors": tmp_path / "mirrors"}
    server.on("model.bin", status(403))
    failed = builder.build(project.folder, "token", secrets=secrets, status=None)
    assert "/t/***/model.bin: " in failed
    server.clear_rules()
    assert "HUSH" not in snippet + failed + builder.build(project.folder, "token", secrets=secrets)


def test_the_demo_builds_from_the_files_beside_its_lock(builder, project, server):
    project.resolve(release="demo")
    (project.folder / "Dockerfile").write_text(f"FROM {builder.publish_base(server)}\n")
    project.run("emit", "dockerfile", "demo", "--stage", "base", "--into", "Dockerfile")
    assert "stage base is installed" in builder.build(project.folder, "demo")


def test_wheels_go_into_a_python_that_a_stage_installs_and_a_child_fetches_only_what_is_missing(
    builder, project, server, repo, index
):
    repo.add(rpm("python3.11-1-1", symlinks={"/opt/python": "/usr/bin/python3"}), "python3.11-pip-1-1")
    index.add(wheel("dep", "1.0", files={"dep.py": b""}), wheel("app", "1.0", requires=["dep"]))
    project.manifest(
        '[target]\npython = "3.11"\nglibc = "2.28"',
        repo.toml(),
        index.toml(),
        '[stages.s]\ninterpreter = "/opt/python"\nrpms = ["python3.11"]\nwheels = ["dep"]',
        '[stages.child]\nparent = "s"\nrpms = ["python3.11-pip"]\nwheels = ["app"]',
    ).resolve()
    blocks = "".join(project.run("emit", "dockerfile", "r", "--stage", name).out for name in ("s", "child"))
    text = f"FROM {builder.publish_base(server)} AS s\n{blocks}RUN /opt/python -c 'import dep'\n"
    (project.folder / "Dockerfile").write_text(text)
    server.requests.clear()
    assert "Python is checked after the RPMs" in builder.build(project.folder, "python")
    assert [path.rpartition("/")[2][:3] for path in server.paths(r"\.whl$")] == ["dep", "app"]


def test_a_build_has_no_way_out_and_takes_a_step_from_the_cache_only_when_asked(builder, server, tmp_path):
    (server.root / "word").write_text("first")
    step = f"RUN curl -sSf {server.url}/word >/word && cat /proc/net/route >/routes"
    (context := tmp_path / "context").mkdir()
    (context / "Dockerfile").write_text(f"FROM {builder.publish_base(server)}\n{step}\n")
    builder.build(context, "first", cache=True)
    routes = builder.run("first", "cat", "/routes").stdout.splitlines()[1:]
    assert {route.split()[0] for route in routes} <= {"docker0"}  # a bridge with nothing on it
    (server.root / "word").write_text("second")
    builder.build(context, "cached", cache=True)
    builder.build(context, "fresh")
    assert builder.layers("first") == builder.layers("cached") != builder.layers("fresh")
    assert builder.run("fresh", "cat", "/word").stdout == "second"


def test_a_failed_inline_script_leaves_its_cause_on_the_last_screen(builder, project, server, repo):
    repo.add("tool-1-1")
    project.manifest(repo.toml(), f'[stages.s]\nimage = "{builder.publish_base(server)}"\nrpms = ["tool"]')
    project.resolve()
    project.run("emit", "dockerfile", "r", "-o", "Dockerfile")
    repo.file("tool-1-1").unlink()
    last_screen = "\n".join(builder.build(project.folder, "failed", status=None).splitlines()[-24:])
    assert "no place gave tool-1-1.x86_64" in last_screen
    assert len(last_screen) < 4000


def test_an_inline_script_of_any_size_runs_as_any_user(builder, project, server, index):
    index.add(wheel("dep", "1.0", files={"dep.py": b""}))
    project.manifest(
        '[target]\npython = "3.11"\nglibc = "2.28"', index.toml(), '[stages.s]\nwheels = ["dep"]'
    )
    project.resolve()
    padding = "# Linux allows one argument of a command 128 KiB.\n" * 3000
    block = project.run("emit", "dockerfile", "r").out.replace("#!/bin/sh\n", f"#!/bin/sh\n{padding}")
    start = f"FROM {builder.publish_base(server)}\nRUN useradd --create-home me\nUSER me\n"
    (project.folder / "Dockerfile").write_text(start + block)
    builder.build(project.folder, "user")
    assert builder.run("user", "python3", "-c", "import dep; print(dep.__file__)").stdout.startswith(
        "/home/me/"
    )


def test_a_base_in_a_folder_builds_as_emit_says(builder, project, server, repo):
    repo.add("tool-1-1")
    layout = project.folder / "base"
    registry = f"docker://{builder.publish_base(server)}"
    skopeo("copy", "--src-tls-verify=false", "--preserve-digests", registry, f"oci:{layout}:1")
    project.manifest(repo.toml(), '[stages.s]\nimage = "oci:../base:1"\nrpms = ["tool"]').resolve()
    note = project.run("emit", "dockerfile", "r", "--into", "Dockerfile", "--json").finding(
        "buildah-only-base"
    )
    options = () if isinstance(builder, Buildah) else re.search("`(.*)`", note["hint"])[1].split()
    builder.build(project.folder, "folder", *options)
    assert builder.run("folder", "rpm", "-q", "tool").stdout == "tool-1-1.x86_64\n"
    shutil.rmtree(layout)


def _arm_image(server):
    publish_statically(server, "arm:1", {"aarch64": [base_layer()]})
    return f"{server.url.removeprefix('http://')}/arm:1"
