#!/bin/sh
# Installs exactly the locked files of release stored, stage runtime.
# Written by `cudalock emit`. Change the manifest, not this file.
#
#   CUDALOCK_SNAPSHOT     a snapshot's URL or folder, used in place of the origins
#   CUDALOCK_MIRRORS      FROM=TO pairs of URL prefixes, with white space between them
#   CUDALOCK_PYTHON       the interpreter that gets the wheels
#   CUDALOCK_INSTALLROOT  a folder to install into, in place of /
#   CUDALOCK_LOCKS_DIR    where the lock's relative paths start
#   CUDALOCK_JOBS, CUDALOCK_TIMEOUT, CUDALOCK_RETRY_DELAY  downloads at once, and seconds
#   NETRC, CUDALOCK_CA, SSL_CLIENT_CERT  files with logins, more authorities, and a client's certificate
#
# Exit status: 0 installed, 1 a check failed, 2 bad usage, 3 a download or a program failed.

title="release stored, stage runtime"
releasever="9"
wanted_python="3.12"
hold="yes"
constraints_file="/etc/cudalock/constraints-base.txt"
snapshot_index="releases/stored/simple"
snapshot=""
interpreter="python3.12"
locks_dir=""
snapshot=${CUDALOCK_SNAPSHOT:-$snapshot}
interpreter=${CUDALOCK_PYTHON:-$interpreter}
locks_dir=${CUDALOCK_LOCKS_DIR:-$locks_dir}

write_tables() {
    case $1 in
        x86_64)
            erases="" brings_python=""
            cat >wheels <<'.END'
filelock 3.20.0 filelock-3.20.0-py3-none-any.whl 799 cc1245a5d0a9bcb2f9bfa52457b3dab1dcafa755800ad560bbf0c0dbb5a5f48b filelock-3.20.0-py3-none-any.whl https://stand-in.invalid/simple/files/filelock-3.20.0-py3-none-any.whl
torch 2.14.0+cu132 torch-2.14.0+cu132-cp312-cp312-manylinux_2_28_x86_64.whl 874 2d00d1fde10c3a65d0a1f8ab005e7c6ce10667f17ad6d904eb5378cfa306ef5b torch-2.14.0%2Bcu132-cp312-cp312-manylinux_2_28_x86_64.whl https://stand-in.invalid/whl/files/torch-2.14.0%2Bcu132-cp312-cp312-manylinux_2_28_x86_64.whl
.END
            cat >constraints <<'.END'
filelock==3.20.0
torch==2.14.0+cu132
.END
            ;;
        *) fail 1 "this machine is $1, and the lock is for x86_64" ;;
    esac
}

set -euf # -f: lists are split at white space on purpose, and must never be globbed
umask 022
unset LANGUAGE CDPATH
export LC_ALL=C.UTF-8

say() {
    printf 'cudalock: %s\n' "$*" >&2
}

