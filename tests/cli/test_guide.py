import csv
import json
import re
import shlex
from pathlib import Path

import keras
import numpy as np

from fc_tf.cli import execute

GUIDE = Path(__file__).parents[2] / "docs" / "own-images.md"
SMALL_RUN = "--backbone=lenet --frozen_stages=0 --image_size=16 --steps=4 --batch_size=4"


def fill_in(sheet):
    paths = [row["path"] for row in csv.DictReader(sheet.read_text().splitlines())]
    sheet.write_text("path,label\n" + "".join(f"{p},{Path(p).parent.name}\n" for p in paths[:6]))


def test_every_command_of_the_guide_runs(tmp_path, monkeypatch, paint):
    monkeypatch.chdir(tmp_path)
    for domain in ("studio", "shop", "street"):
        for colour in ("red", "green", "blue"):
            paint(Path("photos", domain, colour), colour, 6)
    for colour in ("yellow", "purple"):
        paint(Path("examples", colour), colour, 2)
        paint(Path("unlabelled", colour), colour, 5)

    layers = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save("mean.keras")

    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "fc-tf"
        if arguments[0] == "train":
            arguments += SMALL_RUN.split()
        if arguments[0] == "fit" or "--model=dinov2_small" in arguments:
            arguments += ["--model=mean.keras", "--engine=float32"]
        if "--labelled" in line:
            fill_in(Path("adapted/to_label.csv"))
        assert execute(arguments) == 0, line

    for name in ("answers.csv", "new.csv"):
        rows = csv.DictReader(Path(name).read_text().splitlines())
        assert [row["label"] for row in rows] == ["purple"] * 5 + ["yellow"] * 5
    assert np.load("features.npz")["features"].shape == (10, 128)
    # evaluate reaches the images through the export, and must see what training saw.
    trained = json.loads(Path("runs/new/result.json").read_text())["targets"]["street"]
    evaluated = json.loads(Path("trained.json").read_text())["targets"]["street"]
    assert trained.items() <= evaluated.items()
