import csv
import json
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import keras
import numpy as np

from fc_tf.cli import execute

ROOT = Path(__file__).parents[2]
GUIDE = ROOT / "docs" / "own-images.md"
SMALL_RUN = "--backbone=lenet --frozen_stages=0 --image_size=16 --steps=4 --batch_size=4"


def fill_in(sheet):
    paths = [row["path"] for row in csv.DictReader(sheet.read_text().splitlines())]
    sheet.write_text("path,label\n" + "".join(f"{p},{Path(p).parent.name}\n" for p in paths))


@contextmanager
def serving(arguments):
    command = [sys.executable, ROOT / "main.py", *arguments, "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"http://[\d.:]+", line) for line in process.stderr)
            with httpx2.Client(
                base_url=next(filter(None, addresses))[0], trust_env=False, timeout=60
            ) as client:
                yield client
        finally:
            process.terminate()


def label_in_the_page(client, count):
    assert "<html" in client.get("/").text
    while client.get("/review/status").json()["labelled"] < count:
        if card := client.post("/review/next", json={"tab": "one"}).json():
            answer = {"image": card["id"], "label": Path(card["name"]).parent.name}
            client.post("/review/labels", json=[answer]).raise_for_status()


def test_every_command_of_the_guide_runs(tmp_path, monkeypatch, paint):
    monkeypatch.chdir(tmp_path)
    for domain in ("studio", "shop", "street"):
        for colour in ("red", "green", "blue"):
            paint(Path("photos", domain, colour), colour, 6)
    for colour in ("yellow", "purple"):
        paint(Path("examples", colour), colour, 2)
        paint(Path("unlabelled", colour), colour, 50)

    layers = [keras.layers.Rescaling(1 / 255, -0.5), keras.layers.GlobalAveragePooling2D()]
    keras.Sequential([keras.Input((8, 8, 3)), *layers]).save("mean.keras")

    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        program, *arguments = shlex.split(line)
        assert program == "fc-tf"
        if arguments[0] == "train":
            arguments += SMALL_RUN.split()
        if arguments[0] == "fit" or "--model=dinov2_small" in arguments:
            arguments += ["--model=mean.keras"]
        if "--labelled=checked/to_check.csv" in arguments:
            fill_in(Path("checked/to_check.csv"))
        if arguments[0] != "serve":
            assert execute(arguments) == 0, line
        elif "--labels=labels.csv" in arguments:
            with serving(arguments) as client:
                label_in_the_page(client, 16)
        else:
            with serving(arguments) as client:
                served = client.post(
                    "/predict", content=Path("unlabelled/yellow/0.png").read_bytes()
                )

    assert served.json()["predictions"][0].items() >= {"label": "yellow", "accepted": True}.items()
    for name in ("answers.csv", "new.csv"):
        rows = csv.DictReader(Path(name).read_text().splitlines())
        assert [row["label"] for row in rows] == ["purple"] * 50 + ["yellow"] * 50
    assert np.load("features.npz")["features"].shape == (100, 128)
    # evaluate reaches the images through the export, and must see what training saw.
    trained = json.loads(Path("runs/new/result.json").read_text())["targets"]["street"]
    evaluated = json.loads(Path("trained.json").read_text())["targets"]["street"]
    assert trained.items() <= evaluated.items()