# fail STATUS MESSAGE [DETAIL...]
fail() {
    say "error: $2"
    status=$1
    shift 2
    [ $# -eq 0 ] || printf '  %s\n' "$@" >&2
    exit "$status"
}

counted() {
    if [ "$1" -eq 1 ]; then echo "1 $2"; else echo "$1 $2s"; fi
}

need() {
    for program; do
        command -v "$program" >/dev/null || fail 3 "this script needs $program" "hint: start from an image that has it"
    done
}

absolute() {
    case $1 in
        '' | /*) printf '%s' "$1" ;;
        *) printf '%s/%s' "$PWD" "$1" ;;
    esac
}

# listed WORD LIST: whether LIST has WORD on a line of its own
listed() {
    case "$newline$2$newline" in
        *"$newline$1$newline"*) return 0 ;;
    esac
    return 1
}

# lacking A B: the lines of file A that file B lacks
lacking() {
    sort -u "$2" >lacking.sorted
    sort -u "$1" | comm -23 - lacking.sorted
}

# put FILE: replace FILE with the standard input, in one step
put() {
    mkdir -p "${1%/*}"
    cat >"$1.cudalock"
    mv -f "$1.cudalock" "$1"
}

clean_up() {
    for worker in $workers; do
        kill "$worker" 2>/dev/null || true
    done
    wait
    restore_dnf5_locks
    cd /
    rm -rf "$work" ${dnf_scratch:+"$dnf_scratch"}
}

main() {
    [ $# -eq 0 ] || fail 2 "this script takes no arguments" "hint: its first lines list the variables that it reads"
    newline='
'
    workers='' dnf_scratch=''
    root=$(absolute "${CUDALOCK_INSTALLROOT:-}")
    root=${root%/}
    work=$(absolute "$(mktemp -d "${TMPDIR:-/var/tmp}/cudalock.XXXXXX")")
    [ -n "$work" ] || fail 3 "cannot make a scratch folder" "hint: set TMPDIR"
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' HUP TERM
    read_download_settings
    case $interpreter in
        */*) interpreter=$(absolute "$interpreter") ;;
    esac
    cd "$work"
    mkdir downloads keys
    touch rpms wheels downloads.wanted rpms.new
    write_tables "$(uname -m)"

    [ ! -f rpms.expected ] || plan_rpms
    [ ! -s wheels ] || plan_wheels
    download_all "nothing was installed"
    [ ! -f rpms.expected ] || install_rpms
    [ ! -s wheels ] || install_wheels
    [ -z "$hold" ] || hold_packages
    say "$title is installed: $(counted "$(wc -l <rpms)" RPM) and $(counted "$(wc -l <wheels)" wheel), as locked"
}

# A folder as a file: URL. A URL stays as it is.
as_url() {
    case $1 in
        '') return ;;
        *://*) rest=$1 special=' ' url='' ;;
        *) rest=$(absolute "$1") special=' %#?' url=file:// ;;
    esac
    while [ -n "$rest" ]; do
        letter=${rest%"${rest#?}"}
        rest=${rest#?}
        case $special in
            *"$letter"*) letter=$(printf '%%%02X' "'$letter") ;;
        esac
        url=$url$letter
    done
    printf '%s' "${url%/}"
}

