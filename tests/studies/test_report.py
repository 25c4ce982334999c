import csv
import json
import shlex
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from matplotlib.colors import to_rgba
from PIL import Image

from fc_tf import make_config
from fc_tf.cli import execute, flags, train
from fc_tf.metrics.decathlon import decathlon_score
from fc_tf.studies import plots
from fc_tf.studies.results import read_results
from fc_tf.studies.summary import summarise
from fc_tf.training import presets

PAIR = {"methods": ("agg", "sce"), "targets": ("M0", "M75")}


def steady(key):
    gain = (0.05 + 0.001 * key.seed) * (key.variant != "agg")
    return 0.8 + 0.1 * (key.target == "M75") - 0.02 * key.seed + gain


def summary_of(folder, **options):
    return summarise(read_results(folder), **options)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_a_finished_study_is_reported_without_tensorflow(fake_study):
    folder = fake_study(steady, **PAIR)
    script = (
        "import sys; from fc_tf.cli import execute; "
        "sys.exit(execute(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "report", f"--study_dir={folder}"], check=True)
    sce = json.loads((folder / "report.json").read_text())["methods"]["sce"]
    assert (sce["runs"], sce["verdict"], sce["relative_step_time"]) == (6, "better", 2.5)
    assert (sce["mean"], sce["difference"]) == pytest.approx((0.881, 0.051))
    assert sce["interval"] == pytest.approx([0.051 - 0.002484, 0.051 + 0.002484], abs=1e-6)


def test_a_half_finished_study_pairs_whole_seeds_and_says_what_is_missing(fake_study, report):
    def score(key):
        return None if key.variant == "focal" or key[:3] == ("sce", "M0", 2) else steady(key)

    folder = fake_study(score, methods=("agg", "sce", "focal"), targets=("M0", "M75"))
    summary = report(folder)
    sce, focal = summary["methods"]["sce"], summary["methods"]["focal"]
    assert (sce["runs"], sce["paired_seeds"]) == (5, 2)
    assert sce["difference"] == pytest.approx(0.0505)
    assert sce["mean"] == pytest.approx((0.8405 + 0.931) / 2)
    assert (focal["runs"], focal["mean"], focal["interval"]) == (0, None, None)
    text = (folder / "report.md").read_text(encoding="utf-8")
    assert "7 of 18 runs are missing" in text
    assert "| sce | M0 | 1 | 2 |" in " ".join(text.split())
    assert text.endswith("Next: finish the study, by running its sweep command again.\n")


def test_a_study_with_no_result_yet(fake_study, report):
    assert len(report(fake_study(lambda key: None, **PAIR))["missing"]) == 12


def test_one_seed_gives_no_interval(fake_study, report, capsys):
    sce = report(fake_study(steady, seeds=(0,), **PAIR))["methods"]["sce"]
    assert (sce["difference"], sce["interval"]) == (pytest.approx(0.05), None)
    assert "No interval can be given" in capsys.readouterr().out


def test_another_baseline_and_metric(fake_study):
    folder = fake_study(lambda key: {"accuracy": 0.5, "knn": steady(key)}, **PAIR)
    agg = summary_of(folder, baseline="sce", metric="knn")["methods"]["agg"]
    assert (agg["difference"], agg["verdict"]) == (pytest.approx(-0.051), "worse")


def test_new_classes_are_judged_by_svm_and_get_the_decathlon_score(fake_study, domains, report):
    def score(key):
        fractions, shots = {"0.1": {"svm": 0.2, "knn": 0.1}}, {"5": {"mean": 0.3, "std": 0.1}}
        return {"svm": 0.6, "fractions": fractions, "shots": shots}

    data = domains("aircraft", "dtd", "svhn")
    folder = fake_study(score, data | {"target": "aircraft,dtd"}, methods=("agg",))
    summary = report(folder)
    assert (summary["metric"], summary["targets"]) == ("svm", ["aircraft", "dtd"])
    expected = decathlon_score({"aircraft": 0.6, "dtd": 0.6})
    assert summary["methods"]["agg"]["decathlon_score"] == pytest.approx(expected)
    text = (folder / "report.md").read_text(encoding="utf-8")
    for title in ("Verdict on SVM accuracy", "KNN accuracy with 10% of the data", "5-shot"):
        assert f"## {title}" in text


def test_a_single_source_study_has_a_column_for_each_source(fake_study):
    summary = summary_of(fake_study(steady, single_source=True, **PAIR))
    assert summary["targets"] == ["M0", "M75"]
    assert summary["methods"]["agg"]["targets"]["M75"]["mean"] == pytest.approx(0.88)


@pytest.mark.parametrize(
    ("rule", "trial"),
    [("last", 1), ("source_validation", 1), ("leave_one_source_out", 2), ("oracle", 3)],
)
def test_only_the_oracle_lets_the_target_choose(fake_study, report, rule, trial):
    def score(key):
        if key.fold:
            return 0.9 if key.trial == 2 else 0.1
        return {"accuracy": 0.5 + key.trial / 10, "validation": 0.9 if key.trial == 1 else 0.1}

    request = {"methods": ("agg",), "seeds": (0,), "trials": 4, "select_by": rule}
    folder = fake_study(score, {"sources": "M15,M30"}, **request)
    summary = report(folder)
    assert summary["methods"]["agg"]["mean"] == pytest.approx(0.5 + trial / 10)
    assert [t["trial"] for t in summary["search"]["agg"] if t["chosen"]] == [trial]
    for suffix in ("html", "md", "tex", "csv", "json"):
        words = (folder / f"report.{suffix}").read_text(encoding="utf-8").split("base64")[0]
        assert ("oracle" in words.replace(folder.parent.name, "")) == (rule == "oracle")


def test_names_stay_text(fake_study, domains, report):
    name, domain = r"=<script>$\x$|*a*_%&", "@<b>[1]"
    data = domains(domain, "b", "c")
    request = {"variants": f"{name}: method=agg", "methods": ("agg", "sce", name)}
    folder = fake_study(steady, data, targets=("all",), **request)
    for run in read_results(folder).runs.values():
        cloud = {"points": [[0, 1], [1, 0]], "labels": [0, 1], "classes": ["cat", "dog"]}
        run.folder.projection.write_text(json.dumps({"format": 1, "targets": {domain: cloud}}))
        run.folder.metrics.write_text('{"step": 1, "loss/supervised": 2, "loss/meta": 0}\n')
    (folder / "analyses").mkdir()
    Image.new("RGB", (4, 4)).save(folder / "analyses" / "loss_landscape.png")
    assert name in report(folder)["methods"]

    page = Page(folder / "report.html")
    assert {name, domain, "Loss landscape"} <= set(page.texts)
    assert not page.tags & {"script", "b", "link"}
    assert [source[:14] for source in page.sources] == ["data:image/png"] * 5
    markdown = " ".join((folder / "report.md").read_text(encoding="utf-8").split())
    assert r"| =&lt;script&gt;\$\\x\$\|\*a\*\_%&amp; |" in markdown
    assert "<b>" not in markdown
    latex = " ".join((folder / "report.tex").read_text(encoding="utf-8").split())
    assert (
        r"=\textless{}script\textgreater{}\$\textbackslash{}x\$\textbar{}{*}a{*}\_\%\& &" in latex
    )
    with (folder / "report.csv").open(newline="", encoding="utf-8") as file:
        rows = {(row["method"], row["domain"]) for row in csv.DictReader(file)}
    assert (f"'{name}", f"'{domain}") in rows


@pytest.mark.parametrize("recorded", [True, False])
def test_runs_with_other_settings_are_refused_by_name(fake_study, capsys, recorded):
    folder = fake_study(steady, **PAIR)
    if not recorded:
        (folder / "study.json").unlink()
    assert summary_of(folder)["methods"]["sce"]["runs"] == 6
    config = folder / "sce" / "M75" / "seed1" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"steps": 7}))
    assert execute(["report", f"--study_dir={folder}"]) == 2
    message = capsys.readouterr().err
    assert "--steps=5000 (now 7)" in message
    assert str(config.parent) in message


