"""Which commands go, and where the blocks stand."""

import pytest

from support.repos import wheel


def test_installs_give_way_to_one_block_and_all_else_stays(adopt):
    adopt(r"""
        # The app.
        FROM BASE AS app
        WORKDIR /app
        RUN dnf install -y tool \
            # for the tests
            lib \
            && dnf clean all
        COPY . .
        RUN pip install torch
        CMD ["tool"]
    """)
    adopt.expect("""
        # The app.
        FROM BASE@PIN AS app
        WORKDIR /app
        # for the tests
        [app]
        COPY . .
        CMD ["tool"]
    """)
    assert adopt.project.rpms() == ["lib-1-1", "tool-1-1"]
    assert adopt.project.wheels() == {"dep": "1.0", "torch": "2.14.0"}


def test_a_run_that_makes_a_venv_is_cut_and_keeps_its_shell(adopt):
    adopt(r"""
        FROM BASE
        RUN set -e; cd /opt && export MODE=fast && dnf install -y tool && \
            python3 -m venv venv && . venv/bin/activate && \
            pip install torch && python -c 'import torch' > "$MODE.log"
    """)
    adopt.expect(r"""
        FROM BASE@PIN
        [base only=rpms]
        RUN set -e; cd /opt && export MODE=fast && \
            python3 -m venv venv
        [base only=wheels]
        RUN set -e && \
            cd /opt && \
            export MODE=fast && \
            . venv/bin/activate && python -c 'import torch' > "$MODE.log"
    """)
    assert adopt.manifest["stages"]["base"]["interpreter"] == "/opt/venv/bin/python"


def test_an_install_stays_below_work_that_it_could_disturb(adopt):
    adopt("""
        FROM BASE AS app
        RUN dnf install -y tool
        RUN ln -s tool /usr/bin/lib
        RUN dnf install -y lib
        RUN mkdir -p /data
        RUN dnf install -y extra
    """)
    adopt.expect("""
        FROM BASE@PIN AS app
        [app]
        RUN ln -s tool /usr/bin/lib
        [app-2]
        RUN mkdir -p /data
    """)
    assert adopt.project.rpms("app-2") == ["extra-1-1", "lib-1-1"]


def test_each_python_gets_a_stage(adopt):
    adopt("""
        FROM BASE AS app
        RUN python3 -m venv /opt/a && python3 -m venv /opt/b
        RUN /opt/a/bin/pip install torch && /opt/b/bin/pip install other
    """)
    assert [stage["interpreter"] for stage in adopt.manifest["stages"].values()] == [
        "/opt/a/bin/python",
        "/opt/b/bin/python",
    ]
    assert adopt.outline().endswith("/opt/b\n[app]\n[app-2]\n")


def test_a_failure_that_was_ignored_stays_ignored(adopt):
    adopt("""
        FROM BASE
        RUN [ -d /x ] && touch /x/y; dnf install -y tool; touch /done
    """)
    adopt.expect("""
        FROM BASE@PIN
        RUN [ -d /x ] && touch /x/y; true
        [base]
        RUN touch /done
    """)


def test_an_install_in_a_branch_leaves_the_other_branch_alone(adopt):
    result = adopt("""
        FROM BASE
        ARG OS=el
        ARG NAME=tool
        RUN if [ "$OS" = el ]; then dnf install -y $NAME && touch /el; else apk add tool; fi
    """)
    assert adopt.outline().endswith(
        '[base]\nRUN if [ "$OS" = el ]; then true && touch /el; else apk add tool; fi\n'
    )
    assert "NAME, OS chose" in result.finding("import-unused-arg")["message"]


def test_state_that_cannot_be_brought_back_keeps_the_run_whole(adopt):
    run = 'RUN T=$(mktemp) && python3 -m venv /v && /v/bin/pip install torch && rm "$T"\n'
    result = adopt(f"FROM BASE\nRUN dnf install -y tool\n{run}", status=1)
    adopt.expect(f"FROM BASE@PIN\n[base]\n{run}")
    assert "installs torch outside the lock" in result.json["unlocked"][0]