without_login() {
    site=${1#*://}
    site=${site%%/*}
    case $site in
        *@*) printf '%s://%s%s' "${1%%://*}" "${site##*@}" "${1#*://"$site"}" ;;
        *) printf '%s' "$1" ;;
    esac
}

# secret NAME FALLBACK: the file of a build's secret mount, or else FALLBACK
secret() {
    if [ -s "/run/secrets/$1" ]; then printf '%s' "/run/secrets/$1"; else absolute "$2"; fi
}

read_download_settings() {
    jobs=${CUDALOCK_JOBS:-8} timeout=${CUDALOCK_TIMEOUT:-30} delay=${CUDALOCK_RETRY_DELAY:-1}
    case $jobs in
        0* | *[!0-9]*) fail 2 "CUDALOCK_JOBS must be a whole number, 1 or more" ;;
    esac
    case $timeout$delay in
        *[!0-9.]*) fail 2 "CUDALOCK_TIMEOUT and CUDALOCK_RETRY_DELAY must be numbers of seconds" ;;
    esac
    timeout=${timeout%%.*}
    [ "${timeout:-0}" -gt 0 ] || timeout=1
    snapshot=$(as_url "$snapshot")
    locks_dir=$(as_url "$locks_dir")
    mirrors=''
    for pair in ${CUDALOCK_MIRRORS:-}; do
        case $pair in
            *://*=?*) from=${pair%%=*} mirrors="$mirrors ${from%/}=$(as_url "${pair#*=}")" ;;
            *) fail 2 "CUDALOCK_MIRRORS is not a list of FROM=TO, with a URL before each sign" ;;
        esac
    done
    netrc=$(secret netrc "${NETRC:-}")
    client_certificate=$(secret client-cert "${SSL_CLIENT_CERT:-}")
    authorities=$(secret ca "${CUDALOCK_CA:-}")
    if [ -n "$authorities" ]; then
        cat "$authorities" >"$work/ca.pem" || fail 2 "cannot read the certificates of CUDALOCK_CA"
        authorities=$work/ca.pem
        for bundle in "${CURL_CA_BUNDLE:-}" "${SSL_CERT_FILE:-}" \
            /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
            [ ! -r "$bundle" ] || { echo && cat "$bundle"; } >>"$authorities"
        done
    fi
}

# Sets $places: where to ask for $sha256. The snapshot stands in for all others, and a mirror for what it covers.
find_places() {
    [ -z "$snapshot" ] || urls=$snapshot/files/$sha256/$saved
    places=''
    for url in $urls; do
        case $url in
            ./*) url=$locks_dir${url#.} ;;
        esac
        place=$url covered=''
        for pair in $mirrors; do
            from=${pair%%=*}
            case $url in
                "$from" | "$from"[/?]*) [ ${#from} -lt ${#covered} ] || covered=$from place=${pair#*=}${url#"$from"} ;;
            esac
        done
        places="$places${places:+ }$place"
    done
}

# In the background, since a shell acts on signals only between commands or in `wait`.
run_curl() {
    curl --silent --show-error --fail --globoff --location --max-redirs 10 --proto-redir =http,https \
        --connect-timeout "$timeout" --speed-time "$timeout" --speed-limit 1 \
        --netrc-optional ${netrc:+--netrc-file "$netrc"} ${authorities:+--cacert "$authorities"} \
        ${client_certificate:+--cert "$client_certificate"} "$@" &
    transfer=$!
    wait "$transfer"
}

size_of() {
    if [ -f "$1" ]; then wc -c <"$1"; else echo 0; fi
}

# Ask $place for $file. Sets $why, and $verdict: done, again (at once), fault (may pass), missing or mismatch.
ask_place() {
    had=$(size_of "$file") status=0 verdict=fault
    run_curl --continue-at - --max-filesize $((2 * size + 1048576)) --write-out '%{http_code}' \
        --output "$file" --url "$place" >"$sha256.code" 2>"$sha256.error" || status=$?
    why=$(head -n 1 "$sha256.error")
    case $status:$(cat "$sha256.code") in
        0:*)
            actual=$(sha256sum <"$file" || true)
            if [ "${actual%% *}" = "$sha256" ]; then
                verdict='done'
                return
            fi
            case $had:$(head -c 256 "$file" | tr -cd '[:graph:]' | tr '[:upper:]' '[:lower:]') in
                0:'<!doctypehtml'* | 0:'<html'*) why='a web page came in place of the file; is a login needed?' ;;
                0:*) verdict=mismatch why="it has other bytes, with sha256 ${actual%% *}" ;;
                *) verdict=again ;; # the first part may have come from another file
            esac
            rm -f "$file"
            ;;
        22:416 | 33:* | 36:*) # no resuming here
            [ "$had" -eq 0 ] || verdict=again
            rm -f "$file"
            ;;
        22:408 | 22:429 | 22:5??) ;;
        22:* | 37:*) verdict=missing ;;
        63:*) verdict=mismatch why='it is much larger than the locked file' ;;
        6:* | 7:* | 28:000) : >"$unreachable" ;;
        *)
            have=$(size_of "$file")
            [ "$have" -le "$furthest" ] || verdict=again furthest=$have
            ;;
    esac
}

# Try each of $places in up to five rounds. Leaves the reasons in `failed.*` if none has the locked bytes.
download_one() {
    furthest=0 restarts=0 pause=$delay mismatch='' reasons=''
    for round in 1 2 3 4 5; do
        faulty='' faults=''
        for place in $places; do
            site=${place#*://}
            site=${site%%/*}
            unreachable=unreachable.${site##*@}
            verdict=again
            if [ "$round" -eq 1 ] && [ -e "$unreachable" ]; then verdict=fault why=''; fi
            while [ $verdict = again ] && [ $restarts -lt 100 ]; do
                ask_place
                [ $verdict != again ] || restarts=$((restarts + 1))
            done
            [ $verdict != 'done' ] || return 0
            reason="  $(without_login "$place"): $why$newline"
            case $verdict in
                missing) reasons=$reasons$reason ;;
                mismatch) reasons=$reasons$reason mismatch=yes ;;
                *) faults=$faults$reason faulty="$faulty $place" ;;
            esac
        done
        places=$faulty
        if [ -z "$places" ] || [ "$round" -eq 5 ]; then break; fi
        # shellcheck disable=SC2086 # sleep adds its arguments up, and sh can't multiply fractions
        sleep $pause
        pause="$pause $pause"
    done
    [ -n "$faulty" ] || [ -z "$mismatch" ] || : >mismatch
    printf 'cudalock: error: no place gave %s with sha256 %s\n%s' "$name" "$sha256" "$reasons$faults" >"failed.$sha256"
    return 1
}

# One curl asks each file's first place, over one connection. Whatever that leaves is fetched with more care.
download_share() {
    transfer='' largest=0
    trap 'kill $transfer 2>/dev/null; wait; exit 143' TERM
    while read -r size sha256 name file saved urls; do
        find_places
        printf 'url = %s\noutput = %s\n' "${places%% *}" "$file" >>"$1.curl"
        printf '%s  %s\n' "$sha256" "$file" >>"$1.sums"
        [ "$size" -le "$largest" ] || largest=$size
    done <"$1"
    run_curl --fail-early --max-filesize $((2 * largest + 1048576)) --config "$1.curl" 2>/dev/null || true
    good=$(sha256sum --check "$1.sums" 2>/dev/null) && return
    while read -r size sha256 name file saved urls; do
        ! listed "$file: OK" "$good" || continue
        [ ! -e give-up ] || return 1
        [ "$(size_of "$file")" -lt "$size" ] || rm -f "$file"
        find_places
        download_one || { : >give-up && return 1; }
    done <"$1"
}

download_hint() {
    if [ -n "$snapshot" ]; then
        echo "check CUDALOCK_SNAPSHOT, and that \`cudalock snapshot\` has run there since the lock last changed"
        return
    fi
    case $1 in
        */data/signed/*) echo "Koji prunes its signed copies; \`cudalock snapshot\` rebuilds them, for CUDALOCK_SNAPSHOT" ;;
        *) echo "set CUDALOCK_SNAPSHOT or CUDALOCK_MIRRORS to a copy; \`cudalock verify\` tells what changed upstream" ;;
    esac
}

# download_all OUTCOME: fetch and empty downloads.wanted, or fail and tell the outcome
download_all() {
    [ -s downloads.wanted ] || return 0
    need curl
    count=0 bytes=0 shares=''
    sort -rn downloads.wanted >downloads.sorted
    : >downloads.wanted
    (set +f && rm -f share.*)
    while read -r size rest; do
        printf '%s %s\n' "$size" "$rest" >>"share.$((count % jobs))"
        [ $count -ge "$jobs" ] || shares="$shares share.$count"
        count=$((count + 1)) bytes=$((bytes + size))
    done <downloads.sorted
    say "downloading $(counted "$count" file), $(numfmt --to=si --suffix=B $bytes)"
    for share in $shares; do
        download_share "$share" &
        workers="$workers $!"
    done
    complete=yes
    for worker in $workers; do
        wait "$worker" || complete=''
    done
    workers=''
    [ -z "$complete" ] || return 0
    failures=$(set +f && cat failed.*) || true
    printf '%s\n' "$failures" >&2
    hint="hint: $(download_hint "$failures")"
    [ ! -e mismatch ] || fail 1 "a file is not the locked one, so $1" "$hint"
    fail 3 "a download failed, so $1" "$hint"
}

run_rpm() {
    rpm --root "${root:-/}" "$@"
}

list_installed() {
    run_rpm --query --all --queryformat '%{NAME}-%|EPOCH?{%{EPOCH}}:{0}|:%{VERSION}-%{RELEASE}.%{ARCH}\n' >rpms.raw ||
        fail 3 "rpm cannot read its database"
    while read -r nevra; do
        case $nevra in
            gpg-pubkey-*) ;;
            *-0:*) printf '%s\n' "${nevra%%-0:*}-${nevra#*-0:}" ;;
            *) printf '%s\n' "$nevra" ;;
        esac
    done <rpms.raw >"$1"
}

names_in() {
    while read -r nevra; do
        printf '%s\n' "${nevra%-*-*}"
    done <"$1"
}

# No repository and no plugin has a say, and no cache or log stays behind.
run_dnf() {
    "$dnf" --assumeyes ${root:+--installroot="$root"} --releasever="$releasever" \
        --setopt=reposdir="$work/no-repositories" --setopt=plugins=0 --setopt=disable_excludes="$all_excludes" \
        --setopt=cachedir="$dnf_state" --setopt=logdir="$dnf_state" "$@"
}

plan_rpms() {
    need rpm
    dnf=$(command -v dnf || command -v dnf5) || need dnf
    case $(readlink -f "$dnf") in
        */dnf5) dnf5=yes all_excludes='*' ;;
        *) dnf5='' all_excludes=all ;;
    esac
    [ -z "$root" ] || mkdir -p "$root"
    list_installed rpms.before
    before=$(cat rpms.before)
    while read -r nevra reason keyring size sha256 rest; do
        ! listed "$nevra" "$before" || continue
        printf '%s %s %s %s\n' "$nevra" "$reason" "$keyring" "downloads/$sha256.rpm" >>rpms.new
        printf '%s %s %s %s %s\n' "$size" "$sha256" "$nevra" "downloads/$sha256.rpm" "$rest" >>downloads.wanted
    done <rpms
    [ ! -s rpms.new ] || [ "$(id -u)" -eq 0 ] ||
        fail 2 "installing RPMs needs root" "hint: in a Dockerfile, put \`USER root\` before this step"
}