def test_a_run_is_never_counted_twice(fake_study, capsys):
    folder = fake_study(steady, **PAIR)
    shutil.copytree(folder / "sce" / "M0" / "seed0", folder / "copy")
    assert execute(["report", f"--study_dir={folder}"]) == 2
    assert "both sce on M0 with seed 0" in capsys.readouterr().err


def test_a_folder_that_is_no_study(tmp_path, capsys):
    assert execute(["report", f"--study_dir={tmp_path}"]) == 2
    assert "holds no study" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["md", "html", "json", "csv", "tex"])
def test_a_report_of_the_users_own_is_kept(suffix, fake_study, capsys):
    folder = fake_study(lambda key: 0.5)
    (folder / f"report.{suffix}").write_text("# Study: my own notes\n")
    assert execute(["report", f"--study_dir={folder}"]) == 2
    assert f"report.{suffix} is not a report that fc_tf wrote" in capsys.readouterr().err
    assert [path.read_text() for path in folder.glob("report.*")] == ["# Study: my own notes\n"]


def test_it_names_the_worst_class_and_ends_with_the_model_to_ship(fake_study, report, capsys):
    def score(key):
        counts = [[9, 0, 1], [0, 10, 0], [1, 6 + key.seed, 3 - key.seed]]
        per_class = {name: counts[i][i] / 10 for i, name in enumerate("abc")}
        confusion = {"classes": list("abc"), "counts": counts}
        return {"accuracy": steady(key), "per_class": per_class, "confusion": confusion}

    folder = fake_study(score, **PAIR)
    assert [one["class"] for one in report(folder)["worst_classes"]] == ["c", "a", "c", "a"]
    *_, worst, _, advice, command = capsys.readouterr().out.splitlines()
    assert worst == "The worst class of sce is c on M0: 20% right, most often taken for b."
    assert advice.startswith("Next: use sce.")
    config = make_config(flags.read(train, presets.expand(shlex.split(command)[2:]))[1])
    assert (config.loss, config.target, config.export) == ("sce", (), True)
    assert folder not in Path(config.run_dir).parents
    assert command.strip() in Page(folder / "report.html").texts


