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
