"""Pieces of manifests."""

import json

PYTHON = 'python = "3.12"\nglibc = "2.34"\n'


def target(more="", **keys):
    return f"[target]\n{more}{_keys(keys)}"


def stage(name="main", **keys):
    """Write a key's dashes as underscores."""
    return f"[stages.{name}]\n{_keys(keys)}"


def _keys(keys):
    return "".join(f"{key.replace('_', '-')} = {json.dumps(value)}\n" for key, value in keys.items())


def text_of(finding):
    return "\n".join([finding["message"], *finding["details"], finding["hint"]])
