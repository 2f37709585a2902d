"""The less usual ways to write an install: each is imported or reported, and none passes in silence."""

import pytest

FROM = "FROM almalinux:9\n"


def run_lines(lines):
    return {"Dockerfile": FROM + "".join(f"RUN {line}\n" for line in lines)}


def reported_lines(imported):
    messages = (finding["message"] for finding in imported.result.json["findings"])
    return {int(message.split(":")[1]) for message in messages if message.startswith("Dockerfile:")}


def test_pip_is_found_however_python_is_told_to_run_it(init):
    starts = [
        *("python3 -mpip", "python3 -Im pip", "python3 -u -W ignore -m pip", "python3 -m pip.__main__"),
        *("platform-python -m pip", "uv --directory /x pip", "uv --color never --config-file uv.toml pip"),
    ]
    imported = init(run_lines(f"{start} install p{n}" for n, start in enumerate(starts)))
    assert imported.last["wheels"] == [f"p{n}" for n in range(len(starts))]
    assert reported_lines(imported) == set()


def test_dnf_is_understood_under_its_other_names_and_options(init):
    starts = ["tdnf install", "dnf --rpmverbosity debug install", "dnf rei", "dnf dg", "yum update-to"]
    imported = init(run_lines(f"{start} p{n}" for n, start in enumerate(starts)))
    assert imported.last["rpms"] == [f"p{n}" for n in range(len(starts))]


def test_every_other_way_to_install_is_reported_on_its_line(init):
    lines = [
        *(
            "python3 setup.py install",
            "python3 get-pip.py",
            "python3 -m pipx install a",
            "micropipenv install",
        ),
        *(
            "pip-sync",
            "uvx a",
            "uv run --with a b",
            "uv run --no-sync pip install a",
            "uv python install 3.12",
        ),
        *(
            "uv --novel value pip install a",
            "dnf --novel value install a",
            "dnf dsync",
            "debuginfo-install a",
        ),
        *("dnf copr enable a/b", "dnf module disable a", "dnf module enable a", "rpm -Uvh --quiet a.rpm"),
        *("ls | xargs rpm -ivh", "cat a | python3 -", "source ./deps", "./install_deps", "$GET a"),
        *("python3 install_deps.py", "dnf install --installroot /r a", "pip install --target /t a"),
        *("dnf --enablerepo=crb,devel install a", "dnf config-manager --set-enabled devel"),
        *(
            "P=a; read P <f; dnf install $P",
            "[ -f x ] && exit 0; dnf install b",
            "PIP_CONSTRAINT=/c pip install a",
        ),
    ]
    reported = reported_lines(init(run_lines(lines)))
    assert [line for number, line in enumerate(lines, 2) if number not in reported] == []


def test_ordinary_build_steps_are_not_reported(init):
    lines = [
        *("./configure && make install", "/usr/bin/install a b", "python3 setup.py bdist_wheel", "rpm -qi a"),
        "rpm -e --test a",
        *(". /etc/os-release", "source /opt/rh/gcc-toolset-13/enable", "$CUDA_HOME/bin/nvcc -V"),
        *("python3 -m build", "python3 -c 'import a'", "uv run --no-sync a", "dnf install a || exit 1"),
        "dnf config-manager --set-enabled PowerTools epel ubi-9-appstream-rpms",
    ]
    assert init(run_lines(lines)).result.codes() == []


@pytest.mark.parametrize("content", ["#!/usr/bin/perl\n", b"\x7fELF\x02\x00\xff"])
def test_a_copied_program_that_is_no_shell_script_is_reported(init, content):
    imported = init({"Dockerfile": f"{FROM}COPY prepare /opt/\nRUN /opt/prepare", "prepare": content})
    assert imported.messages("import-left-out") == ["Dockerfile:3: `/opt/prepare` runs, and was not read"]


def test_an_unset_variable_is_empty(init):
    assert init(run_lines(["P=a; unset P; dnf install $P b"])).last["rpms"] == ["b"]


@pytest.mark.parametrize(
    "trigger", ["ONBUILD RUN true && \\\n dnf install b", "onbuild RUN <<E\ndnf install b\nE"]
)
def test_an_onbuild_install_is_reported_and_left_out(init, trigger):
    imported = init({"Dockerfile": f"{FROM}{trigger}\nRUN dnf install a"})
    assert imported.last["rpms"] == ["a"]
    (message,) = imported.messages("import-left-out")
    assert message.startswith("Dockerfile:3: with ONBUILD, dnf installs `b`")


def test_pips_and_uvs_variables_count_as_their_options(init):
    lines = "COPY c.txt /\nENV UV_TORCH_BACKEND=cu129 UV_CONSTRAINT=/c.txt\nRUN uv pip install torch"
    imported = init({"Dockerfile": FROM + lines, "c.txt": "numpy<2"})
    assert imported.last["constraints"] == ["numpy<2"]
    assert imported.toml["indexes"]["pytorch"]["url"].endswith("/cu129")


