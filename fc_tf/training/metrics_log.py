"""A run's curves, in metrics.jsonl and TensorBoard, and the pictures that TensorBoard shows."""

import io
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw
from tensorboard.plugins.hparams import api as hparams
from tensorboard.plugins.projector import ProjectorConfig

from fc_tf.data.benchmark import Benchmark, Split, Target
from fc_tf.metrics.targets import FeaturesOf, projected_sample
from fc_tf.training.run_folder import Record, RunFolder
from fc_tf.utils.files import write_text
from fc_tf.utils.settings import Settings

_SAMPLES = 8
_TILE, _CAPTION = 96, 16
_CELL, _MARGIN = 26, 120
_MAX_CLASSES = 30


class MetricsLog:
    def __init__(self, folder: RunFolder, step: int, settings: Settings) -> None:
        """Opens the curves as they were at `step`, dropping what a killed run wrote after it."""
        self.folder = folder
        self.history = [record for record in folder.read_metrics() if 0 < step >= record["step"]]
        write_text(folder.metrics, "".join(json.dumps(record) + "\n" for record in self.history))
        shutil.rmtree(folder.tensorboard, ignore_errors=True)
        self.writer = tf.summary.create_file_writer(str(folder.tensorboard))
        with self.writer.as_default():
            hparams.hparams(
                {
                    k: ",".join(map(str, v)) if isinstance(v, list) else v
                    for k, v in settings.items()
                }
            )
        for record in self.history:
            self.show(record)

    def write(self, record: Record) -> None:
        self.history.append(record)
        with self.folder.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        self.show(record)

    def show(self, record: Record) -> None:
        """To TensorBoard only."""
        with self.writer.as_default(step=int(record["step"])):
            for tag, value in record.items():
                if tag != "step":
                    tf.summary.scalar(tag, value)
        self.writer.flush()

    def show_images(self, images: Mapping[str, np.ndarray], step: int = 0) -> None:
        with self.writer.as_default(step=step):
            for tag, image in images.items():
                tf.summary.image(tag, image[None])

    def close(self) -> None:
        self.writer.close()


def sample_images(benchmark: Benchmark) -> dict[str, np.ndarray]:
    """A strip of images from each domain, each above its class."""
    strips = {f"source/{s.name}": _strip(s.train, s.classes) for s in benchmark.sources}
    return strips | {f"target/{t.name}": _strip(t.test, t.classes) for t in benchmark.targets}


def confusion_images(targets: Mapping[str, Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """From result.json's `targets`."""
    return {
        f"confusion/{name}": _matrix(**scores["confusion"])
        for name, scores in targets.items()
        if "confusion" in scores
    }


def write_projector(folder: Path, targets: Sequence[Target], features_of: FeaturesOf) -> None:
    if not targets:
        return
    samples = list(map(projected_sample, targets))
    np.savetxt(folder / "features.tsv", np.concatenate([*map(features_of, samples)]), "%.4g", "\t")
    rows = [
        f"{_plain(target.classes[label])}\t{_plain(target.name)}\n"
        for target, sample in zip(targets, samples, strict=True)
        for label in sample.labels
    ]
    (folder / "labels.tsv").write_text("".join(["class\tdomain\n", *rows]), encoding="utf-8")
    config = ProjectorConfig()
    config.embeddings.add(
        tensor_name="target features", tensor_path="features.tsv", metadata_path="labels.tsv"
    )
    (folder / "projector_config.pbtxt").write_text(str(config), encoding="utf-8")


def line_plot(
    x: np.ndarray, curves: Mapping[str, np.ndarray], xlabel: str, ylabel: str
) -> np.ndarray:
    from matplotlib.figure import Figure  # Slow to import, and only a search draws.

    figure = Figure(figsize=(4, 3), layout="constrained")
    axes = figure.subplots()
    for name, values in curves.items():
        axes.plot(x, values, label=name)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.legend()
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return np.asarray(Image.open(png))


def _strip(split: Split, classes: Sequence[str]) -> np.ndarray:
    sample = split.take(np.linspace(0, len(split) - 1, _SAMPLES).astype(int))
    tiles = []
    for pixels, label in zip(sample.read(), sample.labels, strict=True):
        tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
        tile.paste(Image.fromarray(pixels.squeeze().astype(np.uint8)).resize((_TILE, _TILE)))
        ImageDraw.Draw(tile).text((2, _TILE + 1), _plain(classes[label]), "black")
        tiles.append(np.asarray(tile))
    return np.hstack(tiles)


def _matrix(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> np.ndarray:
    """Rows are true classes, shaded by share. Of many classes, those in the most mistakes."""
    table = np.array(counts)
    involved = table.sum(axis=0) + table.sum(axis=1) - 2 * table.diagonal()
    shown = np.sort(np.argsort(-involved, kind="stable")[:_MAX_CLASSES])
    side = _MARGIN + _CELL * len(shown)
    names = Image.new("RGB", (_MARGIN, side - _MARGIN), "white")
    for row, index in enumerate(shown):
        ImageDraw.Draw(names).text((2, _CELL * row + 7), _plain(classes[index]), "black")
    picture = Image.new("RGB", (side, side), "white")
    picture.paste(names, (0, _MARGIN))
    picture.paste(names.rotate(90, expand=True), (_MARGIN, 0))
    draw = ImageDraw.Draw(picture)
    draw.text((2, 2), "rows: true\ncolumns: predicted", "grey")
    for (row, column), count in np.ndenumerate(table[np.ix_(shown, shown)]):
        if count:
            x, y = _MARGIN + _CELL * column, _MARGIN + _CELL * row
            light = round(240 - 150 * count / table[shown[row]].sum())
            draw.rectangle((x, y, x + _CELL - 1, y + _CELL - 1), (light, light, 255))
            draw.text((x + 2, y + 7), str(count), "black")
    return np.asarray(picture)


def _plain(name: str) -> str:
    return " ".join(name.encode(errors="replace").decode().split())
