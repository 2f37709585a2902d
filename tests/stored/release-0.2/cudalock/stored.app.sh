#!/bin/sh
# Installs exactly the locked files of release stored, stage app.
# Written by `cudalock emit`. Change the manifest, not this file.
#
#   CUDALOCK_SNAPSHOT     a snapshot's URL or folder, used in place of the origins
#   CUDALOCK_MIRRORS      FROM=TO pairs of URL prefixes, with white space between them
#   CUDALOCK_PYTHON       the interpreter that gets the wheels
#   CUDALOCK_INSTALLROOT  a folder to install into, in place of /
#   CUDALOCK_LOCKS_DIR    where the lock's relative paths start
#   CUDALOCK_DOWNLOADS    a folder that keeps the downloads between runs
#   SOURCE_DATE_EPOCH     the time to record, so that two installs give the same bytes
#   CUDALOCK_JOBS, CUDALOCK_TIMEOUT, CUDALOCK_RETRY_DELAY  downloads at once, and seconds
#   NETRC, CUDALOCK_CA, SSL_CLIENT_CERT  files with logins, more authorities, and a client's certificate
#
# Exit status: 0 installed, 1 a check failed, 2 bad usage, 3 a download or a program failed.

title="release stored, stage app"
releasever="0"
wanted_python="3.11"
hold=""
constraints_file="/etc/cudalock/constraints-app.txt"
snapshot_index="releases/stored/simple"
snapshot=""
is_layer=""
interpreter="python3.11"
locks_dir=""
snapshot=${CUDALOCK_SNAPSHOT:-$snapshot}
interpreter=${CUDALOCK_PYTHON:-$interpreter}
locks_dir=${CUDALOCK_LOCKS_DIR:-$locks_dir}

write_tables() {
    case $1 in
        x86_64)
            erases="" brings_python=""
            cat >rpms <<'.END'
app-1-1.x86_64 user main 6321 232c467e429bb3f8bd7ac88579dc5a85dff2ae8ff83e2c30cf1a482b56b0548a app-1-1.x86_64.rpm https://stand-in.invalid/repo/app-1-1.x86_64.rpm
libnccl-2.30.7-1+cuda13.0.x86_64 user main 6373 82867a7b7c31cedfd12bfe276977c355d159b4a8548413e30f471de4b778c585 libnccl-2.30.7-1%2Bcuda13.0.x86_64.rpm https://stand-in.invalid/repo/libnccl-2.30.7-1%2Bcuda13.0.x86_64.rpm
tool-2-1.x86_64 dependency main 6325 b38f87883420bd484c28abec201e0539f1b832e82719010e152a743957049a73 tool-2-1.x86_64.rpm https://stand-in.invalid/repo/tool-2-1.x86_64.rpm
.END
            cat >rpms.removed <<'.END'
tool-1-1.x86_64
.END
            : >rpms.expected
            : >streams
            cat >libraries <<'.END'
libnccl-2.30.7-1+cuda13.0.x86_64
.END
            cat >keys/main <<'.END'
-----BEGIN PGP PUBLIC KEY BLOCK-----

mQENBF9eEAABCADAjvdNK1ncMda4Ab2cYZoNDze6clqdoWNyMasU3MMe1TwcxqIJ
lpRLdYaMscIM3efCpdkRu5oitfw7vU2tXQgu5/ZHfCDJ29/IOQFsFbe4gKAVs4xd
/7V1R5gsaHFfHoUnJ/9f2jPwZYc5zKshPs/cXk0v+fBgIuORmPlKCiXgTln3M93C
mOSv0A6KquPVneh3y5VqKYqr5IqK13+D0dhV8Zp704jhymu3fcFyP3WfHL1OpXZY
MN6hBMLKlIhxlk2Mrk16SbPBt3X4goYZKv48z0mRJNptO0ps3947fFddls3hWP+2
Ue+NZDJd8/MY5uQTvcqRI6vy5lBOQuYo2KmHABEBAAG1ACVtYWluIHN0YW5kLWlu
IDxtYWluQGN1ZGFsb2NrLmludmFsaWQ+iQEfBBMBCAAJBQJfXhAAAhsDAAoJEFMQ
4FWk6MIbN0sIALNSQg2ptPqNglFQ4BzwX1ryrUpXHnJxuDvtkjAQSnD3wK0oMkNF
pehEyJ0qQoU/Qh3L/fW99rTyd1NlrFf4Iqo6TEFuYO13Wcs+/D3o3HF1kf4R25I+
Tl+yHi2KTg0pCzrpb8ToqbJM2E1j7+PRtZn7PWLYD0Ei6NzT+EC31U30L1g4SHUU
eiQk7c7NEKIIABHJ4JXqMODDsKvwynOjXCmbjj7TpVceodXQzyyh37eCUY0Tnrm3
Leer3m802LubsI4rbaozg++LGAzT7T682q+Qv2DH26SXsU5+ABDqgfv616BRXker
JGSkGM9aMeMD3LIhmZq3NPqFpfW+EDb1fKs=
=pSzu
-----END PGP PUBLIC KEY BLOCK-----
.END
            cat >wheels <<'.END'
