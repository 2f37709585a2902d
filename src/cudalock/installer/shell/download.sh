# encoded TEXT LETTERS: the text, with those letters as a URL writes them
encoded() {
    rest=$1 special=$2 url=''
    while [ -n "$rest" ]; do
        letter=${rest%"${rest#?}"}
        rest=${rest#?}
        case $special in
            *"$letter"*) letter=$(printf '%%%02X' "'$letter") ;;
        esac
        url=$url$letter
    done
    printf '%s' "$url"
}

# as_url TEXT VARIABLE: a folder as a file: URL, or a URL as curl takes it. A login ends at the last @.
as_url() {
    site=${1#*://}
    login=${site%@*} site=${site%%[/?#]*}
    case $1 in
        '') return ;;
        [Hh][Tt]*://*:*@*) ;;
        *://*) login='' ;;
        *) set -- "file://$(encoded "$(absolute "$1")" '%#?')" && login='' ;;
    esac
    case ${login:+$site} in
        *@*) [ "$login" = "${site%@*}" ] || refuse_login "$2" ;;
        *:*[!0-9]*) set -- "${1%%://*}://$(encoded "$login" '/?#@')@${1##*@}" ;;
        *:*) refuse_login "$2" ;; # a host with a port, or a password that starts with digits
    esac
    encoded "${1%/}" ' '
}

refuse_login() {
    fail 2 "cannot tell where the login ends in $1" "hint: write a password's / ? # and @, and a path's @, as %2F %3F %23 and %40"
}

