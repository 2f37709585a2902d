# Sets $dnf, which is empty where the image has only rpm or microdnf.
find_dnf() {
    dnf=$(command -v dnf || command -v dnf5 || true) dnf5='' all_excludes=all
    case $(readlink -f "$dnf" || true) in
        */dnf5) dnf5=yes all_excludes='*' ;;
        */microdnf) dnf='' ;; # it can't install a file
    esac
}

# dnf insists on every dependency, which neither a layer nor a stage with `provided` has.
uses_dnf() {
    [ -n "$dnf" ] && [ -z "$is_layer" ] && [ ! -f rpms.provided ]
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

# transact COMMAND...: runs rpm or dnf, and judges it by its output. After a failed %post, rpm 4 exits 0 and rpm 6 doesn't.
transact() {
    rm -f transaction.failed
    { "$@" 2>&1 || touch transaction.failed; } | tee transaction.log >&2
    # dnf5 may cut the lines that it prints.
    [ -z "$dnf_scratch" ] || [ ! -f "$dnf_scratch/dnf5.log" ] || cat "$dnf_scratch/dnf5.log" >>transaction.log
    note_failed_scriptlets
    [ ! -f transaction.failed ] || explain_failed_transaction
}

# lines_with PATTERN: the first few lines of the last transaction's output that have it
lines_with() {
    while read -r line; do
        # shellcheck disable=SC2254
        case $line in *$1*) printf '%s\n' "$line" ;; esac
    done <transaction.log | head -n 5
}

# Returns only if the transaction went on to its end, past a failed scriptlet.
explain_failed_transaction() {
    while read -r nevra scriptlet; do
        ! is_critical "$scriptlet" || fail 1 "the $scriptlet scriptlet of $nevra failed, so rpm left that package as it was" \
            "hint: its output is above; give the stage what the scriptlet lacks, or pin another version"
    done <scriptlets.new
    lines=$(lines_with 'file /* conflicts ')
    [ -z "$lines" ] || fail 1 "two packages have different files at one path, so nothing was installed" "$lines" \
        "hint: drop one of the two; \`cudalock verify --contents\` finds this before a build"
    lines=$(lines_with ' on the /* filesystem')
    [ -z "$lines" ] || fail 3 "the disk has no room for the RPMs" "$lines"
    lines=$(lines_with 'does not verify: no digest')
    [ -z "$lines" ] || fail 1 "rpm refuses a package that has only MD5 and SHA-1 digests, as it does on a FIPS host" "$lines" \
        "hint: pin a newer build of it"
    [ -s scriptlets.new ] || fail 1 "the locked packages were not installed" \
        "hint: the cause is above; the image may differ from the one that the stage was locked on"
}

install_with_dnf() {
    prepare_dnf
    set -- --setopt=install_weak_deps=0 --setopt=clean_requirements_on_remove=0 --setopt=installonly_limit=0 \
        --setopt=obsoletes=1 --setopt=debuglevel=2 --setopt=rpmverbosity=info # the image's settings could hide a failure
    if [ -s rpms.erased ]; then
        set -- "$@" --allowerasing --setopt=protected_packages="$(paste -s -d , names.protected)"
    fi
    if [ -s rpms.docs ]; then
        if leaves_out_docs; then set -- "$@" --setopt=tsflags=nodocs; else set -- "$@" --setopt=tsflags=; fi
    fi
    # The signatures are checked by now. dnf would refuse an unsigned file, and one with a second signer.
    set -- "$@" --setopt=localpkg_gpgcheck=0
    import_keys
    [ -z "$dnf5" ] || [ ! -f "$root/etc/dnf/versionlock.toml" ] || mv "$root/etc/dnf/versionlock.toml" .
    # shellcheck disable=SC2046
    transact run_dnf install "$@" $(cut -d ' ' -f 4 rpms.new)
    [ ! -f transaction.failed ] || cut -d ' ' -f 1,2 rpms.new >by-rpm # dnf5 has kept no marks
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
            *) is_provided "$line" || printf '%s\n' "$line" ;;
        esac
    done
}

# Whether one of rpm's lines misses a capability that the image has outside rpm.
is_provided() {
    [ -f rpms.provided ] || return 1
    while read -r capability; do
        case " $1" in
            *[\ \(]"$capability"[\ \)]*'is needed by '*) return 0 ;;
        esac
    done <rpms.provided
    return 1
}

# One rpm command can't both install and erase, so the whole change is first tried on a copy of the database.
rehearse_with_rpm() {
    mkdir rehearsed
    database=$root$(rpm --eval '%{_dbpath}')
    [ ! -d "$database" ] || cp -R "$database/." rehearsed
    set -- rpm --dbpath "$work/rehearsed"
    unmet_dependencies "$@" --all >unmet.before
    lacking rpms.before nevras.kept >nevras.leaving
    # shellcheck disable=SC2046
    [ ! -s nevras.leaving ] || transact "$@" --erase --justdb --nodeps --noscripts --notriggers $(cat nevras.leaving)
    add_files transact "$@" --justdb --noscripts --notriggers --nodigest --ignoresize
    unmet_dependencies "$@" --all >unmet.after
    lacking unmet.after unmet.before >unmet.new
    [ ! -s unmet.new ] || fail 1 "a dependency would be broken, so nothing was installed" "$(cat unmet.new)" \
        "hint: the image may differ from the one that the stage was locked on"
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
    set -- transact run_rpm --verbose
    # The files of a package that is yet to be erased or upgraded.
    if [ -s rpms.removed ] || takes_over_files; then set -- "$@" --replacefiles; fi
    ! leaves_out_docs || set -- "$@" --excludedocs
    import_keys
    add_files "$@"
    cut -d ' ' -f 1,2 rpms.new >by-rpm
}

# The stage's `docs` decides, or else dnf.conf.
leaves_out_docs() {
    if [ -s rpms.docs ]; then
        [ "$(cat rpms.docs)" = no ]
        return
    fi
    case $newline$(tr -d ' ' 2>/dev/null <"$root/etc/dnf/dnf.conf" || true) in
        *"${newline}tsflags=nodocs"*) return 0 ;;
    esac
    return 1
}

replace_other_builds() {
    set -- --reinstall --verbose --nosignature --nodeps # the lock was solved with these builds
    ! leaves_out_docs || set -- "$@" --excludedocs
    import_keys
    # shellcheck disable=SC2046
    transact run_rpm "$@" $(cat rpms.rebuilt)
}

# Erases the packages that the lock removes, where dnf hasn't, and checks what the layers installed.
complete_rpms() {
    list_installed rpms.now
    lacking rpms.now rpms.removed >nevras.staying
    lacking rpms.now nevras.staying >nevras.leaving
    # shellcheck disable=SC2046
    [ ! -s nevras.leaving ] || transact run_rpm --erase --nodeps $(cat nevras.leaving)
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
