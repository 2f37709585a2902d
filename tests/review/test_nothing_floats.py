"""`verify --dockerfile` fails on an image with no digest, and on a download or clone that nothing fixes."""

import re

import pytest

HASH, COMMIT = "a" * 64, "b" * 40
BASE = f"FROM base@sha256:{HASH}\n"
URL, GIT = "https://example.org/tool.tgz", "https://example.org/lib.git"
CHECK = f'echo "{HASH}  tool.tgz" | sha256sum -c'


def errors(project, text, *arguments):
    (project.folder / "Dockerfile").write_text(text + "\n")
    command = ("verify", "r", "--offline", "--strict", "--dockerfile", "Dockerfile", "--json", *arguments)
    result = project.run(*command, status=None)
    found = [finding for finding in result.json["findings"] if finding["severity"] != "note"]
    assert result.status == bool(found)
    return found


def names(project, text, *arguments):
    return [f"{finding['code']}:{finding['package']}" for finding in errors(project, text, *arguments)]


def test_each_image_needs_a_digest(locked):
    expected = {
        "COPY --from=ghcr.example/uv:latest /uv /bin/": ["floating-image:ghcr.example/uv:latest"],
        "RUN --mount=type=bind,from=tools:1,target=/t true": ["floating-image:tools:1"],
        "FROM tools:latest AS tools\nFROM tools": ["floating-image:tools:latest"],
        "RUN --mount=type=cache,from=tools:1,target=/t true": ["floating-image:tools:1"],
        f"COPY --from=ghcr.example/uv:1@sha256:{HASH} /uv /bin/": [],
        "FROM scratch AS Own\nFROM scratch\nCOPY --from=own / /\nCOPY --from=0 / /": [],
        "RUN --mount=from=later,target=/t true\nFROM scratch AS later": [],
    }
    assert {lines: names(locked, BASE + lines) for lines in expected} == expected


def test_an_image_may_come_from_a_build_argument(locked):
    text = "ARG BASE\nFROM $BASE"
    assert "give --build-arg" in errors(locked, text)[0]["hint"]
    assert names(locked, text, "--build-arg", "BASE=a:1") == ["floating-image:a:1"]
    assert names(locked, text, "--build-arg", f"BASE=a@sha256:{HASH}") == []


def test_a_stages_from_needs_a_digest_if_nothing_locked_is_behind_it(project):
    for name, wanted in (("ubuntu:latest", ["floating-image:ubuntu:latest"]), (f"ubuntu@sha256:{HASH}", [])):
        project.manifest(f'[target]\npython = "3.12"\nglibc = "2.28"\n[stages.s]\nfrom = "{name}"').resolve()
        assert names(project, project.run("emit", "dockerfile", "r").out) == wanted


