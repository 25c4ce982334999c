"""`fit`, `train`, `evaluate` and `inspect` read what people bring from other tools alike."""

import csv
import json
import subprocess
import sys
from collections import Counter

import keras
import pytest

import fc_tf
from fc_tf.cli import execute
from fc_tf.utils.errors import UserError


@pytest.fixture(scope="module")
def cases(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs") / "cases"
    for script in ("make_inputs.py", "more_inputs.py"):
        path, pacs = real_data(f"../inputs/{script}"), real_data("pacs112.tar.gz") / "pacs"
        subprocess.run([sys.executable, path, pacs, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    path = tmp_path_factory.mktemp("backbone") / "mean.keras"
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save(path)
    return path


def train(backbone, **settings):
    quick = {"method": "agg", "steps": 0, "probes": "none", "export": False}
    return fc_tf.train(fc_tf.make_config(backbone=backbone, **quick, **settings))


def inspected(case, out):
    """The readable, labelled rows; None if the case is refused."""
    if execute(["inspect", f"--data_dir={case}", f"--out={out}"]):
        return None
    rows = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    return [row for row in rows if row["label"] and not row["problem"].startswith("unreadable")]


def scored(rows, domain):
    """How many images a domain is scored on as a target, and their classes."""
    own = [row for row in rows if row["domain"] == domain]
    splits = ([row for row in own if row["split"] == split] for split in ("test", "val"))
    own = next(filter(None, splits), own)
    return len(own), {row["label"] for row in own}


def test_every_command_reads_every_case_alike(cases, backbone, tmp_path, subtests):
    model = fc_tf.load(backbone, engine="float32")
    fc_tf.fit(cases / "clean", model=model).save(tmp_path / "classifier")

    for case in sorted(cases.iterdir()):
        with subtests.test(case.name):
            out = tmp_path / case.name
            evaluate = ["evaluate", f"--model={tmp_path / 'classifier'}", "--engine=float32"]
            evaluate += [f"--data_dir={case}", f"--out={out}.json"]
            rows = inspected(case, out.with_suffix(".csv"))
            if rows is None:
                assert execute(evaluate) == 2
                with pytest.raises(UserError):
                    fc_tf.fit(data_dir=case, model=model)
                with pytest.raises(UserError):
                    train(backbone, data_dir=case, run_dir=out)
                continue

            sizes = Counter(row["domain"] for row in rows)
            target = [max(sizes)] if len(sizes) > 1 else []
            taught = [r for r in rows if r["domain"] not in target and r["split"] != "test"]
            classes = {row["label"] for row in taught}

            report = fc_tf.fit(data_dir=case, target=target, model=model).report
            assert set(report["classes"]) == classes
            sources = {name: one["images"] for name, one in report["sources"].items()}
            assert sources == Counter(row["domain"] for row in taught)

            result = train(backbone, data_dir=case, target=target, run_dir=out)
            provenance = json.loads((out / "provenance.json").read_bytes())
            domains = provenance["sources"] | provenance["targets"]
            assert {name: one["images"] for name, one in domains.items()} == sizes

            is_known = "dog" in classes  # Otherwise only the probes have anything to score.
            assert execute([*evaluate, f"--probes={'none' if is_known else 'basic'}"]) == 0
            evaluated = json.loads(out.with_suffix(".json").read_bytes())["targets"]
            assert evaluated.keys() == sizes.keys()
            for name, scores in evaluated.items():
                count, labels = scored(rows, name)
                assert scores["per_class"].keys() == labels
                assert not is_known or scores["images"] == count
            for name in target:
                count, labels = scored(rows, name)
                fitted, trained = report["targets"][name], result["targets"][name]
                assert fitted["images"] == trained["images"] + trained.get("left_out", 0) == count
                assert fitted["per_class"].keys() == labels
                assert trained["per_class"].keys() == labels & classes


def test_a_pacs_target_is_scored_whole_by_every_command(tmp_path, backbone, paint):
    for domain in ("art_painting", "cartoon", "photo", "sketch"):
        for label in ("blue", "red"):
            paint(tmp_path / "pacs" / domain / label, label, 3)
        for split, numbers in {"train": (0, 1), "crossval": (2,)}.items():
            lines = [f"{domain}/{label}/{n}.png 1" for label in ("blue", "red") for n in numbers]
            (tmp_path / "pacs" / f"{domain}_{split}_kfold.txt").write_text("\n".join(lines))
    data = {"dataset": "pacs", "data_dir": tmp_path / "pacs", "target": "photo"}
    model = fc_tf.fit(model=backbone, engine="float32", **data)
    model.save(tmp_path / "model")
    evaluate = ["evaluate", f"--model={tmp_path / 'model'}", "--probes=none"]
    results = [model.report, train(backbone, run_dir=tmp_path / "run", **data)]
    for flags in ([f"--{k}={v}" for k, v in data.items()], [f"--images={tmp_path}/pacs/photo"]):
        assert execute([*evaluate, *flags, f"--out={tmp_path / 'out.json'}", "--overwrite"]) == 0
        results.append(json.loads((tmp_path / "out.json").read_bytes()))
    assert [result["targets"]["photo"]["images"] for result in results] == [6] * 4


def test_fit_neither_spells_by_its_target_nor_reads_an_unused_folder(tmp_path, backbone, paint):
    folders = {"a/Blue": 2, "a/Red": 2, "b/blue": 5, "b/red": 5, "bad/red": 1, "bad/train/red": 1}
    for folder, count in folders.items():
        paint(tmp_path / folder, folder.rpartition("/")[2], count)
    model = fc_tf.fit(tmp_path, sources="a", target="b", model=backbone, engine="float32")
    assert list(model.classes) == ["Blue", "Red"]
    assert model.report["targets"]["b"]["accuracy"] == 1
