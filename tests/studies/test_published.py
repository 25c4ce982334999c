"""The tables in docs/ can be made again from benchmarks/results."""

import json
from pathlib import Path

import pytest

from fc_tf.studies.archive import read_study
from fc_tf.studies.summary import summarise

FILES = sorted((Path(__file__).parents[2] / "benchmarks" / "results").glob("*.json"))
STUDIES = [path for path in FILES if "study" in json.loads(path.read_bytes())]


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_every_published_study_is_whole(path):
    summary = summarise(read_study(path))
    assert not summary["missing"] and all(row["mean"] for row in summary["methods"].values())