dep 2.0 dep-2.0-py3-none-any.whl 735 bdce3c8f6a114c39d785af3101755f9b555e4e3c851c0d0ba59324add7f3f588 dep-2.0-py3-none-any.whl https://stand-in.invalid/simple/files/dep-2.0-py3-none-any.whl
kernels 1.0 kernels-1.0-py3-none-any.whl 950 3c6daca931b5936abed3c5f04f3262f81be0472c635c3c6670083a839963003e kernels-1.0-py3-none-any.whl https://stand-in.invalid/simple/files/kernels-1.0-py3-none-any.whl
.END
            cat >rpms.layered <<'.END'
libnccl-2.30.7-1+cuda13.0.x86_64 user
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
    forget_unfinished_wheels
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
    read_source_date
    case $interpreter in
        */*) interpreter=$(absolute "$interpreter") ;;
    esac
    cd "$work"
    mkdir downloads keys
    touch rpms wheels downloads.wanted rpms.new
    write_tables "$(uname -m)"

    [ ! -f rpms.expected ] || plan_rpms
    [ ! -s wheels ] || plan_wheels
    [ ! -s sdists ] || plan_sdists
    download_all "nothing was installed"
    [ ! -f rpms.expected ] || install_rpms
    [ ! -s wheels ] || install_wheels
    [ ! -s sdists ] || install_sdists
    [ -z "$hold" ] || hold_packages
    [ ! -s sdists ] || cat sdists >>wheels
    [ -z "${SOURCE_DATE_EPOCH:-}" ] || [ ! -f rpms.expected ] || settle_rpm_records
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
    store=$(absolute "${CUDALOCK_DOWNLOADS:-/run/cudalock-downloads}")
    [ -z "${CUDALOCK_DOWNLOADS:-}" ] || mkdir -p "$store" || fail 2 "cannot make the folder of CUDALOCK_DOWNLOADS"
    [ -d "$store" ] || store=''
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

# Sets $places: where to ask for $sha256. A snapshot replaces every other place, and a mirror replaces the URLs that it covers.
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

# Other builds share the store, so it is the copy that is checked and used.
take_stored() {
    [ -f "$store/$sha256" ] && cp --reflink=auto "$store/$sha256" "$file" 2>/dev/null &&
        [ "$(sha256sum <"$file")" = "$sha256  -" ] && return
    rm -f "$file"
    return 1
}

# A file gets its name only when it is whole. A store that is full or read-only costs nothing but time.
keep_in_store() {
    [ -n "$store" ] && part=$(mktemp "$store/.part.XXXXXX" 2>/dev/null) || return 0
    { cp --reflink=auto "$file" "$part" && chmod 644 "$part" && mv -f -T "$part" "$store/$sha256"; } 2>/dev/null ||
        rm -f "$part"
}

# Takes what the store has, and leaves the other rows in downloads.wanted.
use_store() {
    taken=0
    while read -r size sha256 name file rest; do
        if take_stored; then taken=$((taken + 1)); else printf '%s\n' "$size $sha256 $name $file $rest"; fi
    done <downloads.wanted >downloads.left
    mv downloads.left downloads.wanted
    [ $taken -eq 0 ] || say "took $(counted $taken file) from the download cache"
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
    good=$(sha256sum --check "$1.sums" 2>/dev/null) && [ -z "$store" ] && return
    while read -r size sha256 name file saved urls; do
        if ! listed "$file: OK" "$good"; then
            [ ! -e give-up ] || return 1
            [ "$(size_of "$file")" -lt "$size" ] || rm -f "$file"
            find_places
            download_one || { : >give-up && return 1; }
        fi
        keep_in_store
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
    [ -z "$store" ] || use_store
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

has_database() {
    [ -f "$1/rpmdb.sqlite" ] || [ -f "$1/Packages" ] || [ -f "$1/Packages.db" ]
}

# The host's rpm may keep its database elsewhere than the target's does, as Debian's does in ~/.rpmdb.
# Its folder in the install root becomes a link to the target's, so that both see the same packages.
place_database() {
    case ${releasever%%.*} in
        [1-9][0-9]) database=/usr/lib/sysimage/rpm ;; # EL 10 and Fedora
        *) database=/var/lib/rpm ;;
    esac
    [ ! -L "$root/var/lib/rpm" ] || database=/usr/lib/sysimage/rpm
    for folder in /var/lib/rpm /usr/lib/sysimage/rpm; do
        [ -L "$root$folder" ] || ! has_database "$root$folder" || database=$folder
    done
    own=$root$(rpm --eval '%{_dbpath}') database=$root$database
    mkdir -p "$database" "${own%/*}"
    [ "$(readlink -f "$own")" != "$(readlink -f "$database")" ] && [ ! -L "$own" ] || return 0
    if has_database "$own" && ! has_database "$database"; then
        cp -R "$own/." "$database"
    elif has_database "$own" && [ -n "$(run_rpm --query --all)" ]; then
        fail 1 "the install root has two rpm databases, $database and $own" "hint: remove the one that is out of date"
    fi
    rm -rf "$own"
    ln -s -r "$database" "$own"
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

plan_rpms() {
    need rpm
    find_dnf
    [ -z "$root" ] || place_database
    list_installed rpms.before
    before=$(cat rpms.before)
    while read -r nevra reason keyring size sha256 rest; do
        ! listed "$nevra" "$before" || continue
        printf '%s %s %s %s\n' "$nevra" "$reason" "$keyring" "downloads/$sha256.rpm" >>rpms.new
        printf '%s %s %s %s %s\n' "$size" "$sha256" "$nevra" "downloads/$sha256.rpm" "$rest" >>downloads.wanted
    done <rpms
    [ ! -s rpms.new ] || [ "$(id -u)" -eq 0 ] ||
        fail 2 "installing RPMs needs root" \
            "hint: in a Dockerfile, add \`user=$(id -u)\` to the block's first line, and emit the block again"
}

# Checks each file against its own repository's keys. It uses a scratch database, so that a failure changes nothing.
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

compare_rpms() {
    list_installed rpms.after
    cut -d ' ' -f 1 rpms >nevras.locked
    names_in rpms.after >names.after
    lacking rpms.after rpms.before >nevras.added
    lacking rpms.removed rpms.after >nevras.gone
    set --
    for nevra in $(lacking nevras.locked rpms.after); do set -- "$@" "$nevra is not installed"; done
    for nevra in $(lacking nevras.added nevras.locked); do set -- "$@" "$nevra was installed, and is not locked"; done
    [ -n "$is_layer" ] || for nevra in $(lacking rpms.removed nevras.gone); do set -- "$@" "$nevra should be gone"; done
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
        if [ -n "$dnf" ] && [ -z "$is_layer" ]; then install_with_dnf; else install_with_rpm; fi
    fi
    if [ -z "$is_layer" ]; then
        if [ -z "$dnf" ] || [ -s rpms.layered ]; then complete_rpms; fi
        mark_reasons
    fi
    compare_rpms
    enable_streams
    extend_loader_path
}

# Sets $dnf, which is empty where the image has only rpm or microdnf.
find_dnf() {
    dnf=$(command -v dnf || command -v dnf5 || true) dnf5='' all_excludes=all
    case $(readlink -f "$dnf" || true) in
        */dnf5) dnf5=yes all_excludes='*' ;;
        */microdnf) dnf='' ;; # it can't install a file
    esac
}

