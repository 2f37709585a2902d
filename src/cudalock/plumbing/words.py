"""Sizes, counts and suggestions, as messages spell them."""

from collections.abc import Iterable


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.95 or unit == "GB":
            break
        size /= 1000
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word.lower(), sorted(choices), 1)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = nearest(word, known)
    return f"did you mean `{close}`?" if close else f"use one of: {', '.join(known)}"
