# run_helper missing ROWS | foreign ROWS | mark ROWS | forget ROWS | divide ROWS | hold CONSTRAINTS INDEX
# Written for every Python from 3.6 on, with no package.
run_helper() {
    "$python" - "$wheel_root" "$@" <<'PYTHON'
import base64, collections, configparser, email, hashlib, os, re, shutil, sys, sysconfig, zipfile
from urllib.parse import unquote

root, job = sys.argv[1:3]
MARK = "cudalock-origin"


def project(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def version(text):
    text = re.sub(r"^([\d!.]+?)(\.0+)+(?![.\d]*\d)", r"\1", text.strip().lower())
    return [part.lstrip("0") for part in re.findall(r"\d+|[a-z]+|\+", text)]


def installed():
    """The version and the dist-info folder that Python finds first of each project. The version is None where
    no installer has a list of its files."""
    found = {}
    folders = [root + sysconfig.get_path(kind) for kind in ("purelib", "platlib")] if root else sys.path
    for folder in filter(os.path.isdir, folders):
        here = {}
        for entry in sorted(os.listdir(folder)):
            stem, kind = os.path.splitext(entry)
            name, path = project(stem.split("-")[0]), os.path.join(folder, entry)
            if kind == ".egg-info":
                here.setdefault(name, ([] if os.path.isfile(path + "/installed-files.txt") else None, path))
            elif kind == ".dist-info" and os.path.isfile(path + "/METADATA"):
                with open(path + "/METADATA", encoding="utf-8", errors="replace") as file:
                    fields = email.message_from_file(file)
                own = version(fields.get("Version", "")) if os.path.isfile(path + "/RECORD") else None
                here.setdefault(project(fields.get("Name", "")), (own, path))
        found = dict(here, **found)
    return found


def write_mark(folder, mark):
    digest = base64.urlsafe_b64encode(hashlib.sha256(mark).digest()).decode().rstrip("=")
    with open(os.path.join(folder, MARK), "wb") as file:
        file.write(mark)
    with open(os.path.join(folder, "RECORD"), "a") as file:  # so that it goes when the project does
        file.write("%s/%s,sha256=%s,%d\n" % (os.path.basename(folder), MARK, digest, len(mark)))


def mark_in(folder):
    path = os.path.join(folder, MARK)
    return open(path, "rb").read() if os.path.isfile(path) else None


def contents(file):
    """What a wheel costs to install, as bytes to unpack, and each path that it writes: True unless empty."""
    with zipfile.ZipFile("downloads/" + file) as wheel:
        members, scheme = wheel.infolist(), re.compile(r"^[^/]+\.data/(purelib/|platlib/|data/)?")
        paths = {scheme.sub("", one.filename): one.file_size > 0 for one in members}
        for path in filter(re.compile(r"[^/]+\.dist-info/entry_points\.txt$").match, sorted(paths)):
            sections = re.findall(rb"_scripts\]([^=]*=(?:(?!\n\s*\[).)*)", wheel.read(path), re.S)
            for name in re.findall(rb"([\w.-]+) *=", b"\n".join(sections)):
                paths["bin/" + name.decode()] = True
    cost = sum(one.file_size * (60 if one.filename.endswith(".py") else 1) for one in members)
    return cost, {re.sub("^scripts/", "bin/", path): has_bytes for path, has_bytes in paths.items()}


def divide(rows):
    """Writes the rows that can be installed side by side to part.N, and prints the others: those that replace
    a version, or write another's file. The parts don't depend on the cores, or the bytecode would too.
    pip's own row goes to wheels.last, so that one version of pip installs everything."""
    found = installed()
    wheels = [(row, *contents(row.split()[2])) for row in rows]
    writers = collections.Counter(path for _, _, paths in wheels for path in paths)
    shared = {path for _, _, paths in wheels for path in paths if paths[path] and writers[path] > 1}
    costs = {row: cost for row, cost, paths in wheels if row.split()[0] not in found and shared.isdisjoint(paths)}
    # More parts than this would only wait for the largest wheel, or spend their time on starting pip.
    count = min(8, -(-sum(costs.values()) // max([100 << 20, *costs.values()])))
    if count < 2:
        sys.stdout.writelines(rows)
        return
    parts = [[] for _ in range(count)]
    for row in sorted(costs, key=lambda row: (-costs[row], row)):
        min(parts, key=lambda part: sum(map(costs.get, part))).append(row)
    for number, part in enumerate(parts):
        with open("part.%d" % number, "w") as file:
            file.writelines(part)
    with open("wheels.last", "w") as last:
        for row in (row for row in rows if row not in costs):
            (last if row.split()[0] == "pip" else sys.stdout).write(row)


if job == "divide":
    divide(open(sys.argv[3]).readlines())
elif job != "hold":
    found = installed()
    with open(sys.argv[3]) as table:
        for row in table:
            name, locked, saved_as, _, sha256, file_name = row.split()[:6]
            present, folder = found.get(name, ([], os.devnull))
            # A version can't tell the builds of an sdist apart, nor those of a wheel whose METADATA lacks its
            # local version. Both are saved under another name than their own, and get a mark once installed.
            mark = ("%s %s\n" % (saved_as, sha256)).encode() if saved_as != unquote(file_name) else None
            is_there = mark_in(folder) == mark and (mark or present == version(locked))
            if job == "mark":
                if mark and present:
                    write_mark(folder, mark)
                elif mark_in(folder):  # below an install root, pip removes nothing
                    os.remove(os.path.join(folder, MARK))
            elif job == "forget":
                if present == version(locked) and not os.path.exists(os.path.join(folder, "INSTALLER")):
                    shutil.rmtree(folder)
            elif present is None or (job == "missing" and not is_there):
                sys.stdout.write(row)
else:
    path = os.path.join(root + sys.prefix, "pip.conf")
    settings = configparser.RawConfigParser()
    settings.read(path)
    settings.read_dict({"install": {"constraint": sys.argv[3]}})
    if sys.argv[4]:
        settings.set("install", "index-url", sys.argv[4])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        settings.write(file)
PYTHON
}

# Sets $python, or $why.
find_python() {
    # An install root is no reason to change the host's own Python, unless the user names it.
    if [ -n "${CUDALOCK_PYTHON:-}" ]; then wheel_root=''; else wheel_root=$root; fi
    python=$interpreter
    if [ -z "$python" ] || [ -n "$wheel_root" ]; then
        # python3 is an active venv's, if there is one, and the one to name if neither fits.
        for python in python3 "python$wanted_python" python3; do
            [ "$(python_version)" != "$wanted_python" ] || break
        done
    fi
    found=$(python_version)
    why="$python is Python $found"
    [ -n "$found" ] || why="$python does not run"
    [ "$found" = "$wanted_python" ]
}

python_version() {
    "$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null || true
}

need_python() {
    find_python || fail 1 "the wheels are locked for Python $wanted_python, and $why" \
        "hint: name the right one in the stage's \`interpreter\` or in CUDALOCK_PYTHON"
}

need_installer() {
    if "$python" -c 'import pip' 2>/dev/null; then
        installer=pip
    elif [ -z "$wheel_root" ] && command -v uv >/dev/null; then
        installer=uv
    else
        fail 3 "$python has no pip" "hint: add its pip package to the stage's RPMs, or use a venv"
    fi
}

# Adds the rows on the standard input to the downloads.
want_wheels() {
    while read -r name version file size sha256 rest; do
        printf '%s %s %s %s %s\n' "$size" "$sha256" "$name-$version" "downloads/$file" "$rest"
    done >>downloads.wanted
}

plan_wheels() {
    [ -s rpms.new ] && [ -z "$root" ] || brings_python=''
    if [ -n "$brings_python" ] && ! find_python; then
        say "Python is checked after the RPMs, since it is one of them"
        cp wheels wheels.fetched
    else
        need_python
        run_helper missing wheels >wheels.fetched
        [ ! -s wheels.fetched ] || [ -n "$brings_python" ] || need_installer
        [ -z "$wheel_root" ] || [ -z "$interpreter" ] ||
            say "warning: the wheels go below the install root where the host's $python has them, and $interpreter" \
                "may not look there; to choose the place, set CUDALOCK_PYTHON"
    fi
    want_wheels <wheels.fetched
}

# become_installer ROWS [PIP_OPTION]
become_installer() {
    requirements=$1.txt
    while read -r name version file size sha256 rest; do
        printf '%s==%s --hash=sha256:%s\n' "$name" "$version" "$sha256"
    done <"$1" >"$requirements"
    if [ "$installer" = uv ]; then
        set -- uv pip install --python "$(command -v "$python")" --no-config --no-cache --link-mode copy
    else
        set -- "$python" -m pip install --no-cache-dir --disable-pip-version-check --no-warn-script-location \
            ${2:+"$2"} ${wheel_root:+--root "$wheel_root" --ignore-installed}
    fi
    # A held parent's constraints must not stop this stage's own changes. The image's own folder of wheels may
    # have a build that outranks the locked one, as 2.13.0+cpu does 2.13.0.
    exec env -u PIP_CONSTRAINT -u UV_CONSTRAINT -u PIP_FIND_LINKS -u UV_FIND_LINKS \
        PIP_CONFIG_FILE=/dev/null PIP_ROOT_USER_ACTION=ignore TMPDIR="$work" \
        "$@" --require-hashes --no-deps --no-index --find-links downloads --force-reinstall -r "$requirements"
}

run_installer() {
    [ ! -s "$1" ] || (become_installer "$@") || fail 1 "$installer did not install the locked wheels"
}

# pip unpacks and compiles on one core, so several run at once. One that trips over another runs again alone.
install_side_by_side() {
    if [ "$installer" = uv ] || ! run_helper divide "$1" >wheels.alone 2>/dev/null; then
        run_installer "$1" # which names what is wrong with a wheel
        return
    fi
    run_installer wheels.alone
    part=0
    while [ -f "part.$part" ]; do
        become_installer "part.$part" --ignore-installed >"part.$part.log" 2>&1 &
        workers="$workers $!" part=$((part + 1))
    done
    part=0 failed_parts=''
    for worker in $workers; do
        if wait "$worker"; then cat "part.$part.log"; else failed_parts="$failed_parts $part"; fi
        part=$((part + 1))
    done
    workers=''
    for part in $failed_parts; do
        run_installer "part.$part" --ignore-installed
    done
    run_installer wheels.last
}

# A pip that stops halfway leaves a wheel that looks installed, but lacks its scripts. The next run must redo it.
forget_unfinished_wheels() {
    [ ! -f "$work/pip.running" ] || run_helper forget wheels.new || true
}

install_wheels() {
    hash -r # the RPMs may have brought another Python, or changed what this one has
    need_python
    run_helper missing wheels >wheels.new
    [ -s wheels.new ] || return 0
    need_installer
    lacking wheels.new wheels.fetched | want_wheels
    download_all "no wheel was installed"
    # pip can't remove a copy that an RPM owns, and needn't: its own folder comes first on Python's path.
    run_helper foreign wheels >wheels.foreign
    lacking wheels.new wheels.foreign >wheels.plain
    [ "$installer" = uv ] || : >pip.running
    install_side_by_side wheels.plain
    run_installer wheels.foreign --ignore-installed
    rm -f pip.running
    run_helper mark wheels.new
    run_helper missing wheels >wheels.absent
    [ ! -s wheels.absent ] || fail 1 "$python does not find these wheels at their locked versions" \
        "$(cut -d ' ' -f 1,2 wheels.absent | paste -s -d ,)"
}
