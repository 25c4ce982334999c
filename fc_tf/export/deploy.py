"""Writes an export, and moves it into place only if it labels images as the model does."""

import importlib
import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fc_tf.data.images.decoder import ImageInput, Pixels
from fc_tf.data.images.preprocess import Prepared, spread
from fc_tf.export import labels_text
from fc_tf.export.prototypes import anonymous
from fc_tf.model.engines import FLOAT32
from fc_tf.model.head import Array
from fc_tf.model.model import Model
from fc_tf.utils.errors import RunFailed, UserError
from fc_tf.utils.files import AnyPath, local_path, write_text
from fc_tf.utils.isolation import load_tensorflow
from fc_tf.utils.outputs import Output

log = logging.getLogger(__name__)

LABELS = ".labels.txt"
MAX_CHECKED_IMAGES = 200

_PATTERNS = 4
_TOLERANCE, _INT8_TOLERANCE = 1e-3, 0.06
"""On the features, relative to their length."""
_TIE = 0.02
"""Between two probabilities. Rounding may settle such a tie either way."""
_MAX_INT8_SHARE = 0.05
"""Of the images, whose labels 8 bits may change."""


class Deployment:
    """Making one checks `out` and the format's `options`, so do that before any long work."""

    def __init__(
        self,
        format: str,
        out: AnyPath,
        overwrite: bool = False,
        inputs: Sequence[AnyPath] = (),
        **options: Any,
    ) -> None:
        load_tensorflow()
        self.writer, self.options = importlib.import_module(f"fc_tf.export.{format}"), options
        self.keywords = inspect.signature(self.writer.write).parameters.keys()
        for name in options.keys() - self.keywords:
            raise UserError(f"`format={format}` has no `{name}`; leave it out")
        suffix = getattr(self.writer, "SUFFIX", "")
        path = local_path(out or f"exported{suffix}", "out")
        if hasattr(self.writer, "place"):
            path, overwrite = self.writer.place(path), False
        if suffix and path.suffix != suffix:
            raise UserError(
                f"`format={format}` writes one file; give an `out` that ends in {suffix}"
            )
        self.output = (Output.file if suffix else Output.model_folder)(path, overwrite, inputs)
        self.labels = Output.file(f"{path}{LABELS}", overwrite, inputs) if suffix else None

    def write(self, model: Model, images: Sequence[ImageInput] = ()) -> list[Path]:
        """Returns what it wrote: a folder, or a file and its class names, one a line.

        It must give the model's labels for any `images`, beside the patterns that it is tried on.
        """
        self._check_size(model)
        with self.output.writing() as scratch:
            self.writer.write(anonymous(model), scratch, **self.options)
            if self.labels:  # Writing a SavedModel checks it.
                self._check_on_patterns(model, scratch)
            if images:
                self._check_on_images(model, scratch, spread(images, MAX_CHECKED_IMAGES))
        if self.labels is None or not model.classes:
            return [Path(self.output.name)]
        with self.labels.writing() as scratch:
            write_text(scratch, labels_text(model.classes))
        return [Path(self.output.name), Path(self.labels.name)]

    def _check_size(self, model: Model) -> None:
        if not (most := getattr(self.writer, "MAX_BYTES", 0)):
            return
        stages = [part for one in model.encoders for part in (one.weights, one.tuned) if part]
        count = sum(tensor.size for part in stages for tensor in part.read().values())
        count += model.head.kernel.size if model.head else 0
        if (size := count * (1 if self.options.get("int8") else 4)) > most:
            may_round = "int8" in self.keywords and count <= most
            raise UserError(
                f"{self.output.name} would take {size / 1e9:.1f} GB, and such a file holds "
                f"{most / 1e9:g}; use {'`int8` or ' if may_round else ''}`format=savedmodel`"
            )

    def _check_on_patterns(self, model: Model, path: Path) -> None:
        pixels = _patterns(model.preprocess.size)
        features = model.on_engine(FLOAT32).features(pixels, keep=False)
        served = self._answer(model, path, pixels)
        error = np.linalg.norm(served["features"] - features) / np.linalg.norm(features)
        if error > (_INT8_TOLERANCE if self.options.get("int8") else _TOLERANCE) or np.isnan(error):
            raise self._failure(f"its features are {error:.1%} from the model's")
        # From its own features, since a sharp head would magnify what rounding did to them.
        if model.head:
            expected = model.head.probabilities(served["features"])
            if count := _other_labels(served["probabilities"], expected).sum():
                raise self._failure(f"it labels {count} of {len(pixels)} test patterns otherwise")

    def _check_on_images(self, model: Model, path: Path, images: Sequence[ImageInput]) -> None:
        outcomes = model.preprocess.prepare(images)
        pixels = np.array([one.pixels for one in outcomes if isinstance(one, Prepared)])
        if not len(pixels):
            raise UserError("none of the files in `images` could be read as an image")
        head, served = model.require_head(), self._answer(model, path, pixels)["probabilities"]
        differs = _other_labels(served, head.probabilities(model.features(pixels, keep=False)))
        if not differs.any():
            return
        # Where predict's engine rounds, it may be the one that is off.
        exact = model.on_engine(FLOAT32).features(pixels[differs], keep=False)
        wrong = _other_labels(served[differs], head.probabilities(exact)).sum()
        if wrong > (_MAX_INT8_SHARE * len(pixels) if self.options.get("int8") else 0):
            raise self._failure(f"it labels {wrong} of {len(pixels)} images otherwise")
        difference = f"{differs.sum()} of {len(pixels)} images otherwise than predict"
        log.warning("it labels %s, as one of the two computes in fewer bits", difference)

    def _answer(self, model: Model, path: Path, pixels: Pixels) -> dict[str, Array]:
        inputs: Array = pixels
        if self.labels and (window := model.preprocess.window):
            inputs = (window.low + pixels / 255 * (window.high - window.low)).astype(np.float32)
        return dict(self.writer.answer(path, inputs))

    def _failure(self, cause: str) -> RunFailed:
        fix = "leave out `int8`" if self.options.get("int8") else "try another `format`"
        return RunFailed(f"the export was not kept, as {cause}; {fix}")


def _patterns(size: int) -> Pixels:
    """Detail at every scale, as a photograph has. White noise would pass as one flat grey."""
    rng = np.random.default_rng(0)

    def blotches(side: int) -> Array:
        coarse = Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8))
        return (np.asarray(coarse.resize((size, size)), np.float32) - 128) / side**0.5

    layers = [list(map(blotches, (2, 4, 8, 16, 32, 64))) for _ in range(_PATTERNS)]
    return np.clip(128 + np.sum(layers, axis=1), 0, 255).astype(np.uint8)


def _other_labels(served: Array, expected: Array) -> Array:
    """Which rows of probabilities give another label."""
    of_served = np.take_along_axis(expected, served.argmax(axis=1)[:, None], 1)
    return expected.max(axis=1) - of_served[:, 0] > _TIE
