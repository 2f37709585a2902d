"""Scripts, functions, arrays and pipes are followed. bash itself judges what they install."""

import platform

import pytest

from support import judges

FROM = "FROM almalinux:9\n"
SETUP = "#!/bin/sh\nset -e\ndnf install -y libnccl\n"
STAGED = f"FROM almalinux:9 AS tools\nCOPY setup.sh /mnt/bin/\n{FROM}"


@pytest.mark.parametrize(
    "dockerfile",
    [
        f"{FROM}COPY setup.sh .\nRUN sh setup.sh",
        f"{FROM}COPY . /src\nWORKDIR /src\nRUN ./setup.sh",
        f'{FROM}ADD setup.sh /tmp\nRUN ["bash", "-euo", "pipefail", "/tmp/setup.sh"]',
        f"{FROM}COPY setup.sh /usr/local/bin/prepare\nRUN sudo prepare",
        f"{FROM}COPY setup.sh /a/\nRUN cp /a/setup.sh /b.sh && . /b.sh",
        f"{FROM}WORKDIR /app\nCOPY setup.sh /app\nRUN ./setup.sh",
        f"{FROM}RUN mkdir -p /app/etc\nCOPY setup.sh /app\nRUN /app/setup.sh",
        f"{FROM}COPY setup.sh /steps/\nRUN for step in /steps/*; do $step; done",
        f'{FROM}COPY . /src\nRUN cd /src && for step in *.sh; do bash "$step"; done',
        f"{FROM}COPY setup.sh /\nRUN cat /setup.sh | bash",
        f"{FROM}RUN --mount=type=bind,target=/context bash </context/setup.sh",
        f"{FROM}COPY <<'EOF' /s\n{SETUP}EOF\nRUN source /s",
        f"{FROM}RUN <<'OUTER'\ncat >/s <<EOF\n{SETUP}EOF\nchmod +x /s\n/s\nOUTER",
        f"{STAGED}RUN --mount=from=tools,source=/mnt,target=/m /m/bin/setup.sh",
        f"{STAGED}COPY --from=tools /mnt /opt/tools\nRUN /opt/tools/bin/setup.sh",
        f"{STAGED}COPY --from=0 /mnt/bin/setup.sh /x.sh\nRUN /x.sh",
    ],
)
def test_a_script_is_read_however_it_gets_into_the_image(init, dockerfile):
    imported = init({"Dockerfile": dockerfile, "setup.sh": SETUP}, "--cuda", "13.4")
    assert imported.last["rpms"] == ["libnccl"]
    assert imported.result.codes() == []


LIBRARY = 'add() { dnf install "$@"; }\nFROM_LIBRARY=l\n'


@pytest.mark.parametrize(
    "script",
    [
        'P=(a "b >= 2"\n # why\n c); P+=(d); dnf install "${P[@]}" x-${#P[@]} y-${P[2]}',
        'for p in "$@"; do dnf install "$p-devel"; done; shift; dnf install $1 n$#',
        "while [ $# -gt 0 ]; do case $1 in one) dnf install a;; *) dnf install b;; esac; shift; done",
        "f() { local v=$1; dnf install $v; }; unused() { dnf install z; }; v=b; f a; dnf install $v",
        'f() { [ "$1" = a ] || return 0; dnf install $1; }; f a; f b; dnf install c',
        'f() { dnf install $1; shift; if [ $# != 0 ]; then f "$@"; fi; }; f a b c',
        '. "$(dirname "$0")/library.sh"; add a $FROM_LIBRARY',
        'HERE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd); source $HERE/library.sh; add a',
        'main() { dnf install a; }; if [[ "${BASH_SOURCE[0]}" == "$0" ]]; then main "$@"; fi',
        'if [ "$(uname -m)" = x86_64 ]; then dnf install a; else dnf install b; fi',
        'dnf install "c.`uname -m`"',
        'V=$(case $1 in one) echo a;; *) echo b;; esac); dnf install "x $V" $(cat list)',
        "echo a b | xargs dnf install; xargs -r -a list dnf install; xargs -I{} dnf install {}-devel <list",
        "for p in a b c; do [ $p = b ] && continue; dnf install $p; done; (exit 0); dnf install d",
        'dnf() { command dnf "$@" always; }; f() { dnf install a; }; time f',
        "dnf install a; if [ $1 = one ]; then exit 0; fi; dnf install b",
        "V=a; (V=b); sh -c 'V=c'; export W=d; sh -c 'dnf install $W $1' sh e; dnf install $V",
        'G=; f() { A=("-D=${G:-a;b}"); if true; then A+=("c=${G:-a;b}" d); fi; }; f; dnf install a',
        'for p in "a-*" b; do dnf install "$p"; done',
        "A=a B=b\nif [ $A = x ]\nthen\n dnf install x\nfi\nC=c D=d  # two\n\ndnf install $A $B $C $D",
        'IFS=$\'\\n\\t\'; V=3; P=(a "b$V" $V); dnf install "${P[@]}"',
        'IFS=,; V=3; P=("a$V"); dnf install "${P[@]}"',
        "dnf install a && (cd / || exit 1) && dnf install b",
        'retry() { "$@" || "$@"; }; retry dnf install a',
        "pushd / >/dev/null; popd >/dev/null; dnf install $(cat list)",
    ],
)
def test_a_script_installs_what_it_does_under_bash(init, project, script):
    files = {
        "s.sh": script,
        "library.sh": LIBRARY,
        "list": "p\nq\n",
        "bin/dnf": '#!/bin/sh\nshift; printf "%s\\n" "$@"',
    }
    dockerfile = f"{FROM}WORKDIR /w\nCOPY s.sh library.sh list ./\nRUN bash /w/s.sh one two"
    imported = init({"Dockerfile": dockerfile, **files}, "--arch", platform.machine())
    (project.folder / "bin/dnf").chmod(0o755)
    environment = {"PATH": f"{project.folder}/bin:/usr/bin:/bin"}
    ran = judges.run(
        judges.program("bash"), project.folder / "s.sh", "one", "two", env=environment, cwd=project.folder
    )
    assert imported.last["rpms"] == list(dict.fromkeys(ran.stdout.splitlines()))
    assert imported.result.codes() == []


