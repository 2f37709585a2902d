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
