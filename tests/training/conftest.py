from pathlib import Path

import pytest


@pytest.fixture
def small(tmp_path, monkeypatch, paint):
    """Works beside a folder of three domains, and returns the settings of a quick run on it."""
    monkeypatch.chdir(tmp_path)
    for domain in ("home", "shop", "street"):
        for colour in ("red", "blue"):
            paint(Path("photos", domain, colour), colour, 3)
    data = {"data_dir": "photos", "target": "street", "backbone": "lenet", "image_size": 16}
    return data | {"method": "agg", "steps": 2, "probes": "none", "export": False, "run_dir": "run"}