without_login() {
    site=${1#*://}
    site=${site%%/*}
    case $site in
        *@*) printf '%s://%s%s' "${1%%://*}" "${site##*@}" "${1#*://"$site"}" ;;
        *) printf '%s' "$1" ;;
    esac
}

# A URL for a message: without its query, without the token that a mirror put in for ***, and without all that may be a login.
shown() {
    for pair in $mirrors; do
        case ${pair%%=*}:$1 in
            *'/***'*:"${pair#*=}"/*) set -- "${pair%%=*}${1#"${pair#*=}"}" ;;
            *'/***'*:"${pair#*=}") set -- "${pair%%=*}" ;;
        esac
    done
    case $1 in
        [Hh][Tt]*://*@*) set -- "${1%%://*}://${1##*@}" ;;
    esac
    printf '%s' "${1%%\?*}"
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
    snapshot=$(as_url "${CUDALOCK_SNAPSHOT:-$snapshot}" CUDALOCK_SNAPSHOT)
    locks_dir=$(as_url "${CUDALOCK_LOCKS_DIR:-$locks_dir}" CUDALOCK_LOCKS_DIR)
    mirrors='' pairs=''
    [ ! -s /run/secrets/mirrors ] || pairs=$(tr -d '\r' </run/secrets/mirrors)
    for pair in ${CUDALOCK_MIRRORS:-} ${pairs#"$(printf '\357\273\277')"}; do
        case $pair in
            *://*=?*) from=${pair%%=*} to=$(as_url "${pair#*=}" CUDALOCK_MIRRORS) ;;
            *) fail 2 "CUDALOCK_MIRRORS is not a list of FROM=TO, with a URL before each sign" ;;
        esac
        mirrors="$mirrors ${from%/}=$to"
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

# hashes FILE...: a line `SHA256 *FILE` for each. Debian 12's sha256sum takes four times as long as its openssl.
hashes() {
    if command -v openssl >/dev/null; then openssl dgst -sha256 -r "$@"; else sha256sum --binary "$@"; fi 2>/dev/null
}

size_of() {
    if [ -f "$1" ]; then wc -c <"$1"; else echo 0; fi
}

# fetch LIMIT: gets $place into $file, with curl's exit status, and prints the server's
fetch() {
    if [ -n "$uses_apt_helper" ]; then
        fetch_with_apt "$1"
    else
        run_curl --continue-at - --max-filesize "$1" --write-out '%{http_code}' --output "$file" --url "$place"
    fi
}

# fetch_each LIMIT FILE: gets what it can of a list in curl's form, over one connection
fetch_each() {
    if [ -n "$uses_apt_helper" ]; then
        # shellcheck disable=SC2046
        run_apt_helper "$1" $(cut -d ' ' -f 3 "$2")
    else
        run_curl --fail-early --max-filesize "$1" --config "$2"
    fi
}

# Ask $place for $file. Sets $why, and $verdict: done, again (at once), fault (may pass), missing or mismatch.
ask_place() {
    had=$(size_of "$file") status=0 verdict=fault
    fetch $((2 * size + 1048576)) >"$sha256.code" 2>"$sha256.error" || status=$?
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
            reason="  $(shown "$place"): $why$newline"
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
        [ "$(hashes "$file")" = "$sha256 *$file" ] && return
    rm -f "$file"
    return 1
}

# A file gets its name only when it is whole. A store that is full or read-only costs nothing but time.
keep_in_store() {
    [ -n "$store" ] && part=$(mktemp "$store/.part.XXXXXX" 2>/dev/null) || return 0
    { cp --reflink=auto "$file" "$part" && chmod 644 "$part" && mv -f -T "$part" "$store/$1"; } 2>/dev/null ||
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

# Asks each file's first place. Whatever that leaves is fetched with more care.
download_share() {
    transfer='' largest=0
    trap 'kill $transfer 2>/dev/null; wait; exit 143' TERM
    while read -r size sha256 name file saved urls; do
        find_places
        printf 'url = %s\noutput = %s\n' "${places%% *}" "$file" >>"$1.curl"
        printf '%s *%s\n' "$sha256" "$file" >>"$1.sums"
        [ "$size" -le "$largest" ] || largest=$size
    done <"$1"
    fetch_each $((2 * largest + 1048576)) "$1.curl" 2>/dev/null || true
    # shellcheck disable=SC2046
    found=$(hashes $(cut -d ' ' -f 4 "$1")) && [ "$found" = "$(cat "$1.sums")" ] && [ -z "$store" ] && return
    while read -r size sha256 name file saved urls; do
        if ! listed "$sha256 *$file" "$found"; then
            [ ! -e give-up ] || return 1
            [ "$(size_of "$file")" -lt "$size" ] || rm -f "$file"
            find_places
            download_one || { : >give-up && return 1; }
        fi
        keep_in_store "$sha256"
    done <"$1"
}

download_hint() {
    if [ -n "$uses_apt_helper" ] && [ "$1" != "${1#*ertificate}" ]; then
        [ -z "$lacks_certificates" ] || printf 'the image has no certificates, and no login may go to an unchecked server; '
        echo "give the build the secret \`ca\`, or set CUDALOCK_CA, to a file with the authorities to trust"
        return
    fi
    if [ -n "$snapshot" ]; then
        echo "check CUDALOCK_SNAPSHOT, and that \`cudalock snapshot\` has run there since the lock last changed"
        return
    fi
    case $1 in
        *'/***'*) echo "give the token for *** as START/***=START/TOKEN, in the secret \`mirrors\` or in CUDALOCK_MIRRORS" ;;
        */data/signed/*) echo "Koji prunes its signed copies; \`cudalock snapshot\` rebuilds them, for CUDALOCK_SNAPSHOT" ;;
        *) echo "set CUDALOCK_SNAPSHOT or CUDALOCK_MIRRORS to a copy; \`cudalock verify\` tells what changed upstream" ;;
    esac
}

# download_all OUTCOME: fetch and empty downloads.wanted, or fail and tell the outcome
download_all() {
    [ -z "$store" ] || use_store
    [ -n "$snapshot" ] || set_checkouts_aside
    [ -s downloads.wanted ] || return 0
    choose_downloader
    count=0 bytes=0 shares=''
    sort -rn downloads.wanted >downloads.sorted
    : >downloads.wanted
    (set +f && rm -f share.*)
    while read -r size rest; do
        printf '%s %s\n' "$size" "$rest" >>"share.$((count % jobs))"
        [ $count -ge "$jobs" ] || shares="$shares share.$count"
        count=$((count + 1)) bytes=$((bytes + size))
    done <downloads.sorted
    check_room $bytes
    say "downloading $(counted "$count" file), $(as_size $bytes)"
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
    check_room 65536
    failures=$(set +f && cat failed.*) || true
    printf '%s\n' "$failures" >&2
    hint="hint: $(download_hint "$failures")"
    [ ! -e mismatch ] || fail 1 "a file is not the locked one, so $1" "$hint"
    fail 3 "a download failed, so $1" "$hint"
}
