import os
import tarfile
from pathlib import Path

import pytest

import fc_tf  # noqa: F401  (sets TensorFlow's environment before any test imports it)

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("FC_TF_TEST_DATA", ROOT.parent / "shared" / "data"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps tests out of the user's image cache, but lets them share downloaded weights."""
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """Returns the path of a real data file by name; an archive comes unpacked."""
    unpacked = {}

    def find(name):
        path = REAL_DATA / name
        if not path.exists():
            pytest.skip(f"needs {name}, which is not ours to ship; set FC_TF_TEST_DATA")
        if not name.endswith(".tar.gz"):
            return path
        if name not in unpacked:
            unpacked[name] = tmp_path_factory.mktemp("data")
            with tarfile.open(path) as archive:
                archive.extractall(unpacked[name], filter="data")
        return unpacked[name]

    return find