# Runs dnf with no repositories and no plugins. Its cache and logs go to a scratch folder.
run_dnf() {
    "$dnf" --assumeyes ${root:+--installroot="$root"} --releasever="$releasever" \
        --setopt=reposdir="$work/no-repositories" --setopt=plugins=0 --setopt=disable_excludes="$all_excludes" \
        --setopt=cachedir="$dnf_state" --setopt=logdir="$dnf_state" "$@"
}

prepare_dnf() {
    [ -z "$dnf_scratch" ] || return 0
    dnf_scratch=$(mktemp -d "${root:-$work}/.cudalock.XXXXXX")
    dnf_state=$dnf_scratch
    [ -n "$dnf5" ] || dnf_state=${dnf_scratch#"$root"} # dnf 4 puts the install root in front
    mkdir no-repositories
}

# dnf5's version locks are built in, and no option lifts them.
restore_dnf5_locks() {
    [ ! -f "$work/versionlock.toml" ] || mv -f "$work/versionlock.toml" "$root/etc/dnf/versionlock.toml"
}

import_keys() {
    for keyring in $keyrings; do
        [ "$keyring" = - ] || run_rpm --import "$work/keys/$keyring"
    done
}

install_with_dnf() {
    prepare_dnf
    set -- --setopt=install_weak_deps=0 --setopt=clean_requirements_on_remove=0 --setopt=installonly_limit=0 \
        --setopt=obsoletes=1
    if [ -n "$erases" ]; then
        set -- "$@" --allowerasing --setopt=protected_packages="$(paste -s -d , names.protected)"
    fi
    # One unsigned file would fail the whole transaction; the signed ones are checked by now.
    if listed - "$keyrings"; then set -- "$@" --setopt=localpkg_gpgcheck=0; else set -- "$@" --setopt=localpkg_gpgcheck=1; fi
    import_keys
    [ -z "$dnf5" ] || [ ! -f "$root/etc/dnf/versionlock.toml" ] || mv "$root/etc/dnf/versionlock.toml" .
    # shellcheck disable=SC2046
    run_dnf install "$@" $(cut -d ' ' -f 4 rpms.new) || fail 1 "dnf did not install the locked packages" \
        "hint: the image may differ from the one that the stage was locked on"
    restore_dnf5_locks
}

# add_files RPM_COMMAND...: upgrades, but a file goes beside a version that the lock keeps, as kernels do
add_files() {
    kept=$(cut -d ' ' -f 1 rpms rpms.expected | while read -r nevra; do
        echo "${nevra%-*-*}.${nevra##*.}"
    done | sort | uniq -d)
    upgrades='' additions=''
    while read -r nevra reason keyring file; do
        if listed "${nevra%-*-*}.${nevra##*.}" "$kept"; then additions="$additions $file"; else upgrades="$upgrades $file"; fi
    done <rpms.new
    set -- "$@" --nodeps --nosignature --oldpackage
    # shellcheck disable=SC2086
    { [ -z "$upgrades" ] || "$@" --upgrade $upgrades; } && { [ -z "$additions" ] || "$@" --install $additions; }
}

# unmet_dependencies RPM_COMMAND...: a line for each requirement that isn't met, and each conflict
unmet_dependencies() {
    "$@" --verify --nofiles --noscripts --nodigest --nosignature | while read -r line; do
        case $line in
            'Unsatisfied dependencies for '*) ;;
            *) printf '%s\n' "$line" ;;
        esac
    done
}