@pytest.mark.parametrize(
    "line",
    [
        "echo install_weak_deps=False >>/etc/dnf/dnf.conf",
        "dnf config-manager --save --setopt=install_weak_deps=0",
    ],
)
def test_weak_dependencies_stay_off_once_dnfs_settings_say_so(init, line):
    text = f"FROM almalinux:9 AS a\nRUN {line}\nFROM a AS b\nRUN dnf install b\n{FROM}RUN dnf install c"
    assert [stage.get("weak-deps") for stage in init({"Dockerfile": text}).stages.values()] == [
        None,
        None,
        True,
    ]


def test_a_parent_chosen_by_architecture_gives_each_its_own_packages(init):
    dockerfile = """
        FROM almalinux:9 AS root
        FROM root AS root-amd64
        RUN dnf install yasm
        FROM root AS root-arm64
        RUN dnf install libatomic
        FROM root-$TARGETARCH AS app
        RUN dnf install a
    """
    imported = init({"Dockerfile": dockerfile}, "--arch", "amd64", "--arch", "arm64")
    assert list(imported.stages) == ["root", "app"]
    assert (imported.last["parent"], imported.last["rpms"]) == ("root", ["a"])
    assert imported.last["arch"] == {"x86_64": {"rpms": ["yasm"]}, "aarch64": {"rpms": ["libatomic"]}}


def test_a_value_that_nothing_gave_is_marked_as_a_placeholder(init):
    def marked(imported):
        return [line.split()[0] for line in imported.text.splitlines() if "# PLACEHOLDER" in line]

    silent = init({"Dockerfile": "FROM example.org/base\nRUN pip install a"})
    assert marked(silent) == ["distro", "python"]
    assert [finding["hint"] for finding in silent.result.json["findings"]] == [
        "give --distro",
        "give --python",
    ]
    told = init({"Dockerfile": "FROM example.org/ubi9/python-311\nRUN pip install a"})
    assert (marked(told), told.target["python"]) == ([], "3.11")
    assert marked(init({}, "--python", "3.11")) == ["distro"]


def test_quotes_around_a_repository_files_values_are_not_part_of_them(init):
    imported = init({"a.repo": "[a]\nbaseurl=\"https://example.org/a\"\ngpgcheck='0'"})
    assert imported.toml["repos"]["a"] == {"baseurl": "https://example.org/a", "gpgcheck": False}


@pytest.mark.parametrize(
    ("path", "line", "interpreter"),
    [
        ("/opt/venv/bin:$PATH", "pip3 install a", "/opt/venv/bin/python"),
        ("/srv/bin:/app/.venv/bin/:$PATH", "python3 -m pip install a", "/app/.venv/bin/python"),
        ("$PATH:/opt/venv/bin", "pip3 install a", None),
        ("/opt/venv/bin:$PATH", "uv pip install --system a", None),
    ],
)
def test_a_venv_at_the_front_of_path_gets_the_wheels(init, path, line, interpreter):
    imported = init({"Dockerfile": f"{FROM}ENV PATH={path}\nRUN {line}\n"}, "--python", "3.12")
    assert imported.last.get("interpreter") == interpreter


def test_a_python_that_pyenv_compiles_is_reported(init):
    imported = init(run_lines(["pyenv versions", "pyenv install 3.12.3", "dnf install a"]))
    assert reported_lines(imported) == {3}


@pytest.mark.parametrize(
    "line",
    [
        *(r'echo -e "\033[32mok\033[0m"', "echo '\x1b[1;32mok\x1b[0m'", r"printf $'\e[0;31m%s\n' ok"),
        *(r"echo -e \e[1;32m[ok]", "echo \x1b[1;32m#", "echo \x1b[0;31m==>log", "echo ok\n\\"),
    ],
)
@pytest.mark.parametrize("dnf", ["dnf", "\\dnf"])
def test_colour_codes_and_backslashes_lose_no_install_beside_them(init, line, dnf):
    script = f"dnf install a\n{line}\n{dnf} install b\ndnf install c\n"
    assert init({"Dockerfile": f"{FROM}RUN <<EOF\n{script}EOF\n"}).last["rpms"] == ["a", "b", "c"]


@pytest.mark.parametrize("words", ["dnf install \x1b[32mb", "\x1b[32mdnf install b"])
def test_an_install_with_an_unseen_character_in_it_is_reported_on_its_line(init, words):
    imported = init(run_lines(["dnf install a", words]))
    assert (imported.last["rpms"], reported_lines(imported)) == (["a"], {3})


@pytest.mark.parametrize(
    ("name", "text", "hint"),
    [
        ("Dockerfile", f"{FROM}\x1b[32mRUN true\n", "line 2 has a colour code"),
        ("Dockerfile", f"{FROM}RUN\xa0true\n", "line 2 has a no-break space"),
        ("rpms.in.yaml", "```yaml\npackages: [a]\n```\n", "line 1 has Markdown's ```"),
        ("rpms.in.yaml", "# é\npackages:\n\t- a\n", "indent with spaces"),
        ("pyproject.toml", "```toml\n[project]\n```\n", "line 1 has Markdown's ```"),
    ],
)
def test_a_pasted_file_that_does_not_parse_gets_the_cause(init, name, text, hint):
    assert hint in init({name: text.encode()}, status=2).json["findings"][0]["hint"]


