"""A run's curves, in metrics.jsonl and TensorBoard."""

import json
import shutil
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from fc_tf.training.run_folder import Record, RunFolder
from fc_tf.utils.files import write_text
from fc_tf.utils.settings import Settings


class Journal:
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