# One rpm command can't both install and erase, so the whole change is first tried on a copy of the database.
rehearse_with_rpm() {
    mkdir rehearsed
    database=$root$(rpm --eval '%{_dbpath}')
    [ ! -d "$database" ] || cp -R "$database/." rehearsed
    set -- rpm --dbpath "$work/rehearsed"
    unmet_dependencies "$@" --all >unmet.before
    lacking rpms.before nevras.kept >nevras.leaving
    hint="hint: the image may differ from the one that the stage was locked on"
    # shellcheck disable=SC2046
    {
        [ ! -s nevras.leaving ] || "$@" --erase --justdb --nodeps --noscripts --notriggers $(cat nevras.leaving)
        add_files "$@" --justdb --noscripts --notriggers --nodigest --ignoresize
    } || fail 1 "rpm refuses the locked packages, so nothing was installed" "$hint"
    unmet_dependencies "$@" --all >unmet.after
    lacking unmet.after unmet.before >unmet.new
    [ ! -s unmet.new ] || fail 1 "a dependency would be broken, so nothing was installed" "$(cat unmet.new)" "$hint"
}

# Whether a layer's only clashes are with installed files, as when a file moves out of a package that the last
# step upgrades. That step checks that no such package is left.
takes_over_files() {
    [ -n "$is_layer" ] || return 1
    case $(add_files run_rpm --test --nodigest --ignoresize 2>&1) in
        *' conflicts between attempted installs '*) return 1 ;;
        *' conflicts with file from package '*) return 0 ;;
    esac
    return 1
}

