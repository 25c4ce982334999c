import json
import shutil
from pathlib import Path

import pytest
from release.make_fixtures import paint

STORED = Path(__file__).with_name("b6d6c11")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Works in a copy of what the release stored, beside the images that it was made from."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    paint(tmp_path)
    config = tmp_path / "finished" / "config.json"  # The release stored absolute paths.
    config.write_text(config.read_text().replace('"photos"', json.dumps(f"{tmp_path}/photos")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def answers():
    return json.loads((STORED / "answers.json").read_text())
