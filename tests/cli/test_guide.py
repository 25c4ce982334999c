import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np

from fc_tf.cli import execute

GUIDE = Path(__file__).parents[2] / "docs" / "own-images.md"
SMALL_RUN = "--backbone=lenet --frozen_stages=0 --image_size=16 --steps=4 --batch_size=4"


def test_every_command_of_the_guide_runs(tmp_path, monkeypatch, paint):
    monkeypatch.chdir(tmp_path)
    for domain in ("studio", "shop", "street"):
        for colour in ("red", "green", "blue"):
            paint(Path("photos", domain, colour), colour, 6)
    for colour in ("yellow", "purple"):
        paint(Path("examples", colour), colour, 2)
        paint(Path("unlabelled", colour), colour, 1)

    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "fc-tf"
        if arguments[0] == "train":
            arguments += SMALL_RUN.split()
        if "--model=dinov2_small" in arguments:
            arguments += ["--model=resnet18", "--weights=random", "--image_size=16"]
        assert execute(arguments) == 0, line

    with open("new.csv", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == ["purple", "yellow"]
    assert np.load("features.npz")["features"].shape == (2, 128)
    # evaluate reaches the images through the export, and must see what training saw.
    trained = json.loads(Path("runs/new/result.json").read_text())["targets"]["street"]
    evaluated = json.loads(Path("trained.json").read_text())["targets"]["street"]
    assert trained.items() <= evaluated.items()