install_with_rpm() {
    # A layer is a part of the stage, so only the last step can judge the dependencies.
    [ -n "$is_layer" ] || rehearse_with_rpm
    set -- run_rpm --verbose
    # The files of a package that is yet to be erased or upgraded.
    if [ -s rpms.removed ] || takes_over_files; then set -- "$@" --replacefiles; fi
    case $newline$(tr -d ' ' 2>/dev/null <"$root/etc/dnf/dnf.conf" || true) in
        *"${newline}tsflags=nodocs"*) set -- "$@" --excludedocs ;;
    esac
    import_keys
    add_files "$@" || fail 1 "rpm did not install the locked packages" \
        "hint: the image may differ from the one that the stage was locked on"
    cut -d ' ' -f 1,2 rpms.new >by-rpm
}

# Erases the packages that the lock removes, where dnf hasn't, and checks what the layers installed.
complete_rpms() {
    list_installed rpms.now
    lacking rpms.now rpms.removed >nevras.staying
    lacking rpms.now nevras.staying >nevras.leaving
    # shellcheck disable=SC2046
    [ ! -s nevras.leaving ] || run_rpm --erase --nodeps $(cat nevras.leaving) || fail 1 "rpm did not erase a package"
    [ -s rpms.layered ] || return 0
    # shellcheck disable=SC2046
    unmet=$(unmet_dependencies run_rpm $(cut -d ' ' -f 1 rpms.layered))
    [ -z "$unmet" ] || fail 1 "a dependency of the heavy packages is broken" "$unmet" \
        "hint: the image may differ from the one that the stage was locked on"
    # rpm gives the state 1 to a file that another package has overwritten.
    # shellcheck disable=SC2046
    run_rpm --query --queryformat '[1 %{FILENAMES}\n]' $(cut -d ' ' -f 1 rpms.layered) | sort -u >files.layered
    run_rpm --query --all --queryformat '[%{FILESTATES} %{FILENAMES}\n]' | sort -u | comm -12 - files.layered >files.taken
    [ ! -s files.taken ] || fail 1 "a heavy package has overwritten a file of another package" \
        "$(head -n 5 files.taken | cut -d ' ' -f 2-)" "hint: \`cudalock verify --contents\` names the packages"
}

# mark DNF4_WORD DNF5_WORD FILE
mark() {
    [ -s "$3" ] || return 0
    prepare_dnf
    if [ -n "$dnf5" ]; then word=$2; else word=$1; fi
    # shellcheck disable=SC2046
    run_dnf mark "$word" $(sort -u "$3") >marked 2>&1 || fail 3 "dnf could not mark the packages" "$(tail marked)"
}

# dnf takes every file on its command line for the user's own choice, and knows no reason for what rpm installed.
mark_reasons() {
    hash -r
    find_dnf # the stage may have brought it
    [ -n "$dnf" ] || return 0
    known=$(names_in rpms.before)
    touch by-rpm rpms.layered
    while read -r nevra reason rest; do
        [ "$reason" = user ] || listed "${nevra%-*-*}" "$known" || printf '%s\n' "$nevra"
    done <rpms.new >dependencies
    while read -r nevra reason; do
        [ "$reason" != dependency ] || printf '%s\n' "$nevra"
    done <rpms.layered >>dependencies
    cat by-rpm rpms.layered | while read -r nevra reason; do
        [ "$reason" != user ] || printf '%s\n' "$nevra"
    done >choices
    mark remove dependency dependencies
    mark install user choices
}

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

# Prints the installed version of each package that the lock knows: NAME EPOCH:VERSION-RELEASE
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

