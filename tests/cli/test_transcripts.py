"""What the user sees changes only on purpose. support/transcript.py says how to store it anew."""

import pytest

from support.transcript import FOLDER, SCENES, transcript


@pytest.mark.parametrize("scene", SCENES)
def test_the_demo_prints_what_is_stored(project, scene, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    assert transcript(project, scene) == (FOLDER / f"{scene}.txt").read_text()
