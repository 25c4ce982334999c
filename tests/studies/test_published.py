"""The tables in docs/ can be made again from benchmarks/results."""

import json
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from fc_tf.cli import execute

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "benchmarks" / "results").glob("*.json"))
STUDIES = [path for path in FILES if "study" in json.loads(path.read_bytes())]


@pytest.fixture
def reported(tmp_path, monkeypatch):
    monkeypatch.setattr("fc_tf.studies.report.draw_all", lambda *_: [])

    def report(name):
        (tmp_path / name).symlink_to(ROOT / "benchmarks" / "results" / name)
        assert execute(["report", f"--study_dir={tmp_path / name}"]) == 0
        return json.loads((tmp_path / Path(name).stem / "report.json").read_text())

    return report


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_a_published_study_is_whole_and_its_report_follows_from_its_runs(path, reported):
    summary = reported(path.name)
    assert not summary["missing"] and summary["trials"] == 1
    scores = pd.DataFrame(
        {"method": run["key"][0], "seed": run["key"][2], "domain": domain} | scores
        for run in json.loads(path.read_bytes())["runs"]
        for domain, scores in run["result"]["targets"].items()
    ).pivot(index=["method", "seed"], columns="domain", values=summary["metric"])
    for name, row in summary["methods"].items():
        assert row["mean"] == pytest.approx(scores.loc[name].mean().mean())
        paired = (scores.loc[name] - scores.loc[summary["baseline"]]).dropna(axis=1, how="all")
        by_seed = paired.dropna().mean(axis=1)
        assert row["difference"] == pytest.approx(by_seed.mean())
        if by_seed.std() > 1e-9:
            interval = stats.t.interval(0.95, len(by_seed) - 1, by_seed.mean(), by_seed.sem())
            assert row["interval"] == pytest.approx(interval)


@pytest.mark.parametrize(
    ("study", "method"), [("table4", "feature_critic"), ("itl", "itl"), ("itl", "label_smoothing")]
)
def test_the_docs_give_the_headline_differences_as_they_were_measured(study, method, reported):
    row = reported(f"{study}.json")["methods"][method]
    figures = (f"{100 * x:+.1f}" for x in (row["difference"], *row["interval"]))
    text = "{} ({} to {})".format(*("0.0" if float(x) == 0 else x for x in figures))
    assert any(text in page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
