"""Writes tests/release/b6d6c11/: what users stored with that release, and the answers it gave.

Run it with a checkout of the release on PYTHONPATH, never with today's code.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

SMALL = "--backbone=lenet --image_size=16 --batch_size=4 --meta_batch_size=4 --probes=basic"
FINISHED = f"train {SMALL} --data_dir=photos --target=street --method=agg --optimizer=sgd"
FINISHED += " --learning_rate=0.02 --steps=40 --run_dir=finished"
STOPPED = f"train {SMALL} --critic_width=4 --optimizer=sgd --learning_rate=0.01 --steps=40"
STOPPED += " --steps_per_call=10 --noexport --run_dir=stopped"
STUDY = f"sweep {SMALL} --methods=agg,coral --targets=M0 --seeds=0,1 --steps=20 --noexport"
STUDY += " --study_dir=study"
SEARCH = "learn_loss --steps=3 --burn_in_steps=20 --inner_steps=5 --run_dir=search"


def paint(root):
    """photos/<domain>/<colour>/, the same on every machine."""
    rng = np.random.RandomState(0)
    for level, domain in enumerate(("shop", "street", "studio")):
        for colour in ("blue", "green", "red"):
            (root / "photos" / domain / colour).mkdir(parents=True)
            for index in range(4):
                plain = np.asarray(Image.new("RGB", (24, 18), colour)) * (1 - 0.2 * level)
                pixels = np.clip(plain + rng.normal(0, 30, plain.shape), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / "photos" / domain / colour / f"{index}.png")


def main(out):
    import fc_tf  # isort: skip  (before Keras, whose environment it sets)
    import keras

    from fc_tf import cli
    from fc_tf.training import checkpoints
    from fc_tf.training.trainer import Trainer

    def run(command, status=0):
        assert cli.execute(command.split()) == status, command

    out.mkdir()
    os.chdir(out)
    paint(out)
    for command in (FINISHED, SEARCH, STUDY, "report --study_dir=study"):
        run(command)
    run("fit --model=finished --images=photos/shop --out=classifier")

    call = Trainer._call

    def stop_halfway(self, *arguments):
        call(self, *arguments)
        if self.progress.step == 20:
            self._stop.set()

    Trainer._call = stop_halfway
    run(STOPPED, 130)
    Trainer._call = call
    shutil.copytree("stopped", "resumed")
    run(f"{STOPPED} --run_dir=resumed")

    answers = {"resumed": checkpoints.load(Path("resumed/checkpoints/best.npz"))["groups"]}
    answers["resumed"] = answers["resumed"]["heads"][1].tolist()
    for model in ("finished", "classifier"):
        run(f"predict --model={model} --images=photos/street --out={model}.csv")
    run("embed --model=finished --images=photos/street/red --out=features.npz")
    run("evaluate --model=finished --probes=basic --out=scores.json")
    loss = fc_tf.TaylorLoss.load("search/loss.json")
    answers["loss"] = float(loss(np.array([0, 2]), np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])))
    compiled = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, "softmax")])
    compiled.compile("sgd", loss)
    compiled.save("compiled.keras")
    answers["public_names"] = fc_tf.__all__
    answers["flags"] = {}
    for name in cli.COMMANDS:
        command = __import__(f"fc_tf.cli.{name}", fromlist=["Options"])
        fields = fc_tf.resolve.known_settings() if command.RUN_GROUPS else {}
        fields = {**fields, **fc_tf.settings.declared(command.Options)}
        answers["flags"][name] = [fc_tf.settings.as_flag(n, f.default) for n, f in fields.items()]
    Path("answers.json").write_text(json.dumps(answers))
    _trim(out)


def _trim(out):
    """Leaves out what is large, and what names this machine."""
    doomed = ["photos", "resumed", "search/checkpoints", "**/tensorboard", "**/.lock"]
    doomed += [f"study/*/*/*/{name}" for name in ("checkpoints", "target_pca.json", "flags.cfg")]
    for pattern in doomed:
        for path in list(out.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    page = (out / "study/report.html").read_text()
    (out / "study/report.html").write_text(page.partition("<img")[0])
    for path in [*out.rglob("*.json"), *out.rglob("*.cfg")]:
        path.write_text(path.read_text().replace(f"{out}/", ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
