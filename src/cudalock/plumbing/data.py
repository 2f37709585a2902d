"""The files that ship inside the package."""

from functools import cache
from pathlib import Path
from typing import Any

import tomli

DATA = Path(__file__).parents[1] / "data"


@cache
def packaged_table(name: str) -> dict[str, Any]:
    return tomli.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))