def test_a_folder_that_is_gone_is_not_entered_again(adopt):
    adopt("""
        FROM BASE
        RUN cd /src && cd build && make && cd .. && rm -r build && pip install torch && make check
    """)
    assert adopt.outline().endswith("rm -r build\n[base]\nRUN cd /src && \\\n    make check\n")


def test_a_heredoc_is_cut_into_two(adopt):
    adopt("""
        FROM BASE
        RUN --network=host <<EOF
        #!/bin/bash
        set -e
        useradd app
        # the tools
        dnf install -y tool
        tool --init
        EOF
    """)
    adopt.expect("""
        FROM BASE@PIN
        RUN --network=host <<EOF
        #!/bin/bash
        set -e
        useradd app
        EOF
        # the tools
        [base]
        RUN --network=host <<EOF
        #!/bin/bash
        set -e
        tool --init
        EOF
    """)


def test_a_copied_script_stays_and_is_held(adopt):
    adopt.write("dnf install -y tool\npip install torch\n", "setup.sh")
    adopt("FROM BASE\nCOPY setup.sh /\nRUN sh /setup.sh\n")
    adopt.expect("FROM BASE@PIN\nCOPY setup.sh /\n[base]\nRUN sh /setup.sh\n")
    assert adopt.manifest["stages"]["base"]["hold"]


def test_a_block_below_a_user_goes_back_to_that_user(adopt):
    adopt('FROM BASE\nUSER app\nRUN ["sudo", "dnf", "install", "-y", "tool"]\n')
    adopt.expect("FROM BASE@PIN\nUSER app\n[base]\n")
    assert [line for line in adopt.path.read_text().splitlines() if "USER" in line] == [
        "USER app",
        "USER 0",
        "USER app",
    ]


def test_a_repository_is_set_up_only_while_an_install_needs_it(adopt):
    setup = f"RUN dnf config-manager --add-repo {adopt.repo.url} && dnf config-manager --set-enabled crb\n"
    adopt(f"FROM BASE\n{setup}RUN dnf makecache && dnf install -y tool\n")
    adopt.expect("FROM BASE@PIN\nRUN dnf config-manager --set-enabled crb\n[base]\n")


def test_every_image_is_pinned(adopt):
    tools = adopt.publish("tools")
    adopt(
        f"""
        ARG TAG=0
        FROM {tools} AS tools
        FROM {adopt.base.removesuffix("1")}$TAG
        COPY --from=tools /a /a
        COPY --from={tools} /b /b
        RUN dnf install -y tool
        """,
        "--build-arg=TAG=1",
    )
    adopt.expect(f"""
        ARG TAG=0
        FROM {tools}@PIN AS tools
        FROM BASE@PIN
        COPY --from=tools /a /a
        COPY --from={tools}@PIN /b /b
        [base]
    """)


def test_a_target_leaves_the_other_stages_alone(adopt):
    other = "FROM BASE AS other\nRUN dnf install -y absent\n"
    text = f"FROM BASE AS build\nRUN pip install torch\n{other}FROM BASE AS app\nCOPY --from=build /a /a\n"
    adopt(text, "--target=app")
    adopt.expect(f"FROM BASE@PIN AS build\n[build]\n{other}FROM BASE@PIN AS app\nCOPY --from=build /a /a\n")


def test_the_install_of_the_users_own_project_stays_below_what_it_needs(adopt):
    adopt.write('[project]\nname = "app"\nversion = "1"\ndependencies = ["torch"]\n', "pyproject.toml")
    adopt("FROM BASE\nENV PIP_CONSTRAINT=\nWORKDIR /app\nCOPY . .\nRUN pip install .\n")
    assert adopt.outline().endswith("COPY . .\n[base]\nRUN pip install .\n")
    assert adopt.project.wheels() == {"dep": "1.0", "torch": "2.14.0"}


def test_an_upgrade_by_name_moves_the_bases_package(adopt):
    adopt.repo.add("bash-6-1")
    adopt("FROM BASE\nRUN dnf update -y bash\n")
    assert adopt.project.rpms() == ["bash-6-1"]


