"""The figures in docs/ can be made again from benchmarks/results."""

from pathlib import Path

import pytest

from fc_tf.studies.results import read_results

STUDIES = sorted((Path(__file__).parents[2] / "benchmarks" / "results").glob("*/study.json"))


@pytest.mark.parametrize("record", STUDIES, ids=lambda path: path.parent.name)
def test_every_published_study_is_whole(record):
    results = read_results(record.parent)
    assert results.runs and not results.missing
