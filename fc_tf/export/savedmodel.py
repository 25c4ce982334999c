"""A model's own folder, without its reports."""

from pathlib import Path

from fc_tf.model import saved_model, storage
from fc_tf.model.model import Model

answer = saved_model.answer


def write(model: Model, path: Path) -> None:
    storage.write(model, path, reports=False)