def test_a_wheel_that_replaces_an_earlier_one_gets_a_later_block(adopt):
    adopt.index.add(wheel("dep", "2.0"))
    adopt("FROM BASE\nRUN pip install dep==2.0\nRUN pip install dep==1.0\n")
    assert adopt.project.wheels("base-2") == {"dep": "1.0"}


def test_each_architecture_gets_what_its_build_installs(adopt, server):
    adopt.base = adopt.publish("both", ("x86_64", "aarch64"))
    adopt.repo.add("tool-1-1.aarch64", "extra-1-1.aarch64")
    for name in ("amd64", "arm64"):
        (server.root / f"cli-{name}").write_text(name)
    adopt(
        """
        FROM BASE
        ARG TARGETARCH
        RUN dnf install -y tool; [ $TARGETARCH = arm64 ] && dnf install -y extra; touch /x
        RUN wget -O /opt/cli ORIGIN/cli-$TARGETARCH
        """,
        *("--arch=x86_64", "--arch=aarch64"),
    )
    assert adopt.project.rpms(arch="x86_64") == ["tool-1-1"]
    assert adopt.project.rpms(arch="aarch64") == ["extra-1-1.aarch64", "tool-1-1.aarch64"]
    assert "RUN [ $TARGETARCH = arm64 ] && true; touch /x\n" in adopt.outline()
    (table,) = adopt.manifest["files"].values()
    assert table["arch"]["aarch64"]["url"].endswith("cli-arm64")


def test_a_stage_that_cannot_run_a_block_keeps_its_download(adopt):
    result = adopt("FROM scratch AS got\nADD ORIGIN/a /\nFROM BASE\nRUN dnf install -y tool\n", status=1)
    assert result.codes("error") == ["unlocked-download"]


def test_a_stage_for_another_platform_does_not_keep_the_others_from_being_locked(adopt):
    jetson = adopt.publish("jetson", ("aarch64",))
    other = f"FROM --platform=linux/arm64 {jetson} AS jetson\nRUN dnf install -y lib\n"
    adopt(f"{other}FROM BASE\nRUN dnf install -y tool\n", status=1)
    adopt.expect(f"{other}FROM BASE@PIN\n[base]\n")


def test_a_base_that_only_a_build_can_tell_is_refused(adopt):
    result = adopt("ARG IMAGE\nFROM $IMAGE\nRUN dnf install -y tool\n", status=2)
    assert result.finding("bad-input")["hint"] == "give --build-arg"


def test_a_backtick_continues_the_new_lines_where_the_file_says_so(adopt):
    adopt("# escape=`\nFROM BASE\nRUN cd /a && useradd a `\n && dnf install -y tool `\n && make\n")
    assert adopt.outline().endswith("RUN cd /a && useradd a\n[base]\nRUN cd /a && `\n    make\n")


def test_two_dockerfiles_share_a_release(adopt):
    adopt.write("FROM BASE AS base\nRUN dnf install -y tool\n")
    adopt.write("FROM local\nRUN dnf install -y lib\n", "Dockerfile.app")
    adopt.run("Dockerfile", "Dockerfile.app", "--parent=local=base", status=0)
    assert adopt.outline("Dockerfile.app") == "FROM local\n[app]\n"
    assert adopt.manifest["stages"]["app"]["parent"] == "base"


@pytest.mark.parametrize(
    "text",
    [
        "ENV PATH=/venv/bin:$PATH\nRUN pip install other\nRUN python3 -m venv /venv && pip install torch",
        "ENV VIRTUAL_ENV=/v PATH=/v/bin:$PATH\nRUN pip install other && uv venv /v\nRUN uv pip install torch",
        "ENV PATH=/venv/bin:$PATH\nRUN pip install other\nFROM base\nRUN virtualenv /venv; pip install torch",
    ],
    ids=["venv", "uv", "child"],
)
def test_pip_is_the_systems_until_the_venv_on_path_is_made(adopt, text):
    adopt(f"FROM BASE AS base\n{text}\n")
    first, second = adopt.manifest["stages"].values()
    assert (first["wheels"], first.get("interpreter")) == (["other"], None)
    assert second["wheels"] == ["torch"] and second["interpreter"].endswith("v/bin/python")