def test_a_test_of_the_machine_gives_each_architecture_its_packages(init):
    line = 'RUN if [ "$(uname -m)" = aarch64 ]; then echo libnccl; else echo yasm; fi | xargs dnf install'
    imported = init({"Dockerfile": FROM + line}, "--arch", "amd64", "--arch", "arm64", "--cuda", "13.4")
    assert imported.last["arch"] == {"x86_64": {"rpms": ["yasm"]}, "aarch64": {"rpms": ["libnccl"]}}
    assert "repos" not in imported.toml


@pytest.mark.parametrize(
    "script",
    [
        'P=(a)\nif grep -q x /etc/f; then P+=(b); fi; dnf install "${P[@]}"',
        "dnf install a\nf() { [ -f /x ] && return; dnf install b; }; f",
        "dnf install a\nprobe && exit 0; dnf install b",
        "dnf install a\n(test -e /x || exit 1; echo yes) || dnf install b",
        "dnf install a\nwith_b() { dnf install b; }; with_$KIND",
        "case x in x) dnf install a ;&\ny) dnf install b ;; esac",
        "dnf install a\nlast() { dnf install b; }; trap last EXIT",
    ],
)
def test_only_the_doubtful_packages_of_a_script_are_left_out(init, script):
    imported = init({"Dockerfile": f"{FROM}COPY s.sh /\nRUN /s.sh", "s.sh": script})
    assert imported.last["rpms"] == ["a"]
    assert imported.messages("import-unknown") == ["s.sh:2: only a build can tell whether dnf installs `b`"]


def test_a_mounted_script_is_gone_after_its_step(init):
    lines = "RUN --mount=source=setup.sh,target=/s.sh true\nRUN /s.sh"
    imported = init({"Dockerfile": FROM + lines, "setup.sh": SETUP})
    assert imported.messages("import-left-out") == ["Dockerfile:3: `/s.sh` runs, and was not read"]


@pytest.mark.parametrize(
    "script",
    ["# long\n" * 40_000, f"{'for a in 1 2 3 4 5 6 7 8 9; do ' * 9}{'done; ' * 9}", '/s.sh "$@" more'],
    ids=["bytes", "steps", "depth"],
)
def test_a_script_past_a_limit_is_reported_and_the_rest_is_read(init, script):
    imported = init({"Dockerfile": f"{FROM}COPY s.sh /\nRUN /s.sh; dnf install a", "s.sh": script})
    assert imported.last["rpms"] == ["a"]
    assert imported.messages("import-left-out") == ["Dockerfile:3: `/s.sh` runs, and was not read"]


def test_a_word_too_long_for_a_file_name_is_no_file(init):
    assert init({"Dockerfile": f"{FROM}COPY . /\nRUN cat /{'n' * 300}; dnf install a"}).last["rpms"] == ["a"]