def test_a_download_needs_a_hash_that_stops_the_build(locked):
    floating = [
        f"RUN curl -fsSL {URL} | tar xz",
        f"RUN wget -q {URL}",
        f"RUN VERSION=$(curl -s {URL})",
        f"ADD {URL} /opt/",
        f"ONBUILD ADD {URL} /opt/",
        "ADD $FROM_THE_BASE/tool.tgz /opt/",
        f"RUN wget {URL} && sha256sum tool.tgz",
        f"RUN wget {URL} && {CHECK} || true",
        f"RUN wget {URL}; {CHECK}; tar xf tool.tgz",
        f"RUN wget {URL} && {CHECK.replace('tool', 'other')}",
        f"RUN wget {URL} && {CHECK.replace('sha256', 'md5').replace(HASH, HASH[:32])}",
        f"RUN {CHECK} && wget {URL}",
        f"RUN (curl -L {URL}) > tool.tgz",
        f'RUN wget {URL} && [ "$(sha256sum tool.tgz | cut -c -64)" = {HASH} ] || true',
        f"RUN for url in {URL}; do curl -L $url; done >> all",
    ]
    fixed = [
        f"RUN wget {URL} && {CHECK} && tar xf tool.tgz",
        f"RUN set -eux; curl -sLotool.tgz {URL}; {CHECK}; tar xf tool.tgz",
        f'SHELL ["bash", "-euo", "pipefail", "-c"]\nRUN curl -O {URL}; {CHECK}; tar xf tool.tgz',
        f"RUN wget {URL}; {CHECK} || exit 1; tar xf tool.tgz",
        f"ADD {URL} /\nRUN {CHECK}",
        f"RUN for try in 1 2 3; do wget {URL} && break; done && {CHECK}",
        f"RUN (wget {URL} || wget https://mirror.example/tool.tgz) && {CHECK}",
        f"RUN (curl -L {URL}) > /dev/null",
        f'RUN wget {URL} && [ "$(sha256sum tool.tgz | cut -c -64)" = {HASH} ]',
        f"ADD --checksum=sha256:{HASH} {URL} /opt/",
        f"ONBUILD ADD --checksum=sha256:{HASH} {URL} /opt/",
        "ARG FOLDER=own\nADD $FOLDER/tool.tgz /opt/",
        "RUN rsync -a --chown app:app /src/ /opt/ && rsync -a /opt/ host:/kept",
        f"RUN skopeo copy docker://tools@sha256:{HASH} oci:a && skopeo copy oci:a docker://tools:1",
        f"RUN curl -fI {URL} && curl --version && curl -f http://localhost:8000/ready | grep ok",
    ]
    expected = {line: ["unlocked-download:tool.tgz"] for line in floating} | {line: [] for line in fixed}
    assert {lines: names(locked, BASE + lines) for lines in expected} == expected


def test_a_hash_that_is_downloaded_too_fixes_nothing(locked):
    text = f"RUN wget {URL} && wget {URL}.sha256 && sha256sum -c tool.tgz.sha256"
    assert names(locked, BASE + text) == ["unlocked-download:tool.tgz", "unlocked-download:tool.tgz.sha256"]


def test_a_clone_needs_a_commit(locked):
    floating = [
        f"RUN git clone {GIT}",
        f"RUN git clone -b v1.0 --depth 1 {GIT}",
        f"RUN git clone {GIT} && cd lib && git checkout 20240101",
        f"RUN git clone {GIT} && cd lib && git checkout {COMMIT} && git submodule update --remote",
        f"RUN git clone {GIT} && cd lib && git checkout {COMMIT} && git pull",
        f"ADD {GIT}#v1.0 /src",
        f"RUN git clone -b deadbeef {GIT}",
        f"RUN git lfs clone {GIT}",
        f"RUN git init own && cd own && git submodule add {GIT}",
        f"RUN git archive --remote={GIT} main | tar x",
        f"RUN git clone --recursive {GIT} && cd lib && git checkout {COMMIT}",
        f"RUN git clone {GIT} && cd lib && git submodule update --init && git checkout {COMMIT}",
        f"RUN git clone {GIT} && cd lib && git checkout {COMMIT} && git checkout origin/dev -- src",
        f"RUN git clone {GIT} && cd lib && git checkout {COMMIT} && git submodule foreach git pull",
        f"RUN git clone {GIT} && cd lib && git checkout {COMMIT} && cd deps/a && git checkout main",
        f"RUN cd /src/own && git fetch {GIT} main && git checkout FETCH_HEAD",
    ]
    fixed = [
        f"RUN git clone {GIT} && cd lib && git checkout {COMMIT} && git submodule update --init",
        f"RUN git clone {GIT} /src\nRUN git -C /src reset --hard {COMMIT}",
        f"RUN git init lib && cd lib && git fetch {GIT} {COMMIT} && git checkout FETCH_HEAD",
        f"ADD {GIT}#{COMMIT} /src",
        f"RUN git clone -b main {GIT} && cd lib && git checkout {COMMIT} --",
        f"RUN git clone --recursive {GIT} && cd lib && git checkout {COMMIT} && git submodule update",
        f"RUN git clone --recursive {GIT} && cd lib && git checkout --recurse-submodules {COMMIT}",
        f"RUN cd /src/own && git fetch origin main && git cherry-pick {COMMIT}",
        "RUN git clone /src/own /tmp/own && git submodule update --init",
    ]
    expected = {line: ["unlocked-download:lib"] for line in floating} | {line: [] for line in fixed}
    assert {lines: names(locked, BASE + lines) for lines in expected} == expected