def test_the_picture_of_features_says_which_colour_is_which_class(fake_study):
    results = read_results(fake_study(steady, seeds=(0,), methods=("agg",)))
    labels = [*range(12), *range(2, 12)]
    cloud = {"points": [[x, x] for x in labels], "labels": labels, "classes": list("abcdefghijkl")}
    (run,) = results.chosen()
    run.folder.projection.write_text(json.dumps({"format": 1, "targets": {"M0": cloud}}))
    figure, _ = plots._features(summarise(results), [run])
    (legend,), (dots,) = figure.legends, figure.axes[0].collections
    assert [text.get_text() for text in legend.texts] == [*"cdefghijkl", "other classes"]
    colours = [to_rgba(mark.get_color()) for mark in legend.legend_handles]
    assert list(map(tuple, dots.get_facecolors()[:12])) == colours[-1:] * 2 + colours[:10]


def test_one_file_gives_the_report_that_the_folder_gave(fake_study, report, tmp_path):
    def score(key):
        return (
            None
            if key[:3] == ("sce", "M0", 2)
            else {"accuracy": steady(key), "validation": key.trial / 9}
        )

    file = tmp_path / "kept" / "study.json"
    expected = report(fake_study(score, trials=2, **PAIR), f"--out={file}")
    assert execute(["report", f"--study_dir={file}"]) == 0
    assert json.loads((file.with_suffix("") / "report.json").read_text()) == expected


def test_pooled_studies_are_ranked_over_all_their_targets(fake_study, report, tmp_path, capsys):
    def study(name, gain, **request):
        def score(key):
            return steady(key) + gain * (key.variant == "focal")

        request |= {"methods": ("agg", "sce", "focal"), "targets": ("M0", "M75")}
        return fake_study(score, **request).rename(tmp_path / name)

    one, two = study("one", 0.01), study("two", 0.03)
    summary = report(tmp_path / "both", f"--studies={one},{two}")
    assert summary["targets"] == ["one/M0", "one/M75", "two/M0", "two/M75"]
    assert summary["methods"]["focal"]["difference"] == pytest.approx(0.051 + 0.02)
    alone = summary_of(one)["friedman"]["critical_difference"]
    assert summary["friedman"]["critical_difference"] == pytest.approx(alone / 2**0.5)
    peeking = study("three", 0, trials=2, select_by="oracle")
    assert execute(["report", f"--study_dir={tmp_path}/all", f"--studies={one},{peeking}"]) == 2
    assert "--select_by=last (now oracle)" in capsys.readouterr().err