# Each file against its own repository's keys, in a scratch database: a failure must change nothing.
check_signatures() {
    touch verdicts
    while read -r nevra reason keyring file; do
        printf '%s\n' "$file" >>"signed-by.$keyring"
        [ "$keyring" = - ] || printf '%s: digests signatures OK\n' "$file" # an unsigned file gets `digests OK`
    done <rpms.new >verdicts.wanted
    keyrings=$(cut -d ' ' -f 3 rpms.new | sort -u)
    for keyring in $keyrings; do
        [ "$keyring" != - ] || continue
        mkdir "keyring.$keyring"
        rpm --dbpath "$work/keyring.$keyring" --import "keys/$keyring" || fail 1 "rpm refuses a key of repository $keyring"
        # shellcheck disable=SC2046
        rpm --dbpath "$work/keyring.$keyring" --checksig $(cat "signed-by.$keyring") >>verdicts || true
    done
    unproven=$(lacking verdicts.wanted verdicts | cut -d : -f 1)
    set --
    while read -r nevra reason keyring file; do
        ! listed "$file" "$unproven" || set -- "$@" "$nevra has no good signature by a key of repository $keyring"
    done <rpms.new
    [ $# -eq 0 ] || fail 1 "a signature check failed, so nothing was installed" "$@"
}

# Another version of a locked package may give way to it. Every other package must stay, unless the lock lists it.
find_protected() {
    cut -d ' ' -f 1 rpms.new >nevras.new
    names_in nevras.new >names.new
    lacking rpms.before rpms.removed >nevras.kept
    names_in nevras.kept >names.kept
    lacking names.kept names.new >names.protected
}

# dnf lets an obsoleter replace even a protected package, so ask rpm, which reports each when it isn't upgrading.
check_obsoletes() {
    [ -s names.protected ] || return 0
    protected=$(cat names.protected)
    # shellcheck disable=SC2046
    run_rpm --install --test --force --nosignature --nodigest --ignoresize $(cut -d ' ' -f 4 rpms.new) >rehearsal 2>&1 || true
    set --
    while read -r name rest; do
        case " $rest" in
            *' is obsoleted by (installed) '*) ;;
            *' is obsoleted by '*) ! listed "$name" "$protected" || set -- "$@" "$name $rest" ;;
        esac
    done <rehearsal
    [ $# -eq 0 ] || fail 1 "a package would be removed that the lock doesn't list, so nothing was installed" "$@" \
        "hint: lock this stage on the image that it really starts from"
}

