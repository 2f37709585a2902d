#!/bin/sh
# Installs exactly the locked files that a plan lists.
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
#   CUDALOCK_IMPORT_TIMEOUT  seconds that each module may take in the import check
#   NETRC, CUDALOCK_CA, SSL_CLIENT_CERT  files with logins, more authorities, and a client's certificate
#
# Exit status: 0 installed, 1 a check failed, 2 bad usage, 3 a download or a program failed.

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
    [ $# -eq 0 ] || printf '%s\n' "$@" | while read -r line; do
        printf '  %s\n' "$line"
    done >&2
    exit "$status"
}

counted() {
    if [ "$1" -eq 1 ]; then echo "1 $2"; else echo "$1 $2s"; fi
}

as_size() {
    numfmt --to=si --suffix=B "$1"
}

# need PROGRAM...: sh goes on if one is missing inside a pipe, and a check would then pass on no input.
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

# check_room BYTES: fails unless the scratch folder has room for so many more
check_room() {
    free=$(($(stat --file-system --format '%a * %S' "$work")))
    # Some file systems tell no size at all.
    [ "$free" -lt "$1" ] && [ "$(stat --file-system --format %b "$work")" -gt 0 ] || return 0
    has_told_of_room=yes
    fail 3 "no space is left in ${work%/*}: it has $(as_size "$free") free, and $(as_size "$1") more are needed" \
        "hint: make room there, or set TMPDIR to a folder with room for the stage's files"
}

clean_up() {
    status=$?
    for worker in $workers; do
        kill "$worker" 2>/dev/null || true
    done
    wait
    # A full disk makes any program fail, mostly with words that hide the cause.
    [ $status -eq 0 ] || [ -n "$has_told_of_room" ] || (check_room 65536) || status=3
    restore_dnf5_locks
    restore_policy
    cd /
    rm -rf "$work" ${dnf_scratch:+"$dnf_scratch"}
    exit $status
}

refuse_plan() {
    fail 2 "the plan $1" "hint: write it again with \`cudalock emit\`"
}

# Sets the plan's settings as variables, and writes each of this machine's tables as a file.
read_plan() {
    title='' releasever='' wanted_python='' hold='' constraints_file='' snapshot_index='' is_layer='' is_check=''
    noun=RPM has_user=''
    machine=$(uname -m) arches='' folder='' is_for_this_machine='' snapshot='' interpreter='' locks_dir=''
    print_plan >"$work/plan"
    [ "$(tail -n 1 "$work/plan")" = '# end of the plan' ] || refuse_plan "is empty, cut off or has CRLF line ends"
    while IFS= read -r line; do
        case $line in
            '  '* | '') [ -z "$folder" ] || printf '%s\n' "${line#  }" >>"$table" ;;
            "[$machine]") folder=$work is_for_this_machine=yes ;;
            '['*']') folder='' arches="${arches:+$arches and }$(echo "$line" | tr -d '[]')" ;;
            [a-z]*=*) eval "${line%%=*}=\${line#*=}" ;;
            [a-z]*:) table=$folder/${line%:} && { [ -z "$folder" ] || : >"$table"; } ;;
            [!#]*) refuse_plan "has a stray line, such as a merge leaves: $line" ;;
        esac
    done <"$work/plan"
    [ -n "$is_for_this_machine" ] || fail 1 "this machine is $machine, and the lock is for $arches"
}

main() {
    [ $# -eq 0 ] || fail 2 "this script takes no arguments" "hint: its first lines list the variables that it reads"
    need cat comm cut head id mkdir mktemp mv paste rm sha256sum sort tail touch tr uname wc
    newline='
'
    workers='' dnf_scratch='' has_policy='' has_told_of_room='' started_in=$PWD
    root=$(absolute "${CUDALOCK_INSTALLROOT:-}")
    root=${root%/}
    records=$root/var/lib/cudalock
    work=$(absolute "$(mktemp -d "${TMPDIR:-/var/tmp}/cudalock.XXXXXX")")
    [ -n "$work" ] || fail 3 "cannot make a scratch folder" "hint: set TMPDIR"
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' HUP TERM
    mkdir "$work/downloads" "$work/keys"
    read_plan
    exec </dev/null
    interpreter=${CUDALOCK_PYTHON:-$interpreter}
    read_download_settings
    read_secret_snapshot
    read_source_date
    case $interpreter in
        */*) interpreter=$(absolute "$interpreter") ;;
    esac
    cd "$work"
    [ -n "$is_check" ] || install_packages
    [ ! -s imports ] || check_imports
}

# Each kind of step first checks the image and asks for its files, so that a failure changes nothing.
install_packages() {
    touch wheels wheels.kept sdists downloads.wanted rpms.new debs.new
    [ ! -s rpms.inherited ] || check_inherited_rpms
    [ ! -s debs.inherited ] || check_inherited_debs
    [ ! -f rpms ] || plan_rpms
    [ ! -f debs ] || plan_debs
    [ ! -s files ] || plan_files
    cat wheels sdists wheels.kept >projects
    [ ! -s projects ] || plan_wheels
    download_all "nothing was installed"
    [ ! -f rpms ] || install_rpms
    [ ! -f debs ] || install_debs
    make_checkouts
    [ ! -s files ] || place_files
    [ ! -s projects ] || install_wheels
    [ -z "$hold" ] || hold_packages
    [ -z "${SOURCE_DATE_EPOCH:-}" ] || [ ! -f rpms ] || settle_rpm_records
    [ -z "${SOURCE_DATE_EPOCH:-}" ] || [ ! -s debs.new ] || settle_deb_records
    placed=''
    [ ! -s files ] || placed=", $(counted "$(wc -l <files)" file)"
    say "$title is installed: $(counted "$(touch rpms debs && cat rpms debs | wc -l)" "$noun")$placed and $(counted "$(cat wheels sdists | wc -l)" wheel), as locked"
}