# set_dnf_option NAME VALUE
set_dnf_option() {
    file=$root/etc/dnf/dnf.conf
    {
        printf '[main]\n%s=%s\n' "$1" "$2"
        [ ! -f "$file" ] || while IFS= read -r line || [ -n "$line" ]; do
            case $line in
                '[main]'* | "$1"[\ =]*) ;;
                *) printf '%s\n' "$line" ;;
            esac
        done <"$file"
    } | put "$file"
}

hold_rpms() {
    # The newest openssl-devel may need a newer openssl-libs than the held one. Let dnf take the build that fits.
    set_dnf_option best False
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
    [ -n "$dnf" ] || has_versionlock_plugin || return 0 # nothing here would read the list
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
    set_dnf_option skip_if_unavailable True
    set_dnf_option reposdir /etc/cudalock/repos.d
}

hold_wheels() {
    need_python
    put "$root$constraints_file" <constraints
    # A Python inside the install root sees that root as /.
    if [ -n "$wheel_root" ]; then seen_as=$constraints_file; else seen_as=$root$constraints_file; fi
    run_helper hold "$seen_as" "${1:+$1/$snapshot_index}"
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

# With SOURCE_DATE_EPOCH, rpm and useradd record that time, and pip writes bytecode that holds no time.
read_source_date() {
    case ${SOURCE_DATE_EPOCH:-} in
        '') unset SOURCE_DATE_EPOCH && return ;;
        *[!0-9]*) fail 2 "SOURCE_DATE_EPOCH must be a whole number of seconds" ;;
    esac
    started=$(date +%s)
    # An import would write bytecode with a file's time in it, and uv records the time of each wheel.
    export PYTHONHASHSEED=0 PYTHONDONTWRITEBYTECODE=1 UV_NO_INSTALLER_METADATA=1
}

# SQLite's shared memory has random bytes. The file must stay, or only root could read the database.
empty_shared_memory() {
    [ ! -f "$1" ] || [ -s "$1-wal" ] || { : >"$1-wal" && : >"$1-shm"; }
}

# dnf 4 keeps its marks in its history, beside the time, the login and the scratch paths of each command.
settle_dnf_history() {
    history=$root/var/lib/dnf/history.sqlite
    [ -f "$history" ] || return 0
    for system_python in /usr/libexec/platform-python /usr/bin/python3 ''; do
        [ ! -x "$system_python" ] || break
    done
    "${system_python:-false}" -I -B - "$history" "$SOURCE_DATE_EPOCH" "$started" <<'PYTHON' ||
import sqlite3, sys

history = sqlite3.connect(sys.argv[1], isolation_level=None)
ours = "SELECT id FROM trans WHERE dt_begin >= :started OR cmdline LIKE '%/.cudalock.%'"
times = {"epoch": int(sys.argv[2]), "started": int(sys.argv[3])}
history.execute("DELETE FROM console_output WHERE trans_id IN (%s)" % ours, times)
fixed = "dt_begin = :epoch, dt_end = :epoch, user_id = 0, cmdline = 'cudalock'"
history.execute("UPDATE trans SET %s WHERE id IN (%s)" % (fixed, ours), times)
history.execute("VACUUM")  # the old values would stay in free space
history.close()
PYTHON
        say "warning: cannot take the times out of dnf's history, so the image's digest won't repeat"
    empty_shared_memory "$history"
}

check_install_time() {
    read -r nevra rest <rpms.new || return 0
    [ "$(run_rpm --query --queryformat '%{INSTALLTID}' "$nevra")" = "$SOURCE_DATE_EPOCH" ] ||
        say "warning: this rpm ignores SOURCE_DATE_EPOCH, so the image's digest won't repeat"
}

settle_rpm_records() {
    check_install_time
    if [ -n "$dnf_scratch" ] && [ -n "$dnf5" ]; then # its marks are in other files
        (set +f && rm -f "$root"/usr/lib/sysimage/libdnf5/transaction_history.sqlite*)
    elif [ -n "$dnf_scratch" ]; then
        settle_dnf_history
    fi
    empty_shared_memory "$root$(rpm --eval '%{_dbpath}')/rpmdb.sqlite"
    rm -f "$root/var/cache/ldconfig/aux-cache" # it has inode numbers, and only speeds ldconfig up
}

main "$@" </dev/null