# dnf5's version locks are built in, and no option lifts them.
restore_dnf5_locks() {
    [ ! -f "$work/versionlock.toml" ] || mv -f "$work/versionlock.toml" "$root/etc/dnf/versionlock.toml"
}

run_transaction() {
    dnf_scratch=$(mktemp -d "${root:-$work}/.cudalock.XXXXXX")
    dnf_state=$dnf_scratch
    [ -n "$dnf5" ] || dnf_state=${dnf_scratch#"$root"} # dnf 4 puts the install root in front
    mkdir no-repositories
    set -- --setopt=install_weak_deps=0 --setopt=clean_requirements_on_remove=0 --setopt=installonly_limit=0 \
        --setopt=obsoletes=1
    if [ -n "$erases" ]; then
        set -- "$@" --allowerasing --setopt=protected_packages="$(paste -s -d , names.protected)"
    fi
    # One unsigned file would fail the whole transaction; the signed ones are checked by now.
    if listed - "$keyrings"; then set -- "$@" --setopt=localpkg_gpgcheck=0; else set -- "$@" --setopt=localpkg_gpgcheck=1; fi
    for keyring in $keyrings; do
        [ "$keyring" = - ] || run_rpm --import "$work/keys/$keyring"
    done
    [ -z "$dnf5" ] || [ ! -f "$root/etc/dnf/versionlock.toml" ] || mv "$root/etc/dnf/versionlock.toml" .
    # shellcheck disable=SC2046
    run_dnf install "$@" $(cut -d ' ' -f 4 rpms.new) || fail 1 "dnf did not install the locked packages" \
        "hint: the image may differ from the one that the stage was locked on"
    restore_dnf5_locks
}

# dnf takes every file on its command line for the user's own choice.
mark_dependencies() {
    known=$(names_in rpms.before)
    while read -r nevra reason rest; do
        [ "$reason" = user ] || listed "${nevra%-*-*}" "$known" || printf '%s\n' "$nevra"
    done <rpms.new >dependencies
    [ -s dependencies ] || return 0
    if [ -n "$dnf5" ]; then set -- dependency; else set -- remove; fi
    # shellcheck disable=SC2046
    run_dnf mark "$1" $(cat dependencies) >marked 2>&1 || fail 3 "dnf could not mark the dependencies" "$(tail marked)"
}

compare_rpms() {
    list_installed rpms.after
    cut -d ' ' -f 1 rpms >nevras.locked
    names_in rpms.after >names.after
    lacking rpms.after rpms.before >nevras.added
    lacking rpms.removed rpms.after >nevras.gone
    set --
    for nevra in $(lacking nevras.locked rpms.after); do set -- "$@" "$nevra is not installed"; done
    for nevra in $(lacking nevras.added nevras.locked); do set -- "$@" "$nevra was installed, and is not locked"; done
    for nevra in $(lacking rpms.removed nevras.gone); do set -- "$@" "$nevra should be gone"; done
    for name in $(lacking names.protected names.after); do set -- "$@" "$name was removed"; done
    [ $# -eq 0 ] || fail 1 "the installed RPMs differ from the lock" "$@"
    lacking rpms.expected rpms.after >nevras.absent
    [ -s nevras.absent ] || return 0
    say "warning: the image lacks $(counted "$(wc -l <nevras.absent)" RPM) that the lock expects from its base or parent, such as"
    head -n 5 nevras.absent | while read -r nevra; do printf '  %s\n' "$nevra" >&2; done
}

enable_streams() {
    while IFS=: read -r name stream; do
        file=$root/etc/dnf/modules.d/$name.module
        state=$(tr -d ' ' 2>/dev/null <"$file" || true)
        if listed "stream=$stream" "$state" && listed state=enabled "$state"; then continue; fi
        printf '[%s]\nname=%s\nstream=%s\nprofiles=\nstate=enabled\n' "$name" "$name" "$stream" | put "$file"
    done <streams
}

# NVIDIA puts some libraries in subfolders, and doesn't tell the loader.
extend_loader_path() {
    [ -s libraries ] || return 0
    # shellcheck disable=SC2046
    run_rpm --query --list $(cat libraries) >library-files || true
    while IFS= read -r file; do
        case ${file%/*}:${file##*/} in
            /usr/lib64:* | /usr/lib:* | /lib64:* | /lib:*) ;;
            /*:lib*.so*) printf '%s\n' "${file%/*}" ;;
        esac
    done <library-files | sort -u >library-folders
    [ -s library-folders ] || return 0
    put "$root/etc/ld.so.conf.d/cudalock.conf" <library-folders
    PATH=$PATH:/sbin:/usr/sbin ldconfig ${root:+-r "$root"} || fail 3 "ldconfig failed"
}

install_rpms() {
    find_protected
    if [ -s rpms.new ]; then
        check_signatures
        check_obsoletes
        run_transaction
        mark_dependencies
    fi
    compare_rpms
    enable_streams
    extend_loader_path
}

# run_helper missing | foreign | hold CONSTRAINTS INDEX. Written for every Python from 3.6 on, with no package.
run_helper() {
    "$python" - "$wheel_root" "$@" <<'PYTHON'
import configparser, email, os, re, sys, sysconfig

root, job = sys.argv[1:3]


def project(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def version(text):
    text = re.sub(r"^([\d!.]+?)(\.0+)+(?![.\d]*\d)", r"\1", text.strip().lower())
    return [part.lstrip("0") for part in re.findall(r"\d+|[a-z]+|\+", text)]


def installed():
    """The version that Python finds first of each project, or None where no installer has a list of its files."""
    found = {}
    folders = [root + sysconfig.get_path(kind) for kind in ("purelib", "platlib")] if root else sys.path
    for folder in filter(os.path.isdir, folders):
        here = {}
        for entry in sorted(os.listdir(folder)):
            stem, kind = os.path.splitext(entry)
            name, path = project(stem.split("-")[0]), os.path.join(folder, entry)
            if kind == ".egg-info":
                here.setdefault(name, [] if os.path.isfile(path + "/installed-files.txt") else None)
            elif kind == ".dist-info" and os.path.isfile(path + "/METADATA"):
                with open(path + "/METADATA", encoding="utf-8", errors="replace") as file:
                    fields = email.message_from_file(file)
                own = version(fields.get("Version", "")) if os.path.isfile(path + "/RECORD") else None
                here.setdefault(project(fields.get("Name", "")), own)
        found = dict(here, **found)
    return found


if job != "hold":
    found = installed()
    with open("wheels") as table:
        for row in table:
            name, locked = row.split()[:2]
            present = found.get(name, [])
            if present is None or (job == "missing" and present != version(locked)):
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
        run_helper missing >wheels.fetched
        [ ! -s wheels.fetched ] || [ -n "$brings_python" ] || need_installer
    fi
    want_wheels <wheels.fetched
}

# run_installer ROWS [PIP_OPTION]
run_installer() {
    [ -s "$1" ] || return 0
    while read -r name version file size sha256 rest; do
        printf '%s==%s --hash=sha256:%s\n' "$name" "$version" "$sha256"
    done <"$1" >requirements.txt
    if [ "$installer" = uv ]; then
        set -- uv pip install --python "$(command -v "$python")" --no-config --no-cache --link-mode copy
    else
        set -- "$python" -m pip install --no-cache-dir --disable-pip-version-check --no-warn-script-location \
            ${2:+"$2"} ${wheel_root:+--root "$wheel_root" --ignore-installed}
    fi
    # A held parent's constraints must not stop this stage's own changes.
    env -u PIP_CONSTRAINT -u UV_CONSTRAINT PIP_CONFIG_FILE=/dev/null PIP_ROOT_USER_ACTION=ignore TMPDIR="$work" \
        "$@" --require-hashes --no-deps --no-index --find-links downloads --force-reinstall -r requirements.txt ||
        fail 1 "$installer did not install the locked wheels"
}

install_wheels() {
    hash -r # the RPMs may have brought another Python, or changed what this one has
    need_python
    run_helper missing >wheels.new
    [ -s wheels.new ] || return 0
    need_installer
    lacking wheels.new wheels.fetched | want_wheels
    download_all "no wheel was installed"
    # pip can't remove a copy that an RPM owns, and needn't: its own folder comes first on Python's path.
    run_helper foreign >wheels.foreign
    lacking wheels.new wheels.foreign >wheels.plain
    run_installer wheels.plain
    run_installer wheels.foreign --ignore-installed
    run_helper missing >wheels.absent
    [ ! -s wheels.absent ] || fail 1 "$python does not find these wheels at their locked versions" \
        "$(cut -d ' ' -f 1,2 wheels.absent | paste -s -d ,)"
}

# put_section FILE: replace cudalock's lines in FILE with the standard input, and keep the others
put_section() {
    ours=''
    {
        [ ! -f "$1" ] || while IFS= read -r line || [ -n "$line" ]; do
            [ "$line" != '# held by cudalock' ] || ours=yes
            [ -n "$ours" ] || printf '%s\n' "$line"
            [ "$line" != '# end of cudalock' ] || ours=''
        done <"$1"
        echo '# held by cudalock'
        cat
        echo '# end of cudalock'
    } | put "$1"
}

# What is really installed, of the packages that the lock knows: NAME EPOCH:VERSION-RELEASE
list_held() {
    known=$(names_in rpms.expected && names_in nevras.locked)
    while read -r nevra; do
        name=${nevra%-*-*}
        evr=${nevra#"$name"-}
        case $evr in *:*) ;; *) evr=0:$evr ;; esac
        ! listed "$name" "$known" || printf '%s %s\n' "$name" "${evr%.*}"
    done <rpms.after | sort -u
}

has_versionlock_plugin() (
    set +f
    for plugin in "$root"/usr/lib/python3*/*-packages/dnf-plugins/versionlock.py \
        /usr/lib/python3*/*-packages/dnf-plugins/versionlock.py; do
        [ ! -f "$plugin" ] || return 0
    done
    return 1
)

hold_rpms() {
    if [ -n "$dnf5" ]; then
        file=$root/etc/dnf/versionlock.toml
        # dnf5 writes an empty list as `packages = []`, which no table can be added to.
        listed '[[packages]]' "$(cat "$file" 2>/dev/null || true)" || echo 'version = "1.0"' | put "$file"
        list_held | while read -r name evr; do
            printf '[[packages]]\nname = "%s"\n[[packages.conditions]]\n' "$name"
            printf 'key = "evr"\ncomparator = "="\nvalue = "%s"\n' "${evr#0:}"
        done | put_section "$file"
        return
    fi
    has_versionlock_plugin || fail 1 "the stage is held, and dnf would ignore that without its versionlock plugin" \
        "hint: add python3-dnf-plugin-versionlock to the stage's RPMs"
    printf '[main]\nenabled = 1\nlocklist = /etc/dnf/plugins/versionlock.list\n' |
        put "$root/etc/dnf/plugins/versionlock.conf"
    list_held | while read -r name evr; do
        printf '%s-%s.*\n' "$name" "$evr"
    done | put_section "$root/etc/dnf/plugins/versionlock.list"
}

# From here on dnf sees the snapshot alone, and a repository that is added later may be dead.
point_dnf_at_snapshot() {
    mkdir -p "$root/etc/cudalock/repos.d"
    while read -r id gpgcheck baseurl keys; do
        printf '[%s]\nname=%s\nbaseurl=%s\ngpgcheck=%s\nskip_if_unavailable=1\n' "$id" "$id" "$1/$baseurl" "$gpgcheck"
        label=gpgkey=
        for key in $keys; do
            printf '%s%s\n' "$label" "$1/$key"
            label='       '
        done
    done <snapshot-repos | put "$root/etc/cudalock/repos.d/snapshot.repo"
    file=$root/etc/dnf/dnf.conf
    {
        printf '[main]\nreposdir=/etc/cudalock/repos.d\nskip_if_unavailable=True\n'
        [ ! -f "$file" ] || while IFS= read -r line || [ -n "$line" ]; do
            case $line in
                '[main]'* | reposdir[\ =]* | skip_if_unavailable[\ =]*) ;;
                *) printf '%s\n' "$line" ;;
            esac
        done <"$file"
    } | put "$file"
}

hold_wheels() {
    need_python
    put "$root$constraints_file" <constraints
    run_helper hold "$root$constraints_file" "${1:+$1/$snapshot_index}"
    [ -z "${PIP_CONSTRAINT:-}" ] || [ "$PIP_CONSTRAINT" = "$constraints_file" ] ||
        say "warning: PIP_CONSTRAINT is set, and pip prefers it; add $constraints_file to it"
}

hold_packages() {
    public_snapshot=$(without_login "$snapshot")
    if [ -f rpms.expected ]; then
        hold_rpms
        [ -z "$snapshot" ] || point_dnf_at_snapshot "$public_snapshot"
    fi
    [ ! -s constraints ] || hold_wheels "$public_snapshot"
}

main "$@" </dev/null
