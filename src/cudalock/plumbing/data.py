"""The files that ship inside the package."""

from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
