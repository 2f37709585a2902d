"""The variables that a manifest's `[target]` gives, such as `$cuda_major`."""

import re

from cudalock.model.manifest import VARIABLE, VARIABLE_NAMES, Target, variables_in
from cudalock.plumbing.toml_tables import Table
from cudalock.plumbing.words import suggest

# Where a `$` may be plain text, as it was before these variables: each key, and what the value starts with.
_PLAIN_AFTER = {
    **dict.fromkeys(("interpreter", "rpmdb", "requirements", "url", "koji"), ""),
    **dict.fromkeys(("sslcacert", "sslclientcert", "sslclientkey"), ""),
    **dict.fromkeys(("provided", "excludepkgs", "includepkgs", "packages", "omit-wheels", "allow"), ""),
    **dict.fromkeys(("wheels", "constraints"), r".*(@|;|===)"),  # in a URL, a marker or an arbitrary version
    "image": r"\s*(oci|docker-archive):",
    "rpms": r"\s*@|.*[/(]",  # in a group, a path or a capability
}


def with_variables(document: Table, target: Target) -> Table:
    """`document` with the variables filled in. One with no value is an error, unless it may be plain text."""
    cuda = target.cuda.split(".")[:2]
    values = {
        "cuda_major": cuda[0],
        "cuda_dashed": "-".join(cuda),
        "cuda_nodot": "".join(cuda),
        "cuda_version": target.cuda,
        "python_nodot": target.python_minor.replace(".", ""),
        "python_version": target.python_minor,
    }

    def value_of(at: str, match: re.Match[str]) -> str:
        name = match[1] or match[2]
        key = name.partition("_")[0]
        if value := values.get(name):
            return value
        if name in VARIABLE_NAMES or key not in ("cuda", "python") or _may_be_plain(document, at, match):
            return match[0]
        if name in values:
            raise document.error(at, f"uses ${name}", f"set target.{key}")
        hint = f"{suggest(name, values)} Before a letter or `_`, write it as ${{NAME}}"
        raise document.error(at, f"uses ${name}, which is no variable", hint)

    return document.with_texts(lambda at, text: VARIABLE.sub(lambda match: value_of(at, match), text))


def _may_be_plain(document: Table, at: str, match: re.Match[str]) -> bool:
    if document.sources:  # `extends` came with the variables, so no manifest that has it is older
        return False
    key = at.rpartition(".")[2]
    if key == "rpms" and variables_in(match[0])[0] in _provided_variables(document):
        return True
    return key in _PLAIN_AFTER and bool(re.match(_PLAIN_AFTER[key], match.string[: match.start()]))


def _provided_variables(document: Table) -> list[str]:
    """Those in `provided`, which can satisfy a spec that no RPM's name could."""
    stages = [stage for _, stage in document.named_tables("stages")]
    tables = [*stages, *(extra for stage in stages for _, extra in stage.named_tables("arch"))]
    return variables_in(" ".join(text for table in tables for text in table.texts("provided")))
