# Ubuntu's and Debian's images have neither curl nor certificates. apt's own downloader stands in for curl there.
apt_helper=/usr/lib/apt/apt-helper

choose_downloader() {
    uses_apt_helper='' lacks_certificates=''
    if [ -x $apt_helper ]; then
        [ -n "$authorities${CURL_CA_BUNDLE:-}${SSL_CERT_FILE:-}" ] || [ -s /etc/ssl/certs/ca-certificates.crt ] ||
            lacks_certificates=yes
        command -v curl >/dev/null && [ -z "$lacks_certificates" ] || uses_apt_helper=yes
    fi
    if [ -n "$uses_apt_helper" ]; then configure_apt_helper >apt-helper.conf; else need curl; fi
}

configure_apt_helper() {
    need apt-config grep sed seq
    # Pipelining needs each file's hash, and a wrong file would then not be kept to tell what it is.
    printf '%s "%s";\n' APT::Sandbox::User root Acquire::Retries 0 Acquire::http::Pipeline-Depth 0 \
        Acquire::http::Timeout "$timeout" Acquire::https::Timeout "$timeout"
    bundle=${authorities:-${CURL_CA_BUNDLE:-${SSL_CERT_FILE:-}}}
    [ -z "$bundle" ] || printf 'Acquire::https::CaInfo "%s";\n' "$bundle"
    [ -z "$client_certificate" ] || printf 'Acquire::https::SslCert "%s";\n' "$client_certificate"
    if [ -r "$netrc" ]; then
        # Unlike curl, apt sends a login over plain HTTP only if the entry says so.
        { cat "$netrc" && echo && sed -E 's#(^|\s)machine\s+#&http://#g' "$netrc"; } >apt-helper.netrc
        printf 'Dir::Etc::netrc "%s";\n' "$work/apt-helper.netrc"
    fi
    if may_send_credentials; then
        # The base's own settings may turn the checks off, also for one host.
        apt-config dump | sed -n -E 's/^(Acquire::[^ ]*::Verify-(Peer|Host)) .*/\1 "true";/Ip'
    elif [ -n "$lacks_certificates" ]; then
        # The sha256 vouches for each file, as over apt's usual HTTP. The lock's own URLs hold no secret to protect.
        printf '%s "%s";\n' Acquire::https::Verify-Peer false Dir::Etc::netrc /dev/null Dir::Etc::netrcparts /dev/null
        ! grep -q ' https://' downloads.wanted || say "the image has no certificates, so only its sha256 vouches for a file"
    fi
}

# Whether a TLS connection may carry a login or a client certificate. apt checks a proxy as it does a server.
may_send_credentials() {
    [ -r "$netrc" ] || [ -n "$client_certificate$snapshot$mirrors" ] ||
        { apt-config dump && printf 'proxy "%s\n' "${https_proxy:-}" "${http_proxy:-}"; } |
        grep -q -i -E 'proxy[^ ]* "https://.*@|::SslCert "[^"]|https::Proxy-?Auto-?Detect "[^"]'
}

# run_apt_helper LIMIT URL FILE [URL FILE]...
run_apt_helper() {
    (
        ulimit -f $(($1 / 512)) || true
        shift
        for _ in $(seq $(($# / 2))); do
            case $1 in
                file:*) set -- "$@" "copy:${1#file:}" "$work/$2" '' ;;
                *) set -- "$@" "$1" "$work/$2" '' ;;
            esac
            shift 2
        done
        LC_ALL=C exec $apt_helper -qq --config-file apt-helper.conf download-file "$@"
    ) >/dev/null &
    transfer=$!
    wait "$transfer"
}

fetch_with_apt() {
    ! run_apt_helper "$1" "$place" "$file" 2>"$sha256.apt" || return 0
    # Without the URL, whose query may be a secret.
    said=$(sed -n -E -e 's/\?[^ ]*//g; s/ *\[IP: .*//; s/^E: (Failed to fetch [^ ]* +)?//p' "$sha256.apt" | head -n 1)
    printf 'apt: %s\n' "$said" >&2
    case $said in
        [45][0-9][0-9]' '*) printf '%s' "${said%% *}" && return 22 ;;
        'Failed to stat'*) return 37 ;;
        *'resolv'* | *' connect to '* | *'Cannot initiate'*) return 7 ;;
    esac
    [ "$(size_of "$file")" -lt $(($1 - 512)) ] || return 63
    return 56
}
