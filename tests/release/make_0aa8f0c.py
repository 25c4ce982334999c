"""Writes tests/release/0aa8f0c/: what users stored with release 0.2.0, and the answers it gave.

Run it with a checkout of the release and tests/ on PYTHONPATH, never with today's code. It works
in `HOME`, and what it stores names that folder, as a user's files name theirs.
"""

import csv
import json
import os
import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from release.make_fixtures import paint
from release.tiny_vits import shrink

HOME = Path("/tmp/home/ada/project")

DATA = "--data_dir=photos --target=street"
LENET = "--backbone=lenet --image_size=16"
BATCHES = "--batch_size=4 --meta_batch_size=4"
FINISHED = f"train {DATA} {LENET} {BATCHES} --method=agg --optimizer=sgd --learning_rate=0.02"
FINISHED += " --steps=40 --probes=basic --run_dir=finished"
SHALLOW = f"train {DATA} {LENET} {BATCHES} --method=d_mtae --d_mtae_width=8 --steps=20"
SHALLOW += " --probes=none --run_dir=shallow"
# Neither names a method or a run folder, and the second leaves the backbone and its size open too.
STOP = f"train {BATCHES} --critic_width=4 --steps=40 --steps_per_call=10 --probes=none --noexport"
STOPPED = {"digits": f"{STOP} --image_size=16 --optimizer=sgd", "photos": f"{STOP} {DATA}"}
SEARCH = f"learn_loss {DATA} {LENET} --hidden_units=4 --steps=4 --burn_in_steps=40 --inner_steps=5"
STUDY = f"sweep {DATA} {LENET} {BATCHES} --steps=10 --probes=basic --noexport --seeds=0,1,2"
STUDY += " --methods=agg,feature_critic,label_smoothing --critic_width=4"
FITS = {
    "default": f"fit {DATA} --engine=float32",
    "probe": "fit --images=photos/shop --model=dinov2_small",
    "own": f"fit {DATA} --model=own.keras",
    "window": "fit --images=scans/labelled --model=own.keras",
    "learned": f"fit {DATA} --model=dinov2_small --loss=features_loss.json",
}
ADAPT = "adapt --images=mixed --engine=float32"
MODELS = [*FITS, "adapted", "updated", "finished", "shallow"]


def paint_all(root):
    """photos/; mixed/, a new source of unclear colours; and scans/, where only the level tells."""
    paint(root)
    rng = np.random.RandomState(1)
    (root / "mixed").mkdir()
    for index in range(24):
        colour = 40 + 50 * rng.rand(3) + 70 * np.eye(3)[index % 3]
        pixels = np.clip(rng.normal(colour, 30, (18, 24, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(root / "mixed" / f"{index:02}.png")
    levels = {"labelled/cold": 1000, "labelled/warm": 1400, "new": None}
    for folder, level in levels.items():
        (root / "scans" / folder).mkdir(parents=True)
        for index in range(6):
            samples = rng.normal(level or 950 + 100 * index, 30, (18, 24)).astype(np.uint16)
            Image.fromarray(samples).save(root / "scans" / folder / f"{index}.png")


def new_images(model):
    return "scans/new" if model == "window" else "mixed"


def head_bias(run_dir):
    with np.load(Path(run_dir, "checkpoints/best.npz")) as arrays:
        return arrays[json.loads(arrays["tree"].tobytes())["groups"]["heads"][1]["__array__"]]


def _run(command, status=0):
    from fc_tf import cli

    assert cli.execute(command.split()) == status, command


def named_by(run_dir):
    """The settings whose digest ends the name of a default run folder."""
    from fc_tf.core.run_folder import LATER_SETTINGS, RunFolder

    import fc_tf

    decisive = fc_tf.make_config(RunFolder(run_dir).read_settings()).flat(neutral=False)
    return dict(item for item in decisive.items() if item not in LATER_SETTINGS.items())


def _store_runs(answers):
    from fc_tf.training.trainer import Trainer

    call = Trainer._call

    def stop_halfway(self, *arguments):
        call(self, *arguments)
        if self.progress.step == 20:
            self._stop.set()

    _run(FINISHED)
    _run(SHALLOW)
    answers["stopped"] = {}
    for name, command in STOPPED.items():
        earlier = set(Path().glob("runs/*"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trainer, "_call", stop_halfway)
            _run(command, 130)
        (folder,) = set(Path().glob("runs/*")) - earlier
        shutil.copytree(folder, f"scratch/{name}")
        _run(f"{command} --run_dir=scratch/{name}")
        bias = head_bias(f"scratch/{name}").tolist()
        answers["stopped"][name] = {"folder": str(folder), "resumed_bias": bias}
        answers["stopped"][name]["named_by"] = named_by(folder)


def _store_losses(answers):
    from fc_tf.itl.outer import OuterLoop

    import fc_tf

    advance = OuterLoop._advance

    def stop_halfway(self):
        record = advance(self)
        if self.step == 2:
            self._save()
            answers["stopped_coefficients"] = self.problem.omega.numpy().tolist()
            raise KeyboardInterrupt
        return record

    _run(f"{SEARCH} --run_dir=search")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OuterLoop, "_advance", stop_halfway)
        _run(f"{SEARCH} --run_dir=stopped_search", 130)
    _run("learn_loss --model=dinov2_small --data_dir=photos --steps=3 --out=features_loss.json")
    labels, probabilities = np.array([0, 2]), np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])
    answers["losses"] = {
        path: float(fc_tf.TaylorLoss.load(path)(labels, probabilities))
        for path in ("search/loss.json", "features_loss.json")
    }


def _store_models():
    import keras

    import fc_tf

    keras.utils.set_random_seed(0)
    layers = keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 3, activation="tanh")
    keras.Sequential([keras.Input((16, 16, 3)), *layers]).save("own.keras")
    for name, command in FITS.items():
        _run(f"{command} --out={name}")
    assert "names get" in Path("default/report.json").read_text()
    _run(f"{ADAPT} --model=default --to_label=4 --out=adapted")
    with open("adapted/to_label.csv", newline="", encoding="utf-8-sig") as file:
        asked = [row["path"] for row in csv.DictReader(file)]
    labels = [("red", "green", "blue")[int(Path(path).stem) % 3] for path in asked]
    rows = [f"mixed/{Path(path).name},{label}\n" for path, label in zip(asked, labels, strict=True)]
    Path("labels.csv").write_text("path,label\n" + "".join(rows))
    _run(f"{ADAPT} --model=adapted --labelled=labels.csv --out=updated")
    # `learn_critic` wrote the shipped one too. One from these images would never change a model.
    shutil.copy(Path(fc_tf.__file__).parent / "inference/adaptation/critic.json", "critic.json")

    Path("model.pickle").write_bytes(pickle.dumps(fc_tf.load("probe")))
    paths = sorted(Path("photos/shop").rglob("*.png"))
    estimator = fc_tf.ImageClassifier(model="own.keras", progress=False)
    estimator.fit(paths, [len(path.parent.name) for path in paths])
    Path("estimator.pickle").write_bytes(pickle.dumps(estimator))
    np.save("answers/estimator.npy", estimator.predict_proba("mixed"))
    for model in MODELS:
        flags = f"--model={model} --images={new_images(model)} --engine=float32"
        _run(f"predict {flags} --details --out=answers/{model}.csv")
        _run(f"embed {flags} --out=answers/{model}.npz")


