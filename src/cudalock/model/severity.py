"""How severe a security advisory is."""

# Red Hat's word for each level, the most severe first, with Fedora's. `any` takes in unrated advisories.
_LEVELS = {"critical": "urgent", "important": "high", "moderate": "medium", "low": "low", "any": "any"}
LEVELS = tuple(_LEVELS)


def urgency(severity: str) -> int:
    """A sort key for an advisory's severity or for a level. 0 is the most severe."""
    return next((rank for rank, words in enumerate(_LEVELS.items()) if severity in words), len(LEVELS) - 1)


def is_at_least(severity: str, level: str) -> bool:
    return urgency(severity) <= urgency(level)
