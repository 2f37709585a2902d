# The table `sdists` has rows as `wheels` has, in the order of building. For each, builds.NAME.wheels has the wheels
# that build it, and builds.NAME.settings has lines of KEY VALUE.

# run_builder JOB ARGUMENT... Written for every Python from 3.6 on, with no package.
run_builder() {
    "$python" - "$wheel_root" "$@" <<'PYTHON'
import ctypes, glob, hashlib, os, re, shutil, struct, sys, sysconfig, tarfile, venv, zipfile

root, job, arguments = sys.argv[1], sys.argv[2], sys.argv[3:]


def settings(name, wanted):
    with open("builds.%s.settings" % name, encoding="utf-8") as file:
        lines = [line.rstrip("\n").partition(" ") for line in file]
    return [value for key, _, value in lines if key == wanted]


def stage_folders():
    if root:
        return [root + sysconfig.get_path(kind) for kind in ("purelib", "platlib")]
    return [folder for folder in sys.path if os.path.basename(folder) in ("site-packages", "dist-packages")]


def prepare(archive, folder, installer):
    """Unpacks the archive as FOLDER/source, and makes an empty environment, FOLDER/tools."""
    unpacked = folder + "/unpacked"
    if archive.endswith(".zip"):
        with zipfile.ZipFile(archive) as packed:
            for member in packed.infolist():
                path = packed.extract(member, unpacked)
                if member.external_attr >> 16 & 0o100:
                    os.chmod(path, 0o755)
    else:
        with tarfile.open(archive) as packed:
            packed.extraction_filter = getattr(tarfile, "data_filter", None)
            packed.extractall(unpacked)
    (top,) = os.listdir(unpacked)
    os.rename(os.path.join(unpacked, top), folder + "/source")
    venv.create(folder + "/tools", symlinks=True)
    if installer == "pip":  # the stage's pip runs in the new environment, and brings nothing else along
        import pip
        os.mkdir(folder + "/installer")  # apart, or a build wheel of pip would be written through the link
        os.symlink(os.path.dirname(pip.__file__), folder + "/installer/pip")
        add_paths(folder, "installer", [folder + "/installer"])


def add_paths(folder, name, paths):
    """Lets the environment import from more folders, after its own."""
    with open("%s/tools/lib/python%d.%d/site-packages/%s.pth" % (folder, *sys.version_info[:2], name), "w") as file:
        file.write("".join(path + "\n" for path in paths))


def cut_off_the_network():
    """A seccomp filter that refuses IP sockets to this process and its children. Unlike a network namespace,
    it needs no privilege, and a step of an image build has none."""
    arch, socket_call = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}[os.uname().machine]
    load, if_equal, answer = 0x20, 0x15, 0x06
    rules = [
        (load, 0, 0, 4), (if_equal, 0, 5, arch),
        (load, 0, 0, 0), (if_equal, 0, 3, socket_call),
        (load, 0, 0, 16), (if_equal, 2, 0, 2), (if_equal, 1, 0, 10),  # AF_INET, AF_INET6
        (answer, 0, 0, 0x7FFF0000),  # allow
        (answer, 0, 0, 0x00050000 | 101),  # ENETUNREACH
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp = 38, 22
    return not (prctl(no_new_privileges, word(1), word(0), word(0), word(0)) or prctl(set_seccomp, word(2), program))


def build(name, version, folder, installer):
    """Becomes the installer, which builds a wheel into FOLDER/built."""
    if settings(name, "against"):
        add_paths(folder, "stage", stage_folders())
    unwanted = ("PIP_", "UV_", "CUDALOCK_", "NETRC", "SSL_CLIENT_CERT", "PYTHONPATH")
    variables = {key: value for key, value in os.environ.items() if not key.startswith(unwanted)}
    variables.update(
        PATH=folder + "/tools/bin:" + os.environ["PATH"], HOME=folder + "/home", TMPDIR=folder + "/home",
        PIP_CONFIG_FILE=os.devnull, PIP_NO_INDEX="1", PYTHONHASHSEED="0", PYTHONDONTWRITEBYTECODE="1",
        # A wheel is a zip file, whose dates start in 1980.
        SOURCE_DATE_EPOCH=str(max(int(os.environ.get("SOURCE_DATE_EPOCH") or 0), 315532800)),
    )
    # rustup finds its toolchains in the real home.
    variables.setdefault("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    source = os.path.join(folder, "source", *settings(name, "subdirectory"))
    if not os.path.isfile(source + "/PKG-INFO"):  # an archive of a git tree, without its history
        variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = version
    variables.update(setting.split("=", 1) for setting in settings(name, "environment"))
    python, built = folder + "/tools/bin/python", folder + "/built"
    if installer == "pip":
        command = [python, "-m", "pip", "wheel", "--use-pep517", "--no-deps", "--no-cache-dir", "-w", built]
        command.append("--disable-pip-version-check")
    else:
        command = [shutil.which("uv"), "build", "--wheel", "--no-config", "--no-cache", "-p", python, "-o", built]
    if not cut_off_the_network():
        sys.stderr.write("cudalock: warning: this system has no seccomp, so the build of %s can reach the "
                         "network\n" % name)
        sys.stderr.flush()
    os.chdir(source)
    os.execve(command[0], command + ["--no-build-isolation", "--no-index", source], variables)


def describe(name, locked, folder):
    """Prints a row for the built wheel. Its version may add a local part, such as +cu128, to the locked one."""
    (path,) = glob.glob(glob.escape(folder) + "/built/*.whl")
    file = os.path.basename(path)
    built_name, version = file.split("-")[:2]
    public = [re.sub(r"(\.0)+$", "", text.partition("+")[0]) for text in (version, locked)]
    if re.sub(r"[-_.]+", "-", built_name).lower() != name or public[0] != public[1]:
        sys.exit("cudalock: the build gave " + file)
    digest = hashlib.sha256()
    with open(path, "rb") as wheel:
        for block in iter(lambda: wheel.read(1 << 20), b""):
            digest.update(block)
    print(name, version, file, os.path.getsize(path), digest.hexdigest())
    shutil.move(path, "downloads/" + file)


globals()[job](*arguments)
PYTHON
}

# Prints the rows of the sdists on the standard input, and of the wheels that build them.
with_build_wheels() {
    while read -r sdist rest; do
        printf '%s %s\n' "$sdist" "$rest"
        cat "builds.$sdist.wheels"
    done | sort -u
}

plan_sdists() {
    [ -s rpms.new ] && [ -z "$root" ] || brings_python=''
    if [ -n "$brings_python" ] && ! find_python; then
        cp sdists sdists.new
    else
        need_python
        run_helper missing sdists >sdists.new
    fi
    touch wheels.fetched
    with_build_wheels <sdists.new >sdists.fetched
    lacking sdists.fetched wheels.fetched | want_wheels
}

# build_sdist NAME VERSION FILE: builds and installs it. A subshell, so that its folder goes whatever happens.
build_sdist() (
    # Compilers record their paths, so a fixed one gives the same bytes each time.
    folder=${work%/*}/cudalock-build-$1
    mkdir -m 700 "$folder" 2>/dev/null || { folder=$work/build && mkdir "$folder"; }
    trap 'rm -rf "$folder"' EXIT
    trap 'exit 143' HUP INT TERM
    mkdir "$folder/home"
    say "building $1 $2 from source"
    run_builder prepare "downloads/$3" "$folder" "$installer" || fail 3 "cannot unpack $3 for its build"
    (
        python=$folder/tools/bin/python wheel_root=''
        unset PYTHONPATH
        run_installer "builds.$1.wheels" --no-compile
    )
    run_builder build "$1" "$2" "$folder" "$installer" || fail 1 "$1 $2 did not build, with no network" \
        "hint: a compiler or headers go in the stage's \`rpms\`; a missing module goes in \`build-requires\` of [builds.$1]"
    run_builder describe "$1" "$2" "$folder" >built || fail 1 "the archive of $1 did not build as $1 $2" \
        "hint: for an archive at a URL, give the right \`version\` in [builds.$1]"
    # pip can't remove a copy that an RPM owns.
    grep "^$1 " sdists >built.from
    if [ -n "$(run_helper foreign built.from)" ]; then
        run_installer built --ignore-installed
    else
        run_installer built
    fi
    run_helper mark built.from
)

install_sdists() {
    hash -r
    need_python
    run_helper missing sdists >sdists.new
    [ -s sdists.new ] || return 0
    need_installer
    with_build_wheels <sdists.new >sdists.needed
    cat wheels.fetched >>sdists.fetched
    lacking sdists.needed sdists.fetched | want_wheels
    download_all "no sdist was built"
    while read -r name version file rest; do
        build_sdist "$name" "$version" "$file" </dev/null
    done <sdists.new
    run_helper missing sdists >sdists.absent
    [ ! -s sdists.absent ] || fail 1 "$python does not find these projects as they were built" \
        "$(cut -d ' ' -f 1,2 sdists.absent | paste -s -d ,)"
    # An archive's metadata tells what its author's build needed, and this build may differ.
    [ "$installer" = pip ] && [ -z "$wheel_root" ] || return 0
    "$python" -m pip check --disable-pip-version-check 2>/dev/null | while read -r name problem; do
        name=$(printf '%s' "$name" | tr 'A-Z_.' 'a-z--')
        ! listed "$name" "$(cut -d ' ' -f 1 sdists.new)" ||
            say "warning: as built, $name $problem If it is needed, list it in \`dependencies\` of [builds.$name]."
    done
}