ONLY_ON_ROCKY = [
    'case "$OS" in rocky*) dnf install a ;; *) echo unsupported; exit 1 ;; esac',
    'true && cd / && mkdir b && case "$OS" in rocky*) dnf install a ;; *) echo no >&2 && exit 2 ;; esac',
    'die() { echo "$1"; exit 1; }; if [ "$OS" = rocky9 ]; then dnf install a; else die unsupported; fi',
    '[ "$OS" = rocky9 ] && dnf install a || { echo unsupported; exit 1; }',
]


@pytest.mark.parametrize("arg", ["OS", "OS=notset"])
@pytest.mark.parametrize("line", ONLY_ON_ROCKY)
def test_a_build_that_must_fail_without_its_arguments_is_reported(init, arg, line):
    files = {"Dockerfile": f"{FROM}ARG {arg}\nRUN {line}"}
    (message,) = init(files).messages("import-unknown")
    assert message.startswith("Dockerfile:3: the build reaches this `exit ")
    imported = init(files, "--build-arg", "OS=rocky9")
    assert (imported.last["rpms"], imported.result.codes()) == (["a"], [])


def test_an_exit_that_only_some_builds_reach_is_not_reported(init):
    lines = [
        *("ldd a | grep missing && exit 1", "ldd a | grep missing && { echo bad; exit 1; }"),
        *("ldd a | grep missing && echo bad && exit 1", "if ! nvcc -V; then exit 1; fi"),
        'case "$FROM_THE_IMAGE" in a) ;; *) exit 1 ;; esac',
        "V=3.7; IFS=. PARTS=($V); if [[ ${#PARTS[@]} != 2 ]]; then exit 1; fi",
        *("die() { exit 1; }; ldd a | grep missing && die", 'sh -c "exit 3" || true'),
    ]
    imported = init(run_lines(f"{line}; dnf install p{n}" for n, line in enumerate(lines)))
    assert imported.last["rpms"] == [f"p{n}" for n in range(len(lines))]
    assert imported.result.codes() == []


@pytest.mark.parametrize(
    "line", ["dnf swap git git-core", "rpm -e --nodeps git", "rpm -ev git", "pip install --no-deps a"]
)
def test_what_a_line_keeps_out_of_the_image_is_reported(init, line):
    (message,) = init(run_lines(["dnf install git", line])).messages("import-left-out")
    assert message.startswith("Dockerfile:3: ")


@pytest.mark.parametrize(
    ("later", "clashes"),
    [
        *(("six==1.17.0", True), ("Six>1.16", True), ("six==1.16", False), ("six==1.16.0+own", False)),
        *(("six", False), ("six==1.*", False), ("six==1.15; python_version < '3'", False)),
    ],
)
def test_a_later_line_that_replaces_a_pinned_wheel_is_a_conflict(init, later, clashes):
    lines = f'COPY r.txt /\nRUN pip3.12 install -r r.txt\nRUN pip3.12 install "{later}"'
    messages = init({"Dockerfile": FROM + lines, "r.txt": "six==1.16.0"}).messages("import-conflict")
    assert messages == [f"Dockerfile:4: {later.lower()} replaces six==1.16.0 of r.txt:1"] * clashes


@pytest.mark.parametrize(
    ("first", "later", "bound"),
    [
        ("pip3.12 install -r r.txt", "pip3.12 install -U six", "six==1.16.0"),
        ("pip3.12 install 'six<2'", "PIP_FORCE_REINSTALL=1 pip3.12 install six", "six<2"),
        ("pip3.12 install -c r.txt idna", "pip3.12 install six", "six==1.16.0"),
        ("dnf install -y git-2.43.5", "dnf upgrade -y git", "git-2.43.5"),
        ("pip3.12 install -c r.txt six", "pip3.12 install six", ""),
        ("pip3.12 install -r r.txt", "pip3.12 install -U -r r.txt", ""),
        ("pip3.12 install 'six>1'", "pip3.12 install -U six pip", ""),
    ],
)
def test_a_bound_that_a_later_line_leaves_behind_is_a_conflict(init, first, later, bound):
    files = {"Dockerfile": f"{FROM}COPY r.txt /\nRUN {first}\nRUN {later}", "r.txt": "six==1.16.0"}
    messages = init(files).messages("import-conflict")
    assert [f"keeps to {bound} of" in one for one in messages] == [True] * bool(bound)


def test_the_cuda_version_may_stand_in_the_name_of_the_image(init):
    assert init({"Dockerfile": "FROM example.org/base-cuda-12.9-rhel9:3.4.0"}).target["cuda"] == "12.9"
