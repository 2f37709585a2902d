"""Which URLs a curl or wget command fetches, and where it puts each."""

import posixpath
import re
from dataclasses import dataclass, replace
from itertools import zip_longest
from urllib.parse import unquote

from cudalock.dockerfile.arguments import Arguments
from cudalock.dockerfile.command import Command
from cudalock.dockerfile.words import Word, last_part

TRANSFER_PROGRAMS = ("curl", "wget")

# With these, a plain request gets other bytes, or they land elsewhere than we would say.
_CURL_SPECIAL = (
    *("-H", "--header", "-u", "--user", "-b", "--cookie", "-d", "--data", "--data-raw", "--data-binary"),
    *("--data-urlencode", "--json", "-F", "--form", "-r", "--range", "-K", "--config", "-E", "--cert"),
    *("--oauth2-bearer", "-w", "--write-out", "-z", "--time-cond", "-D", "--dump-header"),
)
_CURL_WITH_VALUE = (
    *(*_CURL_SPECIAL, "-o", "--output", "--output-dir", "--url", "-X", "--request", "-T", "--upload-file"),
    *("-A", "--user-agent", "-e", "--referer", "-m", "--max-time", "--connect-timeout", "-x", "--proxy"),
    *("--retry", "--retry-delay", "--retry-max-time", "--proto", "--proto-redir", "--cacert", "--capath"),
    *("-C", "--continue-at", "-c", "--cookie-jar", "--max-redirs", "--limit-rate", "--noproxy", "--key"),
    *("-y", "--speed-time", "-Y", "--speed-limit", "--resolve", "--netrc-file", "--create-file-mode"),
)
_WGET_SPECIAL = (
    *("--header", "--user", "--password", "--http-user", "--http-password", "--post-data", "--post-file"),
    *("-i", "--input-file", "--load-cookies", "-A", "--accept", "-R", "--reject", "-l", "--level"),
)
_WGET_WITH_VALUE = (
    *(*_WGET_SPECIAL, "-O", "--output-document", "-P", "--directory-prefix", "-o", "--output-file", "-a"),
    *("-t", "--tries", "-T", "--timeout", "-w", "--wait", "--waitretry", "-U", "--user-agent", "-e"),
    *("--progress", "--ca-certificate", "--read-timeout", "--secure-protocol", "--limit-rate", "--referer"),
)
_SPECIAL_SWITCHES = {
    "curl": ("-J", "--remote-header-name", "-i", "--include"),
    "wget": ("-r", "--recursive", "-m", "--mirror", "-x", "--content-disposition", "--trust-server-names"),
}
_LOOPBACK = re.compile(r"(\w+://)?(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\])([:/]|$)")


@dataclass(frozen=True, slots=True)
class Transfer:
    url: Word
    path: Word | None  # None for the standard output
    option: str = ""  # one that a lock has no key for

    @property
    def is_from_loopback(self) -> bool:
        return bool(_LOOPBACK.match(self.url.text.strip('"')))


def transfers_of(command: Command) -> list[Transfer]:
    """Leaves out what keeps nothing from elsewhere, such as a request whose answer is only printed."""
    found = _curl(command) if command.name == "curl" else _wget(command) if command.name == "wget" else []
    kept = []
    for transfer in found:
        is_printed = not transfer.path or transfer.path.text in ("-", "/dev/stdout")
        path = command.output if is_printed else transfer.path
        is_kept = path.text != "/dev/null" if path else bool(command.pipe_out)
        if is_kept and not transfer.url.text.strip('"').startswith("file:"):
            kept.append(replace(transfer, path=path and replace(path, text=command.path(path.text))))
    return kept


def _curl(command: Command) -> list[Transfer]:
    arguments = Arguments.parse_letters(command.words[1:], _CURL_WITH_VALUE)
    if arguments.has("-I", "--head", "-V", "--version", "-h", "--help", "-T", "--upload-file"):
        return []
    option = _first_of(arguments, (*_CURL_SPECIAL, *_SPECIAL_SWITCHES["curl"]))
    if any(word.text != "GET" for word in arguments.values("-X", "--request")):
        option = "--request"
    outputs = [one for one in arguments.options if one[0] in ("-o", "--output", "-O", "--remote-name")]
    usual = ("-O", command.words[0]) if arguments.has("--remote-name-all") else ("", command.words[0])
    urls = _urls([*arguments.values("--url"), *arguments.operands])
    found = []
    for url, output in zip_longest(urls, outputs[: len(urls)]):
        name, path = output or usual
        if name in ("-O", "--remote-name"):
            path = replace(url, text=last_part(url.text.strip('"')))
        found.append(Transfer(url, _below(arguments.values("--output-dir"), path) if name else None, option))
    return found


def _wget(command: Command) -> list[Transfer]:
    words = [word for word in command.words[1:] if not re.fullmatch(r"-n[vcdHp]", word.text)]
    arguments = Arguments.parse_letters(words, _WGET_WITH_VALUE)
    if arguments.has("--spider", "-V", "--version", "-h", "--help"):
        return []
    option = _first_of(arguments, (*_WGET_SPECIAL, *_SPECIAL_SWITCHES["wget"]))
    urls = _urls(list(arguments.operands)) or arguments.values("-i", "--input-file")
    if named := arguments.values("-O", "--output-document"):
        return [Transfer(url, named[-1], option or "-O" * (len(urls) > 1)) for url in urls]
    folders = arguments.values("-P", "--directory-prefix")
    return [Transfer(url, _below(folders, _wget_name(url)), option) for url in urls]


def _wget_name(url: Word) -> Word:
    """wget keeps the query in the file's name."""
    address, mark, query = url.text.strip('"').partition("#")[0].partition("?")
    return replace(url, text=(unquote(last_part(address)) or "index.html") + mark + query)


def _urls(operands: list[Word]) -> list[Word]:
    """Beside a URL, another operand is an unknown option's value, or a variable that holds options."""
    return [word for word in operands if "://" in word.text] or operands[-1:]


def _first_of(arguments: Arguments, names: tuple[str, ...]) -> str:
    return next((name for name, _ in arguments.options if name in names), "")


def _below(folders: list[Word], name: Word) -> Word:
    if not folders:
        return name
    return Word(posixpath.join(folders[-1].text, name.text), name.place, folders[-1].known and name.known)