@pytest.mark.parametrize(
    "lines",
    [
        "COPY --from=ghcr.example/uv:latest /uv /bin/",
        f"RUN curl -L '{URL}?token=hunter2' | tar xz",
        f"RUN git clone {GIT}",
        "RUN hf download org/model",
        "RUN rsync -a rsync://example.org/data .",
        "RUN rsync -a me@example.org:data .",
        "RUN skopeo copy docker://tools:1 oci:tools",
        "RUN aws s3 cp s3://bucket/model .",
        "RUN svn checkout https://example.org/trunk",
        f"RUN su app -c 'wget -q {URL}?token=hunter2'",
        f"RUN scl enable gcc-toolset-13 'git clone {GIT}'",
    ],
)
def test_the_hints_line_allows_each_by_name(locked, lines):
    (found,) = errors(locked, BASE + lines)
    assert "hunter2" not in str(found)
    manifest = locked.locks / "r.in.toml"
    line = re.search(r"allow = \[.*\]", found["hint"])[0]
    manifest.write_text(manifest.read_text().replace("[stages.base]", f"[stages.base]\n{line}"))
    locked.resolve()
    assert errors(locked, BASE + lines) == []
    assert len(errors(locked, BASE + lines + "\nRUN wget https://example.org/other")) == 1


def test_only_a_probe_of_the_builds_own_service_needs_no_hash(locked):
    url = "http://127.0.0.1:8000/tool.tgz"
    floating = [
        f"curl -o /opt/tool {url}",
        f"wget -q {url}",
        f"curl {url} > /opt/tool",
        f"curl {url} | tar xz",
        f"curl {url} | sh",
        f"curl {url} | grep -v '#' | bash",
        f"curl {url} | jq . > /etc/settings",
        f"curl {url} | tee /opt/tool | grep ok",
        f'sh -c "$(curl {url})"',
        f"VERSION=$(curl {url}) && echo done",
        f'echo "$(curl {url})" > /opt/tool',
    ]
    fine = [
        f"curl -f {url}",
        f"wget -qO /dev/null {url}",
        f"until curl -s {url} | grep -q ok; do sleep 1; done",
        f"curl {url} | python3 -m json.tool > /dev/null",
        f'[ "$(curl -s {url} | jq -r .state)" = ready ]',
        f'test "$(curl -s {url})" = ready',
        f"wget {url} && {CHECK}",
    ]
    found = {line: "unlocked-download:tool.tgz" in names(locked, f"{BASE}RUN {line}") for line in floating}
    assert found == dict.fromkeys(floating, True)
    assert {line: names(locked, f"{BASE}RUN {line}") for line in fine} == {line: [] for line in fine}


def test_programs_that_upgrade_by_themselves_are_errors(locked):
    expected = {
        "python3 -m venv --upgrade-deps /opt/v2": ["unlockable-install"],
        "virtualenv --download /opt/v2": ["unlockable-install"],
        "uv venv --seed /opt/v2": ["unlockable-install"],
        "uv venv /opt/v2": [],
        "python3 -m venv --upgrade /opt/v2": [],
        "unattended-upgrade": ["unlocked-upgrade"],
        "/usr/bin/unattended-upgrades -v": ["unlocked-upgrade"],
        "dnf-automatic --installupdates": ["unlocked-upgrade"],
        "yum-cron": ["unlocked-upgrade"],
        "unattended-upgrade --dry-run && systemctl disable yum-cron": [],
    }
    found = {line: [one["code"] for one in errors(locked, f"{BASE}RUN {line}")] for line in expected}
    assert found == expected
