"""Lines for which a block could leave another image: they stay, or the block does the same."""

import pytest

from support.deb_images import deb_base
from support.images import publish_statically
from support.sdists import backend, publish


@pytest.fixture
def ubuntu(adopt, apt_repo, server):
    apt_repo.add("a=1", "tzdata=1")
    publish_statically(server, "base:1", [deb_base("libc6=2.39", repos=[apt_repo])])
    adopt.project.manifest("")
    return adopt


def stays(adopt, lines, reason):
    result = adopt(f"FROM BASE\n{lines}\n", status=1)
    assert lines.split("\n")[-1] in adopt.outline().replace(adopt.origin, "ORIGIN")
    assert any(reason in finding["message"] for finding in result.json["findings"])


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("RUN useradd -m app\nUSER app\nRUN pip install torch", "~/.local"),
        ("ENV PIP_USER=1\nRUN pip install torch", "PIP_USER"),
        ("RUN PIP_TARGET=/deps pip install torch", "PIP_TARGET"),
        ("RUN pip config set global.target /deps\nRUN pip install torch", "global.target"),
        ("RUN pip install --user torch", "--user"),
        ("RUN umask 002 && pip install torch", "umask"),
        ("RUN source activate tools && pip install torch", "chooses a Python"),
        ("RUN . /opt/rh/rh-python38/enable && pip install torch", "chooses a Python"),
        ("RUN export PATH=/opt/conda/bin:$PATH && pip install torch", "chooses a Python"),
        ("RUN dnf install -y --setopt=tsflags=noscripts tool", "tsflags"),
        ('SHELL ["conda", "run", "-n", "tools", "sh", "-c"]\nRUN pip install torch', "torch"),
        ("RUN umask 077 && curl -o /opt/key ORIGIN/key", "no hash"),
    ],
)
def test_an_install_that_a_block_would_make_differently_stays(adopt, lines, reason):
    stays(adopt, lines, reason)


@pytest.mark.parametrize(
    "lines",
    [
        "USER 1001\nRUN pip install torch",
        "RUN useradd app\nUSER app\nRUN sudo pip install torch",
        "RUN useradd app\nUSER app\nUSER root\nRUN pip install torch",
        "ENV PIP_USER=false\nRUN umask 0022 && pip install torch",
        "RUN . /opt/rh/gcc-toolset-13/enable && PATH=/usr/local/cuda/bin:$PATH pip install torch",
    ],
)
def test_one_that_only_looks_so_goes(adopt, lines):
    adopt(f"FROM BASE\n{lines}\n")
    assert "pip install" not in adopt.outline()


def test_a_variable_for_a_packages_script_is_not_lost(ubuntu):
    stays(ubuntu, "RUN ACCEPT_EULA=Y apt-get install -y a", "ACCEPT_EULA")


def test_no_secret_of_pips_line_gets_into_the_manifest(adopt):
    adopt.index.add(backend())
    publish(adopt.index, "native", "1.0")
    line = "export HF_TOKEN=$GIVEN DATA=https://me:$GIVEN@example.org/ && JOBS=4 pip install native"
    adopt(f"FROM BASE\nARG GIVEN\nRUN {line}\n", "--build-arg=GIVEN=s3cr3t")
    assert adopt.manifest["builds"] == {"native": {"environment": ["JOBS=4"]}}
    assert not any(b"s3cr3t" in data for data in adopt.files().values())


@pytest.mark.parametrize(
    "step",
    [
        "ENV ACCEPT_EULA=Y",
        "RUN echo tzdata tzdata/Areas select Europe | debconf-set-selections",
        "RUN ./configure && make",
    ],
)
def test_a_later_install_does_not_move_above_a_step_that_minds(ubuntu, step):
    ubuntu(f"FROM BASE\nRUN apt-get install -y a\n{step}\nRUN apt-get install -y tzdata\n")
    ubuntu.expect(f"FROM BASE@PIN\n[base]\n{step}\n[base-2]\n")


def test_build_tools_do_not_get_into_the_list_of_packages_to_keep(ubuntu):
    line = (
        'RUN saved="$(apt-mark showmanual)" && apt-get update && apt-get install -y a && make'
        " && apt-mark auto '.*' && apt-mark manual $saved && apt-get purge -y --auto-remove"
    )
    stays(ubuntu, line, "installs a outside the lock")


def test_uv_takes_the_venv_of_its_folder(adopt):
    adopt("FROM BASE\nWORKDIR /app\nRUN uv venv\nRUN cd src && uv pip install torch\n")
    assert adopt.manifest["stages"]["base"]["interpreter"] == "/app/.venv/bin/python"


@pytest.mark.parametrize("edit", ["sed -i '/torch/d' requirements.txt", "python3 keep_torch.py"])
def test_requirements_that_the_build_has_changed_are_not_taken_as_they_were(adopt, edit):
    adopt.write("torch\nother\n", "requirements.txt")
    adopt.write("open('requirements.txt', 'w').write('other')\n", "keep_torch.py")
    lines = f"COPY requirements.txt keep_torch.py ./\nRUN {edit} && pip install -r requirements.txt"
    stays(adopt, lines, "only a build")
    assert adopt.project.wheels() == {}


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("pip install --break-system-packages torch", ["externally-managed:python3.12"]),
        ("PIP_BREAK_SYSTEM_PACKAGES=1 pip install torch", ["externally-managed:python3.12"]),
        ("pip install torch", None),
    ],
)
def test_leave_to_change_the_systems_python_is_kept(ubuntu, apt_repo, index, line, allowed):
    apt_repo.add("python3=3.12.3-1")
    ubuntu.project.manifest('[target]\npython = "3.12"', index.toml())
    ubuntu(f"FROM BASE\nRUN apt-get install -y python3 && {line}\n")
    assert ubuntu.manifest["stages"]["base"].get("allow") == allowed


@pytest.mark.parametrize(
    ("option", "docs"),
    [
        ("--nodocs", False),
        ("--no-docs", False),
        ("--setopt tsflags=nodocs", False),
        ("--setopt=tsflags=''", True),
    ],
)
def test_a_lines_choice_of_documentation_is_for_that_line_alone(adopt, option, docs):
    result = adopt(f"FROM BASE\nRUN dnf install -y {option} tool && dnf install -y extra\n")
    assert result.codes("warning") == []
    assert [stage.get("docs") for stage in adopt.manifest["stages"].values()] == [docs, None]