def _store_studies():
    _run(f"{STUDY} --study_dir=study")
    _run("report --study_dir=study")
    _run("report --study_dir=study --out=study.json")
    _run(f"{STUDY} --study_dir=unfinished --shard=1/2")


def examples(checkout):
    """The blocks of shell and of Python in the release's docs, under the name of each page."""
    for page in [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]:
        blocks = re.findall(r"^```(?:sh|python)\n.*?^```\n", page.read_text("utf-8"), re.S | re.M)
        yield f"## {page.stem}\n{''.join(blocks)}"


def _trim():
    """Leaves out what is large, what the tests make again, and what names this machine."""
    doomed = ["photos", "mixed", "scans", "scratch", "hub", "cache", "own.keras", "**/tensorboard"]
    doomed += ["**/.lock", "finished/checkpoints/latest.npz", "shallow/checkpoints/latest.npz"]
    doomed += ["*/*/*/seed*/checkpoints", "*/*/*/seed*/target_pca.json"]
    for pattern in doomed:
        for path in list(HOME.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    page = Path("study/report.html")
    page.write_text(page.read_text().partition("<img")[0])


def main(out):
    os.environ["XDG_CACHE_HOME"] = str(HOME / "cache")
    from fc_tf.core import settings
    from fc_tf.models.backbones.catalog import BACKBONES
    from fc_tf.runs.resolve import known_settings

    import fc_tf
    from fc_tf import cli

    HOME.mkdir(parents=True)
    os.chdir(HOME)
    Path("answers").mkdir()
    paint_all(HOME)
    shrink(BACKBONES, HOME / "hub", pytest.MonkeyPatch())
    answers = {"public_names": fc_tf.__all__, "flags": {}}
    _store_runs(answers)
    _store_losses(answers)
    _store_models()
    _store_studies()
    for name in cli.COMMANDS:
        command = __import__(f"fc_tf.cli.{name}", fromlist=["Options"])
        fields = (known_settings() if command.RUN_GROUPS else {}) | settings.declared(
            command.Options
        )
        answers["flags"][name] = [settings.as_flag(n, f.default) for n, f in fields.items()]
    Path("answers/answers.json").write_text(json.dumps(answers))
    Path("examples.txt").write_text("".join(examples(Path(fc_tf.__file__).parents[1])), "utf-8")
    _trim()
    shutil.move(HOME, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
